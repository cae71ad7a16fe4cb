"""Localisation error, coverage and false alarms on the template head, beside MNE's solvers.

python benchmarks/accuracy.py biosemi64 [--cases 300] [--priors identity smoothness]
"""

import argparse
from collections import defaultdict

import mne
import numpy as np
from scipy.spatial.distance import cdist
from tqdm import tqdm

import mne_reml
from mne_reml.metrics import localization_error
from mne_reml.simulation import ForwardError, Patches, Simulator

LEVELS = (0.5, 0.95)
PEERS = ("dSPM", "sLORETA")


def held_at_peaks(estimate, truth, n_rows, level):
    """Tell whether the strongest rows' intervals hold the truth, each at its own peak."""
    bounds = estimate.credible_interval(level)
    lower, upper = (b if isinstance(b, np.ndarray) else b.data for b in bounds)
    rows = np.argsort(-np.abs(estimate.data).max(axis=1))[:n_rows]
    return ((lower <= truth) & (truth <= upper))[rows, np.abs(estimate.data[rows]).argmax(axis=1)]


def claimed(stc, level):
    return [region for region in stc.credible_regions(level) if region.probability >= 0.9]


def measure(sensors, n_cases, priors):
    head = mne_reml.datasets.template_head(sensors, "ico4")
    info, fwd, cov = head.info, head.fwd, head.noise_cov
    positions = mne.transforms.apply_trans(
        mne.transforms.invert_transform(fwd["mri_head_t"]), fwd["source_rr"]
    )
    labels = [head.label(1e3 * point, 20) for point in positions[:: len(positions) // 100]]
    sources = Patches((1, 3), amplitude=(30e-9, 100e-9), min_distance=0.03)
    options = dict(noise=cov, iir_filter=[1, -0.8], nave=100, tmin=-0.2, tmax=0.4)
    simulate = Simulator(info, fwd, sources, forward_error=ForwardError(), **options)
    silence = Simulator(info, fwd, Patches(amplitude=1e-15), **options)
    model = mne_reml.make_inverse_model(info, fwd, priors, noise_cov=cov)
    operator = mne.minimum_norm.make_inverse_operator(info, fwd, cov)
    results = defaultdict(list)
    for seed in tqdm(range(n_cases), leave=False):
        evoked, truth, centres = simulate(seed)
        stc = model.apply(evoked)
        peers = {m: mne.minimum_norm.apply_inverse(evoked, operator, method=m) for m in PEERS}
        for name, estimate in ({"mne_reml": stc} | peers).items():
            errors = localization_error(estimate.data[:, stc.times >= 0], positions, centres)
            # A solver that finds nothing is charged the radius of a head.
            results[f"Mean peak error, {name} (mm)"].extend(np.minimum(1e3 * errors, 100))
        courses = stc.label_time_course(labels)
        true_courses = truth.extract_label_time_course(labels, fwd["src"], mode="mean_flip")
        for level in LEVELS:
            results[f"Vertex coverage at {level:.0%}"].extend(
                held_at_peaks(stc, truth.data, 3, level)
            )
            results[f"Label coverage at {level:.0%}"].extend(
                held_at_peaks(courses, true_courses, 2, level)
            )
        if stc.fit.n_sources is not None:
            true = positions[cdist(centres, positions).argmin(axis=1)]
            for level in LEVELS:
                held = [
                    cdist(region.positions, true).min() < 1e-6 for region in claimed(stc, level)
                ]
                results[f"Region coverage at {level:.0%}"].extend(held)
            results["False alarms"].append(bool(claimed(model.apply(silence(seed).evoked), 0.95)))
    return {name: np.mean(values) for name, values in results.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sensors", help="as in template_head, such as biosemi64 or neuromag")
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--priors", nargs="+")
    arguments = parser.parse_args()
    mne.set_log_level("error")
    for name, value in measure(arguments.sensors, arguments.cases, arguments.priors).items():
        print(f"| {name} | {value:.3g} |")
