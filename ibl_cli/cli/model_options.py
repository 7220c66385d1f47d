"""The option groups that describe a distance and a model.

Their values stay unparsed strings, because `crossval` accepts a list or a range in each. `settings.parsing` parses
them. Both factories return `locals()`, so they must not define a local variable.
"""

from collections.abc import Sequence
from typing import Annotated, Any

from ibl_cli.cli.options import define_option
from ibl_cli.settings.definitions import METHODS, NOMINAL_ENCODINGS, SCALES, WEIGHTINGS
from ibl_cli.settings.metrics import METRICS

type RawOptions = dict[str, Any]  # Unparsed option values, by parameter name.

DISTANCE_PANEL = "Distance"
MODEL_PANEL = "Model"


def _define_choice_option(
    panel: str, choices: Sequence[str], help_prefix: str = "", show_default: str | bool = False
) -> Any:
    """Return an option that lists `choices` in its help and completes them in a shell, but accepts any string."""
    help_text = f"{help_prefix}{', '.join(choices)}."
    return define_option(panel, help_text, metavar="NAME", show_default=show_default, autocompletion=lambda: choices)


def collect_distance_options(
    metric: Annotated[str | None, _define_choice_option(DISTANCE_PANEL, ["auto", *METRICS])] = None,
    p: Annotated[
        str | None, define_option(DISTANCE_PANEL, "The Minkowski exponent.", "--p", metavar="P", show_default="2")
    ] = None,
    scale: Annotated[str | None, _define_choice_option(DISTANCE_PANEL, SCALES, "Feature scaling: ")] = None,
    nominal: Annotated[
        str | None, _define_choice_option(DISTANCE_PANEL, NOMINAL_ENCODINGS, "Compare categories by: ")
    ] = None,
    feature_weights: Annotated[
        str | None, define_option(DISTANCE_PANEL, "A=2,B=0.5 (others are 1), gain-ratio, or learn.", metavar="WEIGHTS")
    ] = None,
    select_features: Annotated[
        bool, define_option(DISTANCE_PANEL, "Drop the columns whose removal lowers the error.", "--select-features")
    ] = False,
) -> RawOptions:
    """Return the unparsed values of the options that define the distance."""
    return locals()


def collect_model_options(
    method: Annotated[
        str | None, _define_choice_option(MODEL_PANEL, list(METHODS), show_default="auto; knn with --k or --weighting")
    ] = None,
    k: Annotated[
        str | None,
        define_option(MODEL_PANEL, "Neighbors: a number, all, or auto.", "--k", "-k", metavar="K", show_default="auto"),
    ] = None,
    weighting: Annotated[
        str | None,
        _define_choice_option(
            MODEL_PANEL, [*WEIGHTINGS, "auto"], show_default="auto; uniform with --k; tricube for lwr"
        ),
    ] = None,
    bandwidth: Annotated[str | None, define_option(MODEL_PANEL, "A fixed kernel bandwidth.", metavar="H")] = None,
    span: Annotated[
        str | None,
        define_option(MODEL_PANEL, "lwr: the LOESS span, a fraction of the rows, instead of --k.", metavar="F"),
    ] = None,
    degree: Annotated[
        str | None, define_option(MODEL_PANEL, "lwr: constant, linear or quadratic.", metavar="0|1|2")
    ] = None,
    centers: Annotated[
        str | None, define_option(MODEL_PANEL, "rbf: a Gaussian on each case, or N fitted by EM.", metavar="all|N")
    ] = None,
    width: Annotated[str | None, define_option(MODEL_PANEL, "rbf: the Gaussians' width.", metavar="SIGMA")] = None,
    ridge: Annotated[
        str | None, define_option(MODEL_PANEL, "lwr and rbf: the L2 penalty; 0 is ordinary least squares.", metavar="L")
    ] = None,
    balance: Annotated[bool, define_option(MODEL_PANEL, "Give each class the same total weight.", "--balance")] = False,
    reduce: Annotated[str | None, define_option(MODEL_PANEL, "Keep only prototypes.", metavar="edit|condense")] = None,
    knowledge: Annotated[
        str | None, define_option(MODEL_PANEL, "cbr: similarities, adaptation and checks, in TOML.", metavar="FILE")
    ] = None,
    series: Annotated[
        str | None,
        define_option(
            MODEL_PANEL, "The columns that identify a time series, or none.", metavar="A,B", show_default="inferred"
        ),
    ] = None,
) -> RawOptions:
    """Return the unparsed values of the options that select the method and its hyperparameters."""
    return locals()
