"""The command gives what the library gives, and fails early, briefly and harmlessly."""

import csv
import re
import shutil
import subprocess
import sys

import matplotlib.pyplot as plt
import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mne_reml
from mne_reml import cli
from mne_reml.cli.arguments import make_parser

FILES = ["s-ave.fif", "s-fwd.fif", "--cov", "s-cov.fif"]
DATA = [*FILES, "--condition", "left"]
QUICK = ["--prior", "identity", "lh.v.label", "--calibration", "none"]
HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def head(make_head):
    return make_head("biosemi32")


@pytest.fixture(scope="module")
def originals(head, respond, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    evokeds = [respond(head, [(x, -20, 45)])[0] for x in (-45, 45)]
    evokeds[0].comment, evokeds[1].comment = "left", HOSTILE
    mne.write_evokeds(folder / "s-ave.fif", evokeds)
    mne.write_forward_solution(folder / "s-fwd.fif", head.fwd)
    head.noise_cov.save(folder / "s-cov.fif")
    head.label((-45, -20, 45), 20).save(folder / "v-lh.label")
    (folder / "v-lh.label").rename(folder / "lh.v.label")
    (folder / "cut-fwd.fif").write_bytes((folder / "s-fwd.fif").read_bytes()[:5000])
    (folder / "old-stc.h5").write_text("precious")
    return folder


@pytest.fixture
def study(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "study"))
    return tmp_path / "study"


def read_inputs():
    evoked = mne.read_evokeds("s-ave.fif", "left")
    return evoked, mne.read_forward_solution("s-fwd.fif"), mne.read_cov("s-cov.fif")


def test_fit_equals_the_library(study, capsys):
    options = ["--tmin", "0.02", "--loose", "0.5", "--depth", "none", "--baseline", "none", "0"]
    assert cli.main(["fit", *DATA, *QUICK, *options, "-o", "old", "--overwrite"]) == 0
    printed = capsys.readouterr()
    assert "Wrote old-stc.h5" in printed.out and "Log evidence" in printed.out
    assert "Fitting" in printed.err and "Fitting" not in printed.out

    evoked, fwd, cov = read_inputs()
    priors = ["identity", mne.read_label("lh.v.label")]
    expected = mne_reml.apply_inverse(
        evoked.apply_baseline(), fwd, priors, noise_cov=cov, tmin=0.02, loose=0.5, depth=None
    )
    saved = mne_reml.read_source_estimate("old-stc.h5")
    assert expected.data.any() and saved.calibration is None
    assert_allclose(saved.data, expected.data)
    assert_allclose(saved.variance, expected.variance)


def test_fit_with_default_priors_writes_a_report(study, head, capsys):
    report = ["--report", "r.html", "--subjects-dir", str(head.subjects_dir)]
    arguments = [*FILES, "--condition", "1", "--calibration", "none", "-q", "-o", "new.h5"]
    assert cli.main(["fit", *arguments, *report]) == 0
    printed = capsys.readouterr()
    assert "<Region" in printed.out and "Fitting" not in printed.err
    assert mne_reml.read_source_estimate("new.h5").credible_regions()[0].peak_position[0] > 0
    html = (study / "r.html").read_text("utf-8")
    assert 'alt="Probability map"' in html
    assert HOSTILE not in html and "&lt;script&gt;alert" in html


def test_compare_equals_the_library(study, capsys):
    name = 'with, "label"'
    models = ["--model", "plain", "identity", "--model", name, "identity", "lh.v.label"]
    assert cli.main(["compare", *DATA, *models, "-o", "t.csv"]) == 0
    assert name in capsys.readouterr().out
    evoked, fwd, cov = read_inputs()
    models = {"plain": ["identity"], name: ["identity", mne.read_label("lh.v.label")]}
    expected = mne_reml.compare_priors(evoked, fwd, models, noise_cov=cov).log_evidence
    with open("t.csv", encoding="utf-8") as file:
        written = {row["model"]: float(row["log_evidence"]) for row in csv.DictReader(file)}
    assert written == pytest.approx(expected)


def test_ica_reaches_the_forward_model(study, head):
    evoked, fwd, cov = read_inputs()
    raw = mne.io.RawArray(np.random.default_rng(0).laplace(0, 1e-6, (32, 2000)), head.info)
    ica = mne.preprocessing.ICA(3, random_state=0).fit(raw, verbose="error")
    ica.exclude = [0]
    ica.save("s-ica.fif")
    ica.apply(evoked).save("clean-ave.fif")
    arguments = ["clean-ave.fif", *FILES[1:], *QUICK, "--ica", "s-ica.fif", "-o", "new"]
    assert cli.main(["fit", *arguments]) == 0
    priors = ["identity", mne.read_label("lh.v.label")]
    expected = mne_reml.apply_inverse(evoked, fwd, priors, noise_cov=cov, cleaning=ica).data
    saved = mne_reml.read_source_estimate("new").data
    assert_allclose(saved, expected, atol=1e-4 * np.abs(expected).max())


