"""`dedupe` clusters the rows of a table that describe the same entity."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibl_cli

pytestmark = pytest.mark.slow


def assert_same_partition(clusters, entities):
    assert pd.factorize(clusters)[0].tolist() == pd.factorize(entities)[0].tolist()


@pytest.fixture
def table(people, retyped_people):
    return pd.concat([people, retyped_people[:60:3]], ignore_index=True)


def test_duplicates_are_clustered_and_relatives_are_not(table):
    assert_same_partition(ibl_cli.dedupe(table, ignore="id").cluster, table.id)


@pytest.mark.parametrize("record_count", [4, 49, 50])
@pytest.mark.parametrize("columns", ["first_name,surname", "first_name,surname,dob"])
def test_each_model_finds_the_duplicate(people, retyped_people, record_count, columns):
    table = pd.concat([people[: record_count - 1], retyped_people[:1]])
    assert_same_partition(ibl_cli.dedupe(table, columns=columns).cluster, table.id)


def test_relatives_alone_are_not_duplicates(people):
    assert ibl_cli.dedupe(people).cluster_size.max() == 1


def test_person_who_moved_is_a_duplicate(table, people):
    table = pd.concat(
        [table, people[100:110].assign(street=people.street[200:210].array, city=people.city[200:210].array)]
    )
    assert_same_partition(ibl_cli.dedupe(table, ignore="id").cluster, table.id)


def test_similar_measurements_are_not_duplicates():
    penguins = Path(__file__).parents[2] / "sample_data" / "penguins.csv"
    assert ibl_cli.dedupe(penguins).cluster_size.max() == 1


def test_cluster_may_exceed_the_candidate_count():
    names = ["Acme Industrial Tools and Machinery", "Zenith Savings Bank of Northumberland"]
    misspellings = [name[:index] + name[index + 1 :] for name in names for index in range(30)]
    clusters = ibl_cli.dedupe(pd.DataFrame({"name": misspellings})).cluster
    assert_same_partition(clusters, np.repeat([0, 1], 30))


def test_order_of_rows_is_irrelevant(table):
    shuffled = ibl_cli.dedupe(table.sample(frac=1, random_state=0), ignore="id", explain=True)
    pd.testing.assert_frame_equal(shuffled.sort_index(), ibl_cli.dedupe(table, ignore="id", explain=True))


def test_unique_keeps_the_most_complete_row(table, people):
    kept = ibl_cli.dedupe(table[::-1], ignore="id", unique=True)
    pd.testing.assert_frame_equal(kept[people.columns].sort_index(), people)


def test_labels_are_obeyed(table):
    labels = pd.DataFrame({"left_id": [1, 200], "right_id": [301, 250], "match": ["no", "yes"]})
    clusters = ibl_cli.dedupe(table, ignore="id", labels=labels).cluster
    assert clusters[0] != clusters[300]
    assert clusters[199] == clusters[249]


def test_contradictory_labels_are_an_error(people):
    labels = pd.DataFrame({"left_id": [1, 2, 1], "right_id": [2, 3, 3], "match": [1, 1, 0]})
    with pytest.raises(ibl_cli.DataError, match="'1' and '3' do not match"):
        ibl_cli.dedupe(people, labels=labels)


def test_cells_are_unchanged_and_empty_rows_stay_apart(ibl, write_csv):
    result = ibl("dedupe", write_csv("t.csv", "id,name,cluster 1,Ann,007 2,, 3,ANN,007 4,, 5,Bob,1.50"))
    assert result.get_column("cluster") == ["007", "", "007", "", "1.50"]
    assert result.get_column("cluster_size") == ["2", "1", "2", "1", "1"]
    assert "the new one is 'cluster_2'" in result.stderr


def test_signs_distinguish_short_values():
    table = pd.DataFrame({"value": ["A+", "A-", "a+", "C", "C#", "-5", "5", "1.5", "15"]})
    assert_same_partition(ibl_cli.dedupe(table).cluster, np.array([0, 1, 0, 2, 3, 4, 5, 6, 7]))
