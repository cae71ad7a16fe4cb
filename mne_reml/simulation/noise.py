"""Sensor noise for simulations: Gaussian, or cut from a recording."""

from collections.abc import Sequence

import mne
import numpy as np
from numpy.typing import ArrayLike

from .._utils.logs import log_level
from ..adapters.sensors import covariance_matrix

_FORGOTTEN = 1e-4  # what is left of a filter's start-up when its output is first used


class GaussianNoise:
    """Noise with a given covariance between channels, white or autoregressive in time."""

    def __init__(
        self, cov: mne.Covariance, names: Sequence[str], iir_filter: ArrayLike | None
    ) -> None:
        matrix = covariance_matrix(cov, list(names), "noise")
        # Sensor types differ by many orders of magnitude, which would swamp the weaker.
        deviations = np.sqrt(np.maximum(matrix.diagonal(), 1e-100))
        values, vectors = np.linalg.eigh(matrix / deviations / deviations[:, None])
        self._root = deviations[:, None] * (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
        self._denominator = np.array([1.0] if iir_filter is None else iir_filter, float)
        self._n_settling = _settling_time(self._denominator)
        self._gain = np.linalg.norm(self._filtered(np.eye(1, self._n_settling + 1), 1.0))

    def draw(self, n_times: int, nave: float, rng: np.random.Generator) -> np.ndarray:
        """Draw the mean of ``nave`` trials, shape (n_channels, n_times)."""
        white = rng.standard_normal((len(self._root), self._n_settling + n_times))
        coloured = self._filtered(white, 1 / self._gain)
        return self._root @ coloured[:, self._n_settling :] / np.sqrt(nave)

    def _filtered(self, values: np.ndarray, factor: float | np.floating) -> np.ndarray:
        from scipy.signal import lfilter  # slow to import, and an inverse does not need it

        return lfilter([factor], self._denominator, values)


class RecordedNoise:
    """Averages of separate stretches of a recording, outside its bad annotations."""

    def __init__(
        self, raw: mne.io.BaseRaw, names: Sequence[str], n_times: int, nave: float
    ) -> None:
        self._data = _clean_samples(raw, names)
        edges = np.flatnonzero(np.diff(np.r_[0, np.isfinite(self._data).all(axis=0), 0]))
        self._spans = edges.reshape(-1, 2)
        available = int(np.sum(np.diff(self._spans) // n_times))
        if nave != round(nave) or nave > available:
            raise ValueError(
                f"nave must be a whole number up to {available}, which is how many clean "
                f"stretches of {n_times} samples the recording has; got {nave}."
            )

    def draw(self, n_times: int, nave: float, rng: np.random.Generator) -> np.ndarray:
        """Draw the mean of ``nave`` trials, shape (n_channels, n_times)."""
        tilings = [
            np.arange(first + rng.integers((end - first) % n_times + 1), end - n_times + 1, n_times)
            for first, end in self._spans
        ]
        starts = rng.choice(np.concatenate(tilings), round(nave), replace=False)
        # Random signs keep averages of the same stretches apart.
        signs = rng.choice([-1.0, 1.0], len(starts))
        trials = [self._data[:, start : start + n_times] for start in starts]
        return np.tensordot(signs, trials, 1) / nave


def recorded_covariance(raw: mne.io.BaseRaw, info: mne.Info) -> mne.Covariance:
    """Return the covariance of a recording that is to supply the noise for ``info``."""
    if not np.isclose(raw.info["sfreq"], info["sfreq"]):
        raise ValueError(
            f"The noise is sampled at {raw.info['sfreq']:g} Hz and info at {info['sfreq']:g} Hz. "
            "Resample the recording, or simulate with its info."
        )
    picks = mne.pick_types(raw.info, meg=True, eeg=True, ref_meg=False, exclude="bads")
    names = [raw.ch_names[pick] for pick in picks]
    data = _clean_samples(raw, names)
    data = data[:, np.isfinite(data).all(axis=0)]
    nfree, projs = data.shape[1] - 1, raw.info.copy()["projs"]
    return mne.Covariance(data @ data.T / nfree, names, list(raw.info["bads"]), projs, nfree)


def _clean_samples(raw: mne.io.BaseRaw, names: Sequence[str]) -> np.ndarray:
    """Return the channels less their offsets, with NaN where they are annotated as bad."""
    with log_level("error"):
        data = raw.get_data(list(names), reject_by_annotation="NaN")
    clean = np.isfinite(data).all(axis=0)
    if clean.sum() < 2:
        raise ValueError("The recording for the noise is annotated as bad, or NaN, throughout.")
    return data - data[:, clean].mean(axis=1, keepdims=True)


def _settling_time(denominator: np.ndarray) -> int:
    """Return how many samples a stable all-pole filter remembers."""
    is_filter = denominator.ndim == 1 and np.isfinite(denominator).all() and denominator[:1].any()
    slowest = np.abs(np.roots(denominator)).max(initial=0) if is_filter else np.inf
    if slowest > 0.9999:
        raise ValueError(
            "iir_filter must be the denominator of a stable filter, such as [1, -0.9]; "
            f"got {denominator.tolist()}."
        )
    return int(np.log(_FORGOTTEN) / np.log(slowest)) + len(denominator) if slowest else 0
