"""What `match` and `dedupe` return: pairs of rows side by side, and a summary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.output_table import OutputTable, append_columns, select_input_columns
from ibl_cli.errors import format_count, format_list
from ibl_cli.matching.evidence import EvidenceWeights
from ibl_cli.operations.matching.inputs import MatchInput

DOUBTFUL_PROBABILITIES = (0.1, 0.9)  # A pair between these is worth a review.
PROBABILITY_DECIMALS = 4  # More would suggest a precision that the estimate lacks.
WEIGHT_DECIMALS = 2
MAX_SUMMARIZED_COLUMNS = 6
SIDE_NAMES = ("left", "right")


@dataclass(frozen=True, eq=False)
class RowPairs:
    """m pairs of rows.

    Attributes
    ----------
    source
        The tables.
    left_rows, right_rows
        (m,) indices into the first and into the last table. A right one is -1 if the left row has no partner.
    probabilities
        (m,) the probability of a match, or NaN without a partner.
    evidence
        The weights of evidence, if they are to be shown.
    """

    source: MatchInput
    left_rows: IntArray
    right_rows: IntArray
    probabilities: FloatArray
    evidence: EvidenceWeights | None

    def __len__(self) -> int:
        return len(self.left_rows)

    def select(self, selection: BoolArray | IntArray | slice) -> RowPairs:
        """Return the pairs that `selection` selects."""
        return replace(
            self,
            left_rows=self.left_rows[selection],
            right_rows=self.right_rows[selection],
            probabilities=self.probabilities[selection],
        )

    def build_weight_columns(self) -> dict[str, FloatArray]:
        """Return the column w_NAME of each field, in the order of `list_fields`, or nothing without `evidence`."""
        if self.evidence is None:
            return {}
        row_records = self.source.records.row_records
        has_partner = self.right_rows >= 0
        right_offset = len(row_records) - len(self.source.tables[-1].table)
        weights = np.full((len(self), len(self.source.compared_columns)), np.nan)
        weights[has_partner] = self.evidence.weigh_pairs(
            row_records[self.left_rows[has_partner]], row_records[self.right_rows[has_partner] + right_offset]
        )
        return {f"w_{name}": weights[:, index].round(WEIGHT_DECIMALS) + 0.0 for index, name in list_fields(self.source)}

    def build_table(self, answers: pa.Array | None = None) -> OutputTable:
        """Return the IDs and the probability of each pair, and then both rows.

        `answers` follow the IDs as the column `match`.
        """
        sides = (self.source.tables[0], self.source.tables[-1])
        side_rows = (pa.array(self.left_rows), pa.array(self.right_rows, mask=self.right_rows < 0))
        leading = {
            f"{name}_id": side.get_ids().take(rows)
            for name, side, rows in zip(SIDE_NAMES, sides, side_rows, strict=True)
        }
        if answers is not None:
            leading["match"] = answers
        leading["probability"] = self.probabilities
        table = OutputTable(list(leading), list(leading.values()))
        input_indices = [0, 1]
        nullable_indices = (
            {1} if (self.right_rows < 0).any() and pa.types.is_integer(leading["right_id"].type) else set()
        )
        for side_name, side, rows in zip(SIDE_NAMES, sides, side_rows, strict=True):
            names = side.table.column_names
            # An ID column "id" would repeat the leading one.
            indices = [index for index, name in enumerate(names) if index != side.id_index or name not in ("id", "")]
            cells = select_input_columns(side.table, column_indices=indices).take_rows(rows)
            start = len(table.columns)
            input_indices += range(start, start + len(indices))
            nullable_indices |= {start + index for index in cells.nullable_column_indices}
            if rows.null_count:  # Otherwise pandas would turn these into floats and objects.
                nullable_indices |= {
                    start + index for index, column in enumerate(cells.columns) if _is_exact(column.type)
                }
            table = append_columns(
                table,
                {f"{side_name}_{name}": column for name, column in zip(cells.column_names, cells.columns, strict=True)},
            )
        return replace(
            append_columns(table, self.build_weight_columns()),
            optional_column_indices=input_indices[2:],
            input_column_indices=input_indices,
            nullable_column_indices=nullable_indices,
            decimal_separator=sides[0].table.text_columns.decimal_separator,
        )


def build_review_table(doubtful_pairs: RowPairs) -> OutputTable:
    """Return the labeled pairs with their labels, and then `doubtful_pairs` with an empty column `match` to fill in."""
    source = doubtful_pairs.source
    labels = source.labels
    right_offset = len(source.records.row_records) - len(source.tables[-1].table)
    pairs = replace(
        doubtful_pairs,
        left_rows=np.append(source.records.get_rows(labels.left), doubtful_pairs.left_rows),
        right_rows=np.append(source.records.get_rows(labels.right) - right_offset, doubtful_pairs.right_rows),
        probabilities=np.append(labels.is_match, doubtful_pairs.probabilities),
    )
    answers = [*("yes" if is_match else "no" for is_match in labels.is_match), *[None] * len(doubtful_pairs)]
    return pairs.build_table(pa.array(answers, pa.string()))


def _is_exact(arrow_type: pa.DataType) -> bool:
    return pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type)


def list_fields(source: MatchInput) -> list[tuple[int, str]]:
    """Return the index and a unique name of each field of `source`, in the order of the first table's columns."""
    first_indices = [indices[0] for indices in source.compared_columns]
    fields = []
    for field_index, indices in sorted(enumerate(source.compared_columns), key=lambda item: item[1]):
        name = source.tables[0].table.column_names[indices[0]]
        if first_indices.count(indices[0]) > 1:
            name += f"_{source.tables[-1].table.column_names[indices[-1]]}"
        fields.append((field_index, name))
    return fields


def find_doubtful_pairs(probabilities: FloatArray, threshold: float) -> IntArray:
    """Return the indices of the doubtful `probabilities`, the nearest to `threshold` first."""
    low, high = DOUBTFUL_PROBABILITIES
    indices = np.flatnonzero((probabilities > low) & (probabilities < high))
    return indices[np.argsort(np.abs(probabilities[indices] - threshold), kind="stable")]


def summarize_evidence(
    source: MatchInput, evidence: EvidenceWeights, match_count: int, doubtful_count: int
) -> Sequence[str]:
    """Return the lines of a summary that name the deciding columns, and count the doubtful pairs."""
    lines = []
    if match_count:
        fields = sorted(list_fields(source), key=lambda field: -evidence.mean_weights[field[0]])
        descriptions = [f"{name} ({evidence.mean_weights[index]:.1f})" for index, name in fields]
        lines.append(f"evidence per match, in bits: {format_list(descriptions, MAX_SUMMARIZED_COLUMNS)}")
    low, high = DOUBTFUL_PROBABILITIES
    lines.append(f"{format_count(doubtful_count, 'doubtful pair')}, with a probability between {low} and {high}")
    return lines
