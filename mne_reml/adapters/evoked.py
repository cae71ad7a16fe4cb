"""Check recordings against a model, and whiten them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import mne
import numpy as np
from mne.utils import logger

from .._utils.limits import check_limit
from ..core.noise.baseline import Baseline
from ..core.noise.epoch import Epoch, noise_level
from ..core.noise.observation import Layout, Observation
from ..core.noise.spatial import SpatialNoise
from ..core.noise.temporal import MIN_BASELINE
from .channels import HEAD_SHIFT_LIMIT, examples, head_shift, removed_directions
from .sensors import Sensors
from .units import check_amplitudes, check_seconds
from .window import Band, WindowNoise

type Response = mne.Evoked | mne.BaseEpochs

_SILENT_SHARE = 0.1  # of the noise in a typical dimension; less is rounding, or head movement


@dataclass(frozen=True)
class Recording:
    """Whitened epochs that are fitted together.

    Attributes
    ----------
    epochs : list of Epoch
        Their windows.
    times : ndarray, shape (n_times,)
        Of the window, in seconds.
    baseline : Baseline or None
        What precedes the stimulus.
    sfreq : float
        In Hz.
    ch_names : list of str
        The recording's channels, in its own order.
    baseline_power : float or None
        The whitened baseline's variance times ``nave``.
    observation, noise : Observation and SpatialNoise, or None
        The response and its measured noise, unless the model is stationary.
    negated : callable or None
        With trials, it draws the same of an average that holds only their noise.
    """

    epochs: list[Epoch]
    times: np.ndarray
    baseline: Baseline | None
    sfreq: float
    ch_names: list[str]
    baseline_power: float | None
    observation: Observation | None = None
    noise: SpatialNoise | None = None
    negated: Callable[[np.random.Generator], tuple[Observation, SpatialNoise]] | None = None


def channel_picks(info: mne.Info, sensors: Sensors) -> list[int]:
    """Return where the model's channels are in a recording, which must be like its own."""
    index, names = {name: i for i, name in enumerate(info.ch_names)}, sensors.info.ch_names
    advice = "Make a model from these data's info."
    if missing := [name for name in names if name not in index]:
        raise ValueError(
            f"The model needs {examples(missing)}; the data have {examples(index)}. {advice}"
        )
    if bad := [name for name in info["bads"] if name in set(names)]:
        raise ValueError(f"The model uses {examples(bad)}, marked bad in these data. {advice}")
    picks = [index[name] for name in names]
    for pick, expected in zip(picks, sensors.info["chs"], strict=True):
        if info["chs"][pick]["coil_type"] != expected["coil_type"]:
            raise ValueError(
                f"Channel {expected['ch_name']!r} has another coil type, derivation or "
                f"compensation grade than in the model. {advice}"
            )
    if (shift := head_shift(info, sensors.info)) > HEAD_SHIFT_LIMIT:
        logger.warning(f"The head lies {1e3 * shift:.0f} mm from where the model has it. {advice}")
    applied = removed_directions([p for p in info["projs"] if p["active"]], sensors.info)
    if np.abs(applied - sensors.removed @ (sensors.removed.T @ applied)).max(initial=0) > 1e-2:
        raise ValueError(f"These data have projectors applied that the model lacks. {advice}")
    return picks


def check_finite(data: np.ndarray, names: Sequence[str], allow_complex: bool = False) -> None:
    """Refuse data (..., n_channels, n_times) that are not finite, or complex unless allowed."""
    if np.iscomplexobj(data) and not allow_complex:
        raise ValueError(
            "The data are complex; only real time courses can be fitted, or give band power. Make "
            "a kernel from the real data: its apply methods take complex ones."
        )
    if not np.isfinite(data).all():
        faulty = ~np.isfinite(data).all(axis=-1).reshape(-1, data.shape[-2]).all(axis=0)
        raise ValueError(
            f"NaN or infinite values in {examples(np.array(names)[faulty].tolist())}. Mark such "
            "channels as bad, or crop those samples."
        )


def check_signal(data: np.ndarray, window: slice, sensors: Sensors) -> None:
    """Refuse epochs (n_epochs, n_channels, n_times) that hold nothing, or a dead channel."""
    if not data[:, :, window].any():
        raise ValueError("The data are zero throughout the window.")
    flat = ~data.any(axis=(0, 2))
    if not flat.any():
        return
    is_eeg = np.array(sensors.info.get_channel_types()) == "eeg"
    if np.count_nonzero(flat & is_eeg) == 1:  # the reference electrode
        flat &= ~is_eeg
    if flat.any():
        names = np.array(sensors.info.ch_names)[flat].tolist()
        raise ValueError(f"Channels {examples(names)} are zero throughout. Mark them as bad.")