def test_compare_every_subset(study, capsys):
    assert cli.main(["compare", *DATA, "--prior", "identity", "--prior", "smoothness"]) == 0
    out = capsys.readouterr().out
    assert "3 models" in out and "identity + smoothness" in out


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["fit", *DATA, "-o", "old"], "old-stc.h5 exists. Pass --overwrite"),
        (["fit", *DATA, "-o", "no/new"], "folder no does not exist"),
        (["fit", *DATA, "-o", "new", "--report", "no/r.html"], "folder no does not exist"),
        (["fit", *DATA, "-o", "new", "--report", "r.pdf"], "must end in .html"),
        (["fit", *DATA, "-o", "new", "--report", "r.html", "--subjects-dir", "."], "lh.inflated"),
        (["fit", *DATA, "-o", "new", "--prior", "dspm"], "Unknown prior 'dspm'"),
        (["fit", *DATA, "-o", "new", "--prior", "lh.no.label"], "lh.no.label does not exist"),
        (["fit", *FILES, "-o", "new"], "--condition, by index or name: 0 'left'"),
        (["fit", *FILES, "-o", "new", "--condition", "2"], "--condition"),
        (["fit", "s-fwd.fif", "s-ave.fif", "-o", "new"], "Cannot read the evoked response"),
        (["fit", "s-ave.fif", "cut-fwd.fif", *DATA[2:], "-o", "new"], "Cannot read the forward"),
        (["compare", *DATA, "--model", "identity"], "a name and then its priors"),
        (["compare", *DATA, *["--model", "a", "focal"] * 2], "Two models are named 'a'"),
        (["compare", *DATA, "--prior", "focal", "-o", "s-cov.fif", "--overwrite"], "also an input"),
        (["demo", "-o", "no/demo.png"], "folder no does not exist"),
        (["demo", "-o", "s-ave.fif"], "must end in .png"),
    ],
)
def test_errors_come_first_on_one_line_and_change_nothing(
    study, capsys, monkeypatch, arguments, cause
):
    for name in ("apply_inverse", "compare_priors", "make_inverse_model"):
        monkeypatch.setattr(mne_reml, name, lambda *_, **__: pytest.fail("long work began"))
    before = {path: path.read_bytes() for path in study.iterdir()}
    assert cli.main([*arguments, "--quiet"]) == 1
    printed = capsys.readouterr()
    assert not printed.out and printed.err.count("\n") == 1
    assert printed.err.startswith("mne-reml: error: ") and cause in printed.err
    assert {path: path.read_bytes() for path in study.iterdir()} == before


def test_traceback_and_interrupt(study, monkeypatch):
    with pytest.raises(FileExistsError):
        cli.main(["fit", *DATA, "-o", "old", "--traceback"])

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(mne_reml, "apply_inverse", interrupt)
    assert cli.main(["fit", *DATA, "-o", "old", "--overwrite"]) == 130
    assert (study / "old-stc.h5").read_text() == "precious"


@pytest.mark.parametrize("command", ["demo", "fit", "compare"])
def test_help_has_an_example_that_parses(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    example = capsys.readouterr().out.split("example:")[1].split()
    assert make_parser().parse_args(example[1:]).run.__name__ == f"run_{command}"


def test_wrong_arguments_exit_with_2_and_one_line():
    command = [sys.executable, "-m", "mne_reml.cli", "fit", "only-ave.fif", "-o", "new"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and result.stderr.count("\n") == 1 and "FWD" in result.stderr


def test_demo_finds_its_sources_and_draws_them(make_head, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(mne_reml.datasets, "template_head", lambda *a, **_: make_head(*a))
    monkeypatch.setattr("mne_reml.cli.demo._DEMO_SIMULATIONS", 10)
    assert cli.main(["demo", "-o", str(tmp_path / "demo.png")]) == 0
    out = capsys.readouterr().out
    errors = [float(error) for error in re.findall(r"peaks (\S+) mm from the truth", out)]
    assert len(errors) == 2 and max(errors) < 20
    assert "focal" in out and "Log evidence" in out
    assert np.mean(np.ptp(plt.imread(tmp_path / "demo.png")[..., :3], axis=2) > 0.15) > 0.01
