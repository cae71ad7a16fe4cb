"""The default priors, as a user meets them, against simulated truth."""

import mne
import numpy as np
import pytest
from coverage_checks import FACTORS, assert_coverage, held
from numpy.testing import assert_array_equal
from scipy import special
from scipy.spatial.distance import cdist

import mne_reml
from mne_reml.priors import Focal
from mne_reml.simulation import ForwardError, Patches, Simulator

POINTS = [(-45, -20, 45), (40, -70, 15), (35, 30, 35)]


def make(head, priors=None, **options):
    options = {"noise_cov": head.noise_cov, "calibration": None} | options
    return mne_reml.make_inverse_model(head.info, head.fwd, priors, **options)


def likely(stc, level=0.95):
    return [region for region in stc.credible_regions(level) if region.probability > 0.9]


def background_share(stc):
    """The background's share of the signal's power."""
    background = stc.fit.shares["identity"] + stc.fit.shares["diffuse"]
    return background / (background + stc.fit.shares["focal"])


@pytest.mark.parametrize("loose", [0, 0.2, 1])
@pytest.mark.parametrize("count", [1, 3])
def test_sources_are_counted_found_and_measured(eeg, respond, count, loose):
    evoked, currents = respond(eeg, POINTS[:count])
    stc = make(eeg, loose=loose).apply(evoked)
    active, regions = np.flatnonzero(currents.any(axis=1)), likely(stc)
    assert stc.fit.converged and stc.fit.n_sources.argmax() == count == len(regions)
    assert background_share(stc) < 0.1 and stc.data.all() and stc.variance.all()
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
    assert sum(stc.fit.response_log_bf > 5 for stc in fits) <= 1
    assert all(stc.data.all() and stc.variance.all() for stc in fits)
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
        assert stc.fit.shares["identity"] + stc.fit.shares["diffuse"] > 0.5 and not likely(stc)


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


@pytest.fixture(scope="module")
def without_a_covariance(eeg, respond):
    model = make(eeg, noise_cov=None)
    responses = (respond(eeg, n_times=120, seed=seed) for seed in range(10))
    return [(model.apply(evoked), currents) for evoked, currents in responses]


def test_a_source_is_found_without_a_covariance(eeg, without_a_covariance, peak_error):
    for stc, currents in without_a_covariance:
        assert peak_error(stc, currents, eeg.fwd) < 12 and background_share(stc) < 0.1


def test_ongoing_activity_is_no_source_without_a_covariance(without_a_covariance, falls_short):
    falls_short("noise that is learned on one average leaves faint false sources")
    assert sum(len(likely(stc)) - 1 for stc, _ in without_a_covariance) <= 1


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


def test_saving_changes_an_estimate_no_more_than_a_seed_does(meg, respond, tmp_path):
    model, reseeded, changes = make(meg), make(meg, random_state=1), []
    for seed in range(4):
        evoked = respond(meg, POINTS[:2], seed=seed)[0]
        evoked.save(tmp_path / f"{seed}-ave.fif")
        saved, expected = (
            mne.read_evokeds(tmp_path / f"{seed}-ave.fif", 0),
            model.apply(evoked).data,
        )
        others = model.apply(saved).data, reseeded.apply(evoked).data
        changes.append([np.abs(x - expected).max() / np.abs(expected).max() for x in others])
    by_saving, by_seed = np.max(changes, axis=0)
    assert by_saving < min(2 * by_seed, 0.05)


def test_chains_that_are_too_short_to_agree_say_so(eeg, respond):
    model = make(eeg, [Focal(n_chains=8, n_draws=8)])
    with pytest.warns(RuntimeWarning, match="chains disagree"):
        fits = [model.apply(respond(eeg, POINTS, snr=4, seed=i)[0]).fit for i in range(3)]
    assert not all(fit.converged for fit in fits)


