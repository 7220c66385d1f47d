"""Read a CBR knowledge file and parse its TOML. `methods/cbr/knowledge.py` interprets the keys."""

from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any
lazy import tomllib

from ibl_cli.errors import DataError, UsageError
from ibl_cli.runtime.context import format_option


def read_knowledge_file(path: str | PathLike[str]) -> str:
    """Return the text of the UTF-8 file at `path`."""
    if not isinstance(path, str | PathLike):
        raise UsageError(f"{format_option('knowledge')} requires the path of a TOML file, got {path!r}")
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8, which TOML requires") from None


@lru_cache(maxsize=4)
def parse_knowledge_toml(text: str | None) -> dict[str, Any]:
    """Return the TOML document in `text`, or an empty one for None. The result is cached, so do not modify it."""
    if not text:
        return {}
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"the knowledge file is not valid TOML: {error}") from None
