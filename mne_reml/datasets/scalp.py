"""The template's scalp and landmarks, which come with MNE."""

from functools import cache
from importlib.resources import files

import mne
import numpy as np
from mne.transforms import invert_transform
from scipy.spatial import KDTree

from .._utils.logs import log_level

_CUTS = 4  # of each triangle's sides, which leaves a point every 2 mm or so


def bundled_file(name: str) -> str:
    """Return the path of one of the fsaverage files that MNE ships."""
    return str(files("mne") / "data" / "fsaverage" / f"fsaverage-{name}.fif")


def bundled_surface(name: str) -> dict:
    """Read ``"head"`` or ``"inner_skull-bem"``, in MRI coordinates (m)."""
    with log_level("warning"):
        return mne.read_bem_surfaces(bundled_file(name))[0]


def usual_mri_head_t() -> mne.Transform:
    """Return the transform to the head frame that the template's own landmarks define."""
    return invert_transform(mne.read_trans(bundled_file("trans")))


def landmarks() -> np.ndarray:
    """Return the left ear, the nasion and the right ear, shape (3, 3), in MRI coordinates (m)."""
    points = mne.io.read_fiducials(bundled_file("fiducials"))[0]
    return np.array([point["r"] for point in sorted(points, key=lambda p: p["ident"])], float)


def heights(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how far (m) points (n, 3) in MRI coordinates lie above the scalp, and its normals."""
    tree, normals = _dense_scalp()
    nearest = tree.query(points)[1]
    return np.sum((points - tree.data[nearest]) * normals[nearest], axis=1), normals[nearest]


def onto_scalp(points: np.ndarray) -> np.ndarray:
    """Move points (n, 3) in MRI coordinates to the nearest place on the scalp."""
    for _ in range(2):  # the first step follows a flat scalp
        height, normals = heights(points)
        points = points - height[:, None] * normals
    return points


@cache
def _dense_scalp() -> tuple[KDTree, np.ndarray]:
    scalp, steps = bundled_surface("head"), range(_CUTS)
    corners = [(i, j, _CUTS - 1 - i - j) for i in steps for j in steps if i + j < _CUTS]
    weights = (np.array(corners) + 1 / 3) / _CUTS
    points, normals = ((weights @ scalp[key][scalp["tris"]]).reshape(-1, 3) for key in ("rr", "nn"))
    return KDTree(points), normals / np.linalg.norm(normals, axis=1, keepdims=True)
