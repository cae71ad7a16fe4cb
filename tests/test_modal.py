"""The posterior in temporal modes, against one Gaussian over all places and times."""

from dataclasses import replace

import mne
import numpy as np
import pytest
from scipy import sparse, special

import mne_reml
from mne_reml.core.posterior import background
from mne_reml.core.posterior.background import Background
from mne_reml.core.posterior.mixture import PatchMixture
from mne_reml.core.posterior.modal import ModalPosterior
from mne_reml.core.reml.components import SourceCovariance

N_SOURCES, N_SENSORS, N_TIMES, N_FOCAL = 9, 5, 6, 2
VARIANCES = np.array([9.0, 3.0, 1.0, 0.3, 0.1, 0.01])
MEMBERS = np.array([[0, 1], [2, -1], [0, 2], [-1, -1], [1, -1]])
LABELS = sparse.random_array((4, N_SOURCES), density=0.4, rng=0, format="csr")
AVERAGE = np.array([0, 0, 1, 1, 1, 0]) / 3


class Toy:
    """Currents, a field error and coloured noise, with their covariances over time written out."""

    def __init__(self, has_patches, strength=1.0):
        rng = np.random.default_rng(0)
        gain = rng.standard_normal((N_SENSORS, N_SOURCES))
        factor, diffuse = strength * 0.3 * rng.standard_normal((2, N_SOURCES, N_SENSORS))
        error = 0.2 * rng.standard_normal((N_SENSORS, 2))
        self.spatial = 2 * factor @ factor.T + diffuse @ diffuse.T
        spectrum, axes = np.linalg.eigh(gain @ self.spatial @ gain.T + error @ error.T)
        self.gain, self.error = axes.T @ gain, axes.T @ error
        self.courses = rng.standard_normal((N_TIMES, N_TIMES))
        self.data = 3 * rng.standard_normal((N_SENSORS, N_TIMES))
        cross = self.spatial @ self.gain.T
        covariance = SourceCovariance(sparse.csr_array(factor), factored=True)
        self.patches = self._patches(rng) if has_patches else None
        self.posterior = ModalPosterior(
            data=np.linalg.solve(self.courses.T, self.data.T),
            courses=self.courses,
            variances=VARIANCES,
            spectrum=spectrum,
            background=Background(
                [2.0], [covariance], np.ones((N_SOURCES, 1, 1)), cross, self.gain @ cross
            ),
            diffuse=diffuse,
            patches=self.patches,
            n_focal=N_FOCAL * has_patches,
            leaks=np.zeros(N_TIMES),
        )

    def _patches(self, rng):
        """Three overlapping patches of three amplitudes each; the last two sources are in none."""
        loadings = np.zeros((N_SOURCES, 9))
        for patch in range(3):
            loadings[2 * patch : 2 * patch + 3, 3 * patch : 3 * patch + 3] = rng.normal(size=(3, 3))
        deviations = rng.uniform(0.5, 3, (len(MEMBERS), 6)) * np.repeat(MEMBERS >= 0, 3, axis=1)
        fields = (self.gain @ loadings).T.reshape(3, 3, N_SENSORS)
        return PatchMixture(
            MEMBERS, deviations, fields, sparse.csc_array(loadings), None, None, None
        )

    def _over_time(self, variances):
        return self.courses.T @ np.diag(variances) @ self.courses

    def _priors(self):
        background = np.kron(self.spatial, self._over_time(VARIANCES))
        if self.patches is None:
            return [background]
        shares = VARIANCES * (np.arange(N_TIMES) < N_FOCAL) / VARIANCES[:N_FOCAL].sum()
        loadings, priors = self.patches.loadings.toarray().reshape(N_SOURCES, 3, 3), []
        for members, deviations in zip(MEMBERS, self.patches.deviations, strict=True):
            factor = loadings[:, members].reshape(N_SOURCES, -1) * deviations
            priors.append(background + np.kron(factor @ factor.T, self._over_time(shares)))
        return priors

    def gaussians(self, rows, times):
        """Return each draw's mean and covariance of ``rows @ currents @ times.T``."""
        gain, summary = np.kron(self.gain, np.eye(N_TIMES)), np.kron(rows, times)
        noise = np.kron(np.eye(N_SENSORS), self._over_time(np.ones(N_TIMES)))
        noise += np.kron(self.error @ self.error.T, self._over_time(VARIANCES))
        means, covariances = [], []
        for prior in self._priors():
            kernel = prior @ gain.T @ np.linalg.inv(gain @ prior @ gain.T + noise)
            means.append(summary @ kernel @ self.data.ravel())
            covariances.append(summary @ (prior - kernel @ gain @ prior) @ summary.T)
        return np.array(means), np.array(covariances)

    def moments(self, rows, times):
        """Return the mean and variance of the same over the draws."""
        means, covariances = self.gaussians(rows, times)
        variance = covariances.mean(axis=0).diagonal() + np.var(means, axis=0)
        return np.mean(means, axis=0).reshape(len(rows), -1), variance.reshape(len(rows), -1)


