"""A linear map from sensors to labels' time courses, and the leakage between those."""

from dataclasses import dataclass
from typing import Any, Self

import mne
import numpy as np

from .._utils.logs import log_level
from .._utils.summaries import Summarized, counted, some_names
from ..adapters.bands import Rhythmic, Window, read_rhythmic
from ..adapters.epochs import no_trials, trials
from ..adapters.evoked import channel_picks, check_finite
from ..adapters.sensors import Sensors
from ..adapters.window import Band
from ..engine.rhythm_filters import label_filters
from ..estimate.labels import label_weights
from ..estimate.power_state import PowerFit
from .rhythms import Rhythms

_STRETCH = 10_000  # samples of a recording that are read at once


@dataclass(frozen=True, eq=False, repr=False)
class LabelKernel(Summarized):
    """The posterior mean of labels' currents, from :meth:`InverseModel.make_label_kernel`.

    A label's current is the mean of its locations', with signs flipped as in ``"mean_flip"``. For a
    vector model it is the mean along the direction that has the most power.

    Attributes
    ----------
    names : list of str
        Of the labels.
    matrix : ndarray, shape (n_labels, n_channels)
        From the channels to the currents in A·m.
    leakage : ndarray, shape (n_labels, n_labels)
        The share of the power in row i's course that comes from the sources in label j. The rest
        comes from outside the labels, and from the sensors' noise.
    correlation : ndarray, shape (n_labels, n_labels)
        That of the courses, at zero lag, if all sources were independent. Its magnitude is the
        coherence that leakage alone makes in the band.
    fit : PowerFit
        The report on the data that the prior was fitted to.
    """

    names: list[str]
    matrix: np.ndarray
    leakage: np.ndarray
    correlation: np.ndarray
    fit: PowerFit
    _sensors: Sensors

    @classmethod
    def of(cls, rhythms: Rhythms, inst: Rhythmic, labels: Any, band: Band, window: Window) -> Self:
        """Fit the prior to a band, and freeze it."""
        workspace, is_vector = rhythms.workspace, rhythms.workspace.lead.vector
        mode = "mean_flip" if workspace.space.n_surfaces and not is_vector else "mean"
        names, rows = label_weights(labels, workspace.space, mode, False, None)
        fitted = rhythms.fit([read_rhythmic(inst, workspace.sensors, band, window)], band)
        filters, leakage, correlation = label_filters(fitted.fit, rows)
        sensors = fitted.fit.model.workspace.sensors
        matrix = filters @ sensors.whitener[: filters.shape[1]]
        return cls(names, matrix, leakage, correlation, fitted.report, sensors)

    @property
    def ch_names(self) -> list[str]:
        """The channels, in the order of the matrix's columns."""
        return list(self._sensors.info.ch_names)

    def apply_epochs(self, epochs: mne.BaseEpochs) -> mne.EpochsArray:
        """Return the labels' currents in each trial, as mne-connectivity takes them.

        Parameters
        ----------
        epochs : mne.Epochs
            With the kernel's channels, in any order. They need not be loaded.

        Returns
        -------
        mne.EpochsArray
            With a ``"misc"`` channel for each label, and the trials' events and metadata.
        """
        if not isinstance(epochs, mne.BaseEpochs):
            raise TypeError(f"epochs must be an mne.Epochs, got {type(epochs).__name__}.")
        with log_level("error"):
            good = epochs if epochs.preload else epochs.copy().drop_bad()
            data = [self.matrix @ trial for trial in trials(good, self._sensors, True)]
            if not data:
                raise no_trials()
            kept: dict[str, Any] = {"event_id": good.event_id, "metadata": good.metadata}
            info, events = self._info(epochs), good.events.copy()
            courses = mne.EpochsArray(
                np.array(data), info, events, good.tmin, on_missing="ignore", **kept
            )
            # mne-connectivity warns of epochs that have none.
            return courses.set_annotations(mne.Annotations([], [], []))

    def apply_raw(self, raw: mne.io.BaseRaw) -> mne.io.RawArray:
        """Return the labels' currents throughout a recording.

        Parameters
        ----------
        raw : mne.io.Raw
            With the kernel's channels, in any order. It need not be loaded.

        Returns
        -------
        mne.io.RawArray
            With a ``"misc"`` channel for each label, and the recording's annotations.
        """
        if not isinstance(raw, mne.io.BaseRaw):
            raise TypeError(f"raw must be an mne.io.Raw, got {type(raw).__name__}.")
        picks, pieces = channel_picks(raw.info, self._sensors), []
        for start in range(0, raw.n_times, _STRETCH):
            data = raw.get_data(picks, start, min(start + _STRETCH, raw.n_times))
            check_finite(data, self.ch_names, allow_complex=True)
            pieces.append(self.matrix @ data)
        annotations = raw.annotations.copy()
        annotations.ch_names[:] = [()] * len(annotations)
        if annotations.orig_time is None:  # MNE then counts from the first sample when it sets them
            annotations.onset -= raw.first_time
        with log_level("error"):
            courses = mne.io.RawArray(np.hstack(pieces), self._info(raw), raw.first_samp)
            return courses.set_annotations(annotations)

    def _info(self, inst: mne.BaseEpochs | mne.io.BaseRaw) -> mne.Info:
        info = mne.create_info(self.names, inst.info["sfreq"], "misc")
        return info.set_meas_date(inst.info["meas_date"])

    def _summary(self) -> dict[str, str]:
        return {
            "Labels": f"{counted(len(self.names), 'label')}: {some_names(self.names)}",
            "Band": self.fit.band,
            "Leakage": f"typically {np.median(self.leakage.diagonal()):.0%} of a course is its own",
        }
