"""The calibration that files of format version 1 hold: a table of widths, and floors on errors."""

from dataclasses import dataclass

import numpy as np

from .levels import between, by_prominence, rank


@dataclass(frozen=True, eq=False)
class WidthTable:
    """The z that achieves each nominal z, once the floors have been added to the posterior.

    Attributes
    ----------
    intervals : ndarray, shape (2, n_scales, n_snrs, n_prominences, n_levels)
        For single samples, then for averages over time.
    regions : ndarray, shape (n_snrs, n_levels)
        By the SNR of the region's source.
    parcel_counts, log_snrs, prominences, nominal_z : ndarray
        The axes. The first scale is that of single locations, and has no count.
    relative_errors : ndarray, shape (n_scales,)
        As shares of a patch's amplitude.
    blur, blur_of_extent : float
        Of a source's centre: in metres, and as a share of its radius.
    """

    intervals: np.ndarray
    regions: np.ndarray
    parcel_counts: np.ndarray
    log_snrs: np.ndarray
    prominences: np.ndarray
    nominal_z: np.ndarray
    relative_errors: np.ndarray
    blur: float
    blur_of_extent: float

    def __post_init__(self) -> None:
        n_scales, n_snrs = len(self.relative_errors), len(self.log_snrs)
        if (
            self.intervals.shape
            != (2, n_scales, n_snrs, len(self.prominences), len(self.nominal_z))
            or self.regions.shape != (n_snrs, len(self.nominal_z))
            or len(self.parcel_counts) != n_scales - 1
        ):
            raise ValueError("The widths do not have the shape of their axes.")

    def relative_error(self, scales: np.ndarray) -> np.ndarray:
        """Return the least relative error of rows at fractional scales."""
        return between(self.relative_errors, scales)

    def interval_z(
        self, z: float, averaged: bool, snr: float, scales: np.ndarray, prominence: np.ndarray
    ) -> np.ndarray:
        """Return z for values (n_rows, n_times) of rows at the given scales (n_rows,)."""
        table = self._at(np.moveaxis(self.intervals[int(averaged)], 1, 0), z, snr)
        return by_prominence(table, self.prominences, scales, prominence)

    def region_z(self, z: float, snr: float) -> float:
        """Return z for the region of a source."""
        return float(self._at(self.regions, z, snr))

    def _at(self, table: np.ndarray, z: float, snr: float) -> np.ndarray:
        """Read a table (n_snrs, ..., n_levels)."""
        by_level = between(table, rank(np.log(max(snr, 1.0)), self.log_snrs))
        widths = between(np.moveaxis(by_level, -1, 0), rank(np.array(z), self.nominal_z))
        return widths * max(1.0, z / self.nominal_z[-1])
