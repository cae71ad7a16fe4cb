"""No method leaves a stale variance: it is carried exactly, or dropped."""

import copy
import pickle

import mne
import numpy as np
import pytest

import mne_reml

POINT = (-45, -20, 45)


@pytest.fixture(scope="module", params=["normal", "vector"])
def fitted(request, small, respond, small_calibration):
    options = dict(noise_cov=small.noise_cov, calibration=small_calibration, pick_ori=request.param)
    return mne_reml.apply_inverse(respond(small)[0], small.fwd, **options)


@pytest.fixture
def stc(fitted):
    return fitted.copy()


def bounds(stc):
    return np.array([bound.data for bound in stc.credible_interval(0.9)])


def assign(stc):
    stc.data = stc.data[::-1]
    return stc


def write(stc):
    stc.data[0] = 1e-9
    return stc


DROPPING = {
    "resample": lambda stc: stc.resample(100),
    "bin": lambda stc: stc.bin(0.05),
    "apply_baseline": lambda stc: stc.apply_baseline(),
    "filter": lambda stc: stc.filter(None, 40, verbose="error"),
    "savgol_filter": lambda stc: stc.savgol_filter(20),
    "apply_hilbert": lambda stc: stc.apply_hilbert(envelope=True),
    "apply_function": lambda stc: stc.apply_function(np.negative),
    "abs": abs,
    "power": lambda stc: stc**2,
    "add": lambda stc: stc + stc,
    "subtract": lambda stc: stc - stc,
    "multiply": lambda stc: stc * stc,
    "by an array": lambda stc: stc * np.arange(60),
    "plain plus ours": lambda stc: stc.to_mne() + stc,
    "ours plus plain": lambda stc: stc + stc.to_mne(),
    "sum of a list": lambda stc: sum([stc, stc]),
    "mean of a list": lambda stc: np.mean([stc, stc]),
    "assign": assign,
    "write": write,
    "write, then crop": lambda stc: write(stc).crop(0, 0.1) * 2,
    "transform": lambda stc: stc.transform(np.negative),
    "expand": lambda stc: stc.expand([np.arange(200)] * 2),
}


@pytest.mark.parametrize("name", DROPPING)
@pytest.mark.parametrize("fitted", ["normal"], indirect=True)
def test_other_changes_drop_it_and_say_how_to_keep_it(stc, name):
    changed = DROPPING[name](stc)
    assert not changed.has_uncertainty and "no uncertainty" in repr(changed)
    for ask in (lambda: changed.variance, changed.credible_interval, changed.time_average):
        with pytest.raises(RuntimeError, match="no uncertainty.*contrast.*group_mean"):
            ask()


@pytest.mark.parametrize("fitted", ["vector"], indirect=True)
def test_magnitudes_and_projections_are_plain(stc, small):
    assert type(stc.magnitude()) is mne.SourceEstimate
    assert type(stc.project("normal", small.fwd["src"])[0]) is mne.SourceEstimate


def test_copies_keep_it_and_are_independent(stc):
    for other in (stc.copy(), copy.deepcopy(stc), pickle.loads(pickle.dumps(stc))):
        np.testing.assert_array_equal(bounds(other), bounds(stc))
        other.variance[:] = 0
        other.crop(0, 0.1).data[:] = 0
        assert stc.variance.any() and stc.variance.shape == stc.shape


def test_crop_and_in_label_slice_it(stc, small, close):
    label = small.label(POINT, 35) + small.label((40, -70, 10), 25)
    rows = np.r_[
        np.isin(stc.vertices[0], label.lh.vertices), np.isin(stc.vertices[1], label.rh.vertices)
    ]
    part = stc.copy().crop(0.0, 0.15).in_label(label).crop(0.05, 0.1, include_tmax=False)
    close(part.variance, stc.variance[rows][..., 30:40])
    close(bounds(part), bounds(stc)[:, rows][..., 30:40], 1e-6)
    close(part.label_time_course(label).variance, stc.label_time_course(label).variance[..., 30:40])
    if stc.data.ndim == 2:
        assert stc.get_peak(hemi="lh") == stc.to_mne().get_peak(hemi="lh")


def test_numbers_scale_and_shift_it(stc, small, close):
    label = small.label(POINT, 30)
    changed = 3 - 2 * (stc * 1e9) / 4
    close(changed.data, 3 - 5e8 * stc.data)
    close(changed.variance, 25e16 * stc.variance)
    close(bounds(changed), 3 - 5e8 * bounds(stc)[::-1], 1e-6)
    close(
        bounds(changed.time_average(0.05, 0.1)),
        3 - 5e8 * bounds(stc.time_average(0.05, 0.1))[::-1],
        1e-6,
    )
    ours, plain = (
        np.array(s.label_time_course(label, "mean").credible_interval()) for s in (changed, stc)
    )
    close(ours, 3 - 5e8 * plain[::-1], 1e-6)
    close((-stc).variance, stc.variance)


def test_mean_and_sum_are_time_averages(stc, close):
    average, window = stc.time_average(0.05, 0.1), stc.copy().crop(0.05, 0.1)
    close(average.data, window.to_mne().mean().data)
    close(bounds(window.mean()), bounds(average), 1e-6)
    close(window.sum().variance, 11**2 * average.variance)


def test_label_courses_have_mnes_weights_and_the_dense_variance(small, respond, close):
    options = dict(noise_cov=small.noise_cov, loose=0, depth=None, calibration=None)
    model = mne_reml.make_inverse_model(small.info, small.fwd, "identity", **options)
    stc = model.apply(respond(small)[0], weights={"identity": 1e-16})
    labels = [small.label(POINT, 35), small.label(POINT, 25) + small.label((40, -70, 10), 30)]
    gain = mne.convert_forward_solution(small.fwd, force_fixed=True)["sol"]["data"]
    gain = 40**0.5 * mne.cov.compute_whitener(small.noise_cov, small.info, pca=True)[0] @ gain
    dense = np.linalg.inv(gain.T @ gain + 1e16 * np.eye(324))
    unit = mne.SourceEstimate(np.eye(324), stc.vertices, 0, 1, stc.subject)
    for mode in ("mean_flip", "mean"):
        weights = unit.extract_label_time_course(labels, small.fwd["src"], mode)
        courses = stc.label_time_course(labels, mode)
        close(courses.data, weights @ stc.data)
        close(courses.variance[:, 30], np.diag(weights @ dense @ weights.T), 1e-5)
    close(stc.time_average(0, 0.095).variance[:, 0], dense.diagonal() / 20, 1e-5)


def test_labels_that_cannot_be_averaged(stc, small):
    outside, foreign = mne.Label([9000], hemi="lh", name="far"), small.label(POINT, 30)
    foreign.subject = "other"
    for labels, message in [
        (outside, "'far' lies outside"),
        (foreign, "subject 'other'"),
        ({"a": [1]}, "boolean mask"),
    ]:
        with pytest.raises(ValueError, match=message):
            stc.label_time_course(labels)
    with pytest.raises(ValueError, match="not linear"):
        stc.label_time_course(outside, "pca_flip")
    empty = stc.label_time_course({"a": outside, "b": np.zeros(324, bool)}, allow_empty=True)
    assert not np.any(empty.credible_interval())
    stc.subject = "other"
    assert stc.label_time_course(foreign).variance.any()
