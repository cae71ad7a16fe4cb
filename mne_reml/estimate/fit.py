"""What a fit found, beside the currents."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import mne
import numpy as np

from .._utils.lazy import Lazy
from .._utils.logs import log_level
from .._utils.parallel import one_thread
from .._utils.summaries import counted, html_table
from .meanings import meaning

_COLUMNS = ("Component", "Weight", "Share", "Stands for")


@dataclass(frozen=True, eq=False)
class SensorFit:
    """The projected data and the field of the estimate, each (n_channels, n_times)."""

    info: mne.Info
    order: list[str]  # of the channels in the recording
    sfreq: float
    tmin: float
    nave: float
    data: np.ndarray
    predicted: np.ndarray

    def __post_init__(self) -> None:
        self.data.flags.writeable = self.predicted.flags.writeable = False  # copies share them


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The report of one fit, found at ``stc.fit``.

    Attributes
    ----------
    weights : dict of float
        The variance of each component. For noise, 1 is the given covariance over ``nave``.
        For a prior, it is the largest prior variance of a source, in (A·m)² and averaged over the
        window. ``"focal"``, which is integrated over, reports the mean square of its patches'
        total current. ``"diffuse"`` is the background that is always there.
    weight_errors : dict of float
        Standard errors of the fitted weights.
    shares : dict of float
        The share of the whitened sensor variance that each component accounts for.
    converged : bool
        Whether ReML reached its maximum and, with a focal prior, the chains agree.
    explained_variance : float
        The share, from 0 to 1, of the whitened data's power that the estimate's field has.
    n_sources : ndarray, shape (max_sources + 1,), or None
        With a focal prior, the posterior probability of 0, 1, 2, ... sources.
    hint_trust : dict of float
        The share of the focal prior that each hint has after seeing the data.
    n_samples : int
        How many independent samples the window is worth.
    rank : int
        The number of whitened sensor dimensions.
    nave : float
        The number of trials that the noise covariance was divided by.
    lambda2 : float
        Noise power over source power at the sensors: the equivalent of MNE's ``lambda2``.
    baseline_power : float or None
        The baseline's variance over what the covariance and ``nave`` predict: near 1 if they
        suit the data. None without a baseline or a covariance.
    field_error : float or None
        With a focal prior, how wrong the forward model's fields were found to be: the error at a
        typical channel over the signal there. With MEG and EEG, the larger of the two.
    unexplained : float or None
        The share, from 0 to 1, of the response's whitened power that the estimate's field leaves,
        once the noise is allowed for. None for the stationary model.
    bad_channels : list of str
        The channels that disagreed with the rest, or had been interpolated, and were set aside.
    bad_times : ndarray, shape (k,)
        When a wild sample was set aside, in the average or in a single trial, in seconds.
    bad_trials : dict of int
        For each channel that was flat or wild throughout single trials, the number of those.
    n_artefacts : int
        How many time courses were taken out as offsets, drifts or hum.
    record : str or None
        What lies behind the fit, as JSON; ``stc.record`` gives it as a dict.
    """

    weights: dict[str, float]
    weight_errors: dict[str, float]
    shares: dict[str, float]
    converged: bool
    explained_variance: float
    n_sources: np.ndarray | None
    hint_trust: dict[str, float]
    n_samples: int
    rank: int
    nave: float
    lambda2: float
    baseline_power: float | None
    evidence: Lazy[tuple[float, float, float]]
    response: Lazy[float] | None = None
    field_error: float | None = None
    unexplained: float | None = None
    bad_channels: list[str] = field(default_factory=list)
    bad_times: np.ndarray = field(default_factory=lambda: np.zeros(0))
    bad_trials: dict[str, int] = field(default_factory=dict)
    n_artefacts: int = 0
    sensors: SensorFit | None = None  # not saved
    record: str | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy what a user can write to, and share the rest."""
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        own: dict[str, Any] = {
            name: part.copy()
            for name, part in parts.items()
            if isinstance(part, dict | list | np.ndarray)
        }
        return replace(self, **own)

    @property
    def response_log_bf(self) -> float:
        """The log Bayes factor of "a response" against "noise alone", in nats.

        Above 5, there is a response; for a contrast, the conditions differ. It is NaN in an
        estimate that was saved by version 0.1.
        """
        if self.response is None:
            return np.nan
        with one_thread():
            return self.response()

    @property
    def log_evidence(self) -> float:
        """The log probability of the whitened data under the model, in nats.

        Weights, the focal search and priors derived from the data all pay their way. Compare
        it only between models of the same data, window, covariance and rank. With a focal
        prior, the first access takes a second or two.
        """
        return self.evidence()[0]

    @property
    def log_evidence_error(self) -> float:
        """The Monte Carlo standard error of the log evidence; zero without a focal prior."""
        return self.evidence()[1]

    @property
    def log_likelihood(self) -> float:
        """The likelihood at the fitted weights, with no cost for them (Mattout et al. 2006)."""
        return self.evidence()[2]

    def predicted(self) -> mne.Evoked:
        """Return the field of the posterior mean, on the used channels in the data's order."""
        return self._evoked(residual=False)

    def residual(self) -> mne.Evoked:
        """Return the projected data less the field of the posterior mean."""
        return self._evoked(residual=True)

    def _evoked(self, residual: bool) -> mne.Evoked:
        sensors = self.sensors
        if sensors is None:
            raise RuntimeError(
                "This report holds no sensor data; only that of a fresh estimate does. Save "
                "stc.fit.predicted() and stc.fit.residual() beside the estimate."
            )
        data = sensors.data - sensors.predicted if residual else sensors.predicted.copy()
        comment = "residual" if residual else "predicted"
        # The model may have been made at another sampling rate.
        info = mne.Info(sensors.info, sfreq=sensors.sfreq)
        with log_level("error"):
            evoked = mne.EvokedArray(data, info, sensors.tmin, comment)
        evoked.shift_time(sensors.tmin, relative=False)  # it was rounded to whole samples
        evoked.info["bads"] = list(self.bad_channels)
        evoked.nave, used = sensors.nave, set(info.ch_names)  # a contrast's is not a whole number
        return evoked.reorder_channels([name for name in sensors.order if name in used])

    def _title(self) -> str:
        baseline = self.baseline_power
        return (
            f"Fit | {'converged' if self.converged else 'not converged'}, "
            f"{self.explained_variance:.1%} of the variance explained, rank {self.rank}, "
            f"{self.n_samples} independent samples"
            + ("" if self.unexplained is None else f", {self.unexplained:.0%} of the response left")
            + ("" if self.field_error is None else f", field error {self.field_error:.0%}")
            + ("" if baseline is None else f", baseline power {baseline:.2g}")
            + self._set_aside()
        )

    def _set_aside(self) -> str:
        def listed(values: list[str]) -> str:
            return ", ".join(values[:6]) + (f" and {len(values) - 6} more" * (len(values) > 6))

        parts = {
            "channels {}": listed(self.bad_channels),
            "samples at {} ms": listed([f"{1e3 * time:g}" for time in self.bad_times.round(5)]),
            "single trials of {}": listed([*self.bad_trials]),
            "{} of offset, drift or hum": self.n_artefacts and counted(self.n_artefacts, "course"),
        }
        found = "; ".join(form.format(text) for form, text in parts.items() if text)
        return found and f" | set aside: {found}"

    def _rows(self) -> list[tuple[str, str, str, str]]:
        return [
            (name, f"{weight:.3g}", f"{self.shares[name]:.1%}", meaning(name))
            for name, weight in self.weights.items()
        ]

    def __repr__(self) -> str:
        """List the weights, and their shares of the sensor variance."""
        table = [_COLUMNS, *self._rows()]
        width = max(len(row[0]) for row in table)
        rows = [
            f"  {name:<{width}}  {weight:>9}  {share:>6}  {words}".rstrip()
            for name, weight, share, words in table
        ]
        return "\n".join([f"<{self._title()}>", *rows])

    def _repr_html_(self) -> str:
        return html_table(self._title(), self._rows(), _COLUMNS)
