"""Bad input gets an error that names the cause, before any long work."""

import mne
import numpy as np
import pytest

import mne_reml
from mne_reml._utils import limits
from mne_reml.priors import Location, Prior


@pytest.fixture
def evoked(small, respond):
    return respond(small)[0]


@pytest.fixture
def refuses(small, evoked, monkeypatch):
    """Assert that a call fails with a message, and that no fit had begun."""

    def fit(*args, **kwargs):
        pytest.fail("the fit began")

    monkeypatch.setattr("mne_reml.inverse.model.infer", fit)

    def refuses(message, error=ValueError, **changes):
        arguments = dict(evoked=evoked, fwd=small.fwd, noise_cov=small.noise_cov) | changes
        with pytest.raises(error, match=message):
            mne_reml.apply_inverse(**arguments)

    return refuses


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_faulty_good_channel(refuses, evoked, value, monkeypatch):
    monkeypatch.delattr("mne_reml.engine.workspace.read_forward")  # not even the model is built
    evoked.data[evoked.ch_names.index("Cz"), 7] = value
    refuses("NaN or infinite values in 'Cz'. Mark")


def test_faults_in_bad_channels_do_no_harm(small, evoked, close):
    evoked.info["bads"] = ["Cz"]
    expected = mne_reml.apply_inverse(evoked, small.fwd, "identity", noise_cov=small.noise_cov)
    at, cov = evoked.ch_names.index("Cz"), small.noise_cov.copy()
    evoked.data[at] = cov.data[at] = cov.data[:, at] = np.nan
    close(mne_reml.apply_inverse(evoked, small.fwd, "identity", noise_cov=cov).data, expected.data)


def test_empty_data(refuses, evoked):
    evoked.data[:] = 0
    refuses("zero throughout the window")


def test_complex_data(refuses, evoked):
    refuses("complex", evoked=evoked.apply_hilbert())


@pytest.mark.parametrize("count", [1, 20, 32])
def test_other_spellings_show_both(refuses, evoked, count):
    evoked.del_proj().rename_channels(
        {name: name.upper() + " " for name in evoked.ch_names[:count]}
    )
    refuses("data have 'FP1 '.*forward has 'Fp1'")


def test_other_names_in_the_covariance(refuses, small):
    cov = small.noise_cov.copy()
    cov["names"] = [f"E{i}" for i in range(32)]
    refuses("Only 0 of the data's 32.*'Fp1'.*covariance has 'E0'", noise_cov=cov)


def test_a_few_missing_channels_only_warn(small):
    fwd = mne.pick_channels_forward(small.fwd, exclude=["Cz", "Pz"])
    with pytest.warns(RuntimeWarning, match="2 channels are not in the forward.*'Pz', 'Cz'"):
        assert len(mne_reml.make_inverse_model(small.info, fwd, "identity").ch_names) == 30


def test_no_usable_channel(refuses, evoked):
    evoked.info["bads"] = evoked.ch_names[1:]
    refuses("single EEG channel")
    evoked.info["bads"] = list(evoked.ch_names)
    refuses("no good MEG or EEG channel")


def test_another_compensation_grade_or_head_position(make_head, respond, refuses, caplog):
    head = make_head("ctf151", "ico2")
    evoked = respond(head)[0]
    model = mne_reml.make_inverse_model(head.info, head.fwd, "identity")
    assert "The head lies" not in caplog.text
    moved = head.info.copy()
    moved["dev_head_t"]["trans"][2, 3] += 0.012
    mne_reml.make_inverse_model(moved, head.fwd, "identity")
    assert "12 mm from where the forward has it" in caplog.text
    for channel in evoked.info["chs"]:
        channel["coil_type"] = int(channel["coil_type"]) & 0xFFFF | 2 << 16
    refuses("grade 2 and the forward has", evoked=evoked, fwd=head.fwd, noise_cov=None)
    with pytest.raises(ValueError, match="compensation grade than in the model"):
        model.apply(evoked)


def test_bipolar_and_csd_data(refuses, evoked, tmp_path):
    names = evoked.ch_names
    bipolar = mne.set_bipolar_reference(evoked.copy().del_proj(), names[:-1], names[1:])
    bipolar.save(tmp_path / "bipolar-ave.fif")
    refuses("bipolar data", evoked=mne.read_evokeds(tmp_path / "bipolar-ave.fif")[0])
    csd = mne.preprocessing.compute_current_source_density(evoked, (0, 0.012, 0.042, 0.097))
    refuses("CSD data", evoked=csd)


