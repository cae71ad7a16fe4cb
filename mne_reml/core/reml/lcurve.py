"""Tikhonov's solution, regularised at the corner of the L-curve (Hansen 1992)."""

from dataclasses import dataclass

import numpy as np

# The values of Mattout et al. (2006), Appendix A.
BETAS = np.r_[
    5e-5,
    7.5e-5,
    1e-4 * np.arange(1, 10),
    1e-3 * np.arange(1, 10),
    1e-2 * np.arange(1, 6),
    [0.075, 0.1, 0.5, 1.0, 50.0],
]


@dataclass(frozen=True, eq=False)
class LCurve:
    """The trade between misfit and current, at each regularisation that was tried.

    Attributes
    ----------
    betas : ndarray, shape (n_betas,)
        The regularisation is β‖G‖₂ / n, for the prior's whitened sensor covariance G (n, n).
    residual_norms : ndarray, shape (n_betas,)
        The norm of the whitened residual.
    solution_norms : ndarray, shape (n_betas,)
        The norm of the currents in the prior's metric, in A·m.
    curvatures : ndarray, shape (n_betas,)
        Of the curve of those two norms on logarithmic axes; positive at a corner.
    beta : float
        The one of greatest curvature.
    lambda2 : float
        That regularisation over G's mean eigenvalue: the equivalent of MNE's ``lambda2``.
    """

    betas: np.ndarray
    residual_norms: np.ndarray
    solution_norms: np.ndarray
    curvatures: np.ndarray
    beta: float
    lambda2: float


def solve_at_corner(
    gram: np.ndarray, data: np.ndarray, betas: np.ndarray
) -> tuple[np.ndarray, LCurve]:
    """Return (G + λI)⁻¹Y at the corner, and the curve, for G (n, n) and Y (n, n_times).

    One eigendecomposition serves every λ, and gives the curvature exactly, so that an uneven
    grid does not bend it.
    """
    values, vectors = np.linalg.eigh(gram)
    values = np.maximum(values, 0)
    rotated = vectors.T @ data
    energy = np.sum(rotated**2, axis=1)
    lambdas = betas * values.max() / len(values)
    inverse = 1 / (values + lambdas[:, None])
    misfit = lambdas**2 * (inverse**2 @ energy)
    size = inverse**2 @ (values * energy)
    size_slope = -2 * inverse**3 @ (values * energy)  # the misfit's slope is −λ times this
    flatness = lambdas * size / misfit  # minus the reciprocal of the log-log curve's slope
    turning = flatness * (1 / lambdas + size_slope / size + lambdas * size_slope / misfit)
    curvatures = -2 * size / size_slope * turning / (1 + flatness**2) ** 1.5
    corner = curvatures.argmax()
    lambda2 = float(lambdas[corner] / values.mean())
    curve = LCurve(betas, np.sqrt(misfit), np.sqrt(size), curvatures, float(betas[corner]), lambda2)
    return vectors @ (inverse[corner, :, None] * rotated), curve
