"""Flawed recordings give the clean answer, and the fit says what it set aside."""

import mne
import numpy as np
import pytest

import mne_reml
from mne_reml.calibration.tally import Tally
from mne_reml.inverse.automatic_calibration import Calibrator

CENTRE = (-0.0011, 0.0121, 0.0424)
N_TIMES = 120


@pytest.fixture(scope="module")
def head(make_head):
    return make_head("biosemi64", "ico2")


@pytest.fixture(scope="module")
def model(head):
    return make_model(head, head.noise_cov)


@pytest.fixture(scope="module")
def clean(head, respond):
    return respond(head, snr=40, n_times=N_TIMES)


@pytest.fixture
def evoked(clean):
    return clean[0].copy()


@pytest.fixture
def epochs(head, clean):
    gain = mne.convert_forward_solution(head.fwd, force_fixed=True)["sol"]["data"]
    white = np.random.default_rng(0).standard_normal((24, 64, N_TIMES))
    trials = gain @ clean[1] + np.linalg.cholesky(head.noise_cov.data) @ white * np.sqrt(24 / 40)
    return mne.EpochsArray(trials, head.info, tmin=clean[0].tmin, proj=False)


@pytest.fixture(scope="module")
def assert_right(clean):
    """Return an assertion that there is one sure source, with the true place and course."""

    def assert_right(stc):
        truth = clean[1][:, -len(stc.times) :]
        at = np.abs(truth).max(axis=1).argmax()
        assert sum(region.probability >= 0.9 for region in stc.credible_regions()) == 1
        assert np.sum(stc.data**2, axis=1).argmax() == at
        assert np.linalg.norm(stc.data - truth) < 0.3 * np.linalg.norm(truth)

    return assert_right


def make_model(head, cov, **options):
    return mne_reml.make_inverse_model(
        head.info, head.fwd, noise_cov=cov, calibration=None, **options
    )


def set_aside(model, response):
    """Return what the fit would do without, at a fraction of its cost."""
    flaws = model._workspace.read(response, None, None).flaws
    return flaws.channels, flaws.times.tolist(), flaws.trials, flaws.n_courses


def noise(evoked, size, n_times=1, seed=1):
    """Draw values (n_channels, n_times) of ``size`` times each channel's noise."""
    values = np.random.default_rng(seed).standard_normal((64, n_times))
    return size * evoked.data[:, evoked.times < 0].std(axis=1, keepdims=True) * values


def passed_through(head, matrix):
    data = matrix @ head.noise_cov.data @ matrix.T
    return mne.Covariance(data, head.info.ch_names, [], [], 100_000)


@pytest.mark.parametrize("fault", ["dead", "noisy", "jumping", "inverted", "amplified", "swapped"])
def test_a_channel_that_disagrees(model, evoked, assert_right, fault):
    data, at = evoked.data, np.abs(evoked.data).max(axis=1).argmax()
    bad = [at, evoked.ch_names.index("P8")] if fault == "swapped" else [at]
    data[bad] = {
        "dead": 0,
        "noisy": data[at] + noise(evoked, 20, N_TIMES)[at],
        "jumping": data[at] + 3 * data[at].max() * (evoked.times > 0.1),
        "inverted": -data[at],
        "amplified": 5 * data[at],
        "swapped": data[bad[::-1]],
    }[fault]
    stc = model.apply(evoked)
    assert stc.fit.bad_channels == sorted(evoked.ch_names[i] for i in bad)
    assert_right(stc)


@pytest.mark.parametrize("channels, sample", [([7], 70), ([7], 10), (slice(None), 90)])
def test_a_wild_sample(model, evoked, assert_right, channels, sample):
    evoked.data[channels, sample] += noise(evoked, 500)[channels, 0]
    stc = model.apply(evoked.apply_baseline())
    assert stc.fit.bad_times == pytest.approx([evoked.times[sample]]) and not stc.fit.bad_channels
    assert_right(stc)


@pytest.mark.parametrize(
    "kind, has_baseline", [("offset", False), ("drift", True), ("drift", False), ("hum", False)]
)
def test_a_course_that_is_not_the_brains(model, evoked, assert_right, kind, has_baseline):
    times = evoked.times
    course = {"offset": 1, "drift": times, "hum": np.sin(2 * np.pi * 50 * times + 1) / 3}[kind]
    evoked.data += noise(evoked, 30) * course
    stc = model.apply(evoked.apply_baseline() if has_baseline else evoked.crop(0.005))
    assert stc.fit.n_artefacts and not stc.fit.bad_channels
    assert_right(stc)


def test_repair_keeps_a_shifted_baseline(model, evoked):
    evoked.data += noise(evoked, 30) * evoked.times
    evoked.apply_baseline()
    first, shifted = (
        model._workspace.read(each, None, None).observation.samples
        for each in (evoked, evoked.copy().shift_time(0.05))
    )
    np.testing.assert_allclose(shifted, first, atol=1e-6)


