"""Distributions made from others: a linear view, and an average over models."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy import sparse

from .background import Rows, Times
from .joint import Distribution
from .marginals import Marginals
from .quantiles import Quantiles


@dataclass(frozen=True, eq=False)
class View:
    """``factor * rows @ base[:, times] + offset``. The base is shared and never copied."""

    base: Distribution
    rows: Rows
    times: np.ndarray
    factor: float = 1.0
    offset: float | np.ndarray = 0.0  # one value, or (n_rows, 1)

    @classmethod
    def of(cls, base: Distribution) -> Self:
        """View all of a distribution."""
        return cls(base, None, np.arange(base.n_times))

    def mapped(self, rows: sparse.csr_array) -> View:
        """Apply a linear map over space."""
        offset = rows @ np.broadcast_to(self.offset, (rows.shape[1], 1))
        return replace(self, rows=rows if self.rows is None else rows @ self.rows, offset=offset)

    def summed(self, weights: np.ndarray) -> View:
        """Take a weighted sum over the viewed times."""
        spread = np.zeros(self.base.n_times)
        spread[self.times] = weights
        base, offset = self.base.summed(spread), self.offset * float(weights.sum())
        return replace(self, base=base, times=np.zeros(1, int), offset=offset)

    def marginals(self) -> Marginals:
        """Return the marginals before the factor and the offset."""
        return self.base.marginals(self.rows, self.times)

    def mean(self) -> np.ndarray:
        """Return the mean, shape (n_rows, n_times)."""
        return self.factor * self.base.mean(self.rows, self.times) + self.offset

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance, each of shape (n_rows, n_times)."""
        marginals = self.marginals()
        return self.factor * marginals.mean + self.offset, self.factor**2 * marginals.variance()


@dataclass(frozen=True, eq=False)
class ModelAverage:
    """Posteriors of the same outputs under several models, with their probabilities."""

    parts: list[Any]  # of fits
    probabilities: np.ndarray

    @property
    def n_times(self) -> int:
        """The number of time samples."""
        return self.parts[0].n_times

    def mean(self, rows: Rows = None, times: Times = slice(None)) -> np.ndarray:
        """Return the mean, shape (n_rows, n_times)."""
        terms = zip(self.probabilities, self.parts, strict=True)
        return reduce(np.add, (probability * part.mean(rows, times) for probability, part in terms))

    def marginals(self, rows: Rows = None, times: Times = slice(None)) -> Marginals:
        """Return the marginal distributions, the spread between models included."""
        parts = [part.marginals(rows, times) for part in self.parts]
        return Marginals.mixed(parts, self.probabilities)

    def quantiles(self, rows: Rows, times: Times, unseen: bool) -> Quantiles:
        """Return the marginal distributions of the draws."""
        models = [part.parts(rows, times, unseen) for part in self.parts]
        return Quantiles.of_parts(models, self.probabilities)

    def draws(
        self, rows: Rows, times: Times, unseen: bool, sizes: list[int], rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield batches of joint draws, each from a model that is drawn first."""
        counts = rng.multinomial(sizes, self.probabilities)
        streams = [
            part.draws(rows, times, unseen, own[own > 0].tolist(), rng)
            for part, own in zip(self.parts, counts.T, strict=True)
        ]
        for batch in counts:
            yield rng.permutation(np.vstack([next(streams[i]) for i in np.flatnonzero(batch)]))

    def envelope(self) -> np.ndarray:
        """Return the background's power over what its prior expects, shape (n_times,)."""
        return self.probabilities @ [part.envelope() for part in self.parts]

    def summed(self, weights: np.ndarray) -> ModelAverage:
        """Return the distribution of a weighted sum over time."""
        return replace(self, parts=[part.summed(weights) for part in self.parts])
