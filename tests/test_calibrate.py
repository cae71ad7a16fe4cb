"""Calibration on request, and on joblib's backends."""

import warnings
from functools import partial

import joblib
import mne
import numpy as np
import pytest
from coverage_checks import FACTORS, assert_coverage, held

import mne_reml
from mne_reml.calibration.fitting import _SUPPORTS, _frequencies
from mne_reml.calibration.running import run_calibration
from mne_reml.calibration.tally import PROMINENCES, Z_EDGES, Tally, Truth
from mne_reml.inverse.automatic_calibration import N_SIMULATIONS
from mne_reml.priors import Focal
from mne_reml.simulation import Distributed, Patches, Simulator


@pytest.fixture(scope="module")
def head(make_head):
    return make_head("biosemi32", "ico2")


def make_model(head, priors="identity", **options):
    return mne_reml.make_inverse_model(
        head.info, head.fwd, priors, noise_cov=head.noise_cov, **options
    )


def make_simulator(head, sources=None, **options):
    options = dict(noise=head.noise_cov, snr=(0, 10), tmin=-0.05, tmax=0.1) | options
    return Simulator(head.info, head.fwd, sources, **options)


def assert_same(first, second):
    np.testing.assert_allclose(first.maps.intervals, second.maps.intervals, rtol=1e-6)
    np.testing.assert_allclose(first.maps.regions, second.maps.regions, rtol=1e-6)


def test_with_a_response_it_is_the_automatic_calibration(head, monkeypatch):
    for kind in N_SIMULATIONS:
        monkeypatch.setitem(N_SIMULATIONS, kind, 12)
    evoked, model = make_simulator(head)(0).evoked, make_model(head)
    assert_same(mne_reml.calibrate(model, evoked), model.apply(evoked).calibration)
    one, other = (
        mne_reml.calibrate(model, evoked, n_simulations=10, random_state=seed) for seed in (1, 2)
    )
    assert one.description["n_simulations"] == 10
    assert not np.allclose(one.maps.intervals, other.maps.intervals)


def test_a_users_simulator_mends_coverage_on_new_data(head, tmp_path):
    simulator = make_simulator(head, Distributed(), tmin=0)

    def three_times_the_truth(rng):  # as if the forward's gain were a third of what it should be
        evoked, truth, _ = simulator(rng)
        return evoked, truth * 3

    calibration = mne_reml.calibrate(make_model(head), three_times_the_truth, n_simulations=40)
    assert calibration.description["simulator"] == "three_times_the_truth"
    calibration.save(tmp_path / "own-cal.h5")
    model = make_model(head, calibration=tmp_path / "own-cal.h5")
    covered = {True: [], False: []}
    for seed in range(1000, 1015):
        evoked, truth = three_times_the_truth(seed)
        stc = model.apply(evoked)
        for calibrated, cases in covered.items():
            bounds = [bound.data for bound in stc.credible_interval(0.8, calibrated=calibrated)]
            cases.append(held(bounds, stc.data, truth.data))
    assert np.hstack(covered[False])[FACTORS.index(1)].mean() < 0.5
    assert_coverage(covered[True], 0.8, 0.03)


def test_coverage_on_new_data_is_nominal_in_a_window(head):
    simulator = make_simulator(head, Distributed(n_active=100))
    calibration = mne_reml.calibrate(make_model(head), simulator, tmin=0.005, n_simulations=60)
    model, covered = make_model(head, calibration=calibration), []
    for seed in range(1000, 1030):
        evoked, truth, _ = simulator(seed)
        stc = model.apply(evoked, tmin=0.005)
        bounds = [bound.data for bound in stc.credible_interval(0.9)]
        covered.append(held(bounds, stc.data, truth.crop(0.005).data))
    assert_coverage(covered, 0.9, 0.02)


def test_one_pooled_map_mends_the_pooled_coverage_and_not_the_peaks(head):
    simulator = make_simulator(head, Patches(1, radius=0.003), tmin=0)
    by_prominence, pooled = (
        mne_reml.calibrate(make_model(head), simulator, n_simulations=40, pooled=pooled).coverage
        for pooled in (False, True)
    )
    assert pooled["vertices"].aad_after < 0.03 < pooled["vertices"].aad_before
    assert pooled["vertices, prominent"].aad_after > 0.25
    assert by_prominence["vertices, prominent"].aad_after < 0.1
    with pytest.raises(ValueError, match="needs a simulator"):
        mne_reml.calibrate(make_model(head), simulator(0).evoked, pooled=True)


def test_a_vector_or_partial_truth_means_the_same(head):
    scalar, vector = (make_simulator(head, pick_ori=ori) for ori in ("normal", "vector"))

    def only_the_active(rng):
        evoked, truth, _ = scalar(rng)
        active = truth.data.any(axis=1)
        vertices = [v[a] for v, a in zip(truth.vertices, np.split(active, 2), strict=True)]
        return evoked, mne.SourceEstimate(truth.data[active], vertices, truth.tmin, truth.tstep)

    expected, *others = (
        mne_reml.calibrate(make_model(head), simulator, n_simulations=10)
        for simulator in (scalar, vector, only_the_active)
    )
    for other in others:
        assert_same(other, expected)


