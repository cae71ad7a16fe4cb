"""Group model comparison, against closed forms, sampling and exact integration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from mne_reml.core.reml.random_effects import compare_group


def decisive(*counts):
    """Log-evidences that leave no doubt about each subject's model."""
    return 100.0 * np.repeat(np.eye(len(counts)), counts, axis=0)


@pytest.mark.parametrize("counts", [(1, 0), (9, 3), (5, 5), (0, 40), (1030, 970)])
@pytest.mark.parametrize("prior_count", [0.05, 1.0, 3.0])
def test_decisive_subjects_give_the_beta_binomial_result(counts, prior_count):
    result = compare_group(decisive(*counts), prior_count=prior_count)
    posterior = stats.beta(*(np.array(counts) + prior_count))
    unequal = stats.betabinom.pmf(counts[0], sum(counts), prior_count, prior_count)
    equal = stats.binom.pmf(counts[0], sum(counts), 0.5)
    risk = equal / (equal + unequal)

    assert_allclose(result.expected_frequencies[0], posterior.mean())
    assert_allclose(result.exceedance, [posterior.sf(0.5), posterior.cdf(0.5)], atol=1e-10)
    assert_allclose(result.omnibus_risk, risk)
    assert_allclose(
        result.protected_exceedance[0], risk / 2 + (1 - risk) * posterior.sf(0.5), atol=1e-10
    )
    assert_allclose(result.attributions, decisive(*counts) / 100, atol=1e-12)


def test_exceedance_of_many_models_matches_sampling():
    rng = np.random.default_rng(0)
    result = compare_group(2 * rng.standard_normal((20, 5)))
    winners = rng.dirichlet(result.concentration, 400_000).argmax(axis=1)
    assert_allclose(result.exceedance, np.bincount(winners, minlength=5) / len(winners), atol=3e-3)


def test_uncertain_subjects_come_close_to_the_exact_posterior():
    log_factors = np.random.default_rng(0).normal(2, 4, size=20)
    result = compare_group(np.column_stack([log_factors, np.zeros(20)]))

    frequency = np.linspace(0, 1, 2001)
    first = np.outer(np.exp(log_factors), frequency)
    each = first + 1 - frequency
    likelihood = each.prod(axis=0)
    evidence = integrate.simpson(likelihood, x=frequency)
    mean = integrate.simpson(frequency * likelihood, x=frequency) / evidence
    attributions = integrate.simpson(first / each * likelihood, x=frequency) / evidence
    risk = likelihood[1000] / (likelihood[1000] + evidence)

    assert_allclose(result.expected_frequencies[0], mean, atol=0.01)
    assert_allclose(result.attributions[:, 0], attributions, atol=0.03)
    # The free energy is a lower bound, so the risk errs on the safe side.
    assert risk < result.omnibus_risk < risk + 0.1


def test_one_extreme_subject_does_not_decide():
    log_evidence = np.array([[5.0, 0.0]] * 15 + [[0.0, 1e4]])
    assert compare_group(log_evidence).protected_exceedance[0] > 0.99


def test_only_differences_within_a_subject_matter():
    rng = np.random.default_rng(0)
    log_evidence = rng.standard_normal((12, 3))
    shifted = log_evidence - 1e7 * rng.random((12, 1))
    assert_allclose(
        compare_group(shifted).protected_exceedance,
        compare_group(log_evidence).protected_exceedance,
        atol=1e-7,
    )


@pytest.mark.parametrize(
    ("log_evidence", "prior_count", "message"),
    [
        ([1.0, 2.0], 1, r"shape \(n_subjects, n_models\)"),
        ([[1.0], [2.0]], 1, "two models"),
        ([[1.0, 2.0], [np.nan, 0.0]], 1, "nan for subject 1 and model 0"),
        ([[1.0, 2.0]], 0, "prior_count must be positive"),
    ],
)
def test_bad_input(log_evidence, prior_count, message):
    with pytest.raises(ValueError, match=message):
        compare_group(log_evidence, prior_count=prior_count)
