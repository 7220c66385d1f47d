"""Write a model as a ZIP archive, and read and verify such an archive."""

import io
import json
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, reduce
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ibl_cli.data.columns import Column
from ibl_cli.data.corpus import Corpus
from ibl_cli.data.options import Dialect
from ibl_cli.data.vector_store import VectorStore
from ibl_cli.errors import DataError
from ibl_cli.model.history import History
from ibl_cli.model.model import Model
from ibl_cli.model.persistence.case_store import read_cases, read_cell_table, serialize_cases, serialize_cell_table
from ibl_cli.model.persistence.json_codec import ExternalValue, decode_json, encode_json
from ibl_cli.model.persistence.migration import ModelConfig, migrate_config
from ibl_cli.model.persistence.signature import CONFIG_MEMBER, is_model_file
from ibl_cli.model.persistence.vector_members import (
    VECTOR_MEMBER_PREFIX,
    ChunkSource,
    list_vector_members,
    read_vector_store,
    write_aligned_member,
)
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.runtime.context import format_operation
from ibl_cli.runtime.memory import is_out_of_memory, require_memory

FORMAT_VERSION = 2
INSTANCES_MEMBER = "instances.parquet"
CELLS_MEMBER = "cells.parquet"
MAX_CONFIG_BYTES = 500_000_000  # A larger config is rejected before it is decompressed.
DEFLATE_LEVEL = 1  # The fastest.
MEMBER_ATTRIBUTES = 0o644 << 16  # ZIP stores the Unix permissions in the upper 16 bits.
BYTES_PER_VALUE = 8  # The cases are loaded as float64.


def write_model(model: Model, file: BinaryIO) -> None:
    """Write `model` to `file`. Equal models give equal bytes, since no time or path is stored."""
    cases = model.cases
    members: dict[str, bytes | memoryview] = {INSTANCES_MEMBER: serialize_cases(cases)}
    if cases.cell_table is not None:
        members[CELLS_MEMBER] = serialize_cell_table(cases.cell_table)

    name_by_vector_store = {}
    vector_members: dict[str, ChunkSource] = {}
    for index, column in enumerate(cases.columns):
        if column.vector_store is not None:
            name = name_by_vector_store[column.vector_store] = f"{VECTOR_MEMBER_PREFIX}{index}"
            vector_members |= list_vector_members(name, column.vector_store, cases.values[:, index])

    def store_external(value: ExternalValue) -> str:
        """Return the name by which the config refers to `value`, after adding an array to `members`."""
        if isinstance(value, VectorStore):
            return name_by_vector_store[value]
        if isinstance(value, Corpus):
            name_by_corpus = {corpus: name for name, corpus in _get_corpora_by_name(cases.columns).items()}
            return name_by_corpus[value]
        member_name = f"arrays/{len(members)}.npy"
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        members[member_name] = buffer.getvalue()
        return member_name

    config = encode_json(_build_config(model), store_external)
    crc_by_member = {name: zlib.crc32(data) for name, data in members.items()}
    for name, source in vector_members.items():
        crc_by_member[name] = reduce(lambda crc, chunk: zlib.crc32(chunk, crc), source(), 0)
    config["checksum"] = _compute_checksum(config, crc_by_member)
    config_text = json.dumps(config, indent=1, ensure_ascii=False) + "\n"
    with zipfile.ZipFile(file, "w") as archive:
        _write_member(archive, CONFIG_MEMBER, config_text.encode())  # `is_model_file` expects it first.
        for name, data in members.items():
            _write_member(archive, name, data)
        for name, source in vector_members.items():
            write_aligned_member(archive, _make_entry(name), source)


