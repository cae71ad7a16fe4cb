"""Groups against simulated truth, regression formulas and null distributions."""

import gc
import pickle

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist

import mne_reml
from mne_reml.core.posterior.population import Places, effect_log_bf, find_centres
from mne_reml.engine.workspace import Workspace
from mne_reml.simulation import ForwardError, GroupSimulator, Patches, Simulator

CENTRE, ELSEWHERE = np.array([[-42.2, -22.4, 39.2], [40, -70, 15]]) / 1e3
OPTIONS = dict(nave=100, tmin=-0.05, tmax=0.15, forward_error=ForwardError())
WAVE = np.hanning(30)


def peak_error(stc, subject, positions):
    return 1e3 * cdist([positions[np.sum(stc.data**2, axis=1).argmax()]], subject.centres).min()


@pytest.fixture(scope="module")
def study(eeg, stand_in):
    """Nine subjects with a faint source near one place, and a last with a clear one elsewhere."""
    options = dict(noise=eeg.noise_cov, **OPTIONS)
    simulator = GroupSimulator(
        eeg.info, eeg.fwd, CENTRE, 9, prevalence=1, amplitude=8e-9, waveforms=WAVE, **options
    )
    odd = Patches(at=ELSEWHERE, radius=0.003, amplitude=30e-9, waveforms=WAVE)
    subjects = [*simulator(0).subjects, Simulator(eeg.info, eeg.fwd, odd, **options)(0)]
    evokeds = [subject.evoked for subject in subjects]
    evokeds[1].info["bads"] = ["Cz", "Oz"]
    group = mne_reml.apply_group(evokeds, eeg.fwd, eeg.noise_cov, calibration=stand_in(eeg))
    return subjects, group, simulator.positions


def test_subjects_gain_from_each_other_and_keep_their_own_sources(eeg, study):
    subjects, group, positions = study
    errors = []
    for subject, stc in zip(subjects, group.subjects, strict=True):
        alone = mne_reml.apply_inverse(subject.evoked, eeg.fwd, noise_cov=eeg.noise_cov)
        errors.append([peak_error(each, subject, positions) for each in (stc, alone)])
    together, alone = np.mean(errors[:-1], axis=0)
    assert together < 2 / 3 * alone and errors[-1][0] < 15


def test_the_population_has_one_source_and_counts_who_shows_it(study):
    mean = study[1].mean
    (region,) = [region for region in mean.credible_regions() if region.probability > 0.5]
    assert np.linalg.norm(region.peak_position - CENTRE) < 0.02 and region.radius < 0.025
    assert 4 <= region.n_subjects <= 9 and f"in {region.n_subjects} subjects" in repr(region)
    _, early, late = region.peak_latency()
    assert early <= 0.0775 <= late


def test_the_effect_is_signed(study):
    group = study[1]
    flipped = [(-1) ** i * stc for i, stc in enumerate(group.subjects)]
    halves = mne_reml.Group(flipped, group._frame, group._centres)
    assert group.mean.fit.response_log_bf > 3 > 0 > halves.mean.fit.response_log_bf
    assert halves.difference(np.arange(10) % 2).fit.response_log_bf > 3
    assert group.difference(np.arange(10) % 2).fit.response_log_bf < 1


def test_differences_and_slopes_are_those_of_least_squares(eeg, study, close):
    group, label = study[1], eeg.label(1e3 * CENTRE, 25)
    own = [stc.label_time_course(label) for stc in group.subjects]
    means, variances = (np.vstack([getattr(x, key) for x in own]) for key in ("data", "variance"))
    first = np.arange(10) < 4
    difference = group.difference(first).label_time_course(label)
    close(difference.data[0], means[first].mean(axis=0) - means[~first].mean(axis=0))
    welch = sum(
        (means[part].var(axis=0, ddof=1) + variances[part].mean(axis=0)) / part.sum()
        for part in (first, ~first)
    )
    close(difference.variance[0], welch)
    upper = difference.credible_interval(calibrated=False)[1][0]
    close(upper, difference.data[0] + stats.t.ppf(0.975, 8) * np.sqrt(welch))
    ages, confound = np.random.default_rng(0).uniform(20, 70, (2, 10))
    slope = np.linalg.lstsq(np.c_[np.ones(10), confound, ages], means)[0][-1]
    close(group.covariate(ages, confounds=confound).label_time_course(label).data[0], slope)
    for values in (np.ones(10), np.eye(10)[0], ages[1:]):
        with pytest.raises(ValueError, match="must vary|one finite value"):
            group.covariate(values)


def test_a_saved_population_is_whole(eeg, study, tmp_path):
    mean, label = study[1].mean, eeg.label(1e3 * CENTRE, 25)
    mean.save(tmp_path / "a")
    pair = mean, mne_reml.read_source_estimate(tmp_path / "a-stc.h5")
    for read in (
        lambda x: x.label_time_course(label).credible_interval(),
        lambda x: x.credible_regions()[0].draws(20),
        lambda x: [x.credible_regions()[0].n_subjects, x.fit.response_log_bf],
    ):
        assert_allclose(*map(read, pair), rtol=1e-5, atol=1e-15)


