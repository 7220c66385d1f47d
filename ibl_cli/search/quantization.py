"""Scalar quantization to 8 bits, with an error bound.

By the triangle inequality, the distance between two rows is at least that between their codes, less both errors.
"""

import numpy as np
from numpy.typing import NDArray

from ibl_cli.array_types import Float32Array, FloatArray
from ibl_cli.jit.buffers import CACHE_LINE_BYTES, round_up
from ibl_cli.search.candidates import EXTRA_ROUNDING_STEPS, FLOAT32_UNIT_ROUNDOFF

MAX_CODE = 255


class ScalarQuantizer:
    """Encodes each value as the number of steps from its component's minimum in `sample`.

    `sample` is (row_count, component_count). If it is None, the codes are empty.

    Attributes
    ----------
    code_size
        The bytes in the code of a row: one for each component, padded with zeros to full cache lines.
    minimums : (component_count,)
    step_size
        The same for all components, so that distances between codes are proportional to those between rows.
    """

    def __init__(self, sample: Float32Array | None) -> None:
        self.code_size = 0
        self.minimums = np.zeros(0, np.float32)
        self.step_size = 1.0
        if sample is not None:
            self.code_size = round_up(sample.shape[1], CACHE_LINE_BYTES)
            self.minimums = sample.min(axis=0)
            max_range = (sample - self.minimums).max(initial=1)
            self.step_size = float(np.float32(max_range / MAX_CODE))

    def quantize_rows(self, rows: Float32Array) -> tuple[NDArray[np.uint8], FloatArray]:
        """Return the (row_count, code_size) codes of `rows`, and an upper bound on each row's distance from its code.

        The bound is in steps, and includes all float32 rounding. It is NaN for a row with a missing value.
        """
        component_count = len(self.minimums)
        codes = np.zeros((len(rows), self.code_size), np.uint8)
        steps = rows[:, :component_count] - self.minimums
        steps /= self.step_size
        with np.errstate(invalid="ignore", over="ignore"):
            rounded_steps = np.rint(steps).clip(0, MAX_CODE)
            codes[:, :component_count] = rounded_steps
            steps -= rounded_steps
            errors = np.sqrt(np.einsum("ij,ij->i", steps, steps), dtype=float)
        # The rounding errors are proportional to the norm of the residual, and to the norm of the row in steps.
        max_row_norms = errors + MAX_CODE * component_count**0.5 + np.linalg.norm(self.minimums) / self.step_size
        rounding_scales = (component_count + EXTRA_ROUNDING_STEPS) * errors + 2 * max_row_norms
        return codes, errors + 4 * FLOAT32_UNIT_ROUNDOFF * rounding_scales
