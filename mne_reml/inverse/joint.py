"""One prior fitted to one or more responses, and the estimates that follow from it."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._utils.lazy import Lazy
from ..adapters.evoked import Recording
from ..adapters.sensors import Sensors
from ..adapters.space import Space
from ..calibration.record import Calibration
from ..core.posterior.combined import View
from ..engine.inference import Inference
from ..estimate.classes import Estimate, make_estimate
from ..estimate.fit import Fit, SensorFit
from ..estimate.uncertainty import Uncertainty
from .fit_report import explained_variance
from .record import with_contrast


@dataclass(frozen=True, eq=False)
class JointFit:
    """What estimates, contrasts and kernels are made from.

    Attributes
    ----------
    predicted : list of ndarray, shape (n_modes, n_times)
        The whitened field of each epoch's posterior mean.
    fit : Fit
        The report on all epochs together.
    """

    space: Space
    sensors: Sensors
    recording: Recording
    inference: Inference
    predicted: list[np.ndarray]
    fit: Fit
    calibration: Lazy[Calibration | None]

    def estimate(self, weights: np.ndarray) -> Estimate:
        """Return the estimate of a weighted sum of the epochs; weights have shape (n_epochs,)."""
        inference, recording = self.inference, self.recording
        posterior = inference.contrast(weights)
        sources = inference.sources if inference.focus else None
        uncertainty = Uncertainty(
            View.of(posterior), self.space, self.calibration, inference.snr, sources
        )
        timing = float(recording.times[0]), 1 / recording.sfreq
        return make_estimate(posterior.mean(), self.space, *timing, uncertainty, self._fit(weights))

    def _fit(self, weights: np.ndarray) -> Fit:
        """Add to the report how well that sum is explained at the sensors."""
        recording, sensors = self.recording, self.sensors
        data = np.tensordot(weights, [epoch.data for epoch in recording.epochs], 1)
        predicted = np.tensordot(weights, self.predicted, 1)
        naves = np.array([epoch.nave for epoch in recording.epochs])
        # As in mne.combine_evoked; the ratios keep a single epoch's count exact.
        nave = float(naves[weights != 0][0] / (weights**2 @ (naves[weights != 0][0] / naves)))
        at_sensors = SensorFit(
            sensors.info,
            recording.ch_names,
            recording.sfreq,
            float(recording.times[0]),
            nave,
            sensors.colorer @ data,
            sensors.colorer @ predicted,
        )
        explained = explained_variance(data, predicted)
        fit = replace(
            deepcopy(self.fit), explained_variance=explained, nave=nave, sensors=at_sensors
        )
        fit = replace(fit, record=with_contrast(fit.record, weights))
        if len(weights) == 1:
            return fit
        return replace(fit, response=Lazy(partial(self.inference.response_log_bf, weights)))
