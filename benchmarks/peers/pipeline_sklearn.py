"""A scikit-learn kNN pipeline for missing values and categorical features. The target is the last column.

Usage: pipeline_sklearn.py TRAIN.csv QUERIES.csv OUTPUT.csv
"""

import sys

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def main(train_path: str, queries_path: str, output_path: str) -> None:
    """Fit the pipeline to `train_path`, and write the predicted class of each query to `output_path`."""
    training_rows = pd.read_csv(train_path)
    preprocessor = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    model = make_pipeline(preprocessor, KNeighborsClassifier())
    model.fit(training_rows.iloc[:, :-1], training_rows.iloc[:, -1])
    predictions = model.predict(pd.read_csv(queries_path))
    pd.DataFrame({"prediction": predictions}).to_csv(output_path, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
