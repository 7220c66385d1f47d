"""Change the cases of a model without retraining it.

Statistics of the features, such as ranges and missing-value distances, are recomputed. Everything that was learned
from the targets is kept; `training.retraining_policy` decides when to learn it again.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.case_ids import find_case_indices
from ibl_cli.data.cases import Cases, drop_unused_levels, remap_level_codes
from ibl_cli.data.columns import Column
from ibl_cli.data.rules.duplicates import mark_duplicates
from ibl_cli.data.strings import quote_cell, to_bool_array, to_string_array
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.components import EXTRA_LOOKUP_ENTRIES, DistanceComponent, fit_missing_distances
from ibl_cli.distance.factory import build_distance
from ibl_cli.errors import DataError, UsageError, format_list
from ibl_cli.methods.base import HeldOutPredictions
from ibl_cli.model.fitting import fit_distance
from ibl_cli.model.model import Model
from ibl_cli.model.weight_updates import replace_weights
from ibl_cli.runtime.context import format_operation, format_option


def require_lazy_method(model: Model) -> None:
    """Raise UsageError unless the method of `model` supports adding and removing cases."""
    if not model.method.is_lazy:
        raise UsageError(
            f"{format_option('method', model.settings.method)} is not a lazy method, so its cases cannot change; "
            "change the table and fit again, or use a lazy method"
        )


def remove_cases(model: Model, ids: list[str]) -> Model:
    """Return `model` without the cases that have `ids`, and without their cells in its history.

    What the model has learned is kept. The IDs are never reused.
    """
    require_lazy_method(model)
    cases = model.cases
    # A command-line argument may contain lone surrogates, which Arrow rejects.
    cleaned_ids = (case_id.encode(errors="replace").decode().strip() for case_id in ids)
    ids = list(dict.fromkeys(cleaned_ids))
    case_indices = find_case_indices(cases, ids)
    unknown_ids = [quote_cell(case_id) for case_id, index in zip(ids, case_indices, strict=True) if index < 0]
    if unknown_ids:
        raise DataError(f"no case has the ID {format_list(unknown_ids)}; {format_operation('export')} lists the cases")

    is_removed = to_bool_array(pc.is_in(cases.ids.cast(pa.string()), to_string_array(ids)))
    remaining_rows = np.flatnonzero(~is_removed)
    if not len(remaining_rows):
        raise DataError("cannot forget every case; delete the file instead")
    remaining_cases = _remove_range_levels(cases.take_rows(remaining_rows), cases.values[is_removed])
    model = update_cases(model, remaining_cases, remaining_rows, model.case_index.distance)
    history = model.history.with_reserved_ids(cases.ids).with_entry("forget", case=ids)
    if not cases.classes:
        return replace(model, history=history.without_forgotten_cells(removed_classes=None))
    removed_classes = set(cases.classes) - set(model.cases.classes)
    case_index = replace(model.case_index, cases=_remove_label_categories(model.cases, removed_classes))
    return replace(model, case_index=case_index, history=history.without_forgotten_cells(removed_classes))


def _remove_range_levels(cases: Cases, removed_values: FloatArray) -> Cases:
    """Return `cases` without the ordinal levels, such as "45-59", that only the (m, p) `removed_values` have.

    Other ordinal levels were declared, so they reveal no cell, and a query that has one must stay valid.
    """
    for j, column in enumerate(cases.columns):
        if not column.has_numeric_ranges:
            continue
        codes = cases.values[:, j]
        all_codes = np.arange(len(column.levels))
        is_kept = np.isin(all_codes, codes) | ~np.isin(all_codes, removed_values[:, j])
        if is_kept.all():
            continue
        values = cases.values.copy()
        values[:, j] -= np.searchsorted(all_codes[~is_kept], codes)
        levels = tuple(compress(column.levels, is_kept))
        new_column = replace(column, levels=levels, has_numeric_ranges=bool(levels))
        cases = replace(cases, columns=(*cases.columns[:j], new_column, *cases.columns[j + 1 :]), values=values)
    return cases


def _remove_label_categories(cases: Cases, labels: set[str]) -> Cases:
    """Return `cases` without `labels` among the categories of their target's dtype, if it was a pandas categorical."""
    target = cases.target
    if target is None or target.label_dtype is None or target.label_dtype.categories is None:
        return cases
    categories = tuple(category for category in target.label_dtype.categories if category not in labels)
    return replace(cases, target=replace(target, label_dtype=replace(target.label_dtype, categories=categories)))