@pytest.fixture(scope="module")
def focal(head):
    """A focal model, a simulator, and their calibration in one process."""
    model = make_model(head, [Focal(n_chains=2, n_draws=32)])
    simulator = make_simulator(head, Patches(2))
    return model, simulator, mne_reml.calibrate(model, simulator, n_simulations=10)


def test_centres_calibrate_regions(focal):
    assert focal[2].coverage["regions"].n_simulations >= 8
    assert focal[2].coverage["regions"].after[-1] > 0.6


def test_any_number_of_workers_gives_one_result(focal):
    model, simulator, expected = focal
    assert_same(mne_reml.calibrate(model, simulator, n_simulations=10, n_jobs=2), expected)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda sim, rng: sim(rng).evoked, "must return"),
        (lambda sim, rng: (sim(rng).evoked, np.zeros((324, 31))), "must return"),
        (lambda sim, rng: sim(0), "same response for two seeds"),
        (lambda sim, rng: sim(np.random.default_rng()), "two responses for one seed"),
        (lambda sim, rng: (sim(rng).evoked, sim(0).truth.crop(0)), "must be the same"),
        (lambda sim, rng: (sim(rng).evoked, sim(0).truth * 1e9), "in A·m"),
        (lambda sim, rng: (sim(rng).evoked, sim(0).truth * np.nan), "finite"),
        (lambda sim, rng: (*sim(rng)[:2], [[-45, -20, 45]]), "in metres"),
        (lambda sim, rng: (sim(rng).evoked.drop_channels("Cz"), sim(0).truth), "needs 'Cz'"),
        (
            lambda sim, rng: (sim(rng).evoked, sim(0).truth.expand([np.arange(200)] * 2)),
            "vertices that the model lacks",
        ),
    ],
)
def test_a_faulty_simulator_is_named(head, fault, message):
    simulator = make_simulator(head)
    with pytest.raises((TypeError, ValueError), match=message):
        mne_reml.calibrate(make_model(head), lambda rng: fault(simulator, rng))


def test_a_calibration_of_another_model_is_refused(head, make_head, small_calibration, tmp_path):
    small_calibration.save(path := tmp_path / "a-cal.h5")
    for other, priors, options, cause in [
        (make_head("biosemi64", "ico2"), None, {}, "other sensors"),
        (make_head("biosemi32", 20.0), None, {}, "another source space"),
        (head, "identity", {}, "other priors: Focal . Identity, not Identity"),
        (head, None, dict(stationary=True), "stationary=False"),
    ]:
        with pytest.raises(ValueError, match=cause):
            make_model(other, priors, calibration=path, **options)
    info = head.info.copy()
    info["bads"] = ["Cz", "Pz"]
    assert mne_reml.make_inverse_model(info, head.fwd, calibration=path).rank == 29


def test_coverage_that_falls_short_runs_more_and_then_warns(head):
    model, simulator, calls = make_model(head), make_simulator(head, Distributed(), tmin=0), []

    def trial(rng, quantiles):  # every other truth is beyond the reach of any interval
        calls.append(quantiles)
        evoked, truth, _ = simulator(rng)
        recording = model._workspace.read(evoked, None, None)
        truth = Truth(truth.data * 1e9 ** (len(calls) % 2), np.zeros(0, int))
        return model._calibrator.trials.score(recording, truth, rng)

    with pytest.warns(RuntimeWarning, match="covered too seldom"):
        calibration = model._calibrator.run(trial, 10, 0, None, {}, n_rounds=2)
    assert calibration.description["n_simulations"] == len(calls) == 20


def test_probabilities_follow_how_often_sources_exist():
    rng = np.random.default_rng(0)
    supports = rng.uniform(0, 2, 20_000)
    exists = rng.random(len(supports)) < 0.4 * supports
    np.testing.assert_allclose(_frequencies(np.c_[supports, exists]), 0.4 * _SUPPORTS, atol=0.08)
    # Few cases can fall with the support, and the map must not.
    few = np.array([[0.3, 1]] * 12 + [[0.6, 0]] * 12)
    assert (np.diff(_frequencies(few)) >= 0).all() and 0.3 < _frequencies(few)[2] < 0.6


