"""What the samples before the stimulus say about the noise in the window."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from ..reml.components import Component, ComponentStack
from ..reml.fit import compress, fit_reml

_DRIFT = 1.25  # by this factor the noise may differ between baseline and window, at no cost
_EVOKED = 1.5  # a window this much louder than its baseline shows that the baseline is quiet
_MAX_VALUES = 1000  # beyond, drift limits what a baseline can say, and not its length


@dataclass(frozen=True, eq=False)
class Baseline:
    """Noise samples (n_modes, N), whitened like the window's.

    ``covariance`` (n_modes, n_modes) is there if they stand in for a given one.
    """

    samples: np.ndarray
    covariance: np.ndarray | None = None

    def noise_range(self, window: np.ndarray, expected: float) -> tuple[float, float, float]:
        """Return the least and most noise variance to expect, and the values that this rests on.

        Ongoing brain activity has the covariance of distributed sources, so the window alone
        cannot always tell them apart. A baseline may hold sources too: it sets the lower end
        only if it is plainly quiet, or no louder than the ``expected`` variance.
        """
        power = float(np.mean(self.samples**2))
        is_quiet = self.covariance is not None or np.mean(window**2) > _EVOKED * power
        least = power if is_quiet else min(power, expected)
        return least / _DRIFT, power * _DRIFT, min(self.samples.size, _MAX_VALUES)

    def with_covariance(self, shapes: Sequence[Component]) -> Baseline:
        """Estimate the covariance as a sum of ``shapes``, the first of which has full rank."""
        floor = np.zeros(len(shapes))
        floor[0] = 1e-4 * np.mean(self.samples**2)
        weights = fit_reml(self.samples, shapes, floor=floor, tol=0.5).weights
        return Baseline(self.samples, ComponentStack(shapes, len(self.samples)).combine(weights))

    def guarded(self, window: np.ndarray) -> Baseline:
        """Raise the covariance where need be, so that ongoing activity is not taken for a patch.

        A baseline is too short to show which directions are louder than a smooth model has them,
        but it can measure given ones. The window's samples (n_modes, N) supply those. The result
        knows too much of the window to be weighed against a distributed prior alone.
        """
        assert self.covariance is not None
        root = np.linalg.cholesky(self.covariance)
        noise, data = (solve_triangular(root, x, lower=True) for x in (self.samples, window))
        directions = np.linalg.svd(compress(data), full_matrices=False)[0]
        variances = np.maximum(np.mean((directions.T @ noise) ** 2, axis=1), 1)
        # Two standard errors more: a direction that was quiet by chance would become a source.
        excess = variances * (1 + 2 * np.sqrt(2 / noise.shape[1])) - 1
        louder = root @ directions * np.sqrt(excess)
        return Baseline(self.samples, self.covariance + louder @ louder.T)
