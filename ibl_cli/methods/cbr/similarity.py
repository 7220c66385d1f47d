"""Build the distance that a knowledge file declares: 1 - the weighted mean of the columns' local similarities."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.column_names import find_name_index
from ibl_cli.data.columns import HOURS_PER_DAY, Column
from ibl_cli.data.strings import normalize_text
from ibl_cli.data.vector_store import VectorStore
from ibl_cli.distance.aggregation import Distance, GowerDistance
from ibl_cli.distance.components import (
    DistanceComponent,
    fit_missing_distances,
    make_mismatch_component,
    make_text_component,
)
from ibl_cli.distance.local_similarity import LocalSimilarityDistance, NumericComparator, StringComparator
from ibl_cli.distance.scaling import compute_inverse_scale
from ibl_cli.distance.vector_distance import compute_vector_scale
from ibl_cli.errors import DataError, UsageError, format_list, suggest_names
from ibl_cli.methods.cbr.knowledge import (
    CATEGORICAL_SIMILARITY_KINDS,
    NUMERIC_SIMILARITY_KINDS,
    VECTOR_SIMILARITY_KINDS,
    Knowledge,
    LocalSimilarity,
    parse_knowledge,
)
from ibl_cli.methods.cbr.value_parsers import make_knowledge_error
from ibl_cli.runtime.context import format_option
from ibl_cli.settings.model_settings import Settings

type Comparator = NumericComparator | StringComparator

MISSING_DISTANCE_SAMPLE_SIZE = 300  # The mean dissimilarity takes quadratic time, so it is estimated from a sample.
MAX_POSITION_DIMENSION = 3  # Such a short vector is usually a position, as a latitude and a longitude are.
DEFAULT_TIME_WIDTH_HOURS = 12  # The largest difference between two times of day.


def get_feature_index(cases: Cases, name: str, key: str) -> int:
    """Return the index of the feature `name` in `cases`. Raise DataError for the knowledge file's `key` if absent."""
    feature_names = [column.name for column in cases.columns]
    column_index = find_name_index(name, feature_names)
    if column_index is None:
        raise make_knowledge_error(key, f"{name!r} is not a feature; {suggest_names(name, feature_names)}")
    return column_index


def get_text_normalizer(column: Column) -> Callable[[str], str]:
    """Return the function that maps equivalent spellings of a category of `column` to one string."""
    return str if column.is_spelling_significant else normalize_text


def build_declared_distance(cases: Cases, settings: Settings) -> Distance:
    """Return the distance of the [similarity] section of `settings.knowledge`, fitted to `cases`."""
    return _build_distance(cases, parse_knowledge(settings.knowledge).similarity)


def build_view_distance(cases: Cases, knowledge: Knowledge, view_name: str) -> Distance:
    """Return the distance of the view `view_name`, fitted to `cases`. Raise UsageError if there is no such view.

    A view has its own columns and weights. A column without a kind inherits its function from [similarity].
    """
    if view_name not in knowledge.views:
        if knowledge.views:
            hint = suggest_names(view_name, knowledge.views)
        else:
            hint = "a knowledge file declares them as [views.NAME]"
        raise UsageError(f"the case base has no view {view_name!r}; {hint}")
    base_similarities = {normalize_text(name): similarity for name, similarity in knowledge.similarity.items()}
    view_similarities = {}
    for name, similarity in knowledge.views[view_name].items():
        base_similarity = base_similarities.get(normalize_text(name))
        if not similarity.kind and base_similarity is not None:
            similarity = replace(base_similarity, key=similarity.key, weight=similarity.weight)
        view_similarities[name] = similarity
    return _build_distance(cases, view_similarities)


