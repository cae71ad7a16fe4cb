"""The covariance of a band, with what its segments say of its error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

_LOUD_MODES = 16  # the best reached, where rhythms wax and wane most
_LEAST_NOISE = 1e-6  # of the mean variance; far below any sensor's


@dataclass(frozen=True, eq=False)
class Scatter:
    """A covariance in the sensor modes.

    Attributes
    ----------
    blocks : ndarray, shape (n_blocks, n, n)
        The covariance of each run of consecutive segments.
    counts : ndarray, shape (n_blocks,)
        The segments in each.
    n_samples : float
        How many independent Gaussian samples would give a covariance as steady.
    """

    blocks: np.ndarray
    counts: np.ndarray
    n_samples: float

    @property
    def covariance(self) -> np.ndarray:
        """That of all segments, shape (n, n)."""
        return np.tensordot(self.counts / self.counts.sum(), self.blocks, 1)

    def floored(self) -> Scatter:
        """Add a trace of white noise, which simulated data may lack."""
        size = self.blocks.shape[1]
        floor = _LEAST_NOISE * self.covariance.trace() / size * np.eye(size)
        return Scatter(self.blocks + floor, self.counts, self.n_samples)

    @classmethod
    def pooled(cls, parts: Sequence[Self], weights: np.ndarray | None = None) -> Self:
        """Average the covariances of independent data, by default in proportion to their worth."""
        sizes = np.array([part.n_samples for part in parts])
        weights = sizes / sizes.sum() if weights is None else weights
        total = np.tensordot(weights, [part.covariance for part in parts], 1)
        return cls(total[None], np.ones(1), float(sizes.sum()))

    @classmethod
    def evened(cls, parts: Sequence[Self]) -> Self:
        """Average the covariances of several frequencies, each scaled to the same power."""
        sizes = np.array([part.n_samples for part in parts])
        powers = np.array([max(part.covariance.trace(), 1e-300) for part in parts])
        return cls.pooled(parts, sizes / sizes.sum() * np.median(powers) / powers)


class Accumulator:
    """Sums the segments of several cells, such as frequencies, in memory that does not grow."""

    def __init__(self, n_cells: int, n_blocks: int, size: int) -> None:
        self._sums = np.zeros((n_cells, n_blocks, size, size))
        self._counts, self._n_columns = np.zeros(n_blocks), 0
        self._moments = np.zeros((2, n_cells, min(size, _LOUD_MODES)))

    @property
    def count(self) -> int:
        """The number of segments so far."""
        return int(self._counts.sum())

    def add(self, coefficients: np.ndarray, progress: float) -> None:
        """Add coefficients (n_cells, n, k) of a segment, which lies from 0 to 1 in the data."""
        block = int(progress * len(self._counts))
        self._sums[:, block] += coefficients @ coefficients.swapaxes(1, 2)
        self._counts[block] += 1
        power = np.sum(coefficients[:, :_LOUD_MODES] ** 2, axis=2)
        self._moments += [power, power**2]
        self._n_columns = coefficients.shape[2]

    def scatters(self) -> list[Scatter]:
        """Return each cell's covariance."""
        used, count = self._counts > 0, self.count
        mean, square = self._moments / count
        # The power of k Gaussian samples has a relative variance of 2 / k. Bursts raise it.
        spread = np.mean(square / np.maximum(mean**2, 1e-300) - 1, axis=1)
        spread = np.maximum(spread * count / max(count - 1, 1), 2 / self._n_columns)
        counts = self._counts[used]
        return [
            Scatter(sums[used] / counts[:, None, None], counts, float(2 * count / own))
            for sums, own in zip(self._sums, spread, strict=True)
        ]
