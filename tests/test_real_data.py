"""Real recordings, where they are at hand."""

import warnings

import mne
import numpy as np
import pytest

import mne_reml

LEFT_AUDITORY_MM = (-54, -19, 24)


@pytest.fixture(scope="module")
def sample(real_data):
    folder = real_data / "sample"
    evokeds = mne.read_evokeds(folder / "sample-ave.fif.gz", baseline=(None, 0))
    evokeds = {e.comment: e.pick("meg").filter(None, 40, verbose="error") for e in evokeds}
    info, trans = evokeds["Right Auditory"].info, mne.read_trans(folder / "sample-trans.fif")
    src = mne.read_source_spaces(folder / "sample-oct5-src.fif")
    sphere = mne.make_sphere_model("auto", None, info)
    fwd = mne.make_forward_solution(info, trans, src, sphere, eeg=False)
    positions = 1e3 * np.vstack(
        [s["rr"][f["vertno"]] for s, f in zip(src, fwd["src"], strict=True)]
    )
    targets = {
        "Right Auditory": np.array([LEFT_AUDITORY_MM]),
        "Left visual": 1e3 * mne.read_label(folder / "rh.V1.label").pos,
        "Right visual": 1e3 * mne.read_label(folder / "lh.V1.label").pos,
    }
    return evokeds, fwd, mne.read_cov(folder / "sample-cov.fif"), positions, targets


@pytest.mark.parametrize("priors", [["identity", "smoothness", "prelocalization"], None])
def test_tones_and_checkerboards_peak_where_they_should(sample, priors):
    evokeds, fwd, cov, positions, targets = sample
    info = evokeds["Right Auditory"].info
    model = mne_reml.make_inverse_model(
        info, fwd, priors, noise_cov=cov, loose=0.6, pick_ori="vector"
    )
    assert "MEG 2443" not in model.ch_names  # it is marked in the covariance only
    for name, target in targets.items():
        stc = model.apply(evokeds[name], tmin=0.06, tmax=0.15)
        peak = positions[np.sum(stc.data**2, axis=(1, 2)).argmax()]
        assert np.linalg.norm(target - peak, axis=1).min() < 25, name


def in_a_sphere(info):
    sphere = mne.make_sphere_model("auto", "auto", info)
    src = mne.setup_volume_source_space(pos=15.0, sphere=sphere)
    return mne.make_forward_solution(info, None, src, sphere)


@pytest.mark.parametrize("priors", ["identity", None])
def test_eeg_as_saved_with_no_covariance_or_baseline_correction(real_data, close, priors):
    evoked = mne.read_evokeds(real_data / "eeg" / "eeg64-ave.fif", "Burst").pick("eeg")
    model = mne_reml.make_inverse_model(evoked.info, in_a_sphere(evoked.info), priors)
    stc = model.apply(evoked)
    corrected = evoked.apply_baseline((None, -1 / evoked.info["sfreq"]))
    close(stc.data, model.apply(corrected).data, 1e-4)
    assert stc.fit.explained_variance > 0.5 and stc.fit.response_log_bf > 5


@pytest.fixture(scope="module")
def squares(real_data):
    """Eighty trials with a large P3, and a model that has no covariance."""
    raw = mne.io.read_raw_fif(real_data / "eeg" / "eeglab_raw.fif", preload=True).pick("eeg")
    raw.filter(0.5, 30).set_eeg_reference(projection=True)
    events = mne.events_from_annotations(raw, regexp="square")[0]
    epochs = mne.Epochs(raw, events, tmin=-0.2, tmax=0.6, reject={"eeg": 250e-6}, preload=True)
    return epochs, mne_reml.make_inverse_model(raw.info, in_a_sphere(raw.info), calibration=None)


def test_half_of_the_trials_predict_the_p3_of_the_others(squares):
    epochs, model = squares
    fit, other = model.apply(epochs[::2]).fit, epochs[1::2].average().data
    assert fit.response_log_bf > 20
    assert np.sum((other - fit.predicted().data) ** 2) < 0.4 * np.sum(other**2)


def test_real_noise_is_no_response(squares):
    (epochs, model), rng = squares, np.random.default_rng(0)
    noise = epochs.copy().subtract_evoked().get_data()
    for _ in range(5):
        signs = rng.choice([-1, 1], (len(noise), 1, 1))
        stc = model.apply(mne.EpochsArray(signs * noise, epochs.info, tmin=epochs.tmin))
        assert stc.fit.response_log_bf < 5
        assert all(region.probability < 0.9 for region in stc.credible_regions())


@pytest.mark.parametrize("window", [(None, None), (0.06, 0.15)])
def test_the_expected_source_is_among_those_found(sample, window):
    evokeds, fwd, cov, positions, targets = sample
    model = mne_reml.make_inverse_model(evokeds["Right Auditory"].info, fwd, noise_cov=cov)
    for name, target in targets.items():
        stc = model.apply(evokeds[name], tmin=window[0], tmax=window[1])
        # A tone activates both hemispheres.
        found = [1e3 * region.peak_position for region in stc.credible_regions(calibrated=False)]
        peaks = [next(peak for peak in found if name.endswith("visual") or peak[0] < 0)]
        if window[0]:
            peaks.append(positions[np.sum(stc.data**2, axis=1).argmax()])
        assert all(np.linalg.norm(target - peak, axis=1).min() < 15 for peak in peaks), name


@pytest.mark.parametrize("window", [(None, None), (0.06, 0.15)])
@pytest.mark.parametrize("name", ["Right Auditory", "Left visual", "Right visual"])
def test_the_strongest_source_at_the_defaults(sample, name, window):
    evokeds, fwd, cov, _, targets = sample
    stc = mne_reml.apply_inverse(evokeds[name], fwd, noise_cov=cov, tmin=window[0], tmax=window[1])
    peak = 1e3 * stc.credible_regions(calibrated=False)[0].peak_position
    assert np.linalg.norm(targets[name] - peak, axis=1).min() < 15


def test_a_real_caps_errors_do_not_become_currents(real_data, fit_head):
    """Some of these electrodes are not where their names say, in every subject."""
    files = sorted((real_data / "visual_group").glob("*-epo.fif"))[:5]
    trials = [mne.read_epochs(file).crop(0, 0.3).apply_baseline((0, 0.05)) for file in files]
    fwd, peaks = fit_head(trials[0].info, "ico3").fwd, []
    for own in trials:
        evoked = own.set_eeg_reference(projection=True).average()
        operator = mne.minimum_norm.make_inverse_operator(
            evoked.info, fwd, mne.make_ad_hoc_cov(evoked.info)
        )
        with warnings.catch_warnings(action="ignore"):
            ours = mne_reml.apply_inverse(own, fwd, pick_ori="vector", calibration=None)
        plain = mne.minimum_norm.apply_inverse(evoked, operator, method="MNE", pick_ori="vector")
        peaks.append([np.linalg.norm(stc.crop(0.14, 0.2).data) for stc in (ours, plain)])
    assert 0.5 < np.median(np.divide(*np.transpose(peaks))) < 2
