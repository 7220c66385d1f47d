"""The accelerator for distances with texts finds the same neighbors as brute force."""

import numpy as np
import pytest

from ibl_cli.data.corpus import get_interned_corpus
from ibl_cli.distance.aggregation import Distance, GowerDistance
from ibl_cli.distance.components import DistanceComponent, fit_missing_distances, make_text_component
from ibl_cli.search.index import NeighborIndex
from ibl_cli.search.text_search import TextSearch

pytestmark = pytest.mark.slow

NEIGHBOR_COUNT = 4
POINT_COUNT = 500


def make_corpus(sentences):
    """Return a corpus of the distinct `sentences` and one text without words."""
    return get_interned_corpus((*sorted(set(sentences)), "!"))


def find_neighbor_distances(index, queries):
    """Return the distance of each neighbor, ties included, by (query index, point index)."""
    distances = {}
    for block in index.search_neighbors(queries, NEIGHBOR_COUNT, lambda block: block):
        for row, rank in np.argwhere(block.compute_tie_weights(NEIGHBOR_COUNT)):
            distances[block.query_indices[row], block.point_indices[row, rank]] = block.distances[row, rank]
    return distances


@pytest.mark.parametrize(("distance_class", "power"), [(GowerDistance, 1), (Distance, 2), (Distance, np.inf)])
def test_text_search_matches_brute_force(make_sentences, distance_class, power):
    rng = np.random.default_rng(0)
    large_corpus = make_corpus(make_sentences(300))
    small_corpus = make_corpus(make_sentences(40))
    text_codes = [rng.integers(len(corpus.texts), size=POINT_COUNT) for corpus in (large_corpus, small_corpus)]
    points = np.column_stack([*text_codes, rng.random(POINT_COUNT)])
    points[rng.random(points.shape) < 0.1] = np.nan
    queries = points[:70].copy()
    queries[:30, 0] = large_corpus.register_unseen_texts([*make_sentences(29, seed=1), "xyz"])
    components = (make_text_component(0, large_corpus, 2), make_text_component(1, small_corpus), DistanceComponent(2))
    distance = distance_class(fit_missing_distances(components, points), power)

    accelerated_index = NeighborIndex(distance, points, strategy="tree")
    brute_force_index = NeighborIndex(distance, points, strategy="scan")
    expected = find_neighbor_distances(brute_force_index, queries)
    assert find_neighbor_distances(accelerated_index, queries) == pytest.approx(expected)
    assert isinstance(accelerated_index._accelerator, TextSearch)
