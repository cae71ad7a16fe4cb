"""Reduce the samples to the few time courses that hold the focal signal.

The choice looks only at inner products between samples. Under noise alone a chosen mode
is therefore louder than others, which is allowed for, but points nowhere in particular.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy import fft

_MAX_MODES = 12
# What no patch will match of a real source's field, along any one direction, as a share of
# its amplitude. It caps the SNR that the sampler believes, so strong sources stay whole.
_FIELD_ERROR = 0.03
# A singular value this far above the noise's largest is too clear to gain from a box.
_CLEAR = 12.0
_MAX_FAINT = 4
_BOX_SIZES = (5, 10, 20)
_MAX_BOX_SAMPLES = 320


@dataclass(frozen=True)
class TemporalModes:
    """Time courses, and the noise in each.

    Attributes
    ----------
    courses : ndarray, shape (K, N)
        Orthonormal rows over the whitened samples.
    noise : ndarray, shape (K,)
        The noise variance of each, above one through selection and forward error.
    """

    courses: np.ndarray
    noise: np.ndarray

    @classmethod
    def select(cls, white: np.ndarray) -> Self:
        """Find what stands out of white data (m, N), whose columns are cosines over time."""
        n_modes, n_samples = white.shape
        energies, courses = _singular(white)
        edge = np.sqrt(n_modes) + np.sqrt(n_samples)
        count = int(np.sum(energies[:_MAX_MODES] > (edge + _CLEAR) ** 2))
        chosen, sizes = courses[:count], [float(n_samples)] * count
        for _ in range(min(_MAX_FAINT, _MAX_MODES - count, len(energies) - count)):
            margin, course, size = _faint_mode(white - (white @ chosen.T) @ chosen)
            if margin < 0 and len(chosen):
                break
            course -= (chosen @ course) @ chosen
            chosen, sizes = np.vstack([chosen, course / np.linalg.norm(course)]), [*sizes, size]
        energy = np.sum((white @ chosen.T) ** 2, axis=0)
        signal = _signal_energy(energy, n_modes, np.array(sizes))
        noise = np.maximum((energy - signal) / n_modes, 1.0) + _FIELD_ERROR**2 * signal
        return cls(chosen, noise)

    def reduce(self, white: np.ndarray) -> np.ndarray:
        """Return the data in these modes with unit noise, shape (m, K)."""
        return white @ self.courses.T / np.sqrt(self.noise)


def score_spread(data: np.ndarray, shape: np.ndarray) -> tuple[float, np.ndarray]:
    """Weigh activity of covariance ``shape`` (m, m) in the reduced data (K, m).

    Each mode has a variance of its own. Returns the log Bayes factor against noise alone, and
    each mode's variance (K,) along a typical direction of that activity.
    """
    values, vectors = np.linalg.eigh(shape)
    shares = np.maximum(values, 0) / values.sum()
    gains = np.geomspace(1, 1e7, 48)[:, None] * shares
    scores = ((data @ vectors) ** 2 @ (gains / (1 + gains)).T - np.log1p(gains).sum(axis=1)) / 2
    log_factors = np.logaddexp.reduce(scores, axis=1) - np.log(len(gains))
    return float(log_factors.sum()), 1 + gains[scores.argmax(axis=1)] @ shares


def _singular(white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared singular values, largest first, and the leading right vectors."""
    if white.shape[1] <= len(white):
        energies, vectors = np.linalg.eigh(white.T @ white)
        return energies[::-1], vectors.T[::-1]
    energies, vectors = np.linalg.eigh(white @ white.T)
    courses = vectors.T[::-1][:_MAX_MODES] @ white
    return energies[::-1], courses / np.maximum(np.linalg.norm(courses, axis=1)[:, None], 1e-150)


def _faint_mode(white: np.ndarray) -> tuple[float, np.ndarray, float]:
    """Return the most striking course's margin over noise, itself, and the samples it cost.

    A response is brief or slow. Inside a box of time and frequency that holds it, it
    competes with the noise of ten samples rather than of all.
    """
    n_modes, n_samples = white.shape
    energies, courses = _singular(white)
    margin = np.sqrt(max(energies[0], 0)) - np.sqrt(n_modes) - np.sqrt(n_samples)
    best = margin, courses[0].copy(), float(n_samples)
    to_time, boxes = _boxes(min(n_samples, _MAX_BOX_SAMPLES))
    in_time = to_time @ white.T[:_MAX_BOX_SAMPLES]
    # The best of many boxes of noise is as loud as one larger box. In white noise of 20 to
    # 128 modes and 12 to 1,000 samples, it stays below this allowance four times in five.
    luck = max(0.27 * np.log(1 + sum(map(len, boxes))) - 0.4, 0.0)
    for rows in boxes:
        inside, root_size = in_time[rows], np.sqrt(rows.shape[1]) + luck
        grams = inside @ inside.swapaxes(1, 2)
        tops = np.linalg.eigvalsh(grams)[:, -1]
        margin, at = np.sqrt(max(tops.max(), 0)) - np.sqrt(n_modes) - root_size, tops.argmax()
        if margin > best[0]:
            course = np.linalg.eigh(grams[at])[1][:, -1] @ to_time[rows[at]]
            best = margin, np.pad(course, (0, n_samples - len(course))), root_size**2
    return best


@lru_cache(maxsize=8)
def _boxes(n_samples: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the time samples (k, N) of ever lower bands, and overlapping windows of them.

    The windows of each size are rows (n_boxes, size), which are orthonormal within a box.
    """
    bands = [n_samples]
    while (band := int(bands[-1] / (np.sqrt(2) if n_samples <= 100 else 2))) >= _BOX_SIZES[0]:
        bands.append(band)
    to_time = [fft.idct(np.eye(band, n_samples), norm="ortho", axis=0) for band in bands]
    boxes = []
    for size in (size for size in _BOX_SIZES if size < n_samples):
        starts = [
            first + np.linspace(0, band - size, int(np.ceil(3 * (band - size) / size)) + 1)
            for first, band in zip(np.cumsum([0, *bands]), bands, strict=False)
            if band >= size
        ]
        boxes.append(np.concatenate(starts).round().astype(int)[:, None] + np.arange(size))
    return np.vstack(to_time), boxes


def _signal_energy(energy: np.ndarray, n_modes: int, n_samples: np.ndarray) -> np.ndarray:
    """Say how much of a top singular vector's energy is signal (spiked model; Paul 2007)."""
    aspect, edge = n_modes / n_samples, (np.sqrt(n_modes) + np.sqrt(n_samples)) ** 2
    excess = np.maximum(energy, edge) / n_samples - 1 - aspect
    spike = (excess + np.sqrt(np.maximum(excess**2 - 4 * aspect, 0))) / 2
    return energy * np.maximum(1 - aspect / spike**2, 0) / (1 + aspect / spike)
