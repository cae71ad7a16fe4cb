"""Calibration maps: from the coverage asked for to the posterior's level that achieves it.

A level is held as a z, as in mean ± z·SD, so it can grow without bound. The map depends on what
the estimate shows: how large a region is summarised, and how prominent the value is. Coverage
pooled over these is dominated by silent sources, and says nothing of the peaks.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special


def z_of(level: float) -> float:
    """Return the z of a central Gaussian interval."""
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return float(special.ndtri(0.5 + level / 2))


@dataclass(frozen=True, eq=False)
class LevelMaps:
    """The z that achieves each nominal z, and the frequency that goes with each probability.

    Attributes
    ----------
    intervals : ndarray, shape (2, n_scales, n_prominences, n_levels)
        For single samples, then for averages over time.
    regions, moments : ndarray, shape (n_levels,)
        For a source's place, and for its moment.
    skews : ndarray, shape (n_prominences + 1,)
        The factor on z on the side away from zero; the last is for moments. A prior shrinks
        currents, so the truth lies far beyond an estimate more often than far short of it.
    probabilities : ndarray, shape (n_supports,)
        How often a source exists.
    nominal_z, prominences, supports : ndarray
        The axes of those.
    parcels : ndarray of int, shape (n_scales - 1, n_locations)
        The parcels of each scale after that of single locations.
    """

    intervals: np.ndarray
    regions: np.ndarray
    moments: np.ndarray
    skews: np.ndarray
    probabilities: np.ndarray
    nominal_z: np.ndarray
    prominences: np.ndarray
    supports: np.ndarray
    parcels: np.ndarray

    def __post_init__(self) -> None:
        shape = 2, len(self.parcels) + 1, len(self.prominences), len(self.nominal_z)
        if self.intervals.shape != shape or self.probabilities.shape != self.supports.shape:
            raise ValueError("The maps do not have the shape of their axes.")

    def at(self, table: np.ndarray, z: float) -> np.ndarray:
        """Read maps (..., n_levels) at a nominal z. Beyond the last, none narrows any further."""
        known, last = self.nominal_z, table[..., -1]
        beyond = max(z - known[-1], 0) * np.maximum(last / known[-1], 1)
        return between(np.moveaxis(table, -1, 0), rank(np.array(z), known)) + beyond

    def interval_z(
        self, z: float, averaged: bool, scales: np.ndarray, prominence: np.ndarray, lean: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return z below and above values (n_rows, n_times) of rows at scales (n_rows,)."""
        table = self.at(self.intervals[int(averaged)], z)
        inner, outer = (
            by_prominence(table * factor, self.prominences, scales, prominence)
            for factor in (1, self.skews[:-1])
        )
        return _sided(inner, outer, lean)

    def moment_z(self, z: float, lean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return z below and above the values of a source's moment."""
        inner = self.at(self.moments, z)
        return _sided(inner, inner * self.skews[-1], lean)

    def probability(self, support: float) -> float:
        """Return how often a source with this support exists."""
        return float(np.interp(support, self.supports, self.probabilities))


def _sided(inner: np.ndarray, outer: np.ndarray, lean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    middle, half = (outer + inner) / 2, (outer - inner) / 2 * lean
    return middle - half, middle + half


def by_prominence(
    table: np.ndarray, axis: np.ndarray, scales: np.ndarray, prominence: np.ndarray
) -> np.ndarray:
    """Read a table (n_scales, n_prominences) for values (n_rows, n_times) of rows at scales."""
    if not scales.any():
        return np.interp(prominence, axis, table[0])
    by_row, at = between(table, scales), rank(prominence, axis)
    below = np.minimum(at.astype(int), len(axis) - 2)
    low, high = (np.take_along_axis(by_row, below + step, axis=1) for step in (0, 1))
    return low + (at - below) * (high - low)


def rank(values: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Place values on an axis, as fractional indices."""
    return np.asarray(np.interp(values, axis, np.arange(len(axis))))


def between(table: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Interpolate the first axis at fractional indices."""
    below = np.minimum(at.astype(int), len(table) - 2)
    share = (at - below).reshape(at.shape + (1,) * (table.ndim - 1))
    return (1 - share) * table[below] + share * table[below + 1]
