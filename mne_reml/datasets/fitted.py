"""The forward model of a recording's own sensors on the template, and its error."""

from pathlib import Path

import mne
import numpy as np
from mne.transforms import apply_trans

from ..inverse.forward_note import note_error
from ..simulation.fields import ForwardError
from .layers import scaled_solution
from .placement import Placement

FULL_SUBJECT = "fsaverage"
_FULL_SOLUTION = "bem/fsaverage-5120-5120-5120-bem-sol.fif"
_FULL_FILES = _FULL_SOLUTION, "surf/lh.white", "surf/rh.white", "surf/lh.sphere", "surf/rh.sphere"


def find_full_fsaverage(subjects_dir: str | Path | None) -> Path | None:
    """Return the folder that holds what ``fetch_fsaverage`` downloads, if there is one.

    Only ``subjects_dir`` is searched, or without it the places where MNE puts that subject.
    """
    data = Path(mne.get_config("MNE_DATA") or "~/mne_data")
    usual = mne.get_config("SUBJECTS_DIR"), data / "MNE-fsaverage-data"
    for name in filter(None, usual) if subjects_dir is None else [subjects_dir]:
        folder = Path(name).expanduser().resolve()
        if all((folder / FULL_SUBJECT / file).is_file() for file in _FULL_FILES):
            return folder
    return None


def full_solution(subjects_dir: Path) -> mne.bem.ConductorModel:
    """Read the solved model of the full fsaverage."""
    return mne.read_bem_solution(subjects_dir / FULL_SUBJECT / _FULL_SOLUTION)


def template_error(placement: Placement) -> ForwardError:
    """Return how wrong the template is for a head.

    A cortex lies over a centimetre from the template's even where the scalps meet, and the
    template's own normals turn by 70° within that distance. A cap that was not measured sits
    differently on each head. EEG scales with the skull's conductivity and thickness, and MEG with
    depth alone.
    """
    shift, rotation = (0.012, 4.0) if len(placement.digitised) else (0.014, 5.0)
    has_eeg = "eeg" in placement.info.get_channel_types()
    return ForwardError(shift, rotation, 0.4 if has_eeg else 0.2, 70.0)


def fitted_forward(
    placement: Placement, src: mne.SourceSpaces, bem: mne.bem.ConductorModel
) -> mne.Forward:
    """Compute the fields in the scaled head, changing ``src``.

    The sources then get the template's size back. So their MRI coordinates are MNI coordinates,
    and all subjects share one source space.
    """
    scale = placement.alignment.scale
    mri_head_t = mne.Transform("mri", "head", placement.alignment.mri_to_head)
    unscaled = [part["rr"] for part in src]
    for part in src:
        part["rr"] = scale * part["rr"]
    fwd = mne.make_forward_solution(
        placement.info, mri_head_t, src, scaled_solution(bem, scale), on_inside="ignore"
    )
    for part, points in zip(fwd["src"], unscaled, strict=True):
        part["rr"] = apply_trans(mri_head_t, points)
    fwd["source_rr"] = np.vstack([part["rr"][part["vertno"]] for part in fwd["src"]])
    note_error(fwd, template_error(placement))
    return fwd
