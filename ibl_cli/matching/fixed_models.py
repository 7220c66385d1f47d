"""Models of a duplicate pair whose parameters are not learned. The constants are empirical."""

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.matching.comparison import Comparisons
from ibl_cli.matching.field_roles import flag_individual_fields

# Copies.
MAX_COPY_CONFLICT = 0.15  # The fraction of the information in which a copy may conflict.
CONFLICT_SLOPE = 14.0
INFORMATION_PER_LOG_RECORD = 1.6  # The agreement must be rarer than one in n^this, for n records,
ATTAINABLE_INFORMATION_FRACTION = 0.9  # or have this fraction of all fields' information, if that is less.
INFORMATION_SLOPE = 0.7

# Measurements.
FULL_CREDIT_SIMILARITY = 0.9  # That of a rounded number. A lower one gets the square of its fraction of this.
RETYPED_CREDIT = 0.7  # The least for a misspelled text, and for a number that is nearly equal.
MAX_MISTYPED_SIMILARITY = 0.85
MIN_MISSPELLED_SIMILARITY = 0.45
MAX_RELATIVE_DIFFERENCE = 0.015  # Numbers are nearly equal within this fraction of their size,
MAX_RANK_DIFFERENCE = 0.1  # if no more than this fraction of the field lies between them.
MISSING_MISMATCH = 0.5  # For a value that only one record has.
TOLERATED_MISMATCHES_PER_FIELD = 0.035
MISMATCH_SLOPE = 5.0
PAIR_COUNT_EXPONENT = 0.85  # The agreement must be rarer than one in the number of pairs to this power,
REQUIRED_INFORMATION_MARGIN = 2.5  # by this many nats.

# Names. The mean similarity of p fields must reach MIN_SIMILARITY + SIMILARITY_MARGIN / p.
MIN_SIMILARITY = 0.58
SIMILARITY_MARGIN = 0.22
SIMILARITY_SLOPE = 20.0
MIN_CONTAINED_COVERAGE = 0.95
MISSPELLING_MARGIN = 0.05
OWN_WORDS_FACTOR = 0.85


def score_copies(comparisons: Comparisons) -> FloatArray:
    """Return log odds that accept the pairs which conflict in little, and agree in more than chance allows."""
    records = comparisons.records
    agreeing_information, conflicting_fractions = comparisons.sum_information()
    required_information = min(
        INFORMATION_PER_LOG_RECORD * np.log(len(records)),
        ATTAINABLE_INFORMATION_FRACTION * records.field_information.sum(),
    )
    return np.minimum(
        CONFLICT_SLOPE * (MAX_COPY_CONFLICT - conflicting_fractions),
        INFORMATION_SLOPE * (agreeing_information - required_information),
    )


def score_measurements(comparisons: Comparisons) -> FloatArray:
    """Return log odds that accept the pairs in which nearly all values are equal or rounded, if chance would not do so.

    Rows of measurements can be very similar and yet describe different things.
    """
    records = comparisons.records
    similarities = comparisons.similarities
    left_values = records.cells[comparisons.left]
    right_values = records.cells[comparisons.right]
    numbers = records.values.numbers
    ranks = records.values.ranks
    differences = np.abs(numbers[left_values] - numbers[right_values])
    is_retyped = differences < MAX_RELATIVE_DIFFERENCE * np.abs(numbers[left_values] + numbers[right_values]) / 2
    is_retyped &= np.abs(ranks[left_values] - ranks[right_values]) < MAX_RANK_DIFFERENCE
    is_retyped &= np.array([field.is_quantity for field in records.fields])
    # Serial numbers that differ in one character are different things.
    has_code = records.values.has_code
    similarities = similarities * ((similarities == 1) | ~(has_code[left_values] & has_code[right_values]))
    is_retyped |= np.isnan(differences) & (similarities > MIN_MISSPELLED_SIMILARITY)
    # Other numbers are often close, or differ in one digit, by chance.
    similarities = np.where(is_retyped | (similarities > MAX_MISTYPED_SIMILARITY), similarities, similarities / 2)
    credits = np.maximum(np.minimum(similarities / FULL_CREDIT_SIMILARITY, 1) ** 2, RETYPED_CREDIT * is_retyped)
    mismatches = np.fmax(1 - credits, MISSING_MISMATCH * ((left_values < 0) != (right_values < 0))).sum(axis=1)
    agreeing_information = (np.fmax(np.sqrt(credits), 0) * comparisons.information).sum(axis=1)
    tolerated_mismatches = TOLERATED_MISMATCHES_PER_FIELD * len(records.fields)
    required_information = PAIR_COUNT_EXPONENT * np.log(max(len(records) ** 2 / 2, 1))
    return np.minimum(
        MISMATCH_SLOPE * (tolerated_mismatches - mismatches),
        agreeing_information - required_information - mismatches - REQUIRED_INFORMATION_MARGIN,
    )


def score_names(comparisons: Comparisons) -> FloatArray:
    """Return log odds from the mean similarity of the fields, weighted by their information."""
    records = comparisons.records
    is_present = ~np.isnan(comparisons.similarities)
    # A name that the other one contains, as "Acme Ltd" contains "Acme", is more similar than their cosine says.
    coverages = np.maximum(comparisons.left_coverages, comparisons.right_coverages)
    similarities = np.maximum(comparisons.similarities, (comparisons.similarities + coverages) / 2)
    # If each has a word of its own, as a black and a blue phone do, they are less so. A misspelling covers less.
    has_own_words = (coverages < MIN_CONTAINED_COVERAGE) & (comparisons.similarities < coverages + MISSPELLING_MARGIN)
    similarities = similarities * np.where(has_own_words, OWN_WORDS_FACTOR, 1)
    present_information = np.maximum(is_present @ records.field_information, np.finfo(float).tiny)
    mean_similarities = np.fmax(similarities, 0) @ records.field_information / present_information
    individual_conflict_counts = (similarities[:, flag_individual_fields(records)] < MIN_SIMILARITY / 2).sum(axis=1)
    margins = SIMILARITY_MARGIN * (1 / np.maximum(is_present.sum(axis=1), 1) + individual_conflict_counts)
    return SIMILARITY_SLOPE * (mean_similarities - MIN_SIMILARITY - margins)
