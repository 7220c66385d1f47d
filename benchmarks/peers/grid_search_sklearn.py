"""A 5-fold grid search over k = 1..20 and two weightings, on all cores. The target is the last column.

Usage: grid_search_sklearn.py DATA.csv OUTPUT.csv
"""

import sys

import pandas as pd
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier

PARAMETER_GRID = {"n_neighbors": range(1, 21), "weights": ["uniform", "distance"]}


def main(data_path: str, output_path: str) -> None:
    """Write the cross-validation scores of each combination in PARAMETER_GRID to `output_path`."""
    dataset = pd.read_csv(data_path)
    features = dataset.iloc[:, :-1].to_numpy(float)
    class_codes, _ = pd.factorize(dataset.iloc[:, -1])
    splitter = StratifiedKFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(KNeighborsClassifier(), PARAMETER_GRID, cv=splitter, n_jobs=-1, refit=False)
    search.fit(features, class_codes)
    pd.DataFrame(search.cv_results_).to_csv(output_path, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
