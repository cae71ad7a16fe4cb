"""Several conditions under one prior, and their contrasts."""

import mne
import numpy as np
import pytest
from coverage_checks import FACTORS, assert_coverage, held

import mne_reml

LEFT, RIGHT = (-45, -20, 45), (45, -20, 45)


@pytest.fixture(scope="module")
def model(eeg):
    return mne_reml.make_inverse_model(eeg.info, eeg.fwd, noise_cov=eeg.noise_cov, calibration=None)


@pytest.fixture(scope="module")
def pair(eeg, respond):
    return respond(eeg, [LEFT, RIGHT], seed=1), respond(eeg, [LEFT], seed=2)


def test_a_contrast_finds_what_differs_and_nothing_else(eeg, model, pair):
    (both, truth), (left, shared) = pair
    conditions = model.apply_conditions({"both": both, "left": left})
    assert list(conditions) == ["both", "left"] and "both" in conditions and "x" not in conditions
    contrast = conditions.contrast("both", "left")
    expected = conditions["both"].data - conditions["left"].data
    np.testing.assert_allclose(contrast.data, expected, atol=1e-9 * np.abs(expected).max())
    assert len(contrast.credible_regions()) >= 2

    # Each source shows in its own label; only the right one differs.
    labels = [eeg.label(LEFT, 25), eeg.label(RIGHT, 25)]
    peaks = np.abs(shared).max(axis=0).argmax(), np.abs(truth - shared).max(axis=0).argmax()
    own, differing = (stc.label_time_course(labels) for stc in (conditions["both"], contrast))
    assert abs(differing.data[0, peaks[0]]) < 0.2 * abs(own.data[0, peaks[0]])
    assert differing.data[1, peaks[1]] == pytest.approx(own.data[1, peaks[1]], rel=0.2)
    lower, upper = differing.credible_interval()
    assert np.mean((lower[0] <= 0) & (0 <= upper[0])) > 0.85


def test_a_contrast_has_the_sensor_fit_and_nave_of_combine_evoked(eeg, model, respond):
    first, second = respond(eeg, nave=3)[0], respond(eeg, [RIGHT], nave=2, seed=1)[0]
    fit = model.apply_conditions({"a": first, "b": second}).contrast({"a": 2, "b": -1}).fit
    combined = mne.combine_evoked([first, second], [2, -1]).apply_proj()
    assert fit.nave == pytest.approx(combined.nave) == fit.residual().nave
    total = fit.predicted().data + fit.residual().data
    np.testing.assert_allclose(total, combined.data, atol=1e-8 * np.abs(total).max())


def test_one_condition_is_apply(model, pair):
    evoked = pair[0][0]
    alone, stc = model.apply_conditions({"a": evoked})["a"], model.apply(evoked)
    np.testing.assert_array_equal(alone.data, stc.data)
    np.testing.assert_array_equal(alone.variance, stc.variance)


def held_by_a_contrast(eeg, naves, stationary=True):
    """Draw currents from the prior: steady ones, or by default ones in a part of the epoch."""
    rng = np.random.default_rng(0)
    gain = mne.convert_forward_solution(eeg.fwd, force_fixed=True)["sol"]["data"]
    truths = 2e-10 * rng.standard_normal((2, gain.shape[1], 100))
    if not stationary:
        truths *= 3 * np.exp(-0.5 * ((np.arange(100) - 60) / 12) ** 2)
    noises = np.linalg.cholesky(eeg.noise_cov.data) @ rng.standard_normal((2, len(gain), 100))
    evokeds = [
        mne.EvokedArray(gain @ truth + noise / nave**0.5, eeg.info, comment=name, nave=nave)
        for name, truth, noise, nave in zip("ab", truths, noises, naves, strict=True)
    ]
    options = dict(noise_cov=eeg.noise_cov, loose=0, depth=None, calibration=None)
    model = mne_reml.make_inverse_model(
        eeg.info, eeg.fwd, "identity", stationary=stationary, **options
    )
    stc = model.apply_conditions(evokeds).contrast("a", "b")
    active = np.s_[:, :] if stationary else np.s_[:, 45:75]
    bounds = [bound.data[active] for bound in stc.credible_interval(0.9)]
    return held(bounds, stc.data[active], (truths[0] - truths[1])[active])


TOO_WIDE = pytest.mark.xfail(
    raises=AssertionError,
    strict=True,
    reason="unequal averages get about twice the width they need",
)


@pytest.mark.parametrize("naves", [(40, 40), pytest.param((200, 20), marks=TOO_WIDE)])
def test_raw_contrast_intervals_cover_when_the_model_is_true(eeg, naves):
    assert_coverage([held_by_a_contrast(eeg, naves)], 0.9, 0.03)


def test_raw_contrast_intervals_cover_a_passing_response(eeg, falls_short):
    falls_short("part of a faint, distributed response is taken for ongoing activity")
    assert_coverage([held_by_a_contrast(eeg, (40, 40), stationary=False)], 0.9, 0.05)


@pytest.mark.parametrize("stationary", [True, False])
def test_raw_contrast_intervals_of_unequal_averages_are_not_too_narrow(eeg, stationary):
    assert 0.87 < held_by_a_contrast(eeg, (200, 20), stationary)[FACTORS.index(1)].mean() < 1


def test_the_noise_of_a_small_average_is_not_taken_for_sources(eeg, model, respond):
    evokeds = {str(i): respond(eeg, nave=400, seed=i)[0] for i in range(3)}
    evokeds["rare"] = respond(eeg, [], nave=4, seed=3)[0]
    conditions = model.apply_conditions(evokeds)
    assert sum(region.probability > 0.5 for region in conditions["rare"].credible_regions()) == 1
    assert conditions["rare"].variance.sum() > conditions["0"].variance.sum()


def test_changing_one_estimate_changes_no_other(model, pair):
    conditions = model.apply_conditions({"a": pair[0][0], "b": pair[1][0]})
    before = conditions["a"].data.copy()
    conditions["a"].crop(0, 0.1).data[:] = 0
    np.testing.assert_array_equal(conditions["a"].data, before)


def test_unlike_conditions_and_bad_contrasts_are_refused(model, pair):
    first, second = pair[0][0], pair[1][0]
    for evokeds, message in [
        ([first, second], "Pass a dict"),
        ({"a": first, "b": second.copy().crop(0)}, "Crop and resample"),
        ({"a": first, "b": second.copy().shift_time(0.05)}, "Crop and resample"),
        ({"a": first, "b": second.copy().apply_baseline()}, "apply_baseline"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.apply_conditions(evokeds)
    with pytest.raises(TypeError, match="dict or a list"):
        model.apply_conditions(first)
    conditions = model.apply_conditions({"a": first, "b": second})
    with pytest.raises(KeyError, match="'c'.*'a', 'b'"):
        conditions.contrast("a", "c")
    for arguments in [("a",), ("a", "a"), ({"a": 0},), ({"a": np.nan},), ({"a": 1}, "b")]:
        with pytest.raises(ValueError, match="weights"):
            conditions.contrast(*arguments)
