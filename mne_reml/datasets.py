"""Example data: a template head that needs no download, and MNE's sample recording."""

import logging
import tempfile
from dataclasses import dataclass
from importlib.resources import files
from numbers import Real
from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import apply_trans, invert_transform
from numpy.typing import ArrayLike, NDArray

__all__ = ["Head", "SampleData", "sample_data", "template_head"]

logger = logging.getLogger("mne")

_SUBJECT = "fsaverage5"
_SFREQ = 200.0
_SURFACE_SPACINGS = (*(f"ico{n}" for n in range(2, 6)), *(f"oct{n}" for n in range(2, 7)))

# Each helmet's origin in head coordinates (m), fitted for a gap of 20 mm to fsaverage's scalp.
_HELMET_ORIGINS = {
    "neuromag": (0.0, -0.002, 0.045),
    "ctf151": (0.0, 0.016, 0.057),
    "ctf275": (0.0, 0.016, 0.055),
}

# The sphere that best fits fsaverage's upper scalp, in head coordinates (m). The white surface
# reaches 86 mm from its centre, so the innermost shell holds all of it.
_SPHERE_CENTER = np.array([-0.0011, 0.0121, 0.0424])
_SCALP_RADIUS = 0.097
_RELATIVE_RADII = (0.90, 0.92, 0.97, 1.0)

# Standard deviations in one trial: T, T/m and V for the sensors, A·m for all background dipoles.
_SENSOR_NOISE = {"mag": 40e-15, "grad": 2.5e-12, "eeg": 1e-6}
_BACKGROUND_MOMENT = 100e-9
_N_BACKGROUND_DIPOLES = 300

_IDENTITY_XFM = """MNI Transform File

Transform_Type = Linear;
Linear_Transform =
1 0 0 0
0 1 0 0
0 0 1 0;
"""


@dataclass(frozen=True, eq=False)
class Head:
    """Sensors, a forward model and noise for the template anatomy.

    Attributes
    ----------
    info : mne.Info
        The sensors, sampled at 200 Hz. EEG comes with the average-reference projector.
    fwd : mne.Forward
        The forward model, with free orientations. As always in MNE, its positions are in head
        coordinates; the inverse of ``fwd["mri_head_t"]`` takes them to MRI coordinates, which
        for this subject are MNI coordinates.
    noise_cov : mne.Covariance
        The noise in a single trial: independent sensor noise plus background brain activity.
    subject : str
        The name of the FreeSurfer subject.
    subjects_dir : pathlib.Path
        The folder that holds the subject.
    """

    info: mne.Info
    fwd: mne.Forward
    noise_cov: mne.Covariance
    subject: str
    subjects_dir: Path

    def label(
        self, center_mm: ArrayLike, radius_mm: float = 15.0, name: str | None = None
    ) -> mne.Label:
        """Make a label of the cortex around a point.

        Parameters
        ----------
        center_mm : array-like, shape (3,)
            The point, in MNI coordinates (mm).
        radius_mm : float
            The greatest straight-line distance from the point (mm).
        name : str | None
            The label's name. By default it is made from the coordinates.

        Returns
        -------
        label : mne.Label
            The vertices of the white surface within the radius, in the nearer hemisphere.
        """
        center = np.asarray(center_mm, dtype=float)
        if center.shape != (3,) or not np.isfinite(center).all():
            raise ValueError(f"center_mm must be three finite coordinates, got {center_mm!r}.")
        src = self.fwd["src"]
        if src.kind != "surface":
            raise ValueError(
                "A label is a part of the cortical surface, but this head has a volume grid. "
                "Use a spacing such as 'ico3'."
            )
        head_mri_t = invert_transform(self.fwd["mri_head_t"])
        positions = [apply_trans(head_mri_t, hemisphere["rr"]) for hemisphere in src]
        distances = [np.linalg.norm(1e3 * points - center, axis=1) for points in positions]
        side = int(distances[1].min() < distances[0].min())
        nearest_source = distances[side][src[side]["vertno"]].min()
        if not nearest_source <= radius_mm:
            raise ValueError(
                f"No source lies within radius_mm={radius_mm:g} of {center.tolist()} mm: "
                f"the nearest is {nearest_source:.1f} mm away."
            )
        vertices = np.flatnonzero(distances[side] <= radius_mm)
        return mne.Label(
            vertices,
            pos=positions[side][vertices],
            hemi=("lh", "rh")[side],
            name="MNI({:g}, {:g}, {:g})".format(*center) if name is None else name,
            subject=self.subject,
        )


