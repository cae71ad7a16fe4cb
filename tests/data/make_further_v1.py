"""Write one version-1 file of each further kind, and the numbers that they must give.

It made ``v1-further.tar.xz`` with the package at commit 61cacee, and is kept to show how. The
tests use its ``readings``. In one archive, the calibration that the files share is stored once.
"""

import tarfile
import tempfile
from pathlib import Path

import h5py
import mne
import numpy as np

import mne_reml
from mne_reml.datasets import template_head
from mne_reml.priors import Focal
from mne_reml.simulation import Patches, Simulator

ARCHIVE = Path(__file__).parent / "v1-further.tar.xz"
KINDS = ("surface", "volume", "distributed", "morphed", "averaged", "contrast", "models", "group")
WITH_REGIONS = ("surface", "volume", "averaged", "contrast")


def readings(stc, kind):
    """Return what a reader must be able to get from an estimate, by name."""
    index = np.arange(len(stc.data))
    peak = np.abs(stc.data).reshape(len(index), -1).max(axis=1).argmax()
    # From one location to half of all, so that every scale of the calibration is read.
    masks = {str(reach): np.abs(index - peak) <= reach for reach in (0, 1, 4, 20, len(index) // 2)}
    courses = stc.label_time_course(masks, "mean" if kind in ("morphed", "group") else "auto")
    found = {
        "variance": stc.variance[::3],
        "raw interval": [b.data[::3] for b in stc.credible_interval(0.9, calibrated=False)],
        "interval": [b.data for b in stc.credible_interval(0.9)],
        "averaged interval": [b.data for b in stc.time_average().credible_interval(0.995)],
        "label course": courses.data,
        "label interval": [courses.credible_interval(level) for level in (0.5, 0.95)],
    }
    if kind != "group":
        fit = stc.fit
        found["weights"] = np.log(1e-30 + np.array([*fit.weights.values()]))
        found["evidence"] = [fit.log_evidence, fit.log_evidence_error, fit.log_likelihood]
    if kind in WITH_REGIONS:
        found["probability"] = stc.probability_map().data
        for level, calibrated in [(0.5, True), (0.9, True), (0.999, True), (0.9, False)]:
            regions = stc.credible_regions(level, calibrated=calibrated)
            vertices = [numbers for region in regions for numbers in region.vertices]
            found[f"regions {level} {calibrated}"] = 1 + np.concatenate(vertices)
        found["region courses"] = [region.time_course for region in regions]
        found["region sources"] = [[r.probability, 1e3 * r.extent, r.snr] for r in regions]
    return {name: np.array(values) for name, values in found.items()}


def respond(head, seed):
    """Record a dipole and faint background activity, with a corrected baseline."""
    rng, gain = np.random.default_rng(seed), head.fwd["sol"]["data"]
    currents = np.zeros((gain.shape[1], 16))
    currents[:, 10:] = 1e-9 * rng.standard_normal((gain.shape[1], 6))
    at = np.linalg.norm(head.fwd["source_rr"] - (-0.045, 0.01, 0.09), axis=1).argmin()
    currents[3 * at + 2, 10:] += 7e-8 * np.hanning(8)[1:-1]
    noise = np.linalg.cholesky(head.noise_cov.data) @ rng.standard_normal((16, 16))
    data = gain @ currents + noise / 10
    return mne.EvokedArray(data, head.info, tmin=-0.045, nave=100, baseline=(None, 0))


def estimates(folder):
    head = template_head("biosemi16", "ico2", subjects_dir=folder)
    grid = template_head("biosemi16", 30.0, subjects_dir=folder)
    evoked, other, priors = respond(head, 0), respond(head, 1), [Focal(n_draws=16), "identity"]
    model = mne_reml.make_inverse_model(head.info, head.fwd, priors, noise_cov=head.noise_cov)
    simulator = Simulator(head.info, head.fwd, Patches(2), noise=head.noise_cov, snr=(-5, 20))
    calibration = mne_reml.calibrate(model, simulator, n_simulations=30)
    options = dict(noise_cov=head.noise_cov, calibration=calibration)
    model = mne_reml.make_inverse_model(head.info, head.fwd, priors, **options)
    surface = model.apply(evoked, tmin=0.005, weights={"identity": 1e-18})
    morph = mne.compute_source_morph(
        head.fwd["src"],
        head.subject,
        head.subject,
        subjects_dir=folder,
        spacing=[np.arange(12)] * 2,
        smooth=15,
    )
    conditions = model.apply_conditions({"a": evoked, "b": other}, tmin=0.005)
    options["tmin"] = 0.005
    distributed = mne_reml.apply_inverse(
        other, head.fwd, ["identity", "prelocalization"], **options
    )
    table = mne_reml.compare_priors(other, head.fwd, {"a": "identity", "b": "identity"}, **options)
    in_grid = mne_reml.make_inverse_model(
        grid.info, grid.fwd, priors, noise_cov=grid.noise_cov, calibration=calibration
    )
    return calibration, {
        "surface": surface,
        "volume": in_grid.apply(respond(grid, 0), tmin=0.005, weights={"identity": 2e-17}),
        "distributed": distributed,
        "morphed": (1e-9 - 2 * surface).morph(morph).crop(0.01),
        "averaged": surface.time_average(0.01, 0.025),
        "contrast": conditions.contrast({"a": 1, "b": -0.3}),
        "models": table.average(),
        "group": mne_reml.group_mean([stc.morph(morph) for stc in (surface, distributed)]),
    }


def main():
    with tempfile.TemporaryDirectory() as subjects, tempfile.TemporaryDirectory() as scratch:
        folder, (calibration, stcs) = Path(scratch), estimates(subjects)
        calibration.save(folder / "v1-cal.h5")
        with h5py.File(folder / "v1-cal.h5") as file:
            assert file["mne_reml"].attrs["version"] == 1, "Run this with commit 61cacee."
        (folder / "calibration.txt").write_text(repr(calibration), "utf-8")
        expected = {}
        for kind in KINDS:
            stcs[kind].save(folder / f"v1-{kind}-stc.h5")
            for name, values in readings(stcs[kind], kind).items():
                expected[f"{kind} {name}"] = values.astype(np.float32)
        np.savez(folder / "expected.npz", **expected)
        with tarfile.open(ARCHIVE, "x:xz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)


if __name__ == "__main__":
    mne.set_log_level("warning")
    main()
