"""How the power of distributed activity varies over time.

Its prior is constant in time and responses are not. What the sensors miss of the activity grows
and fades with what they see.
"""

import numpy as np
from scipy import ndimage, special

from ..noise.temporal import TemporalCovariance

_BRIEF = 3  # independent samples


def power_envelope(
    data: np.ndarray, share: np.ndarray, covariance: TemporalCovariance
) -> np.ndarray:
    """Return the factor on the prior variance at each time, shape (n_times,).

    ``data`` (n_modes, n_times) are whitened, and ``share`` (n_modes, n_modes) is the prior's part
    of their covariance. The factor is one scoring step from the samples around each time.
    """
    variances, correlations = covariance.variances(), covariance.lags / covariance.lags[0]
    excess = np.sum(data * (share @ data), axis=0) - share.trace() * variances
    in_space = max(np.sum(share**2), 1e-12)

    def change_over(width: int) -> np.ndarray:
        seen, expected = ndimage.uniform_filter1d([excess, in_space * variances], width, axis=1)
        return seen / np.maximum(expected, 1e-6 * expected.max())

    width = (len(variances) // 8) | 1
    slow = change_over(width)
    chance = 2 / (in_space * max(width / (2 * np.sum(correlations[:width] ** 2) - 1), 1.0))
    # Shrink the whole curve by what chance would give once in a hundred times.
    n_stretches = len(variances) / width
    doubt = chance * special.chdtri(n_stretches, 0.01) / n_stretches
    trust = 1 - doubt / max(np.mean(slow**2), doubt)
    smooth = np.maximum(1 + np.sqrt(trust) * slow, min(np.sqrt(chance), 1.0))
    # That flattens a burst, so one that is beyond doubt counts in full.
    brief = change_over(int(_BRIEF * (2 * np.sum(correlations**2) - 1)) | 1)
    is_burst = brief > 4 * np.sqrt(2 / (min(_BRIEF, len(variances)) * in_space))
    return np.maximum(smooth, is_burst * (1 + brief))
