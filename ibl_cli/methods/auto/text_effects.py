"""Text columns in the GAM: a linear function of the TF-IDF weights of words, character n-grams and word bigrams."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.corpus import Corpus, CsrArray
from ibl_cli.records import stored

MAX_RIDGE_SELECTION_ROWS = 1_000  # Selecting the ridge takes an eigendecomposition, which is cubic in this.
MAX_COEFFICIENT_COUNT = 1_000_000  # Per text column, over all fits and outputs; limits the solver's time and memory.
CANDIDATE_RIDGES = 2.0 ** np.arange(-3, 11, 0.5)


@stored("WordEffect", "column_index:column corpus:text feature_ids:features coefficients:amounts")
@dataclass(frozen=True, eq=False)
class TextEffect:
    """The product of a text's TF-IDF vector and a matrix of coefficients.

    Attributes
    ----------
    column_index
        The text column.
    corpus
        Maps the codes of that column to TF-IDF vectors.
    feature_ids : (features,)
        The IDs of the corpus features that have coefficients.
    coefficients : (features, outputs)
        The effect of each feature per unit of its TF-IDF weight.
    """

    column_index: int
    corpus: Corpus
    feature_ids: IntArray
    coefficients: FloatArray

    def evaluate_rows(self, values: FloatArray) -> FloatArray:
        """Return the (rows, outputs) effect for (rows, columns) `values`."""
        text_codes, inverse_indices = np.unique(values[:, self.column_index], return_inverse=True)
        outputs = self.corpus.compute_vectors(text_codes, include_bigrams=True) @ self._corpus_coefficients
        return outputs[inverse_indices]

    @cached_property
    def _corpus_coefficients(self) -> FloatArray:
        """The coefficients with one row for each feature of the corpus; 0 for a feature not in `feature_ids`."""
        _, corpus_indices, coefficient_indices = np.intersect1d(
            self.corpus.feature_ids, self.feature_ids, assume_unique=True, return_indices=True
        )
        coefficients = np.zeros((len(self.corpus.feature_ids), self.coefficients.shape[1]))
        coefficients[corpus_indices] = self.coefficients[coefficient_indices]
        return coefficients


@dataclass(frozen=True, eq=False)
class TextFeatures:
    """One text column's block of the GAM's design matrix.

    Attributes
    ----------
    effect
        The effect to fit, with zero outputs.
    tfidf_matrix : (rows, features)
        The TF-IDF weights of the effect's features in the training sample.
    ridge
        The L2 penalty of the coefficients.
    """

    effect: TextEffect
    tfidf_matrix: CsrArray
    ridge: float


def extract_text_features(
    sample: Cases, column_indices: list[int], residuals: FloatArray, fit_count: int
) -> list[TextFeatures]:
    """Return the features of each text column among `column_indices`, to fit the (rows, outputs) `residuals`.

    A feature that occurs in only one row of `sample` cannot generalize, and is omitted. If `fit_count` fits would
    exceed MAX_COEFFICIENT_COUNT, only the most frequent features are kept.
    """
    max_feature_count = MAX_COEFFICIENT_COUNT // (fit_count * residuals.shape[1])
    text_features = []
    for column_index in column_indices:
        corpus = sample.columns[column_index].corpus
        if not corpus:
            continue
        tfidf_matrix = corpus.compute_vectors(sample.values[:, column_index], include_bigrams=True)
        document_frequencies = np.bincount(tfidf_matrix.indices)
        feature_count = min(np.count_nonzero(document_frequencies > 1), max_feature_count)
        feature_indices = np.sort(np.argsort(-document_frequencies, kind="stable")[:feature_count])
        effect = TextEffect(column_index, corpus, corpus.feature_ids[feature_indices], np.empty((feature_count, 0)))
        ridge = _select_ridge(tfidf_matrix[:MAX_RIDGE_SELECTION_ROWS], residuals[:MAX_RIDGE_SELECTION_ROWS])
        text_features.append(TextFeatures(effect, tfidf_matrix[:, feature_indices], ridge))
    return text_features


def _select_ridge(tfidf_matrix: CsrArray, residuals: FloatArray) -> float:
    """Return the one of CANDIDATE_RIDGES that maximizes the marginal likelihood of `residuals`.

    With X = `tfidf_matrix`, their covariance is proportional to I + X X' / ridge, which the eigenvectors of X X'
    diagonalize for all candidates at once. The noise variance is set to its maximum likelihood estimate.
    """
    eigenvalues, eigenvectors = np.linalg.eigh((tfidf_matrix @ tfidf_matrix.T).toarray())
    squared_projections = np.square(eigenvectors.T @ residuals).sum(axis=1)
    variances = 1 + eigenvalues / CANDIDATE_RIDGES[:, None]
    squared_errors = (squared_projections / variances).sum(axis=1) + 1e-300
    deviances = len(residuals) * np.log(squared_errors) + np.log(variances).sum(axis=1)
    return float(CANDIDATE_RIDGES[np.argmin(deviances)])
