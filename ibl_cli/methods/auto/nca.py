"""Neighborhood components analysis, or NCA (Goldberger, Roweis, Hinton and Salakhutdinov, 2004).

NCA learns a linear projection of the features under which a soft nearest-neighbor vote predicts well: each row is
predicted by the mean output of the other rows, weighted by exp(-distance). Here the features are the basis functions
of `nca_basis`, so the projection is a sum of nonlinear functions of single columns, as `EmbeddingDistance` needs.
The vote is taken within a mini-batch, and its log loss or squared error is minimized by Adam (Kingma and Ba, 2015).
"""

from collections.abc import Sequence

import numpy as np
lazy from scipy.linalg import block_diag

from ibl_cli.array_types import Float32Array, FloatArray, IntArray
from ibl_cli.data.hashing import hash_rows
from ibl_cli.distance.scaling import compute_inverse_scale
from ibl_cli.jit.buffers import allocate_aligned, allocate_aligned_zeros, check_buffer_sizes
from ibl_cli.jit.loader import run_kernel
from ibl_cli.methods.auto.main_effects import MainEffect, combine_basis_functions
from ibl_cli.methods.auto.nca_basis import STATISTICS_SAMPLE_SIZE, ColumnBasis, build_nca_bases
from ibl_cli.methods.auto.training_set import TrainingSet
from ibl_cli.runtime.parallel import map_in_parallel

# The kernel imports these.
EMBEDDING_DIMENSION = 32  # A multiple of the kernel's vector width on every CPU.
TILE_ROWS = 4  # The rows of one `multiply_tile`.
DISTANCE_SMOOTHING = 1e-3  # Added to squared distances, so that the distance is differentiable at 0.

STRIDE_PADDING = 16  # Added to the kernel's row stride, because a power of two would cause cache conflict misses.
MAX_DROPPED_VARIANCE_FRACTION = 0.003  # The last principal components are dropped, up to this total variance.
MAX_COLLISION_COUNT = 500  # Distinct cases at one embedded point, all of which a search would have to list.

# The optimizer's settings are empirical.
INITIAL_RADIUS = 2  # The root mean square distance of the initial points from their mean.
ROWS_PER_ITERATION = 40  # The number of iterations is proportional to the number of rows, within these limits.
MIN_ITERATIONS = 20
MAX_ITERATIONS = 2_400
ROWS_TO_BATCH_SIZE_RATIO = 64  # So is the batch size.
MIN_BATCH_SIZE = 512
MAX_BATCH_SIZE = 1_024
LEARNING_RATE = 0.03  # For the first half of the iterations. It then decays linearly.
FIRST_MOMENT_RATE = 0.2  # Adam's 1 - beta1.
SECOND_MOMENT_RATE = 0.01  # Adam's 1 - beta2.
ADAM_EPSILON = 1e-12

# A random batch of a large table contains no close neighbors. So from MIN_ROWS_FOR_LOCAL_BATCHES rows on, most batches
# are local: spatial cells of a random pool of rows.
MIN_ROWS_FOR_LOCAL_BATCHES = 25_000
LOCAL_BATCHES_PER_POOL = 16
WARMUP_DIVISOR = 10  # The first 1 / WARMUP_DIVISOR of the iterations use random batches.
RANDOM_BATCH_INTERVAL = 4  # After that, one iteration in this many does.
MAX_LOCAL_BATCH_RATIO = 1.5  # A cell is split until it is smaller than this multiple of the batch size.


def fit_nca_embeddings(training_set: TrainingSet) -> list[tuple[MainEffect, ...]]:
    """Return the effects of the final embedding, followed by those of the embedding without each validation fold.

    The final embedding concatenates the folds' embeddings, so that its squared distance is the mean of theirs, and is
    then reduced by PCA. Return an empty list if no useful embedding can be learned.
    """
    outputs = training_set.require_outputs()
    column_bases = build_nca_bases(training_set)
    if not column_bases or (outputs == outputs[0]).all():
        return []
    bases = [column_basis.basis for column_basis in column_bases]
    features = np.hstack([basis.evaluate_rows(training_set.sample.values) for basis in bases], dtype=np.float32)
    if _has_excessive_collisions(training_set, features):
        return []

    # Center the features, and scale them to a mean variance of 1 per column.
    feature_means = features.mean(axis=0)
    features -= feature_means
    feature_scale = np.sqrt(features[:STATISTICS_SAMPLE_SIZE].var(axis=0).sum() / len(bases)) or np.float32(1)
    features /= feature_scale
    initial_projection = _initialize_projection(column_bases, features, training_set.seed)

    def fit_fold(fold: int) -> Float32Array:
        return _fit_projection(training_set, features, initial_projection, fold)

    def build_effects(projection: Float32Array) -> tuple[MainEffect, ...]:
        coefficients = _reduce_to_principal_components(features, projection) / feature_scale
        return combine_basis_functions(bases, feature_means, coefficients)

    fold_projections = list(map_in_parallel(fit_fold, range(training_set.validation_fold_count)))
    combined_projection = np.hstack(fold_projections) / np.float32(np.sqrt(len(fold_projections)))
    return [build_effects(projection) for projection in (combined_projection, *fold_projections)]


