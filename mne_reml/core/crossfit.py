"""ReML with one set of weights over folds of the samples, each with its own components.

Weights of their own would let the folds adapt to how the signal is spread over time. That gains
hundreds of nats, which have nothing to do with the priors that are being compared.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from .components import Component, ComponentStack
from .reml import ReMLFit, _Objective, _Point, cost_of_weights

_TOLERANCE = 1e-3  # nats
_MAX_ITERATIONS = 200


class Fold(NamedTuple):
    """Samples (n, N), and the sensor covariance components that hold for them, by name."""

    samples: np.ndarray
    components: Mapping[str, Component]


class _SharedObjective(_Objective):
    """The sum of the folds' log-likelihoods. A weight is a component's trace in every fold."""

    def __init__(self, folds: Sequence[Fold], floors: Mapping[str, float]) -> None:
        names = list(dict.fromkeys(name for fold in folds for name in fold.components))
        self.hyperprior, self.floor = None, np.zeros(len(names))
        self._parts: list[_Objective] = []
        self._mappings: list[np.ndarray] = []  # from the shared weights to each fold's
        for samples, components in folds:
            stack = ComponentStack(list(components.values()), len(samples))
            traces, at = stack.traces(np.eye(stack.size)), list(map(names.index, components))
            self._parts.append(_Objective(samples, stack, np.zeros(stack.count), None))
            self._mappings.append(np.eye(len(names))[at] / traces[:, None])
            self.floor[at] = traces * [floors.get(name, 0.0) for name in components]
        self._n_values = sum(fold.samples.size for fold in folds)

    def at(self, weights: np.ndarray, rescale: bool = True) -> _Point | None:
        """Evaluate at the best common scale; the point's ``cholesky`` holds the folds' points."""
        points: Any = []
        misfit = log_det = 0.0
        for part, mapping in zip(self._parts, self._mappings, strict=True):
            point = part.at(mapping @ weights, rescale=False)
            if point is None:
                return None
            points.append(point)
            misfit += np.sum(solve_triangular(point.cholesky, part.data, lower=True) ** 2)
            log_det += 2 * part.n_samples * np.log(point.cholesky.diagonal()).sum()
        bounded = self.floor > 0
        scale = np.max(self.floor[bounded] / weights[bounded], initial=misfit / self._n_values)
        value = -(misfit / scale + log_det + self._n_values * np.log(2 * np.pi * scale)) / 2
        return _Point(weights * scale, points, scale, value, value)

    def derivatives(self, point: _Point) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and a positive curvature, both in the shared weights."""
        gradient, curvature = np.zeros(len(self.floor)), np.zeros((len(self.floor),) * 2)
        for part, mapping, own in zip(self._parts, self._mappings, point.cholesky, strict=True):
            slope, bend = part.derivatives(own._replace(scale=point.scale))
            gradient += slope @ mapping
            curvature += mapping.T @ bend @ mapping
        return gradient, curvature


def fit_folds(folds: Sequence[Fold], floors: Mapping[str, float]) -> ReMLFit:
    """Fit weights that all folds share; with equal components, this is ``fit_reml`` on them all.

    Components are matched by name, and a fold may lack some. ``floors`` gives the least factor on
    those it names. The result's weights are traces, in the order in which names first appear.
    """
    objective = _SharedObjective(folds, floors)
    power = np.mean(np.hstack([fold.samples for fold in folds]) ** 2)
    point = objective.at(np.maximum(power, objective.floor))
    assert point is not None  # the noise has full rank
    history, converged = [point.objective], False
    while not converged and len(history) <= _MAX_ITERATIONS:
        gradient, curvature = objective.derivatives(point)
        better = objective.step(point, gradient, curvature, _TOLERANCE)
        converged = better is None
        if better is not None:
            point = better
            history.append(point.objective)
    evidence = float(point.objective - cost_of_weights(point.weights, curvature))
    return ReMLFit(
        point.weights, float(point.objective), evidence, curvature, np.array(history), converged
    )
