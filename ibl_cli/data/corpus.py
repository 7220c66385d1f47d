"""TF-IDF vectors for the texts of a column, and the cosine similarities between them.

A word that occurs n times in a text has the sublinear term frequency 1 + ln n. It contributes that to one feature for
the whole word, and to one for each of its character n-grams, scaled so that the n-grams together have the same norm as
the word. Each feature is multiplied by the smoothed inverse document frequency 1 + ln((1 + N) / (1 + df)), where df of
the column's N texts have the feature. The vector is then normalized to unit length.
"""

import hashlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
lazy from scipy import sparse

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.tokenization import hash_word_ngrams, tokenize_texts
from ibl_cli.runtime.parallel import split_range
from ibl_cli.runtime.unseen_texts import get_unseen_texts

type CsrArray = Any  # A scipy.sparse.csr_array.

TEXT_BATCH_SIZE = 64  # Bounds the dense (words, texts) matrix that `Corpus.compute_cosines` holds at a time.
BIGRAM_ID_OFFSET = 2**32  # Puts the IDs of word bigrams above the 32-bit IDs of words and character n-grams.
BIGRAM_HASH_MULTIPLIER = 1_000_003  # A prime that combines the IDs of two words. Model files depend on it.
MIN_SQUARED_NORM = 1e-300  # Avoids a division by zero for a text without words.
TEXT_HASH_BITS = 52  # So that a code made from the hash is exact in a float64.


@dataclass(frozen=True, eq=False)
class DocumentTermMatrix:
    """The term frequencies of some documents, over hashed features.

    Attributes
    ----------
    feature_ids
        (features,) the ID of each column, ascending.
    term_frequencies
        A sparse (documents, features) matrix.
    """

    feature_ids: IntArray
    term_frequencies: CsrArray

    @classmethod
    def from_entries(
        cls, document_indices: IntArray, feature_ids: IntArray, frequencies: FloatArray, document_count: int
    ) -> Self:
        """Build the matrix from parallel arrays in coordinate format. Repeated entries are summed."""
        distinct_ids, feature_indices = np.unique(feature_ids, return_inverse=True)
        shape = (document_count, len(distinct_ids))
        return cls(distinct_ids, sparse.csr_array((frequencies, (document_indices, feature_indices)), shape=shape))

    @cached_property
    def inverse_document_frequencies(self) -> FloatArray:
        """(features + 1,) the smoothed IDF of each feature, followed by that of a feature which no document has."""
        document_count = self.term_frequencies.shape[0]
        document_frequencies = np.bincount(self.term_frequencies.indices, minlength=len(self.feature_ids) + 1)
        return 1 + np.log((1 + document_count) / (1 + document_frequencies))

    def find_feature_indices(self, feature_ids: IntArray) -> IntArray:
        """Return the column index of each of `feature_ids`, or the number of columns for an unknown ID."""
        indices = np.searchsorted(self.feature_ids, feature_ids)
        is_known = np.append(self.feature_ids, -1)[indices] == feature_ids
        return np.where(is_known, indices, len(self.feature_ids))

    def compute_tfidf_vectors(self, documents: DocumentTermMatrix) -> tuple[CsrArray, FloatArray]:
        """Return the TF-IDF vectors of `documents` over this matrix's features, and their inverse norms.

        The IDF is that of this matrix. Features that it lacks count towards the norm and are then dropped, so a vector
        may be shorter than 1.
        """
        frequencies = documents.term_frequencies
        feature_indices = self.find_feature_indices(documents.feature_ids)
        weights = self.inverse_document_frequencies[feature_indices].take(frequencies.indices)
        weights *= frequencies.data

        squares = sparse.csr_array((np.square(weights), frequencies.indices, frequencies.indptr), frequencies.shape)
        squared_norms = squares @ np.ones(len(feature_indices))
        inverse_norms = np.maximum(squared_norms, MIN_SQUARED_NORM) ** -0.5
        weights *= np.repeat(inverse_norms, np.diff(frequencies.indptr))

        # The kernels take 64-bit indices, so these save them a copy.
        csr_arrays = (weights, feature_indices.take(frequencies.indices), frequencies.indptr.astype(np.int64))
        if documents is self:
            return sparse.csr_array(csr_arrays, frequencies.shape), inverse_norms
        # An extra last column collects the unknown features.
        padded_vectors = sparse.csr_array(csr_arrays, (frequencies.shape[0], len(self.feature_ids) + 1))
        return padded_vectors[:, :-1], inverse_norms


