"""Fit the weights of noise and distributed priors to whitened samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ..core.focal.modes import TemporalModes
from ..core.focal.problem import Draws
from ..core.noise.baseline import Baseline
from ..core.noise.level import NOISE_FLOOR
from ..core.reml.components import Component, ComponentStack
from ..core.reml.fit import Anchor, ReMLFit, fit_reml
from ..core.reml.leadfield import LeadField, SourceComponent


@dataclass(frozen=True)
class FocalFit:
    """The patches (k, 2) that the search found, and the draws that started from them."""

    modes: TemporalModes
    found: np.ndarray
    draws: Draws | None


@dataclass(frozen=True)
class Solution:
    """The fitted covariance of everything but the patches, and the patches.

    Attributes
    ----------
    weights, errors : dict
        The weight of each noise and source component, and its standard error.
    active : dict
        The source components that count as activity. Others with a weight are model error.
    whitener : ndarray, shape (n, n)
        Upper triangular, so that the leading modes whiten fields that live in them.
    patch_power : float
        The patches' variance, summed over the sensor modes.
    """

    weights: dict[str, float]
    errors: dict[str, float]
    active: dict[str, SourceComponent]
    whitener: np.ndarray
    reml: ReMLFit
    patch_power: float = 0.0
    focal: FocalFit | None = None

    @property
    def background_power(self) -> float:
        """The distributed activity's variance, summed over the sensor modes."""
        return sum(self.weights[name] * source.power for name, source in self.active.items())


@dataclass(frozen=True, eq=False)
class SensorModel:
    """The sensor covariance as a weighted sum of noise and source components.

    ``scales`` names the noise components that sum to the identity: the given covariance,
    which rests on ``n_independent`` samples.
    """

    lead: LeadField
    noise: Mapping[str, Component]
    scales: tuple[str, ...]
    sources: Mapping[str, SourceComponent]
    baseline: Baseline | None = None
    n_independent: float = np.inf

    @property
    def components(self) -> dict[str, Component]:
        """Every sensor covariance component by name, noise first."""
        return {**self.noise, **{name: source.sensor for name, source in self.sources.items()}}

    def constraints(
        self, samples: np.ndarray, noise_level: float, count: int
    ) -> tuple[np.ndarray, Anchor | None]:
        """Return floors and the baseline's hold on the noise, for the first ``count`` weights."""
        floor, loadings = np.zeros(count), np.zeros(count)
        floor[: len(self.scales)] = NOISE_FLOOR * np.mean(samples**2)
        if self.baseline is None:
            return floor, None
        loadings[: len(self.noise)] = self._noise_variances
        return floor, Anchor(loadings, *self.baseline.noise_range(samples, noise_level))

    @cached_property
    def _noise_variances(self) -> np.ndarray:
        """The mean variance that a unit weight of each noise component gives."""
        size = self.lead.gain.shape[2]
        return ComponentStack(list(self.noise.values()), size).traces(np.eye(size)) / size

    def _held(self, samples: np.ndarray, noise_level: float, weights: np.ndarray) -> ReMLFit:
        anchor = self.constraints(samples, noise_level, len(weights))[1]
        components = list(self.components.values())
        fit = fit_reml(samples, components, start=weights, anchor=anchor, max_iter=0)
        return replace(fit, converged=True)

    def _fit_weights(
        self,
        samples: np.ndarray,
        noise_level: float,
        extra: Sequence[Component] = (),
        start: np.ndarray | None = None,
        tol: float = 1e-3,
    ) -> ReMLFit:
        """Run ReML on the model's components followed by ``extra`` ones."""
        components = [*self.components.values(), *extra]
        floor, anchor = self.constraints(samples, noise_level, len(components))
        return fit_reml(samples, components, floor=floor, anchor=anchor, start=start, tol=tol)

    def _fit_alone(self, samples: np.ndarray, noise_level: float) -> Solution:
        """Fit without patches. Priors that all fit zero get weights that the data cannot rule out.

        Zero would claim to know that there is no current at all.
        """
        solution = self._solution(self._fit_weights(samples, noise_level))
        if solution.active or not self.sources:
            return solution
        weights = solution.reml.weights.copy()
        weights[len(self.noise) :] = [solution.errors[name] for name in self.sources]
        weights[len(self.noise) :] /= len(self.sources)
        raised = self._solution(replace(solution.reml, weights=weights))
        return replace(raised, reml=solution.reml, errors=solution.errors)

    def _solution(self, reml: ReMLFit) -> Solution:
        components = self.components
        count = len(components)
        stack = ComponentStack(list(components.values()), self.lead.gain.shape[2])
        whitener = triangular_whitener(stack.combine(reml.weights[:count]))
        weights = dict(zip(components, reml.weights.tolist(), strict=False))
        errors = dict(zip(components, reml.weight_errors.tolist(), strict=False))
        active = {name: source for name, source in self.sources.items() if weights[name] > 0}
        return Solution(weights, errors, active, whitener, reml)


def triangular_whitener(covariance: np.ndarray) -> np.ndarray:
    """Return the upper triangular whitener of a covariance (n, n)."""
    reversed_root = np.linalg.cholesky(covariance[::-1, ::-1])
    return np.ascontiguousarray(lapack.dtrtri(reversed_root, lower=1)[0][::-1, ::-1])
