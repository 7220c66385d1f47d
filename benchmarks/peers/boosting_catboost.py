"""CatBoost with default hyperparameters and declared categorical features. The target is the last column.

Usage: boosting_catboost.py fit|predict TRAIN.csv QUERIES.csv OUTPUT.csv

`fit` trains a model, saves it and predicts. `predict` loads the saved model instead of training.
"""

import sys

import catboost
import pandas as pd

MODEL_PATH = "model.cbm"


def read_table(path: str) -> tuple[pd.DataFrame, list[str]]:
    """Return the table at `path` and the names of its categorical columns, in which CatBoost accepts no NaN."""
    table = pd.read_csv(path, engine="pyarrow")
    categorical_names = list(table.select_dtypes(exclude="number"))
    return table.fillna(dict.fromkeys(categorical_names, "")), categorical_names


def train_model(train_path: str) -> catboost.CatBoost:
    """Train a classifier if the target in `train_path` is categorical, and otherwise a regressor."""
    features, categorical_names = read_table(train_path)
    targets = features.pop(features.columns[-1])
    model_class = catboost.CatBoostClassifier if targets.name in categorical_names else catboost.CatBoostRegressor
    categorical_features = [name for name in categorical_names if name != targets.name]
    model = model_class(verbose=0, allow_writing_files=False, cat_features=categorical_features)
    return model.fit(features, targets)


def main(action: str, train_path: str, queries_path: str, output_path: str) -> None:
    """Train or load the model, according to `action`, and write its predictions to `output_path`."""
    if action == "fit":
        model = train_model(train_path)
        model.save_model(MODEL_PATH)
    else:
        model = catboost.CatBoost().load_model(MODEL_PATH)
    queries, _ = read_table(queries_path)
    prediction_type = "Class" if len(model.classes_) else "RawFormulaVal"
    predictions = model.predict(queries, prediction_type)
    pd.DataFrame({"prediction": predictions.ravel()}).to_csv(output_path, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
