"""Calibration maps: from the coverage asked for to the width that achieves it.

A width is a z, as in mean ± z·SD, so it can grow without bound. It depends on what the
estimate shows: how large a region is summarised, how prominent the value is, and the SNR.
Coverage pooled over these is dominated by silent sources, and says nothing of the peaks.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from ..focal.geometry import spread_out


def z_of(level: float) -> float:
    """Return the z of a central Gaussian interval."""
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return float(special.ndtri(0.5 + level / 2))


@dataclass(frozen=True, eq=False)
class Axes:
    """The points at which widths are tabulated.

    Attributes
    ----------
    parcel_counts : tuple of int, length n_scales - 1
        The number of parcels at each scale after that of single locations.
    log_snrs : ndarray, shape (n_snrs,)
        Natural logarithms of the SNR.
    prominences : ndarray, shape (n_prominences,)
        Magnitudes as shares of the peak.
    nominal_z : ndarray, shape (n_levels,)
        The levels, each as the z of a central Gaussian interval.
    """

    parcel_counts: tuple[int, ...]
    log_snrs: np.ndarray
    prominences: np.ndarray
    nominal_z: np.ndarray

    def prominence_rank(self, prominence: np.ndarray) -> np.ndarray:
        """Place prominences on their axis, as fractional indices."""
        return _rank(prominence, self.prominences)

    def snr_rank(self, snr: float) -> np.ndarray:
        """Place an SNR on its axis, as a fractional index."""
        return _rank(np.log(max(snr, 1.0)), self.log_snrs)


@dataclass(frozen=True, eq=False)
class Floors:
    """The errors added to a posterior before its widths were fitted, and so before they are used.

    Attributes
    ----------
    relative_errors : ndarray, shape (n_scales,)
        As shares of a patch's amplitude, from one location to the largest parcels.
    blur : float
        Of a source's centre, in metres.
    blur_of_extent : float
        Further blur, as a share of the source's radius.
    """

    relative_errors: np.ndarray
    blur: float
    blur_of_extent: float

    def relative_error(self, scales: np.ndarray) -> np.ndarray:
        """Return the least relative error of rows at fractional scales."""
        return np.interp(scales, np.arange(len(self.relative_errors)), self.relative_errors)


@dataclass(frozen=True, eq=False)
class Parcels:
    """Parcellations of a source space at several scales, which stand in for any label.

    Attributes
    ----------
    rows : list of sparse array, shape (n_rows, n_outputs)
        Signed means over the parcels of each scale, finest first.
    """

    rows: list[sparse.csr_array]

    @classmethod
    def build(
        cls,
        counts: tuple[int, ...],
        positions: np.ndarray,
        normals: np.ndarray | None,
        graph: sparse.csr_array | None = None,
    ) -> Self:
        """Cut locations (n, 3) into compact parcels; without normals, the output is vectors.

        ``counts`` are their numbers at each scale, finest first. With a ``graph`` of the
        locations they follow the cortex, as an atlas's do.
        """
        n_locations, rows = len(positions), []
        seeds = spread_out(positions, min(counts[0], max(1, n_locations // 2)))[0]
        for scale, count in enumerate(counts):
            count = min(count, max(1, len(seeds) >> scale))
            owner = seeds[KDTree(positions[seeds[:count]]).query(positions)[1]]
            if graph is not None:
                along = dijkstra(graph, True, seeds[:count], True, min_only=True)[2]
                owner = np.where(along < 0, owner, along)
            parcel = np.unique(owner, return_inverse=True)[1]
            weights = 1 / np.bincount(parcel)[parcel]
            if normals is not None:
                scatter = np.zeros((parcel.max() + 1, 3, 3))
                np.add.at(scatter, parcel, normals[:, :, None] * normals[:, None])
                main = np.linalg.eigh(scatter)[1][:, :, -1]
                weights *= np.copysign(1, np.sum(normals * main[parcel], axis=1))
            matrix = sparse.csr_array((weights, (parcel, np.arange(n_locations))))
            rows.append(matrix if normals is not None else sparse.kron(matrix, np.eye(3), "csr"))
        return cls([sparse.csr_array(matrix) for matrix in rows])

    def peaks(self, mean: np.ndarray) -> np.ndarray:
        """Return the largest magnitude among single outputs, then at each scale."""
        scales = [mean, *(rows @ mean for rows in self.rows)]
        return np.array([max(values.max(), -values.min(), 1e-300) for values in scales])

    def locate(self, rows: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's scale, as a fractional index, and the sum of its weights."""
        total = np.maximum(abs(rows).sum(axis=1), 1e-150)
        size = total**2 / np.maximum(rows.power(2).sum(axis=1), 1e-300)
        sizes = np.log([1.0, *(matrix.shape[1] / matrix.shape[0] for matrix in self.rows)])
        return np.interp(np.log(size), sizes, np.arange(len(sizes))), total


