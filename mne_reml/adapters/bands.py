"""Reduce recordings to their covariance in bands of frequency, one segment at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import Self

import mne
import numpy as np
from mne.time_frequency import CrossSpectralDensity
from scipy import fft, signal

from .._utils.limits import check_limit
from ..core.rhythm.scatter import Accumulator, Scatter
from .channels import examples
from .epochs import no_trials, pilot_trials, raw_segments, trials
from .evoked import check_signal, time_window
from .screening import Flaws, Screen
from .sensors import Sensors, covariance_matrix
from .units import check_amplitudes
from .window import Band, in_band

type Continuous = mne.io.BaseRaw | mne.BaseEpochs
type Rhythmic = Continuous | mne.Covariance | CrossSpectralDensity
type Window = tuple[float | None, float | None]  # in seconds
# From a segment (n, n_times) to coefficients (n_cells, n, k) whose squares sum to the power.
type Transform = Callable[[np.ndarray], np.ndarray]

# The tapered share of a segment. Hann's taper, at 1, would waste half of the data.
_TAPERED = 0.5
_GAP = 2  # frequencies that a taper spreads a rhythm, or a drift, over
_N_FLANKS = 3  # times as many frequencies as a band has, which show its background
_PILOT_SAMPLES = 2048  # that show bad channels and lost dimensions
_UNKNOWN_SAMPLES = 10_000.0  # beyond which the model's own error is the larger


class Fourier:
    """The tapered Fourier coefficients of a band, scaled so that their squares sum to its power."""

    def __init__(self, taper: np.ndarray, sfreq: float, band: Band) -> None:
        n_times, self._taper = len(taper), taper
        frequencies = fft.rfftfreq(n_times, 1 / sfreq)
        self._inside = in_band(frequencies, band)
        self.frequencies, self.step = frequencies[self._inside], sfreq / n_times
        # By Parseval's theorem; every frequency but zero and the Nyquist has a mirror image.
        mirrored = 2 * np.arange(len(frequencies)) % n_times != 0
        self._scale = np.sqrt((1 + mirrored) / (n_times * np.sum(taper**2)))
        own = np.flatnonzero(self._inside)
        gaps = np.maximum(
            own[0] - np.arange(len(frequencies)), np.arange(len(frequencies)) - own[-1]
        )
        gaps[: _GAP + 1] = 0
        others = np.argsort(gaps, kind="stable")[np.count_nonzero(gaps <= _GAP) :]
        count = min(len(others) // len(own), _N_FLANKS)
        self._cells = np.r_[own, others[: count * len(own)]].reshape(-1, len(own))

    def __call__(self, data: np.ndarray) -> np.ndarray:
        """Turn data (n, n_times) into real parts, then imaginary ones, (n, 2 * n_frequencies)."""
        spectrum = self._spectrum(data)[:, self._inside]
        return np.hstack([spectrum.real, spectrum.imag])

    def with_flanks(self, data: np.ndarray) -> np.ndarray:
        """Return that, then the same of as many other frequencies, if there are such; stacked."""
        spectrum = self._spectrum(data)[:, self._cells].swapaxes(0, 1)
        return np.concatenate([spectrum.real, spectrum.imag], axis=2)

    def _spectrum(self, data: np.ndarray) -> np.ndarray:
        if not self._inside[0]:  # an offset would leak into the band
            data = data - np.average(data, axis=1, weights=self._taper)[:, None]
        return fft.rfft(data * self._taper) * self._scale


@dataclass(frozen=True, eq=False)
class Segments:
    """A window of each trial, or consecutive pieces of a recording outside its bad spans."""

    epochs: mne.BaseEpochs
    window: slice
    span: tuple[float, float]  # the first and the last time, in seconds

    @classmethod
    def of(cls, inst: Continuous, window: Window) -> Self:
        """Check the data and a window of them."""
        if not isinstance(inst, mne.io.BaseRaw | mne.BaseEpochs):
            raise TypeError(f"This needs mne.Epochs or an mne.io.Raw, got {type(inst).__name__}.")
        part = time_window(inst.times, inst.info["sfreq"], *window)
        span = float(inst.times[part][0]), float(inst.times[part][-1])
        if isinstance(inst, mne.io.BaseRaw):
            return cls(raw_segments(inst, *window), slice(None), span)
        check_limit("samples", len(inst.times))
        return cls(inst, part, span)

    @property
    def times(self) -> np.ndarray:
        """Of one segment, in seconds."""
        return self.epochs.times[self.window]

    @property
    def sfreq(self) -> float:
        """In Hz."""
        return float(self.epochs.info["sfreq"])

    def fourier(self, band: Band) -> Fourier:
        """Return the transform for a band. An offset is no rhythm, so 0 Hz is left out."""
        if not all(edge is None or isinstance(edge, Real) for edge in band):
            raise TypeError(f"fmin and fmax must each be a number in Hz or None, got {band!r}.")
        taper = signal.windows.tukey(len(self.times) + 2, _TAPERED)[1:-1]
        return Fourier(taper, self.sfreq, (max(band[0] or 0.0, 1e-6), band[1]))

    def each(self, sensors: Sensors) -> Iterator[np.ndarray]:
        """Yield the model's channels of each segment, shape (n_channels, n_times)."""
        return (trial[:, self.window] for trial in trials(self.epochs, sensors))

    def pilot(self, sensors: Sensors) -> np.ndarray:
        """Return samples (n_channels, N) of the first segments, less their offsets."""
        first = pilot_trials(islice(self.each(sensors), 1 + 8 * _PILOT_SAMPLES // len(self.times)))
        check_signal(first, slice(None))
        samples = np.hstack([*(first - first.mean(axis=2, keepdims=True))])
        return samples[:, :: max(1, samples.shape[1] // _PILOT_SAMPLES)]

    def broadband(self, sensors: Sensors, rows: np.ndarray) -> np.ndarray:
        """Return the covariance of rows (k, n_channels) of the data, at all frequencies."""
        total, count = np.zeros((len(rows),) * 2), 0
        for segment in self.each(sensors):
            seen = rows @ (segment - segment.mean(axis=1, keepdims=True))
            total, count = total + seen @ seen.T, count + seen.shape[1]
        return total / count

    def scatters(
        self, sensors: Sensors, size: int, transform: Transform, n_blocks: int
    ) -> list[Scatter]:
        """Return the covariance of each of a transform's cells, in the first ``size`` modes."""
        sums, total = None, len(self.epochs.events)
        for number, segment in enumerate(self.each(sensors)):
            coefficients = sensors.whitener[:size] @ transform(segment)
            sums = sums or Accumulator(len(coefficients), min(n_blocks, total), size)
            sums.add(coefficients, number / total)
        if sums is None:
            raise no_trials()
        return sums.scatters()


@dataclass(frozen=True, eq=False)
class Summary:
    """A covariance (n_channels, n_channels) that was computed elsewhere."""

    matrix: np.ndarray
    n_samples: float
    span: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(cls, inst: mne.Covariance | CrossSpectralDensity, sensors: Sensors, band: Band) -> Self:
        """Read the model's channels. A covariance is taken to be of the band already."""
        names, count = sensors.info.ch_names, _UNKNOWN_SAMPLES
        if missing := [name for name in names if name not in set(inst.ch_names)]:
            raise ValueError(
                f"The model needs {examples(missing)}; the data have {examples(inst.ch_names)}. "
                "Make a model of these channels."
            )
        if isinstance(inst, CrossSpectralDensity):
            inst = mne.Covariance(_integrated(inst, band), inst.ch_names, [], [], 0)
        elif inst.data.ndim == 1:
            raise ValueError("A diagonal covariance says nothing of sources. Pass a full one.")
        elif inst["nfree"] > 1:
            count = min(inst["nfree"], count)
        return cls(covariance_matrix(inst, names, "The data's covariance"), count)

    def broadband(self, sensors: Sensors, rows: np.ndarray) -> np.ndarray:
        """Return the covariance of rows (k, n_channels) of the data."""
        return rows @ self.matrix @ rows.T

    def pilot(self, sensors: Sensors) -> np.ndarray:
        """Return samples (n_channels, N) with this covariance."""
        scaled = self.matrix / sensors.scales / sensors.scales[:, None]
        values, vectors = np.linalg.eigh(scaled)
        root = sensors.scales[:, None] * vectors * np.sqrt(np.maximum(values, 0))
        count = max(_PILOT_SAMPLES, len(root))
        mixing = np.linalg.qr(np.random.default_rng(0).standard_normal((count, len(root))))[0]
        return np.sqrt(count) * root @ mixing.T


def _integrated(csd: CrossSpectralDensity, band: Band) -> np.ndarray:
    """Return the real covariance in a band, from densities at frequencies or their means."""
    groups = [np.atleast_1d(own) for own in csd.frequencies]
    inside = np.flatnonzero(in_band(np.array([own.mean() for own in groups]), band))
    every = np.unique(np.concatenate(groups))
    if len(every) > 1:
        steps = np.gradient(every)
        widths = [steps[np.isin(every, groups[i])].sum() for i in inside]
    elif band[0] is not None and band[1] is not None and band[1] > band[0]:
        widths = [band[1] - band[0]]
    else:
        raise ValueError("A density at one frequency needs fmin and fmax, to give it a width.")
    return np.sum([w * csd.get_data(index=i).real for w, i in zip(widths, inside, strict=True)], 0)


def read_rhythmic(
    inst: Rhythmic, sensors: Sensors, band: Band, window: Window
) -> Segments | Summary:
    """Check one condition's data."""
    if isinstance(inst, mne.Covariance | CrossSpectralDensity):
        if window != (None, None):
            raise ValueError("A covariance has no times. For tmin and tmax, pass Epochs or Raw.")
        return Summary.of(inst, sensors, band)
    if not isinstance(inst, mne.io.BaseRaw | mne.BaseEpochs):
        raise TypeError(
            "Power needs Raw, Epochs, a Covariance or a CrossSpectralDensity, got "
            f"{type(inst).__name__}. An average has lost all that is not locked to the stimulus."
        )
    return Segments.of(inst, window)


def screened(parts: Sequence[Segments | Summary], screen: Screen) -> Flaws:
    """Return the flaws of some conditions together."""
    sensors = screen.sensors
    samples = np.hstack([part.pilot(sensors) for part in parts])
    check_amplitudes(samples[None], sensors.info, sensors.gains)
    return screen(samples[None], samples, None).flaws(np.zeros(samples.shape[1]))
