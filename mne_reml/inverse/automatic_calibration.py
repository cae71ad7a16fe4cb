"""Choose the simulations that suit some data, and calibrate a model's priors on them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
from mne.utils import logger

from .._utils.parallel import one_thread
from ..adapters.evoked import Recording
from ..calibration.fitting import fit_calibration
from ..calibration.grid import AXES
from ..calibration.record import Calibration
from ..calibration.tally import Tally, tally
from ..core.noise.spatial import SpatialNoise
from ..core.noise.temporal import MIN_BASELINE
from ..core.reml.components import ComponentStack
from ..engine.inference import Inference, infer
from ..engine.model import DIFFUSE
from ..engine.workspace import Workspace
from ..priors import Focal, Identity, Prior
from ..priors.resolve import NAMED
from ..simulation.fields import ForwardError
from ..simulation.population import Population

# A simulation of distributed activity has thousands of active sources to score, not a few.
N_SIMULATIONS = {"focal": 120, "both": 80, "distributed": 40}
_DRAWS = 256  # in each simulation; their Monte Carlo error averages out
_MINOR_SHARE = 0.15  # of the signal's power; less does not make patches part of the activity


@dataclass(frozen=True)
class Likeness:
    """What makes data alike for calibration. The SNR is a stratum within each one.

    The classes are coarse and do not depend on which data came first, so a model gives the
    same intervals whatever it has seen before.
    """

    kind: str
    n_times: int
    background: tuple[tuple[str, float], ...]
    has_baseline: bool
    is_stationary: bool


class Calibrator:
    """Runs and keeps the automatic calibrations of one list of priors."""

    def __init__(
        self,
        workspace: Workspace,
        priors: Sequence[Prior],
        forward_error: ForwardError,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        self.workspace, self.priors = workspace, priors
        self.forward_error, self.seed, self.n_jobs = forward_error, seed, n_jobs
        self._kept: dict[Likeness, Calibration] = {}
        # The data choose between patches and background, whatever the user's priors allow.
        self._judges = [p for p in priors if not p.uses_data]
        for name, cls in (("focal", Focal), ("identity", Identity)):
            if not any(isinstance(prior, cls) for prior in priors):
                self._judges.append(NAMED[name])

    def for_data(self, recording: Recording, inference: Inference) -> Calibration:
        """Return the calibration for a fitted recording, simulating if need be."""
        likeness = self.judge(recording, inference)
        count = N_SIMULATIONS[likeness.kind]
        if self._own_noise(recording, inference) is not None:
            return self.simulate(likeness, count, self.n_jobs, recording, inference)
        if likeness not in self._kept:
            self._kept[likeness] = self.simulate(likeness, count, self.n_jobs, recording, inference)
        return self._kept[likeness]

    def judge(self, recording: Recording, inference: Inference) -> Likeness:
        """Say what kind of activity the data support."""
        with one_thread():
            if self._judges != list(self.priors):
                rng = np.random.default_rng(self.seed)
                inference = infer(self.workspace, self._judges, recording, rng)
            patches = inference.patch_weight().power
        powers = {DIFFUSE: 0.0} | {name: w.power for name, w in inference.signal.items()}
        background = sum(powers.values())
        # It is simulated as independent currents, which are what the diffuse part is made from.
        powers[DIFFUSE] += powers.pop(NAMED["identity"].name, 0.0)
        share = background / max(background + patches, 1e-300)
        kind = (
            "focal"
            if share < _MINOR_SHARE
            else "distributed"
            if share > 1 - _MINOR_SHARE
            else "both"
        )
        halves = {name: round(2 * power / background) / 2 for name, power in powers.items()}
        parts = tuple((name, half) for name, half in halves.items() if half and kind != "focal")
        if kind != "focal" and not parts:
            parts = ((max(powers, key=powers.__getitem__), 1.0),)
        is_stationary = recording.observation is None
        # The response's own windows keep a longer stretch of noise from mattering.
        longest = 4 if is_stationary else 3
        n_times = 4 ** min(round(np.log(inference.n_samples) / np.log(4) + 1e-9), longest)
        return Likeness(kind, n_times, parts, recording.baseline is not None, is_stationary)

    def _own_noise(self, recording: Recording, inference: Inference) -> np.ndarray | None:
        """Return the noise's covariance, if it is known from this recording alone."""
        baseline = recording.baseline
        if recording.noise and recording.observation:
            has_own = recording.observation.trials or "baseline" in recording.noise.weights
            return recording.noise.covariance if has_own else None
        if baseline is None or baseline.covariance is None:
            return None
        noise = self.workspace.stationary_model([], None, baseline).noise
        stack = ComponentStack(list(noise.values()), len(baseline.covariance))
        return stack.combine(np.array([inference.noise[name].value for name in noise]))

    def simulate(
        self,
        likeness: Likeness,
        n_simulations: int,
        n_jobs: int | None,
        recording: Recording,
        inference: Inference,
    ) -> Calibration:
        """Calibrate on one population; with no covariance, on the recording's own noise."""
        workspace, noise_root, known = self.workspace, None, None
        logger.info(f"Calibrating on {n_simulations} simulations of {likeness.kind} activity ...")
        judge = workspace.model(self._judges)
        assert judge.focal is not None
        sources = {**judge.sources, DIFFUSE: judge.focal.background}
        n_baseline = max(likeness.n_times // 3, MIN_BASELINE) * likeness.has_baseline
        if (noise := self._own_noise(recording, inference)) is not None:
            noise_root = np.linalg.cholesky(noise / np.median(noise.diagonal()))
            if recording.observation and recording.observation.trials:
                known = recording.noise
            elif recording.baseline:
                n_baseline = recording.baseline.samples.shape[1]
        population = Population(
            workspace.lead,
            workspace.anatomy,
            likeness.kind,
            likeness.n_times,
            [(sources[name], share) for name, share in likeness.background],
            self.forward_error,
            workspace.sensors.n_independent,
            noise_root,
            workspace.channels,
        )
        description = {
            "sources": likeness.kind,
            "independent_samples": likeness.n_times,
            "forward_error": asdict(self.forward_error),
        }
        setting = population, n_baseline, likeness.is_stationary, known
        trial = partial(_simulated_trial, workspace, self.priors, *setting)
        return fit_calibration(trial, n_simulations, self.seed, n_jobs, description)


def score_inference(
    workspace: Workspace,
    inference: Inference,
    truth: np.ndarray,
    centres: np.ndarray,
    rng: np.random.Generator,
) -> Tally:
    """Tally one fit against true outputs (n_outputs, n_times) and centres (locations)."""
    parcels = workspace.parcels(AXES.parcel_counts)
    return tally(inference, truth, centres, parcels, workspace.lead.positions, rng)


def _simulated_trial(
    workspace: Workspace,
    priors: Sequence[Prior],
    population: Population,
    n_baseline: int,
    is_stationary: bool,
    known_noise: SpatialNoise | None,
    rng: np.random.Generator,
    quantile: float,
) -> Tally:
    case = population.draw(rng, quantile, n_baseline)
    recording = workspace.simulated(case.data, n_baseline, is_stationary)
    if known_noise is not None:
        recording = replace(recording, noise=known_noise)
    inference = infer(workspace, priors, recording, rng, most_draws=_DRAWS)
    return score_inference(workspace, inference, case.truth, case.centres, rng)