@dataclass(frozen=True, eq=False)
class WidthMaps:
    """The z that achieves each nominal z.

    Attributes
    ----------
    intervals : ndarray, shape (2, n_scales, n_snrs, n_prominences, n_levels)
        For single samples, then for averages over time.
    regions : ndarray, shape (n_snrs, n_levels)
        By the SNR of the region's source.
    axes, floors : Axes, Floors
        Those that the maps were fitted with.
    """

    intervals: np.ndarray
    regions: np.ndarray
    axes: Axes
    floors: Floors

    def __post_init__(self) -> None:
        axes, n_scales = self.axes, len(self.floors.relative_errors)
        n_snrs, n_levels = len(axes.log_snrs), len(axes.nominal_z)
        if (
            self.intervals.shape != (2, n_scales, n_snrs, len(axes.prominences), n_levels)
            or self.regions.shape != (n_snrs, n_levels)
            or len(axes.parcel_counts) != n_scales - 1
        ):
            raise ValueError("The widths do not have the shape of their axes.")

    def at_levels(self, levels: np.ndarray) -> WidthMaps:
        """Replace the last axis by the given levels."""
        z, known = special.ndtri(0.5 + levels / 2), self.axes.nominal_z
        weights = _between(np.eye(len(known)), _rank(z, known)).T * np.maximum(1.0, z / known[-1])
        axes = replace(self.axes, nominal_z=z)
        return WidthMaps(self.intervals @ weights, self.regions @ weights, axes, self.floors)

    def intervals_at(self, snr: float) -> np.ndarray:
        """Return the widths at one SNR, shape (2, n_scales, n_prominences, n_levels)."""
        return _between(np.moveaxis(self.intervals, 2, 0), self.axes.snr_rank(snr))

    def regions_at(self, snr: float) -> np.ndarray:
        """Return the widths for a source of this SNR, shape (n_levels,)."""
        return _between(self.regions, self.axes.snr_rank(snr))

    def interval_z(
        self, level: float, averaged: bool, snr: float, scales: np.ndarray, prominence: np.ndarray
    ) -> np.ndarray:
        """Return z for values (n_rows, n_times) of rows at the given scales (n_rows,)."""
        table = self.at_levels(np.array([level])).intervals_at(snr)[int(averaged), :, :, 0]
        if not scales.any():
            return np.interp(prominence, self.axes.prominences, table[0])
        by_row, rank = _between(table, scales), self.axes.prominence_rank(prominence)
        below = np.minimum(rank.astype(int), len(self.axes.prominences) - 2)
        low, high = (np.take_along_axis(by_row, below + step, axis=1) for step in (0, 1))
        return low + (rank - below) * (high - low)

    def region_z(self, level: float, snr: float) -> float:
        """Return z for the region of a source."""
        return float(self.at_levels(np.array([level])).regions_at(snr)[0])


def _rank(values: np.ndarray, axis: np.ndarray) -> np.ndarray:
    return np.asarray(np.interp(values, axis, np.arange(len(axis))))


def _between(table: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Interpolate the first axis at fractional indices."""
    below = np.minimum(rank.astype(int), len(table) - 2)
    share = (rank - below).reshape(rank.shape + (1,) * (table.ndim - 1))
    return (1 - share) * table[below] + share * table[below + 1]
