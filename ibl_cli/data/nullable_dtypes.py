"""The nullable dtypes of pandas, such as Int64. Without them, pandas turns integers with a null into floats."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd

NULLABLE_DTYPE_PATTERN = re.compile(r"(U?Int|Float)\d+|boolean")


def is_nullable_dtype(dtype: Any) -> bool:
    """Return whether `dtype`, a pandas dtype or its name, is a nullable one for numbers or booleans."""
    return NULLABLE_DTYPE_PATTERN.fullmatch(str(dtype)) is not None


def find_nullable_dtype(arrow_type: pa.DataType) -> Any:
    """Return the nullable pandas dtype for `arrow_type`, or None if it has none."""
    if pa.types.is_integer(arrow_type) or arrow_type in (pa.bool_(), pa.float32(), pa.float64()):
        return pd.array(np.empty(0, arrow_type.to_pandas_dtype())).dtype
    return None


def add_pandas_metadata(schema: pa.Schema, nullable_indices: Collection[int]) -> pa.Schema:
    """Return `schema` with the metadata that makes pandas read the fields at `nullable_indices` as nullable dtypes."""
    dtypes = {schema.field(index).name: find_nullable_dtype(schema.field(index).type) for index in nullable_indices}
    columns = {name: pd.array([], dtype) for name, dtype in dtypes.items() if dtype is not None}
    if not columns:
        return schema
    return schema.with_metadata(pa.Schema.from_pandas(pd.DataFrame(columns), preserve_index=False).metadata)