@dataclass(frozen=True, eq=False)
class SampleData:
    """MNE's sample recording: responses to tones and checkerboards, in MEG and EEG.

    Attributes
    ----------
    evokeds : dict of str to mne.Evoked
        The baseline-corrected averages by condition: ``"Left Auditory"``, ``"Right Auditory"``,
        ``"Left visual"`` and ``"Right visual"``.
    fwd : mne.Forward
        The MEG and EEG forward model, with free orientations, on an oct6 source space.
    noise_cov : mne.Covariance
        The noise in a single trial.
    subject : str
        The name of the FreeSurfer subject.
    subjects_dir : pathlib.Path
        The folder that holds the subject.
    """

    evokeds: dict[str, mne.Evoked]
    fwd: mne.Forward
    noise_cov: mne.Covariance
    subject: str
    subjects_dir: Path


@mne.verbose
def template_head(
    sensors: str | tuple[str, str] = "neuromag",
    spacing: str | float = "ico3",
    *,
    subjects_dir: str | Path | None = None,
    verbose: bool | str | int | None = None,
) -> Head:
    """Build a head to simulate with, from files that come with MNE and nilearn.

    Parameters
    ----------
    sensors : str | tuple of str
        A MEG system (``"neuromag"``, ``"ctf151"`` or ``"ctf275"``), the name of one of MNE's EEG
        montages (such as ``"biosemi64"``), or a tuple with one of each.
    spacing : str | float
        ``"ico2"`` to ``"ico5"`` or ``"oct2"`` to ``"oct6"`` for sources on the cortex (``"ico3"``
        gives 1,284 and ``"ico4"`` 5,124), or the step in mm of a grid that fills the brain.
    subjects_dir : path-like | None
        Where the FreeSurfer subject ``fsaverage5`` is written on first use. One that is already
        there is left as it is. The default is a folder in the user's cache.
    verbose : bool | str | int | None
        The logging level, as in :func:`mne.verbose`.

    Returns
    -------
    head : Head
        The sensors, forward model, noise covariance and anatomy.

    Notes
    -----
    The conductor is four concentric spheres, with the electrodes on the outermost. That serves
    simulations and examples; a real recording needs its own coregistration and head model.

    The subject's MRI is the ICBM152 brain at 2 mm, which matches fsaverage to a few mm. A volume
    grid leaves out the fringe of it that lies outside the innermost sphere.
    """
    meg_system, montage = _parse_sensors(sensors)
    _check_spacing(spacing)
    if subjects_dir is None:
        import pooch

        subjects_dir = pooch.os_cache("mne_reml") / "subjects"
    subjects_dir = Path(subjects_dir).expanduser().resolve()
    _ensure_subject(subjects_dir)

    with mne.use_log_level("warning"):
        trans_file = files("mne") / "data" / "fsaverage" / "fsaverage-trans.fif"
        mri_head_t = invert_transform(mne.read_trans(str(trans_file)))
        info = _make_info(meg_system, montage)
        if isinstance(spacing, str):
            src = mne.setup_source_space(
                _SUBJECT, spacing, subjects_dir=subjects_dir, add_dist="patch"
            )
        else:
            src = _make_grid(spacing, subjects_dir, mri_head_t)
        fwd = _make_forward(info, src, mri_head_t)
        noise_cov = _make_noise_cov(info, fwd)
    logger.info("Template head: %d channels, %d source locations", fwd["nchan"], fwd["nsource"])
    return Head(info, fwd, noise_cov, _SUBJECT, subjects_dir)


@mne.verbose
def sample_data(
    path: str | Path | None = None,
    *,
    download: bool = True,
    verbose: bool | str | int | None = None,
) -> SampleData:
    """Load the evoked responses of MNE's sample dataset, with what an inverse needs.

    Parameters
    ----------
    path : path-like | None
        The folder that holds, or will hold, ``MNE-sample-data``. By default MNE chooses it, as in
        :func:`mne.datasets.sample.data_path`. MNE's stored configuration is not changed.
    download : bool
        Whether to download the dataset, which is over a gigabyte, if it is not there.
    verbose : bool | str | int | None
        The logging level, as in :func:`mne.verbose`.

    Returns
    -------
    data : SampleData
        The evoked responses, forward model, noise covariance and anatomy.
    """
    root = mne.datasets.sample.data_path(path, update_path=False, download=download)
    if root == Path(""):  # MNE's answer when the dataset is absent
        place = "MNE's data folder" if path is None else path
        raise FileNotFoundError(
            f"There is no MNE-sample-data in {place}. Pass download=True to fetch it, or use "
            "template_head(), which needs no download."
        )
    folder = root / "MEG" / "sample"
    evokeds = mne.read_evokeds(folder / "sample_audvis-ave.fif", baseline=(None, 0))
    return SampleData(
        evokeds={evoked.comment: evoked for evoked in evokeds},
        fwd=mne.read_forward_solution(folder / "sample_audvis-meg-eeg-oct-6-fwd.fif"),
        noise_cov=mne.read_cov(folder / "sample_audvis-cov.fif"),
        subject="sample",
        subjects_dir=root / "subjects",
    )


