"""Clusters of an fMRI statistical map, as weights on the locations of a forward model."""

import logging
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import apply_trans
from numpy.typing import NDArray

from .._utils.logs import log_level

if TYPE_CHECKING:
    from nibabel.spatialimages import SpatialImage

# An alias is evaluated lazily, so the signature can be read without nibabel.
type Image = str | Path | SpatialImage

logger = logging.getLogger("mne")

# Sources lie on the white surface, but the BOLD signal comes from the grey matter above it (m).
_CORTICAL_HEIGHTS = (0.0, 0.0015, 0.003)
# However sparse the locations, none stands for tissue farther away than this (m).
_MAX_SURFACE_REACH = 0.02
_MAX_DISCRETE_CELL = 0.01


def fmri_clusters(
    image: Image,
    fwd: mne.Forward,
    *,
    threshold: float,
    space: Literal["mni", "subject"] = "mni",
    min_size: int = 1,
    tail: Literal[-1, 0, 1] = 1,
    subject: str | None = None,
    subjects_dir: str | Path | None = None,
    verbose: bool | str | int | None = None,
) -> list[NDArray[np.float64]]:
    """Threshold a statistical map and carry each of its clusters over to the source space.

    Parameters
    ----------
    image : path-like | nibabel.spatialimages.SpatialImage
        One volume, such as a NIfTI file of z or t values, with its axes in any order. NaNs are
        below any threshold.
    fwd : mne.Forward
        The forward model, on a surface, volume, discrete or mixed source space.
    threshold : float
        The magnitude that a voxel must exceed, in the map's units.
    space : "mni" | "subject"
        What the image's affine leads to: MNI coordinates, or the scanner RAS coordinates of the
        subject's anatomical MRI, to which the map must already be registered.
    min_size : int
        The fewest voxels in a cluster. Voxels are connected if they share a face.
    tail : 1 | -1 | 0
        Take values above ``threshold`` (1), below ``-threshold`` (-1), or both (0). A cluster never
        mixes signs.
    subject : str | None
        The FreeSurfer subject, if the source space does not name the right one.
    subjects_dir : path-like | None
        The FreeSurfer subjects folder; by default MNE's ``SUBJECTS_DIR``. The subject's
        ``mri/orig.mgz`` or ``mri/T1.mgz`` is read, and for MNI ``mri/transforms/talairach.xfm``.
        fsaverage and the template head need no files.
    verbose : bool | str | int | None
        The logging level, as in :func:`mne.verbose`.

    Returns
    -------
    clusters : list of ndarray, shape (n_locations,)
        For each cluster that touches the source space, from most voxels to fewest, a weight for
        each location in the order of ``fwd["src"]``. The weight is the share of the location's
        patch of cortex or grid cell that is in the cluster, scaled so that the largest is 1.

    Notes
    -----
    Locations are usually farther apart than voxels, so reading the map at the locations alone
    would lose small clusters; hence the patches and cells.

    As in MNE, MNI coordinates come from FreeSurfer's affine registration to MNI305. They differ
    from MNI152 by a few mm, and an affine registration does not align individual sulci.
    """
    from scipy import ndimage

    if not isinstance(fwd, mne.Forward):
        raise TypeError(f"fwd must be an mne.Forward, got {type(fwd).__name__}.")
    if space not in ("mni", "subject"):
        raise ValueError(f"space must be 'mni' or 'subject', got {space!r}.")
    with log_level(verbose):
        values, affine = _read_volume(image)
        labels, sizes = _label_clusters(values, threshold, tail, min_size)

        voxel_size = 1e-3 * np.linalg.norm(affine[:3, :3], axis=0).min()
        points, owners = _sample_tissue(fwd, voxel_size)
        points_mm = 1e3 * apply_trans(
            _mri_to_world(fwd["src"], space, subject, subjects_dir), points
        )
        voxels = apply_trans(np.linalg.inv(affine), points_mm)
        found = ndimage.map_coordinates(labels, voxels.T, order=0, mode="grid-constant")

        touched = np.unique(found[found > 0])
        if len(touched) == 0:
            cluster_mm = apply_trans(affine, np.argwhere(labels))
            raise ValueError(
                f"The map misses the source space: none of its {len(sizes)} cluster(s) touches a "
                f"source location. The clusters span {_extent(cluster_mm)} and the sources "
                f"{_extent(points_mm)}. Check that space={space!r} is right for this image, and "
                "that the source space covers the active region."
            )
        logger.info("%d of %d fMRI cluster(s) touch the source space", len(touched), len(sizes))

        n_samples = np.bincount(owners)
        clusters = []
        for label in sorted(touched, key=lambda label: -sizes[label]):
            share = np.bincount(owners[found == label], minlength=len(n_samples)) / n_samples
            clusters.append(share / share.max())
        return clusters


