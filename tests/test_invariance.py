"""The same recording gives the same estimate, however it is stored."""

import pickle

import mne
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import mne_reml

seeded = settings(max_examples=4, derandomize=True, deadline=None, phases=[Phase.generate])
seeds = st.integers(0, 2**31)
POINTS = [(-45, -20, 45), (40, -70, 10)]
DISTRIBUTED = ["identity", "smoothness", "prelocalization"]
each_model = pytest.mark.parametrize("priors", [DISTRIBUTED, None], ids=["distributed", "default"])
# Random cases include hard ones, and these tests ask only that both routes agree.
pytestmark = pytest.mark.filterwarnings("ignore:The chains disagree")


def invert(priors, evoked, fwd, cov):
    return mne_reml.apply_inverse(evoked, fwd, priors, noise_cov=cov, calibration=None)


def assert_same(stc, expected, unit=1.0, tolerance=1e-4):
    for values, wanted in [
        (stc.data / unit, expected.data),
        (stc.variance / unit**2, expected.variance),
    ]:
        assert np.abs(values - wanted).max() < tolerance * np.abs(wanted).max()


def assert_same_after_rounding(stc, expected, priors):
    """A change in the last float32 digit can turn a Markov chain, within its Monte Carlo error."""
    if priors is not None:
        assert_same(stc, expected)
    assert np.sum((stc.data - expected.data) ** 2) < 0.1 * expected.variance.sum()
    assert stc.fit.explained_variance == pytest.approx(expected.fit.explained_variance, abs=0.01)


@seeded
@given(seed=seeds)
def test_channel_order_in_each_input(small, respond, seed):
    rng, evoked = np.random.default_rng(seed), respond(small, POINTS, seed=seed)[0]
    orders = [rng.permutation(evoked.ch_names).tolist() for _ in range(3)]
    stc = invert(
        None,
        evoked.copy().reorder_channels(orders[0]),
        mne.pick_channels_forward(small.fwd, orders[1], ordered=True),
        mne.pick_channels_cov(small.noise_cov, orders[2], ordered=True),
    )
    np.testing.assert_array_equal(stc.data, invert(None, evoked, small.fwd, small.noise_cov).data)
    assert stc.fit.residual().ch_names == orders[0]


@seeded
@given(seed=seeds, in_covariance=st.booleans())
def test_bads_dropped_or_marked(small, respond, seed, in_covariance):
    evoked, cov = respond(small, POINTS, seed=seed)[0], small.noise_cov.copy()
    bads = np.random.default_rng(seed).choice(evoked.ch_names, 3, replace=False).tolist()
    dropped = invert(None, evoked.copy().drop_channels(bads), small.fwd, cov)
    (cov if in_covariance else evoked.info)["bads"] = bads
    evoked.data[evoked.ch_names.index(bads[0])] *= 1e3
    np.testing.assert_array_equal(invert(None, evoked, small.fwd, cov).data, dropped.data)


@each_model
@seeded
@given(seed=seeds, data_unit=st.sampled_from([1e-2, 1e6]))
def test_units(small, respond, priors, seed, data_unit):
    evoked, fwd, cov = (
        respond(small, POINTS, seed=seed)[0],
        small.fwd.copy(),
        small.noise_cov.copy(),
    )
    expected = invert(priors, evoked, fwd, cov)
    evoked.data *= data_unit
    cov["data"] = cov.data * data_unit**2
    if data_unit < 1e6:  # which alone is refused, as µV
        assert_same_after_rounding(invert(priors, evoked, fwd, cov) / data_unit, expected, priors)
    fwd["sol"]["data"] = fwd["sol"]["data"].astype(float) * data_unit
    assert_same(invert(priors, evoked, fwd, cov), expected)


@each_model
@seeded
@given(seed=seeds, reference=st.sampled_from(["average", ["Cz"], ["T7", "T8"]]), kept=st.booleans())
def test_eeg_reference(small, respond, priors, seed, reference, kept):
    """The covariance may be in the same reference, or still in the old one."""
    evoked, cov = respond(small, POINTS, seed=seed)[0], small.noise_cov.copy()
    expected = invert(priors, evoked, small.fwd, cov)
    if not kept:
        change = (
            mne.EvokedArray(np.eye(32), small.info).del_proj().set_eeg_reference(reference).data
        )
        cov = mne.Covariance(change @ cov.data @ change.T, cov.ch_names, [], [], cov["nfree"])
    assert_same(
        invert(priors, evoked.del_proj().set_eeg_reference(reference), small.fwd, cov), expected
    )


