"""Epochs, Raw and power through a fitted kernel."""

import pickle
import tracemalloc

import mne
import numpy as np
import pytest
from scipy import signal

import mne_reml

LOCKED, INDUCED = (-45, -20, 45), (40, -75, 10)


@pytest.fixture(scope="module")
def model(eeg):
    return mne_reml.make_inverse_model(eeg.info, eeg.fwd, noise_cov=eeg.noise_cov, calibration=None)


@pytest.fixture(scope="module")
def positions(eeg):
    to_mri = mne.transforms.invert_transform(eeg.fwd["mri_head_t"])
    return 1e3 * mne.transforms.apply_trans(to_mri, eeg.fwd["source_rr"])


@pytest.fixture(scope="module")
def epochs(eeg, positions):
    """After time zero, one source is phase-locked at 10 Hz and one has a random phase at 20 Hz."""
    rng, times = np.random.default_rng(0), np.arange(-40, 100) / 200
    gain = mne.convert_forward_solution(eeg.fwd, force_fixed=True)["sol"]["data"]
    data = np.linalg.cholesky(eeg.noise_cov.data) @ rng.standard_normal((30, 64, len(times)))
    for point, frequency, phases in [(LOCKED, 10, np.zeros(30)), (INDUCED, 20, rng.random(30))]:
        waves = np.sin(2 * np.pi * (frequency * times + phases[:, None])) * (times > 0)
        field = gain[:, np.linalg.norm(positions - point, axis=1).argmin()]
        data += 6e-8 * field[:, None] * waves[:, None]
    return mne.EpochsArray(data, eeg.info, tmin=times[0], proj=False)


@pytest.fixture(scope="module")
def kernel(model, epochs):
    return model.make_kernel(epochs, tmin=0)


@pytest.mark.parametrize("priors, pick_ori", [(None, "auto"), ("identity", "vector")])
def test_a_kernel_gives_the_mean_of_a_stationary_fit(eeg, epochs, close, priors, pick_ori):
    options = dict(noise_cov=eeg.noise_cov, pick_ori=pick_ori, stationary=True)
    model = mne_reml.make_inverse_model(eeg.info, eeg.fwd, priors, **options)
    evoked = epochs.average()
    kernel, stc = pickle.loads(pickle.dumps(model.make_kernel(evoked))), model.apply(evoked)
    assert type(kernel.apply(evoked)) is stc.plain_class
    close(kernel.apply(evoked).data, stc.data)
    close(np.mean([each.data for each in kernel.apply_epochs(epochs)], axis=0), stc.data)
    close(kernel.matrix @ evoked.get_data(kernel.ch_names), stc.data.reshape(-1, 140))
    label = eeg.label(LOCKED, 25)
    close(kernel.in_label(label).apply(evoked).data, stc.in_label(label).data)


@pytest.mark.parametrize("priors", [None, "identity"])
def test_a_kernel_of_a_default_fit_passes_its_response(eeg, epochs, close, priors):
    model = mne_reml.make_inverse_model(eeg.info, eeg.fwd, priors, noise_cov=eeg.noise_cov)
    evoked = epochs.average()
    kernel, stc = pickle.loads(pickle.dumps(model.make_kernel(evoked))), model.apply(evoked)
    passed = kernel.apply(evoked).data
    close(np.mean([each.data for each in kernel.apply_epochs(epochs)], axis=0), passed)
    # It has no time structure, so it passes noise too; along the response's course it agrees.
    wave = np.sin(2 * np.pi * 10 * evoked.times) * (evoked.times > 0)
    close(passed @ wave, stc.data @ wave, 0.15)


def test_epochs_and_raw_equal_mne_with_weights_held(eeg, epochs, close):
    options = dict(noise_cov=eeg.noise_cov, pick_ori="vector")
    model = mne_reml.make_inverse_model(eeg.info, eeg.fwd, "identity", **options)
    kernel = model.make_kernel(epochs, weights={"identity": 1e-17})
    inverse = mne.minimum_norm.make_inverse_operator(eeg.info, eeg.fwd, eeg.noise_cov)
    lambda2 = kernel.fit.lambda2
    theirs = mne.minimum_norm.apply_inverse_epochs(
        epochs[:2], inverse, lambda2, "MNE", pick_ori="vector"
    )
    for ours, expected in zip(kernel.apply_epochs(epochs[:2]), theirs, strict=True):
        close(ours.data, expected.data, 1e-6)
        close(ours.times, expected.times)
    raw = mne.io.RawArray(np.hstack(epochs.get_data()[:2]), eeg.info, first_samp=77)
    expected = mne.minimum_norm.apply_inverse_raw(
        raw, inverse, lambda2, "MNE", start=20, stop=201, pick_ori="vector"
    )
    parts = list(kernel.apply_raw(raw, tmin=0.1, tmax=1.0, buffer_size=50))
    close(np.concatenate([part.data for part in parts], axis=2), expected.data, 1e-6)
    close(np.concatenate([part.times for part in parts]), expected.times)


def test_power_separates_evoked_from_induced(kernel, epochs, positions):
    alpha = kernel.power(epochs, fmin=6, fmax=14, tmin=0)
    beta = kernel.power(epochs, fmin=16, fmax=24, tmin=0)
    assert np.linalg.norm(positions[alpha.evoked.data.argmax()] - LOCKED) < 20
    assert np.linalg.norm(positions[beta.induced.data.argmax()] - INDUCED) < 20
    peak = alpha.evoked.data.argmax()
    assert alpha.evoked.data[peak] > 5 * alpha.induced.data[peak]
    assert beta.induced.data.max() > 5 * beta.evoked.data.max()


