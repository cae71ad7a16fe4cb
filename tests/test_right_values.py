"""Values that depend on records which are easy to misread: labels, times, baselines and ranks."""

import gc
import types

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


@pytest.mark.filterwarnings("ignore:.*aliasing")
@pytest.mark.parametrize("lowpass", [None, 20])
def test_decimation_adds_no_samples_to_the_covariance(small, respond, lowpass):
    evoked, cov = respond(small, n_times=200)[0], small.noise_cov.copy()
    cov["nfree"] = 2000
    if lowpass:
        evoked.filter(None, lowpass)
    counts = [
        mne_reml.make_inverse_model(
            each.info, small.fwd, "identity", noise_cov=cov
        )._workspace.sensors.n_independent
        for each in (evoked, evoked.copy().decimate(3), evoked.copy().resample(100))
    ]
    assert len(set(counts)) == 1 and counts[0] <= cov["nfree"] * (lowpass or 100) / 200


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


def arrays_in(value, seen):
    """Yield every array that can be reached from an object."""
    if id(value) in seen or isinstance(value, type | str | types.ModuleType | mne.Forward):
        return
    seen[id(value)] = value
    if isinstance(value, np.ndarray):
        yield value
    elif not isinstance(value, types.FunctionType):
        for part in gc.get_referents(value):
            yield from arrays_in(part, seen)


def test_no_writable_array_is_shared_with_the_inside(small, respond):
    given = []

    class Nosy(mne_reml.priors.Identity):
        def covariance(self, context):
            given.extend([context.positions, context.graph.data, context.field_power()])
            return super().covariance(context)

    model, evoked = model_of(small, ["focal", Nosy()], pick_ori="vector"), respond(small)[0]
    conditions = model.apply_conditions({"a": evoked, "b": respond(small, seed=1)[0]})
    kernel, label = model.make_kernel(evoked), small.label((-45, -20, 45), 30)
    epochs = mne.EpochsArray([evoked.data, -evoked.data], evoked.info)
    stc, other, power = conditions["a"], conditions["a"], kernel.power(epochs)
    courses, copy = stc.label_time_course(label), stc.copy()
    given += [*model.vertices, *kernel.vertices, kernel.matrix, power.times, power.frequencies]
    given += [stc.variance, stc.covariance_blocks(), *stc.credible_ellipsoids()]
    given += [courses.data, courses.times, courses.variance, *courses.credible_interval()]
    given += [other.fit.n_sources, copy.fit.n_sources, conditions.fit.n_sources]
    given += [stc.fit.sensors.data, stc.fit.predicted().data, stc.fit.residual().data]
    given += [stc.fit.residual().info["chs"][0]["loc"]]
    estimates = [other, copy, stc.to_mne(), stc.standard_deviation(), stc.probability_map()]
    estimates += [*stc.credible_interval(), stc.time_average(), stc.in_label(label), stc.mean()]
    for each in [*estimates, kernel.apply(evoked), power.evoked]:
        given += [each.data, *each.vertices]
    inside = list(arrays_in([model, conditions, kernel, stc, evoked, epochs], {}))
    assert len(inside) > 100
    for i, array in enumerate(given):
        assert not (array.flags.writeable and any(np.shares_memory(array, x) for x in inside)), i


def test_pictures_give_each_quantity_its_unit(small, model, respond):
    from mne_reml.viz.maps import make_map

    evoked = respond(small)[0]
    kernel = model.make_kernel(evoked)
    power = kernel.power(mne.EpochsArray([evoked.data, 2 * evoked.data], evoked.info))
    for stc, kind, unit, factor in [
        (power.evoked, "mean", "(nA·m)²", 1e18),
        (power.total * 1e6, "power", "(nA·m)²", 1e18),
        (power.induced / power.total, "mean", "arbitrary units", 1),
        (abs(kernel.apply(evoked)).mean(), "mean", "nA·m", 1e9),
    ]:
        shown = make_map(stc, kind, "surface", time=None, level=0.95, vmax=None, all_times=True)
        assert shown.unit == unit
        np.testing.assert_allclose(shown.stc.data, factor * stc.data)


def test_the_printed_fit_explains_every_component(small, respond):
    evoked = respond(small)[0]
    noise = np.random.default_rng(0).normal(0, 1e-6, (8, *evoked.data.shape))
    epochs = mne.EpochsArray(evoked.data + noise, evoked.info, tmin=evoked.tmin)
    fit = model_of(small).apply(epochs).fit
    assert "trial noise" in fit.weights
    assert not any(line.endswith("%") for line in repr(fit).splitlines()[1:])
