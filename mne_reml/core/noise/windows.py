"""The fixed components of a response's time structure: windows, at several bandwidths."""

from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.linalg import block_diag

_BUMPS_PER_WINDOW = 3
_MOST_WINDOWS = 16  # at one bandwidth


@lru_cache(16)
def windowed_atoms(
    spans: tuple[tuple[float, float], ...], n_cosines: int
) -> tuple[np.ndarray, np.ndarray]:
    """Tile spans of time with Gaussian bumps, and group the bumps into overlapping windows.

    Spans are fractions of the fitted samples. The bumps' width doubles from the finest that
    ``n_cosines`` resolve to that of a span. Returns their cosines (A, n_cosines), and the variance
    (A, K) that each window gives them.
    """
    times = (np.arange(4 * n_cosines) + 0.5) / (4 * n_cosines)
    atoms, windows = [np.zeros((0, len(times)))], [np.zeros((0, 0))]
    for start, stop in spans:
        count = 1.25 * n_cosines * (stop - start)
        while count >= 1:
            width = (stop - start) / round(count)
            centres = start + width * (np.arange(round(count)) + 0.5)
            bumps = np.exp(-0.5 * ((times - centres[:, None]) / width) ** 2)
            atoms.append(bumps * ((start <= times) & (times < stop)))
            windows.append(_hats(len(centres)))
            count = count / 2 if len(centres) > _BUMPS_PER_WINDOW else 0
    return fft.dct(np.vstack(atoms), norm="ortho")[:, :n_cosines], block_diag(*windows)


def _hats(n_bumps: int) -> np.ndarray:
    if n_bumps <= _BUMPS_PER_WINDOW:
        return np.ones((n_bumps, 1))
    count = min(round(n_bumps / _BUMPS_PER_WINDOW) + 1, _MOST_WINDOWS)
    return np.maximum(1 - np.abs(np.linspace(0, count - 1, n_bumps)[:, None] - np.arange(count)), 0)
