"""Creation of a styled figure, and saving it to a file. matplotlib is imported only when a figure is opened."""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

lazy from matplotlib import style
lazy from matplotlib.figure import Figure

from ibl_cli.data.io.files import get_suffix
from ibl_cli.errors import DataError, UsageError, make_missing_extra_error
from ibl_cli.model.persistence.locking import open_result_output
from ibl_cli.runtime.context import emit_warning, format_option

# The supported formats. Their metadata omits the date, so that equal figures give equal bytes.
FORMAT_METADATA: dict[str, dict[str, None]] = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # A label such as "$5 to $10" is not a formula.
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 8),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "savefig.dpi": 130,
    "svg.hashsalt": "ibl",  # Without a salt, the IDs in an SVG file are random.
}


def check_figure_path(path: str, *other_output_paths: str | None) -> None:
    """Raise an error if no figure can be saved at `path`, or if it is one of `other_output_paths`.

    Call it before the computation that the figure shows. It also checks that matplotlib is installed.
    """
    if get_suffix(path) not in FORMAT_METADATA:
        raise UsageError(f"a figure's file name must end in .png, .svg or .pdf, got {path!r}")
    resolved_paths = [os.path.realpath(other_path) for other_path in other_output_paths if other_path]
    if os.path.realpath(path) in resolved_paths:
        raise UsageError(f"{format_option('plot')} requires a file of its own, but {path} is also another output")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise DataError(f"cannot write {path}: its directory does not exist")
    if find_spec("matplotlib") is None:
        raise make_missing_extra_error("plotting requires matplotlib", "plot")


@contextmanager
def open_figure(path: str, input_paths: Iterable[str], size_inches: tuple[float, float] = (7.5, 5)) -> Iterator[Figure]:
    """Yield an empty figure, and save it to `path` if the block ends without an error.

    `path` must not be one of `input_paths`. The user's matplotlibrc is ignored, and so are Python warnings in the
    block, except that missing glyphs are reported once.
    """
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # Set first, because matplotlib logs during its import.
    suffix = get_suffix(path)
    with (
        open_result_output(path, input_paths, compress=False) as file,
        style.context(["default", RC_PARAMS]),
        warnings.catch_warnings(record=True) as caught_warnings,
    ):
        warnings.simplefilter("always", UserWarning)
        figure = Figure(figsize=size_inches, layout="constrained")
        yield figure
        figure.savefig(file, format=suffix.removeprefix("."), metadata=FORMAT_METADATA[suffix])
    if any("missing from font" in str(warning.message) for warning in caught_warnings):
        emit_warning("the figure's font lacks some characters of the labels, and shows boxes for them")
