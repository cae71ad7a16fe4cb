"""Choose the simulations that suit some data, and calibrate a model's priors on them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from mne.utils import logger

from .._utils.parallel import one_thread
from ..adapters.evoked import Recording
from ..calibration.record import Calibration
from ..calibration.running import run_calibration
from ..calibration.tally import PARCEL_COUNTS
from ..core.noise.temporal import MIN_BASELINE
from ..engine.inference import Inference, infer
from ..engine.model import DIFFUSE
from ..engine.workspace import Workspace
from ..priors import Focal, Identity, Prior
from ..priors.resolve import NAMED
from ..simulation.fields import ForwardError
from ..simulation.population import Population
from .calibration_fit import made_for
from .calibration_trials import Trials

# A simulation of distributed activity has thousands of active sources to score, not a few.
N_SIMULATIONS = {"focal": 60, "both": 60, "distributed": 30}
_N_ROUNDS = 3  # of so many, if the held-out coverage falls short
_MINOR_SHARE = 0.15  # of the signal's power; less does not make patches part of the activity


@dataclass(frozen=True)
class Likeness:
    """What makes data alike for calibration.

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
        self.trials = Trials(workspace, priors, forward_error)
        self._kept: dict[Likeness, Calibration] = {}
        # The data choose between patches and background, whatever the user's priors allow.
        self._judges = [p for p in priors if not p.uses_data]
        for name, cls in (("focal", Focal), ("identity", Identity)):
            if not any(isinstance(prior, cls) for prior in priors):
                self._judges.append(NAMED[name])

    def for_data(self, recording: Recording, inference: Inference, own: Calibrator) -> Calibration:
        """Return the calibration for a fitted recording, simulating if need be.

        ``own`` is the calibrator of the channels that the recording has left. A few channels more
        or less do not change a calibration, so only trials, which lend their noise, need its own.
        """
        likeness = own.judge(recording, inference)
        arguments = likeness, recording, None, self.seed, self.n_jobs
        if recording.negated is not None:
            return own.simulate(*arguments)
        if likeness not in self._kept:
            self._kept[likeness] = self.simulate(*arguments)
        return self._kept[likeness]

    def judge(self, recording: Recording, inference: Inference) -> Likeness:
        """Say what kind of activity the data support."""
        with one_thread():
            if self._judges != list(self.priors):
                rng = np.random.default_rng(self.seed)
                inference = infer(self.workspace, self._judges, recording, rng)
            patches = inference.patch_weight().power
        # A background that chance could have made is none.
        powers = {DIFFUSE: 0.0} | {
            name: w.power * (w.value > 2 * (w.error or 0)) for name, w in inference.signal.items()
        }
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
        halves = {
            name: round(2 * power / max(background, 1e-300)) / 2 for name, power in powers.items()
        }
        parts = tuple((name, half) for name, half in halves.items() if half and kind != "focal")
        if kind != "focal" and not parts:
            parts = ((max(powers, key=powers.__getitem__), 1.0),)
        is_stationary = recording.observation is None
        # The response's own windows keep a longer stretch of noise from mattering.
        n_times = 4 ** round(np.log(inference.n_samples) / np.log(4) + 1e-9)
        n_times = min(n_times, 256 if is_stationary else 32)
        return Likeness(kind, n_times, parts, recording.baseline is not None, is_stationary)

    def simulate(
        self,
        likeness: Likeness,
        recording: Recording,
        n_simulations: int | None,
        seed: int,
        n_jobs: int | None,
    ) -> Calibration:
        """Calibrate on one population; with trials, in the recording's own noise.

        Without a number of simulations, the usual one is run, and more if that falls short.
        """
        workspace, count = self.workspace, n_simulations
        if count is None:
            count = N_SIMULATIONS[likeness.kind]
        logger.info(f"Calibrating on {count} simulations of {likeness.kind} activity ...")
        judge = workspace.model(self._judges)
        assert judge.focal is not None
        sources = {**judge.sources, DIFFUSE: judge.focal.background}
        population = Population(
            workspace.lead,
            workspace.anatomy,
            likeness.kind,
            likeness.n_times,
            [(sources[name], share) for name, share in likeness.background],
            self.forward_error,
            workspace.channels,
        )
        n_baseline = max(likeness.n_times // 2, MIN_BASELINE) * likeness.has_baseline
        if likeness.is_stationary:
            trial = partial(self.trials.stationary, population, n_baseline)
        elif recording.negated is None:
            white = self.trials.in_white_noise(likeness.n_times, n_baseline)
            trial = partial(self.trials.in_noise, population, white)
        else:
            trial = partial(self.trials.in_noise, population, recording)
        description = {
            "sources": likeness.kind,
            "noise": "modelled" if recording.negated is None else "trials",
            "independent_samples": likeness.n_times,
            "forward_error": asdict(self.forward_error),
        }
        n_rounds = _N_ROUNDS if n_simulations is None else 1
        return self.run(trial, count, seed, n_jobs, description, n_rounds=n_rounds)

    def run(self, *arguments: Any, **options: Any) -> Calibration:
        """Run trials as :func:`run_calibration` does, and note which model they were of."""
        parcels = self.workspace.parcels(PARCEL_COUNTS)[0]
        calibration = run_calibration(*arguments, parcels=parcels, **options)  # type: ignore[misc]
        return replace(calibration, model=made_for(self.workspace, self.priors))
