"""A first guess at the noise level, from the samples alone."""

import numpy as np

NOISE_FLOOR = 1e-8  # of the data's power, so that noiseless simulations stay solvable


def rough_noise_level(samples: np.ndarray, expected: float) -> float:
    """Guess the noise variance from the median singular value, which sources barely move."""
    short, long = sorted(samples.shape)
    gram = samples @ samples.T if len(samples) == short else samples.T @ samples
    level = np.median(np.linalg.eigvalsh(gram)) / (long - short / 3)
    if short < 8:  # the median may be signal
        level = min(level, expected)
    return max(float(level), NOISE_FLOOR * np.mean(samples**2))
