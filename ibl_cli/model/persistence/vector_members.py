"""The archive members of a `VectorStore`: uncompressed, aligned .npy files, so that large ones can be memory-mapped."""

import io
import mmap
import struct
import sys
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.vector_store import CHUNK_ELEMENTS, VectorStore
from ibl_cli.runtime.memory import require_memory
from ibl_cli.runtime.parallel import split_range

VECTOR_MEMBER_PREFIX = "vectors/"
MIN_MAPPED_BYTES = 4_000_000  # A smaller member is read at once, which also verifies its CRC.
ALIGNMENT_BYTES = 64  # A cache line. The header of a .npy file is a multiple of this too.
EXTRA_FIELD_HEADER = struct.Struct("<HH")  # The ID and the length of an extra field of a ZIP member.
PADDING_FIELD_ID = 0x4C49  # Not assigned by the ZIP specification, so readers skip it.
LOCAL_HEADER = struct.Struct("<26xHH")  # The header of a member ends with the lengths of its name and extra fields.

type ChunkSource = Callable[[], Iterator[memoryview]]  # Yields the bytes of a member, and can be called repeatedly.


def list_vector_members(name: str, store: VectorStore, codes: FloatArray) -> dict[str, ChunkSource]:
    """Return the members that hold `store` under `name`, with its vectors in the order of the cases' `codes`.

    A search then reads the file sequentially. Rows of `store.matrix` that have no code are left out.
    """
    first_positions = np.full(len(store), len(codes))
    filled_positions = np.flatnonzero(~np.isnan(codes))
    np.minimum.at(first_positions, codes[filled_positions].astype(np.intp), filled_positions)
    code_order = np.argsort(first_positions, kind="stable")
    row_indices = np.empty(len(store), np.int64)
    row_indices[code_order] = np.arange(len(store))
    all_codes = np.arange(len(store))
    return {
        f"{name}/matrix.npy": partial(_iter_npy_chunks, store.matrix, store.row_indices[code_order]),
        f"{name}/rows.npy": partial(_iter_npy_chunks, row_indices, all_codes),
        f"{name}/hashes.npy": partial(_iter_npy_chunks, store.hashes, all_codes),
    }


def _iter_npy_chunks(array: np.ndarray, row_indices: IntArray) -> Iterator[memoryview]:
    """Yield the .npy file of `array[row_indices]`, without holding it in memory."""
    header = io.BytesIO()
    shape = (len(row_indices), *array.shape[1:])
    np.lib.format.write_array_header_1_0(header, {"descr": array.dtype.str, "fortran_order": False, "shape": shape})
    yield header.getbuffer()
    for rows in split_range(len(row_indices), CHUNK_ELEMENTS // max(array[:1].size, 1)):
        yield array.take(row_indices[rows], axis=0).data.cast("B")


def write_aligned_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, source: ChunkSource) -> None:
    """Add the uncompressed member `entry` to `archive`, with its data at a multiple of ALIGNMENT_BYTES."""
    entry.CRC = 0
    unpadded_offset = archive.start_dir + len(entry.FileHeader(zip64=True)) + EXTRA_FIELD_HEADER.size
    padding = bytes(-unpadded_offset % ALIGNMENT_BYTES)
    entry.extra = EXTRA_FIELD_HEADER.pack(PADDING_FIELD_ID, len(padding)) + padding
    with archive.open(entry, "w", force_zip64=True) as member:
        for chunk in source():
            member.write(chunk)


def read_vector_store(archive: zipfile.ZipFile, file: BinaryIO, name: str) -> VectorStore:
    """Return the store `name` of the `archive` in `file`. Raise ValueError if its members are inconsistent."""
    matrix = _read_array(archive, file, f"{name}/matrix.npy")
    row_indices = _read_array(archive, file, f"{name}/rows.npy")
    hashes = _read_array(archive, file, f"{name}/hashes.npy")
    has_valid_dtypes = (
        matrix.dtype in (np.float32, np.float64) and row_indices.dtype == np.int64 and hashes.dtype == np.uint64
    )
    has_valid_shapes = matrix.ndim == 2 and matrix.shape[1] > 0 and row_indices.shape == hashes.shape == (len(matrix),)
    if not has_valid_dtypes or not has_valid_shapes or ((row_indices < 0) | (row_indices >= len(matrix))).any():
        raise ValueError(f"the members of {name} do not match")
    return VectorStore(matrix, row_indices, hashes)


def _read_array(archive: zipfile.ZipFile, file: BinaryIO, member_name: str) -> np.ndarray:
    """Return a .npy member as a read-only array, which is memory-mapped if it is large."""
    entry = archive.getinfo(member_name)
    with archive.open(entry) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        header_size = member.tell()
    # On Windows, a mapped file could not be replaced by `retain`.
    is_mappable = isinstance(file, io.BufferedReader) and sys.platform != "win32"
    if is_mappable and entry.compress_type == zipfile.ZIP_STORED and entry.file_size >= MIN_MAPPED_BYTES:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        start = entry.header_offset + LOCAL_HEADER.size + sum(LOCAL_HEADER.unpack_from(mapping, entry.header_offset))
        content = memoryview(mapping)[start : start + entry.file_size]
    else:
        require_memory(entry.file_size, f"reading {member_name}")
        content = memoryview(archive.read(entry))
    array = np.frombuffer(content[header_size:], dtype).reshape(shape)
    return np.require(array, requirements="A")  # An archive that another program packed may not be aligned.
