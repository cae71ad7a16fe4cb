"""A slip of units gets a quick error that names it, and sound input of the same kind does not."""

import mne
import numpy as np
import pytest

import mne_reml

QUICK = dict(priors="identity", calibration=None)


def model_of(head, **options):
    options = QUICK | dict(noise_cov=head.noise_cov) | options
    return mne_reml.make_inverse_model(head.info, head.fwd, **options)


@pytest.fixture(scope="module")
def model(small):
    return model_of(small)


@pytest.mark.parametrize("factor, message", [(1e6, "Are they in µV"), (1e-6, "from µV twice")])
def test_eeg_in_other_units_on_every_route(small, model, respond, factor, message):
    evoked = respond(small)[0]
    kernel = model.make_kernel(evoked)
    evoked.data *= factor
    epochs = mne.EpochsArray([evoked.data] * 4, evoked.info, tmin=evoked.tmin)
    raw = mne.io.RawArray(evoked.data, evoked.info)
    for call in (
        lambda: mne_reml.apply_inverse(evoked, small.fwd, **QUICK),
        lambda: model.apply(epochs),
        lambda: model.apply_conditions({"a": respond(small)[0], "b": evoked}),
        lambda: model.make_kernel(raw),
        lambda: kernel.apply(evoked),
        lambda: next(kernel.apply_epochs(epochs)),
        lambda: next(kernel.apply_raw(raw)),
        lambda: kernel.power(epochs),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_one_sensor_type_in_other_units(both, respond):
    model, kinds = model_of(both), np.array(both.info.get_channel_types())
    for kind, factor, unit in [("mag", 1e15, "fT"), ("grad", 1e13, "fT/cm"), ("eeg", 1e6, "µV")]:
        evoked = respond(both)[0]
        evoked.data[kinds == kind] *= factor
        with pytest.raises(ValueError, match=rf"The {kind} channels.*in {unit}\?"):
            model.apply(evoked)


def test_offsets_and_artefacts_are_no_slip_of_units(small, model, respond):
    evoked = respond(small)[0]
    kernel = model.make_kernel(evoked)
    evoked.data += np.random.default_rng(0).normal(0, 0.05, (32, 1))  # a DC amplifier's, in V
    evoked.data[:, 20:23] += 0.1
    evoked.data[3] *= 1e6
    kernel.apply(evoked)


@pytest.mark.parametrize("factor", [1000, 100, 10, 0.001])
def test_electrode_positions_in_other_units(small, remodel, factor):
    info = small.info.copy()
    for channel in info["chs"]:
        channel["loc"][:3] *= factor
    with pytest.raises(ValueError, match="electrode positions.*in metres"):
        model_of(remodel(small, info=info))


def test_a_head_position_in_millimetres(both):
    fwd = both.fwd.copy()
    fwd["info"]["dev_head_t"]["trans"][:3, 3] = (0, 10, 40)
    with pytest.raises(ValueError, match="MEG sensor positions.*in metres"):
        mne_reml.make_inverse_model(both.info, fwd)


@pytest.mark.parametrize("window", [dict(tmax=300), dict(tmin=-100), dict(tmin=80, tmax=120)])
def test_times_in_milliseconds(small, model, respond, window):
    evoked = respond(small)[0]
    for call in (lambda **w: model.apply(evoked, **w), model.apply(evoked).time_average):
        with pytest.raises(ValueError, match="milliseconds"):
            call(**window)


def test_a_generous_window_is_all_the_data(small, model, respond):
    evoked = respond(small)[0]
    for tmin, tmax in [(-1, 2), (-np.inf, np.inf)]:
        np.testing.assert_allclose(model.apply(evoked, tmin=tmin, tmax=tmax).times, evoked.times)


def test_a_grid_without_an_mri_has_no_normals(small, remodel, tmp_path):
    grid = mne.setup_volume_source_space(pos=25.0, sphere=(0, 0.01, 0.04, 0.07))
    head = remodel(small, src=grid)
    mne.write_forward_solution(tmp_path / "a-fwd.fif", head.fwd)
    fixed = mne.convert_forward_solution(head.fwd, force_fixed=True)
    for fwd, options in [
        (head.fwd, dict(loose=0)),
        (head.fwd, dict(loose=0.2)),
        (head.fwd, dict(pick_ori="normal")),
        (fixed, {}),
        (mne.read_forward_solution(tmp_path / "a-fwd.fif"), dict(loose=0)),
    ]:
        with pytest.raises(ValueError, match="placeholders|no normal"):
            mne_reml.make_inverse_model(head.info, fwd, **QUICK, **options)
    model_of(head)
    # The user's own dipoles may well be in a row, and parallel.
    points = np.outer(np.arange(5), (0.01, 0, 0)) + (0, 0, 0.06)
    own = mne.setup_volume_source_space(pos=dict(rr=points, nn=np.tile((0, 0, 1.0), (5, 1))))
    model_of(remodel(small, src=own), loose=0)
