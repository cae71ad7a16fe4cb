"""Fit the noise's spectrum, the response's windows and the priors' weights to an observation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from ..core.noise.level import NOISE_FLOOR
from ..core.noise.observation import Observation
from ..core.reml.components import Component, ComponentStack
from ..core.reml.fit import cost_of_weights
from ..core.reml.separable import SpatialModel
from ..core.reml.timing import Quiet, TimeFit, TimeWeights, fit_timing
from .model import DIFFUSE

_MAX_ROUNDS = 60
# Diffuse fields look like noise, so a ridge joins the two. Fits start at the noise's end, and
# at the other too if the noise then comes out louder than it was measured to be.
_AS_NOISE, _AS_RESPONSE = (0.05, 1.0), (1.0, 0.5)


@dataclass(frozen=True, eq=False)
class Timing:
    """The distributed model of a response.

    Attributes
    ----------
    time : TimeFit
        Its temporal side.
    space : SpatialModel
        The components of its spatial side.
    weights : ndarray, shape (m,)
        Of those; they sum to one.
    spectrum, axes : ndarray, shapes (n,) and (n, n)
        The eigenvalues and eigenvectors of their sum.
    n_epochs : int
        The number that were fitted.
    converged : bool
        Whether a further round would gain nothing.
    """

    time: TimeFit
    space: SpatialModel
    weights: np.ndarray
    spectrum: np.ndarray
    axes: np.ndarray
    n_epochs: int
    converged: bool = True

    @cached_property
    def information(self) -> np.ndarray:
        """The curvature of the objective in the spatial weights, shape (m, m)."""
        return self.n_epochs * self.space.information(self.spectrum, self.axes, self.time.variances)

    def least_stationary(self) -> float:
        """Return the standard error of the last window's weight, which is stationary."""
        return float(self._curvature[-1, -1]) ** -0.5

    @cached_property
    def _curvature(self) -> np.ndarray:
        return self.n_epochs * self.time.information(self.spectrum)

    def guarded_evidence(self) -> float:
        """Return the objective less the full cost of every window in use.

        Real noise has bursts, which a response's evidence must not live on: a window that gains
        less than it costs counts against it.
        """
        weights = self.time.weights.windows
        in_use = np.count_nonzero(weights**2 * self._curvature.diagonal() > 1)
        size = cost_of_weights(weights, self._curvature) - len(weights) * np.log(2)
        return float(self.time.objective - size - _cost_of_choice(int(in_use), len(weights)))

    def cost_of_windows(self) -> float:
        """Return the Occam penalty in nats, for the best choice of windows to keep.

        The likelihood takes many that gain little. They are given back one by one, at the loss
        that its curvature predicts.
        """
        weights = self.time.weights.windows
        in_logs, total = self._curvature * np.outer(weights, weights), len(weights)
        ones, kept, costs = np.ones(total), np.arange(total), []
        while len(kept):
            within = in_logs[np.ix_(kept, kept)]
            inverse = np.linalg.inv(within + 1e-6 * np.eye(len(kept)))
            pull = in_logs[kept] @ ones
            refitted = inverse @ pull
            loss = (in_logs.sum() - pull @ refitted) / 2
            size = cost_of_weights(refitted, within) - len(kept) * np.log(2)
            costs.append(loss + size + _cost_of_choice(len(kept), total))
            kept = np.delete(kept, np.argmin(refitted * np.abs(refitted) / inverse.diagonal()))
        return float(min(costs))


def fit_response(
    observation: Observation,
    whitener: np.ndarray,
    components: Mapping[str, Component],
    tol: float,
    has_response: bool = True,
) -> Timing:
    """Alternate between time and space.

    ``whitener`` (n, n_modes) whitens the noise in space, and ``components`` are the priors'
    sensor covariances in that space, each with a trace of one. Steps stop at a gain of ``tol``
    nats. Without ``has_response``, only noise and ongoing activity are fitted.
    """
    fit = _climb(observation, whitener, components, tol, has_response, *_AS_NOISE)
    anchor, weights = observation.components.anchor, fit.time.weights
    pooled = weights.noise + fit.spectrum.mean() * weights.ongoing
    if not has_response or anchor is None or anchor.loadings @ pooled <= anchor.high:
        return fit
    other = _climb(observation, whitener, components, tol, has_response, *_AS_RESPONSE)
    return max(fit, other, key=lambda each: each.time.objective)


