"""Band power, its contrasts, spectra and label courses, against simulated truth and MNE."""

import csv

import mne
import numpy as np
import pytest
from mne.time_frequency import csd_fourier
from scipy import fft, stats
from scipy.spatial.distance import cdist

import mne_reml
from mne_reml import viz
from mne_reml.cli import main
from mne_reml.core.rhythm.errors import errors_of_means
from mne_reml.core.rhythm.neighbourhood import pooled
from mne_reml.priors import Focal

SFREQ, MOMENT = 64, 40e-9
PLACES = np.array([(-45, -20, 45), (30, -85, 10), (45, 25, 25)]) / 1e3


class World:
    """Rhythms at 10 Hz over pink ongoing activity, made with MNE and NumPy alone."""

    def __init__(self, head):
        self.head = head
        self.gain = mne.convert_forward_solution(head.fwd, force_fixed=True)["sol"]["data"]
        self.positions = np.vstack([part["rr"][part["vertno"]] for part in head.fwd["src"]])
        to_mri = mne.transforms.invert_transform(head.fwd["mri_head_t"])
        self.positions = mne.transforms.apply_trans(to_mri, self.positions)
        self.at = cdist(PLACES, self.positions).argmin(axis=1)
        near = cdist(self.positions[self.at], self.positions) < 0.025
        self.labels = dict(zip(("motor", "visual", "quiet"), near, strict=True))
        blank = mne.EvokedArray(np.zeros((len(self.gain), 100)), head.info)
        self.info = blank.resample(SFREQ).info

    def __call__(self, sizes=(1, 0), seed=0, seconds=40, coherent=False):
        rng, n_times = np.random.default_rng(seed), seconds * SFREQ
        freqs = fft.rfftfreq(n_times, 1 / SFREQ)

        def courses(count, shape):
            values = fft.irfft(fft.rfft(rng.standard_normal((count, n_times))) * shape)
            return values / values.std(axis=1, keepdims=True)

        currents = 6e-9 * courses(self.gain.shape[1], np.maximum(freqs, 1) ** -0.5)
        waves = courses(1 if coherent else 2, np.exp(-((freqs - 10) ** 2)))
        currents[self.at[:2]] += MOMENT * np.array(sizes)[:, None] * waves
        data = self.gain @ currents
        data += 0.1 * data.std() * rng.standard_normal(data.shape)
        raw = mne.io.RawArray(data, self.info)
        return raw, currents

    def power(self, currents):
        """Return each label's mean power from 8 to 13 Hz."""
        freqs = fft.rfftfreq(currents.shape[1], 1 / SFREQ)
        inside = fft.rfft(currents, norm="forward")[:, (freqs >= 8) & (freqs <= 13)]
        return np.array(
            [2 * np.sum(abs(inside[at]) ** 2) / at.sum() for at in self.labels.values()]
        )

    def error(self, stc, source=0):
        return np.linalg.norm(self.positions[stc.data.argmax()] - self.positions[self.at[source]])


@pytest.fixture(scope="module")
def world(small):
    return World(small)


@pytest.fixture(scope="module")
def model(world):
    return mne_reml.make_inverse_model(world.info, world.head.fwd, [Focal(n_draws=400)])


@pytest.fixture(scope="module")
def alpha(world, model):
    return model.band_power(world()[0], fmin=8, fmax=13)


@pytest.fixture(scope="module")
def pair(world, model):
    return model.band_power({"more": world((1.5, 1))[0], "less": world((0.5, 1), 1)[0]}, 8, 13)


