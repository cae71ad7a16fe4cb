"""Comparing priors: the evidence against dense formulas and known truths, and the tables."""

import mne
import numpy as np
import pytest
from dense import PLAIN, maximum_likelihood
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import mne_reml
from mne_reml.engine.evidence import Score, fold_masks
from mne_reml.engine.folds import fit_folds
from mne_reml.engine.stationary import StationaryModel
from mne_reml.priors import Focal, Location, Prior, Smoothness

LEFT, RIGHT = (-45, -20, 45), (45, -20, 45)


@pytest.fixture(scope="module")
def head(small):
    return small


@pytest.fixture(scope="module")
def evoked(head, respond):
    return respond(head, [LEFT])[0]


@pytest.fixture(scope="module")
def left(head):
    return head.label(LEFT, 25, "left")


@pytest.fixture(scope="module")
def right(head):
    return head.label(RIGHT, 25, "right")


@pytest.fixture(scope="module", params=[True, False], ids=["stationary", "default"])
def stationary(request):
    return request.param


@pytest.fixture(scope="module")
def compare(head, evoked):
    def compare(models, response=evoked, **options):
        options = PLAIN | {"noise_cov": head.noise_cov} | options
        return mne_reml.compare_priors(response, head.fwd, models, **options)

    return compare


@pytest.fixture(scope="module")
def models_of_sides(left, right):
    return {"alone": "identity", "left": ["identity", left], "right": ["identity", right]}


@pytest.fixture(scope="module")
def sides(head, models_of_sides):
    return mne_reml.make_model_set(head.info, head.fwd, models_of_sides, noise_cov=head.noise_cov)


def table_of(criterion="evidence", **scores):
    scores = {name: Score(*np.r_[given, 0][:2], True) for name, given in scores.items()}
    return mne_reml.Comparison(scores, {}, criterion, (0.0, 0.1))


def test_the_likelihood_is_the_dense_maximum(compare, dense, evoked):
    mask = np.linalg.norm(1e3 * dense.positions - LEFT, axis=1) < 30
    table = compare(["identity", Location(mask)], criterion="likelihood", stationary=True)
    covariances = {"identity": np.eye(324), "location": np.diag(1.0 * mask)}
    assert table.names == ["identity", "location", "identity + location"]
    for name, value in table.log_evidence.items():
        components = dense.components(covariances[part] for part in name.split(" + "))
        expected = maximum_likelihood([(dense.whiten(evoked), components)])
        assert value == pytest.approx(expected, abs=0.02)


def test_a_valid_label_wins_and_a_useless_one_costs(
    head, evoked, models_of_sides, stationary, falls_short
):
    options = dict(noise_cov=head.noise_cov, stationary=stationary)
    sides = mne_reml.make_model_set(head.info, head.fwd, models_of_sides, **options)
    fair, plain = (sides.compare(evoked, criterion=c) for c in ("evidence", "likelihood"))
    assert fair.best == "left" and fair.strength("alone", "left") == "very strong"
    assert abs(fair.log_bayes_factor("right", "alone")) < 3
    if not stationary:
        falls_short("the windows' fit leaves the evidence uncertain by a few nats")
    assert fair.log_bayes_factor("right", "alone") < -0.5
    assert plain.log_bayes_factor("right", "alone") == pytest.approx(0, abs=0.02)


def test_some_models_of_a_set_score_as_in_the_whole(sides, evoked):
    whole, part = sides.compare(evoked), sides.compare(evoked, names=["right", "alone"])
    assert part.log_evidence == {name: whole.log_evidence[name] for name in ("right", "alone")}
    with pytest.raises(ValueError, match="names must list some of"):
        sides.compare(evoked, names=["middle"])


def test_cleaning_reaches_the_forward(compare, head, evoked):
    def clean(response):
        response.data[:] -= np.outer(artefact, artefact @ response.data)
        return response

    artefact = np.r_[1, -1, np.zeros(30)] / np.sqrt(2)
    cleaned, options = clean(evoked.copy()), dict(noise_cov=head.noise_cov, cleaning=clean)
    expected = mne_reml.apply_inverse(cleaned, head.fwd, "identity", **PLAIN, **options)
    assert expected.fit.rank == 30
    assert compare(["identity"], cleaned, **options).estimate().fit.rank == 30


