"""A posterior together with what calibrates it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from .._utils.lazy import Lazy
from .._utils.parallel import one_thread
from ..adapters.space import Space
from ..calibration.record import Calibration
from ..core.posterior.combined import GroupMean, View
from ..core.posterior.marginals import Marginals
from ..core.posterior.sources import Source
from ..core.posterior.widths import z_of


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
    """

    view: View
    origin: Space
    calibration: Lazy[Calibration | None]
    snr: float
    sources: list[Source] | None = None
    averaged: bool = False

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

    def describe(self) -> str:
        """Say what the intervals rest on, without running a calibration."""
        if isinstance(self.view.base, GroupMean):
            return f"Student's intervals over {len(self.view.base.subjects)} subjects"
        if not self.calibration.is_known:
            return "intervals calibrated on first use"
        return "raw intervals" if self.calibration() is None else "calibrated intervals"

    @cached_property
    def marginals(self) -> Marginals:
        """The marginals before the view's factor and offset."""
        with one_thread():
            return self.view.marginals()

    def mean(self) -> np.ndarray:
        """Return the mean, shape (n_rows, n_times)."""
        return self.view.factor * self.marginals.mean + self.view.offset

    def variance(self) -> np.ndarray:
        """Return the model's variance, shape (n_rows, n_times)."""
        variance = self.marginals.variance()
        variance *= self.view.factor**2
        return variance

    def interval(self, level: float, calibrated: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds, each of shape (n_rows, n_times)."""
        view, marginals = self.view, self.marginals
        z: float | np.ndarray = z_of(level)
        calibration = self.calibration() if calibrated else None
        if isinstance(view.base, GroupMean):
            z = float(special.stdtrit(len(view.base.subjects) - 1, 0.5 + level / 2))
        elif calibration is not None:
            marginals, scales, prominence = self._strata
            z = calibration.maps.interval_z(level, self.averaged, self.snr, scales, prominence)
        bounds = marginals.interval(z)
        if view.factor != 1 or np.any(view.offset):
            for bound in bounds:
                bound *= view.factor
                bound += view.offset
        return bounds if view.factor >= 0 else (bounds[1], bounds[0])

    @cached_property
    def _strata(self) -> tuple[Marginals, np.ndarray, np.ndarray]:
        """The widened marginals, and the scale and prominence of their uncertain rows.

        Prominence is judged against the whole estimate, so that a value's interval is the
        same whichever other rows and times are asked for.
        """
        view, marginals, calibration = self.view, self.marginals, self.calibration()
        assert calibration is not None
        axes, floors = calibration.maps.axes, calibration.maps.floors
        with one_thread():
            envelope = view.base.envelope()[view.times]
            is_whole = view.rows is None and len(view.times) == view.base.n_times
            whole = marginals.mean if is_whole else view.base.mean()
        if view.rows is None:
            scales = np.zeros(len(whole))
            reference = np.full(len(whole), max(whole.max(), -whole.min()))
        else:
            parcels = self.origin.parcels(axes.parcel_counts, vector=len(whole) > len(self.origin))
            scales, totals = parcels.locate(view.rows)
            peaks = np.log(parcels.peaks(whole))
            reference = totals * np.exp(np.interp(scales, np.arange(len(peaks)), peaks))
        marginals = marginals.widened(floors.relative_error(scales), envelope)
        rows = marginals.uncertain_rows()
        prominence = np.abs(marginals.mean[rows])
        prominence /= np.maximum(reference[rows], 1e-300)[:, None]
        return marginals, scales[rows], prominence
