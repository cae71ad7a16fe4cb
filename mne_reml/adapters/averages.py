"""Turn responses into checked averages, free of their flaws."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import mne
import numpy as np
from mne.utils import logger

from ..core.noise.screen import Timing
from ..core.noise.temporal import MIN_BASELINE
from .epochs import Trials
from .evoked import Averages, Response, channel_picks, check_finite, check_signal
from .screening import Flaws, Screen
from .sensors import Sensors
from .units import check_amplitudes
from .window import zeroed_samples

_MAINS = (50.0, 60.0)  # Hz, if the recording does not say


def read_averages(
    responses: Sequence[Response], screen: Screen, window: slice
) -> tuple[Averages, list[Iterable[np.ndarray] | None]]:
    """Average and screen responses that have the same times.

    Also returns the trials (n_channels, n_times) of those that have any, mended alike.
    """
    first, sensors = responses[0], screen.sensors
    times, sfreq, baseline = first.times, first.info["sfreq"], first.baseline
    data, naves, recorded, trials = _averaged(responses, sensors)
    check_signal(data, window)
    for own in data:
        check_amplitudes(own, sensors.kinds, sensors.gains)
    early = times < -0.5 / sfreq
    if baseline is None and _has_offsets(sensors.whitener @ data, early):
        logger.info("    The channels have offsets, so the mean before time zero is subtracted")
        baseline, zeroed = (None, -0.5 / sfreq), early
    else:
        zeroed = zeroed_samples(recorded / sensors.scales[:, None], times, sfreq, baseline)
    if zeroed.any():
        data = data - data[:, :, zeroed].mean(axis=2, keepdims=True)
    mains = [first.info["line_freq"]] if first.info["line_freq"] else _MAINS
    timing = Timing(np.abs(times) < 1 / sfreq, early, zeroed, [f / sfreq for f in mains])
    weights = np.sqrt(naves / naves.max())[:, None, None]
    screened = screen(weights * data, np.hstack([*recorded]), timing)
    flaws = _with_trials(screened.flaws(times), trials, times, screened.names)
    averages = Averages(screened.data() / weights, naves, times, first.info, baseline, flaws)
    return averages, [each and map(screened.without_courses, each) for each in trials]


def _averaged(
    responses: Sequence[Response], sensors: Sensors
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Trials | None]]:
    """Return the averages, their counts, some epochs as they were recorded, and any trials."""
    means, naves = [], []
    recorded: list[np.ndarray] = []
    trials = [None if isinstance(x, mne.Evoked) else Trials(x, sensors) for x in responses]
    for response, own in zip(responses, trials, strict=True):
        mean = own.mean if own else response.data[channel_picks(response.info, sensors)]
        check_finite(mean, sensors.info.ch_names)
        means.append(mean)
        naves.append(own.count if own else response.nave)
        recorded.extend(own.pilot if own else [mean])
    return np.array(means), np.array(naves, float), np.array(recorded), trials


def _with_trials(
    flaws: Flaws, trials: Sequence[Trials | None], times: np.ndarray, names: Sequence[str]
) -> Flaws:
    """Add what was replaced in single trials, in the channels that are still used."""
    is_used = ~np.isin(names, flaws.channels)
    counts, is_wild = np.zeros(len(names), int), np.isin(times, flaws.times)
    for mask in (mask for each in trials if each for mask in each.flawed()):
        throughout = mask.all(axis=1)
        counts += throughout & is_used
        is_wild |= mask[is_used & ~throughout].any(axis=0)
    by_name = {name: int(count) for name, count in zip(names, counts, strict=True) if count}
    return replace(flaws, times=times[is_wild], trials=by_name)


def _has_offsets(white: np.ndarray, early: np.ndarray) -> bool:
    """Tell whether the means of the ``early`` samples dwarf all else in (n_epochs, n, n_times)."""
    if not MIN_BASELINE <= early.sum() < len(early):
        return False
    baseline = white[:, :, early]
    variation = max(4 * baseline.var(axis=2).mean(), white.var(axis=2).mean())
    return bool(np.mean(baseline.mean(axis=2) ** 2) > variation)
