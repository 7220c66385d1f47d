"""The summary of a table that `inspect` reports: its task, missing values, suspicious columns and duplicates."""

import numpy as np

from ibl_cli.array_types import BoolArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.data.table import Table
from ibl_cli.errors import format_count, format_list
from ibl_cli.operations.column_profile import ColumnProfile
from ibl_cli.search.unique_points import UniquePoints

type SummaryItem = tuple[str, str]  # A title and its text.

# A nominal column with this many categories per row, and at least this many in all, looks like IDs or free text.
MIN_IDENTIFIER_DISTINCT_FRACTION = 0.9
MIN_IDENTIFIER_DISTINCT_COUNT = 10

# Longer lists are truncated, to keep an item on one line.
MAX_LISTED_CLASSES = 6
MAX_LISTED_ROWS = 5


def summarize_table(table: Table, cases: Cases, feature_profiles: dict[str, ColumnProfile]) -> list[SummaryItem]:
    """Return the summary of `table`, given its `cases` and the profile of each feature by name."""
    items = [("table", f"{format_count(len(table), 'row')}, {format_count(len(table.column_names), 'column')}")]
    if cases.target is not None:
        items += _summarize_task(cases.require_labeled())
    items.append(("gaps", _describe_missing_values(cases)))
    items += _list_suspicious_columns(feature_profiles, len(cases))
    items += _summarize_duplicates(cases, table)
    return items


def _summarize_task(cases: LabeledCases) -> list[SummaryItem]:
    """Describe the target, with the size of each class, and count the rows that have none."""
    targets = cases.targets[~np.isnan(cases.targets)]
    if cases.classes:
        class_sizes = np.bincount(targets.astype(np.intp), minlength=len(cases.classes))
        codes_by_size = np.argsort(-class_sizes, kind="stable")
        class_texts = (f"{cases.classes[code]} {class_sizes[code]:,}" for code in codes_by_size)
        items = [("task", f"classify {cases.target.name} ({format_list(class_texts, MAX_LISTED_CLASSES)})")]
    else:
        items = [("task", f"regress {cases.target.name} (a number)")]
    unlabeled_count = len(cases) - len(targets)
    if unlabeled_count:
        items.append(("without a target", f"{format_count(unlabeled_count, 'row')}, which fit leaves out"))
    return items


def _describe_missing_values(cases: Cases) -> str:
    incomplete_row_count = int(np.isnan(cases.values).any(axis=1).sum())
    if not incomplete_row_count:
        return "none"
    return f"{format_count(incomplete_row_count, 'row')} with a gap in a feature"


def _list_suspicious_columns(profiles: dict[str, ColumnProfile], case_count: int) -> list[SummaryItem]:
    """List the features that are constant, that are more than half missing, and that look like identifiers."""
    min_distinct_count = max(MIN_IDENTIFIER_DISTINCT_FRACTION * case_count, MIN_IDENTIFIER_DISTINCT_COUNT)
    names_by_title = {
        "constant columns": [name for name, profile in profiles.items() if profile.distinct_count <= 1],
        "mostly empty columns": [name for name, profile in profiles.items() if 2 * profile.missing_count > case_count],
        "columns like IDs or free text": [
            name
            for name, profile in profiles.items()
            if profile.column_type == "nominal" and profile.distinct_count >= min_distinct_count
        ],
    }
    return [(title, format_list(names)) for title, names in names_by_title.items() if names]


def _summarize_duplicates(cases: Cases, table: Table) -> list[SummaryItem]:
    """Count the rows that equal an earlier one in all features, and the groups of such rows whose targets differ."""
    unique_points = UniquePoints.from_points(cases.values)
    if unique_points is None or len(unique_points.start_offsets) == len(cases):
        return [("duplicates", "none")]

    duplicate_count = len(cases) - len(unique_points.start_offsets)
    count_text = format_count(duplicate_count, "row repeats", "rows repeat")
    example = _format_example_rows(table, unique_points, unique_points.case_counts > 1)
    items = [("duplicates", f"{count_text} earlier features, {example}")]
    if cases.targets is None:
        return items

    grouped_targets = cases.targets[unique_points.case_indices]
    min_targets = np.fmin.reduceat(grouped_targets, unique_points.start_offsets)
    max_targets = np.fmax.reduceat(grouped_targets, unique_points.start_offsets)
    has_conflict = min_targets < max_targets
    if has_conflict.any():
        count_text = format_count(int(has_conflict.sum()), "set of duplicates differs", "sets of duplicates differ")
        example = _format_example_rows(table, unique_points, has_conflict)
        items.append(("conflicts", f"{count_text} in the target, {example}"))
    return items


def _format_example_rows(table: Table, unique_points: UniquePoints, is_candidate: BoolArray) -> str:
    """List the row numbers of one unique point: of those where `is_candidate` is true, the first in `table`."""
    point_index = np.flatnonzero(is_candidate)[unique_points.first_case_indices[is_candidate].argmin()]
    start = unique_points.start_offsets[point_index]
    case_indices = unique_points.case_indices[start : start + unique_points.case_counts[point_index]]
    return f"such as rows {format_list(map(str, table.row_numbers[case_indices]), MAX_LISTED_ROWS)}"
