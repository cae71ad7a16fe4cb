"""The template as a FreeSurfer subject, written from files that come with nilearn."""

import logging
import tempfile
from pathlib import Path

import mne
import numpy as np

from .._utils.scratch import scratch_folder

logger = logging.getLogger("mne")


SUBJECT = "fsaverage5"

_IDENTITY_XFM = """MNI Transform File

Transform_Type = Linear;
Linear_Transform =
1 0 0 0
0 1 0 0
0 0 1 0;
"""


def cached_subjects_dir() -> Path:
    """Return a folder in the user's cache that holds the subject, or else a temporary one."""
    import pooch

    folder = pooch.os_cache("mne_reml") / "subjects"
    try:
        ensure_subject(folder)
    except OSError:
        return scratch_folder() / "subjects"
    return folder


def ensure_subject(subjects_dir: Path) -> None:
    """Write the subject unless it exists, so that no process ever sees half of it."""
    target = subjects_dir / SUBJECT
    if target.is_dir():
        return
    logger.info("Writing the template anatomy to %s", target)
    subjects_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=subjects_dir, prefix=".writing-") as scratch:
        draft = Path(scratch) / SUBJECT
        _write_surfaces(draft / "surf")
        _write_mri(draft / "mri")
        try:
            draft.rename(target)
        except OSError:
            if not target.is_dir():  # otherwise another process finished first
                raise


def _write_surfaces(folder: Path) -> None:
    import nibabel
    from nilearn.datasets import fetch_surf_fsaverage

    folder.mkdir(parents=True)
    bundled = fetch_surf_fsaverage("fsaverage5")
    # The template is its own registration target, so sphere.reg is the sphere.
    surfaces = {
        "white": "white",
        "pial": "pial",
        "inflated": "infl",
        "sphere": "sphere",
        "sphere.reg": "sphere",
    }
    for hemi, side in (("lh", "left"), ("rh", "right")):
        for name, nilearn_name in surfaces.items():
            points, triangles = nibabel.load(bundled[f"{nilearn_name}_{side}"]).agg_data()
            mne.write_surface(folder / f"{hemi}.{name}", points, triangles, verbose=False)
        curvature = nibabel.load(bundled[f"curv_{side}"]).agg_data()
        nibabel.freesurfer.write_morph_data(folder / f"{hemi}.curv", curvature)


def _write_mri(folder: Path) -> None:
    """Write a brain whose surface RAS, scanner RAS and MNI coordinates coincide."""
    import nibabel
    from nibabel.processing import resample_from_to
    from nilearn.datasets import load_mni152_template

    (folder / "transforms").mkdir(parents=True)
    (folder / "transforms" / "talairach.xfm").write_text(_IDENTITY_XFM)
    # FreeSurfer's axis order and field of view; 2 mm voxels keep volume source spaces quick.
    affine = np.array([[-2.0, 0, 0, 128], [0, 0, 2, -128], [0, -2, 0, 128], [0, 0, 0, 1]])
    brain = resample_from_to(load_mni152_template(), ((128, 128, 128), affine), order=0).get_fdata()
    image = nibabel.MGHImage(np.round(255 * brain / brain.max()).astype(np.uint8), affine)
    for name in ("T1.mgz", "brain.mgz"):
        nibabel.save(image, folder / name)
