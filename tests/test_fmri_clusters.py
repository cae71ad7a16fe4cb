"""fMRI clusters, on maps with blobs at known places and on a real motor map."""

import shutil

import mne
import nibabel
import numpy as np
import pytest
from mne.transforms import apply_trans
from numpy.testing import assert_allclose, assert_array_equal

from mne_reml.adapters.fmri import fmri_clusters
from mne_reml.datasets import template_head

LEFT_HAND, RIGHT_AUDITORY = np.array([-38, -24, 54]), np.array([48, -22, 8])
CEREBELLUM = np.array([0, -60, -45])
SCANNER_SHIFT, MNI_SHIFT = np.array([10, -20, 15]), np.array([-6, 25, 5])


@pytest.fixture(scope="module")
def subjects_dir(tmp_path_factory):
    return tmp_path_factory.getbasetemp() / "template-subjects"


@pytest.fixture(scope="module")
def surface(subjects_dir):
    return template_head("biosemi16", "ico4", subjects_dir=subjects_dir)


@pytest.fixture(scope="module")
def volume(subjects_dir):
    return template_head("biosemi16", 10.0, subjects_dir=subjects_dir)


@pytest.fixture(scope="module")
def shifted(surface, tmp_path_factory):
    """Forwards, and their subjects_dir, where surface, scanner and MNI frames all differ."""
    folder = tmp_path_factory.mktemp("shifted")
    shutil.copytree(surface.subjects_dir / surface.subject / "surf", folder / "s01" / "surf")
    mri = folder / "s01" / "mri"
    (mri / "transforms").mkdir(parents=True)
    affine = np.array([[-8.0, 0, 0, 128], [0, 0, 8, -128], [0, -8, 0, 128], [0, 0, 0, 1]])
    affine[:3, 3] += SCANNER_SHIFT
    nibabel.save(nibabel.MGHImage(np.zeros((32, 32, 32), np.uint8), affine), mri / "T1.mgz")
    (mri / "transforms" / "talairach.xfm").write_text(
        "MNI Transform File\nLinear_Transform =\n1 0 0 {}\n0 1 0 {}\n0 0 1 {};\n".format(*MNI_SHIFT)
    )
    cortex = mne.setup_source_space("s01", "ico3", subjects_dir=folder, add_dist=False)
    grid = mne.setup_volume_source_space(
        "s01", pos=8.0, sphere=(0, -0.06, -0.045, 0.02), subjects_dir=folder, add_interpolator=False
    )
    info = mne.pick_info(mne.channels.read_meg_canonical_info("ctf151"), [0, 1])
    sphere = mne.make_sphere_model(head_radius=None)
    forwards = {
        src.kind: mne.make_forward_solution(info, "fsaverage", src, sphere)
        for src in (cortex, cortex + grid)
    }
    return forwards, folder


