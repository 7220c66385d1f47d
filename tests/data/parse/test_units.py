"""Inference of the value domain of unitless columns."""

import numpy as np

from ibl_cli.data.columns import Column
from ibl_cli.data.parse.units import infer_value_domains


def test_value_domain_considers_last_row():
    values = np.tile(np.arange(100_000.0)[:, None] % 2, 5)
    values[-1] = [1, np.nan, -0.5, 2, 1]
    columns = [*(Column(name, "numeric") for name in "abcd"), Column("e", "date")]
    domains = [column.value_domain for column in infer_value_domains(columns, values)]
    assert domains == ["truth", "truth", "fraction", None, None]
