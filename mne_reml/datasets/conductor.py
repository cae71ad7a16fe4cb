"""The template's spherical conductor, the sources in it, and their fields."""

from numbers import Real
from pathlib import Path
from typing import Any

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import apply_trans, invert_transform

_SURFACE_SPACINGS = (*(f"ico{n}" for n in range(2, 6)), *(f"oct{n}" for n in range(2, 7)))

# The sphere that best fits fsaverage's upper scalp, in head coordinates (m). The white surface
# reaches 86 mm from its centre, so the innermost shell holds all of it.
SPHERE_CENTER = np.array([-0.0011, 0.0121, 0.0424])
SCALP_RADIUS = 0.097
_RELATIVE_RADII = (0.90, 0.92, 0.97, 1.0)


def check_spacing(spacing: str | float) -> None:
    """Refuse what is neither a surface spacing nor a grid step in mm."""
    # The bounds catch a step given in metres, whose grid would not fit in memory.
    is_grid_step = isinstance(spacing, Real) and 2 <= float(spacing) <= 50
    if not is_grid_step and spacing not in _SURFACE_SPACINGS:
        raise ValueError(
            f"spacing must be one of {', '.join(_SURFACE_SPACINGS)}, or a grid step from 2 to "
            f"50 mm; got {spacing!r}."
        )


def innermost_sphere(mri_head_t: mne.Transform) -> tuple[float, ...]:
    """Return its centre in MRI coordinates, and its radius (m)."""
    center = apply_trans(invert_transform(mri_head_t), SPHERE_CENTER)
    return *center, _RELATIVE_RADII[0] * SCALP_RADIUS


def make_sources(
    spacing: str | float, subject: str, subjects_dir: Path, **bounds: Any
) -> mne.SourceSpaces:
    """Cover the cortex, or fill the brain within a ``sphere`` or a ``bem`` with a grid."""
    import nibabel

    if isinstance(spacing, str):
        return mne.setup_source_space(subject, spacing, subjects_dir=subjects_dir, add_dist="patch")
    src = mne.setup_volume_source_space(
        subject, pos=spacing, mindist=1.0, subjects_dir=subjects_dir, **bounds
    )
    grid = src[0]
    brain = nibabel.load(subjects_dir / subject / "mri" / "brain.mgz")
    mri_to_voxel = np.linalg.inv(brain.header.get_vox2ras_tkr())
    voxels = np.rint(apply_trans(mri_to_voxel, 1e3 * grid["rr"][grid["vertno"]])).astype(int)
    in_brain = np.asarray(brain.dataobj)[tuple(voxels.T)] > 0
    grid["inuse"][grid["vertno"][~in_brain]] = 0
    grid.update(vertno=grid["vertno"][in_brain], nuse=int(in_brain.sum()))
    return src


def make_forward(info: mne.Info, src: mne.SourceSpaces, mri_head_t: mne.Transform) -> mne.Forward:
    """Compute the forward model, moving ``src`` to head coordinates in place."""
    # Given a transform, MNE tests MRI-frame sources against the head-frame sphere, and wrongly
    # drops many. So it gets head-frame sources, and the transform is recorded afterwards.
    for part in src:
        part["rr"] = apply_trans(mri_head_t, part["rr"])
        part["nn"] = apply_trans(mri_head_t, part["nn"], move=False)
        part["coord_frame"] = FIFF.FIFFV_COORD_HEAD
    conductor = mne.make_sphere_model(SPHERE_CENTER, SCALP_RADIUS, relative_radii=_RELATIVE_RADII)
    fwd = mne.make_forward_solution(info, None, src, conductor)
    for record in (fwd["mri_head_t"], fwd["info"]["mri_head_t"]):
        record["trans"] = mri_head_t["trans"].copy()
    return fwd
