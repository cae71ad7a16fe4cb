"""Estimates and calibrations on disk."""

import json
import re
import runpy
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import h5py
import mne
import numpy as np
import pytest

import mne_reml
from mne_reml._io import storage
from mne_reml._io.distributions import DISTRIBUTIONS
from mne_reml._io.kinds import Kind
from mne_reml._io.trees import read_tree
from mne_reml._io.version1 import _RECORDS
from mne_reml.core.posterior.combined import ModelAverage

DATA = Path(__file__).parent / "data"
FIXTURE = runpy.run_path(str(DATA / "make_fixture.py"))
FURTHER = runpy.run_path(str(DATA / "make_further_v1.py"))


@pytest.fixture(scope="module")
def invert(respond, stand_in):
    def invert(head, priors="smoothness", **options):
        options = dict(noise_cov=head.noise_cov, calibration=stand_in(head)) | options
        return mne_reml.apply_inverse(respond(head)[0], head.fwd, priors, **options)

    return invert


@pytest.fixture(scope="module")
def stc(small, invert):
    return invert(small)


@pytest.fixture
def saved(stc, tmp_path):
    stc.save(tmp_path / "a")
    return tmp_path / "a-stc.h5"


@pytest.fixture(scope="module")
def estimates(small, volume, mixed, remodel, respond, invert, stc):
    points = volume.fwd["source_rr"][::4]
    src = mne.setup_volume_source_space(
        pos=dict(rr=points, nn=np.tile([0, 1.0, 0], (len(points), 1)))
    )
    model = mne_reml.make_inverse_model(small.info, small.fwd, "identity", calibration=None)
    focal = mne_reml.make_inverse_model(small.info, small.fwd, calibration=None)
    conditions = {"a": respond(small)[0], "b": respond(small, [], seed=1)[0]}
    return {
        "focal": lambda: invert(small, None),
        "stationary focal": lambda: invert(small, None, stationary=True),
        "stationary": lambda: invert(small, stationary=True),
        "focal contrast": lambda: focal.apply_conditions(conditions).contrast("a", "b"),
        "vector": lambda: invert(small, pick_ori="vector"),
        "volume": lambda: invert(volume, "prelocalization"),
        "discrete": lambda: invert(remodel(volume, src=src), loose=0),
        "mixed": lambda: invert(mixed),
        "contrast": lambda: model.apply_conditions(conditions).contrast("a", "b"),
        "derived": lambda: (1 - 1e9 * stc).in_label(small.label((-45, -20, 45), 40)).crop(0).mean(),
        "group": lambda: mne_reml.group_mean([stc, invert(small, "identity")]),
    }


@pytest.mark.parametrize(
    "kind",
    [
        *("focal", "stationary focal", "stationary", "focal contrast", "vector", "volume"),
        *("discrete", "mixed", "contrast", "derived", "group"),
    ],
)
def test_round_trip(estimates, kind, tmp_path, close):
    stc, path = estimates[kind](), tmp_path / "é a-stc.h5"
    stc.save(path)
    mne_reml.read_source_estimate(path).save(path, overwrite=True)
    plain, back = mne.read_source_estimate(path), mne_reml.read_source_estimate(path)
    assert type(back) is type(stc) and type(plain) is stc.plain_class
    assert repr(back) == repr(stc)
    np.testing.assert_array_equal(plain.data, stc.data)
    for numbers in [FIXTURE["numbers"], *([FIXTURE["focal_numbers"]] if "focal" in kind else [])]:
        for actual, expected in zip(numbers(back).values(), numbers(stc).values(), strict=True):
            close(actual, expected, 1e-10)
    if kind != "group":
        for name in ("weights", "response_log_bf", "field_error", "unexplained"):
            assert getattr(back.fit, name) == getattr(stc.fit, name), name
        assert np.isfinite(back.fit.response_log_bf)
        assert (back.fit.field_error is not None) == ("focal" in kind)
        assert (back.fit.unexplained is None) == ("stationary" in kind)
        with pytest.raises(RuntimeError, match="no sensor data"):
            back.fit.residual()


@pytest.mark.parametrize(
    "stationary, kind", [(False, "temporal modes"), (True, "background and patches")]
)
def test_a_file_names_its_kind_of_distribution(small, invert, tmp_path, stationary, kind):
    invert(small, stationary=stationary).save(tmp_path / "a")
    with h5py.File(tmp_path / "a-stc.h5") as file:
        assert file["mne_reml/uncertainty/view/base"].attrs["kind"] == kind


def test_a_calibration_file_gives_the_same_intervals(small, invert, stc, stand_in, tmp_path):
    path = tmp_path / "a-cal.h5"
    stand_in(small).save(path)
    with pytest.raises(FileExistsError):
        stand_in(small).save(path)
    upper = invert(small, calibration=path).credible_interval()[1]
    np.testing.assert_array_equal(upper.data, stc.credible_interval()[1].data)
    with pytest.raises(ValueError, match="holds a calibration.*read_calibration"):
        mne_reml.read_source_estimate(path)