def test_power_has_the_true_place_and_size(world, alpha):
    assert isinstance(alpha, mne.SourceEstimate) and alpha.data.shape == (len(world.positions), 1)
    assert world.error(alpha) < 1e-6
    (region,) = [own for own in alpha.credible_regions() if own.probability > 0.5]
    assert cdist(region.positions, world.positions[world.at[:1]]).min() < 1e-6
    assert 0.6 < region.value / MOMENT**2 < 1.6
    labels, truth = alpha.label_time_course(world.labels), world.power(world()[1])
    # The quiet labels too: the square of a shrunken mean would be far too small there.
    np.testing.assert_allclose(np.log(labels.data[:, 0] / truth), 0, atol=np.log(2))
    (lower, upper), (inner, outer) = labels.credible_interval(), labels.credible_interval(0.5)
    assert (lower < inner).all() and (outer < upper).all()
    assert ((lower[:, 0] < truth) & (truth < upper[:, 0])).all()
    assert (labels.credible_interval(calibrated=False)[1] < upper).all()


def test_coherent_sources_are_both_found(world, model):
    regions = model.band_power(world((1, 1), coherent=True)[0], 8, 13).credible_regions()
    peaks = [region.peak_position for region in regions[:2]]
    assert cdist(world.positions[world.at[:2]], peaks).min(axis=1).max() < 0.015


def test_every_kind_of_data_gives_the_same_power(world, model, alpha):
    raw = world()[0]
    epochs = mne.make_fixed_length_epochs(raw, 2.0, preload=True).apply_baseline((None, None))
    narrow = raw.copy().filter(8, 13, l_trans_bandwidth=0.5, h_trans_bandwidth=0.5)
    expected = alpha.credible_regions()[0].value
    for inst in (epochs, mne.compute_raw_covariance(narrow), csd_fourier(epochs, 5, 20)):
        power = model.band_power(inst, 8, 13)
        assert world.error(power) < 1e-6
        assert power.credible_regions()[0].value == pytest.approx(expected, rel=0.3, abs=0)


def test_bad_spans_are_left_out(world, model, alpha):
    raw = world()[0]
    raw[:, 10 * SFREQ : 14 * SFREQ] = world((0, 30))[0].get_data(start=0, stop=4 * SFREQ)
    assert world.error(model.band_power(raw, 8, 13), 1) < 1e-6
    power = model.band_power(raw.set_annotations(mne.Annotations(10.1, 3.8, "BAD")), 8, 13)
    assert world.error(power) < 1e-6 and power.fit.n_segments == alpha.fit.n_segments - 2


def test_a_ratio_finds_the_source_that_changes(world, pair):
    ratio = pair.contrast("more", "less")
    assert ratio.fit.response_log_bf > 5 and world.error(ratio) < 0.02
    assert ratio.credible_interval()[0].data[ratio.data.argmax()] > 1
    truth = world.power(world((1.5, 1))[1]) / world.power(world((0.5, 1), 1)[1])
    lower, upper = (x[:, 0] for x in ratio.label_time_course(world.labels).credible_interval())
    assert ((lower < truth) & (truth < upper)).all() and lower[0] > 2 and upper[1:].max() < 2
    more, less = (pair[name].label_time_course(world.labels).data[0, 0] for name in pair)
    assert more / less == pytest.approx(truth[0], rel=0.4)


def test_equal_conditions_of_unequal_length_make_no_claim(world, model):
    ratio = model.band_power(world(seed=2)[0], 8, 13, baseline=(0, 12))
    lower, upper = ratio.credible_interval()
    assert ratio.fit.response_log_bf < 1 and (lower.data <= 1).all() and (upper.data >= 1).all()


def test_the_error_of_a_mean_predicts_new_means():
    rng, scales = np.random.default_rng(0), np.r_[8.0, np.ones(59)]
    blocks = [scales * rng.standard_normal((count, 60)) for count in (15, 30)]
    errors = errors_of_means(blocks, [np.ones(15), np.ones(30)], np.ones(60))
    for error, count in zip(errors, (15, 30), strict=True):
        ratios = error.diagonal() * count / scales**2
        assert 0.5 < ratios[0] < 2 and 0.8 < np.median(ratios) < 1.5


def test_neighbourhoods_equal_the_dense_sum(world, close):
    values = np.random.default_rng(0).random((2, 3, len(world.positions)))
    weights = np.maximum(1 - cdist(world.positions, world.positions) / 0.03, 0) ** 2
    close(pooled(values, world.positions, 0.03), values @ weights)


