"""A fitted prior as a linear map from sensors to currents, for Epochs and Raw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import mne
import numpy as np
from numpy.typing import ArrayLike

from .._utils.limits import check_limit
from .._utils.summaries import Summarized, counted
from ..adapters.epochs import trials
from ..adapters.evoked import channel_picks, check_evoked, check_finite, time_window
from ..adapters.sensors import Sensors
from ..adapters.space import AnyLabel, PlainEstimate, Space
from ..adapters.units import check_amplitudes
from ..estimate.fit import Fit
from .joint import JointFit
from .power import Power, band_covariances

_BUFFER_VALUES = 4_000_000  # 32 MB of currents, or of sensor data


@dataclass(frozen=True, eq=False, repr=False)
class Kernel(Summarized):
    """The posterior mean under a fitted prior, from :meth:`InverseModel.make_kernel`.

    Its outputs are plain MNE estimates in A·m, without intervals: signed, and on the same
    components as the model's estimates. Complex data, as from ``apply_hilbert``, give complex
    currents.

    Attributes
    ----------
    fit : Fit
        The report on the data that the prior was fitted to.
    """

    fit: Fit
    _space: Space
    _sensors: Sensors
    _to_currents: np.ndarray  # (n_outputs, k)
    _to_modes: np.ndarray  # (k, n_channels)

    @classmethod
    def of(cls, joint: JointFit) -> Self:
        """Freeze the prior of a fit."""
        to_modes = joint.inference.whitener @ joint.sensors.whitener
        to_currents = joint.inference.posteriors[0].kernel()
        used = to_currents.any(axis=0)  # patches alone use only the leading modes
        to_currents = np.ascontiguousarray(to_currents[:, used])
        return cls(joint.fit, joint.space, joint.sensors, to_currents, to_modes[used])

    @property
    def ch_names(self) -> list[str]:
        """The channels, in the order of the matrix's columns."""
        return list(self._sensors.info.ch_names)

    @property
    def vertices(self) -> list[np.ndarray]:
        """The vertex numbers of the sources, as in an estimate."""
        return [numbers.copy() for numbers in self._space.vertices]

    @cached_property
    def matrix(self) -> np.ndarray:
        """The map, shape (n_outputs, n_channels), with the projectors and reference in it.

        A vector kernel has three rows a location: x, y and z in the head frame.
        """
        matrix = self._to_currents @ self._to_modes
        matrix.flags.writeable = False
        return matrix

    def in_label(self, label: AnyLabel | ArrayLike) -> Kernel:
        """Keep some of the sources, which saves time and memory in proportion.

        Parameters
        ----------
        label : mne.Label, mne.BiHemiLabel or array of bool, shape (n_locations,)
            The sources to keep.

        Returns
        -------
        Kernel
            A new one, with the same values at those sources.
        """
        kept = np.flatnonzero(self._space.as_map(label))
        outputs = np.arange(len(self._to_currents)).reshape(len(self._space), -1)[kept].ravel()
        return replace(
            self, _space=self._space.subset(kept), _to_currents=self._to_currents[outputs]
        )

    def apply(self, evoked: mne.Evoked) -> PlainEstimate:
        """Return the currents of a response, without fitting the prior again.

        Parameters
        ----------
        evoked : mne.Evoked
            With the kernel's channels, in any order.

        Returns
        -------
        source estimate
            A plain MNE estimate.
        """
        check_evoked(evoked)
        self._check_size(len(evoked.times))
        data = evoked.data[channel_picks(evoked.info, self._sensors)]
        check_finite(data, self.ch_names, allow_complex=True)
        check_amplitudes(data, self._sensors.kinds, self._sensors.gains)
        return self._estimate(data, evoked.times[0], evoked.info["sfreq"])

    def apply_epochs(self, epochs: mne.BaseEpochs) -> Iterator[PlainEstimate]:
        """Return a generator of the currents of each trial.

        Parameters
        ----------
        epochs : mne.Epochs
            With the kernel's channels, in any order. They need not be loaded.

        Returns
        -------
        generator of source estimates
            One for each good epoch, computed when it is asked for.
        """
        each = self._in_si_units(trials(epochs, self._sensors, allow_complex=True))
        self._check_size(len(epochs.times))
        tmin, sfreq = epochs.times[0], epochs.info["sfreq"]
        return (self._estimate(trial, tmin, sfreq) for trial in each)

    def apply_raw(
        self,
        raw: mne.io.BaseRaw,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        buffer_size: int | None = None,
    ) -> Iterator[PlainEstimate]:
        """Return a generator of the currents of consecutive stretches of a recording.

        Parameters
        ----------
        raw : mne.io.Raw
            With the kernel's channels, in any order. It need not be loaded.
        tmin, tmax : float, optional
            In seconds, as in ``raw.times``; both included.
        buffer_size : int, optional
            The samples in a stretch. By default as many as fill 32 MB.

        Returns
        -------
        generator of source estimates
            They follow each other with no gap or overlap. Annotated bad spans are included.
        """
        if not isinstance(raw, mne.io.BaseRaw):
            raise TypeError(f"raw must be an mne.io.Raw, got {type(raw).__name__}.")
        if buffer_size is None:
            buffer_size = max(1, _BUFFER_VALUES // max(len(self._to_currents), len(self.ch_names)))
        if not isinstance(buffer_size, int | np.integer) or buffer_size < 1:
            raise ValueError(f"buffer_size is a positive number of samples, got {buffer_size!r}.")
        picks, sfreq = channel_picks(raw.info, self._sensors), raw.info["sfreq"]
        span = time_window(raw.times, sfreq, tmin, tmax)
        self._check_size(min(buffer_size, span.stop - span.start))

        def stretch(start: int) -> np.ndarray:
            data = raw.get_data(picks, start, min(start + buffer_size, span.stop))
            check_finite(data, self.ch_names, allow_complex=True)
            return data

        starts = range(span.start, span.stop, buffer_size)
        each = zip(starts, self._in_si_units(map(stretch, starts)), strict=True)
        return (self._estimate(data, start / sfreq, sfreq) for start, data in each)

    def power(
        self,
        epochs: mne.BaseEpochs,
        *,
        fmin: float | None = None,
        fmax: float | None = None,
        tmin: float | None = None,
        tmax: float | None = None,
    ) -> Power:
        """Return the evoked and the induced power of the sources in a band and a window.

        The window is Hann-tapered, which spreads a rhythm over ±2 / (tmax − tmin) Hz. No
        source time course is formed, so the time hardly depends on the number of sources.

        Parameters
        ----------
        epochs : mne.Epochs
            With the kernel's channels, in any order. They need not be loaded.
        fmin, fmax : float, optional
            In Hz, both included.
        tmin, tmax : float, optional
            In seconds, both included.

        Returns
        -------
        Power
            With ``evoked``, ``induced`` and ``total``, in (A·m)².
        """
        each, sfreq = self._in_si_units(trials(epochs, self._sensors)), epochs.info["sfreq"]
        window = time_window(epochs.times, sfreq, tmin, tmax)
        times, modes = epochs.times[window], (self._to_modes @ trial[:, window] for trial in each)
        evoked, induced, frequencies, count = band_covariances(
            modes, len(times), sfreq, (fmin, fmax)
        )

        def at_sources(covariance: np.ndarray) -> PlainEstimate:
            power = np.einsum("ij,ij->i", self._to_currents @ covariance, self._to_currents)
            power = np.maximum(power, 0).reshape(len(self._space), -1).sum(axis=1, keepdims=True)
            return self._space.plain_estimate(power, times.mean(), len(times) / sfreq)

        return Power(at_sources(evoked), at_sources(induced), frequencies, times.copy(), count)

    def _in_si_units(self, pieces: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """Pass on pieces (n_channels, n_times) of one recording; the first shows its units."""
        for i, data in enumerate(pieces):
            if not i:
                check_amplitudes(data, self._sensors.kinds, self._sensors.gains)
            yield data

    def _estimate(self, data: np.ndarray, tmin: float, sfreq: float) -> PlainEstimate:
        n_outputs, (n_modes, n_channels) = len(self._to_currents), self._to_modes.shape
        if n_modes * (n_outputs + n_channels) < n_outputs * n_channels:  # fewer operations
            currents = self._to_currents @ (self._to_modes @ data)
        else:
            currents = self.matrix @ data
        return self._space.plain_estimate(currents, float(tmin), 1 / sfreq)

    def _check_size(self, n_times: int) -> None:
        check_limit("output values (sources × samples)", len(self._to_currents) * n_times)

    def _summary(self) -> dict[str, str]:
        vector = len(self._to_currents) > len(self._space)
        return {
            "Sensors": f"{counted(len(self.ch_names), 'channel')} of rank {self.fit.rank}",
            "Sources": self._space.describe(),
            "Output": "three components" if vector else "one signed component",
        }