def test_a_dropped_uncertainty_stays_dropped(stc, tmp_path):
    abs(stc).save(tmp_path / "a")
    assert not mne_reml.read_source_estimate(tmp_path / "a").has_uncertainty


def test_mnes_formats_warn_and_do_not_shadow_ours(stc, tmp_path):
    stc.save(tmp_path / "a.h5")
    with pytest.warns(RuntimeWarning, match="mean only"):
        (2 * stc).save(tmp_path / "a", ftype="stc")
    np.testing.assert_array_equal(mne_reml.read_source_estimate(tmp_path / "a.h5").data, stc.data)


def test_writes_honour_overwrite_and_are_atomic(stc, saved, monkeypatch):
    before = saved.read_bytes()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        (2 * stc).save(saved)
    with pytest.raises(FileNotFoundError, match="folder"):
        stc.save(saved.parent / "absent" / "a")

    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(storage, "write", interrupt)
    for target in (saved, saved.parent / "new"):
        with pytest.raises(KeyboardInterrupt):
            (2 * stc).save(target, overwrite=True)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file(saved, share):
    content = saved.read_bytes()
    saved.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match="truncated"):
        mne_reml.read_source_estimate(saved)


@pytest.mark.parametrize("group", ["mnepython", "mne_reml"])
def test_a_damaged_array(saved, group):
    with h5py.File(saved) as file:
        items = []
        file[group].visititems(lambda _, item: items.append(item))
        arrays = [item for item in items if isinstance(item, h5py.Dataset)]
        largest = max(arrays, key=lambda array: array.size).id
        at = largest.get_offset() or largest.get_chunk_info(0).byte_offset
    content = bytearray(saved.read_bytes())
    content[at + 100] ^= 0x55
    saved.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        mne_reml.read_source_estimate(saved)


def test_newer_foreign_and_absent_files(stc, saved):
    with h5py.File(saved, "a") as file:
        file["mne_reml"].attrs["version"] = storage.VERSION + 1
    with pytest.raises(ValueError, match=f"version {storage.VERSION + 1}.*Upgrade"):
        mne_reml.read_source_estimate(saved)
    assert mne.read_source_estimate(saved).shape == stc.shape
    stc.to_mne().save(saved, ftype="h5", overwrite=True)
    with pytest.raises(ValueError, match="mne.read_source_estimate"):
        mne_reml.read_source_estimate(saved)
    with pytest.raises(FileNotFoundError):
        mne_reml.read_source_estimate(saved.parent / "absent")


def test_only_listed_records_are_constructed(tmp_path):
    path = shutil.copy(DATA / "v1-focal-stc.h5", tmp_path)
    with h5py.File(path, "a") as file:
        del file["mne_reml/manifest"]
        file["mne_reml/manifest"] = json.dumps({"record": "Counter", "fields": {}})
    with pytest.raises(ValueError, match="damaged"):
        mne_reml.read_source_estimate(path)


def test_version_1_files_still_give_their_numbers(close):
    expected, records = np.load(DATA / "v1-expected.npz"), set()
    for kind in FIXTURE["KINDS"]:
        path = DATA / f"v1-{kind}-stc.h5"
        stc = mne_reml.read_source_estimate(path)
        found = FIXTURE["numbers"](stc) | (FIXTURE["focal_numbers"](stc) if kind == "focal" else {})
        for name, values in found.items():
            close(values, expected[f"{kind} {name}"], 1e-6)
        if kind == "focal":
            assert np.isnan(stc.fit.response_log_bf) and stc.fit.field_error is None
        with h5py.File(path) as file:
            records |= set(re.findall(r'"record": "(\w+)"', file["mne_reml/manifest"][()].decode()))
    assert records == set(_RECORDS)


@pytest.fixture(scope="module")
def version_1(tmp_path_factory):
    """A folder with one version-1 file of each kind."""
    folder = tmp_path_factory.mktemp("version-1")
    with tarfile.open(FURTHER["ARCHIVE"]) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def surface(version_1, tmp_path):
    """A file of the present version that has every part: patches, background and calibration."""
    mne_reml.read_source_estimate(version_1 / "v1-surface-stc.h5").save(tmp_path / "a")
    return tmp_path / "a-stc.h5"


def readings(path, kind="surface"):
    return FURTHER["readings"](mne_reml.read_source_estimate(path), kind)


@pytest.mark.parametrize("kind", FURTHER["KINDS"])
def test_version_1_opens_whole_and_is_saved_as_the_present_one(version_1, kind, tmp_path, close):
    old, new = version_1 / f"v1-{kind}-stc.h5", tmp_path / "a-stc.h5"
    mne_reml.read_source_estimate(old).save(new)
    with h5py.File(new) as file:
        assert file["mne_reml"].attrs["version"] == 2 and "manifest" not in file["mne_reml"]
    with np.load(version_1 / "expected.npz") as stored:
        prefix = f"{kind} "
        expected = {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}
    for path in (old, new):
        found = readings(path, kind)
        assert found.keys() == expected.keys()
        for name, values in found.items():
            close(values, expected[name], 1e-6)


