"""Put a recording's own sensors on the template, and refuse those that fit no head."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import apply_trans
from mne.utils import warn
from scipy.spatial.distance import pdist

from .alignment import Alignment, align, usual_alignment
from .names import named_positions
from .scalp import heights, landmarks, onto_scalp
from .sensors import sphere_center

_SCALES = 0.55, 1.3  # from a newborn's head to beyond the largest adult's
_CHILD = 0.8  # the template is larger than most heads: an adult's scale is 0.85 to 1
_OFF_SCALP = 0.03  # m; the lowest electrodes of a net, on the cheeks and the neck, stay within it
_MISNAMED = 0.05  # m; further than neighbours of the 10-10 system are apart
_MEG_HEIGHTS = -0.008, 0.15  # m; a sensor on the real scalp may be just under the template's
_FARTHEST = 0.3  # m, from the head's origin
# The fiducials of a spherical cap, whose equator runs through Fpz, T7 and Oz.
_ON_SPHERE = np.array([[-0.906, 0, -0.423], [0, 0.906, -0.423], [0.906, 0, -0.423]])
_MOST_LISTED = 40
_UNITS = "Positions must be in metres, in head coordinates: x to the right, y to the nose, z up."


@dataclass(frozen=True, eq=False)
class Placement:
    """Sensors on the template.

    Attributes
    ----------
    info : mne.Info
        The MEG and EEG channels, with the electrodes on the scalp.
    alignment : Alignment
        Where the template is, and how large.
    digitised : ndarray, shape (n, 3)
        The measured points that it was fitted to, in head coordinates (m). There may be none.
    """

    info: mne.Info
    alignment: Alignment
    digitised: np.ndarray


def place_sensors(info: mne.Info) -> Placement:
    """Fit the template to what was measured of the head, and move the electrodes onto it."""
    picks = mne.pick_types(info, meg=True, eeg=True, ref_meg=False, exclude=[])
    if not len(picks):
        raise ValueError("info has no MEG or EEG channel. Set the channels' types first.")
    eeg = [info["chs"][i] for i in mne.pick_types(info, eeg=True, exclude=[])]
    names = [ch["ch_name"] for ch in eeg]
    given = np.reshape([ch["loc"][:3] for ch in eeg], (-1, 3))
    given[~given.any(axis=1)] = np.nan
    is_good = ~np.isin(names, info["bads"])
    has_place, named = np.isfinite(given).all(axis=1), named_positions(names)
    has_name = np.isfinite(named).all(axis=1)
    # Other systems use some of the same names, such as C3, for other places.
    if has_place.any() and has_name[is_good].sum() < 0.75 * is_good.sum():
        named[:], has_name[:] = np.nan, False
    _refuse_unknown(names, is_good & ~has_place & ~has_name)
    far = np.linalg.norm(given, axis=1) > _FARTHEST
    _refuse(names, is_good & far, f"lie over {_FARTHEST:g} m from the head", _UNITS)
    has_place &= ~far

    used = has_place & is_good
    alignment, digitised = _fit(info, given[used], named[used], [*compress(names, used)])
    places = np.where(has_place[:, None], alignment.to_mri(given), named)
    gaps = np.zeros(len(names))
    gaps[has_place] = np.abs(heights(places[has_place])[0])
    remedy = f"Correct them, mark them as bad, or give them another type, such as EOG. {_UNITS}"
    what = f"lie over {1e3 * _OFF_SCALP:.0f} mm off the scalp that best fits"
    _refuse(names, is_good & (gaps > _OFF_SCALP), what, remedy)
    _check_names(names, used & has_name, np.linalg.norm(places - named, axis=1))

    if not len(digitised):
        if _is_sphere(given[used]):  # a sphere says less about a place than a name does
            places[has_name] = named[has_name]
        alignment = usual_alignment()
    kept = np.isfinite(places).all(axis=1) & (gaps <= _OFF_SCALP)
    points = alignment.to_head(onto_scalp(places[kept]))
    electrodes = dict(zip(compress(names, kept), points, strict=True))
    placed = _with_electrodes(info, electrodes, keep_dig=bool(len(digitised)))
    _check_helmet(placed, alignment, bool(len(digitised)))
    return Placement(placed, alignment, digitised)


def _fit(
    info: mne.Info, electrodes: np.ndarray, named: np.ndarray, names: list[str]
) -> tuple[Alignment, np.ndarray]:
    """Return where the template fits, and the points that show the subject's own head, if any."""
    dig = [d for d in info["dig"] or () if d["coord_frame"] == FIFF.FIFFV_COORD_HEAD]
    dig = [d for d in dig if np.isfinite(d["r"]).all()]
    cardinal = {d["ident"]: d["r"] for d in dig if d["kind"] == FIFF.FIFFV_POINT_CARDINAL}
    marks = np.reshape([cardinal[i] for i in (1, 2, 3) if {1, 2, 3} <= {*cardinal}], (-1, 3))
    if _are_made_up(marks, electrodes):
        marks = marks[:0]
    extra = np.reshape([d["r"] for d in dig if d["kind"] == FIFF.FIFFV_POINT_EXTRA], (-1, 3))
    usual, has_name = usual_alignment(), np.isfinite(named).all(axis=1)
    # MNE's montages of the 10-05 system were drawn on the template, and share its fiducials.
    is_template = len(marks) and np.abs(usual.to_mri(marks) - landmarks()).max() < 0.003
    shape = np.vstack([electrodes, extra])
    if (is_template and not len(extra)) or not len(shape) + len(marks):
        return usual, np.zeros((0, 3))
    is_ideal = not len(extra) and (_is_sphere(electrodes) or _is_net(electrodes, names))
    targets = landmarks()
    if is_ideal and not len(marks) and not has_name.any():
        center = sphere_center(electrodes)
        marks = center + np.linalg.norm(electrodes[0] - center) * _ON_SPHERE
    elif not len(marks) or (is_ideal and has_name.any()):
        marks, targets = electrodes[has_name], named[has_name]
    digitised = np.vstack([shape, marks])
    # The fit would shrink or swell the template in vain to reach points in another unit.
    size = np.median(np.linalg.norm(digitised, axis=1))
    alignment = align(shape, marks, targets) if 0.03 < size < _FARTHEST else None
    if alignment is None or not (is_ideal or _SCALES[0] < alignment.scale < _SCALES[1]):
        raise ValueError(
            f"The digitised points fit no head: they lie about {size:.3g} m from its origin, "
            f"where 0.1 m is usual. They are {_listed(names) or 'the head shape and fiducials'}. "
            f"{_UNITS}"
        )
    if is_ideal:
        return alignment, np.zeros((0, 3))
    if alignment.scale < _CHILD:
        warn(
            f"This head has {alignment.scale:.0%} of the template's size. The template is an "
            "adult's, whose skull and cortex differ from a child's."
        )
    return alignment, digitised


