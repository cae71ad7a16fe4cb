"""The command on trials, with a template, contrasts and a morph, against the library."""

import csv

import mne
import numpy as np
import pytest
from matplotlib.figure import Figure

import mne_reml
from mne_reml import cli

QUICK = ["--prior", "identity", "--calibration", "none", "-q"]
FIT = ["fit", "s-epo.fif", "s-fwd.fif", *QUICK]
EVENTS = {"tone/left": 1, "tone/right": 2}


@pytest.fixture
def epochs(small, respond, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    signals = [respond(small, [(x, -20, 45)], nave=24, n_times=30)[0].data for x in (-45, 45)]
    noise = np.random.default_rng(1).standard_normal((24, 32, 30))
    data = np.tile(signals, (12, 1, 1)) + np.linalg.cholesky(small.noise_cov.data) @ noise
    events = np.c_[100 * np.arange(24), np.zeros(24, int), np.tile([1, 2], 12)]
    info = mne.create_info(small.info.ch_names, 200.0, "eeg")
    mne.EpochsArray(data, info, events, -0.05, EVENTS).save("s-epo.fif")
    small.fwd.save("s-fwd.fif")
    return mne.read_epochs("s-epo.fif")


def saved(name):
    return mne_reml.read_source_estimate(name)


def test_conditions_and_contrasts_share_one_fit(epochs, close, tmp_path):
    asked = ["--condition", "tone/left", "--contrast", "tone/left", "right"]
    asked += ["--contrast", "tone/left=0.5", "right=0.5", "--tmin", "0"]
    assert cli.main([*FIT, *asked, "-o", "s-stc.h5"]) == 0
    fwd = mne.read_forward_solution("s-fwd.fif")
    model = mne_reml.make_inverse_model(epochs.info, fwd, ["identity"], calibration=None)
    left, right = model.apply_conditions([epochs["left"], epochs["right"]], tmin=0).values()
    close(saved("s-tone_left").data, left.data)
    close(saved("s-tone_left-minus-right").data, left.data - right.data)
    close(saved("s-contrast2").data, (left.data + right.data) / 2)
    assert len(list(tmp_path.glob("*.h5"))) == 3


def test_template_and_forward_error(epochs, fit_head, close, monkeypatch, tmp_path):
    head, given, fit = fit_head(epochs.info), [], mne_reml.apply_inverse
    monkeypatch.setattr(mne_reml, "apply_inverse", lambda *a, **k: given.append(k) or fit(*a, **k))
    monkeypatch.setattr(mne_reml.viz, "add_to_report", lambda *_, **k: given.append(k))
    monkeypatch.setattr(mne_reml.viz, "plot_head", lambda *_, **__: Figure((1, 1)))
    template = ["--template", "--spacing", "ico2", "--subjects-dir", str(head.subjects_dir)]
    options = ["--forward-error", "shift=0.02", "-o", "s", "--report", "s.html"]
    assert (
        cli.main(["fit", "s-epo.fif", *template, "--montage", "biosemi32", *QUICK, *options]) == 0
    )
    close(saved("s").data, fit(epochs, head.fwd, ["identity"]).data, 1e-5)
    error = given[0]["forward_error"]
    assert (error.shift, error.orientation) == (0.02, head.forward_error.orientation)
    assert given[1]["subjects_dir"] == head.subjects_dir
    assert "Sensors on the template head" in (tmp_path / "s.html").read_text("utf-8")


def test_table(epochs):
    asked = ["--condition", "left", "--contrast", "left=1", "right=-1", "--table", "s.csv"]
    assert cli.main([*FIT, "--prior", "focal", *asked, "-o", "s"]) == 0
    with open("s.csv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["estimate"] for row in rows} == {"left", "'+1 left -1 right"}
    assert sorted(row["hemisphere"] for row in rows[:2]) == ["lh", "rh"] and not rows[0]["label"]
    assert float(rows[0]["mni_x_mm"]) == pytest.approx(saved("s-left").source_table().mni_x_mm[0])


def test_morph(epochs, small, close):
    anatomy = {"subject_to": small.subject, "subjects_dir": small.subjects_dir}
    morph = mne.compute_source_morph(small.fwd["src"], spacing=3, **anatomy)
    morph.save("s-morph.h5")
    assert cli.main([*FIT, "--condition", "left", "--morph", "s-morph.h5", "-o", "a"]) == 0
    stc = mne_reml.apply_inverse(epochs["left"], small.fwd, ["identity"])
    close(saved("a").data, morph.apply(stc.to_mne()).data, 1e-4)
    by_name = ["--morph", small.subject, "--subjects-dir", str(small.subjects_dir)]
    assert cli.main([*FIT, *by_name, "-o", "b"]) == 0
    assert saved("b").variance.shape == (20484, 30)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--condition", "up"], "The events are 'tone/left', 'tone/right'"),
        (["--contrast", "tone", "left"], "'tone' and 'left' share trials"),
        (["--contrast", "left"], "two different conditions"),
        (["--contrast", "left=0", "right=0"], "two different conditions"),
        (["--condition", "a/b", "--condition", "A b"], "would share a file"),
        (["--forward-error", "shift=5"], "metres"),
        (["--morph", "nobody"], "a -morph.h5 file or a subject"),
        (["--table", "s.csv"], "add focal"),
        (["--table", "s-stc.h5"], "same name"),
        (["--spacing", "ico3"], "go with --template"),
    ],
)
def test_errors_come_before_the_fit(epochs, capsys, monkeypatch, arguments, cause):
    for name in ("apply_inverse", "make_inverse_model"):
        monkeypatch.setattr(mne_reml, name, lambda *_, **__: pytest.fail("long work began"))
    assert cli.main([*FIT, *arguments, "-o", "s"]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["--template"], ["--forward-error", "tilt=1"]])
def test_wrong_arguments(arguments):
    with pytest.raises(SystemExit, match="2"):
        cli.main([*FIT, *arguments, "-o", "s"])