def _build_distance(cases: Cases, similarity_by_name: dict[str, LocalSimilarity]) -> Distance:
    """Return the distance for local similarities by column name.

    It is a plain `GowerDistance`, whose search can be accelerated, if no column needs a comparator.
    """
    similarity_by_index = {
        get_feature_index(cases, name, similarity.key): similarity for name, similarity in similarity_by_name.items()
    }
    components = []
    comparators = []
    for column_index, similarity in sorted(similarity_by_index.items()):
        if similarity.weight:
            component, comparator = _build_component(cases, column_index, similarity)
            components.append(component)
            comparators.append(comparator)
    if not components:
        # A section has a positive weight, so a second spelling of that column has replaced it with weight 0.
        first_similarity = next(iter(similarity_by_name.values()))
        raise make_knowledge_error(first_similarity.key, "this column is named twice")
    fitted_components = _fit_missing_distances(cases, components, comparators)
    if any(comparators):
        return LocalSimilarityDistance(fitted_components, comparators=tuple(comparators))
    return GowerDistance(fitted_components)


def _build_component(
    cases: Cases, column_index: int, similarity: LocalSimilarity
) -> tuple[DistanceComponent, Comparator | None]:
    """Return the component for one column, and a comparator unless the component itself computes `similarity`."""
    column = cases.columns[column_index]
    weight = similarity.weight
    if column.vector_store is not None and similarity.kind != "equal":
        return _build_vector_component(cases, column_index, column.vector_store, similarity), None
    if similarity.kind in VECTOR_SIMILARITY_KINDS:
        remedy = f"give {format_option('type', column.name + '=vector')}"
        raise _make_kind_error(similarity.key, str(similarity.kind), column, remedy)
    if column.corpus and similarity.kind in (None, "text"):
        return make_text_component(column_index, column.corpus, weight), None
    if similarity.kind == "text":
        raise _make_kind_error(similarity.key, "text", column, f"give {format_option('type', column.name + '=text')}")

    default_kind = "equal" if column.is_categorical else "linear"
    kind = similarity.kind or default_kind
    if kind == "equal":
        return make_mismatch_component(column_index, weight), None
    if column.is_categorical != (kind in CATEGORICAL_SIMILARITY_KINDS):
        valid_kinds = ("order", *CATEGORICAL_SIMILARITY_KINDS) if column.is_categorical else NUMERIC_SIMILARITY_KINDS
        raise _make_kind_error(similarity.key, kind, column, f"choose from {format_list(('equal', *valid_kinds))}")
    if column.is_categorical:
        component = DistanceComponent(column_index, weight, max_difference=1.0)
        return component, _build_string_comparator(kind, similarity, column)
    if column.column_type == "time":
        if kind != "linear":
            raise _make_kind_error(similarity.key, kind, column, "choose from equal, linear")
        scale = HOURS_PER_DAY / (similarity.width or DEFAULT_TIME_WIDTH_HOURS)
        return DistanceComponent(column_index, weight, "arc", scale=scale, max_difference=1.0), None

    width = similarity.width or _compute_default_width(cases, column_index, kind)
    component = DistanceComponent(column_index, weight, scale=1 / width, max_difference=1.0)
    if kind in ("linear", "order"):
        return component, None
    return component, NumericComparator(kind, width)


def _build_vector_component(
    cases: Cases, column_index: int, store: VectorStore, similarity: LocalSimilarity
) -> DistanceComponent:
    """Return the component for the similarity max(cosine, 0), or for max(1 - Euclidean distance / width, 0)."""
    component = DistanceComponent(column_index, similarity.weight, "cosine", max_difference=1.0, vector_store=store)
    kind = similarity.kind or ("euclidean" if store.dimension <= MAX_POSITION_DIMENSION else "cosine")
    if kind == "cosine":
        return component
    if kind != "euclidean":
        remedy = f"choose from {format_list((*VECTOR_SIMILARITY_KINDS, 'equal'))}"
        raise _make_kind_error(similarity.key, kind, cases.columns[column_index], remedy)
    codes = cases.values[:, column_index]
    scale = 1 / similarity.width if similarity.width else compute_vector_scale(store, codes, "range")
    return replace(component, comparison="euclidean", scale=scale)


def _make_kind_error(key: str, kind: str, column: Column, remedy: str) -> DataError:
    return make_knowledge_error(key, f"{kind} does not apply to {column.column_type} column {column.name!r}; {remedy}")


