"""``mne-reml group`` against the library, and when it is run again."""

import csv
import shutil
from pathlib import Path

import mne
import numpy as np
import pytest

import mne_reml
from mne_reml import cli
from mne_reml.cli.arguments import make_parser
from mne_reml.cli.study import find_members
from mne_reml.group.subjects import Subject

FILES = ["a-ave.fif", "=b-ave.fif", "c-ave.fif"]
OPTIONS = ["--fwd", "s-fwd.fif", "--cov", "s-cov.fif", "--calibration", "none", "-q", "-o", "out"]


class Focal(mne_reml.priors.Focal):
    def __init__(self, hint):
        super().__init__(hint, n_draws=128)


@pytest.fixture
def passes(small, respond, tmp_path, monkeypatch):
    """Write three subjects, and return the list of fits that are then made."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SUBJECTS_DIR", raising=False)
    for seed, name in enumerate(FILES):
        evokeds = [respond(small, snr=snr, seed=seed + snr, n_times=18)[0] for snr in (30, 10)]
        evokeds[0].comment, evokeds[1].comment = "loud", "soft"
        mne.write_evokeds(name, evokeds)
    small.fwd.save("s-fwd.fif")
    small.noise_cov.save("s-cov.fif")
    monkeypatch.setattr("mne_reml.group.subjects.Focal", Focal)
    made = []
    for method in (Subject.survey, Subject.fit):

        def counted(self, method=method):
            made.append((method.__name__, self.name))
            return method(self)

        monkeypatch.setattr(Subject, method.__name__, counted)
    monkeypatch.setattr(mne_reml.viz, "add_to_report", lambda *_, **__: None)
    return made


def rows(name):
    with open(name, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_contrast_is_the_librarys(passes, small, close, monkeypatch):
    monkeypatch.setattr("mne_reml.inverse.model.log_evidence", lambda *_: (0.0, 0.0, 0.0))  # slow
    small.label((-45, -20, 45), 30).save("hand-lh.label")
    asked = ["--contrast", "loud", "soft", "--labels", "hand-lh.label", "--save-subjects"]
    assert cli.main(["group", *FILES[:2], *asked, *OPTIONS]) == 0
    inputs = [*map(mne.read_evokeds, FILES[:2])], mne.read_forward_solution("s-fwd.fif")
    group = mne_reml.apply_group(*inputs, mne.read_cov("s-cov.fif"), calibration=None)
    group = group.contrast("loud", "soft")
    close(mne_reml.read_source_estimate("out/group-stc.h5").data, group.mean.data)
    close(mne_reml.read_source_estimate("out/subjects/_b-stc.h5").data, group.subjects[1].data)
    expected = group.subjects[1].label_time_course(mne.read_label("hand-lh.label")).data[0]
    own = [row for row in rows("out/labels.csv") if row["subject"] == "'=b"]
    close([float(row["estimate"]) for row in own], expected)
    assert rows("out/sources.csv")[0]["n_subjects"] == "2"


def test_a_bad_subject_is_named_and_a_rerun_keeps_the_others(passes, capsys):
    command = ["group", *FILES, "--condition", "loud", *OPTIONS]
    shutil.copy(FILES[2], "good")
    wild = mne.read_evokeds(FILES[2], "loud")
    wild.data[3] = np.nan
    wild.save(FILES[2], overwrite=True)
    assert cli.main(command) == 3
    assert "c is left out: NaN" in capsys.readouterr().err
    assert [bool(row["left_out"]) for row in rows("out/subjects.csv")] == [False, False, True]
    assert "Subjects left out" in Path("out/report.html").read_text("utf-8")

    shutil.copy("good", FILES[2])
    passes.clear()
    assert cli.main(command) == 0
    assert passes == [("survey", "c"), ("fit", "a"), ("fit", "=b"), ("fit", "c")]
    passes.clear()
    assert cli.main(command) == 0 and not passes

    # Neither the results of other settings nor a file that was edited are replaced unasked.
    assert cli.main([*command, "--tmin", "0"]) == 1
    Path("out/sources.csv").write_text("my notes")
    assert cli.main(command) == 1 and not passes
    assert capsys.readouterr().err.count("Pass --overwrite") == 2


def test_other_settings_and_odd_subjects_get_no_kept_pass(passes, monkeypatch, capsys):
    def survey(self):
        passes.append(self.name)
        return np.ones(3), np.ones((1, 3))

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Subject, "survey", survey)
    monkeypatch.setattr("mne_reml.group.apply.fit_together", stop)
    mne.read_evokeds(FILES[0], "loud").crop(0).save("short-ave.fif")
    command = ["group", "short-ave.fif", "gone-ave.fif", *FILES[:2], "--condition", "loud"]
    for change, n_new in [([], 2), ([], 0), (["--depth", "0.5"], 2)]:
        passes.clear()
        assert cli.main([*command, *OPTIONS, *change]) == 130 and len(passes) == n_new
    errors = capsys.readouterr().err
    assert "short is left out: It has 12 samples" in errors and "gone is left out" in errors


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.fif", "./a.fif", "--template"], "named twice"),
        (["a.fif", "b.fif"], "--fwd, or use --template"),
        (["a.fif", "b.fif", "c.fif", "--fwd", "x", "y"], "3 subjects, but --fwd names 2"),
        (["a.fif", "sources.csv", "--template", "--overwrite"], "also an input"),
    ],
)
def test_errors_come_before_any_work(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    Path("sources.csv").touch()
    assert cli.main(["group", *arguments, "-o", "."]) == 1
    assert cause in capsys.readouterr().err


def test_the_files_of_a_bids_folder(tmp_path):
    pytest.importorskip("mne_bids")
    ends = ["epo", "proc-clean_epo", "ave", "fwd", "proc-clean_cov"]
    for subject in ("01", "02", "average"):
        (folder := tmp_path / f"sub-{subject}" / "eeg").mkdir(parents=True)
        for name in (f"task-{task}_{end}" for task in ("see", "hear") for end in ends):
            (folder / f"sub-{subject}_{name}.fif").touch()
    (tmp_path / "sub-03").mkdir()

    def found(*chosen):
        arguments = ["group", str(tmp_path), "-o", "out", "--bids", "task=see", *chosen]
        return find_members(make_parser().parse_args(arguments))

    def names(member):
        return [Path(name).name.removeprefix("sub-02_task-see_") for name in member.files]

    _, second, third = found("proc=clean")
    assert names(second) == ["proc-clean_epo.fif", "fwd.fif"] and "no matching" in third.fault
    _, second = found("suffix=ave", "sub=01,02")
    assert names(second) == ["ave.fif", "fwd.fif", "proc-clean_cov.fif"]
    assert "Several files" in found()[0].fault
