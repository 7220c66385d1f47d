"""The Python functions `fit` and `load`."""

import os
from typing import Any

from ibl_cli.api.call_context import COLUMN_KEYWORDS, MODEL_KEYWORDS, READ_KEYWORDS, open_call_context
from ibl_cli.api.model import IBLModel
from ibl_cli.data.io.sources import TableSource
from ibl_cli.data.options import to_column_name
from ibl_cli.model.persistence.archive import load_model
from ibl_cli.operations.fit import run_fit
from ibl_cli.settings.grid import build_single_settings


def fit(data: TableSource, target: str | None = None, *, seed: int = 0, **options: Any) -> IBLModel:
    """Fit a model of the column `target` of `data`, a DataFrame or a path. Omitted options are chosen from the data.

    `seed` determines all random sampling. `options` are `jobs`, the keywords for reading a file, and these:

    - Model: method, k, weighting, bandwidth, span, degree, centers, width, ridge, balance, reduce, knowledge.
    - Distance: metric, p, scale, nominal, feature_weights, select_features.
    - Columns: task, id, columns, ignore, type, row_weights, group, series.
    """
    with open_call_context(options, *MODEL_KEYWORDS, *COLUMN_KEYWORDS, "group", *READ_KEYWORDS) as call:
        read_options = call.build_read_options()
        roles = call.build_column_roles(target)
        settings = build_single_settings(call.build_option_grid(), seed)
        model = run_fit(data, read_options, roles, settings, to_column_name("group", call.values.get("group")))
    return IBLModel(model, call.warnings)


def load(path: str | os.PathLike[str]) -> IBLModel:
    """Return the model that `IBLModel.save` or `ibl fit` wrote to `path`. Nothing in the file is executed."""
    with open_call_context({}):
        return IBLModel(load_model(os.fspath(path)))
