"""List the files of a Parquet dataset: a directory as Spark, Dask or `to_parquet(partition_cols=...)` writes it."""

import os
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from ibl_cli.errors import DataError

DELTA_LOG_DIRECTORY = "_delta_log"
HIVE_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"


def list_partitions(directory: str) -> dict[str, dict[str, str | None]]:
    """Return the Hive partition keys, such as {"year": "2024"}, of each file below `directory`, by its sorted path.

    Names that start with "." or "_" are skipped. Raise DataError if no file remains.
    """
    if os.path.isdir(os.path.join(directory, DELTA_LOG_DIRECTORY)):
        raise DataError(
            f"cannot read {directory}: it is a Delta table, whose files include deleted rows; export it to Parquet"
        )
    try:
        # With an explicit file system, Arrow interprets no path as a network URI. With a schema, it opens no file.
        dataset = ds.dataset(os.path.abspath(directory), pa.schema([]), "parquet", LocalFileSystem())
    except OSError as error:
        raise DataError(f"cannot read {directory}: {error}") from None
    if not dataset.files:
        raise DataError(f"cannot read {directory}: Is a directory with no Parquet file")
    relative_paths = (Path(path).relative_to(os.path.abspath(directory)) for path in dataset.files)
    return {os.path.join(directory, path): _parse_partition_keys(path) for path in relative_paths}


def _parse_partition_keys(relative_path: Path) -> dict[str, str | None]:
    """Return the NAME=VALUE directories in `relative_path`, as text. Arrow's own parser would read 007 as 7."""
    pairs = (name.split("=", 1) for name in relative_path.parent.parts if "=" in name)
    return {unquote(name): None if value == HIVE_NULL_VALUE else unquote(value) for name, value in pairs}
