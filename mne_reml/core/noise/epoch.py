"""A response with its noise, and the independent samples that it is worth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .temporal import TemporalCovariance, TemporalNoise


@dataclass(frozen=True)
class Epoch:
    """One response, whitened in space by the given covariance.

    Attributes
    ----------
    data : ndarray, shape (n_modes, n_times)
        The samples to estimate sources for.
    covariance : TemporalCovariance
        Of their noise.
    fitted : slice
        The samples that the prior is fitted to.
    noise : TemporalNoise
        Of those.
    nave : float
        The noise variance is expected to be ``1 / nave``.
    """

    data: np.ndarray
    covariance: TemporalCovariance
    fitted: slice
    noise: TemporalNoise
    nave: float

    @classmethod
    def white(cls, data: np.ndarray) -> Self:
        """Describe data whose noise is independent over time, with unit variance."""
        noise = TemporalNoise.white(data.shape[1])
        return cls(data, noise.covariance, slice(None), noise, 1.0)


def whitened_samples(epochs: Sequence[Epoch]) -> np.ndarray:
    """Return the independent samples of all epochs side by side, shape (n_modes, N)."""
    return np.hstack([epoch.noise.whiten(epoch.data[:, epoch.fitted]) for epoch in epochs])


def noise_level(epochs: Sequence[Epoch]) -> float:
    """Return the expected noise variance of the whitened samples."""
    return float(1 / np.mean([epoch.nave for epoch in epochs]))
