"""What people report of time courses, each with its interval."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._utils.seeds import RandomState
from ..adapters.evoked import time_window
from ..core.posterior.levels import z_of
from .uncertainty import Bounds, Uncertainty

if TYPE_CHECKING:
    from pandas import DataFrame

_SIGNS = {"abs": np.abs, "pos": np.positive, "neg": np.negative}
_N_DRAWS = 1000  # behind the interval of a peak, unless its level needs more
_SPAN_COLUMNS = dict(name=str, tmin=float, tmax=float, sign=int, peak_time=float, peak=float)


class Interval(NamedTuple):
    """A quantity with its credible interval.

    Attributes
    ----------
    estimate, lower, upper : float or ndarray
        In SI units, with one value a label where there are labels. The bounds hold the estimate.
    """

    estimate: Any
    lower: Any
    upper: Any


def summarize(values: np.ndarray, level: float, estimate: Any = None) -> Interval:
    """Summarise draws (n_draws, ...); by default the estimate is their median."""
    z_of(level)
    # Drawn values, not some between: a latency or an index may take only a few.
    lower = np.quantile(values, (1 - level) / 2, axis=0, method="lower")
    upper = np.quantile(values, (1 + level) / 2, axis=0, method="higher")
    estimate = np.median(values, axis=0) if estimate is None else estimate
    parts = estimate, np.minimum(lower, estimate), np.maximum(upper, estimate)
    return Interval(*(x if np.ndim(x) else float(x) for x in parts))


def draws_needed(level: float) -> int:
    """Return the fewest draws whose range holds a further one with probability ``level``."""
    z_of(level)
    return int(np.ceil(2 / (1 - level) - 1 - 1e-6))


def check_draws(n_draws: int, level: float) -> None:
    """Refuse draws too few for a level, whose interval would be too narrow."""
    needed = draws_needed(level)
    if isinstance(n_draws, int | np.integer) and n_draws < needed:
        raise ValueError(f"A level of {level} needs n_draws of {needed:,} or more, got {n_draws}.")


def clear_runs(lower: np.ndarray, upper: np.ndarray) -> Iterator[tuple[int, np.ndarray, int]]:
    """Yield the row, samples and sign of each run in which a band (n_rows, n_times) is off zero."""
    for row, signs in enumerate(1 * (lower > 0) - (upper < 0)):
        for run in np.split(np.arange(len(signs)), np.flatnonzero(np.diff(signs)) + 1):
            if signs[run[0]]:
                yield row, run, int(signs[run[0]])


class UncertainCourses:
    """Bands, draws and claims for time courses in A·m, whose last axis is ``times``."""

    times: np.ndarray
    _uncertainty: Uncertainty

    @property
    def _courses(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def _row_names(self) -> list[str]:
        raise NotImplementedError

    @property
    def _mean(self) -> np.ndarray:
        """The courses as the draws have them, even if a user has rescaled the public array."""
        return self._uncertainty.mean().reshape(self._courses.shape)

    def credible_interval(
        self, level: float = 0.95, *, calibrated: bool = True, simultaneous: bool = False
    ) -> Bounds:
        """Return a band around the time courses.

        Parameters
        ----------
        level : float
            Between 0 and 1.
        calibrated : bool
            If False, return the model's own intervals.
        simultaneous : bool
            If False, each value is held with probability ``level``. If True, all of them are at
            once: over the whole window, and over all the labels that were asked for.

        Returns
        -------
        lower, upper : ndarray
            Shaped like the time courses, in A·m.
        """
        lower, upper = self._uncertainty.interval(level, calibrated, simultaneous)
        return lower.reshape(self._courses.shape), upper.reshape(self._courses.shape)

    def draws(
        self, n_draws: int = 1000, *, calibrated: bool = True, random_state: RandomState = 0
    ) -> np.ndarray:
        """Draw time courses that could be the true ones, jointly over labels and times.

        Parameters
        ----------
        n_draws : int
            How many.
        calibrated : bool
            If False, draw from the model's own posterior.
        random_state : int, generator or None
            Seeds the draws.

        Returns
        -------
        ndarray, shape (n_draws, ..., n_times)
            In A·m. Their quantiles are the bounds of :meth:`credible_interval`.
        """
        values = self._uncertainty.all_draws(n_draws, calibrated, random_state)
        return values.reshape(n_draws, *self._courses.shape)

    def interval_of(
        self,
        function: Callable[[np.ndarray], Any],
        level: float = 0.95,
        *,
        n_draws: int = 1000,
        random_state: RandomState = 0,
    ) -> Interval:
        """Return any function of the time courses, with its interval.

        Parameters
        ----------
        function : callable
            Takes one draw, shaped like the time courses, and returns a number or an array.
        level : float
            Between 0 and 1.
        n_draws, random_state
            As in :meth:`draws`.

        Returns
        -------
        Interval
            The estimate is the median over the draws.
        """
        check_draws(n_draws, level)
        batches, shape = self._uncertainty.draws(n_draws, True, random_state), self._courses.shape
        values = [function(draw.reshape(shape)) for batch in batches for draw in batch]
        return summarize(np.array(values, float), level)

    def peak_latency(
        self,
        level: float = 0.95,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        mode: str = "abs",
    ) -> Interval:
        """Return the time at which each course peaks.

        Parameters
        ----------
        level : float
            Between 0 and 1.
        tmin, tmax : float, optional
            Where to look, in seconds. Name a window if a course has several peaks of like size.
        mode : {"abs", "pos", "neg"}
            The largest magnitude, positive value or negative value. A vector has only the first.

        Returns
        -------
        Interval
            In seconds. The estimate is the peak of the posterior mean. A course that is zero
            throughout, such as an empty label's, has NaN.
        """
        window, sizes = self._sizes(tmin, tmax, mode)
        times, is_flat = self.times[window], ~sizes(self._mean).any(axis=-1)
        return self._with_interval(
            lambda x: np.where(is_flat, np.nan, times[sizes(x).argmax(axis=-1)]), level
        )

    def peak_amplitude(
        self,
        level: float = 0.95,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        mode: str = "abs",
    ) -> Interval:
        """Return the size of each course's peak, wherever in the window it lies.

        Parameters
        ----------
        level, tmin, tmax, mode
            As in :meth:`peak_latency`.

        Returns
        -------
        Interval
            In A·m. The estimate is that of the posterior mean. A magnitude is never zero, so use
            :meth:`spans` to ask whether there is any current.
        """
        sizes, sign = self._sizes(tmin, tmax, mode)[1], -1 if mode == "neg" else 1
        return self._with_interval(lambda x: sign * sizes(x).max(axis=-1), level)

    def spans(self, level: float = 0.95, *, calibrated: bool = True) -> DataFrame:
        """Tabulate the spans in which the simultaneous band excludes zero.

        Parameters
        ----------
        level : float
            The probability that no span has the wrong sign, or is truly zero, at any time.
        calibrated : bool
            If False, use the model's own band.

        Returns
        -------
        pandas.DataFrame
            One row a span: its ``name``, ``tmin`` and ``tmax`` in seconds, its ``sign``, and the
            ``peak_time`` (s) and ``peak`` (A·m) of the mean within it.
        """
        from pandas import DataFrame

        names, times, means, rows = self._row_names, self.times, self._uncertainty.mean(), []
        for row, run, sign in clear_runs(*self._uncertainty.interval(level, calibrated, True)):
            at = run[np.abs(means[row, run]).argmax()]
            rows.append((names[row], *times[run[[0, -1]]], sign, times[at], means[row, at]))
        # An empty table has the same types, so that those of many subjects concatenate.
        return DataFrame(rows, columns=list(_SPAN_COLUMNS)).astype(_SPAN_COLUMNS)

    def _window(self, tmin: float | None, tmax: float | None) -> slice:
        if len(self.times) > 1:
            return time_window(self.times, 1 / (self.times[1] - self.times[0]), tmin, tmax)
        # A lone sample has no step to round by, so a microsecond serves.
        return time_window(self.times, 1e6, tmin, tmax)

    def _sizes(
        self, tmin: float | None, tmax: float | None, mode: str
    ) -> tuple[slice, Callable[[np.ndarray], np.ndarray]]:
        """Return a window, and what gives the size of time courses within it."""
        window, is_vector = self._window(tmin, tmax), self._courses.ndim == 3
        if mode not in (modes := ["abs"] if is_vector else list(_SIGNS)):
            raise ValueError(f"mode must be one of {modes} for these courses, got {mode!r}.")
        if is_vector:
            return window, lambda x: np.linalg.norm(x[..., window], axis=-2)
        return window, lambda x: _SIGNS[mode](x[..., window])

    def _with_interval(self, function: Callable[[np.ndarray], Any], level: float) -> Interval:
        """Apply a function of (..., n_times) to the mean, and to batches of draws."""
        count = max(_N_DRAWS, 5 * draws_needed(level))
        batches, shape = self._uncertainty.draws(count, True, 0), self._courses.shape
        values = np.concatenate([function(batch.reshape(-1, *shape)) for batch in batches])
        return summarize(values, level, function(self._mean))
