"""A table from a worksheet, which knows the workbook's other sheets and the formulas that lack a result."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Self

from ibl_cli.data.io.header_detection import HEAD_RECORD_COUNT
from ibl_cli.data.io.workbook.sheets import open_workbook
from ibl_cli.data.strings import normalize_text
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, UsageError
from ibl_cli.runtime.context import emit_warning, format_option


def make_formula_error(path: str, reference: str) -> DataError:
    """Return the error for the formula in the cell `reference` of the workbook `path`, which lacks its result."""
    return DataError(
        f"{path}: the formula in cell {reference} was saved without its result; "
        "open the file in a spreadsheet program, recalculate it and save it"
    )


@dataclass(frozen=True, eq=False)
class SheetTable(Table):
    """A table from the workbook at `source`, which also has the sheets `other_sheet_names`.

    `uncalculated_references` has, by column index, the first formula that was saved without its result, such as "C2".
    Such cells are null.
    """

    other_sheet_names: tuple[str, ...] = ()
    uncalculated_references: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def from_table(cls, table: Table, uncalculated_references: Mapping[int, str]) -> Self:
        """Return `table` with `uncalculated_references`."""
        attributes = {attribute.name: getattr(table, attribute.name) for attribute in fields(Table)}
        return cls(**attributes, uncalculated_references=uncalculated_references)

    def require_values(self, column_indices: Iterable[int | None]) -> None:
        """Raise DataError if one of the columns at `column_indices` has a formula without a result."""
        if uncalculated_indices := self.uncalculated_references.keys() & set(column_indices):
            raise make_formula_error(self.source, self.uncalculated_references[min(uncalculated_indices)])

    def warn_about_absent_values(self, column_indices: Iterable[int]) -> None:
        """Emit a warning for each of the columns at `column_indices` that has a formula without a result."""
        for column_index in sorted(self.uncalculated_references.keys() & set(column_indices)):
            emit_warning(
                f"{self.source}, column {self.column_names[column_index]!r}: "
                "formulas that were saved without their results are written as empty cells"
            )

    def require_column_index(self, name: str) -> int:
        """Return the index of the column `name`. If there is none, raise a UsageError that suggests a remedy."""
        if self.find_column_index(name) is None and (advice := self.suggest_sheet(name)):
            raise UsageError(f"{self.source} has no column {name!r} in this sheet; {advice}")
        return super().require_column_index(name)

    def suggest_sheet(self, column_name: str) -> str | None:
        """Return advice that names the first other sheet with `column_name` in its leading rows, or None."""
        normalized_name = normalize_text(column_name)
        with open_workbook(self.source) as workbook:
            for sheet_name in self.other_sheet_names:
                worksheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
                cells = (cell for row in worksheet.to_python(nrows=HEAD_RECORD_COUNT) for cell in row)
                if any(normalize_text(str(cell)) == normalized_name for cell in cells):
                    return f"the sheet {sheet_name!r} has {column_name!r}: give {format_option('sheet', sheet_name)}"
        return None