def update_cases(model: Model, cases: Cases, remaining_rows: IntArray, distance: Distance) -> Model:
    """Return `model` with its cases replaced by `cases`, and without its temporal holdout.

    Parameters
    ----------
    cases
        The model's cases at `remaining_rows`, followed by any new cases.
    remaining_rows
        Ascending indices into `model.cases`.
    distance
        The model's distance, possibly with other weights.
    """
    cases = mark_duplicates(drop_unused_levels(cases))
    case_index = replace(model.case_index, cases=cases, distance=_refit_distance(model, distance, cases))
    updated = model.method.update_state(replace(model, case_index=case_index), model.cases)
    held_out = None
    grouped_holdout = None
    # The held-out predictions are class codes, which are invalid once the classes have changed.
    if model.held_out is not None and updated.cases.target == model.cases.target:
        held_out = _restrict_held_out(model.held_out, remaining_rows)
        if model.grouped_holdout is not None:
            grouped_predictions = _restrict_held_out(model.grouped_holdout.held_out, remaining_rows)
            grouped_holdout = replace(model.grouped_holdout, held_out=grouped_predictions)
    return replace(
        model,
        case_index=updated.case_index,
        state=updated.state,
        held_out=held_out,
        temporal_holdout=None,
        grouped_holdout=grouped_holdout,
    )


def _restrict_held_out(held_out: HeldOutPredictions, remaining_rows: IntArray) -> HeldOutPredictions:
    """Return the predictions for the cases at `remaining_rows`, indexed by their positions in that array."""
    is_remaining = np.isin(held_out.row_indices, remaining_rows)
    row_indices = np.searchsorted(remaining_rows, held_out.row_indices[is_remaining])
    return HeldOutPredictions(row_indices, held_out.predictions[is_remaining])


def _refit_distance(model: Model, distance: Distance, cases: Cases) -> Distance:
    """Adapt `distance`, which was fitted to `model.cases`, to the new `cases`, and keep its weights.

    A declared or named distance takes its scales from `cases`. A learned one gets only their category codes and
    missing-value distances.
    """
    settings = model.settings
    if settings.has_declared_similarity:
        return replace_weights(fit_distance(cases, settings), distance.weights)
    if settings.metric == "auto":
        components = []
        for component in distance.components:
            old_column = model.cases.columns[component.column_index]
            new_column = cases.columns[component.column_index]
            components.append(_remap_component(component, old_column, new_column))
        return replace(distance, components=fit_missing_distances(components, cases.values))
    column_weights = np.zeros(len(cases.columns))
    column_weights[distance.column_indices] = distance.weights
    if settings.nominal == "value-difference" and cases.classes:
        # The component of each class has half the weight of its column.
        column_weights *= [
            2 if column.is_categorical and column.column_type != "vector" else 1 for column in cases.columns
        ]
    return build_distance(cases, settings, column_weights)


def _remap_component(component: DistanceComponent, old_column: Column, new_column: Column) -> DistanceComponent:
    """Return the `component` of a learned distance for the levels of `new_column` instead of those of `old_column`.

    A new category mismatches all others. Its target encoding is that of an unknown category until the next training.
    """
    if component.corpus:
        return replace(component, corpus=new_column.corpus)
    if component.vector_store is not None:
        return replace(component, vector_store=new_column.vector_store)
    old_table = component.lookup_table
    if old_table is None or old_column.levels == new_column.levels:
        return component
    level_count = len(new_column.levels)
    if component.comparison == "mismatch":
        # Each entry is its own index. The last one, for a missing value, stays NaN if it is NaN.
        new_table = np.arange(level_count + EXTRA_LOOKUP_ENTRIES, dtype=float)
        if np.isnan(old_table[-1]):
            new_table[-1] = np.nan
        return replace(component, lookup_table=new_table)
    new_codes = np.arange(level_count, dtype=float)
    old_codes = remap_level_codes(new_codes[:, None], [new_column], [old_column])[:, 0]
    old_indices = np.minimum(old_codes, len(old_column.levels)).astype(np.intp)
    return replace(component, lookup_table=np.append(old_table[old_indices], old_table[-EXTRA_LOOKUP_ENTRIES:]))
