"""An inverse model: the costly part, built once and applied to any number of responses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import mne
import numpy as np
from mne.utils import logger
from numpy.typing import ArrayLike

from .._utils.lazy import Lazy
from .._utils.logs import log_level
from .._utils.parallel import one_thread
from .._utils.seeds import as_seed
from .._utils.summaries import Summarized, counted
from ..adapters.bands import Continuous, Rhythmic, Window
from ..adapters.evoked import Recording, Response
from ..calibration.record import Calibration
from ..engine.evidence import log_evidence
from ..engine.inference import Inference, infer
from ..engine.workspace import Workspace
from ..estimate.classes import Estimate
from ..estimate.power_labels import LabelPower
from ..priors import Focal, Prior
from ..simulation.fields import ForwardError
from .automatic_calibration import Calibrator
from .band_power import band_power
from .calibration_fit import check_calibration
from .conditions import Conditions, Evokeds, name_conditions
from .fit_report import report_fit, warn_of_faults
from .forward_note import default_error
from .joint import JointFit
from .kernel import Kernel
from .label_kernel import LabelKernel
from .label_spectra import label_psd, label_tfr
from .options import DEFAULTS, Options, Verbose, checked_calibration
from .record import record_fit, record_model
from .rhythms import Rhythms


class InverseModel(Summarized):
    """Priors, a forward model and a noise model, ready for data.

    Make one with :func:`make_inverse_model`. It also keeps the calibrations it has run, so
    further like data get their intervals at once.

    Attributes
    ----------
    priors : list
        The priors, with names and labels resolved.
    """

    def __init__(
        self, workspace: Workspace, priors: Sequence[Prior], options: Options = DEFAULTS
    ) -> None:
        self.priors, self._workspace = list(priors), workspace
        self._seed, forward_error = as_seed(options.random_state), options.forward_error
        self._calibration = checked_calibration(options.calibration)
        if not isinstance(forward_error, ForwardError | None):
            raise TypeError(
                f"forward_error must be like ForwardError(shift=0.004), got {forward_error!r}."
            )
        if isinstance(self._calibration, Calibration):
            check_calibration(self._calibration, workspace, self.priors)
        kinds = workspace.sensors.kinds
        error = forward_error or default_error(workspace.context.fwd, kinds)
        self._calibrator = Calibrator(workspace, self.priors, error, self._seed, options.n_jobs)
        self._narrower_calibrator = self._calibrator
        self._record = record_model(workspace, self.priors, options, error, self._seed)
        with one_thread():
            workspace.prepare(self.priors)

    @property
    def ch_names(self) -> list[str]:
        """The channels that are used."""
        return list(self._workspace.sensors.info.ch_names)

    @property
    def rank(self) -> int:
        """The number of whitened sensor dimensions."""
        return len(self._workspace.sensors.whitener)

    @property
    def vertices(self) -> list[np.ndarray]:
        """The vertex numbers of the sources, as in an estimate."""
        return [numbers.copy() for numbers in self._workspace.space.vertices]

    def apply(
        self,
        evoked: Response,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        weights: Mapping[str, float] | None = None,
        verbose: Verbose = None,
    ) -> Estimate:
        """Estimate the sources of a response.

        Parameters
        ----------
        evoked : mne.Evoked or mne.Epochs
            With the model's channels, in any order. Trials are averaged, and show their noise.
        tmin, tmax : float, optional
            The window to fit and return, in seconds. The baseline informs the noise model
            even when it lies outside.
        weights : dict, optional
            Hold the weights of the stationary model at these values, named and scaled as in
            ``stc.fit.weights``. Those left out are 1 for the noise covariance and 0 otherwise.
        verbose : bool, str or int, optional
            As in MNE.

        Returns
        -------
        source estimate
            The same as from :func:`apply_inverse`.
        """
        with log_level(verbose), one_thread():
            recording = self._workspace.read(evoked, tmin, tmax, weights is not None)
            return self._fit_jointly(recording, weights).estimate(np.ones(1))

    def apply_conditions(
        self,
        evokeds: Evokeds,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        weights: Mapping[str, float] | None = None,
        verbose: Verbose = None,
    ) -> Conditions:
        """Estimate several conditions under one shared prior, so that they can be contrasted.

        Separate fits would learn separate priors, and their estimates would differ for that
        reason alone. Here one linear map serves every condition.

        Parameters
        ----------
        evokeds : dict or list of mne.Evoked or mne.Epochs
            By name; a list is named by the comments. They must have the same times and
            baseline, and share no trial. Their ``nave`` may differ.
        tmin, tmax, weights, verbose
            As in :meth:`apply`.

        Returns
        -------
        Conditions
            A mapping from names to estimates, with a ``contrast`` method.
        """
        named = name_conditions(evokeds)
        with log_level(verbose), one_thread():
            recording = self._workspace.read_together(
                [*named.values()], tmin, tmax, stationary=weights is not None
            )
            return Conditions(list(named), self._fit_jointly(recording, weights))

    def make_kernel(
        self,
        inst: mne.Evoked | Evokeds | mne.BaseEpochs | mne.io.BaseRaw,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        fmin: float | None = None,
        fmax: float | None = None,
        weights: Mapping[str, float] | None = None,
        verbose: Verbose = None,
    ) -> Kernel:
        """Fit the prior to some data, and return the linear map from sensors to its mean.

        The kernel passes the sources that these data support. With a focal prior it may pass
        little else, so fit it to the activity that you will study.

        Parameters
        ----------
        inst : mne.Evoked, dict or list of mne.Evoked, mne.Epochs or mne.io.Raw
            Averages show the phase-locked sources. Epochs and Raw are fitted as single trials,
            and show induced and ongoing activity too. They are read piece by piece, and
            annotated bad spans are left out.
        tmin, tmax : float, optional
            The window to fit, in seconds.
        fmin, fmax : float, optional
            The frequencies to fit, in Hz. The kernel itself does not filter.
        weights, verbose
            As in :meth:`apply`.

        Returns
        -------
        Kernel
            For Epochs, Raw, and evoked and induced power.
        """
        workspace, band = self._workspace, (fmin, fmax)
        with log_level(verbose), one_thread():
            if isinstance(inst, mne.BaseEpochs | mne.io.BaseRaw):
                recording = workspace.read_trials(inst, tmin, tmax, band)
            else:
                named = name_conditions([inst] if isinstance(inst, mne.Evoked) else inst)
                recording = workspace.read_together(
                    [*named.values()], tmin, tmax, band, weights is not None
                )
            return Kernel.of(self._fit_jointly(recording, weights))

    def band_power(
        self,
        inst: Rhythmic | Mapping[Any, Rhythmic],
        fmin: float | None = None,
        fmax: float | None = None,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        baseline: Window | None = None,
        verbose: Verbose = None,
    ) -> Any:
        """Estimate the sources' power in a band of frequencies, or its change.

        Ongoing activity is the signal here, so make the model with no ``noise_cov``, or with an
        empty room's.

        Parameters
        ----------
        inst : Raw, Epochs, Covariance, CrossSpectralDensity, or a dict of these
            Raw and Epochs are read piece by piece, without their annotated bad spans. A covariance
            must be of data that were filtered to the band. A dict names conditions, which get one
            prior.
        fmin, fmax : float, optional
            In Hz, both included.
        tmin, tmax : float, optional
            The window, in seconds.
        baseline : tuple of float or None, optional
            Another window of the same data. The result is then the ratio to its power. None
            stands for the first sample, and for time zero; ``tmin`` defaults to its end.
        verbose : bool, str or int, optional
            As in MNE.

        Returns
        -------
        PowerEstimate or PowerConditions
            An estimate with one sample, in (A·m)² or as a ratio. For a dict, a mapping from names
            to those, with a ``contrast`` method.
        """
        with log_level(verbose), one_thread():
            return band_power(self._rhythms, inst, (fmin, fmax), (tmin, tmax), baseline)

    def label_psd(
        self,
        inst: Continuous,
        labels: Any,
        fmin: float | None = 1.0,
        fmax: float | None = 40.0,
        *,
        resolution: float = 1.0,
        tmin: float | None = None,
        tmax: float | None = None,
        verbose: Verbose = None,
    ) -> LabelPower:
        """Estimate the spectrum of the mean power in labels, with credible bands.

        Parameters
        ----------
        inst : mne.io.Raw or mne.Epochs
            As in :meth:`band_power`.
        labels : mne.Label, list of mne.Label, or dict
            A dict maps names to labels or to masks of shape (n_locations,).
        fmin, fmax : float or None
            In Hz, both included.
        resolution : float
            The step between frequencies in Hz. It is at least 0.5 for Raw, and one over the
            window's duration for Epochs.
        tmin, tmax, verbose
            As in :meth:`band_power`.

        Returns
        -------
        LabelPower
            In (A·m)²/Hz. Its ``to_mne()`` is an ``mne.time_frequency.SpectrumArray``.
        """
        with log_level(verbose), one_thread():
            return label_psd(self._rhythms, inst, labels, (fmin, fmax), (tmin, tmax), resolution)

    def label_tfr(
        self,
        epochs: mne.BaseEpochs,
        labels: Any,
        freqs: ArrayLike,
        *,
        n_cycles: ArrayLike = 7.0,
        decim: int | None = None,
        baseline: Window | None = None,
        verbose: Verbose = None,
    ) -> LabelPower:
        """Estimate the mean power in labels over frequency and time, with credible bands.

        Parameters
        ----------
        epochs : mne.Epochs
            Their power is averaged. For induced power alone, call ``subtract_evoked`` first.
        labels : mne.Label, list of mne.Label, or dict
            As in :meth:`label_psd`.
        freqs : array-like, shape (n_freqs,)
            Of the Morlet wavelets, in Hz.
        n_cycles : float or array-like, shape (n_freqs,)
            Their lengths, as in MNE.
        decim : int, optional
            Keep every so many samples. By default about 20 are kept, since each takes a fit.
        baseline : tuple of float or None, optional
            A window, to get the ratio to its power at each frequency.
        verbose : bool, str or int, optional
            As in MNE.

        Returns
        -------
        LabelPower
            In (A·m)²/Hz, or ratios. Its ``to_mne()`` is an ``mne.time_frequency.AverageTFRArray``.
        """
        with log_level(verbose), one_thread():
            return label_tfr(self._rhythms, epochs, labels, freqs, n_cycles, decim, baseline)

    def make_label_kernel(
        self,
        inst: Rhythmic,
        labels: Any,
        fmin: float | None = None,
        fmax: float | None = None,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        verbose: Verbose = None,
    ) -> LabelKernel:
        """Fit the prior of :meth:`band_power`, and return the map from sensors to labels' currents.

        Parameters
        ----------
        inst : Raw, Epochs, Covariance or CrossSpectralDensity
            To compare conditions, pass them all together.
        labels : mne.Label, list of mne.Label, or dict
            As in :meth:`label_psd`.
        fmin, fmax, tmin, tmax, verbose
            As in :meth:`band_power`. The kernel itself does not filter.

        Returns
        -------
        LabelKernel
            It gives courses for mne-connectivity, and the leakage between them.
        """
        with log_level(verbose), one_thread():
            return LabelKernel.of(self._rhythms, inst, labels, (fmin, fmax), (tmin, tmax))

    @cached_property
    def _rhythms(self) -> Rhythms:
        error = None if self._calibration is None else self._calibrator.forward_error
        return Rhythms(self._workspace, self.priors, error, self._seed)

    def _infer(self, recording: Recording, weights: Mapping[str, float] | None = None) -> Inference:
        """Fit one prior to the epochs of a recording."""
        rng = np.random.default_rng(self._seed)
        return infer(self._workspace.without(recording.flaws), self.priors, recording, rng, weights)

    def _calibrator_for(self, recording: Recording) -> Calibrator:
        """Return the calibrator for the channels that a recording has left; the last is kept."""
        workspace, whole = self._workspace.without(recording.flaws), self._calibrator
        if workspace is self._workspace:
            return whole
        if (own := self._narrower_calibrator).workspace is not workspace:
            own = Calibrator(workspace, self.priors, whole.forward_error, whole.seed, whole.n_jobs)
            self._narrower_calibrator = own
        return own

    def _fit_jointly(self, recording: Recording, weights: Mapping[str, float] | None) -> JointFit:
        """Fit one prior to the epochs of a recording, and report on it."""
        workspace = self._workspace.without(recording.flaws)
        inference = self._infer(recording, weights)
        if self._calibration is not None:
            inference = self._calibrator.trials.allowing(inference, self._seed)
        fitted = recording, inference
        evidence = Lazy(partial(log_evidence, workspace, self.priors, *fitted, self._seed))
        calibration: Lazy[Calibration | None]
        if isinstance(self._calibration, str):
            own = self._calibrator_for(recording)
            calibration = Lazy(partial(self._calibrator.for_data, *fitted, own))
        else:
            calibration = Lazy.known(self._calibration)
        focal = next((prior for prior in self.priors if isinstance(prior, Focal)), None)
        hints, most = (
            (workspace.dictionary(focal)[1], focal.settings.max_sources) if focal else ([], 0)
        )
        fields = inference.fields()
        fit = report_fit(
            inference, recording, fields, hints, most, evidence, workspace.has_covariance
        )
        record = record_fit(self._record, workspace.sensors, recording, weights)
        fit = replace(fit, record=record)
        logger.info(fit)
        warn_of_faults(inference, fit)
        return JointFit(
            workspace.space, workspace.sensors, recording, inference, fields, fit, calibration
        )

    def _summary(self) -> dict[str, str]:
        given = self._calibration
        kind = "no" if given is None else "automatic" if isinstance(given, str) else "a given"
        return {
            "Priors": " + ".join(prior.name for prior in self.priors),
            "Sensors": f"{counted(len(self.ch_names), 'channel')} of rank {self.rank}",
            "Sources": self._workspace.space.describe(),
            "Intervals": f"{kind} calibration",
        }
