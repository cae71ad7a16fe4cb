"""The command harms no file, and writes what it was given as it was meant."""

import csv
import os
import stat
import sys
import time
from pathlib import Path

import mne
import numpy as np
import pytest

import mne_reml
from mne_reml import cli
from mne_reml._utils.parallel import run_all

DATA = ["s-ave.fif", "s-fwd.fif", "--cov", "s-cov.fif", "-q"]
FIT = ["fit", *DATA, "--prior", "identity", "--calibration", "none"]


def write_study(head, evoked, cov):
    evoked.save("s-ave.fif")
    mne.write_forward_solution("s-fwd.fif", head.fwd)
    cov.save("s-cov.fif")


@pytest.fixture
def study(small, respond, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study(small, respond(small)[0], small.noise_cov)
    small.label((-45, -20, 45), 30).save("v-lh.label")


@pytest.mark.parametrize("option", [["--prior"], ["--model", "a"]])
def test_a_label_is_an_input_too(study, capsys, option):
    before = Path("v-lh.label").read_bytes()
    priors = [*option, "identity", "v-lh.label"]
    assert cli.main(["compare", *DATA, *priors, "-o", "./v-lh.label", "--overwrite"]) == 1
    assert "also an input" in capsys.readouterr().err
    assert Path("v-lh.label").read_bytes() == before


@pytest.mark.parametrize("name", ["here/", "absent/", "."])
def test_a_folder_is_no_output(study, capsys, name):
    os.mkdir("here")
    before = set(Path().rglob("*"))
    for command in (FIT, ["compare", *DATA, "--prior", "identity"]):
        assert cli.main([*command, "-o", name]) == 1
        assert "is a folder; name a file" in capsys.readouterr().err
    assert set(Path().rglob("*")) == before


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_a_replaced_file_keeps_its_mode(study, mode):
    Path("a-stc.h5").touch()
    os.chmod("a-stc.h5", mode)
    assert cli.main([*FIT, "-o", "a", "--overwrite"]) == 0
    status = os.stat("a-stc.h5")
    assert stat.S_IMODE(status.st_mode) == mode and status.st_size


def test_names_are_no_formulas(study):
    names = ["=1+1", "+a", "@b", " =2", "a=b"]
    models = [word for name in names for word in ("--model", name, "identity")]
    assert cli.main(["compare", *DATA, *models, "-o", "a.csv"]) == 0
    with open("a.csv", newline="", encoding="utf-8") as file:
        written = {row["model"] for row in csv.DictReader(file)}
    assert written == {"'=1+1", "'+a", "'@b", "' =2", "a=b"}


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bars_are_for_terminals(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with mne.use_log_level("info"):
        run_all(time.sleep, [(0.55,)], None, "Waiting")
    assert ("Waiting" in capsys.readouterr().err) == is_terminal


@pytest.fixture(scope="module")
def cleaned(both, respond):
    """An ICA over MEG and EEG, its matrix, and a response and a covariance that went through it."""
    samples = np.random.default_rng(0).laplace(size=(338, 1000))
    raw = mne.io.RawArray(np.linalg.cholesky(both.noise_cov.data) @ samples, both.info)
    ica = mne.preprocessing.ICA(6, method="infomax", max_iter=2, random_state=0)
    ica.fit(raw, verbose="error").exclude = [1, 4]
    scales = np.sqrt(both.noise_cov.data.diagonal())
    pulses = ica.apply(mne.EvokedArray(np.c_[np.diag(scales), 0 * scales], both.info)).data
    matrix = (pulses[:, :-1] - pulses[:, -1:]) / scales
    evoked, cov = respond(both)[0], both.noise_cov.copy()
    evoked.data, cov["data"] = matrix @ evoked.data, matrix @ cov.data @ matrix.T
    return ica, matrix, evoked, cov


def test_an_ica_with_one_type_of_channels(both, cleaned, close, tmp_path, monkeypatch):
    ica, matrix, evoked, cov = cleaned
    monkeypatch.chdir(tmp_path)
    write_study(both, evoked, cov)
    ica.save("s-ica.fif")
    options = ["--ica", "s-ica.fif", "--channels", "grad", "--depth", "none"]
    assert cli.main([*FIT, *options, "-o", "a"]) == 0
    fwd = both.fwd.copy()
    fwd["sol"]["data"] = matrix @ fwd["sol"]["data"]
    options = dict(noise_cov=cov, depth=None, calibration=None)
    grads, saved = evoked.copy().pick("grad"), mne_reml.read_source_estimate("a-stc.h5")
    # The ICA passes some of the EEG's unknown reference on, so that pattern is left out.
    kinds = np.array(both.info.get_channel_types())
    pattern = matrix[kinds == "grad"] @ (kinds == "eeg")
    data = dict(nrow=1, ncol=204, row_names=None, col_names=grads.ch_names, data=pattern[None])
    grads.add_proj(mne.Projection(data=data, desc="reference"))
    close(saved.data, mne_reml.apply_inverse(grads, fwd, "identity", **options).data, 0.01)


def test_an_ica_with_nothing_in_exclude(both, cleaned, close):
    ica, _, evoked, cov = cleaned
    forgetful = ica.copy()
    forgetful.exclude = []

    def invert(cleaning, cov):
        options = dict(noise_cov=cov, cleaning=cleaning, calibration=None)
        return mne_reml.apply_inverse(evoked, both.fwd, "identity", **options)

    close(invert(forgetful, cov).data, invert(ica, cov).data)
    # Where the covariance does not show what it removed, the data do.
    told, found, ignored = (invert(each, both.noise_cov) for each in (ica, forgetful, None))
    assert ignored.fit.rank - found.fit.rank == 4  # two components, in MEG and in EEG
    assert np.abs(found.data).max(axis=1).argmax() == np.abs(told.data).max(axis=1).argmax()
