"""A template head that needs no download."""

import logging
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import mne
import numpy as np
from mne.transforms import apply_trans, invert_transform
from numpy.typing import ArrayLike

from .._utils.compiled import ensure_numba_cache
from .._utils.logs import log_level
from .anatomy import SUBJECT, cached_subjects_dir, ensure_subject
from .conductor import check_spacing, make_forward, make_grid
from .sensors import make_info, make_noise_cov, parse_sensors

logger = logging.getLogger("mne")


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
        there is left as it is. The default is a folder in the user's cache or, if that cannot be
        written, a temporary one that lasts as long as the process.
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
    meg_system, montage = parse_sensors(sensors)
    check_spacing(spacing)
    ensure_numba_cache()
    if subjects_dir is None:
        subjects_dir = cached_subjects_dir()
    subjects_dir = Path(subjects_dir).expanduser().resolve()
    with log_level(verbose):
        ensure_subject(subjects_dir)

    with log_level("warning"):
        trans_file = files("mne") / "data" / "fsaverage" / "fsaverage-trans.fif"
        mri_head_t = invert_transform(mne.read_trans(str(trans_file)))
        info = make_info(meg_system, montage)
        if isinstance(spacing, str):
            src = mne.setup_source_space(
                SUBJECT, spacing, subjects_dir=subjects_dir, add_dist="patch"
            )
        else:
            src = make_grid(spacing, subjects_dir, mri_head_t)
        fwd = make_forward(info, src, mri_head_t)
        noise_cov = make_noise_cov(info, fwd)
    with log_level(verbose):
        logger.info("Template head: %d channels, %d source locations", fwd["nchan"], fwd["nsource"])
    return Head(info, fwd, noise_cov, SUBJECT, subjects_dir)
