"""Reduce the samples to the few time courses that hold the focal signal.

The choice looks only at inner products between samples. Under noise alone a chosen mode
is therefore louder than others, which is allowed for, but points nowhere in particular.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class TemporalModes:
    """Time courses, and the noise and the signal in each.

    Attributes
    ----------
    courses : ndarray, shape (M, N)
        Orthonormal rows over the whitened samples.
    noise : ndarray, shape (M,)
        The noise variance in each, above one because it was chosen for being loud.
    variances : ndarray, shape (M,)
        The signal's energy in each and in one epoch, over that noise variance.
    """

    courses: np.ndarray
    noise: np.ndarray
    variances: np.ndarray

    @classmethod
    def select(
        cls, white: np.ndarray, expected: np.ndarray, most: int, given: np.ndarray | None = None
    ) -> Self:
        """Find at least one course in epochs (n_epochs, m, N) whose noise is white.

        ``expected`` (N,) is the signal's energy to expect in each sample of one epoch. Courses
        (k, N) that are ``given`` come first. They were not chosen for being loud, so they can hold
        a signal that is too faint to find.
        """
        if given is None or len(given) >= white.shape[2]:
            return cls._loudest(white, expected, most, 1)
        basis = np.linalg.qr(given.T, "complete")[0].T
        given, others, count = basis[: len(given)], basis[len(given) :], white[:, :, 0].size
        values, vectors = np.linalg.eigh((others * expected) @ others.T)
        others, values = vectors.T @ others, np.maximum(values, 1e-12 * expected.max())
        rest = cls._loudest(white @ others.T, values, most, 0)
        signal = np.maximum(np.sum((white @ given.T) ** 2, axis=(0, 1)) - count, np.sqrt(2 * count))
        return cls(
            np.vstack([given, rest.courses @ others]),
            np.r_[np.ones(len(given)), rest.noise],
            np.r_[signal / len(white), rest.variances],
        )

    @classmethod
    def _loudest(cls, white: np.ndarray, expected: np.ndarray, most: int, least: int) -> Self:
        rows = np.vstack([*white])
        count, size = min(most, *rows.shape), white.shape[1]
        weights = expected / (expected + size)  # the share of each sample that is signal
        weights /= weights.max()
        maps, sizes, _ = np.linalg.svd(rows * np.sqrt(weights), full_matrices=False)
        # Along a map that is well known, even faint samples can be read. Along one that is
        # partly noise, they would add only the noise that made it.
        doubt = 1 + size * len(rows) / np.maximum(sizes[:count, None] ** 2, len(rows))
        courses = np.linalg.qr((expected / (expected + doubt) * (maps.T[:count] @ rows)).T)[0].T
        energies = np.sum((rows @ courses.T) ** 2, axis=0)
        n_samples = weights.sum() ** 2 / np.sum(weights**2)
        signal = _signal_energy(energies, len(rows), n_samples)
        kept = signal > 0
        kept[:least] = True
        noise = np.maximum((energies - signal) / len(rows), 1)
        # What no data could rule out is one standard error of the energy.
        signal = np.maximum(signal / noise, np.sqrt(2 * len(rows)))
        return cls(courses[kept], noise[kept], signal[kept] / len(white))

    def reduce(self, white: np.ndarray) -> np.ndarray:
        """Turn epochs (n_epochs, m, N) into data (M, n_epochs, m) with noise of unit variance."""
        return np.moveaxis(white @ self.courses.T / np.sqrt(self.noise), 2, 0)


def _signal_energy(energy: np.ndarray, n_rows: int, n_samples: float) -> np.ndarray:
    """Say how much of a top singular vector's energy is signal (spiked model; Paul 2007)."""
    aspect, edge = n_rows / n_samples, (np.sqrt(n_rows) + np.sqrt(n_samples)) ** 2
    excess = np.maximum(energy, edge) / n_samples - 1 - aspect
    spike = (excess + np.sqrt(np.maximum(excess**2 - 4 * aspect, 0))) / 2
    return (energy > edge) * energy * np.maximum(1 - aspect / spike**2, 0) / (1 + aspect / spike)