class BagOfWords:
    """The term frequencies of `texts`, before IDF weighting. `keep_symbols` is passed to `tokenize_texts`.

    Attributes
    ----------
    word_frequencies
        A sparse (texts, words) matrix of sublinear term frequencies.
    word_features
        (words, features): 1 for the whole word, and 1 / sqrt(m) for each of its m character n-grams.
    text_features
        (texts, features): the product of those two.
    """

    def __init__(self, texts: Sequence[str], keep_symbols: bool) -> None:
        words, self._token_word_indices, self._token_text_indices = tokenize_texts(texts, keep_symbols)
        ids_by_word = [hash_word_ngrams(word) for word in words]
        feature_ids = np.fromiter(chain.from_iterable(ids_by_word), np.int64)
        feature_counts = np.array([len(ids) for ids in ids_by_word], int)
        whole_word_offsets = np.cumsum(feature_counts) - feature_counts  # Each word's first ID is for the whole word.
        self._word_ids = feature_ids[whole_word_offsets]

        ngram_counts = feature_counts - 1.0
        weights = np.repeat(ngram_counts**-0.5, feature_counts)
        weights[whole_word_offsets] = 1
        word_indices = np.repeat(np.arange(len(words)), feature_counts)
        self.word_features = DocumentTermMatrix.from_entries(word_indices, feature_ids, weights, len(words))

        word_matrix = _count_terms(self._token_text_indices, self._token_word_indices, len(texts))
        self.word_frequencies = word_matrix.term_frequencies
        self.text_features = DocumentTermMatrix(
            self.word_features.feature_ids, self.word_frequencies @ self.word_features.term_frequencies
        )

    @cached_property
    def bigram_features(self) -> DocumentTermMatrix:
        """(texts, bigrams) the sublinear term frequencies of pairs of consecutive words."""
        token_ids = self._word_ids[self._token_word_indices]
        is_same_text = self._token_text_indices[1:] == self._token_text_indices[:-1]
        bigram_ids = (BIGRAM_ID_OFFSET + token_ids[:-1] * BIGRAM_HASH_MULTIPLIER + token_ids[1:])[is_same_text]
        text_indices = self._token_text_indices[1:][is_same_text]
        return _count_terms(text_indices, bigram_ids, self.word_frequencies.shape[0])


def _count_terms(text_indices: IntArray, term_ids: IntArray, text_count: int) -> DocumentTermMatrix:
    """Return the sublinear term frequencies, 1 + ln(count), given the text and the term of each occurrence."""
    matrix = DocumentTermMatrix.from_entries(text_indices, term_ids, np.ones(len(term_ids)), text_count)
    matrix.term_frequencies.data = 1 + np.log(matrix.term_frequencies.data)
    return matrix


