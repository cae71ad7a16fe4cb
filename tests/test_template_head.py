"""The template for a recording's own sensors, against spheres, known poses and a real head."""

import shutil

import matplotlib.pyplot as plt
import mne
import numpy as np
import pytest
from mne.transforms import apply_trans, rotation, translation
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

import mne_reml
from mne_reml import ForwardError
from mne_reml.datasets import layers, template_head
from mne_reml.datasets.placement import place_sensors
from mne_reml.datasets.scalp import bundled_surface

NAMES = mne.channels.make_standard_montage("biosemi32").ch_names
POSE = translation(0.004, -0.006, 0.01) @ rotation(0.08, -0.03, 0.05)


def named(names=NAMES):
    return mne.create_info(list(names), 200.0, "eeg")


def places(info):
    return np.array([ch["loc"][:3] for ch in info["chs"]])


def digitised(scale=1.0, pose=POSE, fiducials=True):
    """Measure the template itself, as a head of another size in another pose."""
    montage = named().set_montage("fsaverage_1005").get_montage().get_positions()
    matrix = pose @ np.diag([scale] * 3 + [1])
    electrodes = {name: apply_trans(matrix, p) for name, p in montage["ch_pos"].items()}
    marks = {key: apply_trans(matrix, montage[key]) for key in ("lpa", "nasion", "rpa")}
    dig = mne.channels.make_dig_montage(
        electrodes, coord_frame="head", **marks if fiducials else {}
    )
    return named().set_montage(dig)


def referenced(fwd):
    return fwd["sol"]["data"] - fwd["sol"]["data"].mean(axis=0)


def agreement(first, second):
    """Return the cosine between each source's fields, and the ratio of their sizes."""
    first, second = (gain.reshape(len(gain), -1, 3) for gain in (first, second))
    sizes = [np.linalg.norm(gain, axis=(0, 2)) for gain in (first, second)]
    return np.sum(first * second, axis=(0, 2)) / sizes[0] / sizes[1], sizes[0] / sizes[1]


@pytest.fixture(scope="module")
def head(fit_head):
    return fit_head(named())


def test_layers_are_nested_and_follow_mnes_surfaces():
    scalp, outer, inner = (layer["rr"] for layer in layers.make_layers(200))
    assert KDTree(bundled_surface("inner_skull-bem")["rr"]).query(inner)[0].max() < 0.003
    assert np.median(KDTree(bundled_surface("head")["rr"]).query(scalp)[0]) < 0.005
    assert np.min(np.sum((scalp - outer) * (outer - inner), axis=1)) > 0.003**2


def test_fields_resemble_those_of_spheres(head, small):
    assert_array_equal(head.fwd["src"][0]["vertno"], small.fwd["src"][0]["vertno"])
    cosines, ratios = agreement(referenced(head.fwd), referenced(small.fwd))
    assert np.median(cosines) > 0.95 and 0.7 < np.median(ratios) < 1.4


def test_names_are_read_as_amplifiers_write_them():
    plain = place_sensors(named(["Fp1", "FC5", "T7", "O1", "M2"])).info
    ornate = place_sensors(named(["EEG FP1-REF", "Fc5.", "T3", "o1", "M2"])).info
    assert_allclose(places(ornate), places(plain))
    expected = named(plain.ch_names[:4]).set_montage("fsaverage_1005")
    assert_allclose(places(plain)[:4], places(expected), atol=0.003)


@pytest.mark.parametrize("montage", ["fsaverage_1005", "biosemi32", "spherical_1005"])
def test_a_montage_gives_the_places_of_the_names(head, montage):
    placement = place_sensors(named().set_montage(montage))
    assert not len(placement.digitised)
    assert_allclose(places(placement.info), places(head.info), atol=0.002)


def test_caps_without_such_names_are_not_taken_for_measured(head):
    info = named().set_montage("biosemi32")
    info.rename_channels(lambda name: f"x{name}")
    placement = place_sensors(info)
    assert np.linalg.norm(places(placement.info) - places(head.info), axis=1).mean() < 0.013
    bare = dict(zip(info.ch_names, places(info) - (0, 0, 0.04), strict=True))
    info.set_montage(mne.channels.make_dig_montage(bare, coord_frame="head"))
    assert_allclose(places(place_sensors(info).info), places(placement.info), atol=0.002)
    net = mne.channels.make_standard_montage("GSN-HydroCel-129")
    for each in (placement, place_sensors(named(net.ch_names).set_montage(net))):
        assert each.alignment.scale == 1 and not len(each.digitised)


