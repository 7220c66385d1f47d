"""The Python function `inspect`."""

from typing import Any

import pandas as pd

from ibl_cli.api.call_context import COLUMN_KEYWORDS, READ_KEYWORDS, open_call_context
from ibl_cli.api.results import build_data_frame
from ibl_cli.data.io.sources import TableSource, read_table
from ibl_cli.operations.inspect import inspect_table


def inspect(data: TableSource, target: str | None = None, *, show: str = "columns", **options: Any) -> pd.DataFrame:
    """Describe how `fit` would read `data` with this `target` and the column keywords in `options`.

    `show` selects the section of the report: "columns" or "summary".
    """
    with open_call_context(options, *COLUMN_KEYWORDS, *READ_KEYWORDS) as call:
        table = read_table(data, call.build_read_options())
        report = inspect_table(table, call.build_column_roles(target))
        return build_data_frame([report.get_section(show)])
