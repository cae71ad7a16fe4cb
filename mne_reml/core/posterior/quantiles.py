"""The distribution of each value, however skewed, as its quantiles at a few levels.

A level is given as a z: the quantile at Φ(z). Between the knots a quantile is linear in z, and
beyond them proportional, so a Gaussian is held exactly and any z gives a finite bound.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse, special

from ..._utils.compiled import compiled
from .parts import Parts
from .unseen import even_normals

# The usual levels from 50% to 99%, and the most that a thousand draws can tell.
_UPPER = special.ndtri([0.6, 0.75, 0.9, 0.95, 0.975, 0.9875, 0.995, 0.9995])
KNOTS = np.r_[-_UPPER[::-1], 0, _UPPER]
_AT_95 = int(np.abs(KNOTS - 1.96).argmin())


@dataclass(frozen=True, eq=False)
class Quantiles:
    """Values (n_rows, n_times) that are Gaussian but for some rows.

    Attributes
    ----------
    mean, deviation : ndarray, shape (n_rows, n_times)
        Of the Gaussian ones.
    slots : ndarray of int, shape (n_rows,)
        Each row's place in the table, or -1.
    table : ndarray of float32, shape (n_tabulated, n_times, n_knots)
        The quantiles of the others.
    """

    mean: np.ndarray
    deviation: np.ndarray
    slots: np.ndarray
    table: np.ndarray

    @classmethod
    def gaussian(cls, mean: np.ndarray, variance: np.ndarray) -> Self:
        """Describe values that are all Gaussian."""
        table = np.zeros((0, mean.shape[1], len(KNOTS)), np.float32)
        return cls(mean, np.sqrt(variance), np.full(len(mean), -1), table)

    @classmethod
    def of_bounds(cls, bounds: Callable[[float], tuple[np.ndarray, np.ndarray]]) -> Self:
        """Tabulate a function that gives the lower and the upper bounds at a z."""
        middle = np.mean(bounds(1e-6), axis=0)
        table = np.empty((*middle.shape, len(KNOTS)), np.float32)
        table[:, :, len(_UPPER)] = middle
        for step, z in enumerate(_UPPER, 1):
            table[:, :, len(_UPPER) - step], table[:, :, len(_UPPER) + step] = bounds(z)
        return cls(middle, middle, np.arange(len(middle)), table)

    @classmethod
    def of_parts(cls, models: Sequence[Parts], shares: np.ndarray) -> Self:
        """Describe a fit, or a mixture of several with these shares.

        A row is its Gaussian background in the draws in which no patch touches it. The others
        are taken one by one.
        """
        variances = [parts.variance() for parts in models]
        mean, variance = models[0].mean, variances[0]
        if len(models) > 1:
            means = np.array([parts.mean for parts in models])
            mean = np.tensordot(shares, means, 1)
            variance = np.tensordot(shares, variances + (means - mean) ** 2, 1)
        sizes = [len(p.amplitudes.means) if p.amplitudes else 0 for p in models]
        counts = np.round(shares * max(sizes)).astype(int)
        sets = [
            _Hits(parts, np.sqrt(own), count)
            for parts, own, count, size in zip(models, variances, counts, sizes, strict=True)
            if count and size
        ]
        n_hits = sum((np.diff(hits.starts) for hits in sets), np.zeros(len(mean), int))
        touched, deviation = np.flatnonzero(n_hits), np.sqrt(variance)
        table = np.empty((len(touched), mean.shape[1], len(KNOTS)), np.float32)
        total, limits = 2 * counts.sum(), {}
        for slot, row in enumerate(touched.tolist()):
            values = np.concatenate([hits.values(row) for hits in sets], axis=1, dtype=np.float32)
            values.sort()
            if (count := values.shape[1]) not in limits:
                wanted = total * special.ndtr(KNOTS)[:, None] - np.arange(count + 1)
                limits[count] = special.ndtri(np.clip(wanted / max(total - count, 1e-9), 0, 1))
            _merge(values, mean[row], deviation[row], limits[count], table[slot])
        slots = np.full(len(mean), -1)
        slots[touched] = np.arange(len(touched))
        return cls(mean, deviation, slots, table)

    def at(self, z: float | np.ndarray) -> np.ndarray:
        """Return the quantiles at one z, or at one for each value (..., n_rows, n_times)."""
        shape = np.broadcast_shapes(np.shape(z), self.mean.shape)
        return self._convert(np.broadcast_to(np.asarray(z, float), shape), False)

    def z_of(self, values: np.ndarray) -> np.ndarray:
        """Return the z nearest to zero at which values (..., n_rows, n_times) are reached."""
        return self._convert(values, True)

    def reach(self) -> tuple[np.ndarray, np.ndarray]:
        """Return how large each value may be, and its lean from −1 to 1, (n_rows, n_times) each.

        The background's error is left aside, so these are the mean's magnitude and sign unless a
        patch may touch the row.
        """
        reach, lean, rows = np.abs(self.mean), np.sign(self.mean), self.slots >= 0
        spread = KNOTS[_AT_95] * self.deviation[rows]
        low, high = self.table[:, :, -1 - _AT_95] + spread, self.table[:, :, _AT_95] - spread
        reach[rows] = np.maximum(np.abs(low), np.abs(high))
        # A band from zero to one side leans fully.
        lean[rows] = np.clip((low + high) / np.maximum(reach[rows], 1e-300), -1, 1)
        return reach, lean

    def held_reach(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the same, with the reach held at its peak where patches make most of the width.

        Their quantiles leap where the draws that miss a row end. A level that followed the reach
        through time would cross that gap, and give the band steps and spikes.
        """
        (reach, lean), rows = self.reach(), self.slots >= 0
        width = self.table[:, :, _AT_95] - self.table[:, :, -1 - _AT_95]
        own = 2 * KNOTS[_AT_95] * self.deviation[rows]
        share = 1 - np.minimum(own / np.maximum(width, 1e-30), 1)
        reach[rows] = np.maximum(reach[rows], share * reach[rows].max(axis=1, keepdims=True))
        return reach, lean

    def _convert(self, given: np.ndarray, invert: bool) -> np.ndarray:
        converted = np.array(given, float, order="C")
        arrays = np.ascontiguousarray(self.mean), np.ascontiguousarray(self.deviation)
        flat = converted.reshape(-1, *self.mean.shape)
        _convert(flat, *arrays, self.slots, self.table, KNOTS, invert)
        return converted