def test_files_and_parts_keep_the_uncertainty(world, alpha, pair, tmp_path, close):
    label = world.head.label(1e3 * PLACES[0], 30)
    for name, stc in (("power", alpha), ("ratio", pair.contrast("more", "less"))):
        stc.save(tmp_path / name)
        read = mne_reml.read_source_estimate(tmp_path / name)
        close(mne.read_source_estimate(tmp_path / f"{name}-stc.h5").data, stc.data)
        assert read.fit == stc.fit and read.source_table().equals(stc.source_table())
        close(
            read.in_label(label).credible_interval()[1].data,
            stc.credible_interval()[1].in_label(label).data,
            1e-6,
        )
    expected = alpha.extract_label_time_course(label, world.head.fwd["src"], mode="mean")
    close(alpha.label_time_course(label).data, expected, 1e-5)
    with pytest.raises(RuntimeError, match="no uncertainty"):
        (alpha * 2).credible_interval()


def test_a_covariance_of_the_same_activity_is_refused(world, alpha):
    raw, fwd = world()[0], world.head.fwd
    own = mne_reml.make_inverse_model(raw.info, fwd, noise_cov=mne.compute_raw_covariance(raw))
    with pytest.raises(ValueError, match="holds the very activity.*no noise_cov"):
        own.band_power(raw, 8, 13)
    hiss = 1e-7 * np.random.default_rng(0).standard_normal(raw.get_data().shape)
    room = mne.compute_raw_covariance(mne.io.RawArray(hiss, raw.info))
    power = mne_reml.make_inverse_model(raw.info, fwd, noise_cov=room).band_power(raw, 8, 13)
    assert power.data.sum() == pytest.approx(alpha.data.sum(), rel=0.3, abs=0)


