"""Text and notebook summaries."""

import pickle
import subprocess
import sys
from functools import partial
from xml.etree import ElementTree

import mne
import pytest

import mne_reml

NAME = '<b>A1 & "co"</b>'


def test_summaries_are_short_keep_names_as_text_and_start_no_work(small, respond, monkeypatch):
    for costly in (
        "mne_reml.inverse.automatic_calibration.Calibrator.for_data",
        "mne_reml.inverse.model.log_evidence",
    ):
        monkeypatch.setattr(costly, lambda *args: pytest.fail("a summary started costly work"))
    evoked, label = respond(small)[0], small.label((-45, -20, 45), 30, name=NAME)
    model = mne_reml.make_inverse_model(small.info, small.fwd, [label], noise_cov=small.noise_cov)
    conditions, kernel = model.apply_conditions({NAME: evoked}), model.make_kernel(evoked)
    stc = conditions[NAME]
    courses = stc.label_time_course([label] * 100)
    stc.subject = NAME
    power = kernel.power(mne.EpochsArray(evoked.data[None], evoked.info), fmin=10, fmax=20)
    for shown, phrases in [
        (model, [NAME, "32 channels of rank 31"]),
        (conditions, [NAME, "60 samples from -100 to 195 ms"]),
        (stc, [NAME, "324 locations", "calibrated on first use"]),
        (stc.fit, [NAME, "Weight", "baseline power"]),
        (courses, [NAME, "100 labels", "calibrated on first use"]),
        (kernel, ["324 surface locations"]),
        (power, ["10 to 20 Hz", "1 epoch"]),
    ]:
        table = ElementTree.fromstring(shown._repr_html_())
        assert table.find(".//b") is None and len(repr(shown)) < 500
        for phrase in phrases:
            assert phrase in repr(shown) and phrase in "".join(table.itertext())


def test_summaries_say_what_the_intervals_rest_on(small, respond, stand_in):
    evoked, label = respond(small)[0], small.label((-45, -20, 45), 30)
    for calibration, phrase in [
        (None, "raw intervals"),
        (stand_in(small), "calibrated intervals"),
    ]:
        stc = mne_reml.apply_inverse(evoked, small.fwd, "identity", calibration=calibration)
        assert phrase in repr(stc) and phrase in repr(stc.label_time_course(label))
    assert "over 2 subjects" in repr(mne_reml.group_mean([stc, stc]))


@pytest.mark.parametrize("stationary", [False, True])
def test_a_fit_that_stops_early_says_so(small, respond, monkeypatch, stationary):
    fit_reml = mne_reml.fit_reml
    monkeypatch.setattr("mne_reml.engine.stationary.fit_reml", partial(fit_reml, max_iter=1))
    monkeypatch.setattr("mne_reml.engine.timing._MAX_ROUNDS", 1)
    priors = ["identity", "smoothness"]
    with pytest.warns(RuntimeWarning, match="not converged"):
        stc = mne_reml.apply_inverse(respond(small)[0], small.fwd, priors, stationary=stationary)
    assert not stc.fit.converged and "not converged" in repr(stc)


def test_solving_loads_no_graphics(small, respond, tmp_path):
    (tmp_path / "inputs").write_bytes(pickle.dumps((respond(small)[0], small.fwd)))
    script = """
import pickle, sys, mne_reml
mne_reml.apply_inverse(*pickle.load(open(sys.argv[1], "rb")), "identity", tmin=0, tmax=0.1).variance
assert not {"matplotlib.pyplot", "pyvista", "qtpy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "inputs"], check=True)
