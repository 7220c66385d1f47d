"""Competition between the candidates of a record, as belief propagation on the bipartite graph of the pairs.

In each table, a record has k partners with a prior weight of 1 for k = 0, and otherwise of t^k r^(k - 1). The factor t
is part of a pair's odds. The *multiplicity* r is 0 if a record has at most one partner, and 1 if its pairs are
independent. For r = 0 the messages are those of Williams and Lau (2014) for data association.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.matching.classifier import MAX_LOG_ODDS

MIN_MULTIPLICITY = 1e-15  # Stands for 0. It outweighs the highest odds.
MIN_EXTRA_PARTNER_RATE = 1e-3  # An inferred multiplicity stays positive, so that a certain second partner is accepted.
MAX_MATCHED_FRACTION = 0.97  # Keeps "no match" possible when nearly all records have a partner.
# A few matched records are no reason to pair off the rest, so the matched fraction starts from these counts.
PRIOR_MATCHED_COUNT = 3
PRIOR_RECORD_COUNT = 15
PROPAGATION_ROUND_COUNT = 4


@dataclass(frozen=True)
class PartnerPrior:
    """The prior on the number of partners of a record of one table.

    Attributes
    ----------
    matched_fraction
        The fraction of records with a partner.
    log_factor
        Converts the log odds of a pair among all pairs into those of a pair whose record has no other partner.
    multiplicity
        r in the module's docstring.
    """

    matched_fraction: float
    log_factor: float
    multiplicity: float


def estimate_partner_prior(records: IntArray, probabilities: FloatArray, record_count: int) -> PartnerPrior:
    """Return the prior, by the method of moments, for `record_count` records and the `probabilities` of their pairs."""
    partner_counts = np.bincount(records, probabilities)
    matched_count = np.minimum(partner_counts, 1).sum() + 0.5  # With Jeffreys's prior.
    matched_fraction = min(
        (matched_count + PRIOR_MATCHED_COUNT) / (record_count + PRIOR_RECORD_COUNT), MAX_MATCHED_FRACTION
    )
    mean_count = (partner_counts.sum() + 0.5) / matched_count
    # Given a partner, the number is a zero-truncated Poisson variable. This approximates its rate from its mean.
    rate = float(np.clip(2 * (mean_count - 1), MIN_EXTRA_PARTNER_RATE, min(mean_count, MAX_LOG_ODDS)))
    first_partner_odds = matched_fraction / (1 - matched_fraction) * rate / np.expm1(rate)
    log_factor = max(np.log(first_partner_odds / (matched_fraction * mean_count)), 0)
    return PartnerPrior(matched_fraction, log_factor, min(rate / first_partner_odds, 1))


def propagate_beliefs(
    left: IntArray, right: IntArray, log_odds: FloatArray, left_multiplicity: float, right_multiplicity: float
) -> FloatArray:
    """Return the probability of each pair of `left` and `right`, given the `log_odds` that it has on its own."""
    odds = np.exp(np.clip(log_odds, -MAX_LOG_ODDS, MAX_LOG_ODDS))
    right_messages = np.ones(len(odds))
    for _ in range(PROPAGATION_ROUND_COUNT):
        left_messages = _compute_messages(left, odds * right_messages, left_multiplicity)
        right_messages = _compute_messages(right, odds * left_messages, right_multiplicity)
    odds *= left_messages * right_messages
    return odds / (1 + odds)


def _compute_messages(records: IntArray, odds: FloatArray, multiplicity: float) -> FloatArray:
    """Return the factor by which the other pairs of its record in `records` change each pair's `odds`."""
    multiplicity = max(multiplicity, MIN_MULTIPLICITY)
    log_terms = np.log1p(multiplicity * odds)
    other_partner_probabilities = -np.expm1(np.minimum(log_terms - np.bincount(records, log_terms)[records], 0))
    return 1 / (1 + other_partner_probabilities * (1 / multiplicity - 1))
