"""Compares ibl's accuracy and search time on text columns with scikit-learn's. docs/text.md gives the results.

    python -m benchmarks.text_columns SOURCE      the error against a tuned TF-IDF linear model's
    python -m benchmarks.text_columns --search    the time to search 100,000 synthetic texts for 5,000 queries

A file of stored errors has the columns `file` and `tfidf_linear`.
"""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer

import ibl_cli as ibl
from benchmarks.learners import TestPredictions, run_default_model, run_pipeline
from benchmarks.problems import SOURCE_HELP, Problem, create_argument_parser, load_problems
from benchmarks.scoring import Metrics, compute_errors, make_test_masks, print_results, read_stored_errors

# The linear model vectorizes each text column twice: by word 1-2-grams and by character 3-5-grams.
VECTORIZER_OPTIONS = (
    {"ngram_range": (1, 2), "token_pattern": r"\w+"},
    {"ngram_range": (3, 5), "analyzer": "char_wb"},
)

SEARCH_CASE_COUNT = 100_000
SEARCH_QUERY_COUNT = 5_000
SEARCH_NEIGHBOR_COUNT = 5
VOCABULARY_SIZE = 30_000


def run_linear_model(problem: Problem, test_mask: np.ndarray) -> TestPredictions:
    """Fit a cross-validated ridge or logistic regression, and predict the rows in `test_mask`.

    Numeric columns are quantile-transformed. Every other column is treated as text and vectorized by TF-IDF.
    """
    features = problem.features
    numeric_names = features.select_dtypes("number").columns
    text_names = features.columns.difference(numeric_names)
    features[text_names] = features[text_names].fillna("").astype(str)
    numeric_transformer = (make_pipeline(SimpleImputer(), QuantileTransformer(n_quantiles=100)), numeric_names)
    text_transformers = [
        (TfidfVectorizer(sublinear_tf=True, **options), name) for name in text_names for options in VECTORIZER_OPTIONS
    ]
    if problem.is_classification:
        estimator = LogisticRegressionCV(Cs=np.logspace(-1, 2, 4), cv=3, scoring="neg_log_loss", max_iter=300)
    else:
        estimator = RidgeCV(np.logspace(-1, 2, 7))
    pipeline = make_pipeline(make_column_transformer(numeric_transformer, *text_transformers), estimator)
    return run_pipeline(pipeline, features, problem, test_mask)


def compare_errors(problem: Problem, stored_errors_path: Path | None) -> Metrics:
    """Return the errors of ibl and the linear model on the first fold. The latter may be a stored error."""
    test_mask = make_test_masks(problem)[0]
    start_cpu_time = time.process_time()
    ibl_error = compute_errors(problem, test_mask, run_default_model(problem, test_mask))["error"]
    cpu_seconds = time.process_time() - start_cpu_time
    if stored_errors_path:
        peer_error = read_stored_errors(stored_errors_path, problem).tfidf_linear
    else:
        peer_error = compute_errors(problem, test_mask, run_linear_model(problem, test_mask))["error"]
    return {"ibl": ibl_error, "linear": peer_error, "cpu_seconds": cpu_seconds, "ratio": ibl_error / peer_error}


def generate_texts(text_count: int) -> list[str]:
    """Generate texts of 3 to 9 words. The words have 2 to 4 syllables, and their frequencies follow Zipf's law."""
    rng = np.random.default_rng(0)
    syllables = [consonant + vowel for consonant in "bcdfghklmnprstvz" for vowel in "aeiou"]
    vocabulary = np.array(["".join(rng.choice(syllables, rng.integers(2, 5))) for _ in range(VOCABULARY_SIZE)])
    frequencies = 1 / np.arange(1, VOCABULARY_SIZE + 1)
    word_counts = rng.integers(3, 10, text_count)
    sampled_words = rng.choice(vocabulary, word_counts.sum(), p=frequencies / frequencies.sum())
    return [" ".join(words) for words in np.split(sampled_words, np.cumsum(word_counts)[:-1])]


def search_with_ibl(cases: pd.DataFrame, queries: pd.DataFrame) -> None:
    """Index `cases` with ibl, and find the nearest neighbors of `queries`."""
    ibl.fit(cases, method="cbr").neighbors(queries, k=SEARCH_NEIGHBOR_COUNT)


def search_with_sklearn(cases: pd.DataFrame, queries: pd.DataFrame, **vectorizer_options: object) -> None:
    """Vectorize `cases` by TF-IDF, and find the nearest neighbors of `queries` by sparse brute-force search."""
    vectorizer = TfidfVectorizer(**vectorizer_options)
    index = NearestNeighbors(n_neighbors=SEARCH_NEIGHBOR_COUNT, metric="cosine", algorithm="brute", n_jobs=-1)
    index.fit(vectorizer.fit_transform(cases.text))
    index.kneighbors(vectorizer.transform(queries.text))


def print_search_times() -> None:
    """Print the wall time and CPU time of each search, including vectorization, as CSV."""
    texts = pd.DataFrame({"text": generate_texts(SEARCH_CASE_COUNT + SEARCH_QUERY_COUNT)})
    cases = texts[:SEARCH_CASE_COUNT]
    queries = texts[SEARCH_CASE_COUNT:]
    search_functions = {
        "ibl": search_with_ibl,
        "scikit-learn on words": search_with_sklearn,
        "scikit-learn on character n-grams": partial(search_with_sklearn, analyzer="char_wb", ngram_range=(3, 4)),
    }
    print("search,seconds,cpu_seconds")
    for name, run_search in search_functions.items():
        start_time = time.perf_counter()
        start_cpu_time = time.process_time()
        run_search(cases, queries)
        print(f"{name},{time.perf_counter() - start_time:.1f},{time.process_time() - start_cpu_time:.1f}", flush=True)


def main() -> None:
    """Run the accuracy or the search benchmark, as the command line selects."""
    parser = create_argument_parser(__doc__)
    mode_group = parser.add_mutually_exclusive_group(required=True)
    mode_group.add_argument("source", nargs="?", help=SOURCE_HELP)
    mode_group.add_argument("--search", action="store_true", help="time the search instead of measuring errors")
    parser.add_argument("--peer", type=Path, metavar="FILE", help="a file of the linear model's stored errors")
    options = parser.parse_args()
    if options.search:
        print_search_times()
    else:
        problems = load_problems(options.source, options.only)
        print_results((problem, compare_errors(problem, options.peer)) for problem in problems)


if __name__ == "__main__":
    main()