def _parse_sensors(
    sensors: str | tuple[str, str],
) -> tuple[str | None, mne.channels.DigMontage | None]:
    """Split ``sensors`` into a MEG system and an EEG montage, either of which may be absent."""
    names = list(sensors) if isinstance(sensors, tuple | list) else [sensors]
    message = (
        f"sensors must be a MEG system ({', '.join(_HELMET_ORIGINS)}), an EEG montage from "
        f"mne.channels.get_builtin_montages(), or a tuple with one of each; got {sensors!r}."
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


def _check_spacing(spacing: str | float) -> None:
    # The bounds catch a step given in metres, whose grid would not fit in memory.
    is_grid_step = isinstance(spacing, Real) and 2 <= float(spacing) <= 50
    if not is_grid_step and spacing not in _SURFACE_SPACINGS:
        raise ValueError(
            f"spacing must be one of {', '.join(_SURFACE_SPACINGS)}, or a grid step from 2 to "
            f"50 mm; got {spacing!r}."
        )


def _ensure_subject(subjects_dir: Path) -> None:
    """Write the subject unless it exists, so that no process ever sees half of it."""
    target = subjects_dir / _SUBJECT
    if target.is_dir():
        return
    logger.info("Writing the template anatomy to %s", target)
    subjects_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=subjects_dir, prefix=".writing-") as scratch:
        draft = Path(scratch) / _SUBJECT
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


def _make_info(meg_system: str | None, montage: mne.channels.DigMontage | None) -> mne.Info:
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
    # On a sphere |p|² = 2 p·c + constant, which is linear in the centre c.
    design = np.column_stack([2 * points, np.ones(len(points))])
    cap_center = np.linalg.lstsq(design, np.sum(points**2, axis=1), rcond=None)[0][:3]
    directions = points - cap_center
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return dict(zip(cap.ch_names, _SPHERE_CENTER + _SCALP_RADIUS * directions, strict=True))


def _make_grid(step_mm: float, subjects_dir: Path, mri_head_t: mne.Transform) -> mne.SourceSpaces:
    """Fill the innermost sphere with a grid, and keep the points that are in the brain."""
    import nibabel

    center = apply_trans(invert_transform(mri_head_t), _SPHERE_CENTER)
    src = mne.setup_volume_source_space(
        _SUBJECT,
        pos=step_mm,
        sphere=(*center, _RELATIVE_RADII[0] * _SCALP_RADIUS),
        mindist=1.0,
        subjects_dir=subjects_dir,
    )
    grid = src[0]
    brain = nibabel.load(subjects_dir / _SUBJECT / "mri" / "brain.mgz")
    mri_to_voxel = np.linalg.inv(brain.header.get_vox2ras_tkr())
    voxels = np.rint(apply_trans(mri_to_voxel, 1e3 * grid["rr"][grid["vertno"]])).astype(int)
    in_brain = np.asarray(brain.dataobj)[tuple(voxels.T)] > 0
    grid["inuse"][grid["vertno"][~in_brain]] = 0
    grid.update(vertno=grid["vertno"][in_brain], nuse=int(in_brain.sum()))
    return src


def _make_forward(info: mne.Info, src: mne.SourceSpaces, mri_head_t: mne.Transform) -> mne.Forward:
    """Compute the forward model, moving ``src`` to head coordinates in place."""
    # Given a transform, MNE tests MRI-frame sources against the head-frame sphere, and wrongly
    # drops many. So it gets head-frame sources, and the transform is recorded afterwards.
    for part in src:
        part["rr"] = apply_trans(mri_head_t, part["rr"])
        part["nn"] = apply_trans(mri_head_t, part["nn"], move=False)
        part["coord_frame"] = FIFF.FIFFV_COORD_HEAD
    conductor = mne.make_sphere_model(_SPHERE_CENTER, _SCALP_RADIUS, relative_radii=_RELATIVE_RADII)
    fwd = mne.make_forward_solution(info, None, src, conductor)
    for record in (fwd["mri_head_t"], fwd["info"]["mri_head_t"]):
        record["trans"] = mri_head_t["trans"].copy()
    return fwd


def _make_noise_cov(info: mne.Info, fwd: mne.Forward) -> mne.Covariance:
    """Add sensor noise to the fields of dipoles with random places and orientations."""
    rng = np.random.default_rng(0)
    places = rng.integers(fwd["nsource"], size=_N_BACKGROUND_DIPOLES)
    moments = rng.standard_normal((_N_BACKGROUND_DIPOLES, 3))
    moments *= _BACKGROUND_MOMENT / np.linalg.norm(moments)
    gain = fwd["sol"]["data"].reshape(fwd["nchan"], -1, 3)
    fields = np.einsum("cdo,do->cd", gain[:, places], moments)
    sensor_noise = np.array([_SENSOR_NOISE[kind] for kind in info.get_channel_types()])
    return mne.Covariance(
        fields @ fields.T + np.diag(sensor_noise**2),
        list(info.ch_names),
        bads=[],
        projs=info.copy()["projs"],
        nfree=100_000,  # the covariance is exact, not estimated
    )
