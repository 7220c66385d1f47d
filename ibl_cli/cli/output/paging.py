"""Explanations are shown as one page per query. This module limits the height of a page and the number of pages."""

import math
from collections.abc import Callable

lazy from rich.console import RenderableType

from ibl_cli.cli.output.sink import OutputSink
from ibl_cli.errors import format_count
lazy from ibl_cli.cli.output.rendering import render_to_string

MAX_TERMINAL_PAGES = 20  # More would only scroll past; a file gets every page.
MAX_PAGE_LINES = 38  # On a screen of 40 lines, this leaves one for a warning and one for the prompt.
MIN_LINE_BUDGET = 3  # Below this, a page is shown even if it is too tall.


def fit_to_screen(build_page: Callable[[int], list[RenderableType]], width: int | None) -> list[RenderableType]:
    """Return the page from `build_page`, shortened until it has at most MAX_PAGE_LINES lines at `width`.

    `build_page` takes a line budget: the maximum number of optional lines, such as adjustments, to include.
    """
    line_budget = MAX_PAGE_LINES
    while True:
        page = build_page(line_budget)
        excess_line_count = render_to_string(page, width).count("\n") - MAX_PAGE_LINES
        if excess_line_count <= 0 or line_budget <= MIN_LINE_BUDGET:
            return page
        # One unit of the budget can yield several lines, so subtracting the whole excess could remove too many.
        line_budget = max(line_budget - math.ceil(excess_line_count / 2), MIN_LINE_BUDGET)


class Pager:
    """Counts the pages for `sink`, and allows only the first MAX_TERMINAL_PAGES if it is a terminal."""

    def __init__(self, sink: OutputSink) -> None:
        self.sink = sink
        self.page_count = 0

    def reserve_pages(self, count: int) -> range:
        """Register `count` more pages, and return the indices among them of those to write."""
        remaining_count = MAX_TERMINAL_PAGES - self.page_count
        self.page_count += count
        return range(min(count, remaining_count) if self.sink.is_terminal else count)

    def close(self) -> None:
        """Flush the sink, and write the number of omitted pages if there are any."""
        self.sink.close()
        omitted_count = self.page_count - MAX_TERMINAL_PAGES
        if self.sink.is_terminal and omitted_count > 0:
            self.sink.write_line(f"... {format_count(omitted_count, 'more query', 'more queries')}; -o FILE gets all")
