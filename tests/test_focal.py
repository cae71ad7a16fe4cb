"""The default priors, as a user meets them, against simulated truth."""

import mne
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mne_reml
from mne_reml.priors import Focal
from mne_reml.simulation import ForwardError, Patches, Simulator

POINTS = [(-45, -20, 45), (40, -70, 15), (35, 30, 35)]


def make(head, priors=None, **options):
    options = {"noise_cov": head.noise_cov, "calibration": None} | options
    return mne_reml.make_inverse_model(head.info, head.fwd, priors, **options)


def likely(stc):
    return [region for region in stc.credible_regions() if region.probability > 0.9]


@pytest.mark.parametrize("loose", [0, 0.2, 1])
@pytest.mark.parametrize("count", [1, 3])
def test_sources_are_counted_found_and_measured(eeg, respond, count, loose):
    evoked, currents = respond(eeg, POINTS[:count])
    stc = make(eeg, loose=loose).apply(evoked)
    active, regions = np.flatnonzero(currents.any(axis=1)), likely(stc)
    assert stc.fit.converged and stc.fit.n_sources.argmax() == count == len(regions)
    assert stc.fit.weights["identity"] == 0
    found = [region.peak[1] + 642 * region.peak[0] for region in regions]
    gaps = np.linalg.norm(eeg.fwd["source_rr"][found, None] - eeg.fwd["source_rr"][active], axis=2)
    assert gaps.min(axis=0).max() < 0.012
    for region, nearest in zip(regions, active[gaps.argmin(axis=1)], strict=True):
        assert np.abs(region.time_course).max() == pytest.approx(currents[nearest].max(), rel=0.3)
    assert (stc.probability_map().data[active] > 0.3).all()


def test_noise_alone_raises_no_alarm(eeg, respond):
    model = make(eeg)
    fits = [model.apply(respond(eeg, [], seed=seed)[0]) for seed in range(40)]
    assert sum(bool(likely(stc)) for stc in fits) <= 1
    assert sum(stc.fit.weights["identity"] > 0 for stc in fits) <= 1
    assert np.mean([stc.fit.n_sources[0] for stc in fits]) > 0.7


def test_distributed_activity_goes_to_the_background(eeg, respond):
    evoked, rng = respond(eeg, [])[0], np.random.default_rng(0)
    gain = mne.convert_forward_solution(eeg.fwd, force_fixed=True)["sol"]["data"]
    evoked.data[:, 21:] += gain @ (2e-9 * rng.standard_normal((gain.shape[1], 39)))
    stc = make(eeg).apply(evoked, tmin=0.005)
    assert stc.fit.shares["identity"] > 0.7 and not likely(stc)


@pytest.mark.parametrize("n_patterns", [1, 5])
def test_a_brief_distributed_response_is_not_cut_into_patches(eeg, respond, n_patterns):
    gain = mne.convert_forward_solution(eeg.fwd, force_fixed=True)["sol"]["data"]
    model = make(eeg)
    for seed in range(3):
        evoked, rng = respond(eeg, [], seed=seed)[0], np.random.default_rng(seed)
        courses = np.exp(-0.5 * ((np.arange(60) - 35 - 3 * np.c_[:n_patterns]) / 2) ** 2)
        evoked.data += gain @ (4e-9 * rng.standard_normal((gain.shape[1], n_patterns))) @ courses
        stc = model.apply(evoked)
        assert stc.fit.shares["identity"] > 0.5 and not likely(stc)


@pytest.mark.parametrize("spacing", ["ico3", 15.0])
def test_a_very_strong_source_with_a_wrong_forward_stays_whole(make_head, spacing):
    head = make_head("biosemi64", spacing)
    options = dict(noise=head.noise_cov, nave=100, forward_error=ForwardError())
    simulator, model = (
        Simulator(head.info, head.fwd, Patches(amplitude=1e-5), **options),
        make(head),
    )
    assert [len(likely(model.apply(simulator(seed)[0]))) for seed in range(8)] == [1] * 8


@pytest.mark.parametrize("tmin, tmax", [(0.0, 0.145), (0.07, 0.07)])
def test_short_windows(eeg, respond, peak_error, tmin, tmax):
    evoked, currents = respond(eeg)
    stc = make(eeg).apply(evoked, tmin=tmin, tmax=tmax)
    assert len(stc.times) in (30, 1) and len(likely(stc)) == 1
    assert peak_error(stc, currents, eeg.fwd) < 12


