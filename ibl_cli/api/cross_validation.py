"""The Python function `crossval`."""

from typing import Any, Literal, overload

import pandas as pd

from ibl_cli.api.call_context import COLUMN_KEYWORDS, MODEL_KEYWORDS, READ_KEYWORDS, open_call_context
from ibl_cli.api.results import build_data_frame
from ibl_cli.data.io.sources import TableSource
from ibl_cli.operations.crossval import run_cross_validation
from ibl_cli.settings.grid import expand_option_grid
from ibl_cli.settings.parsing import parse_holdout
from ibl_cli.settings.splitting import SplitOptions

SPLIT_KEYWORDS = ("folds", "loo", "holdout", "repeats", "group", "fold_column", "forward")
SCORING_KEYWORDS = ("positive", "threshold", "score")
CROSSVAL_KEYWORDS = (
    *MODEL_KEYWORDS,
    *COLUMN_KEYWORDS,
    *READ_KEYWORDS,
    *SPLIT_KEYWORDS,
    *SCORING_KEYWORDS,
    "seed",
    "timings",
    "scheduler",
)


@overload
def crossval(
    data: TableSource, target: str | None = None, *, predictions: Literal[False] = False, **options: Any
) -> pd.DataFrame: ...
@overload
def crossval(
    data: TableSource, target: str | None = None, *, predictions: Literal[True], **options: Any
) -> tuple[pd.DataFrame, pd.DataFrame]: ...
def crossval(data: TableSource, target: str | None = None, *, predictions: bool = False, **options: Any) -> Any:
    """Cross-validate models of the column `target` of `data`, and return their scores, the best first.

    `options` are the keywords of `fit`, whose model and distance keywords take lists here, and these:

    - Splits: folds, loo, holdout, repeats, group, fold_column, forward.
    - Scores: score, positive, threshold, timings.
    - Execution: scheduler.

    If `predictions` is true, return a pair: the scores, and the held-out predictions of the best settings.
    """
    with open_call_context(options, *CROSSVAL_KEYWORDS) as call:
        settings_grid = expand_option_grid(call.build_option_grid(), options.get("seed", 0))
        split_keywords = call.select_keywords(SPLIT_KEYWORDS)
        split_keywords["holdout"] = parse_holdout(options.get("holdout"))
        split_options = SplitOptions(**split_keywords)
        result = run_cross_validation(
            data,
            call.build_read_options(),
            call.build_column_roles(target),
            split_options,
            settings_grid,
            bool(options.get("timings")),
            options.get("scheduler"),
            **call.select_keywords(SCORING_KEYWORDS),
        )
        result.emit_warnings()
        scores = build_data_frame([result.build_score_table()])
        if predictions:
            return scores, build_data_frame([result.build_prediction_table()], result.cases.target)
        return scores