@pytest.mark.parametrize("band", [(0, 100), (8, 30)])
def test_power_equals_the_periodogram_of_the_source_courses(kernel, epochs, close, band):
    courses = np.array([stc.data for stc in kernel.apply_epochs(epochs[:5])])[:, :, 40:]
    taper = signal.windows.cosine(100) ** 2
    if band[0]:
        courses -= np.average(courses, axis=2, weights=taper, keepdims=True)

    def power(values):
        frequencies, density = signal.periodogram(values, 200, taper, detrend=False)
        return 2.0 * density[..., (band[0] <= frequencies) & (frequencies <= band[1])].sum(axis=-1)

    result = kernel.power(epochs[:5], fmin=band[0], fmax=band[1], tmin=0)
    close(result.evoked.data[:, 0], power(courses.mean(axis=0)))
    close(result.induced.data[:, 0], power(courses - courses.mean(axis=0)).mean(axis=0))
    close(result.total.data[:, 0], power(courses).mean(axis=0))


@pytest.mark.parametrize("with_covariance", [True, False])
def test_a_band_fits_its_own_source(eeg, epochs, positions, with_covariance):
    cov = eeg.noise_cov if with_covariance else None
    model = mne_reml.make_inverse_model(eeg.info, eeg.fwd, noise_cov=cov)
    whole, beta = (
        model.make_kernel(epochs, tmin=0, **band) for band in ({}, dict(fmin=17, fmax=23))
    )
    assert beta.fit.n_samples == pytest.approx(whole.fit.n_samples * 6 / 100, rel=0.2)
    for kernel, passes_alpha in [(whole, True), (beta, False)]:
        total = kernel.power(epochs).total.data
        locked, induced = (
            total[np.linalg.norm(positions - p, axis=1) < 20].sum() for p in (LOCKED, INDUCED)
        )
        assert induced > 0.3 * total.sum() and (locked > 0.1 * induced) == passes_alpha


def test_a_kernel_from_raw_leaves_out_bad_spans(eeg, epochs, close):
    model = mne_reml.make_inverse_model(eeg.info, eeg.fwd, "identity", noise_cov=eeg.noise_cov)
    data = np.hstack(epochs.get_data())[:, :4000]
    clean = model.make_kernel(mne.io.RawArray(data[:, :3200], eeg.info))
    data[5, 3300:3900] = np.nan
    raw = mne.io.RawArray(data, eeg.info, first_samp=1000)
    with pytest.raises(ValueError, match="NaN"):
        model.make_kernel(raw)
    with pytest.raises(ValueError, match=f"NaN.*{raw.ch_names[5]}"):
        list(clean.apply_raw(raw))
    raw.set_annotations(mne.Annotations(16.4, 3.2, "BAD_gap"))
    close(model.make_kernel(raw).matrix, clean.matrix, 1e-6)


def test_memory_does_not_grow_with_the_recording(eeg, tmp_path):
    model = mne_reml.make_inverse_model(eeg.info, eeg.fwd, "identity", noise_cov=eeg.noise_cov)
    data = 1e-5 * np.random.default_rng(0).standard_normal((64, 60_000))
    mne.io.RawArray(data, eeg.info).save(tmp_path / "long_raw.fif")
    raw, peaks = mne.io.read_raw_fif(tmp_path / "long_raw.fif"), []
    for seconds in (60, 300):
        epochs = mne.make_fixed_length_epochs(raw.copy().crop(0, seconds - 0.005), 2.0)
        tracemalloc.start()
        kernel = model.make_kernel(raw, tmax=seconds).in_label(np.arange(1284) < 300)
        assert sum(1 for _ in kernel.apply_epochs(epochs)) == seconds // 2
        assert sum(1 for _ in kernel.apply_raw(raw, tmax=seconds, buffer_size=500)) > 20
        kernel.power(epochs, fmin=8, fmax=12)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0] and not raw.preload and not epochs.preload


def test_two_generators_over_one_epochs_object_are_independent(kernel, epochs):
    few = epochs[:4]
    pairs = list(zip(kernel.apply_epochs(few), kernel.apply_epochs(few), strict=True))
    assert len(pairs) == 4 and all(np.array_equal(a.data, b.data) for a, b in pairs)


@pytest.mark.filterwarnings("ignore:All epochs dropped")
def test_bad_input_is_refused_before_the_first_item(model, kernel, epochs):
    with pytest.raises(ValueError, match="The model needs 'Cz'"):
        kernel.apply_epochs(epochs.copy().drop_channels("Cz"))
    with pytest.raises(TypeError, match="mne.io.Raw"):
        kernel.apply_raw(epochs)
    with pytest.raises(TypeError, match="mne.Epochs"):
        kernel.power(epochs.average())
    with pytest.raises(ValueError, match="band.*is empty"):
        kernel.power(epochs, fmin=10.2, fmax=10.4, tmin=0)
    with pytest.raises(ValueError, match="band.*is empty"):
        model.make_kernel(epochs, fmin=30, fmax=10)
    with pytest.raises(ValueError, match="No epoch is left"):
        model.make_kernel(epochs.copy().drop(range(30)))
