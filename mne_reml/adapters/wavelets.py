"""Morlet wavelets at a few times of a trial."""

import numpy as np
from numpy.typing import ArrayLike


class Wavelets:
    """Turns a trial into coefficients whose squares sum to its spectral density, per Hz.

    Attributes
    ----------
    freqs, durations : ndarray, shape (n_freqs,)
        In Hz; and the time in seconds from one independent coefficient to the next.
    """

    def __init__(
        self, freqs: ArrayLike, n_cycles: ArrayLike, sfreq: float, n_times: int, decim: int
    ) -> None:
        self.freqs, cycles = np.array(freqs, float), np.asarray(n_cycles, float)
        is_valid = (self.freqs > 0) & (self.freqs < sfreq / 2)
        if self.freqs.ndim != 1 or not len(self.freqs) or not is_valid.all():
            raise ValueError(f"freqs must list frequencies between 0 and {sfreq / 2:g} Hz.")
        if cycles.shape not in ((), self.freqs.shape) or not (cycles >= 1).all():
            raise ValueError("n_cycles must be at least 1: one number, or one a frequency.")
        if (cycles / self.freqs).max() > n_times / sfreq:
            raise ValueError("A wavelet is longer than the epochs. Lower n_cycles, or raise freqs.")
        deviations = cycles / (2 * np.pi * self.freqs)
        self.durations = np.sqrt(2 * np.pi) * deviations
        lags = (np.arange(n_times) - np.arange(0, n_times, decim)[:, None]) / sfreq
        bells = np.exp(-0.5 * (lags / deviations[:, None, None]) ** 2)
        waves = bells * np.exp(2j * np.pi * self.freqs[:, None, None] * lags)
        # Each is cut off at the trial's ends, and then made blind to an offset and rescaled.
        waves -= bells * waves.sum(axis=2, keepdims=True) / bells.sum(axis=2, keepdims=True)
        waves *= np.sqrt(2 / sfreq) / np.linalg.norm(waves, axis=2, keepdims=True)
        self._matrix = np.stack([waves.real, waves.imag], axis=2).reshape(-1, n_times).T

    def __call__(self, data: np.ndarray) -> np.ndarray:
        """Turn data (n, n_times) into coefficients (n_freqs * n_kept_times, n, 2)."""
        return (data @ self._matrix).reshape(len(data), -1, 2).swapaxes(0, 1)
