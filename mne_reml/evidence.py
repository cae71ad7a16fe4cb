"""The evidence for a list of priors, on equal terms with any other list."""

from collections.abc import Sequence

import numpy as np

from .core.solver import Solution
from .parallel import one_thread
from .priors import Focal, Prior
from .workspace import Workspace


def log_evidence(
    workspace: Workspace,
    priors: Sequence[Prior | Focal],
    samples: np.ndarray,
    baseline: np.ndarray | None,
    level: float,
    solution: Solution,
    seed: int,
) -> tuple[float, float, float]:
    """Return the log evidence of a fit, its standard error, and its log-likelihood.

    ``samples`` (n_modes, N) are the whitened data, whose expected noise variance is ``level``.
    """
    rng = np.random.default_rng([seed, 1])

    def score(
        model: Sequence[Prior | Focal],
        scored: np.ndarray,
        source: np.ndarray,
        fitted: Solution | None = None,
    ) -> np.ndarray:
        solver = workspace.solver(model, source, baseline)
        fitted = fitted or solver.solve(scored, rng, level, draw=False)
        if fitted.focal is None:
            return np.array([fitted.reml.log_evidence, 0.0, fitted.reml.log_likelihood])
        evidence, error, likelihood = solver.focal_evidence(scored, fitted, rng)
        return np.array([evidence, error**2, likelihood])

    plain = [prior for prior in priors if isinstance(prior, Focal) or not prior.uses_data]
    with one_thread():
        if len(plain) == len(priors):
            evidence, variance, likelihood = score(priors, samples, samples, solution)
            return float(evidence), float(np.sqrt(variance)), float(likelihood)
        # A prior derived from some samples is credited only with what it adds on the others.
        evidence, variance, likelihood = score(plain, samples, samples)
        halves = samples[:, ::2], samples[:, 1::2]
        for scored, source in (halves, halves[::-1]) if samples.shape[1] > 1 else ():
            with_it, without = score(priors, scored, source), score(plain, scored, source)
            evidence += with_it[0] - without[0]
            variance += with_it[1] + without[1]
        if solution.focal is None:
            likelihood = solution.reml.log_likelihood
        else:
            likelihood = score(priors, samples, samples, solution)[2]
    return float(evidence), float(np.sqrt(variance)), float(likelihood)
