"""The template head, against MNE's own fsaverage files and physics; the sample data's loader."""

from functools import cache
from pathlib import Path

import mne
import numpy as np
import pytest
from mne.transforms import apply_trans
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

from mne_reml import datasets
from mne_reml.datasets.conductor import SPHERE_CENTER

FSAVERAGE = Path(mne.__file__).parent / "data" / "fsaverage"
BOTH = ("neuromag", "biosemi64")


@pytest.fixture(scope="module")
def make_head(tmp_path_factory):
    subjects_dir = tmp_path_factory.getbasetemp() / "template-subjects"
    return cache(lambda *args: datasets.template_head(*args, subjects_dir=subjects_dir))


@pytest.fixture(scope="module")
def both(make_head):
    return make_head(BOTH, "ico3")


def white_surface(head, hemi):
    return mne.read_surface(head.subjects_dir / head.subject / "surf" / f"{hemi}.white")[0]


def scalp_in_head_frame():
    scalp = mne.read_bem_surfaces(FSAVERAGE / "fsaverage-head.fif")[0]
    to_head = np.linalg.inv(mne.read_trans(FSAVERAGE / "fsaverage-trans.fif")["trans"])
    return apply_trans(to_head, scalp["rr"]), apply_trans(to_head, scalp["nn"], move=False)


def test_no_cortex_is_dropped(make_head):
    assert make_head("biosemi16", "ico5").fwd["nsource"] == 2 * 10242


def test_mri_positions_are_recovered_also_after_saving(both, tmp_path):
    mne.write_forward_solution(tmp_path / "head-fwd.fif", both.fwd)
    expected = np.vstack([white_surface(both, hemi)[:642] for hemi in ("lh", "rh")])
    for fwd in (both.fwd, mne.read_forward_solution(tmp_path / "head-fwd.fif")):
        mni = mne.head_to_mni(fwd["source_rr"], both.subject, fwd["mri_head_t"], both.subjects_dir)
        assert_allclose(mni, expected, atol=1e-3)


def test_forward_equals_mnes_with_the_fsaverage_transform(both):
    # MEG needs no shells, and without them MNE drops no sources.
    src = mne.setup_source_space(
        both.subject, "ico3", subjects_dir=both.subjects_dir, add_dist="patch"
    )
    sphere = mne.make_sphere_model(SPHERE_CENTER, head_radius=None)
    expected = mne.make_forward_solution(both.info, "fsaverage", src, sphere, eeg=False)
    ours, theirs = (
        mne.convert_forward_solution(fwd, force_fixed=True, use_cps=True)["sol"]["data"][:306]
        for fwd in (both.fwd, expected)
    )
    assert both.fwd["sol"]["data"].shape == (370, 3 * 1284)
    assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("system", "n_channels"), [("neuromag", 306), ("ctf151", 151), ("ctf275", 274)]
)
def test_helmet_fits_around_the_scalp(make_head, system, n_channels):
    info = make_head(system, "oct2").info
    canonical = mne.channels.read_meg_canonical_info(system)
    assert (info["nchan"], info["sfreq"]) == (n_channels, 200)
    assert info.get_channel_types() == canonical.get_channel_types()
    coils = apply_trans(info["dev_head_t"], [channel["loc"][:3] for channel in info["chs"]])
    scalp, normals = scalp_in_head_frame()
    nearest = KDTree(scalp).query(coils)[1]
    heights = np.sum((coils - scalp[nearest]) * normals[nearest], axis=1)
    assert 0.01 < heights.min() and heights.max() < 0.04


def test_electrodes_lie_on_the_scalp_over_the_right_lobes(both):
    electrodes = both.info.get_montage().get_positions()["ch_pos"]
    gaps = KDTree(scalp_in_head_frame()[0]).query(list(electrodes.values()))[0]
    assert np.median(gaps) < 0.01
    # MNI coordinates of the hand areas, the occipital pole and the frontal pole
    lobes = {"C3": (-50, -20, 55), "C4": (50, -20, 55), "Oz": (0, -100, 10), "Fpz": (0, 65, 0)}
    for name, expected in lobes.items():
        gain = both.fwd["sol"]["data"][both.info.ch_names.index(name)].reshape(-1, 3)
        best = both.fwd["source_rr"][np.linalg.norm(gain, axis=1).argmax()]
        best_mm = 1e3 * apply_trans(np.linalg.inv(both.fwd["mri_head_t"]["trans"]), best)
        assert np.linalg.norm(best_mm - expected) < 25, name


