"""In `impute` and `audit`, a vector column predicts the other columns, and is never predicted itself."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli

pytestmark = pytest.mark.slow


@pytest.fixture
def table():
    """Vectors in two distant clusters, which the column `label` names."""
    cluster_indices = np.arange(80) % 2
    vectors = np.random.default_rng(0).normal(size=(80, 20)) + 5 * cluster_indices[:, None]
    return pd.DataFrame({"v": list(vectors), "label": np.array(["cat", "dog"])[cluster_indices]})


def test_impute_fills_labels_from_vectors_but_no_vector(table):
    table.loc[[0, 1], "label"] = None
    table.loc[2, "v"] = None
    with pytest.warns(ibl_cli.DataWarning, match="'v' holds vectors"):
        filled = ibl_cli.impute(table)
    assert filled["label"][:2].tolist() == ["cat", "dog"]
    assert filled["v"][2] is None


def test_audit_finds_a_label_that_contradicts_its_vector(table):
    table.loc[4, "label"] = "dog"
    findings = ibl_cli.audit(table, "label")
    assert findings.query("finding == 'label'")["row"].tolist() == [5]


def test_audit_finds_a_copied_row_and_an_outlying_vector(table):
    table.at[10, "v"] = table["v"][8]
    table.at[20, "v"] = table["v"][20] * 20
    findings = ibl_cli.audit(table).set_index("finding")
    assert findings.loc[["duplicate"], ["row", "case"]].to_numpy().tolist() == [[11, 9]]
    assert findings.loc[["outlier"], ["row", "column"]].to_numpy().tolist()[0] == [21, "v"]
