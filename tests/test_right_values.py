"""Values that depend on records which are easy to misread: labels, times, baselines and ranks."""

import mne
import numpy as np
import pytest

import mne_reml


def model_of(head, priors="identity", **options):
    options = dict(noise_cov=head.noise_cov, calibration=None) | options
    return mne_reml.make_inverse_model(head.info, head.fwd, priors, **options)


@pytest.fixture(scope="module")
def model(small):
    return model_of(small)


def test_labels_in_a_mixed_source_space(small, eeg, volume, remodel, respond, close):
    mixed = remodel(small, src=eeg.fwd["src"] + volume.fwd["src"])
    model, evoked = model_of(mixed), respond(small)[0]
    stc, grid = model.apply(evoked), mixed.fwd["src"][2]
    rows, vertices = stc.volume().data, grid["vertno"]
    assert np.isin(vertices[:9], stc.vertices[0]).all()  # the numbers alone cannot tell
    in_head = grid["rr"][vertices]
    in_mri = mne.transforms.apply_trans(np.linalg.inv(mixed.fwd["mri_head_t"]["trans"]), in_head)
    for positions, part, hemi in [
        (in_mri, slice(None), "lh"),
        (in_head, slice(None), "both"),  # as mne.get_volume_labels_from_src gives the brain stem
        (in_mri, slice(3, 4), "rh"),
        (in_head, slice(9), "rh"),
        (np.zeros_like(in_mri), slice(None), "lh"),
    ]:
        label = mne.Label(vertices[part], positions[part], hemi=hemi, name="deep")
        for each in (stc, stc.volume()):
            close(each.label_time_course(label).data[0], rows[part].mean(axis=0))
    label = mne.Label(vertices, in_mri, hemi="lh", name="deep")
    assert [len(v) for v in model.make_kernel(evoked).in_label(label).vertices][:2] == [0, 0]
    with pytest.raises(ValueError, match="outside the source space"):
        stc.surface().label_time_course(label)
    cortical = eeg.label((-45, -20, 45), 40)
    for label in (cortical, mne.Label(cortical.vertices, hemi="lh")):
        close(stc.label_time_course(label).data[0], stc.surface().in_label(label).data.mean(axis=0))


@pytest.mark.filterwarnings("ignore:.*aliasing")
def test_times_off_the_sampling_grid(small, model, respond):
    evoked = respond(small, n_times=120)[0]
    noise = np.random.default_rng(0).normal(0, 1e-6, (5, *evoked.data.shape))
    epochs = mne.EpochsArray(evoked.data + noise, evoked.info, tmin=evoked.tmin)
    for response in (
        evoked.copy().shift_time(0.0021),
        evoked.copy().decimate(3, offset=1),
        epochs.shift_time(0.0021),
    ):
        stc = model.apply(response)
        for each in (stc, stc.fit.residual(), stc.fit.predicted()):
            np.testing.assert_allclose(each.times, response.times, rtol=0, atol=1e-9)


@pytest.mark.parametrize("shift", [0.0021, 0.05, -0.06, 0.5, -0.3])
@pytest.mark.parametrize("filtered", [False, True])
def test_shifting_the_times_changes_nothing_else(small, model, respond, close, shift, filtered):
    evoked = respond(small, n_times=90)[0].apply_baseline((None, 0))
    if filtered:  # the baseline's mean is then no longer exactly zero
        evoked.filter(None, 40, verbose="error")
    expected, stc = model.apply(evoked), model.apply(evoked.copy().shift_time(shift))
    tolerance = 0.05 if filtered and shift == 0.0021 else 1e-6  # one sample is then in doubt
    close(stc.data, expected.data, tolerance)
    assert stc.fit.baseline_power == pytest.approx(expected.fit.baseline_power, tolerance)


def test_a_baseline_that_was_cropped_away_is_not_found_elsewhere(small, respond):
    from mne_reml.adapters.baseline import subtracted_samples

    for seed in range(20):
        data = respond(small, seed=seed, n_times=120)[0].apply_baseline((None, 0)).data[None]
        for start in (10, 35, 41, 60):
            assert subtracted_samples(data[:, :, start:], -start, 40 - start) == (
                -start,
                40 - start,
            )


def test_the_ranks_of_magnetometers_and_gradiometers(both):
    info = mne.pick_info(both.info, mne.pick_types(both.info, meg=True))
    full = mne.pick_channels_cov(both.noise_cov, info.ch_names)
    # As after SSS, all channels are made of the same 70 components.
    mixing = np.linalg.cholesky(full.data) @ np.random.default_rng(0).normal(size=(306, 70))
    shared = mne.Covariance(mixing @ mixing.T, info.ch_names, [], [], 10_000)
    grads = mne.pick_info(info, mne.pick_types(info, meg="grad"))
    for used, cov, rank, expected in [
        (info, shared, dict(mag=60, grad=60), 60),
        (info, shared, dict(mag=30, grad=30), 30),
        (info, full, dict(mag=60, grad=60), 120),
        (info, full, dict(mag=100), 304),
        (grads, full, dict(mag=60, grad=60), 60),
    ]:
        options = dict(noise_cov=cov, rank=rank, depth=None, noise_priors=[])
        assert mne_reml.make_inverse_model(used, both.fwd, "identity", **options).rank == expected
