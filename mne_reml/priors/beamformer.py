"""The empirical Bayesian beamformer (Belardinelli et al. 2012)."""

import numpy as np

from ..core.noise.level import rough_noise_level
from ..core.reml.fit import compress
from .base import Context, Prior


class Beamformer(Prior):
    """Variances that follow a beamformer's power over its noise, as in SPM's EBB.

    It is derived from the data, and like any beamformer it underrates sources that share a
    time course.
    """

    uses_data = True

    def covariance(self, context: Context) -> np.ndarray:
        """Return lᵀl / lᵀS⁻¹l for each field l, shape (n_locations,)."""
        samples = context.samples
        assert samples is not None
        vectors, singular, _ = np.linalg.svd(compress(samples), full_matrices=False)
        # The noise level loads the diagonal, since S is singular for a short window.
        loading = rough_noise_level(samples, np.inf) * samples.shape[1]
        power = context.field_power()
        passed = power - context.field_power(vectors * singular / np.sqrt(singular**2 + loading))
        return power / np.maximum(passed, 1e-12 * power.max())
