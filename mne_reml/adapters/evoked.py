"""Check recordings against a model, and whiten them."""

from dataclasses import dataclass

import mne
import numpy as np

from ..core.inference import Epoch
from ..core.limits import check_limit
from ..core.temporal import MIN_BASELINE, Spectrum
from .channels import examples, removed_directions
from .sensors import Sensors

_SPECTRUM_MODES = 96  # the noise that matters is in the modes that sources reach


@dataclass(frozen=True)
class Recording:
    """Whitened epochs that are fitted together.

    Attributes
    ----------
    epochs : list of Epoch
        Their windows.
    times : ndarray, shape (n_times,)
        Of the window, in seconds.
    baseline : ndarray, shape (n_modes, N), or None
        Independent noise samples, when they are to stand in for a covariance.
    """

    epochs: list[Epoch]
    times: np.ndarray
    baseline: np.ndarray | None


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
    applied = removed_directions([p for p in info["projs"] if p["active"]], sensors.info)
    if np.abs(applied - sensors.removed @ (sensors.removed.T @ applied)).max(initial=0) > 1e-2:
        raise ValueError(f"These data have projectors applied that the model lacks. {advice}")
    return picks


def whiten(data: np.ndarray, sensors: Sensors) -> np.ndarray:
    """Check and whiten the model's channels, shape (..., n_channels, n_times)."""
    check_finite(data, sensors)
    return sensors.whitener @ data


def check_finite(data: np.ndarray, sensors: Sensors) -> None:
    """Refuse data (..., n_channels, n_times) that are complex or not finite."""
    if np.iscomplexobj(data):
        raise ValueError("The data are complex; only real time courses can be inverted.")
    if not np.isfinite(data.sum()):
        faulty = ~np.isfinite(data).all(axis=-1).reshape(-1, data.shape[-2]).all(axis=0)
        names = np.array(sensors.info.ch_names)[faulty].tolist()
        raise ValueError(
            f"NaN or infinite values in {examples(names)}. Mark such channels as bad, or crop "
            "those samples."
        )


def time_window(times: np.ndarray, sfreq: float, tmin: float | None, tmax: float | None) -> slice:
    """Return the samples from tmin to tmax (s), each rounded to the nearest as MNE does."""
    first = 0 if tmin is None else max(round((tmin - times[0]) * sfreq), 0)
    stop = len(times) if tmax is None else min(round((tmax - times[0]) * sfreq) + 1, len(times))
    if first >= stop or (tmin is not None and tmax is not None and tmin > tmax):
        raise ValueError(
            f"The window from tmin={tmin} to tmax={tmax} is empty: the data run from "
            f"{times[0]:.4g} to {times[-1]:.4g}. Times are in seconds."
        )
    return slice(first, stop)


def check_evoked(evoked: mne.Evoked) -> None:
    """Refuse what is not an average."""
    if not isinstance(evoked, mne.Evoked):
        raise TypeError(
            f"evoked must be an mne.Evoked, got {type(evoked).__name__}. Pick one from a list; "
            "for Epochs or Raw, use make_inverse_model(...).make_kernel(...)."
        )
    if evoked.kind == "standard_error":
        raise ValueError("This Evoked holds standard errors, not a response; pass the average.")
    if not evoked.nave > 0 or not np.isfinite(evoked.nave):
        raise ValueError(
            f"evoked.nave must be positive, got {evoked.nave}. Saving rounds it down to a whole "
            "number; set it to the effective number of trials."
        )
    check_limit("samples", len(evoked.times))


def read_epochs(
    data: np.ndarray,
    times: np.ndarray,
    sfreq: float,
    baseline: tuple[float | None, float | None] | None,
    nave: float,
    window: slice,
    needs_baseline: bool,
) -> Recording:
    """Model the noise of whitened epochs (n_epochs, n_modes, n_times) over time.

    With ``needs_baseline`` the baseline stands in for a covariance, and is kept out of the
    fit, where it would fit itself.
    """
    if not data[:, :, window].any():
        raise ValueError("The data are zero throughout the window.")
    n_times, n_modes = len(times), data.shape[1]
    before, corrected = _corrected_samples(data, times, sfreq, baseline)
    inside = corrected[before : before + n_times]
    quiet = inside if MIN_BASELINE <= inside.sum() < n_times else times < 0.5 / sfreq
    has_baseline = MIN_BASELINE <= quiet.sum() < n_times
    if has_baseline:
        noise = data[:, :_SPECTRUM_MODES][:, :, quiet]
    else:  # the modes that sources hardly reach
        noise = data[:, n_modes // 2 :]
    spectrum = Spectrum.estimate(noise.reshape(-1, noise.shape[2]), has_mean=not corrected.any())

    def shifted(part: slice) -> slice:
        return slice(part.start + before, part.stop + before)

    fitted, samples = window, None
    if needs_baseline and has_baseline and data[:, :, quiet].any():
        first, last = np.flatnonzero(quiet)[[0, -1]]
        if window.stop > last + 1:
            fitted = slice(max(window.start, last + 1), window.stop)
            own = spectrum.noise(len(corrected), shifted(slice(first, last + 1)), corrected)
            samples = np.hstack([own.whiten(epoch[:, first : last + 1]) for epoch in data])
    whole = spectrum.noise(len(corrected), shifted(window), corrected)
    model = (
        whole if fitted == window else spectrum.noise(len(corrected), shifted(fitted), corrected)
    )
    within = slice(fitted.start - window.start, None)
    epochs = [Epoch(epoch[:, window], whole.covariance, within, model, nave) for epoch in data]
    return Recording(epochs, times[window], samples)


def _corrected_samples(
    data: np.ndarray,
    times: np.ndarray,
    sfreq: float,
    baseline: tuple[float | None, float | None] | None,
) -> tuple[int, np.ndarray]:
    """Return a mask of the samples whose mean was subtracted, and how early it starts.

    The mask reaches beyond the epoch if the baseline was cropped away.
    """
    n_times = len(times)
    if baseline is None:  # other tools correct without leaving a record
        for mask in (times < 0.5 / sfreq, times < -0.5 / sfreq, np.ones(n_times, bool)):
            part = data[:, :, mask]
            if mask.sum() > 1 and np.abs(part.mean(axis=2)).max() < 1e-3 * part.std():
                return 0, mask
        return 0, np.zeros(n_times, bool)
    start = times[0] if baseline[0] is None else baseline[0]
    end = times[-1] if baseline[1] is None else baseline[1]
    first = int(np.ceil((start - times[0]) * sfreq - 1e-3))
    last = max(first, int(np.floor((end - times[0]) * sfreq + 1e-3)))
    indices = np.arange(min(first, 0), max(last + 1, n_times))
    mask = (first <= indices) & (indices <= last)
    # One sample is not a mean to model: the data would be zero there.
    return int(-indices[0]), mask & (mask.sum() > 1)
