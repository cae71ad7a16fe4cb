"""The stationary components of an epoch's noise, as spectra over its cosines."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import fft, ndimage

from .level import NOISE_FLOOR
from .temporal import passband

# One recording cannot tell slow noise from a slow response. So the spectrum is free only from
# this cosine on. Below, it is flat or rises as a random walk's does.
_FIRST_FREE = 4


@dataclass(frozen=True, eq=False)
class Spectra:
    """Spectra over the G cosines of an epoch.

    Attributes
    ----------
    bands : ndarray, shape (J, G)
        Overlapping bands that sum to a first guess at the spectrum, then a random walk and
        a constant offset.
    cutoff : float
        Where a filter's stopband begins, as a fraction of the Nyquist frequency.
    """

    bands: np.ndarray
    cutoff: float

    @classmethod
    def of(cls, noise: np.ndarray, size: int, scale: float) -> Self:
        """Describe noise (n_rows, n_times) on ``size`` cosines; ``scale`` is the data's power."""
        power = _smoothed(np.mean(fft.dct(noise, norm="ortho") ** 2, axis=0))
        if len(power) < 4 * _FIRST_FREE:  # too short to show a shape
            power[:] = power.mean()
        power = np.maximum(power, NOISE_FLOOR * scale)
        power[:_FIRST_FREE] = power[min(_FIRST_FREE, len(power) - 1)]
        kept = passband(power)
        cutoff = (kept.max() + 1) / len(power)
        power = np.maximum(power, power[kept].min())  # a notch is no reason to trust a cosine
        index = np.arange(size)
        guess = np.interp(index / size, np.arange(len(power)) / len(power), power)
        last = cutoff * size
        nodes = [float(_FIRST_FREE)]
        while nodes[-1] < last - 1:
            nodes.append(nodes[-1] + max(2, 0.4 * nodes[-1] if last > 100 else 0, last / 10))
        hats = np.array([np.interp(index, nodes, peak) for peak in np.eye(len(nodes))])
        # A filter takes the walk's fast end away too.
        walk = np.r_[0, (_FIRST_FREE / index[1:]) ** 2] / (1 + (3 * index / last) ** 4)
        slow = guess[0] * np.array([walk / 4, index == 0])
        return cls(np.vstack([hats * guess * (index < last), slow]), cutoff)

    def variances(self, span: slice, corrected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which cosines (F,) of a span are informative, and their variances (J, F).

        The mean of the ``corrected`` samples, a mask (G,), has been subtracted.
        """
        length, size = span.stop - span.start, len(corrected)
        cosines = np.arange(max(1, int(np.ceil(self.cutoff * length - 1e-6))))
        at = np.minimum(cosines * size / length, np.ceil(self.cutoff * size - 1e-6) - 1)
        variances = np.array([np.interp(at, np.arange(size), band) for band in self.bands])
        if corrected.any() and corrected[span].sum() == corrected.sum():
            return cosines[1:], variances[:, 1:]  # the mean follows from the other cosines
        mean = _mean_of(np.isin(np.arange(size), np.arange(span.start, span.stop)))
        variances[:, 0] = length * self.bands @ (mean - _mean_of(corrected)) ** 2
        return cosines, variances

    def totals(self, corrected: np.ndarray) -> np.ndarray:
        """Return each band's variance at a sample, averaged over the epoch, shape (J,)."""
        shares = 1 / len(corrected) + _mean_of(corrected) ** 2
        shares[0] *= not corrected.any()
        return self.bands @ shares


def without_sources(data: np.ndarray) -> np.ndarray:
    """Set aside the directions that stand out of epochs (n_epochs, n, n_times); keep the others.

    Standing out is judged against the spectrum of the rest, so each one found reveals more.
    """
    cosines = fft.dct(data - data.mean(axis=2, keepdims=True), norm="ortho")
    n_rows, count = data.shape[1], 0
    rest = np.eye(n_rows)
    for _ in range(3):
        power = _smoothed(np.mean((rest.T @ cosines) ** 2, axis=(0, 1)))
        if not power.any():
            break
        kept = passband(power)
        white = np.hstack(cosines[:, :, kept] / np.sqrt(power[kept]))
        energies, directions = np.linalg.eigh(white @ white.T)
        loud = np.count_nonzero(energies > np.sum(np.sqrt(white.shape)) ** 2)
        before, count = count, min(int(loud), min(white.shape) // 4)
        rest = directions[:, : n_rows - count]
        if count == before:
            break
    return rest.T @ data


def _smoothed(power: np.ndarray) -> np.ndarray:
    """Average neighbouring cosines; the first, which may hold an offset, copies the second."""
    if len(power) > 1:
        power[1:] = ndimage.uniform_filter1d(power[1:], 5, mode="nearest")
        power[0] = power[1]
    return np.maximum(power, 0)


def _mean_of(mask: np.ndarray) -> np.ndarray:
    """Return each cosine's mean over the samples in a mask; zero if it is empty."""
    return fft.dct(mask / max(mask.sum(), 1), norm="ortho")