def _has_excessive_collisions(training_set: TrainingSet, features: Float32Array) -> bool:
    """Return whether the average row has the same `features` as over MAX_COLLISION_COUNT rows with other values.

    That happens if nearly all categories are too rare to get a feature. The count is extrapolated from a sample.
    """
    sampled_features = features[:STATISTICS_SAMPLE_SIZE].astype(float)
    sampled_values = training_set.sample.values[:STATISTICS_SAMPLE_SIZE, training_set.column_indices]
    colliding_pair_count = _count_equal_pairs(sampled_features) - _count_equal_pairs(sampled_values)
    return colliding_pair_count * len(training_set) > MAX_COLLISION_COUNT * len(sampled_features) ** 2


def _count_equal_pairs(matrix: FloatArray) -> int:
    """Return the number of ordered pairs of equal rows in `matrix`, including each row with itself."""
    _, counts = np.unique(hash_rows(matrix), return_counts=True)
    return int(np.square(counts).sum())


def _initialize_projection(column_bases: Sequence[ColumnBasis], features: Float32Array, seed: int) -> Float32Array:
    """Return a (features, EMBEDDING_DIMENSION) projection that maps the columns' axes to random directions.

    The directions are orthogonal if there are no more axes than dimensions.
    """
    axis_projection = block_diag(*(column_basis.initial_projection for column_basis in column_bases))
    axis_count = axis_projection.shape[1]
    shape = (max(axis_count, EMBEDDING_DIMENSION), EMBEDDING_DIMENSION)
    rotation, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=shape))
    projection = (axis_projection @ rotation[:axis_count]).astype(np.float32)
    radius = np.sqrt((features[:STATISTICS_SAMPLE_SIZE] @ projection).var(axis=0).sum()) or np.float32(1)
    return projection * (INITIAL_RADIUS / radius)


