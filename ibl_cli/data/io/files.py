"""Interpret the path of an input or output file: its name in messages, its suffix and its format."""

import os
import re

JSON_PATH_PATTERN = r"\.json(?P<lines>l)?(\.(gz|bz2|xz|zst|zip))?$"


def get_source_name(path: str) -> str:
    """Return the name by which messages refer to the input `path`, in which "-" is stdin."""
    return "stdin" if path == "-" else path


def get_suffix(path: str) -> str:
    """Return the last suffix of `path` in lower case, with its dot: ".gz" for "data.csv.GZ"."""
    return os.path.splitext(path)[1].lower()


def infer_output_format(path: str) -> str:
    """Return "parquet", "xlsx", "json" or "csv" by the suffix of `path`. The last two may be compressed."""
    suffix = get_suffix(path)
    if suffix in (".parquet", ".xlsx"):
        return suffix.removeprefix(".")
    return "json" if re.search(JSON_PATH_PATTERN, path.lower()) else "csv"


def is_json_document_path(path: str) -> bool:
    """Return whether the suffix of `path` asks for one JSON document (.json), as opposed to JSON Lines (.jsonl)."""
    match = re.search(JSON_PATH_PATTERN, path.lower())
    return match is not None and not match["lines"]
