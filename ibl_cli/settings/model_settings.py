"""`Settings`: one valid combination of the model and distance options."""

from dataclasses import dataclass, fields
from typing import Any

from ibl_cli.errors import UsageError, format_list
from ibl_cli.records import stored
from ibl_cli.runtime.context import format_option
from ibl_cli.settings.definitions import KERNEL_WEIGHTINGS, WEIGHT_LEARNING_METHODS, CountOrAll
from ibl_cli.settings.knowledge_file import parse_knowledge_toml
from ibl_cli.settings.structured_values import FeatureWeights
from ibl_cli.settings.validation import get_applicable_options, make_inapplicable_option_error, validate_option_value


@stored(
    "Settings",
    "method metric p scale nominal feature_weights select_features k weighting bandwidth span "
    "degree centers width ridge balance reduce knowledge seed series",
)
@dataclass(frozen=True)
class Settings:
    """The hyperparameters of a model. Each field is the option of the same name; None leaves it to be selected.

    `knowledge` is the text of the knowledge file. The constructor raises UsageError for an invalid value or
    combination. `grid.expand_option_grid` also sets the options that others imply.
    """

    method: str = "auto"
    metric: str = "auto"
    p: float | None = None
    scale: str | None = None
    nominal: str | None = None
    feature_weights: FeatureWeights | str | None = None  # A str is one of WEIGHT_LEARNING_METHODS.
    select_features: bool = False
    k: CountOrAll | None = None
    weighting: str | None = None
    bandwidth: float | None = None
    span: float | None = None
    degree: int | None = None
    centers: CountOrAll | None = None
    width: float | None = None
    ridge: float | None = None
    balance: bool = False
    reduce: str | None = None
    knowledge: str | None = None
    seed: int = 0
    series: tuple[str, ...] | None = None  # The key columns. An empty tuple turns series off.

    def __post_init__(self) -> None:
        if isinstance(self.feature_weights, str) and self.feature_weights not in WEIGHT_LEARNING_METHODS:
            # A model file stores explicit weights as text.
            object.__setattr__(self, "feature_weights", FeatureWeights.from_text(self.feature_weights))
        options = self.get_non_default_options()
        for name, value in options.items():
            validate_option_value(name, value)
        for name in options:
            if name not in get_applicable_options(self.method, self.metric):
                raise make_inapplicable_option_error(name, [self.method], [self.metric])
        conflicts = options.keys() & {"k", "bandwidth"}
        if self.span is not None and conflicts:
            raise UsageError(
                f"{format_option('span')} sets the neighborhood, "
                f"so it cannot be combined with {format_option(min(conflicts))}"
            )
        if self.bandwidth is not None and self.weighting not in (None, "auto", *KERNEL_WEIGHTINGS):
            raise UsageError(
                f"{format_option('bandwidth')} needs a kernel: "
                f"{format_option('weighting')} {format_list(KERNEL_WEIGHTINGS)}"
            )
        if self.metric != "auto" and self.has_declared_similarity:
            raise UsageError(
                f"the knowledge file declares the similarity, so {format_option('metric')} and its options do not apply"
            )

    def get_non_default_options(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as scalars: column names and weights as text."""
        values = {field.name: value for field in fields(self) if (value := getattr(self, field.name)) != field.default}
        if self.explicit_weights is not None:
            values["feature_weights"] = self.explicit_weights.text
        if self.series is not None:
            values["series"] = ",".join(self.series) or "none"
        return values

    @property
    def forecasts_series(self) -> bool:
        """Whether a table of series gets a forecaster. A named method or metric is applied as it is defined."""
        return self.method == "auto" and self.metric == "auto" and self.series != ()

    @property
    def explicit_weights(self) -> FeatureWeights | None:
        """`feature_weights`, unless they are unset or to be learned."""
        return self.feature_weights if isinstance(self.feature_weights, FeatureWeights) else None

    @property
    def has_declared_similarity(self) -> bool:
        """Whether a knowledge file replaces the metric."""
        return bool(parse_knowledge_toml(self.knowledge).get("similarity"))

    @property
    def supervised_distance_option(self) -> str | None:
        """The first option that makes the distance depend on the target, if any does."""
        is_supervised_by_option = {
            "metric": self.metric == "auto",
            "feature_weights": self.feature_weights in WEIGHT_LEARNING_METHODS,
            "nominal": self.nominal == "value-difference",
            "select_features": self.select_features,
        }
        return next((name for name, is_supervised in is_supervised_by_option.items() if is_supervised), None)
