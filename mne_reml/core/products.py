"""The product of a sparse matrix and a wide dense one, most of a correlated prior's cost."""

import numpy as np
from numba import njit
from scipy import sparse


def sparse_product(matrix: sparse.sparray, values: np.ndarray) -> np.ndarray:
    """Return ``matrix @ values`` for values (n, k), in about half of SciPy's time."""
    rows = sparse.csr_array(matrix)
    if rows.shape[1] != len(values):
        raise ValueError(f"Cannot multiply shapes {rows.shape} and {values.shape}.")
    # Rows that start alike read much the same values, which are then still in the cache.
    filled = np.flatnonzero(np.diff(rows.indptr))
    order = filled[np.argsort(rows.indices[rows.indptr[filled]], kind="stable")]
    product = np.zeros((rows.shape[0], values.shape[1]))
    _add_rows(rows.indptr, rows.indices, rows.data, order, np.ascontiguousarray(values), product)
    return product


@njit(cache=True, fastmath=True)
def _add_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    order: np.ndarray,
    values: np.ndarray,
    product: np.ndarray,
) -> None:
    for row in order:
        total, start, stop = product[row], starts[row], starts[row + 1]
        rest = stop - (stop - start) % 4
        # Four terms at a time, since storing each sum takes longer than the arithmetic.
        for at in range(start, rest, 4):
            a, b, c, d = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
            w, x = values[columns[at]], values[columns[at + 1]]
            y, z = values[columns[at + 2]], values[columns[at + 3]]
            for k in range(len(total)):
                total[k] += a * w[k] + b * x[k] + c * y[k] + d * z[k]
        for at in range(rest, stop):
            a, w = weights[at], values[columns[at]]
            for k in range(len(total)):
                total[k] += a * w[k]
