"""Every kind of source space, with every prior."""

from dataclasses import replace

import mne
import nibabel
import numpy as np
import pytest
from coverage_checks import assert_coverage, held

import mne_reml
from mne_reml.priors import Focal, Location, Smoothness

POINT = (-45, -20, 45)
CLASSES = {
    "surface": mne.SourceEstimate,
    "vector": mne.VectorSourceEstimate,
    "volume": mne.VolVectorSourceEstimate,
    "discrete": mne.VolVectorSourceEstimate,
    "fixed discrete": mne.VolSourceEstimate,
    "mixed": mne.MixedVectorSourceEstimate,
    "one label": mne.SourceEstimate,
    "two labels": mne.SourceEstimate,
}


def positions_mm(fwd):
    return 1e3 * mne.transforms.apply_trans(
        np.linalg.inv(fwd["mri_head_t"]["trans"]), fwd["source_rr"]
    )


@pytest.fixture(scope="module")
def cases(small, volume, mixed, remodel):
    points = volume.fwd["source_rr"][::2]
    src = mne.setup_volume_source_space(
        pos=dict(rr=points, nn=np.tile([0, 1.0, 0], (len(points), 1)))
    )
    discrete, labels = (
        remodel(volume, src=src),
        [small.label(POINT, 35), small.label((40, -70, 10), 30)],
    )
    one, two = (
        replace(small, fwd=mne.forward.restrict_forward_to_label(small.fwd, labels[:n]))
        for n in (1, 2)
    )
    return {
        "surface": (small, {}),
        "vector": (small, dict(pick_ori="vector")),
        "volume": (volume, {}),
        "discrete": (discrete, {}),
        "fixed discrete": (discrete, dict(loose=0)),
        "mixed": (mixed, {}),
        "one label": (one, {}),
        "two labels": (two, {}),
    }


@pytest.mark.parametrize("kind", CLASSES)
def test_every_prior_gives_intervals_near_the_source(cases, respond, peak_error, stand_in, kind):
    head, options = cases[kind]
    evoked, currents = respond(head, snr=40)
    true = positions_mm(head.fwd)[np.abs(currents).max(axis=1).argmax()]
    near = np.linalg.norm(positions_mm(head.fwd) - true, axis=1) < 25
    distributed = ["identity", "smoothness", Smoothness(distance="geodesic"), "prelocalization"]
    limit = 35
    if kind == "discrete":  # so coarse that MNE's minimum norm peaks further away
        operator = mne.minimum_norm.make_inverse_operator(evoked.info, head.fwd, head.noise_cov)
        theirs = mne.minimum_norm.apply_inverse(evoked, operator, method="MNE")
        limit = max(limit, peak_error(theirs, currents, head.fwd))
    for prior in [*distributed, "beamformer", Location(near), Focal(near), None]:
        stc = mne_reml.apply_inverse(
            evoked,
            head.fwd,
            prior,
            noise_cov=head.noise_cov,
            calibration=stand_in(head),
            **options,
        )
        assert isinstance(stc, CLASSES[kind]) and stc.variance.shape == stc.data.shape
        for ours, part in zip(stc.vertices, head.fwd["src"], strict=True):
            np.testing.assert_array_equal(ours, part["vertno"])
        assert peak_error(stc, currents, head.fwd) <= limit, prior
        lower, upper = stc.credible_interval()
        assert type(lower) is CLASSES[kind] and (lower.data < upper.data).any()
        assert (lower.data <= stc.data).all() and (stc.data <= upper.data).all()
        courses = stc.label_time_course({"near": near}, mode="mean")
        lower, upper = courses.credible_interval()
        assert (lower < courses.data).all() and (courses.data < upper).all()
    region = stc.credible_regions()[0]
    assert np.linalg.norm(1e3 * region.positions - true, axis=1).min() < 1
    assert region.peak[1] in region.vertices[region.peak[0]]
    assert stc.probability_map().data[near].max() > 0.2


@pytest.mark.parametrize("kind", ["fixed discrete", "mixed", "one label"])
def test_calibration_runs_on_unusual_spaces(cases, respond, kind):
    head, options = cases[kind]
    model = mne_reml.make_inverse_model(head.info, head.fwd, noise_cov=head.noise_cov, **options)
    calibration = mne_reml.calibrate(model, respond(head)[0], n_simulations=10)
    assert all(np.isfinite(row.after).all() for row in calibration.coverage.values())
    assert "vertices" in calibration.coverage


def test_a_restricted_forward_keeps_its_normals_and_equals_mne(cases, respond, close):
    head = cases["one label"][0]
    evoked = respond(head)[0]
    model = mne_reml.make_inverse_model(head.info, head.fwd, "identity", noise_cov=head.noise_cov)
    stc = model.apply(evoked, weights={"identity": 1e-18})
    inverse = mne.minimum_norm.make_inverse_operator(head.info, head.fwd, head.noise_cov)
    expected = mne.minimum_norm.apply_inverse(evoked, inverse, stc.fit.lambda2, "MNE", "normal")
    close(stc.data, expected.data, 1e-6)