@pytest.mark.filterwarnings("ignore:The chains disagree")
def test_more_sources_than_allowed_warn_and_displace_no_other(meg, respond):
    points = [*POINTS, (-35, -65, 20), (-30, 30, 35), (50, -15, 35)]
    evoked, currents = respond(meg, points, snr=40, n_times=120)
    with pytest.warns(RuntimeWarning, match="more sources than max_sources"):
        stc = make(meg, [Focal(max_sources=3), "identity"]).apply(evoked)
    found = [region.peak[1] + 642 * region.peak[0] for region in likely(stc)]
    positions = meg.fwd["source_rr"]
    assert len(found) == 3
    assert cdist(positions[found], positions[currents.any(axis=1)]).min(axis=1).max() < 0.015


@pytest.mark.filterwarnings("ignore:The chains disagree")
@pytest.mark.filterwarnings("ignore:The sources leave")
def test_the_field_error_is_learned(eeg, respond):
    model, errors = make(eeg), []
    for size in (0.03, 0.2):
        evoked = respond(eeg, snr=200)[0]
        field = evoked.data - respond(eeg, [])[0].data
        field -= field.mean(axis=0)
        evoked.data += field * size * np.random.default_rng(0).standard_normal((64, 1))
        stc = model.apply(evoked)
        assert len(likely(stc)) == 1
        errors.append(stc.fit.field_error)
    assert errors == pytest.approx([0.03, 0.2], rel=0.5)


def test_a_response_that_no_source_makes_is_a_poor_fit(meg, respond):
    evoked = respond(meg, snr=60)[0]
    label = meg.label((40, 30, 35), 10)
    with pytest.warns(RuntimeWarning, match="of the response unexplained"):
        assert make(meg, [label]).apply(evoked).fit.unexplained > 0.5


def test_a_cluster_test_meets_no_nan(small, respond):
    model = make(small)
    data = np.array([model.apply(respond(small, seed=seed)[0]).data for seed in range(3)])
    assert np.isfinite(mne.stats.ttest_1samp_no_p(data)).all()


@pytest.fixture(scope="module")
def calibrated_fits(eeg):
    """Automatically calibrated estimates, each with its truth and its true centres."""
    model = make(eeg, calibration="auto", forward_error=ForwardError())
    options = dict(noise=eeg.noise_cov, nave=100, forward_error=ForwardError())
    sources = Patches((1, 2), amplitude=(3e-8, 1e-7))
    simulator = Simulator(eeg.info, eeg.fwd, sources, pick_ori="vector", **options)
    fits = []
    for evoked, vectors, centres in map(simulator, range(120)):
        truth = vectors.project("normal", eeg.fwd["src"])[0]
        truth.net_moment = vectors.data.sum(axis=0)
        fits.append((model.apply(evoked), truth, centres))
    return fits, simulator.positions


def held_at_peaks(fits, level, calibrated=True):
    for stc, truth, _ in fits:
        rows = np.argsort(-np.abs(stc.data).max(axis=1))[:2]
        # One-vertex labels have the vertices' intervals, and cost far less than all of those.
        own = stc.label_time_course({row: np.arange(len(stc.data)) == row for row in rows}, "mean")
        at = [0, 1], np.abs(own.data).argmax(axis=1)
        bounds = [bound[at] for bound in own.credible_interval(level, calibrated=calibrated)]
        yield held(bounds, own.data[at], truth.data[rows][at])


# At 95% no feasible number of cases tells right from too wide, so the power lies in lower levels.
# Each tolerance is about 2.5 standard errors of 120 cases.
@pytest.mark.parametrize("level, tolerance", [(0.5, 0.11), (0.8, 0.09)])
def test_automatic_intervals_cover_at_the_peaks(calibrated_fits, level, tolerance):
    assert_coverage([*held_at_peaks(calibrated_fits[0], level)], level, tolerance)


@pytest.mark.parametrize("level, tolerance", [(0.5, 0.11), (0.8, 0.09)])
def test_automatic_bands_cover_a_label_around_the_peak(eeg, calibrated_fits, level, tolerance):
    (fits, positions), cases = calibrated_fits, []
    for stc, truth, _ in fits:
        label = eeg.label(1e3 * positions[np.abs(stc.data).max(axis=1).argmax()], 20)
        course = stc.label_time_course(label)
        true = truth.extract_label_time_course(label, eeg.fwd["src"], "mean_flip")
        at = 0, np.abs(course.data).argmax()
        bounds = [bound[at] for bound in course.credible_interval(level)]
        cases.append(held(bounds, course.data[at], true[at]))
    assert_coverage(cases, level, tolerance)


