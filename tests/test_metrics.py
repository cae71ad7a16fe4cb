"""The scores, against worked examples and other implementations."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mne_reml import metrics

X = np.arange(101) * 1e-3
LINE = np.outer(X, [1.0, 0.0, 0.0])
ONES = np.ones(len(X))


def bump(center, height=1.0):
    return height * np.exp(-0.5 * ((X - center) / 0.006) ** 2)


def on_line(*x):
    return np.outer(x, [1.0, 0.0, 0.0])


def test_a_weak_peak_counts_before_the_flank_of_a_strong_one():
    estimate = bump(0.02) + bump(0.08, height=-1e-4)
    errors = metrics.localization_error(estimate, LINE, on_line(0.083, 0.021))
    assert_allclose(errors, [0.003, 0.001])


def test_a_peak_is_matched_to_one_source_only():
    errors = metrics.localization_error(bump(0.02) + bump(0.08), LINE, on_line(0.019, 0.03))
    assert_allclose(errors, [0.001, 0.05])


def test_a_stronger_false_peak_displaces_the_true_one():
    errors = metrics.localization_error(bump(0.02) + bump(0.08, 2), LINE, [0.02, 0, 0])
    assert_allclose(errors, [0.06])


def test_too_few_peaks():
    sources = on_line(0.02, 0.09)
    assert_allclose(metrics.localization_error(bump(0.02), LINE, sources), [0, 0.07], atol=1e-12)
    assert np.isinf(metrics.localization_error(0 * X, LINE, sources)).all()


def test_strength_is_the_norm_over_orientations_and_times():
    estimate = np.zeros((len(X), 3, 2))
    estimate[10, 0, 0] = 2e-9
    estimate[70] = [1e-9, -1e-9]
    assert_allclose(metrics.localization_error(estimate, LINE, [0, 0, 0]), [0.07])


def test_auc_is_the_share_of_pairs_in_the_right_order():
    rng = np.random.default_rng(0)
    active = rng.random(200) < 0.2
    estimate = np.round(rng.standard_normal(200) * (1 + 2 * active))
    margins = np.subtract.outer(np.abs(estimate[active]), np.abs(estimate[~active]))
    expected = np.mean(margins > 0) + 0.5 * np.mean(margins == 0)
    assert_allclose(metrics.roc_auc(1e-9 * estimate, active), expected)


def test_emd_on_a_line_equals_the_wasserstein_distance():
    rng = np.random.default_rng(0)
    estimate, truth = rng.standard_normal(len(X)), bump(0.03)
    assert_allclose(
        metrics.earth_movers_distance(1e-9 * estimate, truth, LINE),
        stats.wasserstein_distance(X, X, np.abs(estimate), truth),
    )


def test_emd_to_a_source_off_the_grid():
    distance = metrics.earth_movers_distance([3, 1], [5], on_line(0, 0.03), [[0, 0.04, 0]])
    assert_allclose(distance, 0.75 * 0.04 + 0.25 * 0.05)


def test_emd_without_pot_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ot", None)
    with pytest.raises(ImportError, match=r"mne-reml\[emd\]"):
        metrics.earth_movers_distance(ONES, ONES, LINE)


def test_coverage_of_gaussian_intervals():
    # The first row has the spread that the intervals assume, and the second twice that.
    truth = np.outer([1, 2], stats.norm.ppf((np.arange(4000) + 0.5) / 4000))
    levels = np.array([0, 0.5, 0.95, 1])
    z = stats.norm.ppf((1 + levels) / 2)
    upper = np.multiply.outer(z, np.ones(truth.shape))
    too_narrow = 2 * stats.norm.cdf(z / 2) - 1
    for where, expected in [
        ([True, False], levels),
        ([False, True], too_narrow),
        (None, (levels + too_narrow) / 2),
    ]:
        coverage = metrics.coverage_curve(truth, -upper, upper, where=where)
        assert_allclose(coverage, expected, atol=1e-3)


def test_deviations_of_opposite_sign_do_not_cancel():
    assert_allclose(metrics.average_absolute_deviation([0.2, 0.8], [0.3, 0.5]), 0.2)


def test_interval_score_is_the_scaled_pinball_loss_of_its_bounds():
    from sklearn.metrics import mean_pinball_loss

    truth, center = np.random.default_rng(0).standard_normal((2, 500))
    lower, upper = center - 1, center + 0.5
    loss = mean_pinball_loss(truth, lower, alpha=0.05) + mean_pinball_loss(truth, upper, alpha=0.95)
    assert_allclose(metrics.interval_score(truth, lower, upper, 0.9), loss / 0.05)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (metrics.localization_error, (ONES, LINE[1:], [0, 0, 0]), r"shape \(101, 3\)"),
        (metrics.localization_error, (np.nan * ONES, LINE, [0, 0, 0]), "estimate must be finite"),
        (metrics.roc_auc, (X, ONES), "both active and silent"),
        (metrics.roc_auc, (X, X[:5]), "101 locations, but truth has 5"),
        (metrics.earth_movers_distance, (0 * X, X, LINE), "estimate is zero everywhere"),
        (metrics.coverage_curve, (X, X, X), "for each level"),
        (metrics.average_absolute_deviation, ([50, 95], [0.5, 0.9]), "levels must be from 0 to 1"),
        (metrics.interval_score, (X, ONES, X, 0.95), "lower must not exceed upper"),
        (metrics.interval_score, (X, X, ONES, 95), "level must be between 0 and 1"),
    ],
)
def test_bad_input(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
