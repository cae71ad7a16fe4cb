"""Measure a recording's noise on its trials, else on its baseline, else beside its response."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..adapters.noise import COVARIANCE_ERROR, noise_shapes
from ..adapters.sensors import Sensors
from ..core.noise.observation import Observation
from ..core.noise.spatial import SpatialNoise, fit_held_out, fit_noise
from ..core.noise.temporal import MIN_BASELINE
from ..core.noise.trials import TrialNoise
from ..core.reml.components import Component
from ..core.reml.leadfield import LeadField


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """The components of the user's covariances; the first ``n_whole`` sum to the identity."""

    sensors: Sensors
    lead: LeadField
    components: Mapping[str, Component]
    n_whole: int
    has_covariance: bool

    def measure(self, observation: Observation, trials: TrialNoise | None) -> SpatialNoise:
        """Return the noise's shape in space."""
        spectrum, size = self.lead.spectrum, self.lead.n_leading
        if trials is not None:
            return trials.in_space(self._shapes(trials.covariance), self.n_whole, size)
        window, baseline = np.hstack([*observation.samples]), observation.baseline
        components = dict(self.components)
        if not self.has_covariance and baseline.shape[1] >= MIN_BASELINE // 2:
            samples = _as_quiet_as(window, baseline, min(window.shape))
            whole, halves = _covariance(samples), (samples[:, ::2], samples[:, 1::2])
            components = self._shapes(whole)
            folds = [(_covariance(own), other) for own, other in (halves, halves[::-1])]
            weights, errors = fit_held_out(folds, list(components.values()), self.n_whole)
            components["baseline"] = whole
        else:
            # The covariance may have seen the baseline, so its error shows only in the window.
            samples = _as_quiet_as(window, baseline, n_loud=-(-min(window.shape) // 4))
            weights = 1.0 * (np.arange(len(components)) < self.n_whole)
            errors = np.full(len(components), np.inf)
            if samples.any():
                fit = fit_noise(samples, list(components.values()), self.n_whole)
                weights, errors = fit.weights, fit.weight_errors
        if COVARIANCE_ERROR in components:
            # It holds the given covariance too. Apart, the scales say how well that suits.
            weights = weights.copy()
            weights[: self.n_whole] += weights[list(components).index(COVARIANCE_ERROR)]
            components[COVARIANCE_ERROR] = np.asarray(components[COVARIANCE_ERROR]) - 1
        return SpatialNoise.of(components, weights, errors, (len(spectrum), size))

    def _shapes(self, covariance: np.ndarray) -> dict[str, Component]:
        return {**self.components, **noise_shapes(self.sensors, self.lead.spectrum, covariance)}


def _covariance(samples: np.ndarray) -> np.ndarray:
    return samples @ samples.T / samples.shape[1]


def _as_quiet_as(window: np.ndarray, baseline: np.ndarray, n_loud: int) -> np.ndarray:
    """Return the baseline, and the window with its loudest directions turned down to that.

    A baseline is too short to show in which directions noise is loud, but it can measure given
    ones. None is turned down below the first that is left alone.
    """
    directions, sizes, courses = np.linalg.svd(window, full_matrices=False)
    allowed = np.full(len(sizes), np.r_[sizes, 0][n_loud] ** 2)
    if count := baseline.shape[1]:
        measured = np.mean((directions.T @ baseline) ** 2, axis=1) * window.shape[1]
        allowed = np.maximum(
            allowed, measured * (1 + 2 * np.sqrt(2 / count))
        )  # two standard errors
    return np.hstack([baseline, directions * np.minimum(sizes, np.sqrt(allowed)) @ courses])
