"""Vector columns in a case base and its knowledge file."""

import pytest

CASES = 'id,v,size,price\na,"[1, 0]",1,10\nb,"[3, 4]",2,20\nc,"[-1, 0]",3,30\n'
DIAMETER = 20 / 3  # Twice the distance from the mean vector to the farthest.


@pytest.fixture
def fit_vectors(ibl, tmp_path):
    def fit_with_similarity(similarity, exit_code=0):
        (tmp_path / "cases.csv").write_text(CASES)
        (tmp_path / "knowledge.toml").write_text(f"[similarity]\n{similarity}\n")
        return ibl("fit cases.csv -t price --method cbr --knowledge knowledge.toml -k 1 -o m.ibl", exit_code=exit_code)

    return fit_with_similarity


@pytest.mark.parametrize(
    ("similarity", "expected"),
    [
        ("v = { weight = 1 }", {"a": 1 - 1 / DIAMETER, "c": 1 - 3 / DIAMETER, "b": 1 - 17**0.5 / DIAMETER}),
        ('v = { kind = "cosine" }', {"a": 1, "b": 0.6, "c": 0}),
        ('v = { kind = "euclidean", width = 4 }', {"a": 0.75, "c": 0.25, "b": 0}),
        ('v = { kind = "cosine", weight = 3 }\nsize = { weight = 1 }', {"a": 1, "b": 0.575, "c": 0}),
    ],
)
def test_declared_similarity_of_vectors(ibl, fit_vectors, similarity, expected):
    fit_vectors(similarity)
    result = ibl("cbr retrieve m.ibl -k 3 --query v=[2,0],size=1")
    assert result.get_column("case") == list(expected)
    assert result.get_numbers("similarity") == pytest.approx(list(expected.values()))


def test_other_kind_is_refused_for_vectors(fit_vectors):
    assert "gaussian does not apply to vector column" in fit_vectors('v = { kind = "gaussian" }', exit_code=1).stderr
