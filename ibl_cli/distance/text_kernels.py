"""The kernel that computes the cosines of many pairs of TF-IDF vectors."""

from ibl_cli.jit.signatures import Float64Pointer, Int64Pointer


def compute_sparse_dot_products(
    left_indptr: Int64Pointer,
    left_indices: Int64Pointer,
    left_data: Float64Pointer,
    right_indptr: Int64Pointer,
    right_indices: Int64Pointer,
    right_data: Float64Pointer,
    left_rows: Int64Pointer,
    right_rows: Int64Pointer,
    pair_order: Int64Pointer,
    pair_count: int,
    dense_row: Float64Pointer,
    products: Float64Pointer,
) -> int:
    """Write the dot product of `left[left_rows[i]]` and `right[right_rows[i]]` to `products[i]`, and return 0.

    `left` and `right` are CSR matrices, each passed as SciPy's three arrays. `pair_order` (pair_count,) sorts the pairs
    by their left row. That row is scattered into `dense_row` (feature_count,), which must be zeroed, once for all its
    pairs.
    """
    for position in range(pair_count):
        pair = pair_order[position]
        left_row = left_rows[pair]
        right_row = right_rows[pair]
        if position == 0 or left_row != left_rows[pair_order[position - 1]]:
            for i in range(left_indptr[left_row], left_indptr[left_row + 1]):
                dense_row[left_indices[i]] = left_data[i]
        product = 0.0
        for i in range(right_indptr[right_row], right_indptr[right_row + 1]):
            product += dense_row[right_indices[i]] * right_data[i]
        products[pair] = product
        if position + 1 < pair_count and left_row != left_rows[pair_order[position + 1]]:
            for i in range(left_indptr[left_row], left_indptr[left_row + 1]):
                dense_row[left_indices[i]] = 0.0
    return 0
