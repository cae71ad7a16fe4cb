"""The mean of a population, or another coefficient of a regression over its subjects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from .background import Rows, Times
from .combined import View
from .marginals import Marginals
from .quantiles import Quantiles


class Spread(NamedTuple):
    """A group's mean (n_rows, n_times), and its variances from the spread and from own errors.

    An own error has ``1 + surplus`` times that variance if all subjects share it. ``gain`` is the
    SD of a relative error that they do share, which is half the variance of each one's.
    """

    mean: np.ndarray
    between: np.ndarray
    within: np.ndarray
    surplus: float
    gain: float

    def shared(self, widening: float | np.ndarray) -> np.ndarray:
        """Return the variance that a shared bias adds, if own errors are so many times larger.

        Doubt that does not show as differences between subjects is the same in all of them.
        """
        own = self.within + 2 * (self.gain * self.mean) ** 2 / (1 + self.surplus)
        return self.surplus * np.maximum(widening**2 * own - self.between, 0)

    def variance(self, widening: float | np.ndarray | None) -> np.ndarray:
        """Return the whole variance; with no widening, that without shared errors."""
        own = self.between + self.within
        return (
            own if widening is None else own + self.shared(widening) + (self.gain * self.mean) ** 2
        )


@dataclass(frozen=True, eq=False)
class GroupMean:
    """The last coefficient of a regression of the subjects' currents.

    Attributes
    ----------
    subjects : list of View
        On common locations.
    design : ndarray, shape (n_subjects, p)
        One column of ones gives the population's mean.
    gain : float or None
        The SD of a relative error that all subjects share. None leaves every shared error out,
        as files of version 1 do.
    """

    subjects: list[View]
    design: np.ndarray
    gain: float | None

    @property
    def n_times(self) -> int:
        """The number of time samples."""
        return len(self.subjects[0].times)

    @property
    def freedom(self) -> int:
        """The degrees of freedom of Student's intervals."""
        return len(self.design) - self.design.shape[1]

    @cached_property
    def weights(self) -> np.ndarray:
        """The weight of each subject, shape (n_subjects,)."""
        return self._solver[-1]

    def mean(self, rows: Rows = None, times: Times = slice(None)) -> np.ndarray:
        """Return the mean, shape (n_rows, n_times)."""
        return self._coefficients(self.views(rows, times))[-1]

    def marginals(self, rows: Rows = None, times: Times = slice(None)) -> Marginals:
        """Add the spread of the subjects' means to their posterior variances."""
        spread = self.spread(rows, times)
        return Marginals.gaussian(spread.mean, spread.between + spread.within)

    def quantiles(self, rows: Rows, times: Times, unseen: bool) -> Quantiles:
        """Return the same; with ``unseen``, also the errors that the subjects share."""
        spread = self.spread(rows, times)
        return Quantiles.gaussian(spread.mean, spread.variance(1.0 if unseen else None))

    def draws(
        self, rows: Rows, times: Times, unseen: bool, sizes: list[int], rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield batches of joint draws: the subjects' errors, and their residuals mixed."""
        views = self.views(rows, times)
        coefficients, spread = self._coefficients(views), self.spread(rows, times)
        mean, gain = spread.mean, unseen * spread.gain
        # The shared error is shaped like the subjects' own.
        stretch = np.sqrt(1 + unseen * spread.shared(1.0) / np.maximum(spread.within, 1e-300))
        means = [view.mean() for view in views]
        streams = [view.base.draws(view.rows, view.times, False, sizes, rng) for view in views]
        for size in sizes:
            values = mean * (1 + gain * rng.standard_normal((size, 1, 1)))
            for i, (view, own, stream) in enumerate(zip(views, means, streams, strict=True)):
                residual = own - np.tensordot(self.design[i], coefficients, 1)
                values += self._spreads[i] * rng.standard_normal((size, 1, 1)) * residual
                error = view.factor * next(stream) + view.offset - own
                values += self.weights[i] * stretch * error
            yield values

    def envelope(self) -> np.ndarray:
        """Return ones: the spread between subjects follows the activity by itself."""
        return np.ones(self.n_times)

    def summed(self, weights: np.ndarray) -> GroupMean:
        """Return the distribution of a weighted sum over time."""
        return replace(self, subjects=[view.summed(weights) for view in self.subjects])

    @cached_property
    def _solver(self) -> np.ndarray:
        return np.linalg.pinv(self.design)

    @cached_property
    def _spreads(self) -> np.ndarray:
        """The factor on each residual; groups need not vary alike (MacKinnon and White 1985)."""
        return self.weights / np.sqrt(1 - np.sum(self.design * self._solver.T, axis=1))

    def _coefficients(self, views: list[View]) -> np.ndarray:
        terms = zip(self._solver.T, views, strict=True)
        return reduce(np.add, (np.multiply.outer(weights, view.mean()) for weights, view in terms))

    def spread(self, rows: Rows, times: Times) -> Spread:
        """Return the mean with the parts of its variance."""
        views = self.views(rows, times)
        coefficients = self._coefficients(views)
        mean, (between, within) = coefficients[-1], np.zeros_like(coefficients[[0, 0]])
        for i, view in enumerate(views):
            own, variance = view.moments()
            between += (
                self._spreads[i] * (own - np.tensordot(self.design[i], coefficients, 1))
            ) ** 2
            within += self.weights[i] ** 2 * variance
        if self.gain is None:
            return Spread(mean, between, within, 0.0, 0.0)
        # A shared error cancels where the weights do.
        surplus = max(self.weights.sum() ** 2 / np.sum(self.weights**2) - 1, 0)
        return Spread(mean, between, within, surplus, self.gain)

    def views(self, rows: Rows, times: Times) -> list[View]:
        """Return some rows and times of each subject."""
        views = [replace(view, times=view.times[times]) for view in self.subjects]
        return views if rows is None else [view.mapped(rows) for view in views]
