"""A posterior together with what calibrates it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from .._utils.lazy import Lazy
from .._utils.limits import check_limit
from .._utils.parallel import one_thread
from .._utils.seeds import RandomState, as_seed
from ..adapters.space import Space
from ..calibration.record import Calibration
from ..core.posterior.combined import View
from ..core.posterior.group import GroupMean
from ..core.posterior.levels import LevelMaps, z_of
from ..core.posterior.marginals import Marginals
from ..core.posterior.moment import Moment
from ..core.posterior.parcels import Parcels, cut_parcels, peak
from ..core.posterior.quantiles import Quantiles
from ..core.posterior.sources import Source
from ..core.posterior.width_table import WidthTable

type Bounds = tuple[np.ndarray, np.ndarray]
type Maps = LevelMaps | WidthTable | None

_BATCH_VALUES = 2_000_000  # drawn at once
_MOST_Z = 10.0  # a draw beyond a flat tail has no finite one
_SIMULTANEOUS_DRAWS = 1000  # at least
_MOST_DRAWN_VALUES = 2e10  # some minutes' worth


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Immutable, so copies of an estimate share it.

    Attributes
    ----------
    view : View
        The distribution of the estimate's values, one row a location and component.
    origin : Space
        The locations of the view's base.
    calibration : Lazy
        Gives the calibration, or None for raw intervals.
    snr : float
        Of the fit.
    sources : list of Source, or None
        None without a focal prior.
    averaged : bool
        Whether time was summed over.
    lender : Uncertainty or None
        For a group, its first subject, whose calibration tells how biased such fits are.
    """

    view: View
    origin: Space
    calibration: Lazy[Calibration | None]
    snr: float
    sources: Sequence[Source] | None = None
    averaged: bool = False
    lender: Uncertainty | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Share rather than copy."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Leave the caches behind."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def with_view(self, **changes: Any) -> Uncertainty:
        """Change the view's times, factor or offset."""
        return replace(self, view=replace(self.view, **changes))

    def mapped(self, rows: sparse.sparray, n_components: int = 1) -> Uncertainty:
        """Apply a linear map over locations to each component."""
        expanded = sparse.csr_array(sparse.kron(rows, sparse.eye_array(n_components), "csr"))
        return replace(self, view=self.view.mapped(expanded))

    def summed(self, weights: np.ndarray) -> Uncertainty:
        """Take a weighted sum over time."""
        averaged = self.averaged or np.count_nonzero(weights) > 1
        return replace(self, view=self.view.summed(weights), averaged=bool(averaged))

    @property
    def is_group(self) -> bool:
        """Whether this is a mean, or another coefficient, over subjects."""
        return isinstance(self.view.base, GroupMean)

    def by_subject(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a group's own means and posterior SDs, each (n_subjects, n_rows, n_times)."""
        view = self.view
        assert isinstance(view.base, GroupMean)
        with one_thread():
            moments = [own.moments() for own in view.base.views(view.rows, view.times)]
        means, variances = map(np.array, zip(*moments, strict=True))
        return self._in_view(means), abs(view.factor) * np.sqrt(variances)

    def describe(self) -> str:
        """Say what the intervals rest on, without running a calibration."""
        if isinstance(self.view.base, GroupMean):
            return f"Student's intervals over {len(self.view.base.subjects)} subjects"
        if not self.calibration.is_known:
            return "intervals calibrated on first use"
        return "raw intervals" if self.calibration() is None else "calibrated intervals"

    def maps(self, calibrated: bool) -> Maps:
        """Return the calibration's maps, if they are wanted and there are any."""
        calibration = self.calibration() if calibrated else None
        return None if calibration is None else calibration.maps

    @cached_property
    def marginals(self) -> Marginals:
        """The marginals before the view's factor and offset."""
        with one_thread():
            return self.view.marginals()

    def mean(self) -> np.ndarray:
        """Return the mean, shape (n_rows, n_times)."""
        return self.view.factor * self._mean + self.view.offset

    def variance(self) -> np.ndarray:
        """Return the model's variance, shape (n_rows, n_times)."""
        variance = self.marginals.variance()
        variance *= self.view.factor**2
        return variance

    def interval(self, level: float, calibrated: bool, simultaneous: bool = False) -> Bounds:
        """Return the lower and upper bounds, each of shape (n_rows, n_times)."""
        z, wide = z_of(level), self._is_wide(calibrated)
        with one_thread():
            if simultaneous:  # spans and plots ask for the same band
                band = self._once(("band", level, wide), partial(self._band, level, wide))
                lower, upper = (bound.copy() for bound in band)
            else:
                lower, upper = self._bounds(z, wide)
            lower = self._in_view(np.minimum(lower, self._mean, out=lower))
            upper = self._in_view(np.maximum(upper, self._mean, out=upper))
        return (lower, upper) if self.view.factor >= 0 else (upper, lower)

    def draws(
        self, count: int, calibrated: bool, random_state: RandomState
    ) -> Iterator[np.ndarray]:
        """Check the request, then yield joint draws in batches (n, n_rows, n_times)."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"n_draws must be a positive integer, got {count!r}.")
        check_limit("draws", int(count))
        wide, seed = self._is_wide(calibrated), as_seed(random_state)
        if not wide and not self.is_group:
            return map(self._in_view, self._batches(int(count), False, seed))
        with one_thread():
            own, wanted = self._quantiles(wide), self._calibrated(wide)
        # Each value keeps its rank, so the draws stay joint and agree with the intervals.
        batches = self._batches(int(count), wide, seed)
        return (
            self._in_view(wanted.at(own.z_of(batch).clip(-_MOST_Z, _MOST_Z))) for batch in batches
        )

    def all_draws(self, count: int, calibrated: bool, random_state: RandomState) -> np.ndarray:
        """Return joint draws, shape (count, n_rows, n_times)."""
        batches, start = self.draws(count, calibrated, random_state), 0
        check_limit("output values (sources × samples)", count * self._mean.size)
        values = np.empty((count, *self._mean.shape))
        for batch in batches:
            values[start : (start := start + len(batch))] = batch
        return values

    def _is_wide(self, calibrated: bool) -> bool:
        """Tell whether unseen errors count: with a calibration, and always for a group."""
        return calibrated and (self.is_group or self.maps(calibrated) is not None)

    def _batches(self, count: int, unseen: bool, seed: int) -> Iterator[np.ndarray]:
        size, view = max(1, _BATCH_VALUES // self._mean.size), self.view
        sizes = np.diff(np.r_[0:count:size, count]).tolist()
        stream = view.base.draws(view.rows, view.times, unseen, sizes, np.random.default_rng(seed))
        for _ in sizes:
            with one_thread():
                batch = next(stream)
            yield batch

    def _band(self, level: float, wide: bool) -> Bounds:
        """Return bounds that hold whole draws; each row and side fails as often (Beran 1988)."""
        own, wanted = self._quantiles(wide), self._calibrated(wide)
        count = max(_SIMULTANEOUS_DRAWS, int(np.ceil(2 * len(own.mean) / (1 - level))))
        if count * own.mean.size > _MOST_DRAWN_VALUES:
            raise ValueError(
                f"A simultaneous band at {level} over {own.mean.size:,} values needs too many "
                "draws. Ask for fewer labels, a shorter window or a lower level."
            )
        batches = map(own.z_of, self._batches(count, wide, 0))
        reached = np.vstack([np.hstack([-z.min(axis=2), z.max(axis=2)]) for z in batches])
        order = np.argsort(-reached, axis=0)
        # A new draw passes the k-th largest about as often as one of these is among the k largest.
        best_ranks = np.sort(np.argsort(order, axis=0).min(axis=1))
        kth = max(best_ranks[int((1 - level) * count)] - 1, 0)
        limits = np.maximum(np.take_along_axis(reached, order[[kth]], axis=0)[0], z_of(level))
        below, above = np.minimum(limits, _MOST_Z).reshape(2, -1, 1)
        # Sixty simulations cannot show that a posterior is too wide so far out.
        lower = np.minimum(own.at(-below), wanted.at(-below))
        return lower, np.maximum(own.at(above), wanted.at(above))

    def _calibrated(self, wide: bool) -> Quantiles:
        bounds = partial(self._bounds, wide=wide)
        return self._once(("calibrated", wide), partial(Quantiles.of_bounds, bounds))

    def _once[T](self, key: tuple, compute: Callable[[], T]) -> T:
        known: dict[tuple, T] = vars(self).setdefault("_known", {})
        if key not in known:
            known[key] = compute()
        return known[key]

    def _in_view(self, values: np.ndarray) -> np.ndarray:
        """Apply the view's factor and offset, in place."""
        if self.view.factor != 1 or np.any(self.view.offset):
            values *= self.view.factor
            values += self.view.offset
        return values

    def _bounds(self, z: float, wide: bool) -> Bounds:
        """Return the quantiles that achieve a nominal z."""
        base, maps = self.view.base, self.maps(wide)
        below: float | np.ndarray = z
        above: float | np.ndarray = z
        if isinstance(base, GroupMean):
            t, mean = -special.stdtrit(base.freedom, special.ndtr(-min(z, 8.0))), self._mean
            low, high = self._group_deviations if wide else [self._quantiles(False).deviation] * 2
            return mean - t * low, mean + t * high
        if isinstance(base, Moment):
            if isinstance(maps, LevelMaps):
                below, above = maps.moment_z(z, self._reach[1])
        elif isinstance(maps, LevelMaps):
            (scales, peaks), (reach, lean) = self._scales, self._reach
            prominence = reach / np.maximum(peaks, 1e-300)[:, None]
            below, above = maps.interval_z(z, self.averaged, scales, prominence, lean)
        elif isinstance(maps, WidthTable):
            marginals, scales, prominence = self._floored
            widths = maps.interval_z(z, self.averaged, self.snr, scales, prominence)
            return marginals.interval(widths)
        else:
            return self.marginals.interval(z)
        quantiles = self._quantiles(wide)
        return quantiles.at(-below), quantiles.at(above)

    @cached_property
    def _mean(self) -> np.ndarray:
        with one_thread():
            return self.view.base.mean(self.view.rows, self.view.times)

    def _quantiles(self, unseen: bool) -> Quantiles:
        view = self.view
        return self._once(
            ("quantiles", unseen), partial(view.base.quantiles, view.rows, view.times, unseen)
        )

    @cached_property
    def _scales(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale of each row, and the peak of such rows.

        That is the whole estimate's, so that a value's interval is the same whichever other rows
        and times are asked for.
        """
        view, origin, maps = self.view, self.origin, self.maps(True)
        assert maps is not None and origin.positions is not None
        is_whole = view.rows is None and len(view.times) == view.base.n_times
        whole = self._mean if is_whole else view.base.mean()
        if view.rows is None:
            return np.zeros(len(whole)), np.full(len(whole), peak(whole))
        if isinstance(maps, LevelMaps):
            owners = maps.parcels
        else:
            owners = cut_parcels(tuple(maps.parcel_counts), origin.positions)
        parcels = Parcels.of(owners, None if len(whole) > len(origin) else origin.normals)
        return parcels.locate(view.rows, whole)

    @cached_property
    def _reach(self) -> tuple[np.ndarray, np.ndarray]:
        """How large each value may be, judged over all of the base's times, and its lean."""
        view, own = self.view, self._quantiles(True)
        reach, lean = own.held_reach()
        if len(own.table) and len(view.times) < view.base.n_times:
            whole = view.base.quantiles(view.rows, slice(None), True)
            reach = whole.held_reach()[0][:, view.times]
        return reach, lean

    @cached_property
    def _group_deviations(self) -> list[np.ndarray]:
        """The SD below and above a group's mean, with the bias of a calibrated subject's fit."""
        view, lender, z = self.view, self.lender, z_of(0.95)
        assert isinstance(view.base, GroupMean)
        spread, levels = view.base.spread(view.rows, view.times), (np.array(z), np.array(z))
        if lender and spread.surplus and isinstance(maps := lender.maps(True), LevelMaps):
            scales, peaks = replace(lender, view=view.base.views(view.rows, view.times)[0])._scales
            # The group's peak is to its rows as the subject's is to its own.
            own = view.base.subjects[0]
            peaks = peaks * peak(view.base.mean()) / peak(own.base.mean(own.rows))
            prominence = np.abs(spread.mean) / np.maximum(peaks, 1e-300)[:, None]
            levels = maps.interval_z(z, self.averaged, scales, prominence, np.sign(spread.mean))
        return [np.sqrt(spread.variance(np.maximum(level / z, 1))) for level in levels]

    @cached_property
    def _floored(self) -> tuple[Marginals, np.ndarray, np.ndarray]:
        """For a width table: the marginals with its floors, and the strata of uncertain rows."""
        (scales, peaks), table = self._scales, self.maps(True)
        assert isinstance(table, WidthTable)
        envelope = self.view.base.envelope()[self.view.times]
        marginals = self.marginals.widened(table.relative_error(scales), envelope)
        rows = marginals.uncertain_rows()
        prominence = np.abs(marginals.mean[rows]) / np.maximum(peaks[rows], 1e-300)[:, None]
        return marginals, scales[rows], prominence