def test_bad_requests_say_what_to_do(world, model):
    raw = world()[0]
    cov = mne.compute_raw_covariance(raw)
    for call, message in (
        (lambda: model.band_power(raw, 50, 60), "Widen the band"),
        (lambda: model.band_power(raw, 8, 13, tmin=5, baseline=(0, 12)), "overlap"),
        (lambda: model.band_power(cov, tmax=1), "no times"),
        (lambda: model.band_power({0: cov, 1: raw}, 8, 13).contrast(0, 1), "each side needs"),
        (lambda: model.band_power(mne.EvokedArray(raw.get_data(), raw.info)), "An average"),
        (lambda: mne_reml.apply_group([raw, raw], world.head.fwd), "pass fmin and fmax"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_label_spectra_hold_the_true_ones(world, model):
    raw, currents = world()
    spectra = model.label_psd(raw, world.labels, 4, 20, resolution=2)
    true, freqs = mne.time_frequency.psd_array_welch(currents, SFREQ, n_fft=SFREQ, n_overlap=32)
    at = np.abs(freqs - spectra.freqs[:, None]) < 1
    true = np.array([true[own].mean(axis=0) for own in world.labels.values()]) @ at.T / at.sum(1)
    lower, upper = spectra.credible_interval()
    assert ((lower < true) & (true < upper)).all() and 0.6 < np.median(spectra.data / true) < 1.6
    assert abs(spectra.freqs[spectra.to_mne().get_data("motor").argmax()] - 10) < 1.1
    line = viz.plot_psd(spectra, show=False).axes[0].lines[0]
    np.testing.assert_allclose(line.get_ydata(), 1e18 * spectra.data[0])


def test_a_time_frequency_map_shows_when_and_where(world, model):
    epochs = [
        mne.make_fixed_length_epochs(world(sizes, seed)[0], 1.0).get_data()
        for seed, sizes in enumerate(((1, 0), (2, 0)))
    ]
    epochs = mne.EpochsArray(np.concatenate(epochs, axis=2), world.info, tmin=-1)
    options = dict(freqs=[10, 20], n_cycles=5, decim=32)
    maps = model.label_tfr(epochs, world.labels, baseline=(None, -0.4), **options)
    lower, upper = maps.credible_interval()
    assert (
        np.argwhere(lower[:, :, 3] > 1).tolist() == [[0, 0]] and lower[0, 0, 3] < 4 < upper[0, 0, 3]
    )
    assert (lower[:, :, :2] <= 1).all() and (upper >= 1).all()
    assert maps.to_mne().times.tolist() == [-1, -0.5, 0, 0.5]
    dots = viz.plot_tfr(maps, show=False).axes[0].collections[1].get_offsets()
    assert [0.5, 10] in dots.tolist()
    # Without a baseline it is a density, as the spectrum of the same windows is.
    density = model.label_tfr(epochs, world.labels, **options).data[2, 1].mean()
    assert density == pytest.approx(
        model.label_psd(epochs, world.labels, 19, 21).data[2].mean(), rel=0.4, abs=0
    )


def test_label_courses_go_into_connectivity_with_their_leakage(world, model, close):
    connectivity = pytest.importorskip("mne_connectivity")
    raw, currents = world((1, 1))
    left = cdist(world.positions[world.at[2:]] - [0, 0.03, 0], world.positions)[0] < 0.025
    kernel = model.make_label_kernel(raw, world.labels | {"next": left}, 8, 13)
    raw.set_annotations(mne.Annotations(1, 0.5, "blink"))
    courses = kernel.apply_raw(raw)
    assert courses.annotations.onset.tolist() == [1]
    seen = courses.filter(8, 13, picks="all").get_data()
    true = mne.filter.filter_data(currents[world.at[0]], SFREQ, 8, 13)
    assert abs(stats.pearsonr(seen[0], true)[0]) > 0.9
    assert kernel.leakage[0, 0] > 0.8 > kernel.leakage[2, 2] and (kernel.leakage.sum(1) < 1.2).all()
    # All sources are independent, so whatever the courses share is leakage.
    assert abs(kernel.correlation[2, 3]) > 0.3
    close(kernel.correlation, np.corrcoef(seen), 0.2)
    trials = kernel.apply_epochs(mne.make_fixed_length_epochs(world((1, 1), coherent=True)[0], 2.0))
    options = dict(method="coh", fmin=9, fmax=11, faverage=True)
    result = connectivity.spectral_connectivity_epochs(trials, **options)
    assert result.names == kernel.names and result.get_data("dense")[1, 0, 0] > 0.8


def test_a_group_shares_a_ratio(world):
    subjects = [
        {"more": world((1.5, 0), seed, 16)[0], "less": world((0.7, 0), 9 + seed, 16)[0]}
        for seed in range(4)
    ]
    group = mne_reml.apply_group(subjects, world.head.fwd, fmin=8, fmax=13).contrast("more", "less")
    logs = np.log([own.data for own in group.subjects])
    np.testing.assert_allclose(np.log(group.mean.data), logs.mean(axis=0), atol=1e-3)
    assert world.error(group.mean) < 0.02 and group.mean.fit.response_log_bf > 2
    lower, upper = group.mean.label_time_course(world.labels).credible_interval()
    assert lower[0] > 1 and lower[2] < 1 < upper[2]
    # No narrower than Student's interval of the subjects' values.
    width = np.log(np.divide(*(x.data for x in group.mean.credible_interval()[::-1])))
    assert np.median(width / (2 * stats.t.ppf(0.975, 3) * stats.sem(logs))) > 1


def test_the_power_of_a_small_group_is_the_geometric_mean(world):
    raws = [world((size, 0), seconds=10)[0] for size in (1, 3)]
    group = mne_reml.apply_group(raws, world.head.fwd, fmin=8, fmax=13)
    first, second = (own.data[world.at[0]] for own in group.subjects)
    assert 0.3 < group.mean.data[world.at[0]] / np.sqrt(first * second) < 1.1


def test_a_rhythm_without_noise_is_found(world, model):
    wave = MOMENT * np.sin(20 * np.pi * np.arange(10 * SFREQ) / SFREQ)
    power = model.band_power(mne.io.RawArray(world.gain[:, world.at[:1]] * wave, world.info), 8, 13)
    assert world.error(power) < 1e-6
    assert power.credible_regions()[0].value == pytest.approx(MOMENT**2 / 2, rel=0.3, abs=0)


def test_a_report_lists_the_labels(world, alpha):
    report = mne.Report()
    viz.add_to_report(report, alpha, labels=world.labels)
    assert f"{alpha.label_time_course(world.labels).data[0, 0]:.3g}" in "".join(report.html)


def test_the_command_writes_a_ratio(world, tmp_path, capsys):
    names = [tmp_path / name for name in ("a_raw.fif", "b_raw.fif", "x-fwd.fif", "x.csv", "x.png")]
    world((1.5, 0))[0].save(names[0])
    world((0.5, 0), 1)[0].save(names[1])
    mne.write_forward_solution(names[2], world.head.fwd)
    words = f"power {names[0]} {names[2]} --over {names[1]} --band 8 13 -o {tmp_path / 'x'} -q"
    more = f"--table {names[3]} --picture {names[4]} --subjects-dir {world.head.subjects_dir}"
    assert main([*words.split(), *more.split()]) == 0
    assert "log Bayes factor" in capsys.readouterr().out and names[4].stat().st_size > 10_000
    assert world.error(mne_reml.read_source_estimate(tmp_path / "x")) < 0.02
    row = next(csv.DictReader(names[3].read_text().splitlines()))
    assert 1 < float(row["lower"]) < 9 < float(row["upper"])


@pytest.fixture(scope="module")
def recorded(real_data, fit_head):
    """The recordings of S001, their model and head, and an atlas's vertices by name."""
    raws = {
        name: mne.io.read_raw(real_data / "eegbci" / f"S001_{name}_raw.fif", preload=True)
        for name in ("rest_closed", "rest_open", "fists")
    }
    head = fit_head(raws["fists"].info, "ico3")
    model = mne_reml.make_inverse_model(
        raws["fists"].info, head.fwd, [Focal(max_sources=5, n_draws=400)]
    )
    atlas = mne.read_labels_from_annot("warped", subjects_dir=real_data / "subjects")
    return raws, model, head, {label.name: label.vertices for label in atlas}


@pytest.mark.parametrize("window", [(0, 30), (30, 60)])
def test_real_alpha_rises_at_the_back_when_the_eyes_close(recorded, window):
    raws, model, _, atlas = recorded
    both = {name: raws[f"rest_{name}"] for name in ("closed", "open")}
    ratio = model.band_power(both, 8, 13, tmin=window[0], tmax=window[1]).contrast(*both)
    peak = ratio.data.argmax()
    hemi, vertex = "lh" if peak < len(ratio.lh_vertno) else "rh", np.hstack(ratio.vertices)[peak]
    back = "lateraloccipital", "cuneus", "lingual", "pericalcarine", "superiorparietal"
    assert any(vertex in atlas[f"{name}-{hemi}"] for name in back)
    assert ratio.credible_interval()[0].data[peak] > 1


@pytest.mark.parametrize("band", [(8, 13), (13, 30)])
def test_real_mu_and_beta_fall_at_the_left_central_sulcus(recorded, band):
    raws, model, head, atlas = recorded
    epochs = mne.Epochs(raws["fists"], tmin=0.5, tmax=4, baseline=None, preload=True)
    both = {name: epochs[name] for name in ("right", "rest")}
    ratio, left = model.band_power(both, *band).contrast(*both), head.fwd["src"][0]
    front, behind = (left["rr"][atlas[f"{side}central-lh"]] for side in ("pre", "post"))
    sulcus, peak = front[cdist(front, behind).min(axis=1) < 0.004], ratio.data.argmin()
    assert peak < len(ratio.lh_vertno)
    assert cdist(left["rr"][ratio.lh_vertno[[peak]]], sulcus).min() < 0.025
    assert ratio.credible_interval()[1].data[peak] < 1 and ratio.fit.response_log_bf > 3
