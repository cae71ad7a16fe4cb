"""Morphs and group means."""

import shutil

import mne
import numpy as np
import pytest
from scipy import sparse, stats

import mne_reml

POINT = (-45, -20, 45)


def held(head, evoked, **options):
    options = dict(noise_cov=head.noise_cov, depth=None, calibration=None) | options
    model = mne_reml.make_inverse_model(head.info, head.fwd, "identity", **options)
    return model.apply(evoked, weights={"identity": 1e-16})


def dense_covariance(head, gain, nave):
    gain = nave**0.5 * mne.cov.compute_whitener(head.noise_cov, head.info, pca=True)[0] @ gain
    return np.linalg.inv(gain.T @ gain + 1e16 * np.eye(gain.shape[1]))


@pytest.fixture(scope="module")
def target(small, tmp_path_factory):
    """A second subject's source space, and the folder of both subjects."""
    folder = tmp_path_factory.mktemp("subjects")
    for name in (small.subject, "twin"):
        shutil.copytree(small.subjects_dir / small.subject / "surf", folder / name / "surf")
    return mne.setup_source_space("twin", "oct4", subjects_dir=folder, add_dist=False), folder


@pytest.fixture(scope="module")
def morph(small, target):
    options = dict(src_to=target[0], subjects_dir=target[1], smooth=10)
    return mne.compute_source_morph(small.fwd["src"], subject_to="twin", **options)


def test_a_surface_morph_has_the_dense_variance(small, respond, morph, close):
    stc = held(small, respond(small)[0], loose=0)
    gain = mne.convert_forward_solution(small.fwd, force_fixed=True)["sol"]["data"]
    matrix, morphed = morph.morph_mat.toarray(), stc.morph(morph)
    assert morphed.subject == "twin" and not morph.apply(stc).has_uncertainty
    close(morphed.data, morph.apply(stc.to_mne()).data)
    close(
        morphed.variance[:, 30],
        np.diag(matrix @ dense_covariance(small, gain, 40) @ matrix.T),
        1e-5,
    )


@pytest.mark.parametrize("pick_ori", ["normal", "vector"])
def test_a_morphed_focal_estimate_goes_on_to_labels(
    small, respond, morph, target, small_calibration, close, pick_ori
):
    options = dict(noise_cov=small.noise_cov, calibration=small_calibration, pick_ori=pick_ori)
    morphed = mne_reml.apply_inverse(respond(small)[0], small.fwd, **options).morph(morph)
    label = small.label(POINT, 30)
    label.subject = "twin"
    courses = morphed.label_time_course(label, src=target[0])
    close(courses.data, morphed.to_mne().extract_label_time_course(label, target[0]))
    lower, upper = courses.credible_interval()
    assert (lower < courses.data).all() and (courses.data < upper).all()
    with pytest.raises(ValueError, match="regions before morph"):
        morphed.credible_regions()


def test_a_morph_must_come_from_the_forwards_own_sources(small, respond, morph, volume):
    evoked, label = respond(small)[0], small.label(POINT, 40)
    stc = held(small, evoked).in_label(label)
    with pytest.raises(ValueError, match="vertices do not match"):
        stc.morph(morph)
    with pytest.raises(ValueError, match="volume estimate cannot take a surface morph"):
        held(volume, evoked).morph(morph)


def test_a_volume_morph_has_the_dense_variance(volume, respond, close):
    pytest.importorskip("dipy", reason="MNE morphs volumes with dipy")
    options = dict(subjects_dir=volume.subjects_dir, zooms=20, niter_affine=(1,), niter_sdr=())
    morph = mne.compute_source_morph(volume.fwd["src"], subject_to=volume.subject, **options)
    stc = held(volume, respond(volume)[0]).crop(0.05, 0.06)
    morphed = stc.morph(morph)
    assert morph.vol_morph_mat is None
    close(morphed.data, morph.apply(stc.to_mne()).data, 1e-5)
    matrix = sparse.kron(morph.compute_vol_morph_mat().vol_morph_mat, np.eye(3)).toarray()
    dense = dense_covariance(volume, volume.fwd["sol"]["data"], 40)
    close(morphed.variance[:, :, 0].ravel(), np.sum(matrix @ dense * matrix, axis=1), 1e-5)


@pytest.fixture(scope="module")
def subjects(small, respond, morph):
    return [held(small, respond(small, snr=20 + 10 * i, seed=i)[0]).morph(morph) for i in range(4)]


def test_a_group_mean_includes_the_spread_between_subjects(small, subjects, close):
    group, label = mne_reml.group_mean(subjects), small.label(POINT, 30)
    label.subject = "twin"
    summaries = [
        lambda s: s,
        lambda s: s.time_average(0.05, 0.1),
        lambda s: (s * 2).label_time_course(label, "mean"),
    ]
    for summary in summaries:
        means, variances = (
            [getattr(summary(s), key) for s in subjects] for key in ("data", "variance")
        )
        close(summary(group).data, np.mean(means, axis=0))
        close(
            summary(group).variance,
            (np.var(means, axis=0, ddof=1) + np.mean(variances, axis=0)) / 4,
        )
    upper = stats.t.interval(0.95, 3, group.data, np.sqrt(group.variance))[1]
    close(group.credible_interval(calibrated=False)[1].data, upper)


def test_unlike_subjects_are_refused(small, respond, subjects):
    first = subjects[0]
    for stcs, message in [
        ([first], "at least two"),
        ([first, first.to_mne()], "from mne_reml"),
        ([first, held(small, respond(small)[0])], "other sources.*morph"),
        ([first, first.copy().crop(0)], "other times"),
    ]:
        with pytest.raises(ValueError, match=message):
            mne_reml.group_mean(stcs)


def test_a_forward_that_lost_vertices_keeps_priors_and_morphs_aligned(small, respond, target):
    kept = [small.label(POINT, 70), small.label((45, -20, 45), 70)]
    fwd = mne.forward.restrict_forward_to_label(small.fwd, kept)
    label = small.label(POINT, 25)
    stc = mne_reml.apply_inverse(respond(small)[0], fwd, label, noise_cov=small.noise_cov)
    np.testing.assert_array_equal(
        stc.variance[:, 0] > 0, np.r_[np.isin(stc.vertices[0], label.vertices), 0 * stc.vertices[1]]
    )
    options = dict(subject_to="twin", src_to=target[0], subjects_dir=target[1], smooth="nearest")
    morphed = stc.morph(mne.compute_source_morph(fwd["src"], warn=False, **options))
    assert morphed.variance.max() == pytest.approx(stc.variance.max())


def test_a_mixed_morph_carries_both_parts(mixed, respond, close):
    pytest.importorskip("dipy", reason="MNE morphs volumes with dipy")
    options = dict(subjects_dir=mixed.subjects_dir, zooms=20, niter_affine=(1,), niter_sdr=())
    src = mixed.fwd["src"]
    morph = mne.compute_source_morph(src, subject_to=mixed.subject, src_to=src, **options)
    stc = held(mixed, respond(mixed)[0]).crop(0.05, 0.06)
    morphed = stc.morph(morph.compute_vol_morph_mat())
    lower, upper = morphed.credible_interval()
    close((lower.data + upper.data) / 2, morph.apply(stc.to_mne()).data, 1e-5)
    close(morphed.surface().variance, stc.surface().morph(morph).variance)
    close(morphed.volume().variance, stc.volume().morph(morph).variance)
