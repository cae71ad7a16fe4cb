"""Estimates of power, and of ratios of power."""

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import mne
import numpy as np
from scipy import sparse

from .._io.targets import PathLike
from .._utils.seeds import RandomState
from .._utils.summaries import Summarized, counted
from ..adapters.space import PlainEstimate, Space
from ..core.posterior.levels import z_of
from .base import ready_morph, save_with
from .carrying import accept_as_operand, data_checksum
from .labels import label_weights
from .power_labels import LabelPower, PowerRegion, some_draws
from .power_state import PowerDraws, PowerFit, PowerState, StoredPower, pack_power
from .regions import place_of

if TYPE_CHECKING:
    from pandas import DataFrame


class PowerEstimate(Summarized):
    """The power of the sources in a band, or a ratio of two, from :meth:`InverseModel.band_power`.

    It is also MNE's scalar estimate for its source space, with one sample. ``data`` is the
    expected mean square current in (A·m)², summed over the components of a vector model. For a
    ratio, it is that of the power around each location, with half the weight at about 1 cm.
    """

    plain_class: Any
    data: np.ndarray
    vertices: list[np.ndarray]
    times: np.ndarray
    tmin: float
    tstep: float
    subject: str | None
    _attached: StoredPower | None = None

    @property
    def has_uncertainty(self) -> bool:
        """Whether the posterior still describes the data."""
        return self._attached is not None and self._attached.checksum == data_checksum(self.data)

    @property
    def is_ratio(self) -> bool:
        """Whether the values are ratios."""
        return self._attached is not None and self._attached.state.draws.is_ratio

    @property
    def fit(self) -> PowerFit:
        """The diagnostics, and for a ratio the Bayes factor."""
        if self._attached is None:
            raise AttributeError("This estimate is not the result of a fit, so it has no report.")
        return self._attached.state.fit

    def to_mne(self) -> PlainEstimate:
        """Return a copy of the values as a plain MNE estimate."""
        return self._plain(self.data.copy())

    def credible_interval(
        self, level: float = 0.95, *, calibrated: bool = True
    ) -> tuple[PlainEstimate, PlainEstimate]:
        """Return the bounds that hold each value with probability ``level``.

        Parameters
        ----------
        level : float
            Between 0 and 1. Intervals are nested across levels, and hold the estimate.
        calibrated : bool
            If False, leave out the head model's error.

        Returns
        -------
        lower, upper : source estimate
            Plain MNE estimates, in the unit of ``data``.
        """
        lower, upper = self._state().shown.interval(level, calibrated)
        return self._plain(lower), self._plain(upper)

    def draws(
        self, n_draws: int = 20, *, calibrated: bool = True, random_state: RandomState = 0
    ) -> Iterator[PlainEstimate]:
        """Yield maps that could be the true one.

        Parameters
        ----------
        n_draws, calibrated, random_state
            As in :meth:`LabelPower.draws`.

        Returns
        -------
        iterator of source estimates
            Plain MNE estimates.
        """
        values = self._state().shown.values(calibrated)
        chosen = some_draws(np.arange(len(values)), n_draws, random_state)
        return (self._plain(values[at].copy()) for at in chosen)

    def credible_regions(
        self, level: float = 0.95, *, calibrated: bool = True
    ) -> list[PowerRegion]:
        """Return a region for the centre of each source that stands out of the ongoing activity.

        Parameters
        ----------
        level : float
            The probability that a region holds its source's centre, if the source exists.
        calibrated : bool
            If False, leave out the head model's error.

        Returns
        -------
        list of PowerRegion
            Strongest first, unlikely ones included. A ratio has the sources of its conditions;
            whether one of them changes is for its interval to say.
        """
        state, width, regions = self._state(), z_of(level), []
        if state.sources is None or state.of_sources is None:
            raise ValueError(
                "Regions need one subject's fit with a focal prior: pass priors=None, or add "
                '"focal" to them.'
            )
        if state.rows is not None:
            raise ValueError("Ask for regions before morph or in_label; region.to_label() morphs.")
        for number, source in enumerate(state.sources):
            own, wide = state.of_sources.own[..., number], state.of_sources.wide[..., number]
            draws = PowerDraws(own[:, own[0] > 0], wide[:, own[0] > 0])
            place = place_of(source, state.origin, calibrated * state.blur, width)[1]
            value = float(draws.estimate())
            regions.append(
                PowerRegion(source.probability, level, value=value, _draws=draws, **place)
            )
        return regions

    def source_table(self, level: float = 0.95) -> "DataFrame":  # noqa: UP037
        """Tabulate the sources, strongest first.

        Parameters
        ----------
        level : float
            Of the regions and the intervals.

        Returns
        -------
        pandas.DataFrame
            With each one's ``probability``; the ``x``, ``y``, ``z`` and ``radius`` of its region,
            in metres and the MRI frame; and its ``value`` between ``lower`` and ``upper``.
        """
        from pandas import DataFrame

        rows = [
            (r.probability, *r.peak_position, r.radius, r.value, *r.credible_interval(level))
            for r in self.credible_regions(level)
        ]
        columns = "probability", "x", "y", "z", "radius", "value", "lower", "upper"
        return DataFrame(rows, columns=columns, dtype=float)

    def label_time_course(
        self, labels: Any, mode: str = "auto", *, allow_empty: bool = False
    ) -> LabelPower:
        """Average the power in labels, with the uncertainty of those averages.

        Parameters
        ----------
        labels : mne.Label, list of mne.Label, or dict
            A dict maps names to labels or to masks of shape (n_locations,).
        mode : {"auto", "mean"}
            Power has no sign to flip, so both are the mean.
        allow_empty : bool
            Whether a label with no source gives zero, or a ratio of one, rather than an error.

        Returns
        -------
        LabelPower
            With one sample. A ratio is that of the label's power in the two conditions.
        """
        if mode not in ("auto", "mean"):
            raise ValueError(f'Power has no sign: mode must be "auto" or "mean", got {mode!r}.')
        state = self._state()
        names, weights = label_weights(labels, state.space, "mean", allow_empty, None)
        means = state.draws.mapped(state.moved(weights, state.space).rows)
        draws = PowerDraws(means.own[..., None], means.wide[..., None], means.geometric)
        return LabelPower(names, draws.estimate(), None, self.times.copy(), draws)

    def morph(self, source_morph: mne.SourceMorph) -> PowerEstimate:
        """Morph the estimate and its uncertainty.

        Parameters
        ----------
        source_morph : mne.SourceMorph
            From ``mne.compute_source_morph(fwd["src"], ...)``.

        Returns
        -------
        PowerEstimate
            A new one, on the other subject.
        """
        state = self._state()
        morph, rows = ready_morph(source_morph, state.space)
        target = Space(copy.deepcopy(morph.vertices_to), state.space.n_surfaces, morph.subject_to)
        return make_power(state.moved(abs(rows), target), self.tmin, self.tstep)

    def save(
        self,
        fname: PathLike,
        ftype: str = "auto",
        *,
        overwrite: bool = False,
        verbose: bool | str | int | None = None,
    ) -> None:
        """Write the estimate and its draws to one file, for :func:`read_source_estimate`.

        Parameters
        ----------
        fname, ftype, overwrite, verbose
            As in :meth:`SourceEstimate.save`.
        """
        plain, stored = self._plain(self.data), self._attached
        if stored is None or not self.has_uncertainty:
            plain.save(fname, "h5" if ftype == "auto" else ftype, overwrite=overwrite)
        else:
            save_with(lambda: pack_power(stored), plain, fname, ftype, overwrite, verbose)

    def _like(self, other: Any) -> Self:
        cls: Any = type(self)
        return cls(other.data, other.vertices, other.tmin, other.tstep, other.subject)

    def _attach(self, state: PowerState) -> Self:
        self._attached = StoredPower(state, data_checksum(self.data))
        return self

    def _state(self) -> PowerState:
        if self._attached is None or not self.has_uncertainty:
            raise RuntimeError(
                "This estimate has no uncertainty: its data were changed. It is kept by copy, "
                "in_label and morph. For a ratio, use model.band_power({...}).contrast(...)."
            )
        return self._attached.state

    def _plain(self, values: np.ndarray) -> PlainEstimate:
        vertices = [numbers.copy() for numbers in self.vertices]
        return self.plain_class(
            values.reshape(-1, 1), vertices, self.tmin, self.tstep, self.subject
        )

    def _summary(self) -> dict[str, str]:
        whose = f" of {self.subject}" if self.subject else ""
        summary = {"Sources": counted(len(self.data), "location") + whose}
        if not self.has_uncertainty:
            return summary | {"Uncertainty": "no uncertainty"}
        values = f"peak {1e18 * self.data.max():.3g} (nA·m)²"
        if self.is_ratio:
            values = f"ratios from {self.data.min():.3g} to {self.data.max():.3g}"
        return summary | {"Band": self.fit.band, "Values": values}