@pytest.mark.parametrize("fiducials", [True, False])
def test_a_digitised_head_is_found_and_scales_the_fields(head, fit_head, fiducials):
    info = digitised(0.88, fiducials=fiducials)
    before = places(info)
    fitted = fit_head(info)
    assert_array_equal(places(info), before)
    assert fitted.scale == pytest.approx(0.88, abs=0.015)
    assert_allclose(places(fitted.info), before, atol=0.003)
    # Potentials fall with the square of size. Dipoles turn with the head.
    turned = (referenced(fitted.fwd).reshape(-1, 3) @ POSE[:3, :3]).reshape(len(NAMES), -1)
    cosines, ratios = agreement(turned, referenced(head.fwd))
    assert cosines.min() > 0.99
    assert np.median(ratios) == pytest.approx(fitted.scale**-2, rel=0.02)
    mni = [
        mne.head_to_mni(h.fwd["source_rr"], h.subject, h.fwd["mri_head_t"], h.subjects_dir)
        for h in (fitted, head)
    ]
    assert_allclose(*mni, atol=1e-2)
    assert fitted.forward_error.shift < head.forward_error.shift


def test_meg_with_a_head_shape_equals_a_smaller_sphere(fit_head, meg):
    info = mne.pick_info(meg.info, range(0, 151, 4))
    with pytest.warns(RuntimeWarning, match="no digitised head shape"):
        scalp = fit_head(info).scalp["rr"]
    shape = 0.9 * scalp[scalp[:, 2] > 0][::5]
    shape[0] += 0.1  # a slip of the stylus
    marks = {"lpa": (-0.074, 0, 0), "nasion": (0, 0.103, 0), "rpa": (0.074, 0, 0)}
    info.set_montage(mne.channels.make_dig_montage(hsp=shape, coord_frame="head", **marks))
    fitted = fit_head(info)
    assert fitted.scale == pytest.approx(0.9, abs=0.01)
    points = 0.9 * fit_head(named()).fwd["source_rr"]
    src = mne.setup_volume_source_space(pos={"rr": points, "nn": points})
    sphere = mne.make_sphere_model(0.9 * np.array([0, 0.012, 0.042]), None)
    expected = mne.make_forward_solution(info, None, src, sphere)
    cosines, ratios = agreement(fitted.fwd["sol"]["data"], expected["sol"]["data"])
    assert np.median(cosines) > 0.95 and np.median(ratios) == pytest.approx(1, abs=0.1)
    assert fitted.forward_error.amplitude < fit_head(named()).forward_error.amplitude

    info["dev_head_t"]["trans"][2, 3] -= 0.05
    with pytest.raises(ValueError, match="lie inside the head: 'M"):
        fit_head(info)


def test_dipoles_in_a_real_head_are_found_in_the_template(fit_head, real_data):
    folder = real_data / "sample"
    info = mne.io.read_info(folder / "sample-ave.fif.gz")
    info = mne.pick_info(info, mne.pick_types(info, eeg=True))
    fitted = fit_head(info, "ico3")
    src = mne.setup_source_space(
        "warped", "oct2", subjects_dir=real_data / "subjects", add_dist=False
    )
    bem = mne.make_bem_solution(mne.read_bem_surfaces(folder / "sample-3layer-bem.fif"))
    true = mne.make_forward_solution(info, folder / "sample-trans.fif", src, bem)
    bases = np.linalg.qr(referenced(fitted.fwd).reshape(60, -1, 3).swapaxes(0, 1))[0]
    best = np.linalg.norm(bases.swapaxes(1, 2) @ referenced(true), axis=1).argmax(axis=0)
    mri = apply_trans(np.linalg.inv(fitted.fwd["mri_head_t"]["trans"]), fitted.fwd["source_rr"])
    found = apply_trans(fitted.fwd["mri_head_t"], fitted.scale * mri[best])
    assert np.median(np.linalg.norm(found - true["source_rr"].repeat(3, 0), axis=1)) < 0.013


