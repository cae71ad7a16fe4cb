"""Real recordings, where they are at hand."""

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


def test_eeg_as_saved_with_no_covariance_or_baseline_correction(real_data, close):
    evoked = mne.read_evokeds(real_data / "eeg" / "eeg64-ave.fif", "Burst").pick("eeg")
    sphere = mne.make_sphere_model("auto", "auto", evoked.info)
    src = mne.setup_volume_source_space(pos=15.0, sphere=sphere)
    fwd = mne.make_forward_solution(evoked.info, None, src, sphere)
    stc = mne_reml.apply_inverse(evoked, fwd, "identity")
    close(stc.data, mne_reml.apply_inverse(evoked.apply_baseline(), fwd, "identity").data, 1e-4)
    assert stc.fit.explained_variance > 0.5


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
def test_the_strongest_source_at_the_defaults(sample, name, window, request):
    if (name, window) == ("Right Auditory", (None, None)):
        reason = "over the whole response, a source on the side of the tone comes first"
        request.applymarker(pytest.mark.xfail(raises=AssertionError, strict=True, reason=reason))
    evokeds, fwd, cov, _, targets = sample
    stc = mne_reml.apply_inverse(evokeds[name], fwd, noise_cov=cov, tmin=window[0], tmax=window[1])
    peak = 1e3 * stc.credible_regions(calibrated=False)[0].peak_position
    assert np.linalg.norm(targets[name] - peak, axis=1).min() < 15
