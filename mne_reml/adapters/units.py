"""Refuse data, positions and times that cannot be in SI units."""

from collections.abc import Mapping

import mne
import numpy as np
from mne.io.constants import FIFF

from ..core.noise.temporal import MIN_BASELINE

# Amplitudes are judged by the dipole (A·m) that would cause them, so the forward's units count too.
# A response takes 1e-9 to 1e-7 and raw EEG up to 1e-5; raw MEG may hold far more from the room.
_LARGEST_MOMENT = {"eeg": 1e-4, "mag": 1e-1, "grad": 1e-1}
_SMALLEST_MOMENT = 1e-11
_UNITS = {"eeg": ("V", "µV"), "mag": ("T", "fT"), "grad": ("T/m", "fT/cm")}
_SAMPLES = 64  # enough to tell an order of magnitude

_FARTHEST_SENSOR = 0.4  # m, from the sources; twice the length of a head
_SMALLEST_CAP = 0.05  # of the sources' width; under a centimetre for a whole brain

_OVERSHOOT = 10  # a bound this many times beyond the data is no loose way to say "all of them"
_USUAL_REACH = 0.5  # s; shorter data do not make a bound of a few seconds suspect


def typical_gains(gain: np.ndarray, info: mne.Info) -> dict[str, float]:
    """Return the field of a unit dipole by sensor type, from a gain (..., n_channels)."""
    rows, kinds = gain.reshape(-1, gain.shape[-1]), np.array(info.get_channel_types())
    sizes = np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
    return {str(kind): float(np.median(sizes[kinds == kind])) for kind in np.unique(kinds)}


def check_amplitudes(data: np.ndarray, kinds: np.ndarray, gains: Mapping[str, float]) -> None:
    """Refuse data (..., n_channels, n_times) that no head could give through such ``gains``.

    ``kinds`` (n_channels,) are the channels' types.
    """
    step = -(-data.shape[-1] // _SAMPLES)
    # Quantiles, so that offsets, bad channels and wild samples do not count.
    few = data[..., ::step].real
    swings = few - np.median(few, axis=-1, keepdims=True) if few.shape[-1] > 1 else few
    swings, peaks = np.quantile(np.abs(swings), 0.75, axis=-1), np.abs(data).max(axis=-1)
    for kind, gain in gains.items():
        if not gain or kind not in kinds:
            continue
        swing, peak = np.median(swings[..., kinds == kind]), peaks[..., kinds == kind].max()
        unit, usual = _UNITS[kind]
        if swing > _LARGEST_MOMENT[kind] * gain:
            raise ValueError(
                f"The {kind} channels vary by about {swing:.2g} {unit}, which would take a source "
                f"of {swing / gain:.1g} A·m. Are they in {usual}? Scale the data and their "
                f"covariance to SI units ({unit})."
            )
        # One sample, or a few, may fall where a filtered recording starts from zero.
        if data.shape[-1] >= MIN_BASELINE and 0 < peak < _SMALLEST_MOMENT * gain:
            raise ValueError(
                f"The {kind} channels reach only {peak:.2g} {unit}, which is far below any "
                f"brain's. Were they converted from {usual} twice? Scale the data and their "
                f"covariance to SI units ({unit})."
            )


def check_positions(fwd: mne.Forward, names: list[str]) -> None:
    """Refuse a forward model whose named sensors cannot have been around its sources."""
    used, sources = set(names), fwd["source_rr"]
    advice = "Give positions in metres, not in mm or cm, and compute the forward again."
    for kind, what in ((FIFF.FIFFV_EEG_CH, "electrode"), (FIFF.FIFFV_MEG_CH, "MEG sensor")):
        chs = [ch for ch in fwd["info"]["chs"] if ch["kind"] == kind and ch["ch_name"] in used]
        points = np.array([ch["loc"][:3] for ch in chs]).reshape(-1, 3)
        points = points[np.isfinite(points).all(axis=1) & points.any(axis=1)]
        if not len(points):  # a gain from another program may come without them
            continue
        if kind == FIFF.FIFFV_MEG_CH and fwd["info"].get("dev_head_t") is not None:
            points = mne.transforms.apply_trans(fwd["info"]["dev_head_t"], points)
        distance = np.median(np.linalg.norm(points - sources.mean(axis=0), axis=1))
        if distance > _FARTHEST_SENSOR:
            raise ValueError(
                f"The forward's {what} positions lie {distance:.3g} m from its sources: their "
                f"unit is wrong. {advice}"
            )
        width, brain = (np.ptp(each, axis=0).max() for each in (points, sources))
        if 0 < width < _SMALLEST_CAP * brain:
            raise ValueError(
                f"The forward's {what} positions span {width:.3g} m and its sources {brain:.3g} "
                f"m: the unit of one is wrong. {advice}"
            )


def check_seconds(times: np.ndarray, **bounds: float | None) -> None:
    """Refuse named bounds that lie so far beyond ``times`` (s) that they must be milliseconds."""
    reach = max(abs(times[0]), abs(times[-1]), _USUAL_REACH)
    for name, bound in bounds.items():
        if bound is not None and _OVERSHOOT * reach < abs(bound) < np.inf:
            raise ValueError(
                f"{name}={bound:g} is far outside the data, which run from {times[0]:.4g} to "
                f"{times[-1]:.4g} s. Times are in seconds: for {bound:g} milliseconds pass "
                f"{bound / 1e3:g}, and for no bound None."
            )
