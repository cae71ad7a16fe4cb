"""The noise's covariance in space, weighed on noise that it has not seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from ..reml.components import Component, ComponentStack
from ..reml.fit import ReMLFit, compress, fit_reml

# Of the noise's variance, in the components that have full rank: a direction that the
# samples happen to miss is not free of noise.
_LEAST_SHARE = 1e-4


@dataclass(frozen=True, eq=False)
class SpatialNoise:
    """A weighted sum of components, scaled to a mean variance of one in the leading modes.

    Attributes
    ----------
    weights, errors, powers : dict of float
        Each component's weight, its standard error, and its variance summed over the modes.
    covariance : ndarray, shape (n_modes, n_modes)
        Their sum.
    n_leading : int
        The number of modes that sources reach.
    """

    weights: dict[str, float]
    errors: dict[str, float]
    powers: dict[str, float]
    covariance: np.ndarray
    n_leading: int

    @classmethod
    def of(
        cls,
        components: Mapping[str, Component],
        weights: np.ndarray,
        errors: np.ndarray,
        shape: tuple[int, int],
    ) -> Self:
        """Add components up; ``shape`` is the number of modes and that of leading ones."""
        stack = ComponentStack(list(components.values()), shape[0])
        covariance = stack.combine(weights)
        scale = covariance.diagonal()[: shape[1]].mean()
        values = weights, errors, weights * stack.traces(np.eye(shape[0]))
        named = [dict(zip(components, (x / scale).tolist(), strict=True)) for x in values]
        return cls(named[0], named[1], named[2], covariance / scale, shape[1])

    @cached_property
    def whitener(self) -> np.ndarray:
        """Rows (n_leading, n_modes) whose first columns whiten fields in the leading modes."""
        return triangular_whitener(self.covariance)[: self.n_leading]


def fit_noise(samples: np.ndarray, components: Sequence[Component], n_whole: int) -> ReMLFit:
    """Weigh components on noise (n_modes, N); the first ``n_whole`` sum to full rank.

    Their mean variance is one, and they are never left out.
    """
    floor = np.zeros(len(components))
    floor[:n_whole] = _LEAST_SHARE * np.mean(samples**2)
    return fit_reml(samples, components, floor=floor, tol=0.5)


def fit_held_out(
    folds: Sequence[tuple[np.ndarray, np.ndarray]], shapes: Sequence[Component], n_whole: int
) -> tuple[np.ndarray, np.ndarray]:
    """Weigh shapes and, last, an empirical covariance; return the weights and their errors.

    Each fold is such a covariance (n, n) and noise (n, N) that did not enter it.
    """
    fits = [fit_noise(compress_like(noise), [*shapes, own], n_whole) for own, noise in folds]
    weights = np.array([fit.weights for fit in fits])
    # Folds that share noise, as overlapping trials do, can only flatter the empirical part.
    return weights[weights[:, -1].argmin()], weights.std(axis=0, ddof=1)


def compress_like(samples: np.ndarray) -> np.ndarray:
    """Return at most n samples with the same covariance as samples (n, N)."""
    fewer = compress(samples)
    return fewer * np.sqrt(fewer.shape[1] / samples.shape[1])


def triangular_whitener(covariance: np.ndarray) -> np.ndarray:
    """Return the upper triangular whitener of a covariance (n, n)."""
    reversed_root = np.linalg.cholesky(covariance[::-1, ::-1])
    return np.ascontiguousarray(lapack.dtrtri(reversed_root, lower=1)[0][::-1, ::-1])
