"""Positive factors on covariance components, under a log-normal prior."""

from dataclasses import dataclass

import numpy as np

from ..reml.components import ComponentStack
from ..reml.fit import Objective, SampleLikelihood

_TOLERANCE, _MOST_STEPS = 0.3, 30  # nats; steps
FLOOR = 1e-9  # of a covariance's mean variance, so that one of low rank can be factorised


@dataclass(frozen=True, eq=False)
class Factors:
    """The posterior of log factors, in Laplace's approximation.

    Attributes
    ----------
    logs : ndarray, shape (J,)
        Its peak.
    precision : ndarray, shape (J, J)
        Its curvature there.
    """

    logs: np.ndarray
    precision: np.ndarray

    def scaled(self, components: np.ndarray) -> np.ndarray:
        """Return components (J, m, m) times their factors."""
        return np.exp(self.logs)[:, None, None] * components

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw factors (count, J) about the fitted ones, whose mean is one."""
        root = np.linalg.inv(np.linalg.cholesky(self.precision))
        # The data fix sums of the factors, which a log-normal's long tail would overshoot.
        return np.exp(rng.standard_normal((count, len(root))) @ root - np.sum(root**2, axis=0) / 2)


def fit_factors(
    components: np.ndarray,
    covariance: np.ndarray,
    n_samples: float,
    deviations: np.ndarray | float,
    start: np.ndarray | None = None,
) -> Factors:
    """Fit a covariance (m, m) with components (J, m, m) whose log factors have these prior SDs."""
    size, count = len(covariance), len(components)
    root = np.linalg.cholesky(covariance + FLOOR * covariance.trace() / size * np.eye(size))
    likelihood = SampleLikelihood(root * np.sqrt(n_samples), ComponentStack(components, size))
    likelihood.n_samples = n_samples  # type: ignore[assignment]
    prior = np.zeros(count), np.broadcast_to(deviations, count) ** 2.0
    first = np.ones(count) if start is None else np.exp(start)
    fit = Objective(likelihood, np.zeros(count), prior).maximise(first, _TOLERANCE, _MOST_STEPS)
    return Factors(np.log(fit.weights), fit.information * np.outer(fit.weights, fit.weights))


def fit_levels(
    components: np.ndarray, groups: np.ndarray, covariance: np.ndarray, n_samples: float
) -> np.ndarray:
    """Return log factors (J,) that are alike within groups (J,), and nearly free between them."""
    members = groups == np.unique(groups)[:, None]
    sums = np.tensordot(members.astype(float), components, 1)
    common = np.trace(np.linalg.solve(sums.sum(axis=0), covariance)) / len(covariance)
    # A hundredfold is a plausible departure from what the components expect.
    return fit_factors(common * sums, covariance, n_samples, 4.0).logs @ members + np.log(common)


def matrix_power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """Raise a covariance (m, m) to a power."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, FLOOR * values.mean()) ** exponent @ vectors.T