def test_trials_lend_their_own_noise(head, respond):
    evoked, rng = respond(head, snr=25e3, nave=40e6)[0], np.random.default_rng(0)  # no noise
    root = np.linalg.cholesky(head.noise_cov.data)
    trials = evoked.data + root @ rng.standard_normal((40, *evoked.data.shape))
    epochs = mne.EpochsArray(trials, head.info, tmin=evoked.tmin)
    model = mne_reml.make_inverse_model(head.info, head.fwd)
    recording = model._workspace.read(epochs, None, None)
    observation, noise = recording.negated(rng)
    # The response is gone, and what is left is as loud as the noise of the average.
    assert 0.7 < np.var(noise.whitener @ observation.samples) < 1.4
    assert np.var(recording.noise.whitener @ recording.observation.samples) > 2
    calibration = mne_reml.calibrate(model, epochs, n_simulations=15)
    assert calibration.description["noise"] == "trials"
    assert calibration.coverage["labels, prominent"].after[-1] > 0.8


def test_bad_arguments_are_named(head):
    simulator = make_simulator(head)
    with pytest.raises(TypeError, match="make_inverse_model"):
        mne_reml.calibrate(head.fwd, simulator)
    with pytest.raises(TypeError, match="got Simulation"):
        mne_reml.calibrate(make_model(head), simulator(0))
    with pytest.raises(ValueError, match="from 10 to"):
        mne_reml.calibrate(make_model(head), simulator, n_simulations=3)
    with pytest.raises(ValueError, match="must be a vector estimate"):
        mne_reml.calibrate(make_model(head, pick_ori="vector"), simulator)


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes on the loopback interface."""
    distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
    options = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with distributed.LocalCluster(**options) as local, distributed.Client(local) as client:
        yield client


def on_dask(client, work):
    """Return what the work gives under joblib's Dask backend, and check that workers did it."""

    def tasks_run():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = tasks_run()
    # Raised in Dask's event loop, a warning would leave joblib waiting for ever.
    with warnings.catch_warnings(record=True) as caught, joblib.parallel_config(backend="dask"):
        warnings.simplefilter("always", UserWarning)
        result = work()
    assert not [warning for warning in caught if "large graph" in str(warning.message)]
    assert tasks_run() > before
    return result


def test_calibrations_on_dask(focal, cluster):
    model, simulator, expected = focal
    own = partial(mne_reml.calibrate, model, simulator, n_simulations=10)
    automatic = partial(mne_reml.calibrate, model, simulator(0).evoked, n_simulations=10)
    assert_same(on_dask(cluster, partial(own, n_jobs=2)), expected)
    assert_same(on_dask(cluster, partial(automatic, n_jobs=2)), automatic())


def test_a_comparison_on_any_workers(head, focal, cluster):
    model, simulator, _ = focal
    models = [model.priors, ["identity"], ["identity", "beamformer"]]
    compare = partial(
        mne_reml.compare_priors, simulator(0).evoked, head.fwd, models, noise_cov=head.noise_cov
    )
    expected = compare().log_evidence
    for table in (compare(n_jobs=2), on_dask(cluster, partial(compare, n_jobs=2))):
        assert table.log_evidence == pytest.approx(expected, abs=1e-4)


def test_many_subjects_on_dask(head, focal, cluster):
    model, simulator, calibration = focal
    options = dict(priors=model.priors, noise_cov=head.noise_cov, calibration=calibration)
    jobs = [
        joblib.delayed(mne_reml.apply_inverse)(simulator(seed).evoked, head.fwd, **options)
        for seed in range(3)
    ]
    remote, local = on_dask(cluster, lambda: joblib.Parallel(2)(jobs)), joblib.Parallel(1)(jobs)
    for pair in [*zip(remote, local, strict=True), map(mne_reml.group_mean, (remote, local))]:
        first, second = (stc.credible_interval()[1].data for stc in pair)
        np.testing.assert_allclose(first, second, rtol=1e-6, atol=1e-15)


def test_a_group_on_dask(small, respond, cluster, close):
    evokeds = [respond(small, seed=seed)[0] for seed in range(3)]
    fit = partial(mne_reml.apply_group, evokeds, small.fwd, small.noise_cov)
    close(on_dask(cluster, partial(fit, n_jobs=2)).mean.data, fit().mean.data, 1e-6)


def test_a_source_is_scored_by_maps_that_never_saw_it(small_calibration, tmp_path):
    def trial(rng, quantiles):
        """Find 20 sure sources, which are all false in the first simulation only."""
        values, found = np.ones((3, 2, 3, len(PROMINENCES), len(Z_EDGES))), np.ones((20, 2))
        found[:, 1] = quantiles[0] > 0.1
        return Tally(10.0, values, values, *np.ones((2, 3, len(Z_EDGES))), found)

    calibration = run_calibration(trial, 10, 0, 1, {}, small_calibration.maps.parcels, pooled=True)
    calibration.save(tmp_path / "a-cal.h5")
    sources = mne_reml.read_calibration(tmp_path / "a-cal.h5").reliability
    assert sources.exists.tolist() == [False] * 20 + [True] * 180 and (sources.before == 1).all()
    by_simulation = sources.after[::20]
    assert by_simulation[[0, 5]] == pytest.approx(1)
    assert np.delete(by_simulation, [0, 5]) == pytest.approx(1 - 20 / 160, abs=0.02)
