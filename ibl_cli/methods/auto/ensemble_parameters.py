"""The fitted parameters of the ensemble, as a model file stores them, and the names of its components."""

from dataclasses import dataclass

from ibl_cli.array_types import FloatArray
from ibl_cli.data.seasonality import SeasonalFeature
from ibl_cli.methods.auto.additive_model import AdditiveModel
from ibl_cli.methods.auto.damped_trend import DampedTrend
from ibl_cli.methods.auto.edge_trend import EdgeTrend
from ibl_cli.methods.auto.kriging import Kriging
from ibl_cli.methods.auto.main_effects import MainEffect
from ibl_cli.records import stored

# The `ensemble` module defines each component. The names are stored in model files and shown to users.
NEIGHBOR_COMPONENTS = ("vote", "kriged")
EMBEDDING_COMPONENTS = ("embedded vote", "embedded kriged")
# For the GAM and then for the boosted model: the name of its regression kriging, and of its own prediction.
ADDITIVE_MODEL_COMPONENTS = (("adjusted", "trend"), ("adjusted by steps", "steps"))


@stored(
    "Recipe",
    "neighbor_count:neighbors kriging additive_models:trends stacking_weights:mix log_probability_weight:power "
    "min_probability:floor logit_weights:odds class_intercepts:biases embedding_effects:embedding "
    "embedding_kriging:embedded_kriging seasonalities:cycles damped_trends:growth label_noise_rates:strays "
    "edge_trends",
)
@dataclass(frozen=True, eq=False)
class EnsembleParameters:
    """Everything that the ensemble learns in addition to the distance.

    Let `mean` be the mean of the components' outputs, weighted by `stacking_weights`. Regression clips it to the range
    of the targets and adds the `damped_trends` and the `edge_trends`. Classification calibrates it:

        logits = log_probability_weight * log(max(mean, min_probability))
                 + sum(logit_weights[i] * scores of additive_models[i]) + class_intercepts
        probabilities = softmax(logits) * (1 - sum(label_noise_rates)) + label_noise_rates

    Attributes
    ----------
    neighbor_count
        The number of nearest cases per query.
    kriging
        The covariance model under the distance of the case index.
    additive_models
        Empty, or the GAM, or the GAM and the boosted model.
    stacking_weights
        The weight of each component in use, by name. The weights are non-negative and sum to 1.
    log_probability_weight, min_probability, logit_weights
        The calibration parameters of the formula above.
    class_intercepts : (classes,) or None
        None is equivalent to zeros.
    embedding_effects
        The terms of the `EmbeddingDistance`; empty if no component uses it.
    embedding_kriging
        The covariance model under the embedding distance, if "embedded kriged" is in use.
    seasonalities
        The periods whose phases the additive models and the embedding read as additional columns.
    damped_trends
        At most one for each date column.
    label_noise_rates : (classes,) or None
        For each class, the fraction of all cases that have this label regardless of their features.
    edge_trends
        At most one for each edge of the range of a numeric column.
    """

    neighbor_count: int
    kriging: Kriging
    additive_models: tuple[AdditiveModel, ...]
    stacking_weights: dict[str, float]
    log_probability_weight: float = 1.0
    min_probability: float = 0.01
    logit_weights: tuple[float, ...] = ()
    class_intercepts: FloatArray | None = None
    embedding_effects: tuple[MainEffect, ...] = ()
    embedding_kriging: Kriging | None = None
    seasonalities: tuple[SeasonalFeature, ...] = ()
    damped_trends: tuple[DampedTrend, ...] = ()
    label_noise_rates: FloatArray | None = None
    edge_trends: tuple[EdgeTrend, ...] = ()