def test_a_version_1_calibration_opens_whole(version_1, tmp_path):
    old = mne_reml.read_calibration(version_1 / "v1-cal.h5")
    old.save(tmp_path / "a-cal.h5")
    inside = mne_reml.read_source_estimate(version_1 / "v1-surface-stc.h5").calibration
    for calibration in (old, mne_reml.read_calibration(tmp_path / "a-cal.h5")):
        assert repr(calibration) == (version_1 / "calibration.txt").read_text("utf-8")
        np.testing.assert_array_equal(calibration.maps.intervals, inside.maps.intervals)
        np.testing.assert_array_equal(calibration.maps.regions, inside.maps.regions)


@pytest.mark.parametrize(
    "part, name, reading",
    [
        ("axes", "parcel_counts", "label interval"),
        ("axes", "log_snrs", "interval"),
        ("axes", "prominences", "interval"),
        ("axes", "nominal_z", "interval"),
        ("floors", "relative_errors", "interval"),
        ("floors", "blur", "regions 0.999 True"),
        ("floors", "blur_of_extent", "regions 0.999 True"),
    ],
)
def test_the_axes_and_floors_in_a_file_are_used(surface, part, name, reading):
    before = readings(surface)
    with h5py.File(surface, "a") as file:
        group = file[f"mne_reml/uncertainty/calibration/maps/{part}"]
        if name in group:
            group[name][...] = group[name][()] / 2
        else:
            group.attrs[name] *= 30
    after = readings(surface)
    assert not np.array_equal(after[reading], before[reading])
    np.testing.assert_array_equal(after["raw interval"], before["raw interval"])


def test_what_a_later_release_adds_is_passed_over_or_named(surface):
    before = readings(surface)
    with h5py.File(surface, "a") as file:
        file["mne_reml/fit"].attrs["a later field"] = 1.0
        file["mne_reml/uncertainty/view/base/a later array"] = np.ones(3)
    np.testing.assert_equal(readings(surface), before)
    with h5py.File(surface, "a") as file:
        file["mne_reml/uncertainty/view/base"].attrs["kind"] = "later"
    with pytest.raises(ValueError, match="distribution of kind 'later'.*Upgrade"):
        mne_reml.read_source_estimate(surface)


def test_a_new_kind_of_distribution_needs_only_its_entry(stc, tmp_path, monkeypatch, close):
    class Single(ModelAverage):
        pass

    uncertainty, space = stc._state()
    base = Single([uncertainty.view.base], np.ones(1))
    stc = stc.copy()._attach((uncertainty.with_view(base=base), space))
    with pytest.raises(TypeError, match="Single cannot be saved"):
        stc.save(tmp_path / "a")
    kind = Kind(
        Single,
        lambda single: {"only": DISTRIBUTIONS.pack(single.parts[0])},
        lambda tree: Single([DISTRIBUTIONS.unpack(tree["only"])], np.ones(1)),
    )
    monkeypatch.setitem(DISTRIBUTIONS.kinds, "single", kind)
    stc.save(tmp_path / "a")
    back = mne_reml.read_source_estimate(tmp_path / "a")
    assert type(back._state()[0].view.base) is Single
    close(back.variance, stc.variance)


def test_every_field_of_the_report_is_saved_whatever_its_names(stc, tmp_path):
    stc = stc.copy()
    stc._fit = replace(stc.fit, hint_trust={"z/é": 0.25, "container": 0.5, "": 0.25})
    stc.save(tmp_path / "a")
    back = mne_reml.read_source_estimate(tmp_path / "a").fit
    assert list(back.hint_trust) == ["z/é", "container", ""]
    assert back.evidence() == stc.fit.evidence()
    assert back.response_log_bf == stc.fit.response_log_bf
    for name in vars(stc.fit).keys() - {"evidence", "response", "sensors"}:
        np.testing.assert_equal(getattr(back, name), getattr(stc.fit, name), name)


def test_a_shared_array_is_stored_and_read_once(stc, tmp_path):
    mne_reml.group_mean([stc, 2 * stc]).save(tmp_path / "a")
    with h5py.File(tmp_path / "a-stc.h5") as file:
        subjects = read_tree(file["mne_reml"])["uncertainty"]["view"]["base"]["subjects"]
    first, second = (view["base"]["background"]["cross"] for view in subjects)
    assert first is second


@pytest.mark.parametrize("fault", ["missing array", "short axis", "wild index", "attribute"])
def test_a_file_whose_parts_do_not_fit(surface, fault):
    with h5py.File(surface, "a") as file:
        group = file["mne_reml/uncertainty"]
        snr = np.float64(group.attrs["snr"]).tobytes()
        if fault == "missing array":
            del group["view/base/timeline/data"]
        elif fault == "short axis":
            del group["calibration/maps/axes/log_snrs"]
            group["calibration/maps/axes/log_snrs"] = [1.0, 2.0]
        elif fault == "wild index":
            group["view/base/patches/loadings/indices"][0] = 10**6
    if fault == "attribute":
        surface.write_bytes(surface.read_bytes().replace(snr, bytes(8)))
    with pytest.raises(ValueError, match="damaged"):
        mne_reml.read_source_estimate(surface)