def test_a_table_agrees_with_separate_inverses(head, evoked, left, stationary):
    models = {
        "plain": ["smoothness", left],
        "derived": ["identity", "beamformer"],
        "focal": [Focal(n_chains=2, n_draws=32), "identity"],
    }
    options = dict(noise_cov=head.noise_cov, tmin=0, calibration=None, stationary=stationary)
    response = evoked.copy()
    table = mne_reml.compare_priors(response, head.fwd, models, **options)
    response.data[:] = 0  # estimates are made later, but of the data as they were
    for name, priors in models.items():
        stc = mne_reml.apply_inverse(evoked, head.fwd, priors, **options)
        assert_allclose(table.estimate(name).data, stc.data, atol=1e-9 * np.abs(stc.data).max())
        assert table.estimate(name).fit.weights == pytest.approx(stc.fit.weights, rel=1e-6, abs=0)
        errors = table.estimate(name).fit.weight_errors
        assert errors == pytest.approx(stc.fit.weight_errors, rel=1e-6, abs=0)
        assert table.log_evidence[name] == pytest.approx(stc.fit.log_evidence, abs=1e-4)
        assert (table.log_evidence_error[name] > 0) == (name == "focal")
    assert table.best == "focal"


@pytest.fixture(scope="module")
def identity_draws(head, dense):
    """Responses to independent currents everywhere, about as strong as the noise."""
    colorer, draws = np.linalg.pinv(dense.whitener), []
    for rng in np.random.default_rng(0).spawn(10):
        field = dense.gain @ rng.standard_normal((324, 40))
        white = field / field.std() + rng.standard_normal(field.shape)
        draws.append(mne.EvokedArray(colorer @ white, head.info))
    return draws


@pytest.mark.parametrize("name", ["prelocalization", "beamformer"])
def test_a_prior_derived_from_the_data_has_no_advantage(head, identity_draws, name, stationary):
    models = {"alone": "identity", "derived": ["identity", name]}
    options = PLAIN | dict(noise_cov=head.noise_cov, stationary=stationary)
    models = mne_reml.make_model_set(head.info, head.fwd, models, **options)
    fair, plain = (
        np.array(
            [
                models.compare(evoked, criterion=criterion).log_bayes_factor("derived", "alone")
                for evoked in identity_draws[:count]
            ]
        )
        for criterion, count in (("evidence", 10), ("likelihood", 3))
    )
    assert np.mean(fair > 3) <= 0.1 and np.median(fair) < 0
    assert np.median(plain) > 1


def test_a_derived_prior_still_wins_when_it_is_right(compare, stationary):
    models = mne_reml.every_subset(["prelocalization"], keep=["identity"])
    table = compare(models, stationary=stationary)
    assert table.log_bayes_factor("identity + prelocalization", "identity") > 10


def test_cross_fitting_itself_neither_gains_nor_costs(compare, right, stationary):
    class IgnoresTheData(Location):
        uses_data = True

    everywhere = np.ones(324)
    table = compare(
        {
            "plain": [Location(everywhere)],
            "crossed": [IgnoresTheData(everywhere)],
            "plain, right": [Location(everywhere), right],
            "crossed, right": [IgnoresTheData(everywhere), right],
        },
        stationary=stationary,
    )
    assert table.log_bayes_factor("crossed", "plain") == pytest.approx(0, abs=0.02)
    assert table.log_bayes_factor("crossed, right", "plain, right") == pytest.approx(0, abs=0.02)


def test_a_derived_prior_adds_little_to_a_focal_one(compare, stationary, falls_short):
    if not stationary:
        falls_short("in a fold, a derived prior makes up for a patch that is slightly misplaced")
    models = mne_reml.every_subset(["beamformer"], keep=[Focal(n_chains=2, n_draws=32)])
    table = compare(models, stationary=stationary)
    assert abs(table.log_bayes_factor("focal + beamformer", "focal")) < 10


