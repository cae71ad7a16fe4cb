"""The noise's correlation in time, and the transform that removes it.

Cosines nearly diagonalise any stationary covariance, so one DCT and one variance a
frequency whiten a window of any length. The frequencies do not depend on the sampling
rate, and neither does anything computed from the whitened samples.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import fft, ndimage, special
from scipy.linalg import matmul_toeplitz

MIN_BASELINE = 8  # samples; fewer say too little about the spectrum
_VALUES_PER_ESTIMATE = 60  # pooled for each variance, for an error under 20%
_STOPBAND = 0.02  # of the passband's median; below it lies only leakage


@dataclass(frozen=True)
class TemporalCovariance:
    """Cov(s, t) = lags[|s − t|] − offsets[s] − offsets[t], in units of the raw variance.

    The offsets, shape (n_times,), are what baseline correction adds.
    """

    lags: np.ndarray
    offsets: np.ndarray

    def variances(self) -> np.ndarray:
        """Return the variance at each time, shape (n_times,)."""
        return np.maximum(self.lags[0] - 2 * self.offsets, 0.0)

    def cropped(self, window: slice) -> TemporalCovariance:
        """Keep the samples of a window."""
        offsets = self.offsets[window]
        return TemporalCovariance(self.lags[: len(offsets)], offsets)

    def summed(self, weights: np.ndarray) -> TemporalCovariance:
        """Describe the single sample that is a weighted sum of these."""
        variance = weights @ self._convolve(weights) - 2 * weights.sum() * (weights @ self.offsets)
        return TemporalCovariance(np.array([variance]), np.zeros(1))

    def scaled(self, factor: float) -> TemporalCovariance:
        """Multiply the covariance by a factor."""
        return TemporalCovariance(self.lags * factor, self.offsets * factor)

    def corrected(self, baseline: np.ndarray) -> TemporalCovariance:
        """Subtract the mean of the samples in a mask, shape (n_times,), from every sample."""
        weights = baseline / baseline.sum()
        with_mean = self._convolve(weights)
        return replace(self, offsets=with_mean - weights @ with_mean / 2)

    def _convolve(self, weights: np.ndarray) -> np.ndarray:
        return matmul_toeplitz(self.lags, weights)


@dataclass(frozen=True)
class TemporalNoise:
    """The noise of one window.

    Attributes
    ----------
    covariance : TemporalCovariance
        Its covariance between samples.
    kept : ndarray of int, shape (N,)
        The cosines that carry independent information.
    deviations : ndarray, shape (N,)
        Their standard deviations.
    zeroed : ndarray of bool, shape (n_times,)
        The samples whose mean was subtracted, if the window holds them all.
    """

    covariance: TemporalCovariance
    kept: np.ndarray
    deviations: np.ndarray
    zeroed: np.ndarray

    @classmethod
    def white(cls, n_times: int) -> Self:
        """Describe independent samples."""
        covariance = TemporalCovariance(np.eye(1, n_times)[0], np.zeros(n_times))
        return cls(covariance, np.arange(n_times), np.ones(n_times), np.zeros(n_times, bool))

    def whiten(self, data: np.ndarray) -> np.ndarray:
        """Turn data (n, n_times) into independent samples (n, N) of the same variance."""
        return fft.dct(data, norm="ortho")[:, self.kept] / self.deviations

    def colour(self, samples: np.ndarray) -> np.ndarray:
        """Turn whitened samples (k, N) back into time courses (k, n_times)."""
        cosines = np.zeros((len(samples), len(self.zeroed)))
        cosines[:, self.kept] = samples * self.deviations
        courses = fft.idct(cosines, norm="ortho")
        if self.zeroed.any():
            courses -= courses[:, self.zeroed].mean(axis=1, keepdims=True)
        return courses


@dataclass(frozen=True)
class Spectrum:
    """Relative noise power at frequencies given as fractions of the Nyquist frequency."""

    frequencies: np.ndarray
    power: np.ndarray

    @classmethod
    def estimate(cls, noise: np.ndarray, has_mean: bool) -> Self:
        """Pool the spectrum over the rows of noise, shape (n_rows, n_times).

        Without ``has_mean`` the rows' means were removed and say nothing.
        """
        n_times, first = noise.shape[1], int(not has_mean)
        flat = cls(np.zeros(1), np.ones(1))
        power = fft.dct(noise, norm="ortho")[:, first:] ** 2
        power = power[power.any(axis=1)]
        if power.shape[1] < 3 or not len(power):
            return flat
        pooled = power.mean(axis=0)
        for _ in range(2):  # so that a few loud rows do not decide alone
            relative = power / np.maximum(pooled, 1e-3 * pooled.mean())
            pooled = (power / relative.mean(axis=1, keepdims=True)).mean(axis=0)
        pooled = np.maximum(pooled, 1e-12 * pooled.max())
        width = int(np.ceil(_VALUES_PER_ESTIMATE / len(power))) | 1
        if _looks_flat(pooled, len(power)):
            return flat
        # A constant offset is a line at zero, which smoothing would spread.
        rest = slice(int(has_mean), None)
        pooled[rest] = ndimage.uniform_filter1d(pooled[rest], width, mode="reflect")
        pooled = np.maximum(pooled, 1e-12 * pooled.max())
        return cls(np.arange(first, n_times) / n_times, pooled)

    def extended(self, longer: Spectrum, below: float) -> Spectrum:
        """Take the rise below a frequency from the spectrum of a longer stretch."""
        slow, fast = longer.frequencies[longer.frequencies < below], self.frequencies >= below
        if not fast.any():
            return self
        shared = np.linspace(below, 3 * below, 9)
        rise = longer._at(slow) * np.median(self._at(shared) / longer._at(shared))
        # A strong response leaks into any mode, so the baseline's own slope is the limit.
        slope = np.clip(np.log(self._at(shared[0]) / self._at(shared[-1])) / np.log(3), 0, 2)
        rise = np.minimum(rise, self._at(shared[0]) * (below / np.maximum(slow, 1e-9)) ** slope)
        power = np.r_[np.maximum(rise, self._at(slow)), self.power[fast]]
        return Spectrum(np.r_[slow, self.frequencies[fast]], power)

    def noise(self, n_times: int, window: slice, corrected: np.ndarray) -> TemporalNoise:
        """Describe a window of an epoch whose ``corrected`` samples (a mask) average zero."""
        fine = self._at(np.arange(4 * n_times + 1) / (4 * n_times))
        lags = fft.irfft(fine)[:n_times]
        stationary = TemporalCovariance(lags / lags[0], np.zeros(n_times))
        covariance = stationary.corrected(corrected) if corrected.any() else stationary
        covariance = covariance.cropped(window)
        length = len(covariance.offsets)
        variances = self._at(np.arange(length) / length) / lags[0]
        variances[0] = covariance.summed(np.full(length, length**-0.5)).lags[0]
        kept = passband(variances)
        inside = corrected.any() and corrected[window].sum() == corrected.sum()
        if inside:  # the mean then follows from the other cosines
            kept = kept[kept > 0]
        return TemporalNoise(covariance, kept, np.sqrt(variances[kept]), corrected[window] & inside)

    def _at(self, frequencies: np.ndarray) -> np.ndarray:
        return np.exp(np.interp(frequencies, self.frequencies, np.log(self.power)))


def _looks_flat(power: np.ndarray, n_rows: int) -> bool:
    """Apply Bartlett's test of equal variances, singly and in broad bands."""
    for n_bands in (len(power), min(len(power), 4)):
        sizes = len(power) // n_bands + (np.arange(n_bands) < len(power) % n_bands)
        counts, levels = n_rows * sizes, np.add.reduceat(power, np.cumsum(sizes) - sizes) / sizes
        statistic = counts @ np.log(power.mean() / levels) / (1 + 1 / (3 * counts.min()))
        if special.chdtrc(n_bands - 1, statistic) < 1e-3:
            return False
    return True


def passband(variances: np.ndarray) -> np.ndarray:
    """Find the cosines above a filter's cliff. A power law has none, and is kept whole."""
    ordered = np.sort(variances)[::-1]
    count = min(len(ordered), 4 + np.searchsorted(np.cumsum(ordered), 0.99 * ordered.sum()))
    for _ in range(len(ordered)):
        threshold = _STOPBAND * ordered[count // 2]
        above = np.count_nonzero(ordered > threshold)
        if above <= count:
            break
        count = above
    return np.flatnonzero(variances > threshold)
