"""Draws, simultaneous bands and what is derived from them, as a user meets them."""

from dataclasses import replace

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import mne_reml
from mne_reml.core.reml.components import SourceCovariance

LEFT, RIGHT = (-45, -20, 45), (45, -20, 45)
KINDS = [
    "default",
    "vector",
    "identity",
    "stationary",
    "stationary focal",
    "scaled and cropped",
    "time average",
    "contrast",
    "model average",
    "group",
    "volume",
]


def sides(head):
    positions = 1e3 * mne.transforms.apply_trans(
        mne.transforms.invert_transform(head.fwd["mri_head_t"]), head.fwd["source_rr"]
    )
    points = {"left": LEFT, "right": RIGHT}
    return {name: np.linalg.norm(positions - at, axis=1) < 35 for name, at in points.items()}


@pytest.fixture(scope="module")
def estimate(small, volume, respond, stand_in):
    def model(head=small, priors=None, **options):
        options |= dict(noise_cov=head.noise_cov, calibration=stand_in(head))
        return mne_reml.make_inverse_model(head.info, head.fwd, priors, **options)

    def average():
        options = dict(noise_cov=small.noise_cov, calibration=stand_in(small))
        models = {"a": [mne_reml.priors.Focal()], "b": [mne_reml.priors.Focal(max_sources=3)]}
        return mne_reml.compare_priors(evoked, small.fwd, models, **options).average()

    evoked, other = respond(small)[0], respond(small, snr=12, seed=1)[0]
    return {
        "default": lambda: model().apply(evoked),
        "vector": lambda: model(pick_ori="vector").apply(evoked),
        "identity": lambda: model(priors=["identity", "smoothness"]).apply(evoked),
        "stationary": lambda: model(priors="smoothness", stationary=True).apply(evoked),
        "stationary focal": lambda: model(stationary=True).apply(evoked),
        "scaled and cropped": lambda: -2 * model().apply(evoked).crop(0.03, 0.12) + 1e-9,
        "time average": lambda: model().apply(evoked).time_average(0.05, 0.09),
        "contrast": lambda: model().apply_conditions({"a": evoked, "b": other}).contrast("a", "b"),
        "model average": average,
        "group": lambda: mne_reml.group_mean(
            [model(priors="identity").apply(respond(small, seed=seed)[0]) for seed in range(4)]
        ),
        "volume": lambda: model(volume).apply(respond(volume)[0]),
    }


@pytest.fixture(scope="module")
def stc(estimate):
    return estimate["default"]()


def assert_agree(draws, interval, tolerance=0.045):
    """Each tail holds its share of the draws, at every value; a bound at the mean may hold less."""
    for level in (0.8, 0.95):
        lower, upper = interval(level)
        tails = np.array([np.mean(draws < lower, axis=0), np.mean(draws > upper, axis=0)])
        assert tails.max() < (1 - level) / 2 + tolerance
        assert np.median(tails) == pytest.approx((1 - level) / 2, rel=0.3)


@pytest.mark.parametrize("kind", KINDS)
def test_label_draws_and_bands_agree(small, volume, estimate, kind):
    courses = estimate[kind]().label_time_course(sides(volume if kind == "volume" else small))
    draws = courses.draws(2000, random_state=1)
    assert draws.shape == (2000, *courses.data.shape)
    assert_agree(draws, courses.credible_interval)
    lower, upper = courses.credible_interval(0.8, simultaneous=True)
    inside = ((lower <= draws) & (draws <= upper)).reshape(2000, -1).all(axis=1)
    assert 0.76 < inside.mean() < 0.97


@pytest.mark.parametrize("kind", ["identity", "stationary"])
def test_raw_draws_of_all_locations_have_the_models_mean_and_variance(estimate, kind, monkeypatch):
    monkeypatch.setattr("mne_reml.core.posterior.background._MOST_DENSE_ROWS", 10)
    stc = estimate[kind]().crop(0.05, 0.08)
    errors = np.array([draw.data - stc.data for draw in stc.draws(300, calibrated=False)])
    errors /= np.sqrt(stc.variance)
    assert np.abs(errors.mean(axis=0)).max() < 5 / np.sqrt(300)
    assert errors.std() == pytest.approx(1, abs=0.02)
    # What the sensors saw errs far less than the prior does.
    seen = {"all": np.abs(stc.data).max(axis=1) > 0.5 * np.abs(stc.data).max()}
    courses = stc.label_time_course(seen, mode="mean")
    means = (errors * np.sqrt(stc.variance))[:, seen["all"]].mean(axis=1)
    assert np.mean(means**2 / courses.variance) == pytest.approx(1, abs=0.2)


