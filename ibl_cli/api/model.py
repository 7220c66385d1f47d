"""`IBLModel`: a fitted model in the Python interface."""

import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ibl_cli.api.call_context import READ_KEYWORDS, CallOptions, open_call_context
from ibl_cli.api.queries import QueryInput, build_query_source, restore_query_index, to_table_source
from ibl_cli.api.results import build_data_frame
from ibl_cli.array_types import FloatArray
from ibl_cli.data.io.sources import TableSource, read_table
from ibl_cli.data.label_dtypes import restore_class_labels
from ibl_cli.data.options import split_names, to_string_tuple
from ibl_cli.errors import escape_control_characters, require_integer
from ibl_cli.model.model import Model
from ibl_cli.model.persistence.archive import read_model, write_model
from ibl_cli.model.persistence.locking import open_model_output
from ibl_cli.operations.cbr.maintenance import (
    build_export_table,
    build_history_table,
    forget_cases,
    retain_cases,
    warn_about_skipped_rows,
)
from ibl_cli.operations.cbr.reindex import reindex_model
from ibl_cli.operations.cbr.retrieve import RetrievalOptions, RetrievalSession
from ibl_cli.operations.cbr.reuse import collect_reuse_rows
from ibl_cli.operations.cbr.revise import revise_proposal_table
from ibl_cli.operations.inspect import inspect_model
from ibl_cli.operations.model_summary import summarize_model
from ibl_cli.operations.prediction.options import DEFAULT_EXPLAIN_CASES, PredictOptions
from ibl_cli.operations.prediction.report_builder import DEFAULT_COMPARABLE_COUNT, ReportBuilder
from ibl_cli.operations.prediction.runner import PredictionRunner, collect_prediction_rows
from ibl_cli.operations.query_input import QuerySource
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE
from ibl_cli.settings.knowledge_file import read_knowledge_file
lazy from ibl_cli.operations.prediction.horizon import build_horizon_source

QUERY_KEYWORDS = ("query", *READ_KEYWORDS)
PREDICT_OPTION_KEYWORDS = (
    "partial",
    "probabilities",
    "interval",
    "novelty",
    "positive",
    "threshold",
    "drivers",
    "contrast",
)
PREDICT_KEYWORDS = (*QUERY_KEYWORDS, *PREDICT_OPTION_KEYWORDS, "where", "fixed", "keep", "bare", "scheduler", "horizon")