class _InLabel(PowerEstimate):
    def in_label(self, label: Any, *args: Any, **kwargs: Any) -> Any:
        """Restrict the estimate and its uncertainty to a label; the arguments are MNE's."""
        part = super().in_label(label, *args, **kwargs)  # type: ignore[misc]
        if not self.has_uncertainty:
            return part
        space = self._state().space
        kept = space.find(part.vertices)
        rows = sparse.eye_array(len(space), format="csr")[kept]
        return part._attach(self._state().moved(rows, space.subset(kept)))


class SurfacePowerEstimate(_InLabel, mne.SourceEstimate):
    """Power on the cortex."""

    plain_class = mne.SourceEstimate


class VolPowerEstimate(_InLabel, mne.VolSourceEstimate):
    """Power in a volume or discrete source space."""

    plain_class = mne.VolSourceEstimate


class MixedPowerEstimate(PowerEstimate, mne.MixedSourceEstimate):
    """Power in a mixed source space."""

    plain_class = mne.MixedSourceEstimate


POWER_CLASSES: dict[str, Any] = {
    "surface": SurfacePowerEstimate,
    "volume": VolPowerEstimate,
    "mixed": MixedPowerEstimate,
}
for _class in POWER_CLASSES.values():
    accept_as_operand(_class.plain_class)


def make_power(state: PowerState, tmin: float, tstep: float) -> PowerEstimate:
    """Wrap a posterior in the right class."""
    space, values = state.space, state.shown.estimate()[:, None]
    vertices = [numbers.copy() for numbers in space.vertices]
    return POWER_CLASSES[space.kind](values, vertices, tmin, tstep, space.subject)._attach(state)
