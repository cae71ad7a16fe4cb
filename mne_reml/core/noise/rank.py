"""Find what was taken out of data that have a lower rank than they declare."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from .span import falling_deviations

CLIFF = 100.0  # between neighbours in a spectrum; that of filtered noise falls far more gently
# Nats a dimension. Interpolation is nearly the best prediction from the rest, so it can fit about
# as well as an ICA would. Either then serves, and channels have names.
_TIE = 0.2


class Lost(NamedTuple):
    """Directions (n_channels, k) that were subtracted, and which channels they are, if any."""

    directions: np.ndarray
    channels: list[int]


def vanishing_sums(rows: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Return the combinations (k, n_channels) of rows (n, n_channels) that data lack."""
    size = len(rows)
    if data.shape[1] < size + 4:  # a nearly square matrix has small singular values by chance
        return rows[:0]
    triangle = np.linalg.qr((rows @ data).T, "r")
    sizes = np.linalg.svdvals(triangle)
    sizes = np.maximum(sizes, 1e-12 * sizes[0])
    # Data of less than half the rank are a simulation without noise.
    cliffs = np.flatnonzero(sizes[:-1] > CLIFF * sizes[1:]) + 1
    if not len(cliffs) or cliffs[-1] < size / 2 or sizes[cliffs[-1]] > 1e-5 * sizes[0]:
        return rows[:0]
    return np.linalg.svd(triangle)[2][cliffs[-1] :] @ rows


def what_was_lost(sums: np.ndarray, whiteners: Sequence[np.ndarray], data: np.ndarray) -> Lost:
    """Say what was subtracted from data (n_channels, N) to make sums (k, n_channels) vanish.

    It is the likeliest of: channels, as by interpolation; components that are uncorrelated with
    the rest, as by ICA; and orthogonal ones, as by SSP. The first whitener (n, n_channels) is of
    the channels, and the last of the noise; their rows are ordered by how well sources reach them.
    """
    rows = whiteners[-1] / falling_deviations(whiteners[-1] @ data)
    white, colorers = rows @ data, [np.linalg.pinv(each) for each in (rows, *whiteners)]
    silent = np.linalg.qr((sums @ colorers[0]).T)[0]
    scaled = sums / np.linalg.norm(whiteners[0], axis=0).clip(1e-300)
    pivots = linalg.qr(np.linalg.qr(scaled.T)[0].T, mode="r", pivoting=True)[1]
    channels = pivots[: len(sums)].tolist()
    candidates = [Lost(np.eye(len(data))[:, channels], channels)]
    for colorer in colorers:
        directions = colorer @ np.linalg.qr((sums @ colorer).T)[0]
        candidates.append(Lost(directions / np.linalg.norm(directions, axis=0), []))

    def likelihood(lost: Lost) -> float:
        basis = np.linalg.qr(rows @ lost.directions)[0]
        left = np.sum((white - basis @ (basis.T @ white)) ** 2)
        volume = np.linalg.slogdet(silent.T @ basis)[1] + _TIE * len(lost.channels)
        return volume - (len(rows) - len(sums)) / 2 * np.log(left)

    best = max(candidates, key=likelihood)
    # The response is no part of what an ICA decorrelates, so a covariance knows better.
    return candidates[-1] if len(whiteners) > 1 and best is candidates[1] else best
