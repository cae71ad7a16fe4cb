"""Model comparison over subjects who need not all follow the same model.

Each subject's model is drawn from unknown population frequencies, which have a Dirichlet prior.
The posterior is found by variational Bayes (Stephan et al. 2009), and is weighed against the
hypothesis that all models are equally frequent (Rigoux et al. 2014).
"""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

_MAX_ITERATIONS = 100_000
_TOLERANCE = 1e-9  # in subjects


@dataclass(frozen=True, eq=False, repr=False)
class GroupComparison:
    """How common each model is in the population.

    Attributes
    ----------
    expected_frequencies : ndarray, shape (n_models,)
        The posterior mean of the share of the population that follows each model.
    exceedance : ndarray, shape (n_models,)
        The probability that each model is the most frequent, given that the frequencies differ.
    omnibus_risk : float
        The Bayesian omnibus risk: the probability that all models are equally frequent.
    protected_exceedance : ndarray, shape (n_models,)
        The exceedance probabilities, allowing for that risk. These are the ones to report.
    attributions : ndarray, shape (n_subjects, n_models)
        The probability that each subject follows each model. Rows sum to one.
    concentration : ndarray, shape (n_models,)
        The parameters of the Dirichlet posterior over the frequencies.
    names : tuple of str
        The models' names, if the evidence came from tables.
    """

    expected_frequencies: NDArray[np.float64]
    exceedance: NDArray[np.float64]
    omnibus_risk: float
    protected_exceedance: NDArray[np.float64]
    attributions: NDArray[np.float64]
    concentration: NDArray[np.float64]
    names: tuple[str, ...] = ()

    def __repr__(self) -> str:
        """List each model's frequency and protected exceedance probability."""
        names = self.names or [f"model {k}" for k in range(len(self.exceedance))]
        width = max(map(len, names))
        rows = zip(names, self.expected_frequencies, self.protected_exceedance, strict=True)
        return "\n".join(
            [
                f"<GroupComparison | {len(self.attributions)} subjects, "
                f"omnibus risk {self.omnibus_risk:.3f}>",
                f"  {'':<{width}}  frequency  protected exceedance",
                *(
                    f"  {name:<{width}}  {share:9.3f}  {chance:20.3f}"
                    for name, share, chance in rows
                ),
            ]
        )


def compare_group(log_evidence: ArrayLike, *, prior_count: float = 1.0) -> GroupComparison:
    """Compare models over a group, treating each subject's model as a random effect.

    Unlike a sum of log-evidences, the result cannot be decided by one extreme subject.

    Parameters
    ----------
    log_evidence : array-like, shape (n_subjects, n_models)
        The natural logarithm of each model's evidence. Only differences within a row matter.
    prior_count : float
        The Dirichlet prior's parameter for every model. The default, 1, is flat.

    Returns
    -------
    comparison : GroupComparison
        Frequencies, exceedance probabilities and each subject's attribution.
    """
    evidence = np.asarray(log_evidence, dtype=float)
    if evidence.ndim != 2 or evidence.shape[0] < 1 or evidence.shape[1] < 2:
        raise ValueError(
            "log_evidence must have shape (n_subjects, n_models), with at least one subject and "
            f"two models; got {evidence.shape}."
        )
    if not np.isfinite(evidence).all():
        subject, model = np.argwhere(~np.isfinite(evidence))[0]
        raise ValueError(
            f"log_evidence must be finite, but is {evidence[subject, model]} for subject "
            f"{subject} and model {model}."
        )
    if not 0 < prior_count < np.inf:
        raise ValueError(f"prior_count must be positive and finite, got {prior_count}.")

    # Log-evidences can be in the millions, which would swamp the tolerance.
    evidence = evidence - evidence.max(axis=1, keepdims=True)
    prior = np.full(evidence.shape[1], float(prior_count))
    concentration, attributions = _fit_frequencies(evidence, prior)
    exceedance = _exceedance(concentration)
    risk = _omnibus_risk(evidence, concentration, prior)
    return GroupComparison(
        expected_frequencies=concentration / concentration.sum(),
        exceedance=exceedance,
        omnibus_risk=risk,
        protected_exceedance=(1 - risk) * exceedance + risk / len(prior),
        attributions=attributions,
        concentration=concentration,
    )


def _fit_frequencies(
    evidence: NDArray[np.float64], prior: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Alternate between attributing subjects to models and counting them."""
    concentration = prior
    for _ in range(_MAX_ITERATIONS):
        attributions = special.softmax(evidence + special.digamma(concentration), axis=1)
        previous, concentration = concentration, prior + attributions.sum(axis=0)
        if np.abs(concentration - previous).max() < _TOLERANCE:
            break
    else:
        warnings.warn(
            f"The model frequencies had not settled after {_MAX_ITERATIONS} iterations.",
            RuntimeWarning,
            stacklevel=3,
        )
    return concentration, attributions


def _exceedance(concentration: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute the probability that each coordinate of a Dirichlet vector is the largest.

    That vector is a set of independent gamma variables over their sum, so each probability is one
    integral: of one gamma's density times the distribution functions of the others.
    """
    # The largest variable lies in this range. In log x the integrand is smooth and vanishes at
    # both ends, so a plain sum over an even grid converges exponentially.
    tail = 1e-16
    start = max(special.gammaincinv(concentration.max(), tail), np.finfo(float).tiny)
    x = np.geomspace(start, special.gammainccinv(concentration.max(), tail), 4001)
    shape = concentration[:, np.newaxis]
    log_density = shape * np.log(x) - x - special.gammaln(shape)
    log_below = np.log(special.gammainc(shape, x))
    integrals = np.exp(log_density + log_below.sum(axis=0) - log_below).sum(axis=1)
    return integrals / integrals.sum()


def _omnibus_risk(
    evidence: NDArray[np.float64], concentration: NDArray[np.float64], prior: NDArray[np.float64]
) -> float:
    """Weigh the exact evidence for equal frequencies against the free energy for unequal ones."""
    equal = special.logsumexp(evidence - np.log(len(prior)), axis=1).sum()
    log_frequencies = special.digamma(concentration) - special.digamma(concentration.sum())
    divergence = (
        _log_beta(prior) - _log_beta(concentration) + (concentration - prior) @ log_frequencies
    )
    unequal = special.logsumexp(evidence + log_frequencies, axis=1).sum() - divergence
    return float(special.expit(equal - unequal))


def _log_beta(concentration: NDArray[np.float64]) -> float:
    return float(special.gammaln(concentration).sum() - special.gammaln(concentration.sum()))
