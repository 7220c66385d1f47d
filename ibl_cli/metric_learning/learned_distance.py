"""The metric `auto`: a weighted Manhattan distance whose weights are learned from the target.

`candidate_components` proposes the components of each column, `gaussian_process` fits their weights, and the columns
of negligible importance are dropped. Each seasonality of a date is treated as an additional column.
"""

from dataclasses import replace

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.data.seasonality import add_seasonal_features
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.components import DistanceComponent, fit_missing_distances
from ibl_cli.distance.text_distance import compute_text_distances
from ibl_cli.metric_learning.candidate_components import CandidateComponent, propose_components
from ibl_cli.metric_learning.feature_importance import compute_feature_importances
from ibl_cli.metric_learning.gaussian_process import MAX_RANDOM_BLOCK_ROWS, fit_gaussian_process
from ibl_cli.metric_learning.information_gain import compute_g_test_scores
from ibl_cli.metric_learning.seasonality_detection import detect_seasonalities
from ibl_cli.metric_learning.training_sample import center_targets, impute_medians, sample_training_rows

MAX_DISTANCE_COLUMNS = 300  # Of a wider table, only the columns with the highest G-test scores are used.
MIN_RELEVANT_Z_SCORE = 2.5  # A column with a lower G-test score may well be noise.
MAX_IMBALANCE_RATIO = 30  # The majority class is undersampled to this many rows per row of the other classes.
MAX_DROPPED_IMPORTANCE = 0.002  # The least important columns are dropped, up to this total fraction of the distance.


def learn_distance(cases: Cases, seed: int) -> Distance:
    """Learn a distance from the targets of a random sample of `cases`, drawn with `seed`.

    In a categorical column with missing values, "missing" is a category. `Distance` handles other missing values.
    """
    sample = cases.take_rows(sample_training_rows(cases, seed))
    targets = center_targets(sample)
    seasonal_features = detect_seasonalities(sample, targets)
    seasonal_features_by_column = dict(enumerate(seasonal_features, len(cases.columns)))
    sample = add_seasonal_features(sample, seasonal_features)

    scores = compute_g_test_scores(sample)
    # The G-test treats whole texts and vectors as categories, so it cannot judge them.
    scores[[column.column_type in ("text", "vector") for column in sample.columns]] = np.inf
    column_indices = sorted(np.argsort(-scores, kind="stable")[:MAX_DISTANCE_COLUMNS].tolist())
    candidates = [candidate for index in column_indices for candidate in propose_components(sample, index, targets)]
    if not candidates:
        return Distance(())
    is_weak = scores[[candidate.component.column_index for candidate in candidates]] < MIN_RELEVANT_Z_SCORE
    components = _merge_monotonic_components(_fit_component_weights(sample.require_labeled(), candidates, is_weak))

    dropped_columns = _find_negligible_columns(sample, Distance(components))
    # Within the training period, the date itself can substitute for the season. For later dates it cannot.
    dropped_columns -= {
        index for index, feature in seasonal_features_by_column.items() if feature.period_name == "season"
    }
    # A linear function of a vector may predict well although its distance does not, and only kept columns are learned.
    dropped_columns -= {index for index, column in enumerate(cases.columns) if column.column_type == "vector"}
    final_components = []
    for component in components:
        if component.column_index in dropped_columns:
            continue
        if feature := seasonal_features_by_column.get(component.column_index):
            component = replace(component, column_index=feature.column_index, seasonality=feature.period_name)
        final_components.append(component)
    return Distance(fit_missing_distances(final_components, cases.values))


def _fit_component_weights(
    sample: LabeledCases, candidates: list[CandidateComponent], is_weak: BoolArray
) -> list[DistanceComponent]:
    """Return the components of `candidates` with their maximum likelihood weights, omitting those of weight 0."""
    components = [candidate.component for candidate in candidates]
    points = impute_medians(np.column_stack([candidate.coordinates for candidate in candidates])).astype(np.float32)
    max_differences = np.array([component.max_difference for component in components], np.float32)
    corpora = {index: component.corpus for index, component in enumerate(components) if component.corpus}
    vector_components = Distance(tuple(components)).vector_components

    def compute_differences(left_points: FloatArray, right_points: FloatArray) -> FloatArray:
        differences = left_points - right_points
        np.abs(differences, out=differences)
        np.minimum(differences, max_differences, out=differences)
        for index, corpus in corpora.items():
            differences[:, index] *= compute_text_distances(corpus, left_points[:, index], right_points[:, index])
        for index, component in vector_components.items():
            differences[:, index] = component.compute_vector_differences(left_points[:, index], right_points[:, index])
        return differences

    rows = _undersample_majority_class(sample)
    weights, _ = fit_gaussian_process(points[rows], compute_differences, sample.take_rows(rows), is_weak)
    return [
        replace(component, weight=float(weight))
        for component, weight in zip(components, weights, strict=True)
        if weight
    ]


def _undersample_majority_class(sample: LabeledCases) -> IntArray | slice:
    """Return the rows of `sample` that remain after an overwhelming majority class is thinned at regular intervals.

    The weights are fitted to the first few thousand rows, which would otherwise contain too few of the other classes.
    """
    if not sample.classes:
        return slice(None)
    is_majority = sample.targets == np.bincount(sample.targets.astype(np.intp)).argmax()
    minority_count = int((~is_majority).sum())
    max_majority_count = max(MAX_IMBALANCE_RATIO * minority_count, MAX_RANDOM_BLOCK_ROWS - minority_count)
    sampling_rate = max_majority_count / is_majority.sum()
    is_sampled = np.diff(np.floor(np.cumsum(is_majority) * sampling_rate), prepend=0) > 0
    return np.flatnonzero(~is_majority | is_sampled)


def _find_negligible_columns(sample: Cases, distance: Distance) -> set[int]:
    """Return the indices of the least important columns, whose total importance is below MAX_DROPPED_IMPORTANCE."""
    importances = compute_feature_importances(sample, distance)
    if not importances.any():
        return set()
    ascending_columns = np.argsort(importances, kind="stable")
    is_negligible = np.cumsum(importances[ascending_columns]) < MAX_DROPPED_IMPORTANCE
    return set(ascending_columns[is_negligible].tolist())


def _merge_monotonic_components(components: list[DistanceComponent]) -> tuple[DistanceComponent, ...]:
    """Merge consecutive non-decreasing components of one column, such as its value and its rank.

    The differences of two such functions have the same sign, so their weighted sum is the difference of one function.
    """
    merged_components = components[:1]
    for component in components[1:]:
        previous = merged_components[-1]
        previous_knots = _get_monotonic_knots(previous)
        knots = _get_monotonic_knots(component)
        if previous.column_index != component.column_index or previous_knots is None or knots is None:
            merged_components.append(component)
            continue
        weight = previous.weight + component.weight
        heights = (previous_knots[1] * previous.weight + knots[1] * component.weight) / weight
        merged_components[-1] = replace(previous, weight=weight, knots=np.stack([knots[0], heights]))
    return tuple(merged_components)


def _get_monotonic_knots(component: DistanceComponent) -> FloatArray | None:
    """Return `component.knots` if they define a non-decreasing function, else None."""
    if component.knots is not None and (np.diff(component.knots[1]) >= 0).all():
        return component.knots
    return None