def test_draws_of_an_estimate_are_plain_and_agree_with_its_intervals(stc):
    part = stc.copy().crop(0.06, 0.08)
    draws = list(part.draws(600))
    assert type(draws[0]) is mne.SourceEstimate and draws[0].subject == stc.subject
    assert_allclose(draws[0].times, part.times)
    values = np.array([draw.data for draw in draws])
    assert_agree(values, lambda x: [bound.data for bound in part.credible_interval(x)], 0.07)


def test_the_seed_alone_decides_the_draws(small, stc):
    courses = stc.label_time_course(sides(small))
    assert_array_equal(courses.draws(5), courses.draws(5))
    assert (courses.draws(5) != courses.draws(5, random_state=1)).all()


def test_one_gain_scales_a_whole_draw(stc):
    region = stc.credible_regions()[0]
    peak = np.abs(region.time_course).argmax()
    ratios = np.log(region.draws()[:, [peak - 2, peak + 2]] / region.time_course[peak])
    assert np.corrcoef(ratios.T)[0, 1] > 0.9 and ratios.std(axis=0).min() > 0.25
    assert np.log(region.draws(calibrated=False)[:, peak] / region.time_course[peak]).std() < 0.2


def test_a_source_gets_a_whole_sentence(small, respond, stc):
    true, region = respond(small)[1].max(axis=0), stc.credible_regions()[0]
    assert_agree(region.draws(2000), region.credible_interval)
    latency, size, extent = region.peak_latency(), region.peak_amplitude(), region.extent_interval()
    assert latency.lower <= stc.times[true.argmax()] <= latency.upper < latency.lower + 0.021
    assert true.max() / 4 < size.lower < true.max() < size.upper < 4 * true.max()
    assert 0 <= extent.lower < 0.004 < extent.upper < 0.02
    assert region.peak_latency(tmax=0.04).upper == pytest.approx(0.04)
    assert region.peak_amplitude(mode="neg").lower > -true.max() / 2
    (span,) = region.spans().itertuples()
    assert span.tmin < stc.times[true.argmax()] < span.tmax and span.sign == 1
    assert true[(span.tmin <= stc.times) & (stc.times <= span.tmax)].min() > 0.01 * true.max()


def test_rms_and_laterality_need_no_sign(small, respond, stc):
    masks, currents = sides(small), respond(small)[1]
    courses, window = stc.label_time_course(masks), dict(tmin=0.05, tmax=0.09)
    true = np.sqrt(np.mean(currents[masks["left"]][:, 30:39] ** 2))
    rms, index = courses.rms(**window), courses.laterality("left", "right", **window)
    assert rms.upper[1] < true / 4 < rms.estimate[0] and rms.lower[0] < true < rms.upper[0]
    assert 0.5 < index.lower < index.estimate < index.upper <= 1
    assert courses.laterality("right", ["left"], **window).upper < -0.5
    with pytest.raises(ValueError, match="Name labels among"):
        courses.laterality("left", "middle")


def test_any_function_gets_an_interval(small, stc):
    courses = stc.label_time_course(sides(small))
    result = courses.interval_of(lambda x: x[:, 34], 0.8, n_draws=2000)
    lower, upper = (bound[:, 34] for bound in courses.credible_interval(0.8))
    assert_allclose([result.lower, result.upper], [lower, upper], atol=0.15 * np.max(upper - lower))


def test_equal_conditions_make_no_claim_and_unequal_ones_do(small, respond, stand_in):
    options = dict(noise_cov=small.noise_cov, calibration=stand_in(small))
    model, label = mne_reml.make_inverse_model(small.info, small.fwd, **options), sides(small)

    def spans(seed, snr):
        pair = {"a": respond(small, seed=seed)[0], "b": respond(small, snr=snr, seed=99 + seed)[0]}
        contrast = model.apply_conditions(pair).contrast("a", "b")
        return contrast.label_time_course(label).spans(), contrast.credible_regions()[0].spans()

    counts = [[len(table) > 0 for table in spans(seed, 25.0)] for seed in range(12)]
    assert np.sum(counts, axis=0).max() <= 2
    assert list(spans(0, 5.0)[1].sign) == [1]