def test_noise_has_a_realistic_size_and_is_correlated(both):
    covariance = both.noise_cov.data
    deviations = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(deviations, deviations)
    assert np.linalg.eigvalsh(correlation).min() > 1e-3
    types = np.array(both.info.get_channel_types())
    for kind, typical in {"mag": 200e-15, "grad": 4e-12, "eeg": 4e-6}.items():
        picks = types == kind
        assert 0.5 < np.median(deviations[picks]) / typical < 2
        assert np.median(np.sort(np.abs(correlation[picks][:, picks]))[:, -2]) > 0.5


def test_mnes_inverse_and_morph_work(both):
    source = 300
    evoked = mne.EvokedArray(1e-8 * both.fwd["sol"]["data"][:, [3 * source]], both.info)
    inverse = mne.minimum_norm.make_inverse_operator(both.info, both.fwd, both.noise_cov, loose=1.0)
    stc = mne.minimum_norm.apply_inverse(evoked, inverse, method="eLORETA")
    assert stc.get_peak()[0] == source
    morph = mne.compute_source_morph(
        stc, subject_to=both.subject, spacing=4, smooth="nearest", subjects_dir=both.subjects_dir
    )
    assert_allclose(morph.apply(stc).lh_data[:642], stc.lh_data)


def test_volume_exports_to_nifti_in_mni_coordinates(make_head):
    head = make_head("biosemi16", 15.0)
    src = head.fwd["src"]
    assert src.kind == "volume"
    assert 1.5 < head.fwd["nsource"] * 0.15**3 < 2.1  # litres of brain
    data = np.zeros((head.fwd["nsource"], 1))
    data[100] = 1
    image = mne.VolSourceEstimate(data, [src[0]["vertno"]], 0, 1).as_volume(src)
    voxel = np.argwhere(image.get_fdata()[..., 0])[0]
    to_mri = np.linalg.inv(head.fwd["mri_head_t"]["trans"])
    expected = 1e3 * apply_trans(to_mri, head.fwd["source_rr"][100])
    assert_allclose(apply_trans(image.affine, voxel), expected, atol=1e-3)
    with pytest.raises(ValueError, match="volume grid"):
        head.label((0, 0, 0))


@pytest.mark.parametrize(("center", "hemi"), [((-45, -22, 8), "lh"), ((8, -85, 5), "rh")])
def test_label_is_a_ball_in_one_hemisphere(both, center, hemi):
    label = both.label(center, 15, "area")
    assert (label.hemi, label.name, label.subject) == (hemi, "area", both.subject)
    expected = KDTree(white_surface(both, hemi)).query_ball_point(center, 15)
    assert_array_equal(label.vertices, sorted(expected))


def test_label_without_sources_is_refused(both):
    with pytest.raises(ValueError, match="No source lies within .* the nearest is"):
        both.label((0, 0, 150), 10)


def test_an_interrupted_write_leaves_no_subject(tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("disk full")

    monkeypatch.setattr("nibabel.freesurfer.write_morph_data", fail)
    with pytest.raises(OSError, match="disk full"):
        datasets.template_head(subjects_dir=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sensors", "vectorview"),
        ("sensors", ("neuromag", "ctf151")),
        ("sensors", ()),
        ("spacing", "ico6"),
        ("spacing", 0.007),
    ],
)
def test_bad_arguments(tmp_path, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        datasets.template_head(**{name: value}, subjects_dir=tmp_path)


def test_sample_data_reads_mnes_layout(make_head, tmp_path):
    with pytest.raises(FileNotFoundError, match="download=True"):
        datasets.sample_data(tmp_path, download=False)

    head = make_head("neuromag", "oct2")
    folder = tmp_path / "MNE-sample-data" / "MEG" / "sample"
    folder.mkdir(parents=True)
    step = np.tile([1e-12, 1e-12, 1e-12, 4e-12], (306, 1))
    conditions = ["Left Auditory", "Right visual"]
    evokeds = [mne.EvokedArray(step, head.info, tmin=-0.01, comment=name) for name in conditions]
    mne.write_evokeds(folder / "sample_audvis-ave.fif", evokeds)
    mne.write_forward_solution(folder / "sample_audvis-meg-eeg-oct-6-fwd.fif", head.fwd)
    head.noise_cov.save(folder / "sample_audvis-cov.fif")

    sample = datasets.sample_data(tmp_path, download=False)
    assert list(sample.evokeds) == conditions
    assert_allclose(sample.evokeds["Right visual"].data[0], [0, 0, 0, 3e-12], atol=1e-18)
    assert sample.fwd["nsource"] == head.fwd["nsource"]
    assert_allclose(sample.noise_cov.data, head.noise_cov.data)
    assert sample.subjects_dir == tmp_path / "MNE-sample-data" / "subjects"
