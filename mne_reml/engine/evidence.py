"""The evidence for lists of priors, each on equal terms with any other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation

from .._utils.parallel import one_thread, run_all
from ..adapters.evoked import Recording
from ..core.noise.epoch import noise_level, whitened_samples
from ..priors import Focal, Identity, Prior
from ..priors.resolve import NAMED
from .folds import fit_folds
from .inference import Inference
from .response import ResponseFit
from .stationary import StationaryModel
from .workspace import Workspace

type Model = Sequence[Prior]
_WHOLE: tuple[int, ...] = ()  # in place of the numbers of folds
_RUN = 6  # cosines; longer runs would leave a slow response to one fold


class Score(NamedTuple):
    """A log evidence or log-likelihood in nats, and its Monte Carlo standard error.

    ``weights`` are there, scaled as in a report, if the model's estimate would find the same.
    """

    value: float
    error: float
    converged: bool
    weights: dict[str, float] | None = None


class _Fit(NamedTuple):
    evidence: float
    error: float
    likelihood: float
    converged: bool
    weights: dict[str, float] | None = None


class _Term(NamedTuple):
    """One fit that enters a model's score."""

    sign: int
    priors: Model
    folds: tuple[int, ...]

    @property
    def key(self) -> tuple[object, ...]:
        return self.folds, *map(id, self.priors)


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores models on one set of whitened samples, running each fit that they share once.

    Attributes
    ----------
    workspace : Workspace
        What the models share.
    recording : Recording
        The data.
    seed : int
        For the focal search and its evidence.
    """

    workspace: Workspace
    recording: Recording
    seed: int

    @cached_property
    def _samples(self) -> np.ndarray:
        """The data, whitened in space and time, shape (n_modes, N)."""
        observation = self.recording.observation
        return observation.side_by_side if observation else whitened_samples(self.recording.epochs)

    def scores(self, models: Sequence[Model], fair: bool, n_jobs: int | None = None) -> list[Score]:
        """Return each model's log evidence if ``fair``, and else its maximised log-likelihood."""
        sums = [self._terms(model) if fair else [_Term(1, model, _WHOLE)] for model in models]
        distinct = {term.key: term for terms in sums for term in terms}
        jobs = [(self._job(term), self.seed) for term in distinct.values()]
        fits = dict(zip(distinct, run_all(_run, jobs, n_jobs, "Fitting models"), strict=True))
        scores = []
        for model, terms in zip(models, sums, strict=True):
            own = [fits[term.key] for term in terms]
            is_estimate = [term.key for term in terms] == [_Term(1, model, _WHOLE).key]
            weights = own[0].weights if is_estimate and own[0].converged else None
            scores.append(_total(terms, own, fair, weights))
        return scores

    def _terms(self, priors: Model) -> list[_Term]:
        """Score priors that are derived from some samples only on the others."""
        plain = _without_derived(priors)
        if len(plain) == len(priors):
            return [_Term(1, plain, _WHOLE)]
        stand_in = self._stand_in(plain)
        if self._samples.shape[1] < 2 * self._n_epochs:
            return [_Term(1, stand_in, _WHOLE)]
        if not (self.recording.observation or any(isinstance(prior, Focal) for prior in priors)):
            return [_Term(1, priors, (0, 1))]
        plain = stand_in
        # Patches and windows need all samples, so derived priors get what they add in each fold.
        added = [
            _Term(sign, p, (fold,)) for fold in (0, 1) for sign, p in ((1, priors), (-1, plain))
        ]
        return [_Term(1, plain, _WHOLE), *added]

    def _stand_in(self, plain: Model) -> Model:
        """Return the model to measure derived priors' gains from: one that fits anything."""
        if not self.recording.observation or any(isinstance(p, Focal | Identity) for p in plain):
            return plain
        return [*plain, NAMED["identity"]]

    @property
    def _n_epochs(self) -> int:
        """How many like blocks the samples come in."""
        return len(self.recording.epochs) if self.recording.observation else 1

    def _job(self, term: _Term) -> Callable[[np.random.Generator], _Fit]:
        """Build each fold's model from the other samples; return what scores the fold."""
        recording, samples, parts = self.recording, self._samples, []
        count = samples.shape[1] // self._n_epochs
        for scored, used in [fold_masks(count)[k] for k in term.folds] or [
            (np.ones(count, bool),) * 2
        ]:
            source = samples[:, np.tile(used, self._n_epochs)]
            # Part of a noiseless simulation can be zero, and then there is nothing to derive from.
            priors = term.priors if source.any() else self._stand_in(_without_derived(term.priors))
            if recording.observation and recording.noise:
                model, observation = self.workspace.model(priors, source), recording.observation
                return partial(
                    _response, ResponseFit(model, observation.subset(scored), recording.noise)
                )
            stationary = self.workspace.stationary_model(priors, source, recording.baseline)
            parts.append((stationary, samples[:, scored]))
        return partial(_stationary, parts, noise_level(recording.epochs))


def fold_masks(n_samples: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, for two folds, masks of the cosines to score and of those to derive priors from.

    Activity that fills only part of the window correlates neighbouring cosines. So they are dealt
    out in runs, and priors are not derived from those next to a scored run. Runs also give both
    folds even cosines, which are all that a symmetric response has.
    """
    guarded = n_samples >= 2 * _RUN
    run = _RUN if guarded else 2
    first = (np.arange(n_samples) + run // 2) // run % 2 == 0
    return [
        (scored, ~(binary_dilation(scored) if guarded else scored)) for scored in (first, ~first)
    ]


def log_evidence(
    workspace: Workspace, priors: Model, recording: Recording, inference: Inference, seed: int
) -> tuple[float, float, float]:
    """Return the log evidence of a fit, its standard error, and its log-likelihood."""
    with one_thread():
        evidence, error, likelihood = inference.log_evidence(np.random.default_rng([seed, 1]))
        if len(_without_derived(priors)) == len(priors):
            return evidence, error, likelihood
        (fair,) = Scorer(workspace, recording, seed).scores([priors], fair=True)
    return fair.value, fair.error, likelihood


def _without_derived(priors: Model) -> Model:
    return [prior for prior in priors if not prior.uses_data]


def _run(job: Callable[[np.random.Generator], _Fit], seed: int) -> _Fit:
    return job(np.random.default_rng([seed, 1]))


def _response(fit: ResponseFit, rng: np.random.Generator) -> _Fit:
    return _Fit(*fit.log_evidence(rng), fit.timing.converged)


def _stationary(
    parts: Sequence[tuple[StationaryModel, np.ndarray]], level: float, rng: np.random.Generator
) -> _Fit:
    model, samples = parts[0]
    if len(parts) > 1:
        reml = fit_folds(parts, level)
        return _Fit(reml.log_evidence, 0.0, reml.log_likelihood, reml.converged)
    if not samples.any():
        return _Fit(0.0, 0.0, 0.0, True)
    solution = model.solve(samples, level)
    fit = _Fit(*model.log_evidence(samples, solution, level, rng), solution.reml.converged)
    if model.focal or not solution.reml.weights[len(model.noise) :].any():
        return fit
    weights = {n: w / level if n in model.noise else w for n, w in solution.weights.items()}
    return fit._replace(weights=weights)


def _total(
    terms: Sequence[_Term], fits: Sequence[_Fit], fair: bool, weights: dict[str, float] | None
) -> Score:
    values = [fit.evidence if fair else fit.likelihood for fit in fits]
    return Score(
        float(np.dot([term.sign for term in terms], values)),
        float(np.linalg.norm([fit.error for fit in fits])),
        all(fit.converged for fit in fits),
        weights,
    )
