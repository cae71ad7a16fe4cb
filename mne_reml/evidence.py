"""The evidence for lists of priors, each on equal terms with any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .core.solver import Solution, Solver
from .parallel import one_thread, run_all
from .priors import Focal, Prior
from .workspace import Workspace

Model = Sequence[Prior | Focal]
_WHOLE = -1  # in place of the number of a fold


class Score(NamedTuple):
    """A log evidence or log-likelihood in nats, and its Monte Carlo standard error."""

    value: float
    error: float
    converged: bool


class _Fit(NamedTuple):
    evidence: float
    error: float
    likelihood: float
    converged: bool


class _Term(NamedTuple):
    """One fit that enters a model's score."""

    sign: int
    priors: Model
    fold: int

    @property
    def key(self) -> tuple[int, ...]:
        return self.fold, *map(id, self.priors)


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores models on one set of whitened samples, running each fit that they share once.

    Attributes
    ----------
    workspace : Workspace
        What the models share.
    samples : ndarray, shape (n_modes, N)
        The data, whitened in space and time.
    baseline : ndarray, shape (n_modes, N_baseline), or None
        Noise samples that stand in for a covariance.
    level : float
        The expected noise variance of the samples.
    seed : int
        For the focal search and its evidence.
    """

    workspace: Workspace
    samples: np.ndarray
    baseline: np.ndarray | None
    level: float
    seed: int

    def scores(self, models: Sequence[Model], fair: bool, n_jobs: int | None = None) -> list[Score]:
        """Return each model's log evidence if ``fair``, and else its maximised log-likelihood."""
        sums = [self._terms(model) if fair else [_Term(1, model, _WHOLE)] for model in models]
        distinct = {term.key: term for terms in sums for term in terms}
        jobs = [self._job(term) for term in distinct.values()]
        fits = dict(zip(distinct, run_all(_fit, jobs, n_jobs, "Fitting models"), strict=True))
        return [_total(terms, [fits[term.key] for term in terms], fair) for terms in sums]

    def _terms(self, priors: Model) -> list[_Term]:
        """Credit priors derived from some samples only with what they add on the others."""
        plain = [prior for prior in priors if isinstance(prior, Focal) or not prior.uses_data]
        terms = [_Term(1, plain, _WHOLE)]
        if len(plain) < len(priors) and self.samples.shape[1] > 1:
            for fold in (0, 1):
                terms += [_Term(1, priors, fold), _Term(-1, plain, fold)]
        return terms

    def _job(self, term: _Term) -> tuple[Solver, np.ndarray, float, int]:
        scored = source = self.samples
        if term.fold != _WHOLE:
            halves = split_samples(self.samples)
            scored, source = halves[term.fold], halves[1 - term.fold]
        solver = self.workspace.solver(term.priors, source, self.baseline)
        return solver, scored, self.level, self.seed


def split_samples(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Deal the cosines of whitened samples (n_modes, N) into two independent halves."""
    # A response that is symmetric in the window has only even cosines, so both halves get some.
    first = np.isin(np.arange(samples.shape[1]) % 4, (0, 3))
    return samples[:, first], samples[:, ~first]


def log_evidence(
    workspace: Workspace,
    priors: Model,
    samples: np.ndarray,
    baseline: np.ndarray | None,
    level: float,
    solution: Solution,
    seed: int,
) -> tuple[float, float, float]:
    """Return the log evidence of a fit, its standard error, and its log-likelihood.

    ``samples`` (n_modes, N) are the whitened data, whose expected noise variance is ``level``.
    """
    with one_thread():
        fit = _score(workspace.solver(priors, samples, baseline), samples, solution, seed)
        if all(isinstance(prior, Focal) or not prior.uses_data for prior in priors):
            return fit.evidence, fit.error, fit.likelihood
        (fair,) = Scorer(workspace, samples, baseline, level, seed).scores([priors], fair=True)
    return fair.value, fair.error, fit.likelihood


def _fit(solver: Solver, samples: np.ndarray, level: float, seed: int) -> _Fit:
    if not samples.any():  # half of a noiseless simulation
        return _Fit(0.0, 0.0, 0.0, True)
    solution = solver.solve(samples, np.random.default_rng(seed), level, draw=False)
    return _score(solver, samples, solution, seed)


def _score(solver: Solver, samples: np.ndarray, solution: Solution, seed: int) -> _Fit:
    reml = solution.reml
    if solution.focal is None:
        return _Fit(reml.log_evidence, 0.0, reml.log_likelihood, reml.converged)
    rng = np.random.default_rng([seed, 1])
    evidence, error, likelihood = solver.focal_evidence(samples, solution, rng)
    return _Fit(float(evidence), float(error), float(likelihood), reml.converged)


def _total(terms: Sequence[_Term], fits: Sequence[_Fit], fair: bool) -> Score:
    values = [fit.evidence if fair else fit.likelihood for fit in fits]
    return Score(
        float(np.dot([term.sign for term in terms], values)),
        float(np.linalg.norm([fit.error for fit in fits])),
        all(fit.converged for fit in fits),
    )
