"""What the samples before the stimulus say about the noise in the window."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..reml.components import Component, ComponentStack
from ..reml.fit import fit_reml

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
