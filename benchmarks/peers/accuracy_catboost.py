"""CatBoost for the accuracy benchmarks, with default hyperparameters and declared categorical features.

Usage: accuracy_catboost.py classify|regress [ITERATIONS]

Reads train_features.parquet, train_targets.parquet and test_features.parquet from the current directory, and writes
predictions.parquet: a column of probabilities for each class, or the column `prediction`. Prints the seconds spent on
training and prediction, which exclude start-up and file I/O.
"""

import sys
import time

import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor

# Target statistics are slow to compute for many categorical features. With more features than this, those with up to
# ONE_HOT_MAX_LEVELS levels are one-hot encoded instead.
MAX_TARGET_ENCODED_FEATURES = 30
ONE_HOT_MAX_LEVELS = 10


def main(task: str, iterations: str | None = None) -> None:
    """Train a model for `task`, and write its predictions for the test rows."""
    train_features = pd.read_parquet("train_features.parquet")
    train_targets = pd.read_parquet("train_targets.parquet").target.to_numpy(str if task == "classify" else float)
    test_features = pd.read_parquet("test_features.parquet")

    start_time = time.perf_counter()
    categorical_names = list(train_features.select_dtypes(exclude="number"))
    model_class = CatBoostClassifier if task == "classify" else CatBoostRegressor
    model = model_class(
        iterations=int(iterations) if iterations else None,
        cat_features=categorical_names,
        one_hot_max_size=ONE_HOT_MAX_LEVELS if len(categorical_names) > MAX_TARGET_ENCODED_FEATURES else None,
        verbose=0,
        allow_writing_files=False,
    )
    model.fit(train_features, train_targets)
    if task == "classify":
        predictions = pd.DataFrame(model.predict_proba(test_features), columns=model.classes_)
    else:
        predictions = pd.DataFrame({"prediction": model.predict(test_features)})
    print(time.perf_counter() - start_time)
    predictions.to_parquet("predictions.parquet")


if __name__ == "__main__":
    main(*sys.argv[1:])