class _Hits:
    """A value of each row in each of ``count`` draws in which a patch touches it.

    Errors are drawn for the patches and not for the rows, so a row's values do not depend on
    which others are asked for. Each is used with both signs.
    """

    def __init__(self, parts: Parts, deviation: np.ndarray, count: int) -> None:
        amplitudes, weights, rng = parts.amplitudes, parts.weights, np.random.default_rng(0)
        assert amplitudes is not None and weights is not None
        n_draws, rank, _ = amplitudes.means.shape
        kept = np.arange(count) * n_draws // count
        if count != n_draws:
            weights = weights[:, (rank * kept[:, None] + np.arange(rank)).ravel()].sorted_indices()
        rows = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
        first = np.flatnonzero(np.diff(rows * count + weights.indices // rank, prepend=-1))
        entries = weights.data, weights.indices, np.r_[first, weights.nnz]
        hits = sparse.csr_array(entries, shape=(len(first), count * rank))
        draws = weights.indices[first] // rank
        gains = np.exp(parts.gain * even_normals(count, rng))[draws, None]
        white = rng.standard_normal((count, *amplitudes.roots.shape[1:3], 1))
        errors = (amplitudes.roots[kept] @ white)[..., 0].swapaxes(1, 2)
        signal, error = (
            gains * (hits @ each.reshape(count * rank, -1))
            for each in (amplitudes.means[kept], errors)
        )
        self.starts = np.searchsorted(rows[first], np.arange(weights.shape[0] + 1))
        signal, error = (
            np.c_[signal, np.ones(len(first))],
            np.c_[error, even_normals(count, rng)[draws]],
        )
        both = np.hstack([signal, error, signal, -error]).reshape(
            -1, signal.shape[1] + error.shape[1]
        )
        # Two columns are the background's mean and SD, of the row at hand.
        courses = np.c_[
            amplitudes.courses.T, deviation[0], np.sqrt(amplitudes.profiles.T), deviation[0]
        ]
        self._factors, self._courses, self._at = both.T, courses, [len(amplitudes.courses), -1]
        self._background = np.stack([parts.mean, deviation], axis=2)

    def values(self, row: int) -> np.ndarray:
        """Return a row's values, shape (n_times, 2 * n_hits)."""
        own = slice(self.starts[row], self.starts[row + 1])
        self._courses[:, self._at] = self._background[row]
        return self._courses @ self._factors[:, 2 * own.start : 2 * own.stop]


@compiled()
def _merge(
    values: np.ndarray, mean: np.ndarray, deviation: np.ndarray, limits: np.ndarray, out: np.ndarray
) -> None:
    """Find the quantiles (n_times, n_knots) of sorted values (n_times, n) mixed with a Gaussian.

    With i of the values below it, a quantile must lie above the Gaussian's z ``limits[knot, i]``.
    That falls with i and the values rise, so the quantile is where the two cross.
    """
    for t in range(len(values)):
        scale = max(deviation[t], 1e-300)
        for knot in range(len(limits)):
            low, high = 0, values.shape[1]
            while low < high:
                i = (low + high) // 2
                if values[t, i] < mean[t] + scale * limits[knot, i + 1]:
                    low = i + 1
                else:
                    high = i
            quantile = mean[t] + scale * limits[knot, low]
            out[t, knot] = min(quantile, values[t, low]) if low < values.shape[1] else quantile


@compiled(error_model="numpy")
def _convert(
    values: np.ndarray,
    mean: np.ndarray,
    deviation: np.ndarray,
    slots: np.ndarray,
    table: np.ndarray,
    knots: np.ndarray,
    invert: bool,
) -> None:
    """Turn z (n, n_rows, n_times) into quantiles in place, or with ``invert`` the other way."""
    middle = len(knots) // 2
    for i in range(len(values)):
        for row, slot in enumerate(slots):
            for t in range(values.shape[2]):
                x = values[i, row, t]
                if slot < 0 and invert:
                    x -= mean[row, t]
                    values[i, row, t] = x / deviation[row, t] if x else 0.0
                    continue
                if slot < 0:
                    values[i, row, t] = mean[row, t] + x * deviation[row, t]
                    continue
                step, near = (1 if x > (table[slot, t, middle] if invert else 0) else -1), middle
                while 0 < near < 2 * middle:
                    beyond = table[slot, t, near + step] if invert else knots[near + step]
                    if step * (beyond - x) >= 0:
                        break
                    near += step
                far = near + step if 0 < near < 2 * middle else middle
                z, dz = knots[near], knots[far] - knots[near]
                q, dq = table[slot, t, near], float(table[slot, t, far]) - table[slot, t, near]
                if invert:
                    values[i, row, t] = z + (x - q) * dz / dq if x != q else z
                else:
                    values[i, row, t] = q + (x - z) * dq / dz
