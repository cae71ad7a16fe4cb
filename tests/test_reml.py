"""The ReML engine against dense formulas, a general optimiser and SPM's problems."""

import numpy as np
import pytest
from dense import maximum_likelihood
from numpy.testing import assert_allclose
from scipy import optimize, stats

from mne_reml import LowRank, fit_reml


def problem(seed=0, n=12, n_samples=40, weights=(1.0, 3.0, 0.0, 0.5)):
    rng = np.random.default_rng(seed)
    factors = [np.eye(n), *(rng.standard_normal((n, 3)) for _ in weights[1:])]
    components = np.array([factor @ factor.T for factor in factors])
    root = np.linalg.cholesky(np.tensordot(weights, components, 1))
    return root @ rng.standard_normal((n, n_samples)), components, factors


def log_likelihood(data, components, weights):
    return stats.multivariate_normal(cov=np.tensordot(weights, components, 1)).logpdf(data.T).sum()


@pytest.mark.parametrize("n_samples", [1, 5, 40])
@pytest.mark.parametrize("seed", range(3))
def test_it_climbs_to_the_maximum(seed, n_samples):
    data, components, _ = problem(seed, n_samples=n_samples)
    fit = fit_reml(data, components)
    assert fit.converged and (fit.weights >= 0).all() and (np.diff(fit.history) > 0).all()
    assert fit.log_likelihood == pytest.approx(log_likelihood(data, components, fit.weights))
    assert fit.log_likelihood > maximum_likelihood([(data, components)]) - 0.01
    assert fit.log_evidence < fit.log_likelihood


@pytest.mark.parametrize("name", [f"p{i}" for i in range(6)])
def test_spms_problems(real_data, name):
    with np.load(real_data / "spm-reference.npz") as reference:
        data, components, best = (reference[f"{name}_{key}"] for key in ("Y", "Q", "ml_loglik"))
    assert fit_reml(data, components).log_likelihood == pytest.approx(best.item(), abs=0.01)


def test_form_and_units_of_the_components_do_not_matter():
    data, components, factors = problem()
    expected, units = fit_reml(data, components), np.array([1e-20, 1.0, 1e12, 1e-3])
    mixed = [np.ones(12), LowRank(factors[1]), components[2], LowRank(factors[3])]
    assert_allclose(fit_reml(data, mixed).weights, expected.weights, rtol=1e-8)
    scaled = fit_reml(1e-13 * data, units[:, None, None] * components)
    assert_allclose(1e26 * scaled.weights * units, expected.weights, rtol=1e-6)


def test_duplicates_share_a_weight():
    data, components, _ = problem()
    once, twice = (fit_reml(data, components[at]) for at in ([0, 1], [0, 1, 1]))
    assert twice.log_likelihood == pytest.approx(once.log_likelihood, abs=0.01)
    assert twice.weights[1:].sum() == pytest.approx(once.weights[1], rel=0.02)


def test_standard_errors_match_the_spread_of_repeated_fits():
    _, components, _ = problem(weights=(1.0, 3.0, 2.0))
    root = np.linalg.cholesky(np.tensordot([1.0, 3.0, 2.0], components, 1))
    draws = root @ np.random.default_rng(1).standard_normal((300, 12, 50))
    fits = [fit_reml(data, components) for data in draws]
    weights = np.array([fit.weights for fit in fits])
    assert_allclose(weights.mean(axis=0), [1, 3, 2], rtol=0.04)
    errors = np.mean([fit.weight_errors for fit in fits], axis=0)
    assert_allclose(errors, weights.std(axis=0), rtol=0.15)


def test_a_hyperprior_gives_the_mode_of_the_log_weights():
    data, components, _ = problem(n_samples=4)
    fit = fit_reml(data, components, hyperprior=(-1.0, 0.5), tol=1e-8)
    best = optimize.minimize(
        lambda logs: np.sum((logs + 1) ** 2) - log_likelihood(data, components, np.exp(logs)),
        np.zeros(4),
    )
    assert_allclose(np.log(fit.weights), best.x, atol=0.01)


@pytest.mark.parametrize("low, high", [(0.1, 0.3), (2.0, 3.0), (0.5, 2.0)])
def test_an_anchor_counts_like_further_samples(low, high):
    data, components, _ = problem()

    def cost(logs):
        ratio = np.clip(np.exp(logs[0]), low, high) / np.exp(logs[0])
        return 100 * (ratio - np.log(ratio) - 1) - log_likelihood(data, components, np.exp(logs))

    fit = fit_reml(data, components, anchor=(np.eye(4)[0], low, high, 200))
    best = optimize.minimize(cost, np.zeros(4), bounds=[(-4, 5), *[(-12, 5)] * 3])
    assert fit.history[-1] == pytest.approx(-best.fun, abs=0.01)


def test_the_iteration_limit_is_reported():
    data, components, _ = problem()
    fit = fit_reml(data, components, max_iter=1)
    assert not fit.converged and fit.n_iter == 1


@pytest.mark.parametrize(
    "components, message",
    [
        ([], "At least one"),
        ([np.eye(5)], "has shape"),
        ([np.triu(np.ones((12, 12)))], "not a covariance"),
        ([-np.eye(12)], "not a covariance"),
        ([LowRank(np.ones((12, 1)))], "positive definite"),
    ],
)
def test_faulty_components_are_refused(components, message):
    with pytest.raises(ValueError, match=message):
        fit_reml(problem()[0], components)
