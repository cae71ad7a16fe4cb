"""Read single trials and continuous data piece by piece, so that memory stays bounded."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

import mne
import numpy as np

from .._utils.limits import check_limit
from .._utils.logs import log_level
from ..core.noise.baseline import Baseline
from ..core.noise.epoch import Epoch
from ..core.noise.level import NOISE_FLOOR
from ..core.noise.observation import Layout
from ..core.noise.trials import LEAST_TRIALS, TrialNoise
from ..core.noise.wild_trials import average_trials, mended
from .evoked import (
    Recording,
    channel_picks,
    check_finite,
    check_signal,
    time_window,
)
from .screening import Flaws, Screen
from .sensors import Sensors
from .units import check_amplitudes
from .window import Band, WindowNoise

_PILOT_TRIALS = 16  # enough to show the noise's spectrum
_SEGMENT = 2.0  # s; continuous data are fitted in pieces of this length
_MAX_SAMPLES = 8192  # that stand in for more


def trials(
    epochs: mne.BaseEpochs, sensors: Sensors, allow_complex: bool = False
) -> Iterator[np.ndarray]:
    """Check epochs now, and yield the model's channels of each good one, (n_channels, n_times)."""
    if not isinstance(epochs, mne.BaseEpochs):
        raise TypeError(f"epochs must be an mne.Epochs, got {type(epochs).__name__}.")
    picks = channel_picks(epochs.info, sensors)

    def each() -> Iterator[np.ndarray]:
        # An Epochs object is its own iterator, so two loops over it would disturb each other.
        for trial in copy.copy(epochs):
            data = trial[picks]
            check_finite(data, sensors.info.ch_names, allow_complex)
            yield data

    return each()


class Trials:
    """The trials of one condition, with the mean of the others in place of flawed values.

    Attributes
    ----------
    pilot : ndarray, shape (k, n_channels, n_times)
        The first few, as they were recorded.
    mean : ndarray, shape (n_channels, n_times)
        Of all.
    count : int
        Their number.
    """

    def __init__(self, epochs: mne.BaseEpochs, sensors: Sensors) -> None:
        self._epochs, self._sensors = epochs, sensors
        with log_level("error"):
            stream = trials(epochs, sensors)
            self.pilot = pilot_trials(stream)
            self.mean, self.count, self._flaws = average_trials(self.pilot, stream)

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield each trial, shape (n_channels, n_times)."""
        for i, trial in enumerate(trials(self._epochs, self._sensors)):
            yield mended(trial, self._flaws[i], self.mean) if i in self._flaws else trial

    def flawed(self) -> Iterator[np.ndarray]:
        """Yield a mask (n_channels, n_times) of the values that were replaced in each trial."""
        for flaws in self._flaws.values():
            yield np.bincount(flaws, minlength=self.mean.size).reshape(self.mean.shape) > 0


def pilot_trials(stream: Iterator[np.ndarray]) -> np.ndarray:
    """Take the first few trials from a stream, shape (k, n_channels, n_times)."""
    pilot = np.array(list(islice(stream, _PILOT_TRIALS)))
    if not len(pilot):
        raise no_trials()
    return pilot


def trial_noise(
    conditions: Sequence[Iterable[np.ndarray] | None],
    naves: np.ndarray,
    white: np.ndarray,
    layout: Layout,
    sensors: Sensors,
) -> TrialNoise | None:
    """Pool the noise of those conditions that have trials; ``white`` holds each one's average."""
    at = [i for i, each in enumerate(conditions) if each is not None]
    if max(naves[at], default=0) < LEAST_TRIALS:
        return None
    noise = TrialNoise.for_trials(int(naves[at].max()))
    corrected = layout.corrected[layout.before :][: white.shape[2]]
    # A baseline that was cropped away has done its work.
    weights = corrected * (corrected.sum() == layout.corrected.sum()) / max(corrected.sum(), 1)
    for i in sorted(at, key=lambda i: -naves[i]):
        each = (sensors.whitener @ trial for trial in conditions[i] or ())
        noise.add((trial - (trial @ weights)[:, None] for trial in each), white[i])
    # Copies of one trial show no noise.
    return noise if noise.covariance.trace() > NOISE_FLOOR * np.mean(white**2) else None


