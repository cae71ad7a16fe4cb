"""Move, turn and scale the template until its scalp meets some points."""

from dataclasses import dataclass

import numpy as np
from mne.transforms import apply_trans
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from .scalp import heights, usual_mri_head_t

_SCALP_ERROR = 0.004  # m; how far a real scalp is from a template's that fits it
_LANDMARK_ERROR = 0.008  # m; labs disagree by more than that on where an ear's point is
# The points of one scalp err together, so more than so many tell nothing more.
_INDEPENDENT_POINTS = 30
# How far heads stray from the usual pose: radians, metres, and the logarithm of the scale.
_SPREADS = np.array([0.2, 0.2, 0.2, 0.05, 0.05, 0.05, 0.15])
_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class Alignment:
    """The template, scaled about its origin and then moved rigidly (4, 4) to the head frame."""

    mri_to_head: np.ndarray
    scale: float = 1.0

    def to_head(self, points: np.ndarray) -> np.ndarray:
        """Take points (n, 3) from the template's MRI coordinates to the head's."""
        return apply_trans(self.mri_to_head, self.scale * points)

    def to_mri(self, points: np.ndarray) -> np.ndarray:
        """Take points (n, 3) from the head's coordinates to the template's."""
        return apply_trans(np.linalg.inv(self.mri_to_head), points) / self.scale


def usual_alignment() -> Alignment:
    """Return the template as its own landmarks place it."""
    return Alignment(usual_mri_head_t()["trans"])


def align(shape: np.ndarray, marks: np.ndarray, targets: np.ndarray) -> Alignment:
    """Fit the template to a head.

    Parameters
    ----------
    shape : ndarray, shape (n, 3)
        Points anywhere on the scalp, in head coordinates (m). Stray ones count for little.
    marks, targets : ndarray, shape (k, 3)
        Landmarks in head coordinates, and the same on the template in MRI coordinates (m).
    """
    usual = usual_mri_head_t()["trans"]

    def posed(x: np.ndarray) -> Alignment:
        matrix = usual.copy()
        matrix[:3, :3] = Rotation.from_rotvec(x[:3]).as_matrix() @ usual[:3, :3]
        matrix[:3, 3] += x[3:6]
        return Alignment(matrix, float(np.exp(x[6])))

    # Many named electrodes count as much as three fiducials.
    mark_weight = min(1, 3 / max(len(marks), 1)) ** 0.5 / _LANDMARK_ERROR
    share = min(1, _INDEPENDENT_POINTS / max(len(shape), 1))

    def misfits(x: np.ndarray, near: np.ndarray, normals: np.ndarray) -> np.ndarray:
        pose = posed(x)
        gaps = np.sum((pose.to_mri(shape) - near) * normals, axis=1)
        return np.r_[gaps, mark_weight * (pose.to_mri(marks) - targets).ravel(), x / _SPREADS]

    x, normals = np.zeros(7), np.zeros_like(shape)
    near = shape
    for step in range(_ROUNDS):  # the first fits the landmarks alone
        x = least_squares(misfits, x, x_scale=_SPREADS, args=(near, normals)).x
        points = posed(x).to_mri(shape)
        height, normals = heights(points)
        near = points - height[:, None] * normals
        # Cauchy weights, which tighten as the fit settles.
        reach = 2 * _SCALP_ERROR * max(1, 8 / 2**step)
        normals = normals * np.sqrt(share / (1 + (height[:, None] / reach) ** 2)) / _SCALP_ERROR
    return posed(x)
