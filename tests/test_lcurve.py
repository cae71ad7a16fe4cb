"""The L-curve against dense solutions, finite differences and MNE's minimum norm."""

import mne
import numpy as np
import pytest
from dense import Dense
from numpy.testing import assert_allclose

import mne_reml
from mne_reml.core.reml.lcurve import solve_at_corner
from mne_reml.priors import Location
from mne_reml.simulation import mattout_protocol


@pytest.fixture(scope="module")
def head(make_head):
    return make_head("biosemi32", "ico2")


@pytest.fixture(scope="module")
def evoked(head, respond):
    return respond(head)[0]


def test_the_curve_and_the_estimate_are_tikhonovs(head, evoked):
    dense, variances = Dense(head), np.random.default_rng(0).uniform(0.1, 1, 324)
    variances /= variances.max()
    stc, curve = mne_reml.apply_lcurve(
        evoked, head.fwd, Location(variances), noise_cov=head.noise_cov, loose=0, depth=None
    )
    gain, data = dense.gain, dense.whiten(evoked)
    unit = np.linalg.norm(gain * variances @ gain.T, 2) / len(gain)
    assert len(curve.betas) == 30
    for beta, residual, size in zip(
        curve.betas, curve.residual_norms, curve.solution_norms, strict=True
    ):
        # The form in source space, which the package never uses.
        currents = np.linalg.solve(gain.T @ gain + np.diag(beta * unit / variances), gain.T @ data)
        assert residual == pytest.approx(np.linalg.norm(data - gain @ currents), rel=1e-3)
        assert size == pytest.approx(np.linalg.norm(currents.T / np.sqrt(variances)), 1e-3, 0)
        if beta == curve.beta:
            assert_allclose(stc.data, currents, atol=1e-4 * np.abs(currents).max())
    assert_allclose(stc.times, evoked.times, atol=1e-9)


def test_the_corner_has_the_greatest_curvature_and_nearly_the_least_error():
    rng = np.random.default_rng(0)
    gain, truth = np.diag(np.geomspace(1, 1e-6, 40)), rng.standard_normal((40, 20))
    data = gain @ truth + 1e-3 * rng.standard_normal(truth.shape)
    curve = solve_at_corner(gain @ gain.T, data, np.geomspace(1e-9, 10, 2001))[1]
    x, y = np.gradient(np.log([curve.residual_norms, curve.solution_norms]), axis=1)
    numerical = (x * np.gradient(y) - y * np.gradient(x)) / np.hypot(x, y) ** 3
    assert_allclose(curve.curvatures[2:-2], numerical[2:-2], atol=1e-3 * numerical.max())
    # Noise variance over source variance is the best regularisation.
    assert 0.1 < curve.beta / 40 / 1e-6 < 10


def test_mnes_minimum_norm_at_that_lambda2_is_the_same(head, evoked):
    options = dict(noise_cov=head.noise_cov, loose=1.0, depth=None)
    stc, curve = mne_reml.apply_lcurve(evoked, head.fwd, pick_ori="vector", tmin=0, **options)
    inverse = mne.minimum_norm.make_inverse_operator(evoked.info, head.fwd, **options)
    expected = mne.minimum_norm.apply_inverse(
        evoked.copy().crop(0), inverse, curve.lambda2, "MNE", pick_ori="vector"
    )
    assert_allclose(stc.data, expected.data, atol=1e-4 * np.abs(expected.data).max())


def test_units_do_not_matter_and_no_covariance_is_needed(head, evoked):
    louder = evoked.copy()
    louder.data *= 1e3
    (first, one), (second, other) = (mne_reml.apply_lcurve(e, head.fwd) for e in (evoked, louder))
    assert one.beta == other.beta
    assert_allclose(1e3 * first.data, second.data, atol=1e-9 * np.abs(second.data).max())


def test_a_curve_without_a_corner_is_reported(meg):
    evoked = mattout_protocol(meg.info, meg.fwd)(0).evoked
    for betas, expected in ((None, False), ([1e4, 1e5, 1e6], True)):
        with mne.utils.catch_logging() as log:
            mne_reml.apply_lcurve(evoked, meg.fwd, betas=betas, verbose="warning")
        assert ("no corner" in log.getvalue()) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(priors="focal"), "needs distributed priors"),
        (dict(priors=None), "needs distributed priors"),
        (dict(betas=[]), "positive, finite"),
        (dict(betas=[0, 1]), "positive, finite"),
        (dict(betas=0.1), "a list"),
    ],
)
def test_bad_input_is_named(head, evoked, options, message):
    with pytest.raises(ValueError, match=message):
        mne_reml.apply_lcurve(evoked, head.fwd, **options)
