"""The evidence for lists of priors, each on equal terms with any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation

from .._utils.parallel import one_thread, run_all
from ..core.noise.baseline import Baseline
from ..priors import Focal, Prior
from .folds import fit_folds
from .solver import Solver
from .weights import Solution
from .workspace import Workspace

type Model = Sequence[Prior | Focal]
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
    samples : ndarray, shape (n_modes, N)
        The data, whitened in space and time.
    baseline : Baseline or None
        What precedes the stimulus.
    level : float
        The expected noise variance of the samples.
    seed : int
        For the focal search and its evidence.
    """

    workspace: Workspace
    samples: np.ndarray
    baseline: Baseline | None
    level: float
    seed: int

    def scores(self, models: Sequence[Model], fair: bool, n_jobs: int | None = None) -> list[Score]:
        """Return each model's log evidence if ``fair``, and else its maximised log-likelihood."""
        sums = [self._terms(model) if fair else [_Term(1, model, _WHOLE)] for model in models]
        distinct = {term.key: term for terms in sums for term in terms}
        jobs = [(self._parts(term), self.level, self.seed) for term in distinct.values()]
        fits = dict(zip(distinct, run_all(_fit, jobs, n_jobs, "Fitting models"), strict=True))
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
        if len(plain) == len(priors) or self.samples.shape[1] < 2:
            return [_Term(1, plain, _WHOLE)]
        if not any(isinstance(prior, Focal) for prior in priors):
            return [_Term(1, priors, (0, 1))]
        # Patches are found from all samples, so derived priors get what they add in each fold.
        added = [
            _Term(sign, p, (fold,)) for fold in (0, 1) for sign, p in ((1, priors), (-1, plain))
        ]
        return [_Term(1, plain, _WHOLE), *added]

    def _parts(self, term: _Term) -> list[tuple[Solver, np.ndarray]]:
        """Return each fold's model, built from the other samples, and the samples to score."""
        samples, parts = self.samples, []
        masks = fold_masks(samples.shape[1])
        splits = [(samples[:, masks[k][0]], samples[:, masks[k][1]]) for k in term.folds]
        for scored, source in splits or [(samples, samples)]:
            # Part of a noiseless simulation can be zero, and then there is nothing to derive from.
            priors = term.priors if source.any() else _without_derived(term.priors)
            parts.append((self.workspace.solver(priors, source, self.baseline), scored))
        return parts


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
    workspace: Workspace,
    priors: Model,
    samples: np.ndarray,
    baseline: Baseline | None,
    level: float,
    solution: Solution,
    seed: int,
) -> tuple[float, float, float]:
    """Return the log evidence of a fit, its standard error, and its log-likelihood.

    ``samples`` (n_modes, N) are the whitened data, whose expected noise variance is ``level``.
    """
    with one_thread():
        fit = _score(workspace.solver(priors, samples, baseline), samples, solution, level, seed)
        if len(_without_derived(priors)) == len(priors):
            return fit.evidence, fit.error, fit.likelihood
        (fair,) = Scorer(workspace, samples, baseline, level, seed).scores([priors], fair=True)
    return fair.value, fair.error, fit.likelihood


def _without_derived(priors: Model) -> Model:
    return [prior for prior in priors if isinstance(prior, Focal) or not prior.uses_data]


def _fit(parts: Sequence[tuple[Solver, np.ndarray]], level: float, seed: int) -> _Fit:
    solver, samples = parts[0]
    if len(parts) > 1:
        reml = fit_folds(parts, level)
        return _Fit(reml.log_evidence, 0.0, reml.log_likelihood, reml.converged)
    if not samples.any():
        return _Fit(0.0, 0.0, 0.0, True)
    solution = solver.solve(samples, np.random.default_rng(seed), level, draw=False)
    fit = _score(solver, samples, solution, level, seed)
    if solution.focal is not None or not solution.reml.weights[len(solver.noise) :].any():
        return fit
    weights = {n: w / level if n in solver.noise else w for n, w in solution.weights.items()}
    return fit._replace(weights=weights)


def _score(
    solver: Solver, samples: np.ndarray, solution: Solution, level: float, seed: int
) -> _Fit:
    reml = solution.reml
    if solution.focal is None:
        return _Fit(reml.log_evidence, 0.0, reml.log_likelihood, reml.converged)
    rng = np.random.default_rng([seed, 1])
    evidence, error, likelihood = solver.focal_evidence(samples, solution, level, rng)
    return _Fit(float(evidence), float(error), float(likelihood), reml.converged)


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
