"""Compares the default model with a linear model on embeddings: `python -m benchmarks.vector_accuracy DIRECTORY`.

Each Parquet file in DIRECTORY has the columns `embedding` and `target`. A target of floats is a number, and any other a
class. A third of the rows is predicted from the rest. The peer is scikit-learn's ridge or logistic regression, with
its strength cross-validated.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold

import ibl_cli

INVERSE_STRENGTHS = (1, 3, 10, 30, 100)
RIDGES = np.logspace(-3, 3, 13)
FOLD_COUNT = 3
MAX_ITERATIONS = 500


def compare_regressors(training_rows: pd.DataFrame, test_rows: pd.DataFrame) -> str:
    """Return the RMSE of the default model and of ridge regression, as two cells of a Markdown table."""
    model = ibl_cli.fit(training_rows, "target", task="regress")
    peer = RidgeCV(RIDGES).fit(np.stack(training_rows["embedding"]), training_rows["target"])
    predictions = [model.predict(test_rows)["prediction"], peer.predict(np.stack(test_rows["embedding"]))]
    return " | ".join(f"RMSE {root_mean_squared_error(test_rows['target'], values):.3f}" for values in predictions)


def compare_classifiers(training_rows: pd.DataFrame, test_rows: pd.DataFrame) -> str:
    """Return the log loss and the accuracy of the default model and of logistic regression, as two such cells."""
    peer = GridSearchCV(
        LogisticRegression(max_iter=MAX_ITERATIONS),
        {"C": INVERSE_STRENGTHS},
        scoring="neg_log_loss",
        cv=KFold(FOLD_COUNT, shuffle=True, random_state=0),
    ).fit(np.stack(training_rows["embedding"]), training_rows["target"])
    results = ibl_cli.fit(training_rows, "target", task="classify").predict(test_rows, probabilities=True)
    model_probabilities = results[[f"p_{label}" for label in peer.classes_]].to_numpy()
    cells = []
    for probabilities in (model_probabilities, peer.predict_proba(np.stack(test_rows["embedding"]))):
        loss = log_loss(test_rows["target"], probabilities, labels=peer.classes_)
        accuracy = np.mean(peer.classes_[probabilities.argmax(axis=1)] == test_rows["target"])
        cells.append(f"Log loss {loss:.3f}, {accuracy:.1%} right")
    return " | ".join(cells)


def main() -> None:
    """Print a row of a Markdown table for each file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    print("| Table | Rows | Default model | Linear model |\n|---|--:|---|---|")
    for path in sorted(parser.parse_args().directory.glob("*.parquet")):
        table = pd.read_parquet(path, columns=["embedding", "target"]).dropna()
        is_test_row = np.random.RandomState(0).permutation(len(table)) % 3 == 0
        compare_models = compare_regressors if table["target"].dtype.kind == "f" else compare_classifiers
        cells = compare_models(table[~is_test_row], table[is_test_row])
        print(f"| {path.stem} | {len(table):,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