def test_folds_share_weights_as_in_a_dense_maximum():
    rng, folds = np.random.default_rng(0), []
    for n_samples, size in ((15, 1.0), (40, 3.0)):
        factor = size * rng.standard_normal((8, 2))
        samples = factor @ rng.standard_normal((2, n_samples)) + rng.normal(size=(8, n_samples))
        components = {"noise": np.eye(8), "own": factor @ factor.T}
        folds.append((StationaryModel(None, noise=components, scales=("noise",)), samples))
    fit = fit_folds(folds, 1.0)
    expected = maximum_likelihood([(samples, [*fold.noise.values()]) for fold, samples in folds])
    assert fit.converged and fit.log_likelihood == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("n_samples", [2, 3, 11, 12, 100])
def test_every_sample_is_scored_once_by_a_prior_that_has_not_seen_it(n_samples):
    masks = fold_masks(n_samples)
    assert_array_equal(sum(scored for scored, _ in masks), 1)
    assert all(source.any() and not (scored & source).any() for scored, source in masks)


@pytest.mark.parametrize("n_times", [1, 2, 30])
def test_short_and_noiseless_data_are_scored(compare, head, dense, n_times, stationary):
    field = np.linalg.pinv(dense.whitener) @ dense.gain[:, [40]] * np.full(n_times, 1e-8)
    response = mne.EvokedArray(field, head.info)
    table = compare(["identity", "beamformer"], response, stationary=stationary)
    assert np.isfinite(list(table.log_evidence.values())).all()


def test_decimating_oversampled_data_keeps_the_bayes_factor(head, sides, respond):
    evoked = respond(head, [LEFT], n_times=600, snr=8)[0]
    evoked.data = signal.sosfiltfilt(signal.butter(8, 12, fs=200, output="sos"), evoked.data)
    fewer = evoked.copy().decimate(4, verbose="error")
    full, decimated = (sides.compare(e).log_bayes_factor("left", "alone") for e in (evoked, fewer))
    assert full > 10 and decimated == pytest.approx(full, rel=0.25)


def test_the_average_has_the_mixtures_mean_and_variance(compare):
    table = compare({"a": Smoothness(0.008), "b": Smoothness(0.0081)})
    chances = np.array(list(table.probabilities.values()))
    assert chances.min() > 0.05
    stcs, average = [table.estimate(name) for name in table.names], table.average()
    mean = np.tensordot(chances, [stc.data for stc in stcs], 1)
    within = np.tensordot(chances, [stc.variance for stc in stcs], 1)
    between = np.tensordot(chances, [(stc.data - mean) ** 2 for stc in stcs], 1)
    assert_allclose(average.data, mean, atol=1e-9 * np.abs(mean).max())
    assert_allclose(average.variance - within, between, atol=1e-3 * between.max())


def test_models_share_what_a_prior_builds(compare):
    class Counted(Prior):
        calls = 0

        def covariance(self, context):
            self.calls += 1
            return np.linspace(1, 2, len(context.space))

    counted = Counted()
    table = compare([counted, "identity", "smoothness"])
    table.average()
    assert len(table.names) == 7 and counted.calls == 1


def test_sets_of_models(compare, left):
    subsets = mne_reml.every_subset(["smoothness", left], keep=["identity"])
    assert list(subsets) == [
        "identity",
        "identity + smoothness",
        "identity + left",
        "identity + smoothness + left",
    ]
    assert compare([["identity"], ["identity", left]]).names == ["identity", "identity + left"]
    table = compare(mne_reml.leave_one_out(["smoothness", left], keep=["identity"]))
    assert table.names == ["all", "without smoothness", "without left"]
    assert table.best == "without smoothness"
    assert table.log_bayes_factor("all", "without left") > 10


