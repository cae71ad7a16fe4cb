"""Name a source's place, and give it in MNI coordinates."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import mne
import numpy as np
from mne.transforms import apply_trans

from .._io.targets import PathLike
from .._utils.logs import log_level
from ..adapters.space import AnyLabel
from .regions import Region

type Atlas = str | Sequence[AnyLabel] | None

# Their MRI coordinates are MNI coordinates, and the coarser are the first vertices of fsaverage.
_TEMPLATES = ("fsaverage", "fsaverage3", "fsaverage4", "fsaverage5", "fsaverage6")


def subjects_folder(subjects_dir: PathLike | None) -> Path | None:
    """Return the given folder, which must exist, or else MNE's, if it has one."""
    if subjects_dir is not None and not Path(subjects_dir).expanduser().is_dir():
        raise FileNotFoundError(f"subjects_dir {subjects_dir} does not exist.")
    name = subjects_dir or mne.get_config("SUBJECTS_DIR")
    return Path(name).expanduser() if name else None


def mri_to_mni(subject: str | None, folder: Path | None) -> np.ndarray:
    """Return the matrix (4, 4) from MRI to MNI305 coordinates (m), or NaN if it is unknown."""
    if subject in _TEMPLATES:
        return np.eye(4)
    if subject and folder:
        mri = folder / subject / "mri"
        has_image = any((mri / name).is_file() for name in ("orig.mgz", "T1.mgz"))
        if has_image and (mri / "transforms" / "talairach.xfm").is_file():
            with log_level("warning"):
                return mne.read_talxfm(subject, folder)["trans"]
    return np.full((4, 4), np.nan)


def peak_in_mri(region: Region, subject: str | None, folder: Path | None) -> np.ndarray:
    """Return a region's peak (3,) in the subject's MRI frame (m), or NaN if it is unknown.

    After a group's morphs, the region's own position is a mean over other heads.
    """
    if region._space.normals is not None or region.n_subjects is None:
        return region.peak_position
    if _is_cortical(region):
        part, vertex = region.peak
        if path := _find(f"surf/{('lh', 'rh')[part]}.white", subject, folder):
            with log_level("warning"):
                return mne.read_surface(path)[0][vertex] / 1e3
    return np.full(3, np.nan)


def hemisphere(region: Region, mni: np.ndarray) -> str:
    """Return the side of a region's peak, which lies at ``mni`` (3,) if that is known."""
    if _is_cortical(region):
        return ("lh", "rh")[region.peak[0]]
    return "lh" if (region.peak_position if np.isnan(mni[0]) else mni)[0] < 0 else "rh"


def namer(atlas: Atlas, subject: str | None, folder: Path | None) -> Callable[[Region], str | None]:
    """Return what names a region's peak. Each file is read once, when it is first needed."""
    if atlas is None:
        return lambda region: None
    if isinstance(atlas, AnyLabel):
        atlas = [atlas]
    if not isinstance(atlas, str):
        if not isinstance(atlas, Sequence) or not all(isinstance(x, AnyLabel) for x in atlas):
            raise TypeError(f"atlas must be a name, a list of labels or None, got {atlas!r:.80}.")
        return lambda region: _in_labels(region, atlas)
    read_annot, read_volume = cache(_read_annot), cache(_read_volume)

    def name(region: Region) -> str | None:
        (part, vertex), is_cortical = region.peak, _is_cortical(region)
        if is_cortical:
            hemi = ("lh", "rh")[part]
            file = f"label/{hemi}.{'aparc' if atlas == 'auto' else atlas}.annot"
        else:
            file = f"mri/{'aparc+aseg' if atlas == 'auto' else atlas}.mgz"
        if (path := _find(file, subject, folder)) is None:
            if atlas == "auto":
                return None
            raise FileNotFoundError(
                f"Subject {subject!r} has no {file} in {folder or 'any folder'}. Check atlas and "
                "subjects_dir."
            )
        if not is_cortical:
            return _in_volume(peak_in_mri(region, subject, folder), *read_volume(path))
        codes, names = read_annot(path)
        return f"{names[codes[vertex]].decode()}-{hemi}" if codes[vertex] >= 0 else None

    return name


def _find(file: str, subject: str | None, folder: Path | None) -> Path | None:
    subjects = [subject, "fsaverage"] if subject in _TEMPLATES else [subject]
    paths = [folder / each / file for each in subjects if folder and each]
    return next(filter(Path.is_file, paths), None)


def _is_cortical(region: Region) -> bool:
    return region.peak[0] < region._space.n_surfaces


def _in_labels(region: Region, labels: Sequence[AnyLabel]) -> str | None:
    peak = np.linalg.norm(region.positions - region.peak_position, axis=1).argmin()
    return next((label.name for label in labels if peak in region._space.in_label(label)), None)


def _read_annot(path: Path) -> tuple[np.ndarray, list[bytes]]:
    from nibabel.freesurfer import read_annot

    codes, _, names = read_annot(path)
    return codes, names


def _read_volume(path: Path) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    import nibabel

    image, names = nibabel.load(path), mne.read_freesurfer_lut()[0]
    to_voxel = np.linalg.inv(image.header.get_vox2ras_tkr())
    return np.asarray(image.dataobj), to_voxel, {code: name for name, code in names.items() if code}


def _in_volume(
    position: np.ndarray, codes: np.ndarray, to_voxel: np.ndarray, names: dict[int, str]
) -> str | None:
    if np.isnan(position).any():
        return None
    voxel = np.rint(apply_trans(to_voxel, 1e3 * position)).astype(int)
    is_inside = ((voxel >= 0) & (voxel < codes.shape)).all()
    return names.get(int(codes[tuple(voxel)])) if is_inside else None
