"""Restricted maximum likelihood for the weights of covariance components."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import blas, lapack
from scipy.optimize import nnls

from ..._utils.limits import check_limit
from .components import Component, ComponentStack

# Without a hyperprior, the evidence takes each weight to be zero or, with equal odds,
# uncertain by this variance of its logarithm.
_LOG_WEIGHT_VARIANCE = 16.0
# The second length keeps a weight that the full step would zero, at a tenth of its value.
_STEP_LENGTHS = (1.0, 0.9, *0.5 ** np.arange(1, 20))


@dataclass(frozen=True)
class ReMLFit:
    """The result of :func:`fit_reml`.

    Attributes
    ----------
    weights : ndarray, shape (m,)
        The variance of each component, in the squared units of the data over its own.
    log_likelihood : float
        The Gaussian log-likelihood at those weights, constants included.
    log_evidence : float
        The log-likelihood less the cost of the weights (Laplace's approximation).
    information : ndarray, shape (m, m)
        The curvature of the objective in the weights.
    history : ndarray, shape (n_iter + 1,)
        The objective at the start and after each iteration. It never falls.
    converged : bool
        Whether a further step would gain less than ``tol``.
    """

    weights: np.ndarray
    log_likelihood: float
    log_evidence: float
    information: np.ndarray
    history: np.ndarray
    converged: bool

    @property
    def n_iter(self) -> int:
        """The number of iterations."""
        return len(self.history) - 1

    @property
    def weight_errors(self) -> np.ndarray:
        """Standard errors, shape (m,); for a zero weight, with the others held fixed."""
        scale = 1 / np.sqrt(np.maximum(self.information.diagonal(), np.finfo(float).tiny))
        active = np.flatnonzero(self.weights)
        correlation = (self.information * scale[:, None] * scale)[np.ix_(active, active)]
        inverse = np.linalg.inv(correlation + 1e-10 * np.eye(len(active)))
        scale[active] *= np.sqrt(inverse.diagonal())
        return scale


class Anchor(NamedTuple):
    """Outside evidence that the variance ``loadings @ weights`` lies from ``low`` to ``high``."""

    loadings: np.ndarray
    low: float
    high: float
    n_values: float

    def rescaled(self, weights: np.ndarray, scale: float, n_values: int) -> float:
        """Correct the common scale that ``n_values`` data alone would choose."""
        variance = self.loadings @ weights
        wanted = np.clip(scale * variance, self.low, self.high) / variance
        return scale + (wanted - scale) * self.n_values / (self.n_values + n_values)

    def cost(self, weights: np.ndarray) -> float:
        """Return the penalty in nats."""
        ratio = self._ratio(weights)
        return self.n_values * (ratio - np.log(ratio) - 1) / 2

    def derivatives(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what to add to an objective's gradient and curvature."""
        ratio, relative = self._ratio(weights), self.loadings / (self.loadings @ weights)
        strength = self.n_values / 2 * (ratio != 1)
        return strength * (ratio - 1) * relative, strength * ratio * np.outer(relative, relative)

    def _ratio(self, weights: np.ndarray) -> float:
        variance = self.loadings @ weights
        return np.clip(variance, self.low, self.high) / variance


class _Point(NamedTuple):
    weights: np.ndarray
    factor: Any  # of the covariance at weights / scale
    scale: float
    log_likelihood: float
    objective: float


class Likelihood(Protocol):
    """A zero-mean Gaussian likelihood whose covariance is linear in the weights."""

    n_values: int

    def factorise(self, weights: np.ndarray) -> tuple[Any, float, float] | None:
        """Return the covariance's factor, the misfit and the log determinant; None if singular."""

    def derivatives(self, factor: Any, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and a positive curvature, at ``scale`` times the factor's weights."""


class SampleLikelihood:
    """The likelihood of independent samples (n, N) with one covariance."""

    def __init__(self, data: np.ndarray, stack: ComponentStack) -> None:
        self.stack, self.n_samples, self.n_values = stack, data.shape[1], data.size
        self.data = np.asfortranarray(compress(data))

    def factorise(self, weights: np.ndarray) -> tuple[np.ndarray, float, float] | None:
        """Return the Cholesky factor, the misfit and the log determinant; None if singular."""
        cholesky, failed = lapack.dpotrf(self.stack.combine(weights).T, lower=1, overwrite_a=1)
        if failed:
            return None
        misfit = np.sum(blas.dtrsm(1.0, cholesky, self.data, lower=1) ** 2)
        return cholesky, misfit, 2 * self.n_samples * np.log(cholesky.diagonal()).sum()

    def derivatives(self, factor: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and a positive curvature, at ``scale`` times the factor's weights."""
        root = lapack.dtrtri(factor, lower=1)[0]
        root /= np.sqrt(scale)
        lower = lapack.dlauum(root, lower=1)[0]
        precision = lower + lower.T
        np.fill_diagonal(precision, lower.diagonal())
        solved = self.data.T @ precision
        products = self.stack.products(solved)
        observed = products.reshape(self.stack.count, -1) @ solved.ravel()
        expected = self.n_samples * self.stack.traces(precision)
        if observed.min() < -1e-6 * expected[observed.argmin()]:
            raise ValueError(f"Component {observed.argmin()} is not positive semi-definite.")
        white = blas.dtrmm(1.0, root, products.reshape(-1, len(root)).T, lower=1, overwrite_b=1)
        white = white.T.reshape(self.stack.count, -1)
        # Average information overstates the curvature by observed / expected. Dividing
        # that out gives Fisher scoring's long steps without its n³ work a component.
        damping = np.sqrt(np.maximum(observed / expected, 1e-12))
        return (observed - expected) / 2, white @ white.T / (2 * np.outer(damping, damping))


@dataclass(frozen=True, eq=False)
class Objective:
    """A log-likelihood, with what else is known of the weights."""

    likelihood: Likelihood
    floor: np.ndarray
    hyperprior: tuple[np.ndarray, np.ndarray] | None = None
    anchor: Anchor | None = None

    def maximise(self, start: np.ndarray, tol: float, max_iter: int) -> ReMLFit:
        """Climb from some weights until a step would gain less than ``tol``."""
        point = self._at(np.maximum(start, self.floor), rescale=max_iter > 0)
        if point is None:
            raise ValueError(
                "The components do not sum to a positive definite matrix. Check that each is a "
                "covariance, and add one of full rank, such as the identity."
            )
        history, converged = [point.objective], False
        while True:
            gradient, curvature = self._derivatives(point)
            if len(history) > max_iter:
                break
            better = self._step(point, gradient, curvature, tol)
            if better is None:
                converged = True
                break
            point = better
            history.append(point.objective)
        log_variance = None if self.hyperprior is None else self.hyperprior[1]
        evidence = float(point.objective - cost_of_weights(point.weights, curvature, log_variance))
        value = float(point.log_likelihood)
        return ReMLFit(point.weights, value, evidence, curvature, np.array(history), converged)

    def _at(self, weights: np.ndarray, rescale: bool = True) -> _Point | None:
        """Evaluate, after the free step to the best common scale; None if singular."""
        if (factorised := self.likelihood.factorise(weights)) is None:
            return None
        factor, misfit, log_det = factorised
        n_values, scale, penalty = self.likelihood.n_values, 1.0, 0.0
        if self.hyperprior is not None:
            mean, variance = self.hyperprior
            penalty = np.sum((np.log(weights) - mean) ** 2 / variance) / 2
        elif rescale:
            scale, bounded = misfit / n_values, self.floor > 0
            if self.anchor is not None:
                scale = self.anchor.rescaled(weights, scale, n_values)
            scale = np.max(self.floor[bounded] / weights[bounded], initial=scale)
        if self.anchor is not None:
            penalty += self.anchor.cost(weights * scale)
        value = -(misfit / scale + log_det + n_values * np.log(2 * np.pi * scale)) / 2
        return _Point(weights * scale, factor, scale, value, value - penalty)

    def _derivatives(self, point: _Point) -> tuple[np.ndarray, np.ndarray]:
        gradient, curvature = self.likelihood.derivatives(point.factor, point.scale)
        if self.anchor is not None:
            slope, bend = self.anchor.derivatives(point.weights)
            gradient, curvature = gradient + slope, curvature + bend
        if self.hyperprior is not None:
            mean, variance = self.hyperprior
            gradient -= (np.log(point.weights) - mean) / (variance * point.weights)
            curvature += np.diag(1 / (variance * point.weights**2))
        return gradient, curvature

    def _step(
        self, point: _Point, gradient: np.ndarray, curvature: np.ndarray, tol: float
    ) -> _Point | None:
        """Return a better point, or None if no step promises ``tol`` or delivers anything."""
        scale = np.sqrt(np.maximum(curvature.diagonal(), np.finfo(float).tiny))
        # The ridge lets duplicated components share a weight.
        hessian = curvature / scale / scale[:, None] + 1e-9 * np.eye(len(scale))
        if self.hyperprior is None:
            root = np.linalg.cholesky(hessian)
            slack = (point.weights - self.floor) * scale
            target = root.T @ slack + np.linalg.solve(root, gradient / scale)
            change = nnls(root.T, target, maxiter=100 * len(scale))[0] / scale
            change += self.floor - point.weights
        else:
            change = np.linalg.solve(hessian, gradient / scale) / scale
        if gradient @ change < tol:
            return None
        # In one step to its floor, the noise would be lost in the rounding of other components.
        least = np.maximum(self.floor, 1e-2 * point.weights * (self.floor > 0))
        for length in _STEP_LENGTHS:
            if self.hyperprior is None:
                weights = np.maximum(point.weights + length * change, self.floor)
                weights[weights < 1e-12 * point.weights] = 0.0
            else:
                weights = point.weights * np.exp(np.clip(length * change / point.weights, -4, 4))
            trial = self._at(np.maximum(weights, least))
            if trial is not None and trial.objective > point.objective:
                return trial
        return None


def cost_of_weights(
    weights: np.ndarray, curvature: np.ndarray, log_variance: np.ndarray | None = None
) -> float:
    """Return the Occam penalty in nats; ``log_variance`` is a hyperprior's, if there is one."""
    in_logs = curvature * np.outer(weights, weights)
    if log_variance is not None:
        return (np.linalg.slogdet(in_logs)[1] + np.log(log_variance).sum()) / 2
    narrowing = np.eye(len(weights)) + _LOG_WEIGHT_VARIANCE * in_logs
    return np.linalg.slogdet(narrowing)[1] / 2 + len(weights) * np.log(2)


def compress(data: np.ndarray) -> np.ndarray:
    """Return at most n columns with the same ``data @ data.T`` as data (n, N)."""
    if data.shape[1] <= len(data):
        return data
    return np.transpose(np.linalg.qr(data.T, mode="r"))


def fit_reml(
    data: ArrayLike,
    components: Sequence[Component] | np.ndarray,
    *,
    hyperprior: tuple[ArrayLike, ArrayLike] | None = None,
    start: ArrayLike | None = None,
    floor: ArrayLike = 0.0,
    anchor: tuple[np.ndarray, float, float, float] | None = None,
    tol: float = 1e-3,
    max_iter: int = 200,
) -> ReMLFit:
    """Fit the covariance of zero-mean samples as a non-negative sum of components.

    Parameters
    ----------
    data : array, shape (n, N)
        Independent samples, one a column.
    components : array, shape (m, n, n), or list
        Covariances: each a matrix (n, n), a diagonal (n,) or a :class:`LowRank`.
    hyperprior : tuple of (mean, variance), optional
        A normal prior on the logarithm of each weight; scalars or arrays of shape (m,).
    start : array, shape (m,), optional
        First weights. By default the components share the data's power equally.
    floor : float or array, shape (m,)
        The least value of each weight.
    anchor : tuple of (loadings, low, high, n_values), optional
        Outside evidence that the variance ``loadings @ weights`` lies from ``low`` to ``high``.
        Beyond either end it costs what ``n_values`` Gaussian values of that mean square would.
    tol : float
        Stop when a step would gain less than this, in nats.
    max_iter : int
        The most iterations. With 0, the result describes ``start`` itself.

    Returns
    -------
    ReMLFit
        Weights, their uncertainty, the likelihood and a convergence report.
    """
    data = np.asarray(data, float)
    if data.ndim != 2 or not np.isfinite(data).all() or not data.any():
        raise ValueError("data must be a finite (n, N) array that is not all zero.")
    if not len(components):
        raise ValueError("At least one covariance component is needed.")
    check_limit("components", len(components))
    stack = ComponentStack(components, len(data))
    sizes = _checked_traces(stack)

    def each(value: ArrayLike) -> np.ndarray:
        return np.broadcast_to(np.asarray(value, float), stack.count)

    prior = None if hyperprior is None else (each(hyperprior[0]), each(hyperprior[1]))
    if prior is not None and not (prior[1] > 0).all():
        raise ValueError("The hyperprior's variance must be positive.")
    objective = Objective(
        SampleLikelihood(data, stack), each(floor), prior, anchor and Anchor(*anchor)
    )
    equal_shares = np.sum(data**2) / (data.shape[1] * stack.count * sizes)
    return objective.maximise(equal_shares if start is None else each(start), tol, max_iter)


def _checked_traces(stack: ComponentStack) -> np.ndarray:
    """Return each component's trace, after checks that cost far less than factorising it."""
    probes = np.cos(np.outer([1.0, np.e], np.arange(stack.size) ** 2.0))
    forms = stack.products(probes) @ probes.T
    traces = stack.traces(np.eye(stack.size))
    valid = (traces > 0) & (np.abs(forms[:, 0, 1] - forms[:, 1, 0]) <= 1e-5 * traces)
    if not valid.all():
        raise ValueError(
            f"Component {valid.argmin()} is not a covariance: it must be finite, symmetric "
            "and have a positive trace."
        )
    return traces