def test_unknown_names_are_listed_unless_they_are_bad():
    info = named([*NAMES, "X1", "VEOG"])
    with pytest.raises(ValueError, match="10-05 system: 'X1', 'VEOG'. Set a montage"):
        place_sensors(info)
    info["bads"] = ["X1", "VEOG", "Cz"]
    placed = place_sensors(info).info
    assert placed.ch_names == NAMES and placed["bads"] == ["Cz"]
    with pytest.raises(ValueError, match="no MEG or EEG"):
        template_head(mne.create_info(2, 100.0, "misc"))


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ((1000, 1000, 1000), "from the head: 'Fp1', 'AF3'.* metres"),
        ((0.1, 0.1, 0.1), "fit no head.*'Fp1'"),
        ((-1, 1, 1), "where their names belong: .*'T7'.* left and right"),
    ],
)
def test_positions_that_fit_no_head(factors, message):
    info = digitised(0.9, np.eye(4))
    for ch in info["chs"]:
        ch["loc"][:3] *= factors
    with pytest.raises(ValueError, match=message):
        place_sensors(info)


def test_one_stray_electrode_is_named_and_a_child_is_warned_of():
    info = digitised(0.9)
    info["chs"][NAMES.index("Cz")]["loc"][2] += 0.05
    with pytest.raises(ValueError, match="off the scalp that best fits: 'Cz'. "):
        place_sensors(info)
    with pytest.warns(RuntimeWarning, match="child"):
        assert place_sensors(digitised(0.7)).alignment.scale == pytest.approx(0.7, abs=0.02)


def test_the_forward_carries_its_error(head, small, tmp_path):
    def used(fwd, **options):
        model = mne_reml.make_inverse_model(head.info, fwd, ["identity"], **options)
        return model._calibrator.forward_error

    forwards = [head.fwd.copy(), mne.convert_forward_solution(head.fwd, force_fixed=True)]
    forwards.append(mne.forward.restrict_forward_to_label(head.fwd, head.label((-45, -20, 45), 40)))
    for name in ("a-fwd.fif", "a-fwd.h5"):
        mne.pick_channels_forward(head.fwd, NAMES).save(tmp_path / name)
        forwards.append(mne.read_forward_solution(tmp_path / name))
    assert {used(fwd) for fwd in forwards} == {head.forward_error}
    assert head.forward_error.orientation > 0
    assert used(head.fwd, forward_error=ForwardError()) == ForwardError()
    assert used(small.fwd) == small.forward_error == ForwardError.usual(["eeg"])


def test_the_solution_is_kept_and_a_damaged_one_replaced(head, fit_head, monkeypatch):
    (path,) = (head.subjects_dir / head.subject / "bem").iterdir()
    path.write_bytes(path.read_bytes()[:5000])
    assert_array_equal(fit_head(named()).fwd["sol"]["data"], head.fwd["sol"]["data"])
    monkeypatch.delattr(layers, "make_layers")
    grid = fit_head(named(NAMES[:8]), 25.0).fwd
    assert grid["src"].kind == "volume" and 1.3 < grid["nsource"] * 0.25**3 < 2.2  # litres


def test_the_full_fsaverage_is_used_if_it_is_there(head, tmp_path, monkeypatch):
    full = shutil.copytree(head.subjects_dir / head.subject, tmp_path / "fsaverage")
    (path,) = (full / "bem").iterdir()
    bem = mne.read_bem_solution(path)
    bem["solution"] = 2 * bem["solution"]
    mne.write_bem_solution(full / "bem" / "fsaverage-5120-5120-5120-bem-sol.fif", bem)
    monkeypatch.setenv("SUBJECTS_DIR", str(tmp_path))
    found = template_head(named(), "ico2")
    assert (found.subject, found.subjects_dir) == ("fsaverage", tmp_path.resolve())
    assert_allclose(found.fwd["sol"]["data"], 2 * head.fwd["sol"]["data"])


def test_the_picture_shows_the_left_electrodes_from_the_left(fit_head, small):
    figure = mne_reml.viz.plot_head(fit_head(digitised(0.9)), show=False)
    left, _, above = ({t.get_text(): t.xy for t in ax.texts} for ax in figure.axes)
    assert "T7" in left and "T8" not in left and left["F7"][0] < left["P7"][0]
    assert above["C3"][0] < above["C4"][0] and above["Fz"][1] > above["Pz"][1]
    plt.close(figure)
    with pytest.raises(TypeError, match="four spheres"):
        mne_reml.viz.plot_head(small)
