"""Tables, the record and the methods paragraph, against the truth and MNE's own look-ups."""

import shutil
from pathlib import Path

import mne
import nibabel
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mne_reml

POINT = (-45, -20, 45)


@pytest.fixture(scope="module")
def case(small, respond, small_calibration):
    evoked, currents = respond(small, [POINT], snr=40)
    evoked.info["bads"] = ["Oz"]
    options = {"noise_cov": small.noise_cov, "calibration": small_calibration, "random_state": 7}
    return mne_reml.apply_inverse(evoked, small.fwd, tmin=0, **options), currents[:, 20:]


@pytest.fixture
def someone(small, tmp_path):
    """A subject who lies 10 mm behind the template."""
    folder = shutil.copytree(small.subjects_dir / small.subject / "mri", tmp_path / "ann" / "mri")
    xfm = folder / "transforms" / "talairach.xfm"
    xfm.write_text(xfm.read_text().replace("0 1 0 0", "0 1 0 10"))
    return folder.parent


def test_the_table_holds_the_true_source(case, small):
    stc, currents = case
    row, at = stc.source_table().iloc[0], np.abs(currents).max(axis=1).argmax()
    true = mne.vertex_to_mni(stc.lh_vertno[at], 0, small.subject, small.subjects_dir)
    assert row.hemisphere == "lh" and row.probability > 0.9 and pd.isna(row.label)
    assert_allclose([row.mni_x_mm, row.mni_y_mm, row.mni_z_mm], true, atol=0.01)
    assert row.peak_latency_lower <= stc.times[currents[at].argmax()] <= row.peak_latency_upper
    assert row.peak_moment_lower < currents.max() < row.peak_moment_upper
    assert stc.source_table(tmin=0.15).peak_latency[0] >= 0.15
    labels = [small.label((45, -20, 45), 25, "other"), small.label(POINT, 25, "=hand")]
    assert stc.source_table(atlas=labels).label[0] == "=hand"
    with pytest.raises(FileNotFoundError, match="lh.none.annot"):
        stc.source_table(atlas="none", subjects_dir=small.subjects_dir)


def test_another_subject_needs_its_anatomy(case, someone):
    stc, expected = case[0].copy(), case[0].source_table()
    stc.subject = "ann"
    assert stc.source_table().mni_x_mm.isna().all()
    codes = np.zeros(10242, int)
    codes[expected.vertex[0]] = 1
    colours = np.array([[9, 9, 9, 0], [1, 2, 3, 0]])
    (someone / "label").mkdir()
    for hemi in ("lh", "rh"):
        path = someone / "label" / f"{hemi}.aparc.annot"
        nibabel.freesurfer.write_annot(path, codes, colours, ["rest", "hand"])
    table = stc.source_table(subjects_dir=someone.parent)
    assert table.label[0] == "hand-lh"
    assert_allclose(table.mni_y_mm, expected.mni_y_mm + 10, atol=1e-3)


def test_a_volume_is_named_by_its_segmentation(volume, respond, someone):
    image = nibabel.load(someone / "mri" / "T1.mgz")
    codes = np.full(image.shape, 42, np.int32)
    codes[64:] = 3  # FreeSurfer's first axis runs to the left
    nibabel.save(nibabel.MGHImage(codes, image.affine), someone / "mri" / "aparc+aseg.mgz")
    options = {"noise_cov": volume.noise_cov, "calibration": None}
    stc = mne_reml.apply_inverse(respond(volume, [POINT])[0], volume.fwd, **options)
    stc.subject = "ann"
    row = stc.source_table(subjects_dir=someone.parent).iloc[0]
    assert (row.hemisphere, row.label) == ("lh", "Left-Cerebral-Cortex")

    courses = stc.label_time_course({"all": np.ones(len(stc.data), bool)})
    along_y = courses.to_data_frame().query("component == 'y'")
    assert_allclose(along_y.estimate, stc.data[:, 1].mean(axis=0))


def test_an_empty_table_has_the_same_columns(case):
    empty = mne_reml.estimate.tables.source_table([], None, "auto", None, None, None)
    assert empty.dtypes.equals(case[0].source_table().dtypes)


def test_label_courses_in_long_format(case, small):
    stc, labels = case[0], [small.label(POINT, 25, "a"), small.label((45, -20, 45), 25, "b")]
    courses = stc.label_time_course(labels)
    wide = courses.to_data_frame(0.8).pivot(index="label", columns="time")
    expected = mne.extract_label_time_course(stc.to_mne(), labels, small.fwd["src"], "mean_flip")
    assert_allclose(wide["estimate"], expected, atol=1e-6 * np.abs(expected).max())
    assert_array_equal(wide["estimate"].columns, stc.times)
    assert_array_equal([wide["lower"], wide["upper"]], courses.credible_interval(0.8))


def test_the_record_is_kept_and_written_out(case, small, tmp_path):
    stc = case[0]
    record, text = stc.record, stc.methods_paragraph()
    assert record["versions"]["mne"] == mne.__version__ and record["seed"] == 7
    assert record["window"] == pytest.approx([0, 0.195])
    assert set(record["channels"]) == set(small.info.ch_names) - {"Oz"}
    for words in (
        "31 EEG channels",
        "0 and 195 ms",
        "40 trials",
        "324 sources",
        "35% in",
        "on 10 ",
    ):
        assert words in text
    record["settings"].clear()
    stc.copy().crop(0.05).save(tmp_path / "a")
    again = mne_reml.read_source_estimate(tmp_path / "a")
    assert again.record == stc.record != record and again.methods_paragraph() == text


def test_a_contrast_records_its_weights_and_the_seed_repeats_it(small, respond):
    evokeds = {"a": respond(small, nave=30)[0], "b": respond(small, seed=1)[0]}

    def fit(seed):
        options = {"calibration": None, "stationary": True, "random_state": seed}
        model = mne_reml.make_inverse_model(small.info, small.fwd, **options)
        return model.apply_conditions(evokeds).contrast("b", "a")

    stc = fit(np.random.default_rng(0))
    for words in ("30 and 40 trials", "by -1 and 1", "the same at all times", "no calibration"):
        assert words in stc.methods_paragraph()
    assert_array_equal(fit(stc.record["seed"]).data, stc.data)


def test_an_old_file_has_a_table_but_no_record():
    stc = mne_reml.read_source_estimate(Path(__file__).parent / "data" / "v1-focal-stc.h5")
    assert stc.record is None and len(stc.source_table()) == len(stc.credible_regions())
    with pytest.raises(ValueError, match="no record"):
        stc.methods_paragraph()