def _are_made_up(marks: np.ndarray, electrodes: np.ndarray) -> bool:
    """Tell whether MNE invented fiducials, all as far from the origin as the electrodes are."""
    if not len(marks) or not len(electrodes):
        return False
    radii, usual = np.linalg.norm(marks, axis=1), np.linalg.norm(electrodes, axis=1).mean()
    return bool(np.ptp(radii) < 1e-5 and abs(radii[0] / usual - 1) < 0.1)


def _is_sphere(points: np.ndarray) -> bool:
    """Tell whether electrodes (n, 3) come from an idealised montage."""
    if len(points) < 6:
        return False
    return bool(np.linalg.norm(points - sphere_center(points), axis=1).std() < 5e-4)


def _is_net(points: np.ndarray, names: list[str]) -> bool:
    """Tell whether electrodes (n, 3) come from one of MNE's geodesic nets, drawn on other heads."""
    for kind in mne.channels.get_builtin_montages():
        if kind.startswith("GSN") and len(names) > 2:
            net = mne.channels.make_standard_montage(kind).get_positions()["ch_pos"]
            if net.keys() >= set(names):
                if np.allclose(pdist(points), pdist([net[name] for name in names]), atol=1e-4):
                    return True
    return False


def _with_electrodes(info: mne.Info, electrodes: dict[str, np.ndarray], keep_dig: bool) -> mne.Info:
    """Return a copy with the MEG channels and these electrodes, in head coordinates (m)."""
    meg = mne.pick_types(info, meg=True, ref_meg=True, exclude=[])
    placed = mne.pick_info(info, sorted([*meg, *map(info.ch_names.index, electrodes)]))
    if electrodes and not keep_dig:
        marks = usual_alignment().to_head(landmarks())
        fiducials = dict(zip(("lpa", "nasion", "rpa"), marks, strict=True))
        placed.set_montage(
            mne.channels.make_dig_montage(electrodes, coord_frame="head", **fiducials)
        )
    for ch in placed["chs"]:
        if ch["ch_name"] in electrodes:
            # The reference's place is left out, since the fit removes any common reference.
            ch["loc"][:6] = *electrodes[ch["ch_name"]], 0, 0, 0
    return placed


def _check_helmet(info: mne.Info, alignment: Alignment, is_digitised: bool) -> None:
    meg = [info["chs"][i] for i in mne.pick_types(info, meg=True, ref_meg=False, exclude=[])]
    if not meg:
        return
    if info["dev_head_t"] is None:
        raise ValueError(
            'info["dev_head_t"] is missing, so the head\'s place among the MEG sensors is unknown.'
        )
    names = [ch["ch_name"] for ch in meg]
    points = apply_trans(info["dev_head_t"], [ch["loc"][:3] for ch in meg])
    remedy = 'Check info["dev_head_t"], the sensors\' positions and the digitised head shape.'
    _refuse(names, ~np.isfinite(points).all(axis=1), "have no position", remedy)
    height = heights(alignment.to_mri(points))[0]
    _refuse(names, height < _MEG_HEIGHTS[0], "lie inside the head", remedy)
    _refuse(names, height > _MEG_HEIGHTS[1], "lie far from the head", remedy)
    if not is_digitised:
        warn(
            "info has no digitised head shape or fiducials, so the template keeps its own size, "
            "which is larger than most heads."
        )


def _check_names(names: list[str], checked: np.ndarray, distances: np.ndarray) -> None:
    """Find a cap that is turned or mirrored, which fits a round head all too well."""
    astray = checked & (distances > _MISNAMED)
    what = f"lie over {1e3 * _MISNAMED:.0f} mm from where their names belong"
    if astray.sum() > checked.sum() / 3:
        _refuse(names, astray, what, f"Are two axes swapped, or left and right? {_UNITS}")
    if astray.any():
        warn(f"These electrodes {what}, and stay there: {_listed([*compress(names, astray)])}.")


def _refuse_unknown(names: list[str], unknown: np.ndarray) -> None:
    remedy = (
        'Set a montage, as in epochs.set_montage("biosemi128"); rename them; mark them as bad; '
        "or give those that are not on the scalp another type, such as EOG."
    )
    _refuse(names, unknown, "have no position, and no name of the 10-05 system", remedy)


def _refuse(names: Sequence[str], faulty: np.ndarray, what: str, remedy: str) -> None:
    if faulty.any():
        raise ValueError(f"These channels {what}: {_listed([*compress(names, faulty)])}. {remedy}")


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(repr, names[:_MOST_LISTED])) + more
