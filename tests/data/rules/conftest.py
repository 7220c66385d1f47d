"""Fixtures that apply the rules to a DataFrame."""

import numpy as np
import pytest


@pytest.fixture
def rng():
    """A seeded random generator."""
    return np.random.default_rng(0)


@pytest.fixture
def read_frame_cases(read_text_cases, emitted_warnings):
    """Return a function that reads a DataFrame as `Cases`, by way of CSV text. The default target is `y`."""

    def read_frame(frame, target="y", **options):
        return read_text_cases(frame.to_csv(index=False), target=target, **options)

    return read_frame