def blobs(*balls):
    """Make a map with 2 mm voxels from (centre in mm, radius in mm, value) triples."""
    affine = np.diag([2.0, 2.0, 2.0, 1.0])
    affine[:3, 3] = -90
    x, y, z = np.ogrid[-90:91:2, -90:91:2, -90:91:2]
    values = np.zeros((91, 91, 91), np.float32)
    for (cx, cy, cz), radius, value in balls:
        values[(x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2 <= radius**2] = value
    return nibabel.Nifti1Image(values, affine)


def positions_mm(fwd):
    return 1e3 * apply_trans(np.linalg.inv(fwd["mri_head_t"]["trans"]), fwd["source_rr"])


@pytest.mark.parametrize("kind", ["surface", "volume"])
def test_clusters_cover_their_blobs_largest_first(kind, request):
    fwd = request.getfixturevalue(kind).fwd
    balls = [(RIGHT_AUDITORY, 16, 4), (LEFT_HAND, 14, 9)]
    clusters = fmri_clusters(blobs(*balls), fwd, threshold=3)
    for weights, (center, radius, _) in zip(clusters, balls, strict=True):
        distances = np.linalg.norm(positions_mm(fwd) - center, axis=1)
        assert weights.max() == 1
        assert weights[distances < radius - 6].min() > 0.7
        assert not weights[distances > radius + 9].any()


def test_one_voxel_between_grid_points_goes_to_the_nearest(volume):
    (weights,) = fmri_clusters(blobs(((-36, -24, 42), 0, 5)), volume.fwd, threshold=3)
    assert_allclose(positions_mm(volume.fwd)[weights > 0], [[-40, -20, 40]], atol=1e-3)


def test_tails_and_size(surface):
    # The two signs touch, and must stay apart.
    image = blobs((LEFT_HAND, 12, 5), (LEFT_HAND + [0, -12, 0], 8, -5), (RIGHT_AUDITORY, 6, 5))
    large, small = fmri_clusters(image, surface.fwd, threshold=3)
    (negative,) = fmri_clusters(image, surface.fwd, threshold=3, tail=-1)
    both = fmri_clusters(image, surface.fwd, threshold=3, tail=0)
    assert_array_equal(both, [large, negative, small])
    assert_array_equal(fmri_clusters(image, surface.fwd, threshold=3, min_size=200), [large])


def test_storage_does_not_matter(surface, tmp_path):
    image = blobs((LEFT_HAND, 12, 5))
    turned = image.as_reoriented([[2, -1], [0, 1], [1, -1]])
    values = np.where(turned.get_fdata() == 0, np.nan, turned.get_fdata())[..., np.newaxis]
    nibabel.save(nibabel.Nifti1Image(values, turned.affine), tmp_path / "map.nii")
    assert_array_equal(
        fmri_clusters(tmp_path / "map.nii", surface.fwd, threshold=3),
        fmri_clusters(image, surface.fwd, threshold=3),
    )


@pytest.mark.parametrize(
    ("space", "shift"), [("subject", SCANNER_SHIFT), ("mni", SCANNER_SHIFT + MNI_SHIFT)]
)
@pytest.mark.parametrize("kind", ["surface", "mixed"])
def test_coordinate_frames(shifted, space, shift, kind):
    forwards, folder = shifted
    fwd = forwards[kind]
    image = blobs((RIGHT_AUDITORY + shift, 12, 5), (CEREBELLUM + shift, 8, 5))
    clusters = fmri_clusters(image, fwd, threshold=3, space=space, subjects_dir=folder)
    centers = [RIGHT_AUDITORY, CEREBELLUM] if kind == "mixed" else [RIGHT_AUDITORY]
    for weights, center in zip(clusters, centers, strict=True):
        centroid = np.average(positions_mm(fwd), weights=weights, axis=0)
        assert np.linalg.norm(centroid - center) < 4


def test_missing_anatomy_is_named(shifted, tmp_path, monkeypatch):
    image, fwd = blobs((LEFT_HAND, 12, 5)), shifted[0]["surface"]
    monkeypatch.setattr(mne, "get_config", lambda key: None)
    with pytest.raises(ValueError, match="Pass subjects_dir"):
        fmri_clusters(image, fwd, threshold=3)
    with pytest.raises(FileNotFoundError, match="neither orig.mgz nor T1.mgz"):
        fmri_clusters(image, fwd, threshold=3, subjects_dir=tmp_path)


def test_motor_map_agrees_with_nilearns_projection(surface):
    from nilearn.datasets import fetch_surf_fsaverage, load_sample_motor_activation_image
    from nilearn.surface import vol_to_surf

    path = load_sample_motor_activation_image()
    weights = sum(fmri_clusters(path, surface.fwd, threshold=3.1))
    white = fetch_surf_fsaverage("fsaverage5")["white_right"]
    expected = vol_to_surf(path, white)[:2562] > 3.1
    found = weights[2562:] > 0.5
    assert 2 * np.sum(found & expected) / (found.sum() + expected.sum()) > 0.8
    # The contrast is left hand against right, so the right hemisphere has nearly all of it.
    assert weights[2562:].sum() > 20 * weights[:2562].sum()


def test_a_map_that_misses_the_sources(surface):
    with pytest.raises(ValueError, match="misses the source space.*x 76 to 84"):
        fmri_clusters(blobs(((80, 80, 80), 4, 5)), surface.fwd, threshold=3)
    auditory = mne.forward.restrict_forward_to_label(surface.fwd, surface.label(RIGHT_AUDITORY))
    with pytest.raises(ValueError, match="misses the source space"):
        fmri_clusters(blobs(((38, -24, 54), 10, 5)), auditory, threshold=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 6}, "nothing above threshold=6 .* range from 0 to 5"),
        ({"threshold": -3}, "use tail=-1"),
        ({"min_size": 8}, "the largest has 7"),
        ({"tail": "both"}, "tail must be"),
        ({"space": "head"}, "space must be"),
        ({"image": nibabel.Nifti1Image(np.ones((4, 4, 4, 2)), np.eye(4))}, "one 3-D"),
        ({"image": nibabel.Nifti1Image(np.ones((4, 4, 4)), None)}, "no affine"),
        ({"image": nibabel.Nifti1Image(np.full((4, 4, 4), np.nan), np.eye(4))}, "all NaN"),
    ],
)
def test_bad_input(surface, options, message):
    arguments = {"image": blobs((LEFT_HAND, 2, 5)), "threshold": 3} | options
    with pytest.raises(ValueError, match=message):
        fmri_clusters(fwd=surface.fwd, **arguments)
