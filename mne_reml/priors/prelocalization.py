"""Multivariate source prelocalization (Mattout et al. 2005)."""

import numpy as np

from ..core.focal.modes import TemporalModes
from ..core.noise.level import rough_noise_level
from .base import Context, Prior

_MOST_MODES = 12


class Prelocalization(Prior):
    """Variances that follow how well each location's field lies in the signal subspace.

    This is the "intrinsic" prior of Mattout et al. (2006). It is derived from the data.

    Parameters
    ----------
    restrict : int, optional
        Confine every distributed prior of the model to this many best locations. The paper
        keeps 1,500 of 7,081. Elsewhere the estimate and its variance are zero.
    name : str, optional
        The key of its weight.
    """

    uses_data = True

    def __init__(self, restrict: int | None = None, *, name: str | None = None) -> None:
        if restrict is not None and not (isinstance(restrict, int | np.integer) and restrict > 0):
            raise ValueError(f"restrict must be None or a positive integer, got {restrict!r}.")
        self.restrict, self.name = restrict, name

    def covariance(self, context: Context) -> np.ndarray:
        """Return the coefficients, between 0 and 1, shape (n_locations,)."""
        samples = context.samples
        assert samples is not None
        # With every sample kept, the subspace would be the whole sensor space.
        white = samples / np.sqrt(rough_noise_level(samples, np.inf))
        modes = TemporalModes.select(white[None], np.full(white.shape[1], 1e6), _MOST_MODES)
        subspace = np.linalg.qr(samples @ modes.courses.T)[0]
        power = context.field_power()
        affinity = context.field_power(subspace) / np.maximum(power, 1e-12 * power.max())
        spread = np.ptp(affinity)
        return ((affinity - affinity.min()) / spread) ** 2 if spread else np.ones(len(affinity))

    def support(self, context: Context) -> np.ndarray | None:
        """Return the mask of the best locations, if ``restrict`` is set."""
        if self.restrict is None:
            return None
        mask = np.zeros(len(context.space), bool)
        mask[np.argsort(-self.covariance(context), kind="stable")[: self.restrict]] = True
        return mask
