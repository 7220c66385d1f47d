"""The table of named metrics. The help, the validation, the distances and their tests derive from it.

The formulas are in docs/distances.md.
"""

import math
from dataclasses import dataclass
from typing import Literal

FEATURE_WEIGHT_OPTIONS = ("feature_weights", "select_features")


@dataclass(frozen=True)
class MetricDefinition:
    """The properties of a named metric.

    Attributes
    ----------
    aggregation
        How the differences of the columns are combined; it selects a subclass of `Distance`.
    comparison
        How two cells are compared: "values" by their difference, "equality" by a mismatch, and "presence" by the
        counts a, b and c of a binary similarity coefficient.
    power
        The exponent of the Minkowski sum, or None if the option `p` gives it.
    match_weight
        The weight of a joint presence relative to a mismatch: 1 for Jaccard, 2 for Dice.
    default_scale, default_nominal_encoding
        The defaults of the options `scale` and `nominal`.
    is_bounded
        Whether distances lie in [0, 1]. For Gower, this holds within the training ranges.
    has_triangle_inequality
        Whether the triangle inequality holds on complete rows. For Minkowski, it also requires p >= 1.
    options
        The distance options that apply to the metric.
    """

    aggregation: Literal["sum", "mean", "mahalanobis", "cosine", "tanimoto", "haversine"]
    comparison: Literal["values", "equality", "presence"] = "values"
    power: float | None = 1
    match_weight: float = 1
    default_scale: str = "none"
    default_nominal_encoding: str = "overlap"
    is_bounded: bool = False
    has_triangle_inequality: bool = True
    options: tuple[str, ...] = ("scale", "nominal", *FEATURE_WEIGHT_OPTIONS)


def _define_binary_metric(match_weight: float) -> MetricDefinition:
    return MetricDefinition(
        "mean",
        "presence",
        match_weight=match_weight,
        is_bounded=True,
        has_triangle_inequality=match_weight == 1,
        options=FEATURE_WEIGHT_OPTIONS,
    )


def _define_angular_metric(aggregation: Literal["cosine", "tanimoto"]) -> MetricDefinition:
    options = ("scale", *FEATURE_WEIGHT_OPTIONS)
    return MetricDefinition(
        aggregation, power=2, default_nominal_encoding="one-hot", has_triangle_inequality=False, options=options
    )


_DICE = _define_binary_metric(2)

METRICS = {
    "euclidean": MetricDefinition("sum", power=2),
    "manhattan": MetricDefinition("sum"),
    "minkowski": MetricDefinition("sum", power=None, options=("p", "scale", "nominal", *FEATURE_WEIGHT_OPTIONS)),
    "chebyshev": MetricDefinition("sum", power=math.inf),
    "mahalanobis": MetricDefinition(
        "mahalanobis", power=2, default_nominal_encoding="one-hot", options=("scale", "select_features")
    ),
    "cosine": _define_angular_metric("cosine"),
    "tanimoto": _define_angular_metric("tanimoto"),
    "hamming": MetricDefinition("sum", "equality", options=FEATURE_WEIGHT_OPTIONS),
    "matching": MetricDefinition("mean", "equality", is_bounded=True, options=FEATURE_WEIGHT_OPTIONS),
    "jaccard": _define_binary_metric(1),
    "condorcet": _DICE,
    "sorensen-dice": _DICE,
    "demographic-dice": _define_binary_metric(4),
    "gower": MetricDefinition("mean", default_scale="range", is_bounded=True),
    "haversine": MetricDefinition("haversine", power=2, options=()),
}