def no_trials() -> ValueError:
    """Return the error for epochs that were all dropped."""
    return ValueError("No epoch is left: all were dropped, or lie in annotated bad spans.")


def read_trials(
    inst: mne.BaseEpochs | mne.io.BaseRaw,
    screen: Screen,
    sensors_without: Callable[[Flaws], Sensors],
    tmin: float | None,
    tmax: float | None,
    band: Band,
    needs_baseline: bool,
) -> Recording:
    """Reduce any amount of data to a bounded number of samples with the same covariance."""
    if isinstance(inst, mne.io.BaseRaw):
        inst, tmin, tmax = raw_segments(inst, tmin, tmax), None, None
    check_limit("samples", len(inst.times))
    sfreq, stream = inst.info["sfreq"], trials(inst, screen.sensors)
    window = time_window(inst.times, sfreq, tmin, tmax)
    pilot = pilot_trials(stream)
    check_signal(pilot, window)
    check_amplitudes(pilot, screen.sensors.kinds, screen.sensors.gains)
    centred = pilot - pilot.mean(axis=2, keepdims=True) * (len(inst.times) > 1)
    flaws = screen(centred, np.hstack([*pilot]), None).flaws(inst.times)
    sensors = sensors_without(flaws)
    white_pilot = sensors.whitener @ pilot
    noise = WindowNoise.estimate(
        white_pilot, inst.times, sfreq, inst.baseline, window, band, needs_baseline
    )
    fitted, baseline = _Scatter(len(sensors.whitener)), _Scatter(len(sensors.whitener))
    for trial in chain(pilot, stream):
        white = sensors.whitener @ trial
        fitted.add(noise.fitted_samples(white))
        if noise.quiet_noise:
            baseline.add(noise.baseline_samples(white))
    return Recording(
        [Epoch.white(fitted.samples())],
        inst.times[window],
        Baseline(baseline.samples()) if baseline.count else None,
        sfreq,
        inst.ch_names,
        noise.baseline_power(white_pilot, np.ones(len(pilot))),
        flaws=flaws,
    )


def raw_segments(raw: mne.io.BaseRaw, tmin: float | None, tmax: float | None) -> mne.Epochs:
    """Cut a span into equal epochs, which are read on demand; bad spans are left out."""
    sfreq = raw.info["sfreq"]
    span = time_window(raw.times, sfreq, tmin, tmax)
    count = max(1, round((span.stop - span.start) / (_SEGMENT * sfreq)))
    length = (span.stop - span.start) // count
    starts = raw.first_samp + span.start + length * np.arange(count)
    events = np.column_stack([starts, np.zeros(count, int), np.ones(count, int)])
    last = (length - 1) / sfreq
    with log_level("error"):
        return mne.Epochs(raw, events, tmin=0, tmax=last, baseline=None, proj=False)


class _Scatter:
    """The sum of the outer products of samples, which is all that a fit needs of trials."""

    def __init__(self, n_modes: int) -> None:
        self.matrix, self.count = np.zeros((n_modes, n_modes)), 0

    def add(self, samples: np.ndarray) -> None:
        self.matrix += samples @ samples.T
        self.count += samples.shape[1]

    def samples(self) -> np.ndarray:
        """Return samples (n_modes, N) whose mean outer product is exactly that of the data."""
        count = min(self.count, _MAX_SAMPLES)
        values, vectors = (part[..., -count:] for part in np.linalg.eigh(self.matrix))
        vectors = vectors * np.copysign(1, vectors.sum(axis=0))  # the same for equivalent inputs
        # Spread evenly over the samples, since the focal search looks for brief activity.
        mixing = np.linalg.qr(np.random.default_rng(0).standard_normal((count, len(values))))[0]
        return (vectors * np.sqrt(np.maximum(values, 0) * count / self.count)) @ mixing.T
