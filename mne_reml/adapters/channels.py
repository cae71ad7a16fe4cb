"""Choose the channels that a measurement, a forward model and a covariance share."""

from collections.abc import Iterable, Sequence

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import apply_trans, invert_transform
from mne.utils import logger, warn

from .._utils.limits import check_limit
from .._utils.logs import log_level

HEAD_SHIFT_LIMIT = 0.005  # m; twice what calibration allows for


def examples(names: Iterable[str]) -> str:
    """Quote the first few names."""
    names = list(names)
    return ", ".join(map(repr, names[:4])) + (", ..." if len(names) > 4 else "")


def usable_info(info: mne.Info, fwd: mne.Forward, noise_cov: mne.Covariance | None) -> mne.Info:
    """Return a copy with the good shared channels, sorted by name.

    The order makes the result independent of the order in any input.
    """
    bads = {*info["bads"], *(() if noise_cov is None else noise_cov["bads"])}
    _refuse_derived_eeg(info, fwd, bads)
    picks = mne.pick_types(info, meg=True, eeg=True, ref_meg=False, exclude=list(bads))
    if not len(picks):
        raise ValueError("The data have no good MEG or EEG channel. Check the types and bads.")
    kinds = dict(zip(info.ch_names, info.get_channel_types(), strict=True))
    names = _shared([info.ch_names[i] for i in picks], kinds, fwd["sol"]["row_names"], "forward")
    if noise_cov is not None:
        names = _shared(names, kinds, noise_cov.ch_names, "noise covariance")
    check_limit("channels", len(names))
    if any(kinds[name] != "eeg" for name in names):
        _check_compensation(info, fwd, names)
    index = {name: i for i, name in enumerate(info.ch_names)}
    with log_level("error"):
        used = mne.pick_info(info, [index[name] for name in sorted(names)])
    if (shift := head_shift(fwd["info"], used)) > HEAD_SHIFT_LIMIT:
        logger.warning(
            f"The head lies {1e3 * shift:.0f} mm from where the forward has it. Compute the "
            "forward from these data's info."
        )
    return used


def head_shift(other: mne.Info, used: mne.Info) -> float:
    """Return how far apart (m) two records put the brain in the helmet; zero without MEG."""
    transforms = other.get("dev_head_t"), used["dev_head_t"]
    if None in transforms or all(ch["kind"] != FIFF.FIFFV_MEG_CH for ch in used["chs"]):
        return 0.0
    cortex = np.vstack([0.06 * np.eye(3), -0.06 * np.eye(3)]) + (0, 0, 0.04)
    first, second = (apply_trans(invert_transform(each), cortex) for each in transforms)
    return float(np.linalg.norm(first - second, axis=1).mean())


def removed_directions(projs: Iterable[mne.Projection], info: mne.Info) -> np.ndarray:
    """Return an orthonormal basis (n_channels, k) of what is projected out of the data.

    That is every projector, active or not, and the EEG's common mode. Removing the latter
    undoes any common reference exactly, so a stored average reference is not needed.
    """
    index = {name: i for i, name in enumerate(info.ch_names)}
    is_eeg = np.array(info.get_channel_types()) == "eeg"
    if is_eeg.sum() == 1:
        raise ValueError("A single EEG channel carries no reference-free signal; drop it.")
    vectors = [is_eeg[None].astype(float)]
    for proj in projs:
        if proj["kind"] == FIFF.FIFFV_PROJ_ITEM_EEG_AVREF or "Average EEG" in proj["desc"]:
            continue
        columns = proj["data"]["col_names"]
        shared = [i for i, name in enumerate(columns) if name in index]
        vector = np.zeros((proj["data"]["nrow"], len(index)))
        vector[:, [index[columns[i]] for i in shared]] = proj["data"]["data"][:, shared]
        vectors.append(vector)
    stacked = np.vstack(vectors)
    stacked = stacked[stacked.any(axis=1)]
    stacked /= np.linalg.norm(stacked, axis=1, keepdims=True)
    basis, singular, _ = np.linalg.svd(stacked.T, full_matrices=False)
    return basis[:, singular > 1e-2 * singular.max(initial=0)]  # MNE's threshold


def _shared(names: list[str], kinds: dict[str, str], other: Sequence[str], what: str) -> list[str]:
    """Keep the names in ``other``. A whole sensor type may be absent, but not most of one."""
    available = set(other)
    missing = [name for name in names if name not in available]
    shared = [name for name in names if name in available]
    squeezed = {_squeeze(name) for name in available - set(names)}
    misspelt = any(_squeeze(name) in squeezed for name in missing)
    used_kinds = {kinds[name] for name in shared}
    lost = [name for name in missing if kinds[name] in used_kinds]
    if misspelt or len(lost) >= len(shared):
        unmatched = [name for name in other if name not in kinds] or other
        raise ValueError(
            f"Only {len(shared)} of the data's {len(names)} good channels are in the {what}. "
            f"The data have {examples(missing)}; the {what} has {examples(unmatched)}. "
            f"Rename the channels, or compute the {what} for this recording."
        )
    if missing:
        warn(f"{len(missing)} channels are not in the {what} and go unused: {examples(missing)}")
    return shared


def _squeeze(name: str) -> str:
    return name.split("-")[0].replace(" ", "").lower()


def _refuse_derived_eeg(info: mne.Info, fwd: mne.Forward, bads: set[str]) -> None:
    """Refuse bipolar and CSD channels, unless the analysis does without them anyway."""
    kinds = {FIFF.FIFFV_COIL_EEG_BIPOLAR: "bipolar", FIFF.FIFFV_COIL_EEG_CSD: "CSD"}
    good = [ch for ch in info["chs"] if ch["ch_name"] not in bads]
    eeg = [ch for ch in good if ch["kind"] == FIFF.FIFFV_EEG_CH]
    modelled = {ch["ch_name"] for ch in fwd["info"]["chs"] if ch["kind"] == FIFF.FIFFV_EEG_CH}
    derived = [ch for ch in eeg if ch["coil_type"] in kinds]
    for channel in derived:
        if channel["ch_name"] in modelled or (modelled and 2 * len(derived) > len(eeg)):
            raise ValueError(
                f"Channel {channel['ch_name']!r} holds {kinds[channel['coil_type']]} data, which "
                "a forward model does not describe. Use EEG in a common reference."
            )


def _check_compensation(info: mne.Info, fwd: mne.Forward, names: list[str]) -> None:
    used = set(names)
    grades = {
        int(ch["coil_type"]) >> 16
        for ch in fwd["info"]["chs"]
        if ch["kind"] == FIFF.FIFFV_MEG_CH and ch["ch_name"] in used
    }
    grade = info.compensation_grade or 0
    if grades != {grade}:
        raise ValueError(
            f"The data have compensation grade {grade} and the forward has {max(grades)}. "
            "Call apply_gradient_compensation on the data, or compute the forward from their info."
        )
    if grade and not len(mne.pick_types(info, meg=False, ref_meg=True, exclude=[])):
        warn(
            "These compensated data have no reference channels. The forward is right only if "
            "it was computed while they were present."
        )