def test_a_saved_estimate_gives_the_same_draws_and_claims(small, stc, tmp_path):
    stc.save(tmp_path / "a")
    pair = stc, mne_reml.read_source_estimate(tmp_path / "a-stc.h5")
    for read in (
        lambda x: x.label_time_course(sides(small)).draws(20),
        lambda x: next(x.draws(1)).data,
        lambda x: x.credible_regions()[0].credible_interval(simultaneous=True),
        lambda x: [region.probability for region in x.credible_regions()],
    ):
        assert_allclose(*map(read, pair), rtol=1e-5, atol=1e-15)


@pytest.mark.parametrize("n_draws", [0, 2.5, 10**7])
def test_a_faulty_number_of_draws_is_refused_at_once(stc, n_draws):
    with pytest.raises(ValueError, match="draws"):
        stc.draws(n_draws)


def test_a_matrix_prior_is_drawn_with_its_correlations():
    steps = np.subtract.outer(*[np.arange(30)] * 2)
    matrix = np.maximum(1 - np.abs(steps) / 6, 0) * np.outer(*[np.arange(30)] * 2)
    draws = SourceCovariance(sparse.csr_array(matrix)).draw(20_000, np.random.default_rng(0))
    assert not draws[0].any()
    sd = np.outer(*[np.arange(1, 30)] * 2)
    assert_allclose(np.cov(draws[1:]) / sd, matrix[1:, 1:] / sd, atol=special.ndtri(0.9999) / 90)


@pytest.fixture(scope="module")
def with_empty(small, stc):
    masks = sides(small) | {"empty": np.zeros(len(stc.data), bool)}
    return stc.label_time_course(masks, allow_empty=True)


def test_an_empty_label_has_no_latency_and_is_no_side(with_empty):
    assert np.isnan(with_empty.peak_latency()).tolist() == [[False, False, True]] * 3
    with pytest.raises(ValueError, match="one side hold none"):
        with_empty.laterality("left", "empty")
    with pytest.raises(ValueError, match="Both sides name 'left'"):
        with_empty.laterality("left", ["left", "right"])


def test_a_window_that_misses_a_lone_sample_is_refused(small, stc):
    courses = stc.time_average(0.05, 0.09).label_time_course(sides(small))
    assert_array_equal(courses.peak_amplitude(tmin=0.07, tmax=0.07), courses.peak_amplitude())
    with pytest.raises(ValueError, match="is empty"):
        courses.peak_amplitude(tmin=0.15, tmax=0.19)


def test_a_level_gets_the_draws_that_it_needs(with_empty, stc):
    for ask in (with_empty.rms, lambda level: with_empty.interval_of(np.sum, level, n_draws=400)):
        with pytest.raises(ValueError, match="n_draws of 1,999 or more"):
            ask(0.999)
    region = stc.copy().crop(0.07, 0.07).credible_regions()[0]
    assert region.peak_amplitude(0.9999).upper > np.abs(region.draws(1000)).max()


def test_a_table_without_spans_has_the_types_of_any_other(stc):
    full, none = (x.credible_regions()[0].spans() for x in (stc, stc.copy().crop(tmax=-0.05)))
    assert len(full) and not len(none) and none.dtypes.equals(full.dtypes)


def test_rescaling_the_courses_in_place_changes_no_claim(stc):
    region = stc.credible_regions()[0]
    size, spans = region.peak_amplitude(), region.spans()
    region.time_course[:] *= 1e9
    assert region.peak_amplitude() == size and region.spans().equals(spans)


def test_the_probability_map_fades_with_the_chance_of_a_response(stc):
    uncertainty, space = stc._required_state()
    sources = [replace(x, probability=0.1 * x.probability) for x in uncertainty.sources]
    doubtful = stc.copy()._attach((replace(uncertainty, sources=sources), space))
    assert stc.probability_map().data.max() > 0.9
    assert_allclose(doubtful.probability_map().data, 0.1 * stc.probability_map().data)