class IBLModel:
    """An immutable model from `fit` or `load`. `retain`, `forget` and `reindex` return a new model.

    Queries are a DataFrame, a path, or one row as a dict or a Series.

    Attributes
    ----------
    notes : tuple of str
        The warnings of the call that created the model.
    """

    def __init__(self, model: Model, notes: Sequence[str] = ()) -> None:
        self._model = model
        self.notes = tuple(notes)

    def __len__(self) -> int:
        return len(self._model.cases)

    def __repr__(self) -> str:
        with open_call_context({}):
            items = list(summarize_model(self._model).items())
        items += [("note", warning) for warning in self.notes]
        return "\n".join(escape_control_characters(f"{name}: {value}") for name, value in items)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the bytes of the model file, so that later versions can load the pickle."""
        file = io.BytesIO()
        write_model(self._model, file)
        return _unpickled, (file.getvalue(), self.notes)

    @property
    def settings(self) -> dict[str, Any]:
        """The model's hyperparameters by keyword, whether they were specified or selected."""
        settings = self._model.settings
        return {"method": settings.method, "metric": settings.metric} | settings.get_non_default_options()

    @property
    def classes(self) -> pd.Index:
        """The class labels, in the order of the `p_LABEL` columns. Empty for regression."""
        cases = self._model.cases
        return restore_class_labels(cases.target) if cases.target and cases.classes else pd.Index([])

    def predict(self, queries: QueryInput | None = None, **options: Any) -> pd.DataFrame:
        """Return the column `prediction` for `queries`, on their index.

        `probabilities=True`, `interval=0.9` and `novelty=True` add columns, and `keep` names input columns to put
        first. `partial=True` accepts queries that lack feature columns. `threshold=0.2` predicts the class `positive`
        (by default the rarer of two) wherever its probability is at least 0.2.

        `drivers=True` adds each column's Shapley value. `contrast=GOAL` adds a counterfactual that reaches the goal
        without changing the columns in `fixed`. Only the cases that satisfy the condition `where` are neighbors.

        For a model of series, `horizon=12` replaces the queries by the next 12 periods of every series, and the result
        starts with the columns that identify them.
        """
        with open_call_context(options, *PREDICT_KEYWORDS) as call:
            kept_columns = _get_kept_columns(call) if "horizon" in call.values else split_names(options.get("keep"))
            predict_options = _build_predict_options(call, kept_columns)
            frame = self._run_prediction(queries, call, predict_options)
        return restore_query_index(frame, queries)

    def explain(
        self, queries: QueryInput | None = None, *, explain_cases: int = DEFAULT_EXPLAIN_CASES, **options: Any
    ) -> pd.DataFrame:
        """Return the contributions that add up to the prediction for each of `queries`, one row for each.

        At most `explain_cases` cases are listed for a query. `options` are the keywords of `predict`.
        """
        with open_call_context(options, *PREDICT_KEYWORDS) as call:
            predict_options = _build_predict_options(call, _get_kept_columns(call), explain_cases)
            return self._run_prediction(queries, call, predict_options)

    def page(
        self,
        queries: QueryInput | None = None,
        *,
        explain: bool = True,
        explain_cases: int = DEFAULT_COMPARABLE_COUNT,
        precision: int | None = None,
        **options: Any,
    ) -> str:
        """Return an HTML report of the predictions for `queries`, each with `explain_cases` comparable cases.

        `precision` is the number of decimals, and `options` are the keywords of `predict`. With `explain=False`, the
        report shows no stored case, and only what `options` request.
        """
        with open_call_context(options, *PREDICT_KEYWORDS) as call:
            require_integer("precision", precision, 0)
            comparable_count = explain_cases if explain else None
            predict_options = _build_predict_options(call, _get_kept_columns(call), comparable_count)
            builder = ReportBuilder(self._model, predict_options, precision, comparable_count)
            html = "".join(
                builder.render_html(self._build_prediction_source(queries, call), call.values.get("scheduler"))
            )
            builder.scoring_runner.finalize_run()
        return html

    def neighbors(
        self, queries: QueryInput | None = None, k: int | None = None, *, ties: bool = False, **options: Any
    ) -> pd.DataFrame:
        """Return the `k` most similar cases for each of `queries`, ignoring the columns that the queries lack.

        `ties` includes the cases that tie with the k-th. `where="price<300000"` filters the cases, `view` names a view
        of the knowledge file, and `explain=True` adds each column's contribution to the distance.
        """
        with open_call_context(options, *QUERY_KEYWORDS, "where", "view", "explain") as call:
            session = RetrievalSession(
                self._model, build_query_source(queries, call), _build_retrieval_options(k, call)
            )
            blocks = [session.build_output_table(result) for result in session.retrieve_cases(ties)]
            session.emit_warnings()
            return build_data_frame(blocks, self._model.cases.target)

    def reuse(self, queries: QueryInput | None = None, k: int | None = None, **options: Any) -> pd.DataFrame:
        """Return each of `queries` with the solution that a lazy model proposes from `k` cases, and its source case.

        `options` are where, view, explain, interval and keep.
        """
        with open_call_context(options, *QUERY_KEYWORDS, "where", "view", "explain", "interval", "keep") as call:
            retrieval_options = _build_retrieval_options(k, call)
            query_source = build_query_source(queries, call)
            blocks = collect_reuse_rows(
                self._model, query_source, retrieval_options, options.get("interval"), _get_kept_columns(call)
            )
            frame = build_data_frame(blocks, self._model.cases.target)
        return frame if options.get("explain") else restore_query_index(frame, queries)

    def revise(
        self, proposals: TableSource, *, actual: Any = None, tolerance: Any = None, note: str = "", **options: Any
    ) -> pd.DataFrame:
        """Evaluate the `proposals` from `reuse` against their target column or `actual`, and the knowledge's checks.

        A numeric proposal succeeds if its error is within `tolerance`. `note` is recorded with each outcome.
        """
        with open_call_context(options, *READ_KEYWORDS) as call:
            actual_text = None if actual is None else str(actual)
            tolerance_text = None if tolerance is None else str(tolerance)
            table = build_query_source(proposals, call).with_dialect_of(self._model.cases).read_table()
            revision = revise_proposal_table(self._model, table, actual_text, tolerance_text, note)
            frame = build_data_frame([revision.output_table], self._model.cases.target)
            return restore_query_index(frame, proposals)

    def retain(
        self, cases: QueryInput, *, partial: bool = False, update_weights: bool = False, **options: Any
    ) -> IBLModel:
        """Return a model with the solved `cases` added, except those that it already has.

        `partial` accepts cases that lack feature columns. `update_weights` adjusts feature weights by outcome.
        """
        with open_call_context(options, *READ_KEYWORDS) as call:
            table = read_table(to_table_source(cases), call.build_read_options(self._model.cases.dialect))
            model, retention_counts = retain_cases(self._model, table, partial, update_weights)
            warn_about_skipped_rows(retention_counts)
        return IBLModel(model, call.warnings)

    def forget(self, ids: Any) -> IBLModel:
        """Return a model without the cases that `ids` identifies: one ID, or several."""
        with open_call_context({}) as call:
            model = forget_cases(self._model, list(to_string_tuple(ids)))
        return IBLModel(model, call.warnings)

    def reindex(self, *, knowledge: str | os.PathLike[str] | None = None, jobs: int | None = None) -> IBLModel:
        """Return a model retrained on all current cases, optionally with a new `knowledge` file.

        The IDs, the failure records and the history are preserved.
        """
        with open_call_context({"jobs": jobs}) as call:
            knowledge_text = None if knowledge is None else read_knowledge_file(knowledge)
            model = reindex_model(self._model, knowledge_text)
        return IBLModel(model, call.warnings)

    def history(self) -> pd.DataFrame:
        """Return the log of retained cases with their outcomes, and of forgotten cases."""
        return build_data_frame([build_history_table(self._model)])

    def export(self) -> pd.DataFrame:
        """Return all stored cases with their IDs."""
        return build_data_frame([build_export_table(self._model)], self._model.cases.target)

    def inspect(self, show: str = "columns") -> pd.DataFrame:
        """Return the section `show` of the model's report: "columns", "summary", "estimate" or, for RBF, "centers"."""
        with open_call_context({}):
            return build_data_frame([inspect_model(self._model).get_section(show)])

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the model to `path`. Only `force` overwrites a model with retained cases that this one lacks."""
        with open_call_context({}), open_model_output(os.fspath(path), force, self._model.history) as file:
            write_model(self._model, file)

    def _build_prediction_source(self, queries: QueryInput | None, call: CallOptions) -> QuerySource:
        if "horizon" not in call.values:
            return build_query_source(queries, call)
        selections = to_string_tuple(call.values.get("query"))
        return build_horizon_source(
            self._model, call.values["horizon"], selections, queries is not None, "where" in call.values
        )

    def _run_prediction(
        self, queries: QueryInput | None, call: CallOptions, predict_options: PredictOptions
    ) -> pd.DataFrame:
        query_source = self._build_prediction_source(queries, call)
        blocks = collect_prediction_rows(self._model, predict_options, query_source, call.values.get("scheduler"))
        return build_data_frame(blocks, self._model.cases.target)

    def _predict_probabilities(self, queries: QueryInput, **options: Any) -> FloatArray:
        """Return (queries, classes) probabilities in the order of `classes`, for the scikit-learn classifier.

        scikit-learn requires their argmax to be the prediction, so the winner of a tie is raised to the next float.
        """
        with open_call_context(options, *READ_KEYWORDS) as call:
            runner = PredictionRunner(self._model, PredictOptions(probabilities=True))
            results = [block.result for block in runner.predict_blocks(build_query_source(queries, call))]
            runner.finalize_run()
        probabilities = np.concatenate([result.probabilities for result in results])
        class_codes = np.concatenate([result.predictions for result in results]).astype(np.intp)
        maximums = probabilities.max(axis=1)
        is_near_maximum = probabilities >= maximums[:, None] * (1 - TIE_TOLERANCE)
        tied_rows = np.flatnonzero(is_near_maximum.sum(axis=1) > 1)
        probabilities[tied_rows, class_codes[tied_rows]] = np.nextafter(maximums[tied_rows], 1)
        return probabilities


def _unpickled(model_file: bytes, notes: tuple[str, ...]) -> IBLModel:
    """Restore a pickled `IBLModel`. Existing pickles refer to this function by its module and name."""
    return IBLModel(read_model(io.BytesIO(model_file), "the pickled model"), notes)


def _get_kept_columns(call: CallOptions) -> tuple[str, ...] | None:
    """Return the input columns that `keep` and `bare` select for the output, or None for all of them."""
    if call.values.get("bare"):
        return ()
    return split_names(call.values.get("keep")) or None


def _build_predict_options(
    call: CallOptions, kept_columns: tuple[str, ...] | None, explain_cases: int | None = None
) -> PredictOptions:
    return PredictOptions(
        kept_columns,
        explain_cases=explain_cases,
        where=to_string_tuple(call.values.get("where")),
        fixed=split_names(call.values.get("fixed")),
        **call.select_keywords(PREDICT_OPTION_KEYWORDS),
    )


def _build_retrieval_options(k: int | None, call: CallOptions) -> RetrievalOptions:
    where = to_string_tuple(call.values.get("where", ()))
    return RetrievalOptions(k, where=where, **call.select_keywords(("view", "explain")))
