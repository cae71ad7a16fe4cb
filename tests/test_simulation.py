"""The simulator, against MNE's forward solutions and the papers' definitions."""

import pickle

import mne
import numpy as np
import pytest

import mne_reml
from mne_reml.simulation import (
    Distributed,
    ForwardError,
    Patches,
    Simulator,
    mattout_protocol,
    poster_protocol,
)

POINT = np.array([-0.045, -0.020, 0.045])
SILENT = Patches(amplitude=0.0)


def field_of(head, truth):
    """Return MNE's field of an estimate, with the EEG's average reference."""
    fwd = head.fwd
    if truth.data.ndim == 2:
        fwd = mne.convert_forward_solution(fwd, force_fixed=True)
    field = fwd["sol"]["data"].astype(float) @ truth.data.reshape(-1, len(truth.times))
    is_eeg = np.array(head.info.get_channel_types()) == "eeg"
    if is_eeg.any():
        field[is_eeg] -= field[is_eeg].mean(axis=0)
    return field


def mismatch(values, expected):
    return np.linalg.norm(values - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("spacing", ["ico3", 20.0])
@pytest.mark.parametrize(
    "sources",
    [Patches(2, n_dipoles=3), Distributed(smoothness=0.02), [Patches(n_dipoles=1), Distributed()]],
)
def test_the_response_is_the_field_of_the_truth(make_head, spacing, sources):
    head = make_head("biosemi64", spacing)
    evoked, truth, _ = Simulator(head.info, head.fwd, sources, snr=160)(0)
    assert mismatch(evoked.data, field_of(head, truth)) < 1e-4
    assert not truth.data[..., truth.times < 1e-6].any()
    assert evoked.baseline == (-0.1, 0)


def test_a_patch_has_its_current_and_place(meg):
    wave = np.linspace(0, 1, 60)
    sources = Patches(at=POINT, radius=0.0, amplitude=30e-9, waveforms=wave)
    simulator = Simulator(meg.info, meg.fwd, sources, snr=160, pick_ori="vector")
    evoked, truth, centres = simulator(1)
    moment = truth.data.sum(axis=0)
    np.testing.assert_allclose(np.linalg.norm(moment[:, -60:], axis=0), 30e-9 * wave, atol=1e-14)
    assert np.linalg.norm(centres[0] - POINT) < 0.015
    # The dipole lies between the locations; MNE computes its field from scratch.
    position = mne.transforms.apply_trans(meg.fwd["mri_head_t"], centres)
    dipole = mne.Dipole([0.0], position, [1.0], moment[None, :, -1] / 30e-9, [100.0])
    sphere = mne.make_sphere_model((-0.0011, 0.0121, 0.0424), None)
    exact = mne.make_forward_dipole(dipole, sphere, meg.info)[0]["sol"]["data"][:, 0]
    assert mismatch(evoked.data[:, -1], 30e-9 * exact) < 0.02


def test_the_truth_is_comparable_with_an_estimate(meg):
    sources = Patches(at=POINT)
    simulator = Simulator(meg.info, meg.fwd, sources, noise=meg.noise_cov, snr=5)
    evoked, truth, centres = simulator(0)
    stc = mne_reml.apply_inverse(evoked, meg.fwd, "identity", noise_cov=meg.noise_cov)
    assert type(truth) is mne.SourceEstimate and truth.subject == stc.subject
    assert all(map(np.array_equal, truth.vertices, stc.vertices, strict=True))
    np.testing.assert_allclose(truth.times, stc.times, atol=1e-9)
    assert mne_reml.metrics.localization_error(stc.data, simulator.positions, centres) < 0.025


def test_random_patches_vary_in_number_and_keep_apart(eeg):
    simulator = Simulator(eeg.info, eeg.fwd, Patches((2, 4), min_distance=0.07))
    draws = [simulator(seed).centres for seed in range(20)]
    assert {len(centres) for centres in draws} == {2, 3, 4}
    for centres in draws:
        gaps = np.linalg.norm(centres[:, None] - centres, axis=2)
        assert gaps[np.triu_indices(len(centres), 1)].min() >= 0.07


def test_smooth_activity_has_its_variance_and_correlation(eeg):
    simulator = Simulator(eeg.info, eeg.fwd, Distributed(2e-9, smoothness=0.02), tmin=0, tmax=2)
    currents = simulator(0).truth.data[:642]
    assert currents.std() == pytest.approx(2e-9, rel=0.03)
    first, second = eeg.fwd["src"][0]["use_tris"][:, :2].T
    gaps = np.linalg.norm(simulator.positions[first] - simulator.positions[second], axis=1)
    expected = np.exp(-0.5 * (gaps / 0.02) ** 2).mean()
    assert np.corrcoef(currents)[first, second].mean() == pytest.approx(expected, abs=0.08)


def test_the_papers_protocol(meg):
    evoked, truth, centres = mattout_protocol(meg.info, meg.fwd)(3)
    signal = field_of(meg, truth)
    ratio = np.abs(signal).max() / np.abs(evoked.data - signal).max()
    assert ratio == pytest.approx(10, rel=1e-3)
    active = truth.data[truth.data.any(axis=1)]
    assert active.shape == (10, 17) and len(centres) == 2
    assert sorted(active.argmax(axis=1)) == [7] * 5 + [9] * 5
    assert (np.count_nonzero(active, axis=1) == 15).all()


@pytest.mark.parametrize("alpha", [0.1, 0.7])
def test_the_posters_protocol(eeg, alpha):
    simulator = poster_protocol(eeg.info, eeg.fwd, alpha)
    evoked, truth, centres = simulator(0)
    signal = field_of(eeg, truth)
    noise = evoked.data - signal
    assert np.linalg.norm(noise) / np.linalg.norm(signal) == pytest.approx(1 / alpha - 1, rel=1e-4)
    assert truth.data.shape == (1284, 1000) and truth.data.any(axis=1).sum() == 1000
    assert centres.shape == (0, 3)
    assert noise.var() == pytest.approx(simulator.noise_cov.data[0] / evoked.nave, rel=0.04)


def test_coloured_noise_has_the_covariance_and_the_spectrum(make_head):
    head = make_head(("ctf151", "biosemi64"), "ico2")
    simulator = Simulator(
        head.info,
        head.fwd,
        SILENT,
        noise=head.noise_cov,
        iir_filter=[1, -0.6],
        nave=4,
        tmin=0,
        tmax=20,
    )
    whitener = mne.cov.compute_whitener(head.noise_cov, head.info, pca=True)[0]
    white = 2 * whitener @ simulator(0).evoked.data
    np.testing.assert_allclose(white.var(axis=1), 1, atol=0.15)
    assert np.mean(white[:, 1:] * white[:, :-1]) == pytest.approx(0.6, abs=0.02)
    assert np.mean(white[:, 0] ** 2) == pytest.approx(1, abs=0.25)  # no start-up transient


@pytest.fixture
def raw(eeg):
    data = 1e-5 * np.random.default_rng(0).standard_normal((64, 3000)) + 1e-3
    data[:, 1000:1400] *= 1000
    raw = mne.io.RawArray(data[::-1], mne.pick_info(eeg.info, np.arange(64)[::-1]))
    return raw.set_annotations(mne.Annotations([5.0], [2.0], ["BAD_movement"]))


def test_recorded_noise_is_a_clean_stretch_of_the_recording(eeg, raw):
    simulator = Simulator(eeg.info, eeg.fwd, SILENT, noise=raw, tmin=0, tmax=0.245)
    recorded = raw.get_data(eeg.info.ch_names)
    steps = np.diff(recorded[0] - recorded.mean(axis=0))
    stretches = np.abs(np.lib.stride_tricks.sliding_window_view(steps, 49))
    for seed in range(30):
        simulated = np.abs(np.diff(simulator(seed).evoked.data[0]))
        (start,) = np.flatnonzero(np.abs(stretches - simulated).max(axis=1) < 1e-12)
        assert start + 50 <= 1000 or start >= 1400
    np.testing.assert_allclose(simulator.noise_cov.data.diagonal(), 1e-10, rtol=0.15)
    average = Simulator(eeg.info, eeg.fwd, SILENT, noise=raw, nave=25, tmin=0)(0).evoked
    assert average.data.std() == pytest.approx(1e-5 / 5, rel=0.05)


def test_coregistration_error_moves_the_fitted_dipole(meg):
    sphere = mne.make_sphere_model((-0.0011, 0.0121, 0.0424), None)
    error = ForwardError(shift=0.005, rotation=0, amplitude=0)
    sources = Patches(at=POINT, radius=0.0, waveforms=[1.0])
    simulator = Simulator(meg.info, meg.fwd, sources, snr=160, tmin=0, tmax=0, forward_error=error)
    evoked, _, centres = simulator(0)
    fitted = mne.fit_dipole(evoked, simulator.noise_cov, sphere)[0].pos
    moved = fitted - mne.transforms.apply_trans(meg.fwd["mri_head_t"], centres)
    shift = error.draw(np.random.default_rng(0)).shift
    assert np.linalg.norm(moved - shift) < 0.3 * np.linalg.norm(shift)


def test_pickling_channel_order_and_bads(eeg):
    info = eeg.info.copy()
    info["bads"] = ["Cz"]
    cov = eeg.noise_cov.copy().pick_channels(eeg.info.ch_names[1:])
    with pytest.warns(RuntimeWarning, match="not in the noise covariance"):
        simulator = Simulator(info, eeg.fwd, noise=cov)
    evoked = simulator(5).evoked
    assert evoked.ch_names == info.ch_names
    assert evoked.info["bads"] == ["Cz", "Fp1"] and info["bads"] == ["Cz"]
    restored = pickle.loads(pickle.dumps(simulator))
    np.testing.assert_array_equal(restored(np.random.default_rng(5)).evoked.data, evoked.data)
    assert not np.array_equal(simulator(6).evoked.data, evoked.data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda raw: dict(sources=Patches(at=[-45, -20, 45])), "in metres"),
        (lambda raw: dict(sources=Patches(radius=10)), "radius must be from"),
        (lambda raw: dict(sources=Patches(amplitude=50)), "A·m"),
        (lambda raw: dict(sources=Patches(waveforms=np.ones(81))), r"shape \(60,\)"),
        (lambda raw: dict(sources=Patches(9, min_distance=0.2)), "no room"),
        (lambda raw: dict(sources=Distributed(n_active=5000)), "n_active"),
        (lambda raw: dict(sources="patches"), "sources must be"),
        (lambda raw: dict(sources=SILENT, snr=10), "signal or the noise is zero"),
        (lambda raw: dict(snr_kind="rms"), "snr_kind"),
        (lambda raw: dict(iir_filter=[1, -1.1]), "stable"),
        (lambda raw: dict(tmax=-0.05), "no sample"),
        (lambda raw: dict(noise=raw, nave=100), "whole number up to 31"),
        (lambda raw: dict(noise=raw.resample(100)), "100 Hz"),
    ],
)
def test_bad_input_is_named(eeg, raw, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Simulator(eeg.info, eeg.fwd, **arguments(raw))(0)
