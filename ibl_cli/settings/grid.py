"""Expand parsed options, each a list of values, into all combinations of settings."""

import math
from itertools import product
from numbers import Integral
from typing import Any

from ibl_cli.errors import UsageError
from ibl_cli.runtime.context import format_operation, format_option
from ibl_cli.settings.definitions import KERNEL_WEIGHTINGS
from ibl_cli.settings.knowledge_file import parse_knowledge_toml
from ibl_cli.settings.model_settings import Settings
from ibl_cli.settings.validation import get_applicable_options, make_inapplicable_option_error

type OptionGrid = dict[str, list[Any]]

MAX_GRID_SIZE = 10_000  # Rejects a mistyped range before any model is fitted.


def expand_option_grid(option_grid: OptionGrid, seed: int = 0) -> list[Settings]:
    """Return the distinct `Settings` in the Cartesian product of `option_grid`, each with `seed`.

    An option is combined only with the methods and metrics that take it. Raise UsageError if none of them does.
    """
    if math.prod(map(len, option_grid.values())) > MAX_GRID_SIZE:
        raise UsageError(f"the option lists have over {MAX_GRID_SIZE:,} combinations; shorten them")
    methods = option_grid.get("method") or [_infer_method(option_grid)]
    metrics = option_grid.get("metric") or [_infer_metric(option_grid)]
    # When several methods are compared, `metric` is for those that do not use the knowledge file's similarity.
    knowledge_overrides_metric = len(methods) > 1 and any(
        parse_knowledge_toml(text).get("similarity") for text in option_grid.get("knowledge", ())
    )
    if isinstance(seed, Integral):
        seed = int(seed)

    settings_grid = []
    used_options = {"method", "metric"}
    for method, metric in product(methods, metrics):
        if knowledge_overrides_metric and "knowledge" in get_applicable_options(method, metric):
            metric = "auto"
        applicable_options = get_applicable_options(method, metric)
        subgrid = {name: values for name, values in option_grid.items() if name in applicable_options}
        used_options.update(subgrid)
        subgrid |= {"method": [method], "metric": [metric]}
        for values in product(*subgrid.values()):
            combination = dict(zip(subgrid, values, strict=True))
            combination = _drop_conflicting_options(combination, option_grid)
            settings_grid.append(Settings(**_add_implied_options(combination), seed=seed))

    for name in option_grid:
        if name not in used_options:
            raise make_inapplicable_option_error(name, methods, metrics)
    return list(dict.fromkeys(settings_grid))


def build_single_settings(option_grid: OptionGrid, seed: int = 0, alternative: str | None = None) -> Settings:
    """Return the only `Settings` in `option_grid`. Raise UsageError if an option has several values.

    `alternative` names, for that message, what does accept lists; by default, cross-validation.
    """
    for name, values in option_grid.items():
        if len(values) > 1:
            alternative = alternative or format_operation("crossval")
            raise UsageError(f"{format_option(name)} takes one value here; {alternative} scores several")
    return expand_option_grid(option_grid, seed)[0]


def _infer_method(option_grid: OptionGrid) -> str:
    """Return the method that the other options imply."""
    return "knn" if option_grid.keys() & {"k", "weighting", "bandwidth"} else "auto"


def _infer_metric(option_grid: OptionGrid) -> str:
    """Return the metric that the other options imply."""
    if "p" in option_grid:
        return "minkowski"
    # These configure a named metric. The learned metric chooses its own scales, encodings and weights.
    if option_grid.keys() & {"scale", "nominal", "feature_weights", "select_features"}:
        return "gower"
    return "auto"


def _drop_conflicting_options(combination: dict[str, Any], option_grid: OptionGrid) -> dict[str, Any]:
    """Return `combination` without the options that `option_grid` lists for its other combinations.

    `span` determines the neighborhood, so `k` and `bandwidth` are for the other methods. `bandwidth` is only for the
    weightings that are kernels.
    """
    if combination.get("span") is not None and len(option_grid.get("method", ())) > 1:
        return combination | {"k": None, "bandwidth": None}
    bandwidth_weightings = {None, "auto", *KERNEL_WEIGHTINGS}
    uses_bandwidth = combination.get("weighting") in bandwidth_weightings
    if not uses_bandwidth and bandwidth_weightings.intersection(option_grid["weighting"]):
        return combination | {"bandwidth": None}
    return combination


def _add_implied_options(combination: dict[str, Any]) -> dict[str, Any]:
    """Select 1-NN if `combination` condenses the cases and sets no neighborhood, as condensing assumes that rule."""
    has_neighborhood = bool(combination.get("k") or combination.get("bandwidth"))
    if combination.get("reduce") == "condense" and combination["method"] in ("auto", "knn") and not has_neighborhood:
        return combination | {"method": "knn", "k": 1}
    return combination