def _read_volume(
    image: Image,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the 3-D values and the affine from voxels to mm."""
    import nibabel

    volume = (
        nibabel.load(Path(image).expanduser()) if isinstance(image, str | os.PathLike) else image
    )
    if not isinstance(volume, nibabel.spatialimages.SpatialImage):
        raise TypeError(
            f"image must be a nibabel volume image or the path of one, got {type(volume).__name__}."
        )
    if len(volume.shape) < 3 or np.prod(volume.shape[3:]) != 1:
        raise ValueError(
            f"image must hold one 3-D statistical map, but has shape {volume.shape}. "
            "Choose one volume of a series with nilearn.image.index_img."
        )
    # For a NIfTI file with neither code set, nibabel invents an affine.
    unplaced = isinstance(volume.header, nibabel.Nifti1Header) and not (
        volume.header["sform_code"] or volume.header["qform_code"]
    )
    if unplaced or volume.affine is None:
        raise ValueError("image has no affine (sform or qform), so its position is unknown.")
    return volume.get_fdata(caching="unchanged").reshape(volume.shape[:3]), volume.affine


def _label_clusters(
    values: NDArray[np.float64], threshold: float, tail: int, min_size: int
) -> tuple[NDArray[np.int32], dict[int, int]]:
    """Return a volume of cluster numbers, with 0 for none, and each cluster's voxel count."""
    from scipy import ndimage

    if tail not in (-1, 0, 1):
        raise ValueError(f"tail must be 1, -1 or 0, got {tail!r}.")
    if not threshold >= 0:
        raise ValueError(
            f"threshold must be zero or more, got {threshold}. For negative values, use tail=-1."
        )
    if not min_size >= 1:
        raise ValueError(f"min_size must be at least 1 voxel, got {min_size}.")

    labels = np.zeros(values.shape, dtype=np.int32)
    for sign in (1, -1) if tail == 0 else (tail,):
        beyond = sign * values > threshold
        labels[beyond] = ndimage.label(beyond)[0][beyond] + labels.max()
    if not labels.any():
        known = values[~np.isnan(values)]
        held = f"range from {known.min():.3g} to {known.max():.3g}" if known.size else "are all NaN"
        raise ValueError(
            f"The map has nothing above threshold={threshold:g} with tail={tail}: "
            f"its values {held}."
        )

    sizes = np.bincount(labels[labels > 0])
    if sizes.max() < min_size:
        raise ValueError(
            f"No cluster above threshold={threshold:g} has min_size={min_size} voxels: "
            f"the largest has {sizes.max()}."
        )
    labels[sizes[labels] < min_size] = 0
    return labels, {int(label): int(sizes[label]) for label in np.flatnonzero(sizes >= min_size)}


def _sample_tissue(
    fwd: mne.Forward, voxel_size: float
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return points (surface RAS, m) that fill the source space, and the location each is in."""
    points, owners, n_locations = [], [], 0
    for part in fwd["src"]:
        if len(part["vertno"]) == 0:
            continue
        in_head_frame = part["coord_frame"] == FIFF.FIFFV_COORD_HEAD
        to_mri = np.linalg.inv(fwd["mri_head_t"]["trans"]) if in_head_frame else np.eye(4)
        positions = apply_trans(to_mri, part["rr"])
        if part["type"] == "surf":
            vertices, owner = _surface_patches(part)
            normals = apply_trans(to_mri, part["nn"][vertices], move=False)
            samples = positions[vertices] + np.multiply.outer(_CORTICAL_HEIGHTS, normals)
        else:
            owner = np.arange(len(part["vertno"]))
            samples = positions[part["vertno"]] + _cell_offsets(part, voxel_size)[:, np.newaxis]
        points.append(samples.reshape(-1, 3))
        owners.append(np.tile(n_locations + owner, len(samples)))
        n_locations += len(part["vertno"])
    return np.concatenate(points), np.concatenate(owners)


def _surface_patches(hemisphere: dict[str, Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the mesh vertices near a location, and the index of the nearest along the surface.

    MNE's patch information will not do: it is optional, and it refers to locations that the
    forward model may since have dropped.
    """
    from scipy import sparse

    mesh, triangles, used = hemisphere["rr"], hemisphere["tris"], hemisphere["vertno"]
    starts, ends = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    lengths = np.linalg.norm(mesh[starts] - mesh[ends], axis=1)
    edges = sparse.csr_matrix((lengths, (starts, ends)), shape=(len(mesh), len(mesh)))
    # Without a limit, the rim of a restricted source space would claim the rest of the cortex.
    reach = min(2 * _spacing(mesh[used]), _MAX_SURFACE_REACH)
    _, _, nearest = sparse.csgraph.dijkstra(
        edges, directed=False, indices=used, limit=reach, min_only=True, return_predecessors=True
    )
    vertices = np.flatnonzero(nearest >= 0)
    index_of_vertex = np.zeros(len(mesh), dtype=np.intp)
    index_of_vertex[used] = np.arange(len(used))
    return vertices, index_of_vertex[nearest[vertices]]


def _cell_offsets(grid: dict[str, Any], voxel_size: float) -> NDArray[np.float64]:
    """Return offsets (m) that fill one cell of a grid at least as finely as the voxels do."""
    if grid["type"] == "vol":
        width = float(np.linalg.norm(grid["rr"][1] - grid["rr"][0]))
    else:
        width = min(_spacing(grid["rr"]), _MAX_DISCRETE_CELL)
    count = max(1, int(np.ceil(width / voxel_size - 1e-3)))  # rounding must not add a step
    steps = width * ((np.arange(count) + 0.5) / count - 0.5)
    return np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(-1, 3)


def _spacing(points: NDArray[np.float64]) -> float:
    """Return the median distance to the nearest other point; infinite for a single point."""
    from scipy.spatial import KDTree

    return float(np.median(KDTree(points).query(points, k=2)[0][:, 1]))


def _mri_to_world(
    src: mne.SourceSpaces, space: str, subject: str | None, subjects_dir: str | Path | None
) -> NDArray[np.float64]:
    """Return the affine (m) from FreeSurfer's surface RAS to the image's coordinates."""
    import nibabel

    subject = subject or src[0].get("subject_his_id")
    if subject is not None and re.fullmatch(r"fsaverage\d?", subject):
        return np.eye(4)  # its surface RAS, scanner RAS and MNI coordinates coincide
    if space == "subject":
        for part in src:
            if part.get("mri_ras_t") is not None:  # a volume remembers the MRI it was made from
                return part["mri_ras_t"]["trans"]

    needed = f"Placing a map with space={space!r} needs the subject's FreeSurfer MRI"
    if subject is None:
        raise ValueError(f"{needed}, but the source space names no subject. Pass subject.")
    subjects_dir = subjects_dir or mne.get_config("SUBJECTS_DIR")
    if subjects_dir is None:
        raise ValueError(f"{needed}. Pass subjects_dir, the folder that holds {subject!r}.")
    subjects_dir = Path(subjects_dir).expanduser()
    folder = subjects_dir / subject / "mri"
    scans = [folder / name for name in ("orig.mgz", "T1.mgz") if (folder / name).is_file()]
    if not scans:
        raise FileNotFoundError(f"{needed}, but {folder} has neither orig.mgz nor T1.mgz.")
    if space == "mni":
        return mne.read_talxfm(subject, subjects_dir)["trans"]
    header = nibabel.load(scans[0]).header
    to_scanner = header.get_vox2ras() @ np.linalg.inv(header.get_vox2ras_tkr())
    to_scanner[:3, 3] *= 1e-3
    return to_scanner


def _extent(points_mm: NDArray[np.float64]) -> str:
    spans = zip("xyz", points_mm.min(axis=0), points_mm.max(axis=0), strict=True)
    return ", ".join(f"{axis} {low:.0f} to {high:.0f}" for axis, low, high in spans) + " mm"
