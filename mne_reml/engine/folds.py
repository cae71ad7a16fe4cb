"""ReML with one set of weights over folds of the samples, each with its own components.

Weights of their own would let the folds adapt to how the signal is spread over time. That gains
hundreds of nats, which have nothing to do with the priors that are being compared.
"""

from collections.abc import Sequence

import numpy as np

from ..core.reml.components import ComponentStack
from ..core.reml.fit import Anchor, Objective, ReMLFit, SampleLikelihood
from .stationary import StationaryModel


class _Folds:
    """The product of the folds' likelihoods.

    Each mapping turns the shared weights, which are traces, into one fold's.
    """

    def __init__(self, parts: Sequence[SampleLikelihood], mappings: Sequence[np.ndarray]) -> None:
        self._folds = list(zip(parts, mappings, strict=True))
        self.n_values = sum(part.n_values for part in parts)

    def factorise(self, weights: np.ndarray) -> tuple[tuple, float, float] | None:
        each = [part.factorise(mapping @ weights) for part, mapping in self._folds]
        if not all(each):
            return None
        factors, misfits, log_dets = zip(*each, strict=True)
        return factors, sum(misfits), sum(log_dets)

    def derivatives(self, factor: tuple, scale: float) -> tuple[np.ndarray, np.ndarray]:
        gradients, curvatures = [], []
        for (part, mapping), own in zip(self._folds, factor, strict=True):
            slope, bend = part.derivatives(own, scale)
            gradients.append(slope @ mapping)
            curvatures.append(mapping.T @ bend @ mapping)
        return np.sum(gradients, axis=0), np.sum(curvatures, axis=0)


def fit_folds(folds: Sequence[tuple[StationaryModel, np.ndarray]], noise_level: float) -> ReMLFit:
    """Fit weights that folds of (model, samples) share; with one model, this is ReML on them all.

    Components are matched by name, and a fold may lack some sources. The result's weights are
    traces, in the order in which names first appear.
    """
    names = list(dict.fromkeys(name for solver, _ in folds for name in solver.components))
    parts, mappings = [], []
    for solver, scored in folds:
        stack = ComponentStack(list(solver.components.values()), len(scored))
        at = [names.index(name) for name in solver.components]
        parts.append(SampleLikelihood(scored, stack))
        mappings.append(np.eye(len(names))[at] / stack.traces(np.eye(stack.size))[:, None])
    samples, first = np.hstack([scored for _, scored in folds]), mappings[0]
    floor, anchor = folds[0][0].constraints(samples, noise_level, len(first))
    shared = anchor and Anchor(anchor.loadings @ first, *anchor[1:])
    traces = (floor / first.sum(axis=1)) @ (first > 0)
    objective = Objective(_Folds(parts, mappings), traces, anchor=shared)
    return objective.maximise(np.full(len(names), np.mean(samples**2)), tol=1e-3, max_iter=200)