def test_conditions_and_workers(small, respond, close):
    def conditions(seed):
        return {"a": respond(small, seed=seed)[0], "b": respond(small, snr=10, seed=9 + seed)[0]}

    def n_models():
        gc.collect()
        return sum(isinstance(each, Workspace) for each in gc.get_objects())

    responses, before = [*map(conditions, range(3))], n_models()
    group = mne_reml.apply_group(responses, [small.fwd] * 3, small.noise_cov, tmin=0)
    assert n_models() == before and list(group) == ["a", "b"]
    contrast = group.contrast("a", "b")
    close(contrast.mean.data, group["a"].mean.data - group["b"].mean.data)
    assert contrast.subjects[0].fit.response_log_bf > 5
    close(pickle.loads(pickle.dumps(contrast)).mean.data, contrast.mean.data)
    spread = mne_reml.apply_group(responses, small.fwd, small.noise_cov, tmin=0, n_jobs=2)
    close(spread["a"].mean.data, group["a"].mean.data, 1e-6)


def test_subjects_on_other_source_spaces_meet_through_morphs(small, eeg, respond):
    heads = [small, eeg, eeg]
    evokeds = [respond(head, seed=seed)[0] for seed, head in enumerate(heads)]
    arguments = evokeds, [head.fwd for head in heads], [head.noise_cov for head in heads]
    with pytest.raises(ValueError, match="Subject 0 has another source space.*morphs"):
        mne_reml.apply_group(*arguments)
    options = dict(src_to=eeg.fwd["src"], subjects_dir=eeg.subjects_dir, smooth="nearest")
    morph = mne.compute_source_morph(small.fwd["src"], subject_to=eeg.subject, **options)
    group = mne_reml.apply_group(*arguments, [morph, None, None])
    assert [len(stc.data) for stc in (*group.subjects, group.mean)] == [324, 1284, 1284, 1284]
    region = group.mean.credible_regions()[0]
    assert np.linalg.norm(region.peak_position - CENTRE) < 0.02 and region.n_subjects == 3


def test_a_faulty_subject_is_named(small, respond):
    good, wild = respond(small)[0], respond(small)[0]
    wild.data[3] = np.nan
    for other, message in [
        (good.copy().crop(0), "Subject 1 has .* Crop"),
        ({"a": good}, "Subject 1 has the conditions"),
        (wild, "Subject 1: NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            mne_reml.apply_group([good, other], small.fwd, small.noise_cov)
    with pytest.raises(ValueError, match="2 subjects, but 1 fwds"):
        mne_reml.apply_group([good, good], [small.fwd])


def test_a_shared_blur_is_in_the_interval_of_a_mean(small, respond):
    """Many subjects with one source: their minimum norms agree, and all fall short of it."""
    model = mne_reml.make_inverse_model(
        small.info, small.fwd, "identity", noise_cov=small.noise_cov
    )
    evoked, currents = respond(small, [(40, -70, 15)])
    mean = mne_reml.group_mean([model.apply(evoked)] * 40)
    label = {
        "near": cdist(small.fwd["source_rr"][currents.any(axis=1)], small.fwd["source_rr"])[0]
        < 0.03
    }
    course, true = mean.label_time_course(label, "mean"), currents[label["near"]].mean(axis=0)
    at = true.argmax()
    raw, shared = (course.credible_interval(calibrated=x)[1][0, at] for x in (False, True))
    assert raw < true[at] < shared


@pytest.mark.parametrize("n_subjects", [5, 20])
def test_the_bayes_factor_of_no_effect_is_rarely_large(n_subjects):
    """Markov's inequality bounds it for any covariance, since it averages one."""
    rng, scales = np.random.default_rng(0), np.geomspace(1, 0.01, 30)
    ones, none = np.ones(n_subjects), np.zeros((n_subjects, 0))
    draws = rng.standard_normal((400, n_subjects, 30)) * scales
    assert np.mean([effect_log_bf(x, ones, none) > 3 for x in draws]) < np.exp(-3)
    assert np.median([effect_log_bf(x + 3 * scales, ones, none) for x in draws]) > 0.5 * n_subjects


def test_sources_at_random_places_are_not_shared():
    rng = np.random.default_rng(0)
    positions = rng.uniform(-0.06, 0.06, (1500, 3))

    def best(places):
        subjects = [Places(positions, 1500.0 * (np.arange(1500) == at)) for at in places]
        return max((centre.probability for centre in find_centres(subjects, positions)), default=0)

    assert sum(best(rng.integers(1500, size=12)) > 0.9 for _ in range(10)) == 0
    assert best([*cdist(positions[:1], positions)[0].argsort()[:6], *range(1, 7)]) > 0.99