def _fit_projection(
    training_set: TrainingSet, features: Float32Array, initial_projection: Float32Array, fold: int
) -> Float32Array:
    """Return the projection of `features` that Adam learns from the rows outside `fold`.

    Unlike in standard Adam, a step is divided by the mean of the parameter's own root mean square gradient and that of
    all parameters. So a parameter whose gradient is only small noise moves little.
    """
    row_count = len(training_set)
    votes = _build_votes(training_set)
    training_rows = np.flatnonzero(~training_set.get_fold_mask(fold))
    rng = np.random.default_rng([training_set.seed, fold])
    iteration_count = int(np.clip(row_count // ROWS_PER_ITERATION, MIN_ITERATIONS, MAX_ITERATIONS))
    batch_size = int(np.clip(row_count // ROWS_TO_BATCH_SIZE_RATIO, MIN_BATCH_SIZE, MAX_BATCH_SIZE))

    def draw_rows(count: int) -> IntArray:
        return rng.choice(training_rows, min(count, len(training_rows)), replace=False, shuffle=False)

    projection = initial_projection.copy()
    first_moment = np.zeros_like(projection)
    second_moment = np.zeros_like(projection)
    local_batches: list[IntArray] = []
    for iteration in range(1, iteration_count + 1):
        is_warmup = iteration < iteration_count / WARMUP_DIVISOR
        if row_count < MIN_ROWS_FOR_LOCAL_BATCHES or is_warmup or iteration % RANDOM_BATCH_INTERVAL == 0:
            batch = draw_rows(batch_size)
        else:
            if not local_batches:
                pool = draw_rows(LOCAL_BATCHES_PER_POOL * batch_size)
                local_batches = _split_into_local_batches(
                    pool, features.take(pool, axis=0) @ projection, batch_size, rng
                )
            batch = local_batches.pop()
        batch_features = features.take(batch, axis=0)
        point_gradient = compute_nca_gradient(batch_features @ projection, votes[batch], training_set.is_classification)
        gradient = batch_features.T @ point_gradient / len(batch)
        first_moment += FIRST_MOMENT_RATE * (gradient - first_moment)
        second_moment += SECOND_MOMENT_RATE * (gradient * gradient - second_moment)
        rms_sum = np.sqrt(second_moment.mean()) + np.sqrt(second_moment) + ADAM_EPSILON
        projection -= 2 * _compute_step_size(iteration, iteration_count) * first_moment / rms_sum
    return projection


def _compute_step_size(iteration: int, iteration_count: int) -> float:
    """Return the learning rate of `iteration`, which counts from 1, with Adam's bias corrections."""
    remaining_fraction = 1 - (iteration - 1) / iteration_count
    learning_rate = LEARNING_RATE * min(1, 2 * remaining_fraction)
    first_moment_correction = 1 - (1 - FIRST_MOMENT_RATE) ** iteration
    second_moment_correction = 1 - (1 - SECOND_MOMENT_RATE) ** iteration
    return learning_rate * second_moment_correction**0.5 / first_moment_correction


def _build_votes(training_set: TrainingSet) -> Float32Array:
    """Return the `votes` of `compute_nca_gradient` for all rows, from the standardized target or the one-hot class."""
    outputs = training_set.require_outputs()
    if not training_set.is_classification:
        outputs = (outputs - training_set.compute_intercept()) * compute_inverse_scale(outputs[:, 0], "standard")
    elif outputs.shape[1] == 1:
        outputs = np.hstack([1 - outputs, outputs])
    votes = np.column_stack([outputs, np.ones(len(outputs))]) * training_set.sample_weights[:, None]
    return votes.astype(np.float32)


def _split_into_local_batches(
    rows: IntArray, points: Float32Array, batch_size: int, rng: np.random.Generator
) -> list[IntArray]:
    """Partition `rows` into cells of about `batch_size`, by recursive median splits of their `points`.

    Each split is along a random direction after one power iteration, which favors directions of high variance.
    """
    if len(rows) < MAX_LOCAL_BATCH_RATIO * batch_size:
        return [rows]
    points = points - points.mean(axis=0)
    direction = points.T @ (points @ rng.standard_normal(points.shape[1], np.float32))
    batches = []
    for half in np.array_split(np.argsort(points @ direction, kind="stable"), 2):
        batches += _split_into_local_batches(rows[half], points[half], batch_size, rng)
    return batches


def compute_nca_gradient(points: Float32Array, votes: Float32Array, is_classification: bool) -> Float32Array:
    """Return the gradient of a batch's leave-one-out loss in its (rows, EMBEDDING_DIMENSION) `points`.

    `votes` has the shape (rows, outputs + 1): each row's outputs followed by 1, all times its sample weight. The loss
    is the weighted sum of the rows' log losses if `is_classification`, else of their squared errors.
    This is the wrapper of the kernel `compute_point_gradients`.
    """
    row_count, vote_size = votes.shape
    check_buffer_sizes(points=(points, row_count * EMBEDDING_DIMENSION))
    # The rows are padded to a multiple of the vector width. A padding row has no votes, and so no effect.
    padded_count = row_count + -row_count % EMBEDDING_DIMENSION
    stride = padded_count + STRIDE_PADDING
    padded_points = allocate_aligned((padded_count, EMBEDDING_DIMENSION), np.float32)
    padded_points[:row_count] = points
    padded_points[row_count:] = 0
    transposed_points = allocate_aligned((EMBEDDING_DIMENSION, stride), np.float32)
    transposed_points[:, :row_count] = points.T
    transposed_points[:, row_count:] = 0
    squared_norms = np.einsum("ij,ij->j", transposed_points, transposed_points) + np.float32(DISTANCE_SMOOTHING / 2)
    vote_blocks = allocate_aligned_zeros((3, vote_size, stride), np.float32)
    vote_blocks[1, :, :row_count] = votes.T
    gradients = np.empty_like(padded_points)
    run_kernel(
        "ibl_cli.methods.auto.nca_kernels",
        "compute_point_gradients",
        points=padded_points,
        transposed_points=transposed_points,
        squared_norms=squared_norms,
        row_count=padded_count,
        stride=stride,
        vote_size=vote_size,
        is_classification=int(is_classification),
        vote_blocks=vote_blocks,
        self_mask=(np.arange(2 * padded_count) != padded_count).astype(np.float32),
        similarity_ratios=allocate_aligned((padded_count, padded_count), np.float32),
        pair_coefficients=allocate_aligned((TILE_ROWS, stride), np.float32),
        gradients=gradients,
    )
    return gradients[:row_count]


def _reduce_to_principal_components(features: Float32Array, projection: Float32Array) -> FloatArray:
    """Return `projection` followed by PCA of the projected `features`, to at most EMBEDDING_DIMENSION components.

    The rotation preserves distances, and aligns the variance with the axes along which a k-d tree splits.
    """
    points = (features[:STATISTICS_SAMPLE_SIZE] @ projection).astype(float)
    variances, axes = np.linalg.eigh(points.T @ points)  # In ascending order of variance.
    component_count = np.count_nonzero(np.cumsum(variances) > MAX_DROPPED_VARIANCE_FRACTION * variances.sum())
    return projection @ axes[:, ::-1][:, : np.clip(component_count, 1, EMBEDDING_DIMENSION)]