def test_a_sources_moment_and_latency_are_covered(calibrated_fits):
    moments, latencies = [], []
    for stc, truth, centres in calibrated_fits[0]:
        if len(centres) > 1:
            continue
        region = stc.credible_regions()[0]
        true, at = region.orientation @ truth.net_moment, np.abs(region.time_course).argmax()
        bounds = [bound[at] for bound in region.credible_interval(0.8)]
        moments.append(held(bounds, region.time_course[at], true[at]))
        _, early, late = region.peak_latency(0.9)
        latencies.append((early <= truth.times[np.abs(true).argmax()] <= late, late - early))
    assert_coverage(moments, 0.8, 0.13)
    assert np.mean(latencies, axis=0)[0] > 0.85 and np.median(latencies, axis=0)[1] < 0.03


def held_by_regions(fits, positions, level):
    """A region's width is its z: that of the level, scaled, stands in for a scaled interval."""
    levels = special.erf(np.multiply(FACTORS, special.erfinv(level)))
    for stc, _, centres in fits:
        true = positions[cdist(centres, positions).argmin(axis=1)]
        yield [
            [cdist(region.positions, true).min() < 1e-6 for region in likely(stc, scaled)]
            for scaled in levels
        ]


def test_automatic_regions_cover_the_centres(calibrated_fits):
    half, actual, _ = np.hstack([*held_by_regions(*calibrated_fits, 0.8)]).mean(axis=1)
    assert half < 0.8 - 0.09 < actual


def test_automatic_regions_are_no_larger_than_they_need_be(calibrated_fits, falls_short):
    falls_short("one map serves all sources, and is cautious for one or two strong ones")
    assert_coverage([*held_by_regions(*calibrated_fits, 0.8)], 0.8, 0.09)
    assert np.hstack([*held_by_regions(*calibrated_fits, 0.95)])[FACTORS.index(1)].mean() < 0.99


def test_automatic_calibration_covers_where_a_reader_looks(calibrated_fits):
    fits, positions = calibrated_fits
    raw, vertex, region = (
        np.hstack([*cases])[FACTORS.index(1)].mean()
        for cases in (
            held_at_peaks(fits, 0.95, calibrated=False),
            held_at_peaks(fits, 0.95),
            held_by_regions(fits, positions, 0.95),
        )
    )
    assert raw < 0.88 and 0.9 < min(vertex, region) and vertex < 0.99
    stc = fits[59][0]
    assert stc.calibration.description["sources"] == "focal"
    bounds = [[bound.data for bound in stc.credible_interval(x)] for x in (0.1, 0.5, 0.95, 0.999)]
    assert (np.diff(bounds, axis=0) * np.reshape([-1, 1], (2, 1, 1)) >= 0).all()
    sizes = [stc.credible_regions(level)[0].size for level in (0.1, 0.5, 0.95, 0.999)]
    assert sizes == sorted(sizes) and sizes[0] < sizes[-1]


def test_eight_channels_claim_no_more_than_they_can(eeg, respond):
    names, wrong = ["Fz", "C3", "Cz", "C4", "Pz", "PO7", "Oz", "PO8"], 0
    model = mne_reml.make_inverse_model(
        respond(eeg)[0].pick(names).info, eeg.fwd, noise_cov=eeg.noise_cov, calibration=None
    )
    for seed, point in enumerate(POINTS * 3):
        evoked, currents = respond(eeg, [point], snr=100, seed=seed)
        stc, true = model.apply(evoked.pick(names)), np.flatnonzero(currents.any(axis=1))
        assert stc.fit.response_log_bf > 5
        held = (np.r_[r.vertices[0], r.vertices[1] + 642] for r in likely(stc))
        wrong += sum(true not in region for region in held)
    assert wrong <= 1
