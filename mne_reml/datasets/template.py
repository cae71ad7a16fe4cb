"""A template head that needs no download."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import mne
import numpy as np
from mne.transforms import apply_trans, invert_transform
from numpy.typing import ArrayLike

from .._utils.compiled import ensure_numba_cache
from .._utils.logs import log_level
from ..inverse.forward_note import default_error
from ..simulation.fields import ForwardError
from .anatomy import SUBJECT, cached_subjects_dir, ensure_subject
from .conductor import check_spacing, innermost_sphere, make_forward, make_sources
from .fitted import FULL_SUBJECT, find_full_fsaverage, fitted_forward, full_solution
from .layers import cached_solution
from .placement import place_sensors
from .scalp import bundled_surface, usual_mri_head_t
from .sensors import make_info, make_noise_cov, parse_sensors

logger = logging.getLogger("mne")


@dataclass(frozen=True, eq=False)
class Head:
    """Sensors, a forward model and noise for the template anatomy.

    Attributes
    ----------
    info : mne.Info
        A recording's MEG and EEG channels, with the electrodes moved onto the scalp. Sensors that
        were named are sampled at 200 Hz, and their EEG has the average-reference projector.
    fwd : mne.Forward
        The forward model, with free orientations. As always in MNE, its positions are in head
        coordinates; the inverse of ``fwd["mri_head_t"]`` takes them to MRI coordinates, which
        for this subject are MNI coordinates. ``scale`` changes the fields, but not these.
    noise_cov : mne.Covariance
        Noise to simulate a single trial with: independent sensor noise plus background brain
        activity. It is not that of a recording.
    subject : str
        The name of the FreeSurfer subject.
    subjects_dir : pathlib.Path
        The folder that holds the subject.
    scale : float
        The size of the digitised head over the template's; 1 if nothing was digitised.
    scalp : dict | None
        The scaled scalp in head coordinates: points ``"rr"`` (m), normals ``"nn"`` and triangles
        ``"tris"``, each of shape (n, 3). None for a head of spheres.
    digitised : ndarray, shape (n, 3)
        The measured points that the scalp was fitted to, in head coordinates (m).
    """

    info: mne.Info
    fwd: mne.Forward
    noise_cov: mne.Covariance
    subject: str
    subjects_dir: Path
    scale: float = 1.0
    scalp: dict[str, np.ndarray] | None = field(default=None, repr=False)
    digitised: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)), repr=False)

    @property
    def forward_error(self) -> ForwardError:
        """How wrong ``fwd`` may be. Fits allow for it unless they are given another."""
        return default_error(self.fwd, self.fwd["info"].get_channel_types())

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


def template_head(
    sensors: mne.Info | str | tuple[str, str] = "neuromag",
    spacing: str | float | None = None,
    *,
    subjects_dir: str | Path | None = None,
    verbose: bool | str | int | None = None,
) -> Head:
    """Build a head for a recording that has no MRI, or to simulate with. Nothing is downloaded.

    Parameters
    ----------
    sensors : mne.Info | str | tuple of str
        A recording's ``info``. Its electrodes may be digitised, come from a montage, or have
        only names of the 10-05 system; its MEG sensors should come with a head shape.
        Or, to simulate: a MEG system (``"neuromag"``, ``"ctf151"`` or ``"ctf275"``), the name of
        one of MNE's EEG montages (such as ``"biosemi64"``), or a tuple with one of each.
    spacing : str | float | None
        ``"ico2"`` to ``"ico5"`` or ``"oct2"`` to ``"oct6"`` for sources on the cortex, or the step
        in mm of a grid that fills the brain. The default is ``"ico4"`` (5,124 sources) for an
        ``info``, and ``"ico3"`` (1,284) for names.
    subjects_dir : path-like | None
        Where the FreeSurfer subject ``fsaverage5`` is written on first use. One that is already
        there is left as it is. The default is a folder in the user's cache or, if that cannot be
        written, a temporary one that lasts as long as the process.
    verbose : bool | str | int | None
        The logging level, as in :func:`mne.verbose`.

    Returns
    -------
    head : Head
        The sensors, forward model, its error, a noise covariance and the anatomy.

    Notes
    -----
    For an ``info``, the conductor has three layers: brain, skull and scalp. It is scaled to the
    digitised points, if there are any, and solved only once. If ``subjects_dir`` holds the
    subject of :func:`mne.datasets.fetch_fsaverage`, that subject and its layers are used. By
    default it is sought where MNE puts it.

    For names, the conductor is four concentric spheres, with the electrodes on the outermost.

    The MRI of ``fsaverage5`` is the ICBM152 brain at 2 mm, which matches fsaverage to a few mm. A
    volume grid leaves out the fringe of it that lies outside the conductor's innermost layer.
    """
    is_recording = isinstance(sensors, mne.Info)
    if spacing is None:
        spacing = "ico4" if is_recording else "ico3"
    check_spacing(spacing)
    ensure_numba_cache()
    with log_level(verbose):
        head = (_fitted_head if is_recording else _spherical_head)(sensors, spacing, subjects_dir)
        counts = head.fwd["nchan"], head.fwd["nsource"]
        logger.info("Template head: %d channels, %d source locations", *counts)
    return head


def _spherical_head(
    sensors: str | tuple[str, str], spacing: str | float, subjects_dir: str | Path | None
) -> Head:
    meg_system, montage = parse_sensors(sensors)
    folder = _bundled_subjects_dir(subjects_dir)
    with log_level("warning"):
        mri_head_t = usual_mri_head_t()
        info = make_info(meg_system, montage)
        src = make_sources(spacing, SUBJECT, folder, sphere=innermost_sphere(mri_head_t))
        fwd = make_forward(info, src, mri_head_t)
        return Head(info, fwd, make_noise_cov(info, fwd), SUBJECT, folder)


def _fitted_head(info: mne.Info, spacing: str | float, subjects_dir: str | Path | None) -> Head:
    with log_level("warning"):
        placement = place_sensors(info)
    info, alignment = placement.info, placement.alignment
    full = find_full_fsaverage(subjects_dir)
    subject, folder = FULL_SUBJECT if full else SUBJECT, full or _bundled_subjects_dir(subjects_dir)
    logger.info("Using %s at %.0f%% of its size", folder / subject, 100 * alignment.scale)
    with log_level("warning"):
        bem = full_solution(folder) if full else cached_solution(folder / subject)
        fwd = fitted_forward(placement, make_sources(spacing, subject, folder, bem=bem), bem)
        noise_cov = make_noise_cov(info, fwd)
    scalp = bundled_surface("head")
    scalp = {
        "rr": alignment.to_head(scalp["rr"]),
        "nn": apply_trans(alignment.mri_to_head, scalp["nn"], move=False),
        "tris": scalp["tris"],
    }
    return Head(info, fwd, noise_cov, subject, folder, alignment.scale, scalp, placement.digitised)


def _bundled_subjects_dir(subjects_dir: str | Path | None) -> Path:
    folder = Path(cached_subjects_dir() if subjects_dir is None else subjects_dir)
    folder = folder.expanduser().resolve()
    ensure_subject(folder)
    return folder
