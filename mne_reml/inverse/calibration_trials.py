"""Simulate a response, fit it as a user's would be, and tally the fit against the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.interpolate import make_interp_spline

from ..adapters.evoked import Recording
from ..calibration.tally import PARCEL_COUNTS, Tally, Truth, tally
from ..core.noise.observation import Observation
from ..core.noise.spatial import SpatialNoise
from ..engine.inference import Inference, infer
from ..engine.workspace import Workspace
from ..priors import Prior
from ..simulation.fields import ForwardError
from ..simulation.population import Case, Population, whitened_noise


@dataclass(frozen=True, eq=False)
class Trials:
    """The trials of one model. Each takes a generator, and quantiles of the SNR and the gain."""

    workspace: Workspace
    priors: Sequence[Prior]
    forward_error: ForwardError

    def allowing(self, inference: Inference, seed: int) -> Inference:
        """Add to a fit what the forward error does unseen."""
        error = self.forward_error
        shift = error.displacement(self.workspace.lead.positions)
        return inference.allowing(error.amplitude, shift, np.deg2rad(error.orientation), seed)

    def score(self, recording: Recording, truth: Truth, rng: np.random.Generator) -> Tally:
        """Fit a recording, and tally it."""
        workspace = self.workspace
        inference = infer(workspace, self.priors, recording, rng, simulated=True)
        parcels, positions = workspace.parcels(PARCEL_COUNTS)[1], workspace.lead.positions
        return tally(self.allowing(inference, 0), truth, parcels, positions, rng)

    def in_white_noise(self, n_times: int, n_baseline: int) -> Recording:
        """Return a recording whose noise is white in time, measured once for all trials."""
        workspace, rng = self.workspace, np.random.default_rng(0)
        shape = len(workspace.sensors.whitener), n_baseline + n_times
        recording = workspace.simulated(rng.standard_normal(shape), n_baseline, False)
        assert recording.observation is not None and recording.noise is not None
        size = workspace.lead.n_leading
        noise = SpatialNoise.of(
            {"white": np.ones(shape[0])}, np.ones(1), np.zeros(1), (shape[0], size)
        )
        return replace(recording, negated=partial(_white, recording.observation, noise))

    def stationary(
        self,
        population: Population,
        n_baseline: int,
        rng: np.random.Generator,
        quantiles: tuple[float, float],
    ) -> Tally:
        """Fit the stationary model, in white noise as the covariance would whiten it."""
        case, workspace = population.draw(rng, quantiles), self.workspace
        shape = len(case.field), n_baseline + population.n_times
        data = whitened_noise(shape, workspace.sensors.n_independent, rng)
        data[:, n_baseline:] += case.field
        recording = workspace.simulated(data, n_baseline, True)
        return self.score(recording, _truth(case, np.eye(population.n_times)), rng)

    def in_noise(
        self,
        population: Population,
        recording: Recording,
        rng: np.random.Generator,
        quantiles: tuple[float, float],
    ) -> Tally:
        """Fit the default model, in the noise that a recording draws."""
        assert recording.negated is not None
        case, (observation, noise) = population.draw(rng, quantiles), recording.negated(rng)
        # The population's samples are stretched over the time after the stimulus.
        times, size = recording.times, population.n_times
        after = times >= 0 if times[-1] > 0 else np.ones(len(times), bool)
        stretch = make_interp_spline(np.arange(size + 1), np.eye(size + 1, size), k=1)
        mixing = stretch(np.linspace(0, size - 1, after.sum())).T @ observation.analysis.T[after]
        mixing *= np.linalg.norm(case.field) / np.linalg.norm(noise.whitener @ case.field @ mixing)
        observation = replace(observation, samples=observation.samples + case.field @ mixing)
        courses = mixing @ observation.courses / np.sqrt(observation.naves[0])
        simulated = replace(recording, observation=observation, noise=noise)
        return self.score(simulated, _truth(case, courses), rng)


def _white(
    observation: Observation, noise: SpatialNoise, rng: np.random.Generator
) -> tuple[Observation, SpatialNoise]:
    shape = 1, len(noise.covariance), observation.analysis.shape[1]
    return replace(observation, samples=rng.standard_normal(shape) @ observation.analysis.T), noise


def _truth(case: Case, courses: np.ndarray) -> Truth:
    """Give each sample of a case its time course, shape (n_samples, n_times)."""
    return Truth(case.outputs @ courses, case.centres, case.moments @ courses)
