"""ReML for the spatial side of a separable model: sample m has the covariance I + sₘ·R.

R is a non-negative sum of components. Its eigenvectors diagonalise every sample's covariance,
so an iteration costs one decomposition however many samples there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .components import Component, ComponentStack


@dataclass(frozen=True, eq=False)
class SpatialFit:
    """The fitted R.

    Attributes
    ----------
    weights : ndarray, shape (m,)
        Of the components.
    spectrum, axes : ndarray, shapes (n,) and (n, n)
        The eigenvalues of R, largest first, and its eigenvectors as columns.
    gain : float
        The log-likelihood over that of R = 0, less the hyperprior's cost, in nats.
    """

    weights: np.ndarray
    spectrum: np.ndarray
    axes: np.ndarray
    gain: float


class SpatialModel:
    """Components of R. A weight with an expected value above zero is drawn towards it.

    That hyperprior is worth one observed value. It keeps the weight from ever reaching zero.
    """

    def __init__(self, components: Sequence[Component], expected: np.ndarray, size: int) -> None:
        self.components, self.expected = list(components), expected
        self.stack = ComponentStack(components, size)
        self._is_diagonal = all(np.ndim(component) == 1 for component in self.components)  # type: ignore[arg-type]

    def diagonalised(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the eigenvalues (n,) of R, largest first, and its eigenvectors (n, n)."""
        total = self.stack.combine(weights)
        if self._is_diagonal:
            order = np.argsort(-total.diagonal(), kind="stable")
            return total.diagonal()[order], np.eye(len(total))[:, order]
        spectrum, axes = np.linalg.eigh(total)
        return np.maximum(spectrum[::-1], 0), np.ascontiguousarray(axes[:, ::-1])

    def at(self, samples: np.ndarray, variances: np.ndarray, weights: np.ndarray) -> SpatialFit:
        """Describe samples (N, n) with the variances s (N,) under given weights."""
        spectrum, axes = self.diagonalised(weights)
        precision, held = 1 / (1 + np.outer(variances, spectrum)), self.expected > 0
        gain = np.sum((samples @ axes) ** 2 * (1 - precision) + np.log(precision))
        ratio = self.expected[held] / weights[held]
        return SpatialFit(weights, spectrum, axes, (gain - np.sum(ratio - np.log(ratio) - 1)) / 2)

    def fit(
        self,
        samples: np.ndarray,
        variances: np.ndarray,
        start: np.ndarray,
        tol: float,
        most: np.ndarray | float = np.inf,
    ) -> SpatialFit:
        """Climb by MacKay's (1992) fixed point, until a step gains less than ``tol`` nats."""
        fit, held = self.at(samples, variances, start), self.expected > 0
        least = np.where(held, 1e-12 * self.expected, 1e-30 * start.max())  # against underflow
        for _ in range(200):
            weights, axes = fit.weights, fit.axes
            precision = 1 / (1 + np.outer(variances, fit.spectrum))
            solved = (samples @ axes * precision * np.sqrt(variances)[:, None]) @ axes.T
            met = weights * self.stack.traces(solved.T @ solved)
            predicted = weights * self.stack.traces((axes * (variances @ precision)) @ axes.T)
            met[held] += self.expected[held] / weights[held]
            trial = self.at(
                samples,
                variances,
                np.clip(weights * step_factor(met, predicted + held), least, most),
            )
            if trial.gain < fit.gain + tol:
                return max(fit, trial, key=lambda each: each.gain)
            fit = trial
        return fit

    def information(
        self, spectrum: np.ndarray, axes: np.ndarray, variances: np.ndarray
    ) -> np.ndarray:
        """Return the Fisher information (m, m) of the weights, where R has these eigenpairs."""
        rotated = (self.stack.products(axes.T) @ axes).reshape(self.stack.count, -1)
        slopes = variances[:, None] / (1 + np.outer(variances, spectrum))
        return (rotated * (slopes.T @ slopes).ravel()) @ rotated.T / 2


def step_factor(met: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the power that components meet over what they predict; one if nothing tells."""
    return np.clip((np.maximum(met, 0) + 1e-300) / (np.maximum(predicted, 0) + 1e-300), 1e-2, 1e2)