def summaries(toy):
    """Yield the marginals of vertices and labels at all, some and averaged times, and the truth."""
    posterior, every, some = toy.posterior, np.eye(N_TIMES), np.array([4, 1])
    for rows, matrix in [(None, np.eye(N_SOURCES)), (LABELS, LABELS.toarray())]:
        yield posterior.marginals(rows), toy.moments(matrix, every)
        yield posterior.marginals(rows, some), toy.moments(matrix, every[some])
        yield posterior.summed(AVERAGE).marginals(rows), toy.moments(matrix, AVERAGE[None])


@pytest.mark.parametrize("has_patches", [False, True])
def test_means_and_fields_are_exact(close, has_patches):
    toy = Toy(has_patches)
    for marginals, (mean, _) in summaries(toy):
        close(marginals.mean, mean)
    mean = toy.moments(np.eye(N_SOURCES), np.eye(N_TIMES))[0]
    close(toy.posterior.mean(), mean)
    close(toy.posterior.mean(LABELS, slice(2, 5)), LABELS @ mean[:, 2:5])
    close(toy.posterior.summed(AVERAGE).mean()[:, 0], mean @ AVERAGE)
    close(toy.posterior.field(), toy.gain @ mean)


@pytest.mark.parametrize("has_patches, strength", [(False, 1.0), (True, 1e-5)])
def test_variances_are_exact_for_the_background_or_the_patches(close, has_patches, strength):
    for marginals, (_, variance) in summaries(Toy(has_patches, strength)):
        close(marginals.variance(), variance, 1e-7)


@pytest.mark.parametrize("through_prior", [False, True])
@pytest.mark.parametrize("has_patches, strength", [(False, 1.0), (True, 1e-5)])
def test_draws_have_the_dense_covariance_over_rows_and_times(
    monkeypatch, close, has_patches, strength, through_prior
):
    monkeypatch.setattr(background, "_MOST_DENSE_ROWS", 0 if through_prior else 400)
    toy, rng = Toy(has_patches, strength), np.random.default_rng(0)
    means, covariances = toy.gaussians(LABELS.toarray(), np.eye(N_TIMES))
    expected = covariances.mean(axis=0) + np.cov(means.T, bias=True) * has_patches
    draws = np.vstack([*toy.posterior.draws(LABELS, slice(None), False, [2500, 1500], rng)])
    draws, sd = draws.reshape(4000, -1), np.sqrt(expected.diagonal())
    # Four standard errors.
    assert np.abs((draws.mean(axis=0) - means.mean(axis=0)) / sd).max() < 0.065
    close(np.cov(draws.T) / np.outer(sd, sd), expected / np.outer(sd, sd), 0.11)


