"""Measure a recording's noise on its trials, else on its baseline, else beside its response."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..adapters.noise import COVARIANCE_ERROR, expected_variance, noise_shapes, plain_shapes
from ..adapters.sensors import Sensors
from ..core.noise.learned import NoiseLearner, dispersion
from ..core.noise.observation import Layout, Observation
from ..core.noise.spatial import SpatialNoise, fit_noise
from ..core.noise.temporal import MIN_BASELINE
from ..core.noise.trials import TrialNoise
from ..core.reml.components import Component
from ..core.reml.leadfield import LeadField

# A covariance does not suit the data if it leaves their baseline as uneven as noise that fills
# only two thirds of the modes. Chance hardly does that.
_UNSUITED = 1.5


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """The components of the user's covariances; the first ``n_whole`` sum to the identity."""

    sensors: Sensors
    lead: LeadField
    components: Mapping[str, Component]
    n_whole: int
    has_covariance: bool

    def measure(
        self, white: np.ndarray, naves: np.ndarray, layout: Layout, trials: TrialNoise | None
    ) -> tuple[Observation, SpatialNoise]:
        """Describe averages (n_epochs, n_modes, n_times), and their noise's shape in space."""
        size = self.lead.n_leading
        if trials is not None:
            noise = trials.in_space(self._shapes(trials.covariance), self.n_whole, size)
            observation = Observation.of(white, naves, layout, noise.whitener, None)
            spectrum = self.lead.spectrum[:size]
            return trials.informed(observation, noise, spectrum, layout.window), noise
        expected = expected_variance(self.sensors, size) if self.has_covariance else None
        leading = np.eye(size, white.shape[1])
        rough = Observation.of(white, naves, layout, leading, expected)
        can_learn = rough.baseline.shape[1] >= MIN_BASELINE // 2 and rough.baseline.any()
        if not can_learn or (self.has_covariance and not self.sensors.is_thin):
            noise = self._scaled(rough)
            if not can_learn or dispersion(noise.whitener @ rough.baseline) < _UNSUITED:
                # Until the noise was white in space, its loud directions passed for sources.
                return Observation.of(white, naves, layout, noise.whitener, expected), noise
        if (whole := slice(0, white.shape[2])) != layout.window:
            rough = Observation.of(white, naves, replace(layout, window=whole), leading, expected)
        outside = np.ones(white.shape[2], bool)
        outside[layout.baseline] = False
        channels = self.sensors.whitener * self.sensors.scales
        learner = NoiseLearner(self._plain_shapes, channels, self.n_whole, size)
        noise, excess = learner.learn(rough, outside)
        return Observation.of(white + excess, naves, layout, noise.whitener, None), noise

    def _scaled(self, observation: Observation) -> SpatialNoise:
        """Weigh only the given components."""
        spectrum, size = self.lead.spectrum, self.lead.n_leading
        window, components = np.hstack([*observation.samples]), dict(self.components)
        # The covariance may have seen the baseline, so its error shows only in the window.
        samples = _as_quiet_as(window, observation.baseline, n_loud=-(-min(window.shape) // 4))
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

    def _plain_shapes(self, covariance: np.ndarray) -> dict[str, Component]:
        """Return shapes in which a given covariance is only one more, and need not be used."""
        return self._without_covariance | self._shapes(covariance) | self._without_covariance

    @cached_property
    def _without_covariance(self) -> dict[str, Component]:
        return plain_shapes(self.sensors, self.lead.spectrum) if self.has_covariance else {}

    def _shapes(self, covariance: np.ndarray) -> dict[str, Component]:
        return {**self.components, **noise_shapes(self.sensors, self.lead.spectrum, covariance)}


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
