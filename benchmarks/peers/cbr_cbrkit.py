"""Case retrieval by cbrkit, with the similarity measure of diamonds.toml.

Usage: cbr_cbrkit.py CASES.csv QUERIES.csv OUTPUT.csv K
"""

import csv
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars

# cbrkit imports pandas if it is installed. This script does not use it, so the import must not add to the peer's time.
sys.modules["pandas"] = None

import cbrkit  # noqa: E402


def build_local_similarity(specification: dict[str, Any]) -> Callable[..., float]:
    """Return cbrkit's similarity function for one attribute's `specification` in diamonds.toml."""
    if "table" in specification:
        entries = [
            (first_level, second_level, similarity)
            for first_level, table_row in specification["table"].items()
            for second_level, similarity in table_row.items()
        ]
        levels = {level for entry in entries for level in entry[:2]}
        diagonal_entries = [(level, level, 1.0) for level in levels]
        return cbrkit.sim.generic.static_table(entries + diagonal_entries, symmetric=True, default=0.0)
    if "width" in specification:
        return cbrkit.sim.numbers.linear(specification["width"])
    return cbrkit.sim.generic.equality()


def read_records(path: str) -> dict[int, dict[str, Any]]:
    """Return the rows of the CSV file at `path`, keyed by their 1-based row numbers."""
    return dict(enumerate(polars.read_csv(path, infer_schema_length=None).to_dicts(), start=1))


def main(cases_path: str, queries_path: str, output_path: str, k: str) -> None:
    """Write the `k` most similar cases for each query to `output_path`."""
    specifications = tomllib.loads(Path(__file__).with_name("diamonds.toml").read_text())["similarity"]
    local_similarities = {name: build_local_similarity(specification) for name, specification in specifications.items()}
    weights = {name: specification["weight"] for name, specification in specifications.items()}
    global_similarity = cbrkit.sim.attribute_value(local_similarities, cbrkit.sim.aggregator("fmean", weights))
    retriever = cbrkit.retrieval.dropout(cbrkit.retrieval.build(global_similarity), limit=int(k))
    cases = read_records(cases_path)
    queries = read_records(queries_path)
    with open(output_path, "w", newline="") as output_file:
        writer = csv.writer(output_file)
        writer.writerow(["query", "rank", "case", "similarity"])
        for query_number, query in queries.items():
            result = cbrkit.retrieval.apply_query(cases, query, retriever)
            for rank, case_number in enumerate(result.ranking, start=1):
                writer.writerow([query_number, rank, case_number, result.similarities[case_number].value])


if __name__ == "__main__":
    main(*sys.argv[1:])