def test_windows_follow_a_source_from_left_to_right(head, respond, left, right):
    evoked = respond(head, [LEFT], n_times=90)[0]
    later = respond(head, [RIGHT], n_times=90, seed=1)[0]
    evoked = mne.EvokedArray(
        np.hstack([evoked.data, later.data[:, 30:]]), head.info, evoked.tmin, nave=evoked.nave
    )
    models = {"left": [left], "right": [right], "both": [left, right]}
    windows = mne_reml.compare_windows(evoked, head.fwd, models, 0.3, noise_cov=head.noise_cov)
    assert_allclose(windows.windows, [[0, 0.295], [0.3, 0.595]], atol=1e-9)
    assert_array_equal(np.sign(windows.log_bayes_factor("left", "right")), [1, -1])
    weights = windows.weights("both")
    assert weights["left"][0] > 30 * weights["left"][1]
    assert weights["right"][1] > 30 * weights["right"][0]
    assert "300 to 595 ms" in repr(windows) and "300 to 595 ms" in windows._repr_html_()
    pytest.importorskip("pandas")
    assert windows.to_data_frame().groupby("tmin")["probability"].sum().tolist() == pytest.approx(
        [1, 1]
    )


def test_a_group_of_tables(head, sides, respond):
    places = [LEFT] * 7 + [RIGHT]
    tables = [sides.compare(respond(head, [at], seed=i)[0]) for i, at in enumerate(places)]
    group = mne_reml.compare_group(tables)
    assert group.names == ("alone", "left", "right")
    assert_allclose(group.expected_frequencies, np.array([1, 8, 2]) / 11, atol=1e-3)
    assert f"{group.protected_exceedance[1]:.3f}" in repr(group).splitlines()[3]
    shuffled = mne_reml.compare_group([table_of(a=9, b=0), table_of(b=0, a=9)])
    assert (shuffled.attributions[:, 0] > 0.99).all()
    for other in (table_of(a=0, c=0), table_of("likelihood", a=0, b=0)):
        with pytest.raises(ValueError, match="Table 1 has"):
            mne_reml.compare_group([table_of(a=0, b=0), other])


@pytest.mark.parametrize(
    ("factor", "wording"),
    [(2.9, "barely worth a mention"), (3.1, "positive"), (21, "strong"), (151, "very strong")],
)
def test_kass_and_rafterys_wording(factor, wording):
    table = table_of(a=-1e6, b=-1e6 + np.log(factor))
    assert table.bayes_factor("b", "a") == pytest.approx(factor)
    assert table.probabilities["b"] == pytest.approx(factor / (1 + factor))
    assert table.strength("a", "b") == table.strength("b", "a") == wording


def test_the_table_in_text_html_and_pandas():
    table = table_of(**{"a<b": 0.0, "focal": (2000.0, 1.5), "near": (1998.0, 1.0)})
    assert table.bayes_factor("focal", "a<b") == np.inf
    assert repr(table).splitlines()[1:] == [
        "  model  log evidence   log BF  probability  evidence against",
        "  focal  2000.0 ± 1.5      0.0        0.881  (best)",
        "  near   1998.0 ± 1.0     -2.0        0.119  within sampling error",
        "  a<b             0.0  -2000.0        0.000  very strong",
    ]
    assert "a&lt;b" in table._repr_html_()
    with pytest.raises(KeyError, match="no model 'b'"):
        table.estimate("b")
    pytest.importorskip("pandas")
    expected = {"focal": 0, "near": -2, "a<b": -2000}
    assert table.to_data_frame()["log_bayes_factor"].to_dict() == expected


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ({}, {}, "models is empty"),
        ("identity", {}, "must be a dict"),
        ({1: "identity"}, {}, "must be strings"),
        ({"a": []}, {}, "priors is empty"),
        (["identity"] * 11, {}, "2,047 subsets"),
        (["identity"], {"criterion": "bic"}, "criterion must be"),
    ],
)
def test_bad_models_are_named(compare, models, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compare(models, **options)


@pytest.mark.parametrize("windows", [50, 0, np.nan, [0.0, 0.1], [], [(0.0, 0.1), (0.2,)]])
def test_bad_windows_are_named(sides, evoked, windows):
    with pytest.raises(ValueError, match="window"):
        sides.compare_windows(evoked, windows)
