"""What goes from a group into a paper."""

import mne
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imsave
from numpy.testing import assert_allclose

import mne_reml
from mne_reml.group.frame import Frame
from mne_reml.group.subjects import Subject

NAMES, POINT = ["ann", "<b>bo</b>", "cy", "di"], (-45, -20, 45)


@pytest.fixture(scope="module")
def evokeds(small, respond):
    """Three subjects with one source, and a last with another."""
    points = [POINT] * 3 + [(40, -70, 15)]
    return [
        respond(small, [point], seed=seed, nave=40 + seed, n_times=24)[0]
        for seed, point in enumerate(points)
    ]


@pytest.fixture(scope="module")
def group(small, evokeds):
    return mne_reml.apply_group(evokeds, small.fwd, small.noise_cov, names=NAMES, calibration=None)


def test_label_courses_list_each_subject(small, group, close):
    labels = {"near": small.label(POINT, 30), "far": small.label((40, -70, 15), 30)}
    courses = (-2 * group.mean).crop(0).label_time_course(labels)
    frame = courses.to_data_frame()
    assert list(frame) == ["subject", "label", "time", "estimate", "se"]
    for name, stc in zip(NAMES, group.subjects, strict=True):
        own, rows = (-2 * stc).crop(0).label_time_course(labels), frame[frame.subject == name]
        close(rows.estimate, own.data.ravel())
        close(rows.se, np.sqrt(own.variance).ravel())
        assert [*rows.label.unique()] == own.names
    close(courses.to_data_frame(by_subject=False).upper, courses.credible_interval()[1].ravel())
    with pytest.raises(ValueError, match="by_subject=False"):
        courses.to_data_frame(simultaneous=True)
    with pytest.raises(ValueError, match="estimate of a group"):
        own.to_data_frame(by_subject=True)


def test_tables_say_who_shows_a_source(group):
    assert group.mean.source_table().n_subjects[0] == 3
    assert "n_subjects" not in group.subjects[0].source_table()
    table = group.subject_table()
    assert [0 in shows for shows in table.shows] == [True, True, True, False]
    assert [*table.subject] == NAMES and [*table.n_trials] == [40, 41, 42, 43]


def test_the_methods_describe_the_group(group, tmp_path):
    group.mean.save(tmp_path / "a")
    text = mne_reml.read_source_estimate(tmp_path / "a-stc.h5").methods_paragraph()
    assert "40 to 43 trials" in text and "mean, from 4 subjects" in text and "morphed" not in text
    assert "2 subjects less that of 2" in group.difference([1, 0, 1, 0]).methods_paragraph()
    assert group.covariate([20, 30, 50, 60]).record["effect"]["values"] == [20, 30, 50, 60]
    own = group.subjects[1].methods_paragraph()
    assert "41 trials" in own and "Each of 4 subjects" in own and "population" not in own


def test_the_report_covers_every_subject(group, monkeypatch, tmp_path):
    monkeypatch.setattr(mne, "get_config", lambda key: None)
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: imsave(path, [[0]]))  # slow
    mne_reml.viz.add_to_report(report := mne.Report(), group)
    report.save(tmp_path / "a.html", open_browser=False)
    page = (tmp_path / "a.html").read_text("utf-8")
    for text in ("Subjects that show it", "Source 1 in each subject", "Subject di: data and fit"):
        assert text in page
    assert "<b>bo" not in page and "&lt;b&gt;bo" in page


def test_the_probability_map_holds_the_shared_centre(group):
    mean = group.mean
    chances, region = mean.probability_map(), mean.credible_regions()[0]
    assert chances.get_peak("lh")[0] == region.peak[1]
    assert chances.lh_data.sum() == pytest.approx(region.probability, abs=0.05)


def morph_to(head, target):
    options = dict(src_to=target.fwd["src"], subjects_dir=head.subjects_dir, smooth="nearest")
    return mne.compute_source_morph(head.fwd["src"], subject_to=head.subject, **options)


def test_mni_coordinates_after_morphs_and_a_named_warning(small, evokeds, monkeypatch):
    """The subjects' MRI frames lie 2 cm from the target's, as real ones do."""
    fwd = small.fwd.copy()
    fwd["mri_head_t"]["trans"][2, 3] += 0.02
    morph = morph_to(small, small)
    verdicts = iter([[], ["It is poor."]])
    monkeypatch.setattr("mne_reml.group.subjects.faults_of", lambda *_: next(verdicts))
    with pytest.warns(RuntimeWarning, match="Subject 1: It is poor"):
        mean = mne_reml.apply_group(evokeds[:2], fwd, small.noise_cov, morph, calibration=None).mean
    row = mean.source_table(subjects_dir=small.subjects_dir).iloc[0]
    expected = mne.vertex_to_mni(row.vertex, 0, small.subject, small.subjects_dir)
    assert_allclose([row.mni_x_mm, row.mni_y_mm, row.mni_z_mm], expected, atol=0.01)
    assert "morphed to fsaverage5" in mean.methods_paragraph()


def test_a_morph_to_fewer_vertices_leaves_no_location_behind(small, eeg):
    subjects = [Subject(name, {}, eeg.fwd, None, (None, None)) for name in "ab"]
    frame = Frame.of(subjects, [morph_to(eeg, small)] * 2)
    own = Frame.of(subjects, [None, None]).positions[0]
    assert np.linalg.norm(frame.positions[0] - own, axis=1).max() < 0.005
