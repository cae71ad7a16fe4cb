"""Write the files that pin format version 1, and the numbers that they must give.

It ran with the package at commit 61cacee, and is kept to show how. The tests use its ``numbers``.
The files stay as they are: a new format gets new files beside them.
"""

import tempfile
from pathlib import Path

import mne
import numpy as np

import mne_reml
from mne_reml.datasets import template_head
from mne_reml.priors import Focal

FOLDER = Path(__file__).parent
KINDS = ("focal", "combined")


def numbers(stc):
    """Return what a reader must be able to get from an estimate, by name."""
    courses = stc.label_time_course({"some": np.arange(len(stc.data)) % 3 == 0}, "mean")
    found = {
        "mean": stc.data,
        "variance": stc.variance,
        "interval": [bound.data for bound in stc.credible_interval(0.9)],
        "label interval": courses.credible_interval(0.9),
        "averaged variance": stc.time_average().variance,
    }
    return {name: np.array(values) for name, values in found.items()}


def focal_numbers(stc):
    region = stc.credible_regions(0.9)[0]
    return {
        "region": np.concatenate(region.vertices),
        "region course": region.time_course,
        "log evidence": np.array(stc.fit.log_evidence),
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        head = template_head("biosemi16", "ico2", subjects_dir=folder)
    fwd = mne.forward.restrict_forward_to_label(head.fwd, head.label((-45, -20, 45), 32))
    gain = mne.convert_forward_solution(fwd, force_fixed=True)["sol"]["data"]
    rng = np.random.default_rng(0)
    currents = 2e-9 * rng.standard_normal((gain.shape[1], 12))
    currents[3] += 1e-7 * np.hanning(12)
    noise = np.linalg.cholesky(head.noise_cov.data) @ rng.standard_normal((16, 12))
    evoked = mne.EvokedArray(gain @ currents + noise / 10, head.info, nave=100)

    priors = [Focal(n_draws=32), "smoothness"]
    model = mne_reml.make_inverse_model(head.info, fwd, priors, noise_cov=head.noise_cov)
    calibration = mne_reml.calibrate(model, evoked, n_simulations=10)
    options = dict(noise_cov=head.noise_cov, calibration=calibration)
    model = mne_reml.make_inverse_model(head.info, fwd, priors, **options)
    focal = model.apply(evoked, weights={"smoothness": 4e-18})  # so that both parts are present
    # Between them, the two files hold every kind of record.
    table = mne_reml.compare_priors(evoked, fwd, {"a": "identity", "b": "smoothness"}, **options)
    average = table.average()
    combined = mne_reml.group_mean([average, 2 * average]).crop(0.01, 0.04)

    expected = {f"focal {name}": values for name, values in focal_numbers(focal).items()}
    for kind, stc in zip(KINDS, (focal, combined), strict=True):
        stc.save(FOLDER / f"v1-{kind}-stc.h5")
        expected |= {f"{kind} {name}": values for name, values in numbers(stc).items()}
    np.savez_compressed(FOLDER / "v1-expected.npz", **expected)


if __name__ == "__main__":
    mne.set_log_level("warning")
    main()
