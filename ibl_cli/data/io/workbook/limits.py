"""Refuse a workbook that would expand beyond the documented limits, before its cells are loaded."""

import re
import zipfile
from typing import BinaryIO

import numpy as np

from ibl_cli.array_types import IntArray
from ibl_cli.data.io.size_limits import check_compression_ratio
from ibl_cli.runtime.memory import require_memory

# The references of the cells keep a sheet's XML from compressing by over 30. Apache POI has the same limit.
MAX_XML_COMPRESSION_RATIO = 100
XML_EXEMPT_BYTES = 50_000_000  # This much XML is read in a few seconds.
TEXT_EXEMPT_BYTES = 1_000_000_000  # So is this much text.
TEXT_COPY_COUNT = 2  # Each cell's text is held by Python and by Arrow.

SHARED_STRING_END_PATTERN = re.compile(rb"</(?:[\w.-]+:)?si>|<(?:[\w.-]+:)?si\s*/>")
SHARED_STRING_CELL_PATTERN = re.compile(rb"""t=["']s["'][^<]*<[\w.:-]*v>(\d{1,9})""")
MIN_CELL_XML_BYTES = len('<c t="s"><v>0</v></c>')


def check_workbook_size(file: BinaryIO, path: str) -> None:
    """Raise DataError if the XML of the workbook `file` at `path`, or the text of one of its sheets, is too large."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        compressed_bytes = sum(member.compress_size for member in members)
        xml_bytes = sum(member.file_size for member in members)
        check_compression_ratio(path, compressed_bytes, xml_bytes, XML_EXEMPT_BYTES, MAX_XML_COMPRESSION_RATIO)

        string_sizes = _measure_shared_strings(archive)
        for member in members:
            if string_sizes.max(initial=0) * (member.file_size // MIN_CELL_XML_BYTES) > TEXT_EXEMPT_BYTES:
                string_indices = np.array(SHARED_STRING_CELL_PATTERN.findall(archive.read(member)), "S9").astype(int)
                text_bytes = int(string_sizes.take(string_indices, mode="clip").sum())
                check_compression_ratio(path, compressed_bytes, text_bytes, TEXT_EXEMPT_BYTES)
                require_memory(TEXT_COPY_COUNT * text_bytes, f"reading {path}")


def _measure_shared_strings(archive: zipfile.ZipFile) -> IntArray:
    """Return the size in bytes, with its markup, of each text that the workbook stores once for all its cells."""
    for member in archive.infolist():
        if member.filename.lower().endswith("sharedstrings.xml"):
            end_offsets = [match.end() for match in SHARED_STRING_END_PATTERN.finditer(archive.read(member))]
            return np.diff([0, *end_offsets])
    return np.empty(0, np.intp)
