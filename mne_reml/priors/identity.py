"""The minimum-norm prior."""

import numpy as np

from .base import Context, Prior


class Identity(Prior):
    """Independent currents of equal variance: the prior of MNE's minimum norm."""

    def covariance(self, context: Context) -> np.ndarray:
        """Return ones, shape (n_locations,)."""
        return np.ones(len(context.space))
