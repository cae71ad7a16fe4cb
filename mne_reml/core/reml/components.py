"""Covariance components, in sensor space and in source space."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Chebyshev
from scipy import sparse

_ROOT_DEGREE = 20  # a covariance then errs by under a thousandth of its largest eigenvalue


@dataclass(frozen=True)
class LowRank:
    """A covariance given by its factor, ``factor @ factor.T``.

    Parameters
    ----------
    factor : array or sparse array, shape (n, rank)
        The factor. It may be sparse only in a source prior.
    """

    factor: np.ndarray | sparse.sparray


# A matrix (n, n), a diagonal (n,) or a factor.
type Component = np.ndarray | LowRank


class ComponentStack:
    """The three operations that ReML needs, batched over components of mixed form."""

    def __init__(self, components: Sequence[Component] | np.ndarray, size: int) -> None:
        self.size, self.count = size, len(components)
        self._factors = {
            i: np.asarray(c.factor, float)
            for i, c in enumerate(components)
            if isinstance(c, LowRank)
        }
        arrays = {i: np.asarray(c) for i, c in enumerate(components) if i not in self._factors}
        for i, factor in self._factors.items():
            if factor.ndim != 2 or len(factor) != size:
                raise ValueError(f"Factor {i} has shape {factor.shape}, not ({size}, rank).")
        for i, array in arrays.items():
            if array.shape not in ((size,), (size, size)):
                raise ValueError(
                    f"Component {i} has shape {array.shape}; data with {size} rows need "
                    f"({size}, {size}), a diagonal ({size},) or a LowRank factor."
                )
        self._dense_at = [i for i, array in arrays.items() if array.ndim == 2]
        self._diagonal_at = [i for i, array in arrays.items() if array.ndim == 1]
        # An (m, n, n) array is used in place: copying it would cost a whole iteration.
        stacked = isinstance(components, np.ndarray) and components.ndim == 3
        dense = components if stacked else [arrays[i] for i in self._dense_at]
        self._dense = np.ascontiguousarray(dense, float).reshape(-1, size * size)
        self._diagonal = np.array([arrays[i] for i in self._diagonal_at], float).reshape(-1, size)

    def combine(self, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sum, shape (n, n)."""
        total = (weights[self._dense_at] @ self._dense).reshape(self.size, self.size)
        total.flat[:: self.size + 1] += weights[self._diagonal_at] @ self._diagonal
        if self._factors:
            joined = np.hstack([np.sqrt(weights[i]) * f for i, f in self._factors.items()])
            total += joined @ joined.T
        return total

    def traces(self, matrix: np.ndarray) -> np.ndarray:
        """Return tr(matrix @ Q) for each component Q, shape (m,)."""
        traces = np.empty(self.count)
        traces[self._dense_at] = self._dense @ matrix.ravel()
        traces[self._diagonal_at] = self._diagonal @ matrix.diagonal()
        for i, factor in self._factors.items():
            traces[i] = np.vdot(factor, matrix @ factor)
        return traces

    def products(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``vectors @ Q`` for vectors (N, n) and each Q, shape (m, N, n)."""
        products = np.empty((self.count, *vectors.shape))
        for i, dense in zip(self._dense_at, self._dense, strict=True):
            np.matmul(vectors, dense.reshape(self.size, self.size), out=products[i])
        products[self._diagonal_at] = self._diagonal[:, None] * vectors
        for i, factor in self._factors.items():
            products[i] = (vectors @ factor) @ factor.T
        return products


@dataclass(frozen=True)
class SourceCovariance:
    """A prior covariance Q between locations: ``matrix``, or its square if ``factored``."""

    matrix: sparse.csr_array
    factored: bool = False

    def diagonal(self) -> np.ndarray:
        """Return the prior variances, shape (n_locations,)."""
        return self.matrix.power(2).sum(axis=1) if self.factored else self.matrix.diagonal()

    def is_diagonal(self) -> bool:
        """Tell whether the locations are independent."""
        return not self.factored and self.matrix.nnz == np.count_nonzero(self.diagonal())

    def times(self, values: np.ndarray) -> np.ndarray:
        """Return ``Q @ values`` for values (n_locations, k)."""
        return self.matrix @ (self.matrix.T @ values if self.factored else values)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw values (n_locations, count) with this covariance."""
        white = rng.standard_normal((self.matrix.shape[1], count), np.float32)
        if self.factored:
            return self.matrix @ white
        deviations = np.sqrt(self.diagonal())
        if self.is_diagonal():
            return deviations[:, None] * white
        # A polynomial in the correlations is their square root, and keeps them sparse.
        scale = sparse.diags_array(1 / np.where(deviations > 0, deviations, np.inf))
        correlations = scale @ self.matrix @ scale
        top = abs(correlations).sum(axis=1).max()  # no eigenvalue is larger
        terms = Chebyshev.interpolate(np.sqrt, _ROOT_DEGREE, (0, top)).coef.tolist()
        doubled = (4 / top * correlations - 2 * sparse.eye_array(len(white))).astype(np.float32)
        older, old = white, doubled @ white / 2
        total = terms[0] * older + terms[1] * old
        for term in terms[2:]:
            older, old = old, doubled @ old - older
            total += term * old
        return deviations[:, None] * total

    def project(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ``values.T @ Q @ values`` and ``Q @ values`` for values (n_locations, k)."""
        if not self.factored:
            spread = self.matrix @ values
            return values.T @ spread, spread
        half = self.matrix.T @ values
        return half.T @ half, self.matrix @ half

    def quadratic(self, rows: sparse.csr_array) -> np.ndarray:
        """Return diag(rows @ Q @ rows.T) for rows of shape (n_rows, n_locations)."""
        mapped = rows @ self.matrix
        return mapped.multiply(mapped if self.factored else rows).sum(axis=1)