def _climb(
    observation: Observation,
    whitener: np.ndarray,
    components: Mapping[str, Component],
    tol: float,
    has_response: bool,
    diffuse: float,
    noise: float,
) -> Timing:
    """Fit from first weights of the diffuse prior and of the noise, each relative to the usual."""
    white, size = whitener @ observation.samples, len(whitener)
    further = [(whitener @ values, bands) for values, bands in observation.further]
    space = SpatialModel(list(components.values()), np.zeros(len(components)), size)
    weights, (start, least) = (
        np.array([diffuse if name == DIFFUSE else 1.0 for name in components]),
        _first_weights(observation, white, noise),
    )
    weights /= weights.sum()
    if not has_response:
        start, least = (each._replace(windows=0 * each.windows) for each in (start, least))
    spectrum, axes = space.diagonalised(weights)
    best: Timing | None = None
    for _ in range(_MAX_ROUNDS):
        quiet = [Quiet(np.mean((axes.T @ x) ** 2, axis=0), bands, len(x)) for x, bands in further]
        quiet += [] if observation.trials is None else [observation.trials]
        time = fit_timing(
            axes.T @ white, spectrum, observation.components, quiet, start, least, tol
        )
        before, fit = best, Timing(time, space, weights, spectrum, axes, len(white))
        if before is not None and time.objective < before.time.objective + 2 * tol:
            return fit if time.objective > before.time.objective else before
        samples = np.vstack((white @ time.filters.T).swapaxes(1, 2))
        better = space.fit(samples, np.tile(time.variances, len(white)), weights, tol)
        best, total, start = fit, better.weights.sum(), time.weights
        weights, spectrum, axes = better.weights / total, better.spectrum / total, better.axes
        start = start._replace(windows=start.windows * total, ongoing=start.ongoing * total)
    return replace(fit, converged=False)


def normalised(component: Component, whitener: np.ndarray) -> tuple[np.ndarray, float]:
    """Whiten the leading modes of a sensor covariance; return it at unit trace, and the trace."""
    size = len(whitener)
    leading = ComponentStack([component], whitener.shape[1]).combine(np.ones(1))[:size, :size]
    white = whitener[:, :size] @ leading @ whitener[:, :size].T
    trace = float(white.trace())
    diagonal = white.diagonal() / trace
    is_diagonal = np.sum(diagonal**2) > (1 - 1e-12) * np.sum((white / trace) ** 2)
    return diagonal if is_diagonal else white / trace, trace


def _cost_of_choice(count: int, total: int) -> float:
    """Return the nats that choosing windows costs, if any number is as likely as any other."""
    return -special.betaln(count + 1, total - count + 1)


def _first_weights(
    observation: Observation, white: np.ndarray, noise: float
) -> tuple[TimeWeights, TimeWeights]:
    """Return weights to start from, and the least ones."""
    components, (_, size, n_samples) = observation.components, white.shape
    n_bands, n_windows = len(components.bands), components.response.loadings.shape[1]
    excess = max(np.mean(white**2) - noise, 0.05) * size * n_samples
    # With nothing to measure it by, ongoing activity could not be told from a response.
    is_measured = components.anchor is not None or observation.trials is not None
    start = TimeWeights(
        np.full(n_bands, noise),
        np.minimum(components.most_unsteady, 0.1),
        np.full(n_bands, 0.1 * size * is_measured),
        np.full(n_windows, excess / n_windows),
    )
    floor = NOISE_FLOOR * np.clip(np.mean(white**2), 1, 1e7)
    least = TimeWeights(np.full(n_bands, floor), *(1e-12 * each for each in start[1:]))
    return start, least
