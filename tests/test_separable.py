"""ReML for space and for time, against SciPy's densities and a generic optimiser."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from mne_reml.core.reml.components import LowRank
from mne_reml.core.reml.fit import Anchor
from mne_reml.core.reml.separable import SpatialModel
from mne_reml.core.reml.timing import Quiet, TimeComponents, TimeWeights, Windows, fit_timing


def log_density(values, covariance):
    return np.sum(stats.multivariate_normal(cov=covariance).logpdf(values))


def maximum(objective, start):
    found = optimize.minimize(
        lambda logs: -objective(np.exp(logs)), np.log(start), bounds=[(-14, 6)] * len(start)
    )
    return -found.fun


def fisher_information(covariance, slopes):
    solved = np.linalg.solve(covariance, np.array(slopes))
    return np.einsum("aij,bji->ab", solved, solved) / 2


class Space:
    """Samples with the covariance I + s·R, where R is a sum of components."""

    def __init__(self, form):
        rng = np.random.default_rng(0)
        wide, narrow = rng.standard_normal((6, 6)), rng.standard_normal((6, 2))
        diagonals = list(rng.random((3, 6)) ** 3)
        self.components, self.matrices = diagonals, [np.diag(each) for each in diagonals]
        if form == "mixed":
            self.components = [diagonals[0], wide @ wide.T, LowRank(narrow)]
            self.matrices = [self.matrices[0], wide @ wide.T, narrow @ narrow.T]
        self.variances = np.r_[np.geomspace(30, 0.1, 11), 0]
        root = np.linalg.cholesky(self.covariance([1.0, 0.3, 2.0]))
        self.samples = (root @ rng.standard_normal(72)).reshape(12, 6)

    def covariance(self, weights):
        total = np.tensordot(weights, self.matrices, 1)
        return np.eye(72) + np.kron(np.diag(self.variances), total)

    def gain(self, weights, expected):
        values, held = self.samples.ravel(), expected > 0
        gain = log_density(values, self.covariance(weights)) - log_density(values, np.eye(72))
        # The hyperprior is the likelihood of one value whose square is the expected weight.
        seen = np.sqrt(expected[held])
        pull = stats.norm.logpdf(seen, 0, np.sqrt(weights[held])) - stats.norm.logpdf(seen, 0, seen)
        return gain + pull.sum()


@pytest.mark.parametrize("form", ["mixed", "diagonal"])
@pytest.mark.parametrize("expected", [(0, 0, 0), (0.05, 4, 0)])
def test_the_spatial_fit_is_the_dense_maximum(form, expected):
    space, expected, start = Space(form), np.array(expected, float), np.array([0.1, 5.0, 1.0])
    model = SpatialModel(space.components, expected, 6)
    at_start = model.at(space.samples, space.variances, start)
    assert at_start.gain == pytest.approx(space.gain(start, expected))
    fit = model.fit(space.samples, space.variances, start, 1e-8)
    assert fit.gain == pytest.approx(space.gain(fit.weights, expected))
    assert fit.gain == pytest.approx(maximum(lambda w: space.gain(w, expected), start), abs=0.01)
    total = np.tensordot(fit.weights, space.matrices, 1)
    assert_allclose(fit.axes * fit.spectrum @ fit.axes.T, total, atol=1e-10)
    assert (np.diff(fit.spectrum) <= 0).all()


@pytest.mark.parametrize("form", ["mixed", "diagonal"])
def test_the_spatial_information_is_fishers(form):
    space, weights = Space(form), np.array([0.1, 5.0, 1.0])
    model = SpatialModel(space.components, np.zeros(3), 6)
    slopes = [np.kron(np.diag(space.variances), matrix) for matrix in space.matrices]
    assert_allclose(
        model.information(*model.diagonalised(weights), space.variances),
        fisher_information(space.covariance(weights), slopes),
    )


def split(weights):
    return TimeWeights(*np.split(np.asarray(weights, float), [2, 3, 5]))


class Time:
    """Two epochs whose row i has the covariance N + dᵢ·(O + S) over eight coefficients."""

    spectrum = np.geomspace(4, 0.02, 5)

    def __init__(self, has_quiet=False, bounds=None):
        rng = np.random.default_rng(0)
        self.bands = np.array([np.linspace(1, 0.1, 8), np.linspace(0.1, 1, 8)])
        self.unsteady = Windows(rng.standard_normal((1, 8)), np.ones((1, 1)))
        self.response = Windows(rng.standard_normal((4, 8)), rng.random((4, 3)) ** 4)
        self.anchor = bounds and Anchor(self.bands.mean(axis=1), *bounds, 20)
        self.components = TimeComponents(
            self.bands, self.unsteady, self.response, self.anchor, np.array([np.inf])
        )
        truth = split([1, 2, 0.5, 0.5, 1, 4, 0, 2])
        root = np.linalg.cholesky(self.covariance(truth))
        self.rows = (rng.standard_normal((2, 40)) @ root.T).reshape(2, 5, 8)
        self.quiet_bands = rng.random((2, 4))
        self.repeats = rng.standard_normal((3, 5, 4)) * self.quiet_deviations(truth)
        self.quiet = [Quiet(np.mean(self.repeats**2, axis=0), self.quiet_bands, 3)] * has_quiet

    def sides(self, weights):
        unsteady, response = (
            part.atoms.T @ np.diag(part.loadings @ own) @ part.atoms
            for part, own in ((self.unsteady, weights.unsteady), (self.response, weights.windows))
        )
        noise, ongoing = (np.diag(own @ self.bands) for own in (weights.noise, weights.ongoing))
        return noise + unsteady, ongoing + response

    def covariance(self, weights):
        noise, shaped = self.sides(weights)
        return np.kron(np.eye(5), noise) + np.kron(np.diag(self.spectrum), shaped)

    def quiet_deviations(self, weights):
        return np.sqrt(
            (weights.noise + np.outer(self.spectrum, weights.ongoing)) @ self.quiet_bands
        )

    def objective(self, weights):
        total = log_density(self.rows.reshape(2, -1), self.covariance(weights))
        if self.quiet:
            densities = stats.norm.logpdf(self.repeats, 0, self.quiet_deviations(weights))
            total += np.sum(densities - stats.norm.logpdf(0))
        if self.anchor:
            variance = self.anchor.loadings @ (
                weights.noise + self.spectrum.mean() * weights.ongoing
            )
            seen = np.sqrt(np.clip(variance, self.anchor.low, self.anchor.high))
            pull = stats.norm.logpdf(seen, 0, np.sqrt(variance)) - stats.norm.logpdf(seen, 0, seen)
            total += self.anchor.n_values * pull
        return total

    def fit(self, start=(1,) * 8, least=(0,) * 8):
        return fit_timing(
            self.rows, self.spectrum, self.components, self.quiet, split(start), split(least), 1e-7
        )


@pytest.mark.parametrize(
    "has_quiet, bounds", [(False, None), (True, None), (False, (0.5, 1.0)), (True, (6.0, 9.0))]
)
def test_the_temporal_fit_is_the_dense_maximum(has_quiet, bounds):
    time = Time(has_quiet, bounds)
    fit = time.fit()
    assert fit.objective == pytest.approx(time.objective(fit.weights))
    best = maximum(lambda weights: time.objective(split(weights)), np.ones(8))
    assert fit.objective == pytest.approx(best, abs=0.02)


def test_the_filters_diagonalise_noise_and_response():
    time = Time()
    fit = time.fit()
    noise, shaped = time.sides(fit.weights)
    assert_allclose(fit.noise(), noise, atol=1e-10)
    assert_allclose(fit.response() + np.diag(fit.ongoing()), shaped, atol=1e-10)
    assert_allclose(fit.filters @ noise @ fit.filters.T, np.eye(8), atol=1e-8)
    assert_allclose(fit.filters @ shaped @ fit.filters.T, np.diag(fit.variances), atol=1e-8)


def test_the_temporal_information_is_fishers():
    time = Time()
    fit = time.fit()
    slopes = [time.covariance(split(one)) for one in np.eye(8)[5:]]
    expected = fisher_information(time.covariance(fit.weights), slopes)
    assert_allclose(fit.information(time.spectrum), expected)


def test_temporal_weights_keep_their_zeros_and_floors():
    fit = Time().fit(start=[1, 50, 1, 0, 0, 0, 1, 1], least=[0, 50, 0, 0, 0, 0, 0, 0])
    assert fit.weights.noise[1] == 50
    assert not fit.weights.ongoing.any() and fit.weights.windows[0] == 0