def _make_entry(name: str) -> zipfile.ZipInfo:
    """Return the header of the member `name`, with a constant timestamp."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr = MEMBER_ATTRIBUTES
    return entry


def _write_member(archive: zipfile.ZipFile, name: str, data: bytes | memoryview) -> None:
    """Add `data` to `archive`, and deflate it unless Parquet has compressed it."""
    compression = zipfile.ZIP_STORED if name in (INSTANCES_MEMBER, CELLS_MEMBER) else zipfile.ZIP_DEFLATED
    archive.writestr(_make_entry(name), memoryview(data), compression, compresslevel=DEFLATE_LEVEL)


def _build_config(model: Model) -> ModelConfig:
    """Return the content of config.json, before encoding. The keys are part of the file format and must not change."""
    cases = model.cases
    optional_items = {"group_name": cases.group_name, "grouped": model.grouped_holdout, "forecast": model.forecast}
    return {
        "program": "ibl",
        "format": FORMAT_VERSION,
        "cases": len(cases),
        "columns": cases.columns,
        "target": cases.target,
        "id_name": cases.id_name,
        "weights_name": cases.weights_name,
        "dialect": cases.dialect,
        "settings": model.settings,
        "given": model.user_settings,
        "state": model.state,
        "remarks": model.summary_items,
        "held_out": model.held_out,
        "estimates": model.error_estimates,
        "history": model.history,
        "later": model.temporal_holdout,
        "distance": model.case_index.distance,
        "reading": None if cases.cell_table is None else cases.cell_table.options,
        **{key: value for key, value in optional_items.items() if value is not None},
    }


def _get_corpora_by_name(columns: Sequence[Column]) -> dict[str, Corpus]:
    """Return the corpus of each text column, under the name by which other records refer to it.

    The texts themselves are stored only once, as the levels of their column.
    """
    return {f"columns/{index}": column.corpus for index, column in enumerate(columns) if column.corpus}


def _compute_checksum(config: ModelConfig, crc_by_member: dict[str, int]) -> str:
    """Return the hexadecimal CRC-32 of the encoded `config` and of the CRCs of the other members."""
    canonical_json = json.dumps([config, crc_by_member], sort_keys=True)
    return f"{zlib.crc32(canonical_json.encode()):08x}"


def load_model(path: str) -> Model:
    """Read the model at `path`, which may be a pipe. Raise DataError if it is unreadable or invalid."""
    try:
        with open(path, "rb") as file:
            seekable_file = file if file.seekable() else io.BytesIO(file.read())
            return read_model(seekable_file, path)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None


def read_model(file: BinaryIO, path: str) -> Model:
    """Read a model from the seekable `file`. Raise DataError, which calls the file `path`, if it is invalid."""
    try:
        archive = zipfile.ZipFile(file)
        return _decode_model(archive, file, _read_config(archive, path), path)
    except Exception as error:  # The parsers raise many types of exception, which all mean a corrupt file.
        if type(error) is DataError or is_out_of_memory(error) or isinstance(error, ImportError):
            raise
        if isinstance(error, zipfile.BadZipFile) and not is_model_file(path):
            raise DataError(f"{path} is not a model file; {format_operation('fit')} makes one") from None
        message_lines = str(error).splitlines()
        cause = message_lines[0] if message_lines else type(error).__name__
        raise DataError(f"{path} is corrupt or truncated ({cause}); restore it, or fit it again") from None


def read_history(path: str) -> History:
    """Return the history of the model at `path` without loading its cases, or an empty one if it is unreadable."""
    with suppress(Exception), zipfile.ZipFile(path) as archive:
        config = migrate_config(json.loads(archive.read(CONFIG_MEMBER)))
        return decode_json(config["history"], np.array)
    return History()


def read_dialect(path: str) -> Dialect:
    """Return the dialect of the model at `path` without loading its cases.

    An unreadable file gives the default dialect; `load_model` reports the error later.
    """
    with suppress(Exception), zipfile.ZipFile(path) as archive:
        return decode_json(_read_config(archive, path)["dialect"], np.array)
    return Dialect()


def _read_config(archive: zipfile.ZipFile, path: str) -> ModelConfig:
    """Verify the version and the checksum of `archive`, and return its undecoded config in the current format."""
    config = None
    if CONFIG_MEMBER in archive.namelist():
        config_bytes = archive.getinfo(CONFIG_MEMBER).file_size
        if config_bytes > MAX_CONFIG_BYTES:
            raise ValueError(f"{CONFIG_MEMBER} has {config_bytes:,} bytes, and the limit is {MAX_CONFIG_BYTES:,}")
        config = json.loads(archive.read(CONFIG_MEMBER))
    if not isinstance(config, dict) or "format" not in config or "program" not in config:
        raise DataError(f"{path} is a ZIP file, but not a model file; {format_operation('fit')} makes one")
    if config["format"] > FORMAT_VERSION:
        raise DataError(f"{path} has format {config['format']}, and this ibl reads up to {FORMAT_VERSION}; upgrade ibl")
    stored_checksum = config.pop("checksum")
    crc_by_member = {entry.filename: entry.CRC for entry in archive.infolist() if entry.filename != CONFIG_MEMBER}
    if stored_checksum != _compute_checksum(config, crc_by_member):
        raise DataError(f"{path} was altered after it was written; restore it, or fit it again")
    return migrate_config(config)


def _decode_model(archive: zipfile.ZipFile, file: BinaryIO, encoded_config: ModelConfig, path: str) -> Model:
    """Build the model from the result of `_read_config` and the other members of the `archive` in `file`."""
    loaded_entries = [entry for entry in archive.infolist() if not entry.filename.startswith(VECTOR_MEMBER_PREFIX)]
    require_memory(sum(entry.file_size for entry in loaded_entries), f"opening {path}")

    @cache  # A column, its distance and its effects must share one store.
    def load_vector_store(name: str) -> VectorStore:
        return read_vector_store(archive, file, name)

    corpora_by_name = _get_corpora_by_name(decode_json(encoded_config["columns"], load_vector_store))

    def load_external(name: str) -> ExternalValue:
        if name.startswith(VECTOR_MEMBER_PREFIX):
            return load_vector_store(name)
        if name in corpora_by_name:
            return corpora_by_name[name]
        return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)

    optional_keys = {"dialect": Dialect(), "later": None, "group_name": None, "grouped": None, "forecast": None}
    config = optional_keys | decode_json(encoded_config, load_external)

    cell_table = None
    if config["reading"]:
        cell_table = read_cell_table(
            _open_parquet(archive, CELLS_MEMBER, config["cases"], path), path, config["reading"]
        )
    cases = read_cases(_open_parquet(archive, INSTANCES_MEMBER, config["cases"], path), config, cell_table)
    return Model(
        CaseIndex(cases, config["distance"], config["settings"].balance),
        settings=config["settings"],
        user_settings=config["given"],
        state=config["state"],
        summary_items=config["remarks"],
        held_out=config["held_out"],
        error_estimates=tuple(config["estimates"]),
        history=config["history"],
        temporal_holdout=config["later"],
        grouped_holdout=config["grouped"],
        forecast=config["forecast"],
    )


def _open_parquet(archive: zipfile.ZipFile, member_name: str, expected_row_count: int, path: str) -> pq.ParquetFile:
    """Open a Parquet member, after checking in its metadata that it fits in memory and has `expected_row_count`."""
    file = pq.ParquetFile(pa.BufferReader(archive.read(member_name)))
    row_groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    row_count = sum(row_group.num_rows for row_group in row_groups)
    matrix_bytes = BYTES_PER_VALUE * row_count * file.metadata.num_columns
    uncompressed_bytes = sum(row_group.total_byte_size for row_group in row_groups)
    require_memory(max(matrix_bytes, uncompressed_bytes), f"opening {path}")
    if row_count != expected_row_count:
        raise ValueError(f"{member_name} has {row_count:,} rows, not {expected_row_count:,}")
    return file
