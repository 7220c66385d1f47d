"""Encode a matrix with row labels as CSV, JSON Lines or a NumPy .npy file, one block of rows at a time."""

import io
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import FloatArray
from ibl_cli.data.io.row_encoder import encode_cells, encode_header
from ibl_cli.data.strings import get_string_buffers, to_string_array

NPY_DTYPE = "<f8"  # Little-endian float64.


class MatrixEncoder:
    """An encoder that gives the same text as `row_encoder`, but formats all cells of a block as a single array.

    Attributes
    ----------
    column_names
        The name of the row labels, followed by a name for each column of the matrix.
    output_format
        "csv", "json" or "npy". The last has no labels.
    precision
        The number of decimals, or None for exact values.
    json_keys
        `column_names` as JSON strings, or None for another format.
    """

    def __init__(self, column_names: Sequence[str], output_format: str, precision: int | None) -> None:
        self.column_names = column_names
        self.output_format = output_format
        self.precision = precision
        self.json_keys: pa.Array | None = None
        if output_format == "json":
            self.json_keys = encode_cells(to_string_array(column_names), as_json=True, precision=None)

    def encode_header(self, row_count: int) -> bytes:
        """Return the bytes that precede the rows of a matrix with `row_count` rows in total."""
        if self.output_format == "csv":
            return encode_header(self.column_names)
        if self.output_format != "npy":
            return b""
        buffer = io.BytesIO()
        shape = (row_count, len(self.column_names) - 1)
        np.lib.format.write_array_header_1_0(buffer, {"descr": NPY_DTYPE, "fortran_order": False, "shape": shape})
        return buffer.getvalue()

    def encode_rows(self, labels: pa.Array, values: FloatArray) -> pa.Buffer:
        """Return the encoded rows of the (row_count, column_count) block `values`, each after its item of `labels`."""
        if self.output_format == "npy":
            if self.precision is not None:
                values = values.round(self.precision)
            return pa.py_buffer(np.ascontiguousarray(values, NPY_DTYPE))

        row_count, column_count = values.shape
        as_json = self.json_keys is not None
        label_cells = encode_cells(labels, as_json, self.precision)
        cells = encode_cells(values.ravel(), as_json, self.precision)
        if self.json_keys is not None:
            label_cells = pc.binary_join_element_wise("{", self.json_keys[0], ":", label_cells, "")
            cells = pc.binary_join_element_wise(pa.concat_arrays([self.json_keys[1:]] * row_count), cells, ":")
        row_offsets = np.arange(row_count + 1, dtype=np.int32) * column_count
        joined_cells = pc.binary_join(pa.ListArray.from_arrays(row_offsets, cells), ",")
        line_ending = "}\n" if as_json else "\n"
        lines = pc.binary_join_element_wise(label_cells, ",", joined_cells, line_ending, "")
        return pa.py_buffer(get_string_buffers(lines)[0])
