"""The model and distance options: their allowed values, and the methods that take each."""

import math
from collections.abc import Collection
from typing import Literal, NamedTuple

from ibl_cli.settings.metrics import METRICS

type CountOrAll = int | Literal["all"]


class MethodDefinition(NamedTuple):
    """The module that defines a method's `METHOD` record, and its options besides the distance's and the seed."""

    module_name: str
    options: tuple[str, ...]


class IntegerDomain(NamedTuple):
    """The inclusive range of an integer option, and the keywords that it accepts instead of an integer."""

    minimum: int
    maximum: float = math.inf
    keywords: tuple[str, ...] = ()


METHODS = {
    "auto": MethodDefinition("ibl_cli.methods.auto.method", ("balance", "reduce")),
    "knn": MethodDefinition("ibl_cli.methods.knn", ("k", "weighting", "bandwidth", "balance", "reduce")),
    "lwr": MethodDefinition(
        "ibl_cli.methods.lwr.method", ("k", "weighting", "bandwidth", "span", "degree", "ridge", "balance", "reduce")
    ),
    "rbf": MethodDefinition("ibl_cli.methods.rbf.method", ("centers", "width", "ridge", "balance", "reduce")),
    "cbr": MethodDefinition("ibl_cli.methods.cbr.method", ("k", "knowledge")),
}
DISTANCE_OPTIONS = ("metric", "p", "scale", "nominal", "feature_weights", "select_features")
SCALES = ("none", "range", "standard", "robust")
NOMINAL_ENCODINGS = ("overlap", "one-hot", "value-difference")
KERNEL_WEIGHTINGS = ("triangular", "tricube", "epanechnikov", "gaussian")
WEIGHTINGS = ("uniform", "inverse", "inverse-square", *KERNEL_WEIGHTINGS)
WEIGHT_LEARNING_METHODS = ("learn", "gain-ratio")

CHOICE_OPTIONS: dict[str, Collection[str]] = {
    "method": METHODS,
    "metric": ("auto", *METRICS),
    "scale": SCALES,
    "nominal": NOMINAL_ENCODINGS,
    "weighting": (*WEIGHTINGS, "auto"),
    "reduce": ("edit", "condense"),
}
INTEGER_OPTIONS = {
    "k": IntegerDomain(1, keywords=("all", "auto")),
    "centers": IntegerDomain(1, keywords=("all", "auto")),
    "degree": IntegerDomain(0, 2, keywords=("auto",)),
    "seed": IntegerDomain(0),
}
FLOAT_OPTIONS = ("p", "bandwidth", "span", "width", "ridge")
BOOLEAN_OPTIONS = ("select_features", "balance")