def check_rank(baseline: np.ndarray, sensors: Sensors) -> None:
    """Refuse a baseline (n_epochs, n_channels, n_times) with noise where the covariance has none.

    The covariance was then cleaned in a way that the data were not, and no weight can make up
    for the noise that it lacks.
    """
    for name, rows in sensors.silent.items():
        typical = np.median((sensors.whitener @ baseline).var(axis=2).mean(axis=0))
        if (rows @ baseline).var(axis=2).mean(axis=0).sum() > _SILENT_SHARE * typical > 0:
            raise ValueError(
                f"The {name.upper()} noise covariance has a lower rank than the data: their "
                "baseline has noise where it has none. Compute it from data with the same ICA, "
                'interpolation and SSS; if it has too few samples, with method="shrunk". To use '
                "it as it is, state its rank as a dict in rank=."
            )


def time_window(times: np.ndarray, sfreq: float, tmin: float | None, tmax: float | None) -> slice:
    """Return the samples from tmin to tmax (s), each rounded to the nearest as MNE does."""
    check_seconds(times, tmin=tmin, tmax=tmax)
    start, end = -np.inf if tmin is None else tmin, np.inf if tmax is None else tmax
    first, last = np.round((np.array([start, end], float) - times[0]) * sfreq)
    first, stop = max(first, 0), min(last + 1, len(times))
    if not (first < stop and start <= end):
        raise ValueError(
            f"The window from tmin={tmin} to tmax={tmax} is empty: the data run from "
            f"{times[0]:.4g} to {times[-1]:.4g}. Times are in seconds."
        )
    return slice(int(first), int(stop))


def check_response(response: Response) -> None:
    """Refuse what is neither an average nor trials."""
    if isinstance(response, mne.BaseEpochs):
        check_limit("samples", len(response.times))
    else:
        check_evoked(response)


def check_evoked(evoked: mne.Evoked) -> None:
    """Refuse what is not an average."""
    if isinstance(evoked, mne.BaseEpochs):
        raise TypeError("This needs an mne.Evoked, not Epochs; pass epochs.average().")
    if not isinstance(evoked, mne.Evoked):
        raise TypeError(
            f"evoked must be an mne.Evoked or mne.Epochs, got {type(evoked).__name__}. For "
            "several, use make_inverse_model(...).apply_conditions(...); for Raw, its "
            "make_kernel(...)."
        )
    if evoked.kind == "standard_error":
        raise ValueError("This Evoked holds standard errors, not a response; pass the average.")
    if not evoked.nave > 0 or not np.isfinite(evoked.nave):
        raise ValueError(
            f"evoked.nave must be positive, got {evoked.nave}. Saving rounds it down to a whole "
            "number; set it to the effective number of trials."
        )
    check_limit("samples", len(evoked.times))


def read_evokeds(
    evokeds: Sequence[mne.Evoked], sensors: Sensors, window: slice, band: Band, needs_baseline: bool
) -> tuple[Recording, np.ndarray, Layout]:
    """Check and whiten averages that have the same times, and model their noise over time.

    Also returns the whole averages (n_epochs, n_modes, n_times), and where things are in them.
    """
    first, naves = evokeds[0], np.array([evoked.nave for evoked in evokeds], float)
    data = np.array([evoked.data[channel_picks(evoked.info, sensors)] for evoked in evokeds])
    check_finite(data, sensors.info.ch_names)
    check_signal(data, window, sensors)
    for own in data:
        check_amplitudes(own, sensors.info, sensors.gains)
    white, sfreq = sensors.whitener @ data, first.info["sfreq"]
    corrected = first.baseline
    if corrected is None and (offsets := _offsets(white, first.times < -0.5 / sfreq)) is not None:
        logger.warning(
            "The channels have offsets that would swamp the sources, so the mean before time zero "
            "is subtracted. Call evoked.apply_baseline() to choose the interval."
        )
        white, corrected = white - offsets, (None, -0.5 / sfreq)
    noise = WindowNoise.estimate(white, first.times, sfreq, corrected, window, band, needs_baseline)
    if noise.quiet:
        check_rank(data[:, :, noise.quiet], sensors)
    epochs, baseline = noise.epochs(white, naves), None
    if noise.quiet_noise:
        alike = white * np.sqrt(naves * noise_level(epochs))[:, None, None]
        baseline = Baseline(np.hstack([noise.baseline_samples(own) for own in alike]))
    power = noise.baseline_power(white, naves)
    recording = Recording(epochs, first.times[window], baseline, sfreq, list(first.ch_names), power)
    return recording, white, noise.layout


def _offsets(white: np.ndarray, early: np.ndarray) -> np.ndarray | None:
    """Return the means (n_epochs, n_modes, 1) of the ``early`` samples, if they dwarf all else."""
    if not MIN_BASELINE <= early.sum() < len(early):
        return None
    baseline = white[:, :, early]
    means = baseline.mean(axis=2, keepdims=True)
    variation = max(4 * baseline.var(axis=2).mean(), white.var(axis=2).mean())
    return means if np.mean(means**2) > variation else None