def test_quantiles_are_those_of_the_dense_mixture():
    toy = Toy(True, 1e-5)
    patches, every = toy.patches, np.tile(np.arange(len(MEMBERS)), 1000)
    many = replace(patches, members=MEMBERS[every], deviations=patches.deviations[every])
    quantiles = replace(toy.posterior, patches=many).quantiles(LABELS, slice(None), False)
    means, covariances = toy.gaussians(LABELS.toarray(), np.eye(N_TIMES))
    sd = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    for level in (0.025, 0.1, 0.75, 0.975):
        bounds = quantiles.at(special.ndtri(level))
        assert np.abs(special.ndtr((bounds.ravel() - means) / sd).mean(axis=0) - level).max() < 0.02
        np.testing.assert_allclose(quantiles.z_of(bounds), special.ndtri(level), rtol=1e-3)


def test_variances_with_both_are_approximate():
    """The errors of patches and background are added as if independent, which they are not."""
    for marginals, (_, variance) in summaries(Toy(True, 0.1)):
        ratios = np.sqrt(marginals.variance() / variance)
        assert 0.8 < ratios.min() and ratios.max() < 1.25


@pytest.mark.parametrize("has_patches", [False, True])
def test_the_kernel_averages_the_maps_of_the_modes_by_their_signal(close, has_patches):
    posterior = replace(Toy(has_patches).posterior, courses=np.eye(N_TIMES))
    maps = [
        replace(posterior, data=np.tile(impulse, (N_TIMES, 1))).mean()
        for impulse in np.eye(N_SENSORS)
    ]
    close(posterior.kernel(), np.average(maps, axis=2, weights=VARIANCES).T)


def test_a_contrast_of_independent_recordings_adds_means_and_variances(close):
    first = Toy(False).posterior
    second = replace(first, data=first.data[::-1], error_scale=3.0)
    contrast = first.contrast([first, second], np.array([2.0, -1.0])).marginals()
    close(contrast.mean, 2 * first.mean() - second.mean())
    close(contrast.variance(), 4 * first.marginals().variance() + second.marginals().variance())


@pytest.mark.parametrize("sensors", ["biosemi32", "ctf151"])
@pytest.mark.parametrize("priors", [["focal"], ["focal", "smoothness"], ["identity", "smoothness"]])
def test_the_backgrounds_currents_make_the_fields_that_were_fitted(
    make_head, respond, close, sensors, priors
):
    head = make_head(sensors, "ico2")
    options = dict(noise_cov=head.noise_cov, loose=0, calibration=None)
    model = mne_reml.make_inverse_model(head.info, head.fwd, priors, **options)
    workspace = model._workspace
    inference = model._infer(workspace.read(respond(head)[0], None, None))
    (posterior,), size = inference.posteriors, len(inference.whitener)
    fixed = mne.convert_forward_solution(head.fwd, force_fixed=True)["sol"]
    gain = fixed["data"][[fixed["row_names"].index(name) for name in model.ch_names]]
    gain = inference.whitener[:, :size] @ workspace.sensors.whitener[:size] @ gain
    prior = posterior.background
    cross = prior.cross.copy()
    for weight, covariance in zip(prior.weights, prior.covariances, strict=True):
        scaled = prior.output_axes[:, 0] * gain.T
        cross -= weight * prior.output_axes[:, 0] * covariance.project(scaled)[1]
    # What is left is the diffuse part's, whose field in the data may hold a field error too.
    if inference.focus is None:
        close(
            prior.cross - cross + posterior.diffuse @ (gain @ posterior.diffuse).T,
            prior.cross,
            1e-4,
        )
    else:
        in_data = np.linalg.lstsq(posterior.diffuse, cross)[0].T
        shares = np.linalg.eigvals(np.linalg.lstsq(in_data, gain @ posterior.diffuse)[0]).real
        assert -1e-3 < shares.min() < 0.8 and 0.9 < shares.max() < 1.001
    close(prior.share.T, gain @ prior.cross, 1e-4)
    close(posterior.field(), gain @ posterior.mean(), 1e-4)
