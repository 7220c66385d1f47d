"""The protocol that every method's predictor implements, and the predictions and explanations that it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.neighbors.case_index import Neighborhood


class Predictions:
    """The predictions for m queries.

    Parameters
    ----------
    values
        The (m,) predicted numbers or class codes.
    probabilities
        The (m, classes) class probabilities, or a function that computes them on first use. None for regression.
    compact_probabilities
        Optionally, the same probabilities in a form that stays small when there are very many classes: (m, width)
        class codes, and the (m, width) probabilities of those classes.
    """

    def __init__(
        self,
        values: FloatArray,
        probabilities: FloatArray | Callable[[], FloatArray] | None = None,
        compact_probabilities: tuple[IntArray, FloatArray] | None = None,
    ) -> None:
        self.values = values
        self.compact_probabilities = compact_probabilities
        self._probabilities = probabilities

    @property
    def probabilities(self) -> FloatArray | None:
        """The (m, classes) class probabilities, or None if there are none."""
        if callable(self._probabilities):
            self._probabilities = self._probabilities()
        return self._probabilities

    def require_probabilities(self) -> FloatArray:
        """Return the (m, classes) class probabilities. Raise ValueError if there are none."""
        if self.probabilities is None:
            raise ValueError("these predictions have no class probabilities")
        return self.probabilities


@dataclass(frozen=True, eq=False)
class AdditiveTerm:
    """A contribution of `coefficient * value` to each of m predictions that does not come from a neighbor's target.

    An explanation omits a term whose contribution is 0.

    Attributes
    ----------
    name
        The term's label in an explanation: one for all queries, or one for each.
    coefficient, value
        The two (m,) factors of the contribution.
    distance
        The (m,) distance to show beside the term, if it has one.
    """

    name: str | Sequence[str]
    coefficient: FloatArray
    value: FloatArray
    distance: FloatArray | None = None


@dataclass(frozen=True, eq=False)
class PredictionDecomposition:
    """Each of m predictions as `sum(neighbor_weights * neighbor targets) + sum(additive_terms)`.

    In classification the sum is the probability of the predicted class, and a neighbor's target counts as 1 if it has
    that class and as 0 otherwise.

    Attributes
    ----------
    neighbor_weights
        The (m, width) weight of each neighbor, or None if no case contributes.
    additive_terms
        The other contributions.
    neighborhood
        The neighbors to which `neighbor_weights` refers, if they are not those of the search.
    """

    neighbor_weights: FloatArray | None
    additive_terms: tuple[AdditiveTerm, ...] = ()
    neighborhood: Neighborhood | None = None


class NeighborhoodEstimator(Protocol):
    """Computes a value for each query from its neighbors."""

    @property
    def neighbor_count(self) -> float:
        """The number of nearest cases that it needs: 0 for none, infinity for all."""

    @property
    def has_adaptive_bandwidth(self) -> bool:
        """Whether it also needs the first distance beyond those cases, as its kernel bandwidth."""

    def predict(self, neighborhood: Neighborhood, /) -> Predictions:
        """Return a value for each query of `neighborhood`, whose lists may be longer than `neighbor_count`."""


class Predictor(NeighborhoodEstimator, Protocol):
    """A fitted method with all its settings fixed, which can explain its predictions."""

    def explain(self, neighborhood: Neighborhood, predictions: Predictions, /) -> PredictionDecomposition:
        """Return the additive decomposition of the `predictions` that were made for `neighborhood`."""
