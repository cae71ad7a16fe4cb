"""A fit's posterior as a Gaussian background and drawn patches, and joint draws of their sum."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from .background import BackgroundErrors, Rows, mapped
from .mixture import PatchMixture
from .unseen import Unseen


@dataclass(frozen=True, eq=False)
class Amplitudes:
    """The r amplitudes of each of D drawn configurations, which are Gaussian given it.

    Attributes
    ----------
    means, courses : ndarray, shapes (D, r, A) and (A, n_times)
        Their product is the mean.
    covariances : ndarray, shape (D, B, r, r)
        Of B independent errors.
    profiles : ndarray, shape (B, n_times)
        The factor on each covariance at each time.
    error_courses : callable
        Gives, for each error, a factor (K, n_times) of its covariance in time.
    """

    means: np.ndarray
    courses: np.ndarray
    covariances: np.ndarray
    profiles: np.ndarray
    error_courses: Callable[[], list[np.ndarray]]

    @cached_property
    def roots(self) -> np.ndarray:
        """Factors of the covariances, which are singular in empty slots."""
        size = np.trace(self.covariances, axis1=2, axis2=3)[:, :, None, None]
        jitter = (1e-10 * size + 1e-200) * np.eye(self.covariances.shape[2])
        return np.linalg.cholesky(self.covariances + jitter)

    def draw(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the amplitudes of some configurations (n,), shape (n, r, n_times)."""
        values = self.means[picks] @ self.courses
        for error, courses in enumerate(self.error_courses()):
            if len(courses) > courses.shape[1]:  # fewer numbers have the same covariance
                courses = np.linalg.qr(courses, "r")
            white = rng.standard_normal((*values.shape[:2], len(courses)))
            values += self.roots[picks, error] @ white @ courses
        return values


@dataclass(frozen=True, eq=False)
class Parts:
    """Some rows and times of a posterior.

    Attributes
    ----------
    mean : ndarray, shape (n_rows, n_times)
        Of the background.
    errors : BackgroundErrors or None
        Its errors.
    amplitudes : Amplitudes or None
        Of the patches.
    weights : sparse array, shape (n_rows, D * r), or None
        What each amplitude of each configuration adds to the rows.
    gain : float
        The SD of the logarithm of a factor on everything.
    """

    mean: np.ndarray
    errors: BackgroundErrors | None
    amplitudes: Amplitudes | None
    weights: sparse.csr_array | None
    gain: float

    def variance(self) -> np.ndarray:
        """Return the variance of all but the patches, shape (n_rows, n_times)."""
        variance = (self.gain * self.mean) ** 2
        return variance if self.errors is None else variance + self.errors.variance()

    def draws(self, sizes: list[int], rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield batches of joint draws, each of shape (size, n_rows, n_times)."""
        if self.amplitudes is not None and self.weights is not None:
            n_configurations, rank, _ = self.amplitudes.means.shape
            weights = self.weights.tocsc()
            # Each configuration is used before any is used again.
            order = np.resize(rng.permutation(n_configurations), sum(sizes))
        for size in sizes:
            log_gains = self.gain * rng.standard_normal((size, 1, 1))
            values = self.mean * (1 + log_gains)
            if self.errors is not None:
                values += self.errors.draw(size, rng)
            if self.amplitudes is not None:
                picks, order = order[:size], order[size:]
                amplitudes = np.exp(log_gains) * self.amplitudes.draw(picks, rng)
                entries = weights[:, (rank * picks[:, None] + np.arange(rank)).ravel()].tocoo()
                rows, at = np.unique(
                    entries.col // rank * len(self.mean) + entries.row, return_inverse=True
                )
                touched = sparse.csr_array(
                    (entries.data, (at, entries.col)), shape=(len(rows), size * rank)
                )
                flat = values.reshape(-1, values.shape[2])
                flat[rows] += touched @ amplitudes.reshape(size * rank, -1)
            yield values


def patch_weights(patches: PatchMixture, rows: Rows, unseen: Unseen) -> sparse.csr_array:
    """Return what each amplitude of each draw adds to the rows, shape (n_rows, n_draws * r)."""
    if unseen.moved is None:
        columns = patches.columns
        return _gathered(mapped(rows, patches.loadings), columns, (columns >= 0)[:, :, None, None])
    moved = unseen.moved()
    moments = patches.moments[patches.members] * moved.factors[:, :, None, None]
    return _gathered(mapped(rows, moved.loadings), moved.members, moments.swapaxes(2, 3))


def _gathered(loadings: sparse.sparray, groups: np.ndarray, blocks: np.ndarray) -> sparse.csr_array:
    """Multiply groups (D, k) of a columns of the loadings by blocks (D, k, a, b), side by side."""
    _, _, height, width = blocks.shape
    # Row blocks of the transpose hold one block each.
    transposed = blocks.reshape(-1, height, width).swapaxes(1, 2).astype(float)
    entries = transposed, np.maximum(groups.ravel(), 0), np.arange(groups.size + 1)
    spread = sparse.bsr_array(entries, (groups.size * width, loadings.shape[1]))
    return sparse.csr_array((spread.tocsr() @ loadings.T).T)
