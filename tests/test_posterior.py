"""The factored posterior and its marginals against dense formulas."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, stats

import mne_reml
from mne_reml.core.noise.temporal import TemporalCovariance
from mne_reml.core.posterior.joint import Timeline
from mne_reml.core.posterior.marginals import Marginals, least_z
from mne_reml.priors import Focal


@pytest.mark.filterwarnings("ignore:The chains disagree")  # with so few draws
@pytest.mark.parametrize("background", [0.0, 1e-19])
@pytest.mark.parametrize("pick_ori", ["normal", "vector"])
def test_the_mixture_equals_one_dense_gaussian_a_draw(small, respond, close, background, pick_ori):
    priors = [Focal(n_chains=2, n_draws=16), "identity"]
    model = mne_reml.make_inverse_model(
        small.info, small.fwd, priors, noise_cov=small.noise_cov, pick_ori=pick_ori
    )
    evoked = respond(small, [(-45, -20, 45), (40, -60, 20)], snr=8)[0]
    posterior = model.apply(evoked, weights={"identity": background})._state()[0].view.base
    # One sample in which the patches are active is the textbook case.
    data, patches = posterior.timeline.data[:, 36:37], posterior.patches
    unit = TemporalCovariance(np.ones(1), np.zeros(1))
    posterior = replace(posterior, timeline=Timeline(data, unit, np.ones((1, 1)), np.ones(1)))
    n_outputs, rng = posterior.n_outputs, np.random.default_rng(0)
    rows = np.vstack([np.eye(n_outputs), rng.standard_normal((5, n_outputs))])
    cross, prior = np.zeros((n_outputs, len(data))), np.zeros((n_outputs, n_outputs))
    if background:
        cross, axes = posterior.background.cross, posterior.background.output_axes
        prior = background * linalg.block_diag(*(axes @ axes.swapaxes(1, 2)))
    means, variances = [], []
    for columns, deviations in zip(patches.columns, patches.deviations, strict=True):
        fields = patches.fields.reshape(-1, len(data))[columns].T * deviations
        currents = patches.loadings.toarray()[:, columns] * deviations
        joint = rows @ (cross + currents @ fields.T)
        kernel = joint @ np.linalg.inv(np.eye(len(data)) + fields @ fields.T)
        means.append(kernel @ data[:, 0])
        own = np.sum(rows @ (prior + currents @ currents.T) * rows, axis=1)
        variances.append(own - np.sum(kernel * joint, axis=1))
    marginals = posterior.marginals(sparse.csr_array(rows))
    assert len(patches.centres) > 2
    close(marginals.mean[:, 0], np.mean(means, axis=0))
    expected = np.mean(variances, axis=0) + np.var(means, axis=0)
    # With a background, the small variance of rows in draws that miss them is that of all draws.
    for part in (slice(n_outputs), slice(n_outputs, None)):
        close(marginals.variance()[part, 0], expected[part], 0.01 if background else 1e-8)
    close(posterior.marginals().variance(), marginals.variance()[:n_outputs])


def random_marginals(rng, missed_variance, n_rows=300):
    share, shape = rng.random(n_rows) ** 2, (n_rows, 1)
    hit, hit_variance = 3 * rng.standard_normal(shape), rng.uniform(0.1, 2, shape)
    rest = np.full(shape, missed_variance), np.arange(n_rows), share
    return Marginals(share[:, None] * hit, *rest, hit, hit_variance, np.zeros(shape))


@pytest.mark.parametrize("missed_variance", [0.0, 0.3])
@pytest.mark.parametrize("z", [0.3, 1.96, 5.0])
def test_bounds_are_quantiles_of_the_mixture(missed_variance, z):
    marginals = random_marginals(np.random.default_rng(0), missed_variance)
    share, tail = marginals.share[:, None], stats.norm.sf(z)
    for bound, sign in zip(marginals.interval(z), (1, -1), strict=True):

        def beyond(x, sign=sign):
            hit = stats.norm.cdf(x, sign * marginals.hit_mean, marginals.hit_variance**0.5)
            return share * hit + (1 - share) * stats.norm.cdf(x, 0, missed_variance**0.5 + 1e-30)

        assert (sign * bound <= sign * marginals.mean).all()
        assert (beyond(sign * bound - 1e-5) <= tail).all()
        assert (beyond(sign * bound + 1e-5) >= tail)[bound != marginals.mean].all()


@pytest.mark.parametrize("missed_variance", [0.0, 0.3])
def test_a_correct_posterior_needs_half_normal_widths(missed_variance):
    rng = np.random.default_rng(0)
    marginals = random_marginals(rng, missed_variance, 5000)
    hit = rng.normal(marginals.hit_mean, marginals.hit_variance**0.5)
    missed = missed_variance**0.5 * rng.standard_normal(hit.shape)
    truth = np.where(rng.random(hit.shape) < marginals.share[:, None], hit, missed)
    assert stats.kstest(least_z(marginals.cases(), truth, rng).ravel(), "halfnorm").pvalue > 0.01


def test_an_average_of_models_has_the_moments_of_their_mixture():
    rng, weights = np.random.default_rng(0), np.array([0.3, 0.7])
    parts = [random_marginals(rng, 0.0), random_marginals(rng, 0.5)]
    mixed, means = Marginals.mixed(parts, weights), np.array([part.mean for part in parts])
    squares = np.array([part.variance() for part in parts]) + means**2
    assert_allclose(mixed.mean, np.tensordot(weights, means, 1))
    assert_allclose(mixed.variance(), np.tensordot(weights, squares, 1) - mixed.mean**2)
