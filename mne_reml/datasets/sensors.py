"""Helmets and caps on the template head, and their noise."""

import mne
import numpy as np
from numpy.typing import NDArray

from .conductor import SCALP_RADIUS, SPHERE_CENTER

_SFREQ = 200.0

# Each helmet's origin in head coordinates (m), fitted for a gap of 20 mm to fsaverage's scalp.
_HELMET_ORIGINS = {
    "neuromag": (0.0, -0.002, 0.045),
    "ctf151": (0.0, 0.016, 0.057),
    "ctf275": (0.0, 0.016, 0.055),
}

# Standard deviations in one trial: T, T/m and V for the sensors, A·m for all background dipoles.
_SENSOR_NOISE = {"mag": 40e-15, "grad": 2.5e-12, "eeg": 1e-6}
_BACKGROUND_MOMENT = 100e-9
_N_BACKGROUND_DIPOLES = 300


def parse_sensors(
    sensors: str | tuple[str, str],
) -> tuple[str | None, mne.channels.DigMontage | None]:
    """Split ``sensors`` into a MEG system and an EEG montage, either of which may be absent."""
    names = list(sensors) if isinstance(sensors, tuple | list) else [sensors]
    message = (
        f"sensors must be a recording's info, a MEG system ({', '.join(_HELMET_ORIGINS)}), an EEG "
        "montage from mne.channels.get_builtin_montages(), or a tuple with one of each; "
        f"got {sensors!r}."
    )
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(message)
    meg = [name for name in names if name in _HELMET_ORIGINS]
    eeg = [name for name in names if name not in _HELMET_ORIGINS]
    if len(meg) > 1 or len(eeg) > 1:
        raise ValueError(message)
    try:
        montage = mne.channels.make_standard_montage(eeg[0]) if eeg else None
    except ValueError:
        raise ValueError(message) from None
    return (meg[0] if meg else None), montage


def make_info(meg_system: str | None, montage: mne.channels.DigMontage | None) -> mne.Info:
    """Put a helmet, a cap or both on the template."""
    names, types, coils = [], [], []
    if meg_system is not None:
        helmet = mne.channels.read_meg_canonical_info(meg_system)
        names, types, coils = helmet.ch_names, helmet.get_channel_types(), helmet["chs"]
    electrodes = {} if montage is None else _place_electrodes(montage)
    info = mne.create_info([*names, *electrodes], _SFREQ, types + ["eeg"] * len(electrodes))

    if meg_system is not None:
        for channel, coil in zip(info["chs"][: len(coils)], coils, strict=True):
            channel.update(loc=coil["loc"], coil_type=coil["coil_type"])
        dev_head = np.eye(4)
        dev_head[:3, 3] = _HELMET_ORIGINS[meg_system]
        info["dev_head_t"] = mne.Transform("meg", "head", dev_head)
    if electrodes:
        # fsaverage's landmarks, which define the head frame
        landmarks = {"lpa": (-0.0825, 0, 0), "nasion": (0, 0.114, 0), "rpa": (0.0825, 0, 0)}
        info.set_montage(mne.channels.make_dig_montage(electrodes, coord_frame="head", **landmarks))
        # Only objects that hold data can be given a reference.
        carrier = mne.EvokedArray(np.zeros((info["nchan"], 1)), info)
        info = carrier.set_eeg_reference(projection=True).info
    return info


def _place_electrodes(montage: mne.channels.DigMontage) -> dict[str, NDArray[np.float64]]:
    """Move a cap from the head it was drawn on to the template's scalp sphere."""
    cap = mne.create_info(montage.ch_names, _SFREQ, "eeg").set_montage(montage)
    points = np.array([channel["loc"][:3] for channel in cap["chs"]])
    directions = points - sphere_center(points)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return dict(zip(cap.ch_names, SPHERE_CENTER + SCALP_RADIUS * directions, strict=True))


def sphere_center(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the centre (3,) of the sphere that fits points (n, 3)."""
    # On a sphere |p|² = 2 p·c + constant, which is linear in the centre c.
    design = np.column_stack([2 * points, np.ones(len(points))])
    return np.linalg.lstsq(design, np.sum(points**2, axis=1), rcond=None)[0][:3]


def make_noise_cov(info: mne.Info, fwd: mne.Forward) -> mne.Covariance:
    """Add sensor noise to the fields of dipoles with random places and orientations."""
    rng = np.random.default_rng(0)
    places = rng.integers(fwd["nsource"], size=_N_BACKGROUND_DIPOLES)
    moments = rng.standard_normal((_N_BACKGROUND_DIPOLES, 3))
    moments *= _BACKGROUND_MOMENT / np.linalg.norm(moments)
    gain = fwd["sol"]["data"].reshape(fwd["nchan"], -1, 3)
    fields = np.einsum("cdo,do->cd", gain[:, places], moments)
    names, kinds = fwd["sol"]["row_names"], info.get_channel_types()
    sensor_noise = np.array([_SENSOR_NOISE[kinds[info.ch_names.index(name)]] for name in names])
    return mne.Covariance(
        fields @ fields.T + np.diag(sensor_noise**2),
        list(names),
        bads=[],
        projs=info.copy()["projs"],
        nfree=100_000,  # the covariance is exact, not estimated
    )