@pytest.fixture(scope="module")
def reloaded(small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reloaded")
    mne.write_forward_solution(folder / "a-fwd.fif", small.fwd)
    small.noise_cov.save(folder / "a-cov.fif")
    return (
        folder,
        mne.read_forward_solution(folder / "a-fwd.fif"),
        mne.read_cov(folder / "a-cov.fif"),
    )


@each_model
@seeded
@given(seed=seeds)
def test_saved_and_reloaded(small, respond, reloaded, priors, seed):
    (folder, fwd, cov), evoked = reloaded, respond(small, POINTS, seed=seed)[0].apply_baseline()
    evoked.save(folder / "a-ave.fif", overwrite=True)
    stc = invert(priors, mne.read_evokeds(folder / "a-ave.fif")[0], fwd, cov)
    expected = invert(priors, evoked, small.fwd, small.noise_cov)
    assert_same_after_rounding(stc, expected, priors)


def test_a_baseline_correction_without_a_record(small, respond):
    evoked = respond(small)[0].apply_baseline()
    bare = mne.EvokedArray(evoked.data, evoked.info, evoked.tmin, nave=evoked.nave)
    assert_same(*(invert("identity", e, small.fwd, small.noise_cov) for e in (bare, evoked)))


def test_amplifier_offsets_are_removed(small, respond):
    evoked = respond(small)[0]
    corrected = evoked.copy().apply_baseline((None, -0.005))  # time zero may hold an artefact
    expected = invert("identity", corrected, small.fwd, small.noise_cov)
    evoked.data += 5e-5 * np.random.default_rng(0).standard_normal((32, 1))
    assert_same(invert("identity", evoked, small.fwd, small.noise_cov), expected)


def test_harmless_decimation(small, respond, close):
    evoked = respond(small, POINTS, n_times=240)[0].filter(None, 15, verbose="error")
    fine, coarse = (
        invert("identity", e, small.fwd, small.noise_cov)
        for e in (evoked, evoked.copy().decimate(2))
    )
    close(coarse.data, fine.data[:, ::2], 0.1)
    assert coarse.fit.n_samples == pytest.approx(fine.fit.n_samples, rel=0.15)


def test_no_input_is_modified(small, respond, stand_in):
    evoked = respond(small)[0].del_proj().set_eeg_reference(["Cz"])
    evoked.info["bads"] = ["Pz"]
    epochs = mne.EpochsArray(np.array([evoked.data, 2 * evoked.data]), evoked.info, tmin=-0.1)
    raw, label = mne.io.RawArray(evoked.data.copy(), evoked.info), small.label(POINTS[0], 30)
    fwd, cov = small.fwd.copy(), small.noise_cov.copy()

    def state():
        infos = [inst.info for inst in (evoked, epochs, raw)]
        arrays = [inst.get_data() for inst in (evoked, epochs, raw)]
        return pickle.loads(pickle.dumps([*infos, *arrays, dict(fwd), dict(cov), vars(label)]))

    before = state()
    options = dict(noise_cov=cov, calibration=stand_in(small), cleaning=lambda e: e)
    model = mne_reml.make_inverse_model(evoked.info, fwd, ["focal", "smoothness", label], **options)
    stc = model.apply_conditions({"a": evoked, "b": evoked}).contrast({"a": 1, "b": 2})
    stc.label_time_course(label).credible_interval()
    stc.fit.residual().apply_baseline().info["bads"].append("Fz")
    stc.vertices[0] += 1
    kernel = model.make_kernel(epochs)
    next(kernel.apply_raw(raw)), next(kernel.apply_epochs(epochs)), kernel.power(epochs)
    assert mne.utils.object_diff(state(), before) == ""
    np.testing.assert_array_equal(model.vertices[0], fwd["src"][0]["vertno"])
