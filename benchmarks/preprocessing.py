"""Preprocesses tables for the data cleaning benchmarks, `imputation` and `error_detection`."""

import pandas as pd

MAX_CATEGORY_LEVELS = 30  # A non-numeric column with more levels is taken to be an identifier or free text.


def normalize_column_types(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with numeric columns as floats and categorical columns as strings, under a default index.

    Columns with two distinct values are categorical. Constant columns and identifiers are dropped.
    """
    distinct_counts = table.nunique()
    numeric_names = [name for name in table.select_dtypes("number") if distinct_counts[name] > 2]
    columns = {}
    for name in table:
        if name in numeric_names:
            columns[name] = table[name].astype(float)
        elif 1 < distinct_counts[name] <= MAX_CATEGORY_LEVELS:
            # The prefix stops ibl from parsing the levels as numbers.
            columns[name] = table[name].map("c{}".format, na_action="ignore")
    return pd.DataFrame(columns).reset_index(drop=True)


def standardize_numeric_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return only the numeric columns of `table`, scaled to a mean of 0 and a standard deviation of 1."""
    numeric_columns = table.select_dtypes("number")
    return (numeric_columns - numeric_columns.mean()) / numeric_columns.std()
