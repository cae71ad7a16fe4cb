"""A boundary-element model of the template's brain, skull and scalp."""

import logging
from contextlib import suppress
from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF
from scipy.spatial import ConvexHull

from .._io.targets import atomic
from .scalp import bundled_surface

logger = logging.getLogger("mne")

N_VERTICES = 1000  # of each layer
_VERSION = 1  # in the cache's name; raise it with any change to the layers
_CENTER = np.array([0.0, -0.02, 0.005])  # MRI coordinates (m); all of the skull is in its sight
_THICKEST_SKULL = 0.007  # m
_CONDUCTIVITIES = {  # S/m; MNE's, so that the full fsaverage differs only in shape
    FIFF.FIFFV_BEM_SURF_ID_HEAD: 0.3,
    FIFF.FIFFV_BEM_SURF_ID_SKULL: 0.006,
    FIFF.FIFFV_BEM_SURF_ID_BRAIN: 0.3,
}


def make_layers(n_vertices: int) -> list[dict]:
    """Return the scalp, the outer skull and the inner skull, in MRI coordinates (m).

    All three have their vertices on the same rays. So they cannot cross, and the errors of
    their meshes largely cancel.
    """
    rays = _spiral(n_vertices)
    triangles = ConvexHull(rays).simplices
    inward = np.linalg.det(rays[triangles]) < 0
    triangles[inward] = triangles[inward, ::-1]
    scalp, inner = (_reach(bundled_surface(name), rays) for name in ("head", "inner_skull-bem"))
    # MNE ships no outer skull. Over the brain, bone and scalp are about equally thick.
    outer = inner + np.minimum((scalp - inner) / 2, _THICKEST_SKULL)
    shared = {"np": n_vertices, "ntri": len(triangles), "coord_frame": FIFF.FIFFV_COORD_MRI}
    return [
        shared
        | {"id": kind, "sigma": sigma, "rr": _CENTER + radii[:, None] * rays, "tris": triangles}
        for (kind, sigma), radii in zip(_CONDUCTIVITIES.items(), (scalp, outer, inner), strict=True)
    ]


def cached_solution(subject_dir: Path) -> mne.bem.ConductorModel:
    """Read the solved model from the subject's folder, or solve it and try to keep it there."""
    path = subject_dir / "bem" / f"mne_reml-{_VERSION}-{N_VERTICES}-bem-sol.fif"
    if path.is_file():
        with suppress(Exception):  # a damaged file fails in all sorts of ways, and is replaced
            return mne.read_bem_solution(path)
    bem = mne.make_bem_solution(make_layers(N_VERTICES))
    try:
        path.parent.mkdir(exist_ok=True)
        with atomic(path, overwrite=True) as scratch:
            mne.write_bem_solution(scratch.with_name(path.name), bem)
            scratch.with_name(path.name).replace(scratch)
    except OSError as error:
        logger.warning("The head model cannot be kept in %s: %s", path.parent, error.strerror)
        return bem
    return mne.read_bem_solution(path)  # the file rounds, and the first call must equal the next


def scaled_solution(bem: mne.bem.ConductorModel, scale: float) -> mne.bem.ConductorModel:
    """Return the model of a head of another size. The solution holds angles, so it stays."""
    surfaces = [
        mne.surface.complete_surface_info(surface | {"rr": scale * surface["rr"]})
        for surface in bem["surfs"]
    ]
    return mne.bem.ConductorModel(bem, surfs=surfaces)


def _spiral(count: int) -> np.ndarray:
    """Spread directions (count, 3) evenly, along a Fibonacci spiral."""
    z = 1 - 2 * (np.arange(count) + 0.5) / count
    angles = np.pi * (3 - np.sqrt(5)) * np.arange(count)
    return np.column_stack([np.sqrt(1 - z**2) * f(angles) for f in (np.cos, np.sin)] + [z])


def _reach(surface: dict, rays: np.ndarray) -> np.ndarray:
    """Return the distance (m) from the centre to where each ray (n, 3) first meets a surface."""
    # A ray passes through a triangle if it is a positive mixture of the corners.
    unmixing = np.linalg.inv(surface["rr"][surface["tris"]] - _CENTER).transpose(1, 2, 0)
    unmixing = unmixing.reshape(3, -1)
    mixtures = ((ray @ unmixing).reshape(3, -1) for ray in rays)
    return 1 / np.array([m[:, m.min(axis=0) > -1e-9].sum(axis=0).max() for m in mixtures])