class Corpus:
    """The distinct training `texts` of a column, and their vectors. Get one from `get_interned_corpus`.

    The code of a training text is its index. An unseen text, as in a query, gets a larger code derived from its hash,
    which `runtime.unseen_texts` resolves. Unseen texts affect neither the features nor the IDF.
    """

    def __init__(self, texts: tuple[str, ...], keep_symbols: bool) -> None:
        self.texts = texts
        self.keep_symbols = keep_symbols
        self._first_unseen_code = len(texts) + 1  # len(texts) is the code of an unknown category.

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the arguments, and intern the corpus when it is unpickled."""
        return get_interned_corpus, (self.texts, self.keep_symbols)

    def register_unseen_texts(self, unseen_texts: Iterable[str]) -> FloatArray:
        """Add `unseen_texts`, which must not be training texts, to the current scope, and return their codes."""
        return self._first_unseen_code + np.fromiter(map(register_unseen_text, unseen_texts), float)

    def get_text(self, code: float) -> str:
        """Return the training text or the registered unseen text that has `code`."""
        return self.texts[int(code)] if code < len(self.texts) else get_unseen_texts()[code - self._first_unseen_code]

    def compute_vectors(self, codes: FloatArray, include_bigrams: bool = False) -> CsrArray:
        """Return the sparse (codes, features) TF-IDF vectors of the texts with `codes`. NaN gets a zero vector.

        With `include_bigrams`, each row is followed by a separately normalized vector of word bigrams.
        """
        is_training_text = codes < len(self.texts)
        is_unseen_text = codes >= len(self.texts)
        all_training_vectors = self._vectors_with_bigrams if include_bigrams else self.tfidf_vectors
        training_vectors = all_training_vectors[codes[is_training_text].astype(np.intp)]
        if is_training_text.all():
            return training_vectors

        unseen_codes, unseen_indices = np.unique(codes[is_unseen_text], return_inverse=True)
        unseen_texts = [self.get_text(code) for code in unseen_codes.tolist()]
        # The final empty text supplies the zero vector.
        unseen_vectors = self._vectorize_texts([*unseen_texts, ""], include_bigrams)

        training_count = training_vectors.shape[0]
        row_indices = np.full(len(codes), training_count + len(unseen_codes))
        row_indices[is_training_text] = np.arange(training_count)
        row_indices[is_unseen_text] = training_count + unseen_indices
        return sparse.vstack([training_vectors, unseen_vectors], format="csr")[row_indices]

    def _vectorize_texts(self, texts: Sequence[str], include_bigrams: bool) -> CsrArray:
        """Return the TF-IDF vectors of any `texts` over the features of the training texts."""
        bag_of_words = BagOfWords(texts, self.keep_symbols)
        word_vectors, _ = self.bag_of_words.text_features.compute_tfidf_vectors(bag_of_words.text_features)
        blocks = [word_vectors]
        if include_bigrams:
            bigram_vectors, _ = self.bag_of_words.bigram_features.compute_tfidf_vectors(bag_of_words.bigram_features)
            blocks.append(bigram_vectors)
        return sparse.hstack(blocks, format="csr")

    def project_onto_words(self, vectors: CsrArray) -> FloatArray:
        """Return a dense (words, m) matrix P for m TF-IDF `vectors`.

        `scaled_word_frequencies @ P` gives their cosines with the training texts. A text has about a tenth as many
        words as features, so that is faster than multiplying the vectors.
        """
        return (vectors @ self._feature_word_weights).toarray(order="F").T

    def compute_cosines(self, text_indices: IntArray, codes: FloatArray) -> FloatArray:
        """Return the (text_indices, codes) cosines between some training texts and the texts with `codes`."""
        word_frequencies = self.scaled_word_frequencies[text_indices]
        vectors = self.compute_vectors(codes)
        batches = split_range(len(codes), TEXT_BATCH_SIZE)
        return np.hstack([word_frequencies @ self.project_onto_words(vectors[batch]) for batch in batches])

    @cached_property
    def cosine_matrix(self) -> FloatArray:
        """(texts, texts) the cosines between all training texts."""
        text_indices = np.arange(len(self.texts))
        return self.compute_cosines(text_indices, text_indices.astype(float))

    def iter_common_words(self, first_texts: Sequence[str], second_texts: Sequence[str]) -> Iterator[list[str]]:
        """Yield the words that each of `first_texts` has in common with its counterpart in `second_texts`.

        The words are sorted by descending IDF, and then alphabetically.
        """
        index_by_text = {text: index for index, text in enumerate({*first_texts, *second_texts})}
        words, token_word_indices, token_text_indices = tokenize_texts(list(index_by_text), self.keep_symbols)
        word_ids = np.array([hash_word_ngrams(word)[0] for word in words], np.int64)
        text_features = self.bag_of_words.text_features
        word_idfs = text_features.inverse_document_frequencies[text_features.find_feature_indices(word_ids)]
        sort_keys = list(zip((-word_idfs).tolist(), words, strict=True))

        text_boundaries = np.searchsorted(token_text_indices, np.arange(1, len(index_by_text)))
        word_sets = [set(word_indices.tolist()) for word_indices in np.split(token_word_indices, text_boundaries)]
        for first_text, second_text in zip(first_texts, second_texts, strict=True):
            common_indices = word_sets[index_by_text[first_text]] & word_sets[index_by_text[second_text]]
            yield [words[index] for index in sorted(common_indices, key=sort_keys.__getitem__)]

    @cached_property
    def bag_of_words(self) -> BagOfWords:
        """The term frequencies of the training texts."""
        return BagOfWords(self.texts, self.keep_symbols)

    @property
    def tfidf_vectors(self) -> CsrArray:
        """(texts, features) the unit vectors of the training texts."""
        vectors, _ = self._vectors_and_inverse_norms
        return vectors

    @cached_property
    def scaled_word_frequencies(self) -> CsrArray:
        """(texts, words) the term frequencies of each training text, divided by the norm of its TF-IDF vector."""
        _, inverse_norms = self._vectors_and_inverse_norms
        return self.bag_of_words.word_frequencies.multiply(inverse_norms[:, None]).tocsr()

    @cached_property
    def feature_ids(self) -> IntArray:
        """The ID of each column of the vectors that include bigrams, ascending."""
        return np.append(self.bag_of_words.text_features.feature_ids, self.bag_of_words.bigram_features.feature_ids)

    @cached_property
    def _vectors_and_inverse_norms(self) -> tuple[CsrArray, FloatArray]:
        text_features = self.bag_of_words.text_features
        return text_features.compute_tfidf_vectors(text_features)

    @cached_property
    def _feature_word_weights(self) -> CsrArray:
        """(features, words) the weight of each feature in each word, times the feature's IDF."""
        feature_idfs = self.bag_of_words.text_features.inverse_document_frequencies[None, :-1]
        return self.bag_of_words.word_features.term_frequencies.multiply(feature_idfs).T.tocsr()

    @cached_property
    def _vectors_with_bigrams(self) -> CsrArray:
        word_vectors = self.tfidf_vectors
        bigram_features = self.bag_of_words.bigram_features
        bigram_vectors, _ = bigram_features.compute_tfidf_vectors(bigram_features)
        return sparse.hstack([word_vectors, bigram_vectors], format="csr")


_interned_corpora: WeakValueDictionary[tuple[tuple[str, ...], bool], Corpus] = WeakValueDictionary()
_interning_lock = threading.Lock()


def get_interned_corpus(texts: tuple[str, ...], keep_symbols: bool = False) -> Corpus:
    """Return the one shared corpus of `texts`, so that a column and all that derives from it resolve the same codes."""
    with _interning_lock:
        return _interned_corpora.setdefault((texts, keep_symbols), Corpus(texts, keep_symbols))


def register_unseen_text(text: str) -> float:
    """Add `text` to the current scope of unseen texts, and return its hash."""
    text_hash = hash_text(text)
    get_unseen_texts()[text_hash] = text
    return text_hash


def hash_text(text: str) -> float:
    """Return a hash of `text` as an integer-valued float, which is the same in every process and on every machine."""
    digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return float(int.from_bytes(digest) >> (64 - TEXT_HASH_BITS))