def test_a_source_that_no_sensor_sees_is_kept(small, respond, peak_error):
    evoked, currents = respond(small)
    fwd = small.fwd.copy()
    fwd["sol"]["data"][:, 30:33] = 0
    for prior in (None, "identity", "beamformer", "prelocalization"):
        stc = mne_reml.apply_inverse(evoked, fwd, prior, noise_cov=small.noise_cov)
        assert len(stc.data) == 324 and np.isfinite(stc.variance).all()
        assert peak_error(stc, currents, fwd) < 35


def test_blocks_equal_the_dense_posterior_and_ellipsoids_cover(volume, close):
    rng, gain = np.random.default_rng(0), volume.fwd["sol"]["data"].astype(float)
    truth = 1e-8 * rng.standard_normal((gain.shape[1], 100))
    noise = np.linalg.cholesky(volume.noise_cov.data) @ rng.standard_normal((32, 100))
    options = dict(noise_cov=volume.noise_cov, depth=None, calibration=None)
    model = mne_reml.make_inverse_model(volume.info, volume.fwd, "identity", **options)
    data = np.hstack([noise, gain @ truth + noise[:, ::-1]])
    evoked = mne.EvokedArray(data, volume.info, tmin=-0.5)
    stc = model.apply(evoked, tmin=0, weights={"identity": 1e-16})
    white = mne.cov.compute_whitener(volume.noise_cov, volume.info, pca=True)[0] @ gain
    dense = np.linalg.inv(white.T @ white + 1e16 * np.eye(len(truth))).reshape(
        -1, 3, len(truth) // 3, 3
    )
    close(stc.covariance_blocks()[:, 5], np.einsum("iaib->iab", dense), 1e-6)
    radii, axes = stc.credible_ellipsoids(0.8)
    errors = np.einsum("idt,itdk->itk", truth.reshape(stc.shape) - stc.data, axes) / radii
    assert_coverage([held((-1, 1), 0, np.linalg.norm(errors, axis=2))], 0.8, 0.02)


def test_volumes_export_to_nifti(volume, respond, stand_in, tmp_path):
    evoked, currents = respond(volume, snr=40)
    true = positions_mm(volume.fwd)[np.abs(currents).max(axis=1).argmax()]
    stc = mne_reml.apply_inverse(
        evoked, volume.fwd, noise_cov=volume.noise_cov, calibration=stand_in(volume)
    )
    average = stc.time_average(0.05, 0.09)
    maps = [
        average,
        average.standard_deviation(),
        average.credible_interval()[1],
        stc.probability_map(),
    ]
    for each in maps:
        each.save_as_volume(tmp_path / "map.nii.gz", volume.fwd["src"], overwrite=True)
        image = nibabel.load(tmp_path / "map.nii.gz")
        peak = np.unravel_index(image.get_fdata().argmax(), image.shape)[:3]
        assert np.linalg.norm(nibabel.affines.apply_affine(image.affine, peak) - true) < 1


def test_labels_on_a_volume(small, volume, respond, close):
    stc = mne_reml.apply_inverse(
        respond(volume)[0], volume.fwd, noise_cov=volume.noise_cov, calibration=None
    )
    region = stc.credible_regions()[0]
    inside = np.isin(stc.vertices[0], region.vertices[0])
    close(stc.label_time_course(region.to_label()).data[0], stc.data[inside].mean(axis=0))
    with pytest.raises(ValueError, match="surface label. Pass a mask"):
        stc.label_time_course(small.label(POINT, 40))


def test_the_parts_of_a_mixed_estimate_keep_their_uncertainty(
    mixed, small, respond, stand_in, close
):
    options = dict(noise_cov=mixed.noise_cov, calibration=stand_in(mixed))
    stc = mne_reml.apply_inverse(respond(mixed)[0], mixed.fwd, "smoothness", **options)
    close(np.vstack([stc.surface().variance, stc.volume().variance]), stc.variance)
    close(stc.volume().credible_interval()[1].data, stc.credible_interval()[1].data[324:])
    label = small.label(POINT, 30)
    close(stc.surface().label_time_course(label).variance, stc.label_time_course(label).variance)


def test_an_atlas_restricts_a_volume_estimate(volume, respond, tmp_path, close):
    brain = nibabel.load(volume.subjects_dir / volume.subject / "mri" / "brain.mgz")
    atlas = np.zeros(brain.shape, np.uint8)
    atlas[70:] = 10
    nibabel.save(nibabel.MGHImage(atlas, brain.affine), tmp_path / "atlas.mgz")
    options = dict(noise_cov=volume.noise_cov, calibration=None)
    stc = mne_reml.apply_inverse(respond(volume)[0], volume.fwd, "smoothness", **options)
    part = stc.in_label(10, tmp_path / "atlas.mgz", volume.fwd["src"])
    mask = positions_mm(volume.fwd)[:, 0] < -11
    close(part.variance, stc.variance[mask])
    whole = part.label_time_course({"all": np.ones(len(part.data), bool)})
    close(whole.variance, stc.label_time_course({"left": mask}).variance)


@pytest.mark.parametrize("kind", ["surface", "volume"])
def test_amplitudes_are_in_ampere_metres(cases, respond, close, kind):
    head = cases[kind][0]
    evoked, currents = respond(head, snr=100)
    stc = mne_reml.apply_inverse(evoked, head.fwd, noise_cov=head.noise_cov, calibration=None)
    close(np.abs(stc.credible_regions()[0].time_course), currents.sum(axis=0), 0.15)