def test_ongoing_activity_is_no_source_without_a_covariance(eeg, respond, peak_error):
    model, extra = make(eeg, noise_cov=None), 0
    for seed in range(10):
        evoked, currents = respond(eeg, n_times=120, seed=seed)
        stc = model.apply(evoked)
        assert peak_error(stc, currents, eeg.fwd) < 12 and stc.fit.weights["identity"] == 0
        extra += len(likely(stc)) - 1
    assert extra <= 3  # a baseline of 40 samples cannot rule out every one


def test_a_right_hint_helps_and_a_wrong_one_costs_little(eeg, respond):
    hints = {"right": eeg.label(POINTS[0], 15), "wrong": eeg.label(POINTS[1], 15)}
    models = {"none": [Focal()]} | {name: [Focal(prefer=hint)] for name, hint in hints.items()}
    evoked = respond(eeg, snr=6)[0]
    table = mne_reml.compare_priors(evoked, eeg.fwd, models, noise_cov=eeg.noise_cov)
    assert table.log_bayes_factor("right", "none") > 2
    assert -1.5 < table.log_bayes_factor("wrong", "none") < 0.3
    trust = {name: sum(table.estimate(name).fit.hint_trust.values()) for name in hints}
    assert trust["wrong"] < 0.5 < trust["right"]


def test_the_seed_alone_decides_the_draws(eeg, respond):
    evoked = respond(eeg, POINTS, snr=8)[0]
    first, again, other = (make(eeg, random_state=seed).apply(evoked).data for seed in (0, 0, 1))
    assert_array_equal(first, again)
    assert (first != other).any() and np.corrcoef(first.ravel(), other.ravel())[0, 1] > 0.9


def test_single_precision_data_take_the_same_path(meg, respond, close):
    model = make(meg)
    for seed in range(8):
        evoked = respond(meg, POINTS[:2], seed=seed)[0]
        expected = model.apply(evoked).data
        evoked.data = evoked.data.astype(np.float32).astype(float)
        close(model.apply(evoked).data, expected, 1e-5)


def test_chains_that_are_too_short_to_agree_say_so(eeg, respond):
    model = make(eeg, [Focal(n_chains=8, n_draws=8)])
    assert not all(
        model.apply(respond(eeg, POINTS, snr=4, seed=i)[0]).fit.converged for i in range(3)
    )


def test_automatic_calibration_covers_where_a_reader_looks(eeg):
    model, held = make(eeg, calibration="auto"), {"vertex": [], "raw": [], "region": []}
    options = dict(noise=eeg.noise_cov, nave=100, forward_error=ForwardError())
    simulator = Simulator(eeg.info, eeg.fwd, Patches((1, 2), amplitude=(3e-8, 1e-7)), **options)
    positions = mne.transforms.apply_trans(
        mne.transforms.invert_transform(eeg.fwd["mri_head_t"]), eeg.fwd["source_rr"]
    )
    for seed in range(60):
        evoked, truth, centres = simulator(seed)
        stc = model.apply(evoked)
        rows = np.argsort(-np.abs(stc.data).max(axis=1))[:2]
        at = rows, np.abs(stc.data[rows]).argmax(axis=1)
        for name in ("vertex", "raw"):
            lower, upper = stc.credible_interval(0.95, calibrated=name == "vertex")
            held[name].extend(
                (lower.data[at] <= truth.data[at]) & (truth.data[at] <= upper.data[at])
            )
        true = positions[np.linalg.norm(positions - centres[:, None], axis=2).argmin(axis=1)]
        for region in likely(stc):
            held["region"].append(
                np.linalg.norm(region.positions - true[:, None], axis=2).min() < 1e-6
            )
    assert np.mean(held["raw"]) < 0.88 < min(np.mean(held["vertex"]), np.mean(held["region"]))
    assert stc.calibration.description["sources"] == "focal"
    bounds = [[bound.data for bound in stc.credible_interval(x)] for x in (0.1, 0.5, 0.95, 0.999)]
    assert (np.diff(bounds, axis=0) * np.reshape([-1, 1], (2, 1, 1)) >= 0).all()
    sizes = [stc.credible_regions(level)[0].size for level in (0.1, 0.5, 0.95, 0.999)]
    assert sizes == sorted(sizes) and sizes[0] < sizes[-1]
