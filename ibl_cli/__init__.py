"""Instance-based learning over tables: predictions from the most similar stored cases.

The Python interface is loaded when it is first used, so that the command's `--help` needs no numerical library.
"""

import sys

lazy from ibl_cli.api.cleaning import audit, impute
lazy from ibl_cli.api.cross_validation import crossval
lazy from ibl_cli.api.distance_matrix import distance_matrix
lazy from ibl_cli.api.fitting import fit, load
lazy from ibl_cli.api.inspection import inspect
lazy from ibl_cli.api.matching import dedupe, match
lazy from ibl_cli.api.model import IBLModel
lazy from ibl_cli.errors import DataError, DataWarning
lazy from ibl_cli.runtime.eager_imports import install_eager_import_filter

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "DataWarning",
    "IBLModel",
    "audit",
    "crossval",
    "dedupe",
    "distance_matrix",
    "fit",
    "impute",
    "inspect",
    "load",
    "match",
]

if sys.get_lazy_imports() == "all":
    install_eager_import_filter()


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
