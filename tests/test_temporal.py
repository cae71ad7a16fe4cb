"""The noise's correlation in time, against simulated noise and dense matrices."""

import mne
import numpy as np
import pytest
from coverage_checks import assert_coverage, held
from numpy.testing import assert_allclose
from scipy import linalg, signal

import mne_reml
from mne_reml.core.noise.temporal import Spectrum, TemporalCovariance
from mne_reml.core.posterior.envelope import power_envelope


def red_noise(n_rows, n_times, seed=0):
    white = np.random.default_rng(seed).standard_normal((n_rows, n_times + 200))
    noise = signal.sosfiltfilt(
        signal.butter(4, 0.4, output="sos"), signal.lfilter([1], [1, -0.8], white)
    )
    return noise[:, 100:-100] / noise.std()


def test_baseline_correction_and_sums_equal_dense_algebra():
    lags, baseline = 0.8 ** np.arange(30), np.arange(30) < 10
    correction = np.eye(30) - baseline / 10
    dense = correction @ linalg.toeplitz(lags) @ correction.T
    covariance = TemporalCovariance(lags, np.zeros(30)).corrected(baseline)
    assert_allclose(covariance.variances(), dense.diagonal())
    weights = np.random.default_rng(0).random(15)
    summed = covariance.cropped(slice(15, None)).summed(weights)
    assert_allclose(summed.variances(), weights @ dense[15:, 15:] @ weights)


@pytest.mark.parametrize("corrected", [False, True])
def test_a_baseline_whitens_the_window_and_predicts_its_mean(corrected):
    noise, mask = red_noise(3000, 121), (np.arange(121) < 41) & corrected
    noise -= noise[:, :41].mean(axis=1, keepdims=True) * corrected
    model = Spectrum.estimate(noise[:100, :41], not corrected).noise(121, slice(41, 121), mask)
    white = model.whiten(noise[:, 41:])
    assert 25 < white.shape[1] < 45  # the filter leaves 40% of the band
    assert_allclose(white.var(axis=0)[:-4], 1, rtol=0.35)
    assert np.abs(np.corrcoef(white.T) - np.eye(white.shape[1])).mean() < 0.04
    predicted = model.covariance.summed(np.full(80, 1 / 80)).variances()
    assert_allclose(predicted, noise[:, 41:].mean(axis=1).var(), rtol=0.25)


def test_resampling_changes_neither_evidence_nor_intervals(eeg, respond):
    evoked = respond(eeg, n_times=120, snr=8, nave=1)[0]
    root = np.linalg.cholesky(eeg.noise_cov.data)
    evoked.data += root @ red_noise(64, 120) - respond(eeg, [], n_times=120, nave=1)[0].data
    results = []
    for data in (evoked, evoked.copy().resample(3 * evoked.info["sfreq"])):
        models = {"all": ["identity"], "label": ["identity", eeg.label((-45, -20, 45), 20)]}
        table = mne_reml.compare_priors(data, eeg.fwd, models, noise_cov=eeg.noise_cov)
        variance = table.estimate("label").time_average(0.1, 0.2).variance.max()
        results.append([table.log_bayes_factor("label", "all"), variance**0.5])
    assert results[0][0] > 3
    assert_allclose(results[1], results[0], rtol=0.2)


@pytest.mark.parametrize("priors", ["identity", None])
def test_a_long_window_does_not_dilute_a_brief_response(eeg, respond, priors):
    short, currents = respond(eeg, snr=8)
    long = respond(eeg, [], n_times=900, seed=1)[0].crop(-0.1)
    long.data[:, :60] = short.data
    model = mne_reml.make_inverse_model(eeg.info, eeg.fwd, priors, noise_cov=eeg.noise_cov)
    peak = np.abs(currents).max(axis=0).argmax()
    fits = [model.apply(evoked).fit for evoked in (short, long)]
    fields = [np.linalg.norm(fit.predicted().data[:, peak]) for fit in fits]
    assert fields[1] == pytest.approx(fields[0], rel=0.25)
    assert min(fit.response_log_bf for fit in fits) > 5


# Steady sources are the stationary model's truth. The default has to tell them from ongoing noise.
@pytest.mark.parametrize("stationary, tolerance", [(True, 0.03), (False, 0.05)])
def test_raw_intervals_have_nominal_coverage_for_steady_sources(eeg, stationary, tolerance):
    rng = np.random.default_rng(0)
    gain = mne.convert_forward_solution(eeg.fwd, force_fixed=True)["sol"]["data"]
    cov = mne.make_ad_hoc_cov(eeg.info, std=1e-6)
    options = dict(noise_cov=cov, loose=0, depth=None, calibration=None, stationary=stationary)
    model = mne_reml.make_inverse_model(eeg.info, eeg.fwd, "identity", **options)
    labels = [
        eeg.label(point, 20) for point in rng.uniform(-45, 45, (30, 3)) * (1, 1, 0) + (0, -15, 50)
    ]
    samples, averages, in_labels = [], [], []
    for seed in range(10):
        truth = 1e-9 * red_noise(gain.shape[1], 200, seed)
        data = gain @ truth + 1e-6 / 3 * red_noise(64, 200, 100 + seed)
        stc = model.apply(mne.EvokedArray(data, eeg.info, nave=9))
        true = mne.SourceEstimate(truth, stc.vertices, stc.tmin, stc.tstep, stc.subject)
        courses = true.extract_label_time_course(labels, eeg.fwd["src"], mode="mean_flip")
        average, bands = stc.time_average(0.2, 0.295), stc.label_time_course(labels)
        samples.append(held([b.data for b in stc.credible_interval(0.8)], stc.data, truth))
        bounds = [b.data for b in average.credible_interval(0.8)]
        averages.append(held(bounds, average.data, truth[:, 40:60].mean(1)[:, None]))
        in_labels.append(held(bands.credible_interval(0.8), bands.data, courses))
    for cases in (samples, averages, in_labels):
        assert_coverage(cases, 0.8, tolerance)


def test_drifts_slower_than_the_baseline_are_not_sources(small):
    model = mne_reml.make_inverse_model(small.info, small.fwd, noise_cov=small.noise_cov)
    root, rng, alarms = np.linalg.cholesky(small.noise_cov.data), np.random.default_rng(0), 0
    for _ in range(10):
        drifts = signal.lfilter([1], [1, -0.995], rng.standard_normal((32, 1200)))[:, -200:]
        evoked = mne.EvokedArray(root @ drifts / 10, small.info, tmin=-0.1, baseline=(None, 0))
        regions = model.apply(evoked).credible_regions(calibrated=False)
        alarms += sum(region.probability > 0.9 for region in regions)
    assert alarms <= 2


def test_the_envelope_follows_a_burst_and_ignores_chance():
    rng, white = np.random.default_rng(0), TemporalCovariance(np.eye(1, 200)[0], np.zeros(200))
    share = np.diag(np.linspace(0.9, 0.1, 40))
    for height in (1.0, 20.0):
        power = np.where(np.abs(np.arange(200) - 100) < 5, height, 1.0)
        variances = 1 + share.diagonal()[:, None] * (power - 1)
        envelope = power_envelope(np.sqrt(variances) * rng.standard_normal((40, 200)), share, white)
        assert envelope[97:104].mean() == pytest.approx(height, rel=0.25)
        assert np.median(envelope) == pytest.approx(1, rel=0.15)
