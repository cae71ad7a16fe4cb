"""A covariance that does not suit the data is absorbed by the weights, or refused."""

from contextlib import nullcontext

import mne
import numpy as np
import pytest

import mne_reml


def covariance(head, matrix, nfree=100_000, **options):
    return mne.Covariance(matrix, head.info.ch_names, [], [], nfree, **options)


def invert(head, evoked, cov, priors=None, **options):
    return mne_reml.apply_inverse(
        evoked, head.fwd, priors, noise_cov=cov, calibration=None, **options
    )


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_wrong_scale_or_nave_is_learned(small, respond, close, factor):
    evoked = respond(small)[0]
    expected = invert(small, evoked, small.noise_cov, "identity")
    scaled = invert(small, evoked, covariance(small, factor * small.noise_cov.data), "identity")
    evoked.nave *= factor
    miscounted = invert(small, evoked, small.noise_cov, "identity")
    for stc, power in [(scaled, 1 / factor), (miscounted, factor)]:
        close(stc.data, expected.data, 1e-3)
        close(stc.variance, expected.variance, 1e-3)
        assert stc.fit.baseline_power == pytest.approx(power * expected.fit.baseline_power)


def test_each_sensor_type_learns_its_own_scale(both, respond):
    evoked, kinds = respond(both)[0], np.array(both.info.get_channel_types())
    matrix = both.noise_cov.data * ((kinds == "eeg")[:, None] == (kinds == "eeg"))
    scale = np.where(kinds == "eeg", 0.1, 1.0)
    cov = covariance(both, scale[:, None] * matrix * scale)
    weights = invert(both, evoked, cov, noise_priors=[]).fit.weights
    assert 50 < weights["noise eeg"] / weights["noise grad"] < 200


def test_data_filtered_unlike_the_covariance(eeg, respond, peak_error):
    evoked, currents = respond(eeg, n_times=240, snr=15)
    stc = invert(eeg, evoked.filter(None, 15, verbose="error"), eeg.noise_cov)
    assert stc.fit.baseline_power < 0.3 and stc.fit.n_samples < 60
    assert peak_error(stc, currents, eeg.fwd) < 10
    assert sum(region.probability > 0.9 for region in stc.credible_regions()) == 1


@pytest.mark.parametrize("baseline", [True, False])
@pytest.mark.parametrize("kind", ["diagonal", "ad hoc", "none"])
def test_rough_covariances_with_or_without_a_baseline(small, respond, peak_error, kind, baseline):
    evoked, currents = respond(small, snr=40)
    covs = {"diagonal": small.noise_cov.copy().as_diag(), "ad hoc": mne.make_ad_hoc_cov(small.info)}
    is_blind = kind == "none" and not baseline
    with pytest.warns(match="baseline is too short.*Epochs") if is_blind else nullcontext():
        stc = invert(small, evoked if baseline else evoked.crop(0.005), covs.get(kind))
    assert peak_error(stc, currents, small.fwd) < 20
    assert (stc.fit.baseline_power is None) == (kind == "none" or not baseline)


def test_a_further_covariance_gets_the_weight_that_it_has(small, respond):
    evoked, rng = respond(small, [], n_times=200)[0], np.random.default_rng(1)
    fields = 1e-5 * rng.standard_normal((32, 6))
    evoked.data += fields @ rng.standard_normal((6, 200)) * np.sqrt(3 / evoked.nave)
    room = {"room": covariance(small, fields @ fields.T)}
    options = dict(noise_cov=small.noise_cov, noise_priors=room)
    weights = mne_reml.apply_inverse(evoked, small.fwd, "identity", **options).fit.weights
    assert weights["room"] / weights["noise eeg"] == pytest.approx(3, rel=0.2)
    options["stationary"] = True
    weights = mne_reml.apply_inverse(evoked, small.fwd, "identity", **options).fit.weights
    assert weights["room"] == pytest.approx(3, rel=0.2)
    assert weights["noise eeg"] == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize("cause", ["cleaned", "few samples"])
def test_a_covariance_of_lower_rank_than_the_data_serves(small, respond, peak_error, cause):
    root, rng = np.linalg.cholesky(small.noise_cov.data), np.random.default_rng(0)
    mixing = rng.standard_normal((32, 20))
    factor = root @ (np.linalg.qr(mixing)[0] if cause == "cleaned" else mixing / 20**0.5)
    cov = covariance(small, factor @ factor.T, 10_000 if cause == "cleaned" else 20)
    evoked, currents = respond(small)
    stc = invert(small, evoked, cov)
    assert stc.fit.rank == (20 if cause == "cleaned" else 31)
    assert peak_error(stc, currents, small.fwd) == 0
    assert sum(region.probability > 0.9 for region in stc.credible_regions()) == 1
    assert invert(small, evoked, cov, "identity", rank={"eeg": 20}).fit.rank == 20


def test_a_collapsed_covariance_is_reported(small):
    samples = 1e-6 * np.random.default_rng(0).standard_normal((32, 40))
    collapsed = covariance(small, samples[:, :2] @ samples[:, :2].T)
    with pytest.warns(RuntimeWarning, match="rank 2 for 32 channels"):
        mne_reml.make_inverse_model(small.info, small.fwd, "identity", noise_cov=collapsed)


@pytest.mark.parametrize("rank", [None, "info", "full"])
def test_no_rank_option_inflates_the_whitener(both, rank):
    """Neither mixed units, nor a projector, nor one very loud direction upsets the rank."""
    interference = 3e3 * np.sqrt(both.noise_cov.data.diagonal()) * (np.arange(338) < 306)
    cov = covariance(both, both.noise_cov.data + np.outer(interference, interference))
    model = mne_reml.make_inverse_model(both.info, both.fwd, "identity", noise_cov=cov, rank=rank)
    assert model.rank == 337


@pytest.mark.parametrize("nfree", [0, 500, 100_000])
def test_the_error_of_a_covariance_does_not_swallow_the_signal(eeg, respond, nfree):
    cov = covariance(eeg, eeg.noise_cov.data, nfree)
    model = mne_reml.make_inverse_model(eeg.info, eeg.fwd, "identity", noise_cov=cov)
    rng = np.random.default_rng(0)
    for seed in range(10):
        points = rng.uniform(-50, 50, (2, 3)) + (0, -15, 30)
        assert model.apply(respond(eeg, points, seed=seed)[0]).fit.explained_variance > 0.3


def test_the_baseline_anchors_the_noise_scale(small, respond):
    model = mne_reml.make_inverse_model(
        small.info, small.fwd, "identity", noise_cov=small.noise_cov, noise_priors=[]
    )
    points = np.random.default_rng(0).uniform(-50, 50, (20, 1, 3)) + (0, -15, 30)
    fits = [model.apply(respond(small, point, snr=40)[0]).fit for point in points]
    assert all(0.5 < fit.weights["noise eeg"] < 2 and fit.weights["identity"] for fit in fits)


def test_a_distributed_prior_never_claims_certain_silence(small, respond):
    model = mne_reml.make_inverse_model(
        small.info, small.fwd, "identity", noise_cov=small.noise_cov
    )
    for seed in range(10):
        stc = model.apply(respond(small, [], seed=seed)[0])
        assert (stc.variance > 0).all() and stc.fit.shares["identity"] < 0.3
