"""The model of Mattout et al. (2006): sources with one variance at all times.

The weights of noise and priors are fitted together, to samples that are independent over time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..core.focal.problem import FocalProblem
from ..core.focal.search import Configuration, Search
from ..core.noise.baseline import Baseline
from ..core.noise.level import NOISE_FLOOR
from ..core.noise.spatial import triangular_whitener
from ..core.reml.components import Component, ComponentStack, LowRank
from ..core.reml.fit import Anchor, ReMLFit, compress, cost_of_weights, fit_reml
from .model import Model
from .timing import normalised


@dataclass(frozen=True)
class Solution:
    """The fitted covariance of everything but the patches, and the patches.

    Attributes
    ----------
    weights, errors : dict
        The weight of each noise and source component, and its standard error.
    whitener : ndarray, shape (n, n)
        Upper triangular, so that the leading modes whiten fields that live in them.
    reml : ReMLFit
        Of those weights, then of the patches'.
    search, found : Search and Configuration, or None
        With a focal prior.
    """

    weights: dict[str, float]
    errors: dict[str, float]
    whitener: np.ndarray
    reml: ReMLFit
    search: Search | None = None
    found: Configuration | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class StationaryModel(Model):
    """The sensor covariance as a weighted sum of noise and source components.

    ``scales`` names the noise components that sum to the identity: the given covariance.
    """

    noise: Mapping[str, Component] = field(default_factory=dict)
    scales: tuple[str, ...] = ()
    baseline: Baseline | None = None

    @property
    def components(self) -> dict[str, Component]:
        """Every sensor covariance component by name, noise first."""
        return {**self.noise, **{name: source.sensor for name, source in self.sources.items()}}

    def solve(
        self, samples: np.ndarray, noise_level: float, fixed: Mapping[str, float] | None = None
    ) -> Solution:
        """Fit samples (n, N) whose noise variance is expected near ``noise_level``.

        ``fixed`` gives the weights instead.
        """
        if fixed is None:
            solution = self._raised(self.fit_weights(samples, noise_level))
        else:
            held = np.array([fixed.get(name, 0.0) for name in self.components])
            solution = self._solution(self._held(samples, noise_level, held))
        if self.focal is None:
            return solution
        size, weights = self.lead.n_leading, np.array([*solution.weights.values()])
        noise = self._noise_stack.combine(weights[: len(self.noise)])
        whitener = triangular_whitener(noise)[:size]
        background = {n: normalised(q.sensor, whitener)[0] for n, q in self.sources.items()}
        white, everywhere = whitener @ samples, np.full(samples.shape[1], 1e6)
        search = self.focal.search(white[None], everywhere, whitener, background)
        found = search.run(np.full(len(background), 1 / len(background)))[0]
        if fixed is None and len(found.patches):
            fields = (
                found.problem.factors(found.patches)[0] @ np.linalg.inv(found.problem.whitener).T
            )
            padded = np.pad(fields, ((0, 0), (0, 0), (0, len(samples) - size)))
            extra = [LowRank(patch.T) for patch in padded]
            solution = self._raised(self.fit_weights(samples, noise_level, extra))
        return replace(solution, search=search, found=found)

    def log_evidence(
        self, samples: np.ndarray, solution: Solution, noise_level: float, rng: np.random.Generator
    ) -> tuple[float, float, float]:
        """Return the log evidence, its Monte Carlo error, and the log-likelihood."""
        reml, count = solution.reml, len(solution.weights)
        if self.focal is None or solution.found is None:
            return reml.log_evidence, 0.0, reml.log_likelihood
        weights, found, size = reml.weights[:count], solution.found, self.lead.n_leading
        without = self._held(samples, noise_level, weights)
        whitener = self._solution(reml).whitener[:size]
        energy = found.problem.total / samples.shape[1]
        problem = FocalProblem(
            self.focal.dictionary,
            self.focal.settings,
            whitener[:, :size],
            compress(whitener @ samples).T[None],
            np.array([energy]),
            np.ones((1, size)),
            samples.shape[1],
        )
        gain, error = problem.log_evidence(problem.settle(found.patches), rng)
        # The curvature that sets the weights' cost is the one with the patches in place.
        cost = cost_of_weights(weights, reml.information[:count, :count])
        return float(without.history[0] - cost + gain), error, without.log_likelihood + gain

    def response_log_bf(self, samples: np.ndarray, noise_level: float) -> float:
        """Return the log Bayes factor of the distributed priors against noise alone."""
        fits = [
            each.fit_weights(samples, noise_level) for each in (self, replace(self, sources={}))
        ]
        return fits[0].log_evidence - fits[1].log_evidence

    def constraints(
        self, samples: np.ndarray, noise_level: float, count: int
    ) -> tuple[np.ndarray, Anchor | None]:
        """Return floors and the baseline's hold on the noise, for the first ``count`` weights."""
        floor, loadings, size = np.zeros(count), np.zeros(count), len(samples)
        floor[: len(self.scales)] = NOISE_FLOOR * np.mean(samples**2)
        if self.baseline is None:
            return floor, None
        loadings[: len(self.noise)] = self._noise_stack.traces(np.eye(size)) / size
        return floor, Anchor(loadings, *self.baseline.noise_range(samples, noise_level))

    def fit_weights(
        self, samples: np.ndarray, noise_level: float, extra: Sequence[Component] = ()
    ) -> ReMLFit:
        """Run ReML on the model's components followed by ``extra`` ones."""
        components = [*self.components.values(), *extra]
        floor, anchor = self.constraints(samples, noise_level, len(components))
        return fit_reml(samples, components, floor=floor, anchor=anchor)

    @cached_property
    def _noise_stack(self) -> ComponentStack:
        return ComponentStack(list(self.noise.values()), self.lead.gain.shape[2])

    def _held(self, samples: np.ndarray, noise_level: float, weights: np.ndarray) -> ReMLFit:
        anchor = self.constraints(samples, noise_level, len(weights))[1]
        components = list(self.components.values())
        fit = fit_reml(samples, components, start=weights, anchor=anchor, max_iter=0)
        return replace(fit, converged=True)

    def _raised(self, reml: ReMLFit) -> Solution:
        """Give priors that all fit zero the weights that the data cannot rule out.

        Zero would claim to know that there is no current at all.
        """
        solution, at = self._solution(reml), slice(len(self.noise), len(self.components))
        if reml.weights[at].any() or not self.sources:
            return solution
        weights = reml.weights.copy()
        weights[at] = reml.weight_errors[at] / len(self.sources)
        raised = self._solution(replace(reml, weights=weights))
        return replace(raised, reml=reml, errors=solution.errors)

    def _solution(self, reml: ReMLFit) -> Solution:
        components = self.components
        stack = ComponentStack(list(components.values()), self.lead.gain.shape[2])
        whitener = triangular_whitener(stack.combine(reml.weights[: len(components)]))
        weights = dict(zip(components, reml.weights.tolist(), strict=False))
        errors = dict(zip(components, reml.weight_errors.tolist(), strict=False))
        return Solution(weights, errors, whitener, reml)