@pytest.mark.parametrize("in_covariance", [False, True])
def test_interpolated_channels(head, model, evoked, assert_right, in_covariance):
    bads, pulses = ["C3", "CP3", "F4", "Oz"], mne.EvokedArray(np.eye(64), head.info).del_proj()
    pulses.info["bads"] = list(bads)
    matrix = pulses.interpolate_bads(origin=CENTRE).data
    evoked.data = matrix @ evoked.data
    stc = (make_model(head, passed_through(head, matrix)) if in_covariance else model).apply(evoked)
    assert stc.fit.bad_channels == bads and stc.fit.rank == 63 - 4
    assert_right(stc)


def test_components_that_were_removed_elsewhere(head, model, evoked, assert_right):
    rows, _, patterns = mne.cov.compute_whitener(
        head.noise_cov, head.info, pca=True, return_colorer=True
    )
    field = rows @ evoked.data[:, np.abs(evoked.data).max(axis=0).argmax()]
    # One of them takes a part of the response with it.
    white = np.random.default_rng(0).standard_normal((63, 3))
    white[:, 0] += 4 * field / np.linalg.norm(field)
    white = np.linalg.qr(white)[0]
    evoked.data -= patterns @ white @ white.T @ rows @ evoked.data
    stc = model.apply(evoked)
    assert stc.fit.rank == 63 - 3 and not stc.fit.bad_channels
    assert_right(stc)


def test_an_ica_with_nothing_in_exclude(head, epochs, close):
    ica = mne.preprocessing.ICA(10, method="infomax", max_iter=5, random_state=0)
    ica.fit(epochs.apply_proj(), verbose="error")
    ica.apply(epochs, exclude=[0, 3, 4])
    unmarked = make_model(head, None, priors="identity", cleaning=ica, stationary=True).apply(
        epochs
    )
    ica.exclude = [0, 3, 4]
    marked = make_model(head, None, priors="identity", cleaning=ica, stationary=True).apply(epochs)
    assert unmarked.fit.rank == marked.fit.rank == 63 - 3
    close(unmarked.data, marked.data, 0.02)


@pytest.mark.parametrize("kind", ["ad hoc", "diagonal", "few samples", "uncorrected", None])
def test_a_covariance_that_does_not_suit(head, evoked, assert_right, kind):
    rng, names, true = np.random.default_rng(2), head.info.ch_names, head.noise_cov.data
    few = np.linalg.cholesky(true) @ rng.standard_normal((64, 40))
    offsets = 30 * np.sqrt(true.diagonal())[:, None] * rng.standard_normal((64, 20))
    cov = {
        "ad hoc": mne.make_ad_hoc_cov(head.info),
        "diagonal": head.noise_cov.copy().as_diag(),
        "few samples": mne.Covariance(few @ few.T / 40, names, [], [], 40),
        "uncorrected": mne.Covariance(true + offsets @ offsets.T / 20, names, [], [], 10_000),
    }.get(kind)
    stc = make_model(head, cov).apply(evoked)
    assert stc.fit.rank == 63
    assert_right(stc)


def test_flaws_of_single_trials(head, epochs, assert_right, tmp_path):
    data, names = epochs.get_data(copy=False), epochs.ch_names
    size = data.std()
    data[2, 5, 70] += 1000 * size
    data[20, 9, 100] -= 1000 * size
    data[[1, 7, 22], 30] = 0
    data[:, 40] *= 0
    assert_right(make_model(head, None).apply(epochs))
    stc = make_model(head, None, priors="identity", stationary=True).apply(epochs)  # quick to save
    stc.save(tmp_path / "flawed-stc.h5")
    for fit in stc.fit, mne_reml.read_source_estimate(tmp_path / "flawed-stc.h5").fit:
        assert fit.bad_channels == [names[40]] and fit.bad_trials == {names[30]: 3}
        assert fit.bad_times == pytest.approx(epochs.times[[70, 100]])
        assert f"set aside: channels {names[40]}; samples at 150, 300 ms" in repr(fit)


def test_calibration_does_without_the_same_channels(model, epochs, monkeypatch):
    epochs.get_data(copy=False)[:, [3, 40]] = 0

    # One simulation in the trials' own noise is enough to show it.
    def run_once(self, trial, *arguments, **options):
        return len(self.workspace.sensors.whitener), trial(np.random.default_rng(0), (0.5, 0.5))

    monkeypatch.setattr(Calibrator, "run", run_once)
    rank, tally = mne_reml.calibrate(model, epochs)
    assert rank == 61 and isinstance(tally, Tally)


def test_what_is_no_flaw_stays(head, model, respond, evoked):
    nothing = [], [], {}, 0
    assert set_aside(model, evoked) == nothing
    assert set_aside(model, evoked.copy().del_proj().set_eeg_reference(["Pz"])) == nothing
    # A stimulus artefact.
    evoked.data[:, evoked.times == 0] += noise(evoked, 500)
    assert set_aside(model, evoked) == nothing
    # A huge response right under an electrode, whose gains are a little wrong.
    for name in ("Cz", "T7", "Oz"):
        under = head.info["chs"][head.info.ch_names.index(name)]["loc"][:3]
        under = 1e3 * mne.transforms.apply_trans(
            np.linalg.inv(head.fwd["mri_head_t"]["trans"]), under
        )
        strong = respond(head, [under], snr=1000, n_times=N_TIMES)[0]
        strong.data *= 1 + 0.03 * np.random.default_rng(0).standard_normal((64, 1))
        assert set_aside(model, strong) == nothing
