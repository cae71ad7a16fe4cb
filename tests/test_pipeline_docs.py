"""The examples of the pages on pipelines and files run as they are written."""

import re
from pathlib import Path

import mne
import numpy as np
import pytest

import mne_reml
from mne_reml._utils.limits import LIMITS
from mne_reml.inverse.automatic_calibration import N_SIMULATIONS

DOCS = Path(__file__).parents[1] / "docs"
pytestmark = pytest.mark.skipif(not DOCS.is_dir(), reason="the docs are not installed")


def test_the_examples_run(small, volume, respond, tmp_path, monkeypatch, close):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "mne_reml.inverse.automatic_calibration.N_SIMULATIONS", dict.fromkeys(N_SIMULATIONS, 10)
    )
    trials = np.array([respond(small, nave=1, snr=10, seed=seed)[0].data for seed in range(10)])
    epochs = mne.EpochsArray(trials, small.info, tmin=-0.1)
    ica = mne.preprocessing.ICA(5, method="infomax", max_iter=2, random_state=0)
    ica.fit(epochs, verbose="error").exclude = [4]
    evokeds, src = [respond(small)[0], respond(small, [], seed=1)[0]], small.fwd["src"]
    label = small.label((-45, -20, 45), 30)
    morph = mne.compute_source_morph(
        src, subject_to=small.subject, src_to=src, subjects_dir=small.subjects_dir
    )
    names = dict(
        evokeds=evokeds,
        info=small.info,
        fwd=small.fwd,
        cov=small.noise_cov,
        label=label,
        epochs=epochs,
        raw=mne.io.RawArray(np.hstack(trials), small.info),
        stcs=[mne_reml.apply_inverse(evoked, small.fwd, "identity") for evoked in evokeds],
        morphs=[morph, morph],
        common_src=src,
        common_label=label,
        volume_fwd=volume.fwd,
        volume_stc=mne_reml.apply_inverse(respond(volume)[0], volume.fwd),
        ica=ica,
        ica_evoked=ica.apply(epochs.average()),
        ica_cov=mne.compute_covariance(ica.apply(epochs.copy()), tmax=0, verbose="error"),
    )
    for page in ("pipelines.md", "files.md"):
        for block in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S):
            exec(block, names)
    band = names["restored"].label_time_course(label).credible_interval()
    close(np.array(band), np.array(names["courses"].credible_interval()))


def test_the_limits_are_stated():
    page = (DOCS / "troubleshooting.md").read_text("utf-8")
    assert all(f"| {limit:,} |" in page for limit in LIMITS.values())
