"""The interface between the prediction methods and the rest of the package.

A method is a module that defines `METHOD`, a `Method` record, and that `settings.definitions.METHODS` lists.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.options import ColumnRoles
from ibl_cli.data.queries import Queries
from ibl_cli.data.table import Table
from ibl_cli.distance.aggregation import Distance
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.predictor import Predictor
from ibl_cli.records import stored
from ibl_cli.settings.definitions import METHODS
from ibl_cli.settings.model_settings import Settings


@stored("HeldOut", "row_indices:rows predictions")
@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """Predictions for training cases, each made without the target of its case.

    Attributes
    ----------
    row_indices : (m,) array
        The indices of the cases.
    predictions : (m,) array
        The predicted numbers or class codes.
    """

    row_indices: IntArray
    predictions: FloatArray


@dataclass(frozen=True)
class FailureRecord:
    """A wrong prediction that a case base has retained together with its correction.

    Attributes
    ----------
    case_id : str
        The retained case, which holds the problem and the corrected solution.
    prediction : str
        The wrong prediction.
    source_case_id : str
        The case that the wrong prediction was derived from.
    note : str
        The user's comment on the failure.
    """

    case_id: str
    prediction: str
    source_case_id: str
    note: str


@dataclass(frozen=True, eq=False)
class FittedMethod:
    """The result of fitting a method to a case index.

    Attributes
    ----------
    case_index : CaseIndex
        The training cases and their distance.
    settings : Settings
        The user's settings, completed with the selected hyperparameters.
    state : Any
        The method's learned parameters as a `@stored` dataclass, or None if it has none.
    summary_items : dict
        Extra lines for the summary of the fit, by label.
    held_out : HeldOutPredictions or None
        The calibration data for prediction intervals, needed if anything was selected or learned from the targets.
    """

    case_index: CaseIndex
    settings: Settings
    state: Any = None
    summary_items: dict[str, str] = field(default_factory=dict)
    held_out: HeldOutPredictions | None = None

    @property
    def cases(self) -> Cases:
        return self.case_index.cases

    @property
    def failure_records(self) -> list[FailureRecord]:
        """The failures that the model has retained since the fit, oldest first."""
        return []


@dataclass(frozen=True, eq=False)
class BasisFunctions:
    """The basis functions whose weighted sum, plus `bias`, gives each output of a model.

    Attributes
    ----------
    centers : (units, columns) array
        Encoded like `Cases.values`.
    widths : (units,) array
        In the units of the distance.
    weights : (units, outputs) array
        The coefficient of each function in each output.
    bias : (outputs,) array
        The intercept of each output.
    source_case_indices : (units,) array or None
        The case at each center, or None if the centers are not cases.
    compute_activations : callable
        Returns the (queries, units) values of the functions at the queries.
    """

    centers: FloatArray
    widths: FloatArray
    weights: FloatArray
    bias: FloatArray
    source_case_indices: IntArray | None
    compute_activations: Callable[[Queries], FloatArray]


@dataclass(frozen=True)
class Method:
    """A prediction method. Code outside `methods/` reads these fields, never a method's name or a predictor's type.

    Attributes
    ----------
    fit : (case_index, settings) -> FittedMethod
        Selects the hyperparameters that `settings` leaves unset, and learns the state.
    build_predictor : (fitted) -> Predictor
        Returns the object that predicts and explains, given the result of `fit`.
    has_free_hyperparameters : (settings) -> bool
        Whether `settings` leaves a hyperparameter for `fit` to select.
    has_supervised_state : bool
        Whether the state is fitted to the targets, even if all hyperparameters are set.
    has_held_out_predictions : bool
        Whether `fit` returns held-out predictions, so that the error estimate needs no second fit.
    validate_settings : (cases, settings) -> None
        Raises an error, before any expensive work, if `settings` cannot be fitted to `cases`.
    is_lazy : bool
        Whether cases can be added and removed after the fit.
    update_state : (fitted, previous_cases) -> FittedMethod
        Updates the state after the cases have changed from `previous_cases` to `fitted.cases`.
    is_case_base : bool
        Whether the model keeps the text of its cases and does not require a target.
    get_extra_query_keys : (predictor, queries) -> list of arrays
        Returns what the predictor reads from the queries' cells in addition to `Queries.values`.
    adapt_cases : (predictor, queries, case_indices) -> array, or None
        Returns the target of each case as adapted to its row of the queries. The field is None unless the method
        predicts from adapted targets.
    declare_roles : (table, roles, knowledge, select_features) -> ColumnRoles
        Returns the column roles that a knowledge file implies. With `select_features`, it also selects the features.
    build_declared_distance : (cases, settings) -> Distance, or None
        Returns the distance that a knowledge file declares. Required if the settings declare a similarity.
    add_declared_classes : (cases, settings) -> Cases
        Returns `cases` extended by the classes that a knowledge file can predict but no case has.
    is_plain_vote : bool
        Whether a prediction is only the neighbors' weighted vote or mean, and so is cheap and leaves most class
        probabilities at 0.
    is_ensemble : bool
        Whether a prediction sums so many small contributions that reports show only the largest.
    detail_summary_keys : tuple of str
        The keys of `FittedMethod.summary_items` that only the full summary shows.
    get_bandwidth : (predictor, neighborhood) -> bandwidth, or None
        Returns the kernel bandwidth, or None if it is adaptive. The field is None unless `settings.weighting` alone
        weights the neighbors.
    evaluate_local_model : (predictor, neighborhood, column_index, offsets) -> array or None
        Evaluates the model fitted to one query's neighborhood at `offsets` from the query along one column.
        Returns None if that model is a constant.
    get_basis_functions : (predictor) -> BasisFunctions or None
        Returns the predictor's basis functions, if it has any.
    """

    fit: Callable[[CaseIndex, Settings], FittedMethod]
    build_predictor: Callable[[FittedMethod], Predictor]
    has_free_hyperparameters: Callable[[Settings], bool] = lambda settings: False
    has_supervised_state: bool = False
    has_held_out_predictions: bool = False
    validate_settings: Callable[[Cases, Settings], None] = lambda cases, settings: None
    is_lazy: bool = True
    update_state: Callable[[FittedMethod, Cases], FittedMethod] = lambda fitted, previous_cases: fitted
    is_case_base: bool = False
    get_extra_query_keys: Callable[[Any, Queries], list[FloatArray]] = lambda predictor, queries: []
    adapt_cases: Callable[[Any, Queries, IntArray], FloatArray] | None = None
    declare_roles: Callable[[Table, ColumnRoles, str, bool], ColumnRoles] = (
        lambda table, roles, knowledge, select_features: roles
    )
    build_declared_distance: Callable[[Cases, Settings], Distance] | None = None
    add_declared_classes: Callable[[Cases, Settings], Cases] = lambda cases, settings: cases
    is_plain_vote: bool = False
    is_ensemble: bool = False
    detail_summary_keys: tuple[str, ...] = ()
    get_bandwidth: Callable[[Any, Neighborhood], FloatArray | float | None] | None = None
    evaluate_local_model: Callable[[Any, Neighborhood, int, FloatArray], FloatArray | None] = lambda *arguments: None
    get_basis_functions: Callable[[Any], BasisFunctions | None] = lambda predictor: None


def get_method(settings: Settings) -> Method:
    """Import the module of `settings.method`, and return its `Method` record."""
    return import_module(METHODS[settings.method].module_name).METHOD


def is_supervised(settings: Settings) -> bool:
    """Return whether a fit with `settings` depends on the targets, other than through the neighbors' vote.

    It does if it learns the distance, selects prototypes, selects a hyperparameter or fits a supervised state.
    """
    method = get_method(settings)
    return bool(
        settings.supervised_distance_option
        or settings.reduce
        or method.has_supervised_state
        or method.has_free_hyperparameters(settings)
    )
