"""Check recordings against a model, and whiten them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import mne
import numpy as np
from mne.utils import logger

from .._utils.limits import check_limit
from ..core.noise.baseline import Baseline
from ..core.noise.epoch import Epoch, noise_level
from ..core.noise.observation import Layout, Observation
from ..core.noise.spatial import SpatialNoise
from .channels import HEAD_SHIFT_LIMIT, examples, head_shift, removed_directions
from .screening import Flaws
from .sensors import Sensors
from .units import check_seconds
from .window import Band, WindowNoise

type Response = mne.Evoked | mne.BaseEpochs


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
    flaws : Flaws
        What was set aside. The modes are those of ``workspace.without(flaws)``.
    courses : ndarray, shape (k, n_times), or None
        Time courses that other data, such as other subjects', lead one to expect of sources.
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
    flaws: Flaws = field(default_factory=Flaws)
    courses: np.ndarray | None = None


class Averages(NamedTuple):
    """The model's channels (n_epochs, n_channels, n_times) of averages of ``naves`` trials."""

    data: np.ndarray
    naves: np.ndarray
    times: np.ndarray
    info: mne.Info
    baseline: tuple[float | None, float | None] | None
    flaws: Flaws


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


def check_signal(data: np.ndarray, window: slice) -> None:
    """Refuse epochs (n_epochs, n_channels, n_times) that hold nothing."""
    if not data[:, :, window].any():
        raise ValueError("The data are zero throughout the window.")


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


def whiten_averages(
    averages: Averages, sensors: Sensors, window: slice, band: Band, needs_baseline: bool
) -> tuple[Recording, np.ndarray, Layout]:
    """Whiten averages, and model their noise over time.

    Also returns the whole averages (n_epochs, n_modes, n_times), and where things are in them.
    """
    data, naves, times, info, corrected, flaws = averages
    white, sfreq = sensors.whitener @ data, info["sfreq"]
    noise = WindowNoise.estimate(white, times, sfreq, corrected, window, band, needs_baseline)
    epochs, baseline = noise.epochs(white, naves), None
    if noise.quiet_noise:
        alike = white * np.sqrt(naves * noise_level(epochs))[:, None, None]
        baseline = Baseline(np.hstack([noise.baseline_samples(own) for own in alike]))
    power, names = noise.baseline_power(white, naves), list(info.ch_names)
    recording = Recording(epochs, times[window], baseline, sfreq, names, power, flaws=flaws)
    return recording, white, noise.layout