def test_labels_of_another_subject_or_outside(refuses, small):
    label = small.label((-45, -20, 45), 30)
    label.subject = "other"
    refuses("subject 'other'.*'fsaverage5'. Morph", priors=[label])
    refuses("outside the source space", priors=[mne.Label([9000], hemi="lh")])
    refuses("one value for each.*324", priors=[Location(np.ones(300))])
    on_grid = mne.VolSourceEstimate(np.ones((2, 1)), [[0], [1]], 0, 1)
    refuses("another kind of source space", priors=[Location(on_grid)])


@pytest.mark.parametrize(
    "values, cause",
    [
        (-np.ones(324), "non-negative"),
        (np.ones(10), "shape"),
        (np.full(324, np.nan), "NaN"),
        (np.triu(np.ones((324, 324))), "symmetric"),
        (np.eye(324) + np.eye(324, k=1) + np.eye(324, k=-1), "negative eigenvalues"),
    ],
)
def test_a_prior_that_is_not_a_covariance(refuses, values, cause):
    class Mine(Prior):
        def covariance(self, context):
            return values

    refuses(f"'mine' is not a covariance.*{cause}", priors=[Mine()])


def test_a_noise_covariance_that_is_not_one(refuses, small):
    for change, message in [(np.nan, "NaN"), (-1.0, "negative variances")]:
        cov = small.noise_cov.copy()
        cov.data[3, 3] = change
        refuses(f"{message}.*'F3'", noise_cov=cov)
    cov = small.noise_cov.copy()
    cov.data[0, 1] = cov.data[1, 0] = 10 * cov.data.max()
    refuses("negative eigenvalues", noise_cov=cov)


@pytest.mark.parametrize("tmin, tmax", [(0.8, 1.2), (0.1, 0.05), (None, -1), (np.nan, None)])
def test_an_empty_window(refuses, tmin, tmax):
    refuses("is empty: the data run from -0.1 to 0.195. Times are in seconds", tmin=tmin, tmax=tmax)


def test_what_is_neither_an_average_nor_trials(refuses, small, evoked):
    epochs = mne.EpochsArray(np.array([evoked.data, -evoked.data]), evoked.info)
    refuses("make_kernel", TypeError, evoked=mne.io.RawArray(evoked.data, evoked.info))
    refuses("apply_conditions", TypeError, evoked=[evoked])
    refuses("standard errors", evoked=epochs.standard_error())
    evoked.nave = 0
    refuses("nave must be positive")


def test_mistaken_arguments(refuses, small, volume):
    refuses(r"noise_cov=cov\)", TypeError, priors=small.noise_cov)
    refuses("fwd must be an mne.Forward", TypeError, fwd="sample-fwd.fif")
    refuses("noise_cov must be an mne.Covariance", TypeError, noise_cov=np.eye(32))
    refuses("keys of loose", loose={"cortex": 0.2})
    refuses("loose must be", loose=2)
    refuses("loose must be 1", fwd=volume.fwd, loose=0.2)
    refuses("no normals", fwd=volume.fwd, pick_ori="normal")
    refuses("magnitude", pick_ori=None)
    refuses("depth must be", depth={"exp": 0.8})
    refuses("keys of rank", rank={"EEG": 20})
    refuses("asks for 40 EEG dimensions.*31", rank={"eeg": 40})
    refuses("calibration must be", calibration="yes")


def test_data_unlike_the_model(small, evoked):
    model = mne_reml.make_inverse_model(small.info, small.fwd, "identity")
    marked = evoked.copy()
    marked.info["bads"] = ["Cz"]
    projected = evoked.copy().add_proj(mne.compute_proj_evoked(evoked, n_eeg=1)).apply_proj()
    for data, message in [(marked, "'Cz', marked bad"), (projected, "projectors applied")]:
        with pytest.raises(ValueError, match=f"{message}.*Make a model"):
            model.apply(data)
    with pytest.raises(ValueError, match="Unknown weights.*'smoothness'"):
        model.apply(evoked, weights={"smoothness": 1.0})


@pytest.mark.parametrize("what", sorted(set(limits.LIMITS) - {"draws"}))
def test_each_limit_is_enforced(refuses, monkeypatch, what):
    monkeypatch.setitem(limits.LIMITS, what, 2)
    refuses("Too many .* above the limit of 2")
