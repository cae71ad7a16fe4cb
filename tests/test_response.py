"""A response in measured noise: its basis over time, its trials, and its Bayes factor."""

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import mne_reml
from mne_reml.core.noise.observation import Layout, Observation
from mne_reml.engine.response import ResponseFit
from mne_reml.priors import Focal

LEFT, RIGHT = (-45, -20, 45), (45, -20, 45)
N_BASELINE, N_TIMES = 40, 120
CLEAR = 5  # nats


def white(rng, shape):
    return rng.standard_normal((*shape, N_TIMES))


def pink(rng, shape):
    """Noise of unit variance with a 1/f spectrum that reaches far below the epoch's length."""
    length = 8 * N_TIMES
    gains = np.maximum(np.arange(length // 2 + 1), 1) ** -0.5
    spectra = np.fft.rfft(rng.standard_normal((*shape, length))) * gains
    return np.fft.irfft(spectra)[..., :N_TIMES] / np.sqrt(np.mean(gains**2))


def alpha(rng, shape):
    band = signal.butter(2, (8, 12), "band", fs=200, output="sos")
    waves = signal.sosfilt(band, rng.standard_normal((*shape, 3 * N_TIMES)))[..., -N_TIMES:]
    return waves / waves.std()


def layout_of(window, is_corrected, n_times=N_TIMES):
    corrected = (np.arange(n_times) < N_BASELINE) & is_corrected
    return Layout(window, slice(0, N_BASELINE), is_corrected, corrected)


@pytest.mark.parametrize("is_corrected", [False, True])
@pytest.mark.parametrize("window", [slice(0, N_TIMES), slice(N_BASELINE, 100), slice(20, 90)])
def test_the_coefficients_give_the_window_back(close, window, is_corrected):
    data, naves = pink(np.random.default_rng(0), (2, 20)), np.array([4.0, 25.0])
    data -= is_corrected * data[:, :, :N_BASELINE].mean(axis=2, keepdims=True)
    observation = Observation.of(data, naves, layout_of(window, is_corrected), np.eye(20), None)
    analysis, courses = observation.analysis, observation.courses
    scaled = data[:, :, window] * np.sqrt(naves)[:, None, None]
    close(observation.samples, scaled @ analysis.T)
    close(observation.samples @ courses, scaled)
    close(analysis @ courses.T, np.eye(len(analysis)))
    contrast = observation.contrast(np.array([2.0, -1.0]))
    assert contrast.naves == pytest.approx([1 / (4 / 4 + 1 / 25)])
    close(
        contrast.samples[0] @ courses / np.sqrt(contrast.naves), (2 * data[0] - data[1])[:, window]
    )


def test_a_long_epoch_keeps_a_fast_burst_in_few_coefficients():
    rng, samples = np.random.default_rng(0), np.arange(1000)
    burst = 10 * np.sin(2 * samples) * np.exp(-0.5 * ((samples - 500) / 20) ** 2)
    pattern = rng.standard_normal(30)
    data = np.outer(pattern, burst) + rng.standard_normal((30, 1000))
    layout = layout_of(slice(0, 1000), False, 1000)
    observation = Observation.of(data[None], np.ones(1), layout, np.eye(30), 1.0)
    assert len(observation.courses) < 200
    kept, whole = (
        np.linalg.norm(pattern @ values / (pattern @ pattern) - burst)
        for values in (observation.samples[0] @ observation.courses, data)
    )
    assert kept < 1.05 * whole


@pytest.fixture(scope="module")
def record(small):
    """Return a function that gives trials of brief sources; ``snr`` is that of their average."""
    gain = mne.convert_forward_solution(small.fwd, force_fixed=True)["sol"]["data"]
    to_mri = mne.transforms.invert_transform(small.fwd["mri_head_t"])
    positions = 1e3 * mne.transforms.apply_trans(to_mri, small.fwd["source_rr"])
    whitener = mne.cov.compute_whitener(small.noise_cov, small.info, pca=True)[0]
    root = np.linalg.cholesky(small.noise_cov.data)
    wave = np.exp(-0.5 * ((np.arange(N_TIMES) - 75) / 5) ** 2)

    def record(points=(), n_trials=20, seed=0, snr=25.0, noise=pink, baseline=(None, 0)):
        currents = np.zeros((gain.shape[1], N_TIMES))
        for point in points:
            at = np.linalg.norm(positions - point, axis=1).argmin()
            currents[at] = wave * snr / np.sqrt(n_trials) / np.linalg.norm(whitener @ gain[:, at])
        data = gain @ currents + root @ noise(np.random.default_rng(seed), (n_trials, len(root)))
        tmin = -N_BASELINE / small.info["sfreq"]
        return mne.EpochsArray(data, small.info, tmin=tmin, baseline=baseline), currents

    return record


@pytest.fixture(scope="module")
def make_model(small):
    def make_model(priors="identity", has_covariance=False):
        options = dict(noise_cov=small.noise_cov if has_covariance else None, calibration=None)
        return mne_reml.make_inverse_model(small.info, small.fwd, priors, **options)

    return make_model


@pytest.fixture(scope="module")
def focal(make_model):
    return make_model(None)


@pytest.fixture(scope="module", params=["covariance", "baseline", "trials"])
def noise_from(request, make_model):
    """A model, and a function that turns trials into what it is given."""
    model = make_model(has_covariance=request.param == "covariance")
    return model, lambda epochs: epochs if request.param == "trials" else epochs.average()


@pytest.mark.parametrize("noise, baseline", [(white, (None, 0)), (pink, (None, 0)), (pink, None)])
def test_the_noise_of_a_late_windows_mean_is_as_simulated(
    record, noise_from, noise, baseline, falls_short, request
):
    if "baseline-pink-None" in request.node.name:
        falls_short("a baseline alone shows too little of the slow noise")
    (model, given), late = noise_from, np.r_[np.zeros(N_TIMES - 40), np.full(40, 1 / 40)]
    workspace, ratios = model._workspace, []
    fresh = record(n_trials=200, seed=99, noise=noise, baseline=baseline)[0]
    fresh = workspace.sensors.whitener @ fresh.get_data(model.ch_names) @ late[:, None]
    for seed in range(4):
        epochs = record([LEFT], seed=seed, noise=noise, baseline=baseline)[0]
        recording = workspace.read(given(epochs), None, None)
        fit = ResponseFit(workspace.model(model.priors), recording.observation, recording.noise)
        claimed = np.sum((fit.separable.courses @ late) ** 2)
        ratios.append(claimed / np.mean((fit.separable.whitener @ fresh) ** 2))
    assert 0.75 < np.mean(ratios) < 1.33


def test_the_bayes_factor_tells_a_response_from_noise(record, noise_from):
    model, given = noise_from
    for seed in range(2):
        silent, active = (given(record(points, seed=seed)[0]) for points in ([], [LEFT]))
        assert model.apply(silent).fit.response_log_bf < CLEAR
        assert model.apply(active).fit.response_log_bf > 4 * CLEAR


def test_slow_noise_alone_is_left_to_the_noise(record, noise_from, falls_short, request):
    model, given = noise_from
    fits = [model.apply(given(record(seed=seed, baseline=None)[0])).fit for seed in range(2)]
    for fit in fits:
        assert fit.response_log_bf < CLEAR
    if "covariance" in request.node.name:
        falls_short("in an average that is not baseline-corrected, the background takes slow noise")
    assert min(fit.lambda2 for fit in fits) > 4


def test_the_bayes_factor_of_a_contrast_tells_whether_conditions_differ(record, noise_from):
    model, given = noise_from
    trials = {
        "left": record([LEFT], 10)[0],
        "left again": record([LEFT], 40, seed=1, snr=50)[0],
        "right": record([RIGHT], 20, seed=2)[0],
    }
    conditions = model.apply_conditions({name: given(own) for name, own in trials.items()})
    assert conditions.contrast("left", "left again").fit.response_log_bf < CLEAR
    assert conditions.contrast("left", "right").fit.response_log_bf > 4 * CLEAR


def test_the_bayes_factor_of_a_condition_is_its_own(record, focal):
    conditions = focal.apply_conditions({"left": record([LEFT])[0], "none": record(seed=1)[0]})
    assert conditions["none"].fit.response_log_bf < CLEAR < conditions["left"].fit.response_log_bf


def test_rhythms_of_the_brain_are_not_a_response(small, make_model):
    gain = mne.convert_forward_solution(small.fwd, force_fixed=True)["sol"]["data"]
    gain = 2 * gain * np.sqrt(small.noise_cov.data.trace() / np.sum(gain**2))
    root, model, factors = np.linalg.cholesky(small.noise_cov.data), make_model(), []
    for rng in np.random.default_rng(0).spawn(10):
        data = root @ white(rng, (12, len(root))) + gain @ alpha(rng, (12, gain.shape[1]))
        epochs = mne.EpochsArray(data, small.info, tmin=-0.2, baseline=(None, 0))
        factors.append(model.apply(epochs).fit.response_log_bf)
    assert np.mean(np.array(factors) > CLEAR) <= 0.1


@pytest.mark.parametrize("n_trials", [1, 3, 4, 5, 9, 40])
def test_any_number_of_trials_needs_no_covariance(small, record, focal, peak_error, n_trials):
    epochs, currents = record([LEFT], n_trials)
    stc = focal.apply(epochs)
    assert stc.fit.nave == n_trials and stc.fit.response_log_bf > CLEAR
    assert stc.fit.n_sources.argmax() == 1 and peak_error(stc, currents, small.fwd) < 20
    assert stc.data.any(axis=1).all() and (stc.variance > 0).all()
    silent = focal.apply(record([], n_trials)[0]).fit
    assert silent.response_log_bf < CLEAR and silent.n_sources[0] > 0.5


@pytest.mark.parametrize("cropped", [False, True])
def test_trials_need_no_baseline_in_the_window(small, record, focal, peak_error, cropped):
    epochs, currents = record([LEFT], baseline=None)
    stc = focal.apply(epochs.crop(0.1, 0.3)) if cropped else focal.apply(epochs, tmin=0.1, tmax=0.3)
    assert_allclose(stc.times[[0, -1]], [0.1, 0.3])
    assert stc.fit.response_log_bf > CLEAR and peak_error(stc, currents, small.fwd) < 20


def test_trials_on_disk_give_the_estimate_of_loaded_ones(small, record, make_model, close):
    data = record([LEFT], 13, baseline=None)[0].get_data()
    data[4, 3, 60] += 1.0
    raw = mne.io.RawArray(np.hstack(data), small.info)
    events = mne.make_fixed_length_events(raw, duration=N_TIMES / 200) + [N_BASELINE, 0, 0]
    options = dict(tmin=-0.2, tmax=0.395, reject=dict(eeg=0.1))
    lazy, loaded = (mne.Epochs(raw, events, preload=flag, **options) for flag in (False, True))
    model = make_model()
    first, second = model.apply(lazy), model.apply(loaded)
    assert first.fit.nave == len(loaded) == 12
    assert not lazy.preload and len(lazy.events) == 13
    close(first.data, second.data, 1e-6)
    close(first.variance, second.variance, 1e-6)


def test_conditions_of_unlike_size_and_kind_share_their_noise(small, record, focal, peak_error):
    made = {"many": record([LEFT], 30), "few": record([RIGHT], 2, 1), "mean": record([LEFT], 8, 2)}
    responses = {name: epochs for name, (epochs, _) in made.items()}
    conditions = focal.apply_conditions(responses | {"mean": responses["mean"].average()})
    assert conditions.fit.n_sources.argmax() == 2
    for name, (epochs, currents) in made.items():
        assert conditions[name].fit.nave == len(epochs)
        assert peak_error(conditions[name], currents, small.fwd) < 20


def test_the_order_of_channels_and_their_unit_do_not_matter(record, make_model, close):
    epochs, model = record([LEFT])[0], make_model()
    other = epochs.copy().reorder_channels(epochs.ch_names[::-1])
    other.apply_function(lambda values: 1e3 * values)
    first, second = model.apply(epochs), model.apply(other)
    close(second.data, 1e3 * first.data, 1e-3)
    assert second.fit.response_log_bf == pytest.approx(first.fit.response_log_bf, abs=0.1)


def test_the_evidence_of_trials_prefers_the_true_prior(small, record):
    left, right = small.label(LEFT, 25, "left"), small.label(RIGHT, 25, "right")
    models = {
        "alone": "identity",
        "left": ["identity", left],
        "right": ["identity", right],
        "focal": Focal(n_chains=2, n_draws=32),
    }
    table = mne_reml.compare_priors(record([LEFT])[0], small.fwd, models, calibration=None)
    assert table.log_bayes_factor("left", "alone") > 10 > table.log_bayes_factor("right", "alone")
    assert table.log_bayes_factor("focal", "alone") > 10