def _compute_default_width(cases: Cases, column_index: int, kind: str) -> float:
    """Return the standard deviation of a column for the `kind` "gaussian", and otherwise its range.

    An ordinal column is measured over its levels. A constant column gets infinity, so that it has no effect.
    """
    levels = cases.columns[column_index].levels
    values = np.arange(len(levels), dtype=float) if levels else cases.values[:, column_index]
    inverse_scale = compute_inverse_scale(values, "standard" if kind == "gaussian" else "range")
    return 1 / inverse_scale if inverse_scale else np.inf


def _build_string_comparator(kind: str, similarity: LocalSimilarity, column: Column) -> StringComparator:
    """Return the comparator of a categorical `column` for one of CATEGORICAL_SIMILARITY_KINDS."""
    parameters: object
    match kind:
        case "table":
            parameters = _build_similarity_table(similarity, get_text_normalizer(column))
        case "taxonomy":
            parameters = _build_parent_map(similarity, get_text_normalizer(column))
        case _:
            parameters = similarity.separator
    return StringComparator(kind, column.name, column.levels, parameters, column.is_spelling_significant)


def _build_similarity_table(
    similarity: LocalSimilarity, normalize: Callable[[str], str]
) -> dict[str, dict[str, float]]:
    """Return `similarity.table` with normalized texts. A pair also applies in reverse, unless that is listed too."""
    entries = [
        (normalize(query_text), normalize(case_text), value)
        for query_text, row in similarity.table.items()
        for case_text, value in row.items()
    ]
    reversed_entries = [(case_text, query_text, value) for query_text, case_text, value in entries]
    table: dict[str, dict[str, float]] = {}
    for query_text, case_text, value in reversed_entries + entries:
        table.setdefault(query_text, {})[case_text] = value
    return table


def _build_parent_map(similarity: LocalSimilarity, normalize: Callable[[str], str]) -> dict[str, str]:
    """Return the parent of each normalized text in `similarity.taxonomy`. Raise DataError unless it is a forest."""
    parent_by_child: dict[str, str] = {}
    for parent, children in similarity.taxonomy.items():
        for child in children:
            root = normalize(parent)
            while root in parent_by_child:
                root = parent_by_child[root]
            if normalize(child) in parent_by_child or normalize(child) == root:
                key = f"{similarity.key}.taxonomy.{parent}"
                raise make_knowledge_error(key, f"{child!r} has two parents, or is its own ancestor")
            parent_by_child[normalize(child)] = normalize(parent)
    return parent_by_child


def _fit_missing_distances(
    cases: Cases, components: Sequence[DistanceComponent], comparators: Sequence[Comparator | None]
) -> tuple[DistanceComponent, ...]:
    """Return `components` with the distance of a missing value set to the mean dissimilarity within its column."""
    fitted_components = []
    for component, comparator in zip(fit_missing_distances(components, cases.values), comparators, strict=True):
        # For a difference, `fit_missing_distances` neither knows the comparator nor caps each pair at 1.
        if component.missing_distance and component.comparison == "difference":
            if comparator is None:
                comparator = NumericComparator("linear", 1 / component.scale)
            mean_dissimilarity = _estimate_mean_dissimilarity(comparator, cases.values[:, component.column_index])
            component = replace(component, missing_distance=mean_dissimilarity)
        fitted_components.append(component)
    return tuple(fitted_components)


def _estimate_mean_dissimilarity(comparator: Comparator, values: FloatArray) -> float:
    """Return the mean dissimilarity between two non-missing `values`, from an evenly spaced sample in sorted order."""
    sorted_values = np.sort(values[~np.isnan(values)])
    sample = sorted_values[:: math.ceil(len(sorted_values) / MISSING_DISTANCE_SAMPLE_SIZE)]
    pair_count = len(sample) * (len(sample) - 1)
    with np.errstate(over="ignore"):
        return float(comparator.compute_distance(sample[:, None], sample[None, :]).sum() / pair_count)
