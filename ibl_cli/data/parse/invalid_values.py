"""Report the invalid values of all columns in one error."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from ibl_cli.data.parse.dictionary_column import suggest_missing_tokens
from ibl_cli.data.strings import quote_cell
from ibl_cli.data.table import Table
from ibl_cli.errors import InvalidValueError, format_list
from ibl_cli.runtime.context import format_operation, format_option

# These keep the message readable. `audit` lists any others.
MAX_LISTED_VALUES = 30
MAX_LISTED_COLUMNS = 30


class InvalidValueCollector:
    """Defers the InvalidValueError of each column of `table`, so that one error can list them all."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.errors: list[InvalidValueError] = []

    @contextmanager
    def defer_error(self) -> Iterator[None]:
        """Record an InvalidValueError that the block raises, and continue after the block."""
        try:
            yield
        except InvalidValueError as error:
            self.errors.append(error)

    def raise_errors(self) -> None:
        """Raise the first recorded error, if any, with the values of all in its message and `other_errors`."""
        if not self.errors:
            return
        first_error = self.errors[0]
        first_error.other_errors = tuple(self.errors[1:])
        column_names_by_text = defaultdict(list)
        for error in self.errors:
            for text in dict.fromkeys(error.invalid_values):
                column_names_by_text[text].append(error.column_name)
        if len(self.errors) > 1 or len(column_names_by_text) > 1:
            first_error.args = (f"{first_error}. {self._summarize_values(column_names_by_text)}",)
        raise first_error

    def _summarize_values(self, column_names_by_text: dict[str, list[str]]) -> str:
        """List each invalid text with its columns, and the value of the option `na` that makes them all missing."""
        texts_by_columns = defaultdict(list)
        for text, column_names in column_names_by_text.items():
            texts_by_columns[format_list(map(quote_cell, column_names), MAX_LISTED_COLUMNS)].append(quote_cell(text))
        groups = [f"{format_list(texts, MAX_LISTED_VALUES)} in {names}" for names, texts in texts_by_columns.items()]
        summary = "All invalid values: " + "; ".join(groups[:MAX_LISTED_COLUMNS])
        if len(column_names_by_text) <= MAX_LISTED_VALUES:
            suggestions = [suggest_missing_tokens(self.table, *item) for item in column_names_by_text.items()]
            if all(suggestions):
                tokens = [token for suggestion in suggestions for token in suggestion]
                return f"{summary}. To make them all missing, give {format_option('na', tokens)}"
        return f"{summary}. {format_operation('audit')} lists every such cell"
