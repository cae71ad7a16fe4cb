"""Choose the simulations that suit some data, and calibrate a model's priors on them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
from mne.utils import logger

from .._utils.parallel import one_thread
from ..calibration.fitting import fit_calibration
from ..calibration.grid import AXES
from ..calibration.record import Calibration
from ..calibration.tally import Tally, tally
from ..core.noise.baseline import Baseline
from ..core.noise.epoch import Epoch
from ..core.noise.temporal import MIN_BASELINE
from ..core.reml.components import ComponentStack
from ..engine.inference import Inference, infer
from ..engine.weights import Solution
from ..engine.workspace import Workspace
from ..priors import Focal, Identity, Prior
from ..priors.resolve import NAMED
from ..simulation.fields import ForwardError
from ..simulation.population import Population

# A simulation of distributed activity has thousands of active sources to score, not a few.
N_SIMULATIONS = {"focal": 120, "both": 80, "distributed": 40}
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


class Calibrator:
    """Runs and keeps the automatic calibrations of one list of priors."""

    def __init__(
        self,
        workspace: Workspace,
        priors: Sequence[Prior | Focal],
        forward_error: ForwardError,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        self.workspace, self.priors = workspace, priors
        self.forward_error, self.seed, self.n_jobs = forward_error, seed, n_jobs
        self._kept: dict[Likeness, Calibration] = {}
        # The data choose between patches and background, whatever the user's priors allow.
        self._judges = [p for p in priors if isinstance(p, Focal) or not p.uses_data]
        for name, cls in (("focal", Focal), ("identity", Identity)):
            if not any(isinstance(prior, cls) for prior in priors):
                self._judges.append(NAMED[name])

    def for_data(
        self, samples: np.ndarray, baseline: Baseline | None, level: float, solution: Solution
    ) -> Calibration:
        """Return the calibration for whitened samples (n_modes, N), simulating if need be."""
        likeness, solution = self.judge(samples, baseline, level, solution)
        count = N_SIMULATIONS[likeness.kind]
        if baseline is not None and baseline.covariance is not None:
            # The noise is known from these data alone.
            return self.simulate(likeness, count, self.n_jobs, baseline, solution)
        if likeness not in self._kept:
            self._kept[likeness] = self.simulate(likeness, count, self.n_jobs)
        return self._kept[likeness]

    def judge(
        self,
        samples: np.ndarray,
        baseline: Baseline | None,
        level: float,
        solution: Solution | None = None,
    ) -> tuple[Likeness, Solution]:
        """Say what kind of activity the data support, and return the fit that says so."""
        if solution is None or self._judges != list(self.priors):
            with one_thread():
                solver = self.workspace.solver(self._judges, None, baseline)
                solution = solver.solve(
                    samples, np.random.default_rng(self.seed), level, draw=False
                )
        background = solution.background_power
        share = background / max(background + solution.patch_power, 1e-300)
        kind = (
            "focal"
            if not solution.active
            else "distributed"
            if share > 1 - _MINOR_SHARE
            else "both"
        )
        powers = {n: solution.weights[n] * source.power for n, source in solution.active.items()}
        halves = {name: round(2 * power / background) / 2 for name, power in powers.items()}
        parts = tuple((name, half) for name, half in halves.items() if half and kind != "focal")
        if kind != "focal" and not parts:
            parts = ((max(powers, key=powers.__getitem__), 1.0),)
        n_times = 4 ** min(round(np.log(samples.shape[1]) / np.log(4) + 1e-9), 4)
        return Likeness(kind, n_times, parts, baseline is not None), solution

    def simulate(
        self,
        likeness: Likeness,
        n_simulations: int,
        n_jobs: int | None,
        baseline: Baseline | None = None,
        solution: Solution | None = None,
    ) -> Calibration:
        """Calibrate on one population; with no covariance, on the noise that was fitted."""
        workspace, noise_root = self.workspace, None
        logger.info(f"Calibrating on {n_simulations} simulations of {likeness.kind} activity ...")
        judge = workspace.solver(self._judges, None, baseline)
        n_baseline = max(likeness.n_times // 3, MIN_BASELINE) * likeness.has_baseline
        if baseline is not None and baseline.covariance is not None and solution is not None:
            n_modes, n_baseline = baseline.samples.shape
            stack = ComponentStack(list(judge.noise.values()), n_modes)
            noise = stack.combine(np.array([solution.weights[name] for name in judge.noise]))
            noise_root = np.linalg.cholesky(noise / np.median(noise.diagonal()))
        population = Population(
            workspace.lead,
            workspace.anatomy,
            likeness.kind,
            likeness.n_times,
            [(judge.sources[name], share) for name, share in likeness.background],
            self.forward_error,
            workspace.sensors.n_independent,
            noise_root,
        )
        description = {
            "sources": likeness.kind,
            "independent_samples": likeness.n_times,
            "forward_error": asdict(self.forward_error),
        }
        trial = partial(_simulated_trial, workspace, self.priors, population, n_baseline)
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
    priors: Sequence[Prior | Focal],
    population: Population,
    n_baseline: int,
    rng: np.random.Generator,
    quantile: float,
) -> Tally:
    case = population.draw(rng, quantile, n_baseline)
    data, baseline = case.data[:, n_baseline:], None
    if n_baseline:
        baseline = workspace.with_covariance(Baseline(case.data[:, :n_baseline]))
    inference = infer(workspace.solver(priors, data, baseline), [Epoch.white(data)], rng)
    return score_inference(workspace, inference, case.truth, case.centres, rng)
