"""The field-by-field comparison of pairs of records."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ibl_cli.array_types import Float32Array, IntArray
from ibl_cli.jit.buffers import check_buffer_sizes
from ibl_cli.jit.loader import run_kernel
from ibl_cli.matching.candidates import Candidates
from ibl_cli.matching.kernel_constants import CHARACTER_TABLE_SIZE
from ibl_cli.matching.records import Records
from ibl_cli.runtime.context import track_progress
from ibl_cli.runtime.parallel import map_chunks, split_range

KERNEL_MODULE = "ibl_cli.matching.comparison_kernels"
BLOCK_CELL_COUNT = 65_536  # The pairs times the fields that one thread compares at a time.

# Similarities are binned into levels at these bounds. The level above the last bound is equality.
LEVEL_BOUNDS = (0.08, 0.25, 0.45, 0.65, 0.82, 0.999)
FIRST_AGREEING_LEVEL = 4
EQUAL_LEVEL = len(LEVEL_BOUNDS)
MISSING_LEVEL = EQUAL_LEVEL + 1
LEVEL_COUNT = MISSING_LEVEL + 1
AGREEMENT_RAMP = (0.2, 0.8)  # Between these similarities, a field counts as partly agreeing.


@dataclass(frozen=True, eq=False)
class Comparisons:
    """The comparisons of m pairs of records in p fields.

    Attributes
    ----------
    records
        All records.
    left, right
        (m,) the records of each pair.
    similarities
        (m, p) 1 for equal values, 0 for unrelated ones, and NaN if either is missing. Texts are compared by their edit
        distance and by the cosine of their vectors; numbers and dates by their digits and by their ranks.
    left_coverages, right_coverages
        (m, p) the fraction of that record's value that occurs in any field of the other record.
    cosines
        (m,) the cosine of the records' vectors.
    code_coverages
        (m,) the larger coverage of either record's words with digits, or NaN unless both have such words.
    """

    records: Records
    left: IntArray
    right: IntArray
    similarities: Float32Array
    left_coverages: Float32Array
    right_coverages: Float32Array
    cosines: Float32Array
    code_coverages: Float32Array

    @cached_property
    def levels(self) -> np.ndarray:
        """(m, p) the level of each similarity, as uint8."""
        levels = np.isnan(self.similarities) * np.uint8(MISSING_LEVEL)
        for bound in LEVEL_BOUNDS:
            levels += self.similarities > bound
        return levels

    @cached_property
    def information(self) -> Float32Array:
        """(m, p) the information of the more common of the two values. It is arbitrary if either is missing."""
        information = self.records.values.information.astype(np.float32)
        return np.minimum(information[self.records.cells[self.left]], information[self.records.cells[self.right]])

    def sum_information(self) -> tuple[Float32Array, Float32Array]:
        """Return the (m,) information in which each pair agrees, and the fraction of all in which it conflicts."""
        low, high = AGREEMENT_RAMP
        agreements = np.clip((self.similarities - low) / (high - low), 0, 1)
        agreeing = np.einsum("ij,ij->i", np.fmax(agreements, 0), self.information)
        conflicting = np.fmax(1 - agreements, 0) @ self.records.field_information.astype(np.float32)
        return agreeing, conflicting / np.maximum(agreeing + conflicting, np.finfo(np.float32).tiny)


def compare_pairs(records: Records, left: IntArray, right: IntArray) -> Comparisons:
    """Compare each of the records `left` with the corresponding one of `right`."""
    values = records.values
    check_buffer_sizes(right=(right, len(left)))
    records.vectors.check_sizes(int(max(left.max(initial=0), right.max(initial=0))) + 1)
    shape = (len(left), len(records.fields))
    comparisons = Comparisons(
        records,
        left,
        right,
        similarities=np.empty(shape, np.float32),
        left_coverages=np.zeros(shape, np.float32),
        right_coverages=np.zeros(shape, np.float32),
        cosines=np.empty(len(left), np.float32),
        code_coverages=np.empty(len(left), np.float32),
    )
    left_dense, right_dense, value_dense = np.zeros((3, values.vectors.feature_count), np.float32)
    run_kernel(
        KERNEL_MODULE,
        "compare_records",
        cells=records.cells,
        field_count=len(records.fields),
        offsets=values.vectors.offsets,
        features=values.vectors.features,
        weights=values.vectors.weights,
        is_code=values.is_code,
        characters=values.characters,
        character_offsets=values.character_offsets,
        numbers=values.numbers,
        ranks=values.ranks,
        rounding_steps=values.rounding_steps,
        information=values.information,
        record_offsets=records.vectors.offsets,
        record_features=records.vectors.features,
        record_weights=records.vectors.weights,
        left=left,
        right=right,
        pair_count=len(left),
        left_dense=left_dense,
        right_dense=right_dense,
        value_dense=value_dense,
        masks=np.zeros(CHARACTER_TABLE_SIZE, np.int64),
        similarities=comparisons.similarities,
        left_coverages=comparisons.left_coverages,
        right_coverages=comparisons.right_coverages,
        cosines=comparisons.cosines,
        code_coverages=comparisons.code_coverages,
    )
    return comparisons


def map_comparisons(
    function: Callable[[Comparisons], np.ndarray], records: Records, left: IntArray, right: IntArray
) -> np.ndarray:
    """Compare the pairs of `left` and `right` in parallel blocks, and concatenate the blocks' results of `function`."""
    blocks = split_range(len(left), BLOCK_CELL_COUNT // len(records.fields)) or [slice(0)]
    results = np.empty(0)  # Replaced once the first block shows the shape and the dtype.
    with track_progress("Comparing", len(blocks)) as progress:
        block_results = map_chunks(lambda block: function(compare_pairs(records, left[block], right[block])), blocks)
        for block, block_result in zip(blocks, block_results, strict=True):
            if block is blocks[0]:
                results = np.empty((len(left), *block_result.shape[1:]), block_result.dtype)
            results[block] = block_result
            progress.completed_steps += 1
    return results


def pair_records(records: Records, first: IntArray, second: IntArray) -> Candidates:
    """Return the pairs of the records `first` and `second` as candidates."""
    left = np.minimum(first, second)
    right = np.maximum(first, second)
    return Candidates(left, right, map_comparisons(lambda block: block.cosines, records, left, right))


def sample_random_pairs(records: Records, pair_count: int) -> tuple[IntArray, IntArray]:
    """Return up to `pair_count` uniform pairs of different records: one of each table, or both of the only table."""
    generator = np.random.default_rng(0)
    first_right = 0 if records.left_count == len(records) else records.left_count
    left = np.sort(generator.integers(0, records.left_count, pair_count))
    right = generator.integers(first_right, len(records), pair_count)
    return left[left != right], right[left != right]


def count_levels(levels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the (p, LEVEL_COUNT) sum of the (m,) `weights` for each of the (m, p) `levels` of each field."""
    return np.array([np.bincount(column, weights, LEVEL_COUNT) for column in levels.T], float)


def normalize_level_counts(counts: np.ndarray) -> np.ndarray:
    """Return the probability of each level given that it is not MISSING_LEVEL, which gets 1 and so is no evidence."""
    probabilities = counts / counts[..., :MISSING_LEVEL].sum(axis=-1, keepdims=True)
    probabilities[..., MISSING_LEVEL] = 1
    return probabilities
