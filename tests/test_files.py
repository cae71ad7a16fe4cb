"""Estimates and calibrations on disk."""

import json
import re
import runpy
import shutil
from pathlib import Path

import h5py
import mne
import numpy as np
import pytest

import mne_reml
from mne_reml._io import storage
from mne_reml.estimate.reading import _RECORDS

DATA = Path(__file__).parent / "data"
FIXTURE = runpy.run_path(str(DATA / "make_fixture.py"))


@pytest.fixture(scope="module")
def invert(respond, small_calibration):
    def invert(head, priors="smoothness", **options):
        options = dict(noise_cov=head.noise_cov, calibration=small_calibration) | options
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
    conditions = {"a": respond(small)[0], "b": respond(small, [], seed=1)[0]}
    return {
        "focal": lambda: invert(small, None),
        "vector": lambda: invert(small, pick_ori="vector"),
        "volume": lambda: invert(volume, "prelocalization"),
        "discrete": lambda: invert(remodel(volume, src=src), loose=0),
        "mixed": lambda: invert(mixed),
        "contrast": lambda: model.apply_conditions(conditions).contrast("a", "b"),
        "derived": lambda: (1 - 1e9 * stc).in_label(small.label((-45, -20, 45), 40)).crop(0).mean(),
        "group": lambda: mne_reml.group_mean([stc, invert(small, "identity")]),
    }


@pytest.mark.parametrize(
    "kind", ["focal", "vector", "volume", "discrete", "mixed", "contrast", "derived", "group"]
)
def test_round_trip(estimates, kind, tmp_path, close):
    stc, path = estimates[kind](), tmp_path / "é a-stc.h5"
    stc.save(path)
    mne_reml.read_source_estimate(path).save(path, overwrite=True)
    plain, back = mne.read_source_estimate(path), mne_reml.read_source_estimate(path)
    assert type(back) is type(stc) and type(plain) is stc.plain_class
    assert repr(back) == repr(stc)
    np.testing.assert_array_equal(plain.data, stc.data)
    for numbers in [FIXTURE["numbers"], *([FIXTURE["focal_numbers"]] if kind == "focal" else [])]:
        for actual, expected in zip(numbers(back).values(), numbers(stc).values(), strict=True):
            close(actual, expected, 1e-10)
    if kind != "group":
        assert back.fit.weights == stc.fit.weights
        with pytest.raises(RuntimeError, match="no sensor data"):
            back.fit.residual()


def test_a_calibration_file_gives_the_same_intervals(
    small, invert, stc, small_calibration, tmp_path
):
    path = tmp_path / "a-cal.h5"
    small_calibration.save(path)
    with pytest.raises(FileExistsError):
        small_calibration.save(path)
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
        arrays = [item for item in file[group].values() if isinstance(item, h5py.Dataset)]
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
        with h5py.File(path) as file:
            records |= set(re.findall(r'"record": "(\w+)"', file["mne_reml/manifest"][()].decode()))
    assert records == {record.__name__ for record in _RECORDS}
