"""ReML for the temporal side of a separable model.

Row i of the data has the covariance N + dᵢ·(O + S) over time, where d is the spectrum of the
sources' spatial covariance. N is noise in every direction and O is ongoing activity, which is
shaped like sources but is noise too. Both are stationary. S is the response, a sum of windows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .fit import Anchor
from .separable import step_factor


class Quiet(NamedTuple):
    """The mean square (n, F) of some repeats of noise, and the bands' variances (J, F)."""

    power: np.ndarray
    bands: np.ndarray
    repeats: float


class Windows(NamedTuple):
    """Independent time courses (A, N), and the variance (A, K) that each window gives them."""

    atoms: np.ndarray
    loadings: np.ndarray

    def covariance(self, weights: np.ndarray) -> np.ndarray:
        """Return the covariance (N, N) under the windows' weights (K,)."""
        variances = self.loadings @ weights
        scaled = self.atoms[variances > 0] * np.sqrt(variances[variances > 0])[:, None]
        return scaled.T @ scaled

    def traces(self, matrix: np.ndarray) -> np.ndarray:
        """Return the trace of a matrix (N, N) times each window's covariance, shape (K,)."""
        return np.sum(self.atoms @ matrix * self.atoms, axis=1) @ self.loadings


@dataclass(frozen=True, eq=False)
class TimeComponents:
    """Covariance components over N temporal coefficients.

    Attributes
    ----------
    bands : ndarray, shape (J, N)
        The variances under each stationary component of the noise.
    unsteady, response : Windows
        The noise that is not stationary, and the response.
    anchor : Anchor or None
        What is known of the noise's total variance.
    most_unsteady : ndarray
        The largest weight of each unsteady part.
    """

    bands: np.ndarray
    unsteady: Windows
    response: Windows
    anchor: Anchor | None
    most_unsteady: np.ndarray

    def subset(self, kept: np.ndarray) -> TimeComponents:
        """Keep the coefficients in a mask."""
        unsteady, response = (
            Windows(each.atoms[:, kept], each.loadings) for each in (self.unsteady, self.response)
        )
        return replace(self, bands=self.bands[:, kept], unsteady=unsteady, response=response)


class TimeWeights(NamedTuple):
    """The weights of N's bands and unsteady parts, of O's bands, and of S's windows."""

    noise: np.ndarray
    unsteady: np.ndarray
    ongoing: np.ndarray
    windows: np.ndarray


@dataclass(frozen=True, eq=False)
class TimeFit:
    """Fitted weights, and the filters (N, N) that turn N into I and O + S into ``variances``."""

    components: TimeComponents
    weights: TimeWeights
    filters: np.ndarray
    variances: np.ndarray
    objective: float

    def noise(self) -> np.ndarray:
        """Return N, shape (N, N)."""
        return _noise(self.components, self.weights)

    def ongoing(self) -> np.ndarray:
        """Return the diagonal of O, shape (N,)."""
        return self.weights.ongoing @ self.components.bands

    def response(self) -> np.ndarray:
        """Return S, shape (N, N)."""
        return self.components.response.covariance(self.weights.windows)

    def information(self, spectrum: np.ndarray) -> np.ndarray:
        """Return the Fisher information (K, K) of the windows, for rows with this spectrum."""
        atoms, loadings = self.components.response
        rotated = Windows(atoms @ self.filters.T, loadings)
        each = [rotated.covariance(one) for one in np.eye(loadings.shape[1])]
        flat = np.reshape(each, (len(each), -1))
        slopes = spectrum[:, None] / (1 + np.outer(spectrum, self.variances))
        return (flat * (slopes.T @ slopes).ravel()) @ flat.T / 2


def fit_timing(
    rows: np.ndarray,
    spectrum: np.ndarray,
    components: TimeComponents,
    quiet: Sequence[Quiet],
    start: TimeWeights,
    least: TimeWeights,
    tol: float,
) -> TimeFit:
    """Fit rows (n_epochs, n, N) with the spectrum d (n,), by MacKay's (1992) fixed point.

    A weight that starts at zero stays there, and none falls below ``least``.
    """
    weights, best, anchor = start, None, components.anchor
    bands, count, parts = components.bands, len(rows), (components.unsteady, components.response)
    # How each row weighs N and O.
    mixing = np.array([np.ones(len(spectrum)), spectrum])
    for step in range(400):
        root = np.linalg.cholesky(_noise(components, weights))
        whitener = lapack.dtrtri(root, lower=1)[0]
        shaped = components.response.covariance(weights.windows) + np.diag(weights.ongoing @ bands)
        variances, vectors = np.linalg.eigh(whitener @ shaped @ whitener.T)
        filters, variances = vectors.T @ whitener, np.maximum(variances, 0)
        precision, rotated = 1 / (1 + np.outer(spectrum, variances)), rows @ filters.T
        objective = count * (np.log(precision).sum() - 2 * len(spectrum) * _log_det(root))
        objective -= np.sum(rotated**2 * precision) + rows.size * np.log(2 * np.pi)
        solved, totals = (rotated * precision) @ filters, count * mixing @ precision
        # Each weight is multiplied by the power that it meets over the power that it predicts.
        met = mixing @ np.sum(solved**2, axis=0) @ bands.T
        predicted = totals @ filters**2 @ bands.T
        stationary = np.array([weights.noise, weights.ongoing])
        for part in quiet:
            variance = mixing.T @ stationary @ part.bands
            objective -= part.repeats * np.sum(part.power / variance + np.log(variance))
            met += part.repeats * mixing @ (part.power / variance**2) @ part.bands.T
            predicted += part.repeats * mixing @ (1 / variance) @ part.bands.T
        if anchor is not None:
            pooled = mixing.mean(axis=1) @ stationary
            total = anchor.loadings @ pooled
            pull = anchor.n_values * np.outer(mixing.mean(axis=1), anchor.loadings) / total
            objective -= 2 * anchor.cost(pooled)
            met += pull * np.clip(total, anchor.low, anchor.high) / total
            predicted += pull
        before, fit = best, TimeFit(components, weights, filters, variances, objective / 2)
        best = fit if before is None or fit.objective > before.objective else before
        if step > 2 and before is not None and abs(fit.objective - before.objective) < tol:
            break
        stationary *= step_factor(met, predicted)
        solved = solved.reshape(-1, len(filters))
        unsteady, windows = (
            step_factor(
                part.traces((solved.T * np.tile(row, count)) @ solved),
                part.traces((filters.T * total) @ filters),
            )
            for part, row, total in zip(parts, mixing, totals, strict=True)
        )
        unsteady = np.minimum(weights.unsteady * unsteady, components.most_unsteady)
        new = stationary[0], unsteady, stationary[1], weights.windows * windows
        weights = TimeWeights(*map(np.maximum, new, least, strict=True))
    assert best is not None
    return best


def _log_det(root: np.ndarray) -> float:
    return float(np.log(root.diagonal()).sum())


def _noise(components: TimeComponents, weights: TimeWeights) -> np.ndarray:
    return np.diag(weights.noise @ components.bands) + components.unsteady.covariance(
        weights.unsteady
    )
