"""Repeat the experiment of Huseynov et al., and print the table of docs/poster.md.

    python benchmarks/poster.py

Bayesian minimum norm on 64 EEG channels and 1,284 fixed dipoles, of which 1,000 are active for
1,000 samples. The intervals are for each dipole's mean over time. Every figure comes from
simulations that the calibration has not seen. It needs the ``emd`` extra.
"""

import argparse
from functools import partial

import mne
import numpy as np

import mne_reml
from mne_reml import metrics
from mne_reml.simulation import poster_protocol

# The poster's EMD, mean SD, γ, and AAD before and after, by α. It gives no units.
POSTER = {
    0.1: (0.0287, 0.0456, 1.1234, 0.1345, 0.0456),
    0.3: (0.0234, 0.0321, 0.8912, 0.0987, 0.0321),
    0.5: (0.0189, 0.0254, 0.6789, 0.0765, 0.0254),
    0.7: (0.0156, 0.0187, 0.4567, 0.0543, 0.0187),
    0.9: (0.0123, 0.0123, 0.2345, 0.0321, 0.0123),
}
COLUMNS = ("EMD (m)", "Mean SD (nA·m)", "γ (nA·m)²", "AAD before", "AAD after")
LEVELS = np.linspace(0.05, 0.95, 19)
N_TRANSPORTS = 10  # the earth mover's distance is slow, and varies little


def coverage(average, truth, calibrated):
    bounds = [average.credible_interval(level, calibrated=calibrated) for level in LEVELS]
    lower, upper = ([bound.data for bound in side] for side in zip(*bounds, strict=True))
    return metrics.coverage_curve(truth, lower, upper)


def measure(info, fwd, alpha, options):
    """Return the values of COLUMNS."""
    simulator = poster_protocol(info, fwd, alpha)
    make_model = partial(
        mne_reml.make_inverse_model,
        info,
        fwd,
        "identity",
        noise_cov=simulator.noise_cov,
        noise_priors=[],
        depth=None,
        stationary=True,
    )
    calibration = mne_reml.calibrate(
        make_model(),
        simulator,
        n_simulations=options.n_train,
        pooled=not options.by_prominence,
        n_jobs=options.n_jobs,
    )
    model = make_model(calibration=calibration)

    distances, deviations, gammas, curves = [], [], [], []
    # A spawned stream shares nothing with those that a calibration seeds.
    for rng in np.random.default_rng(round(100 * alpha)).spawn(options.n_test):
        evoked, truth, _ = simulator(rng)
        true_mean = truth.data.mean(axis=1, keepdims=True)
        average = model.apply(evoked).time_average()
        deviations.append(np.sqrt(average.variance).mean())
        gammas.append(average.fit.weights["identity"])
        curves.append([coverage(average, true_mean, calibrated) for calibrated in (False, True)])
        if len(distances) < N_TRANSPORTS:
            positions = simulator.positions
            distances.append(metrics.earth_movers_distance(average.data, true_mean, positions))
    return (
        np.mean(distances),
        1e9 * np.mean(deviations),
        1e18 * np.mean(gammas),
        *(metrics.average_absolute_deviation(LEVELS, curve) for curve in np.mean(curves, axis=0)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--alphas", type=float, nargs="+", choices=POSTER, default=list(POSTER))
    parser.add_argument("--n-train", type=int, default=400, help="simulations to calibrate on")
    parser.add_argument("--n-test", type=int, default=200, help="held-out simulations")
    parser.add_argument("--by-prominence", action="store_true", help="not one pooled map")
    parser.add_argument("--n-jobs", type=int, help="workers for the calibrations")
    options = parser.parse_args()

    mne.set_log_level("warning")
    head = mne_reml.datasets.template_head("biosemi64", "ico3")
    fwd = mne.convert_forward_solution(head.fwd, force_fixed=True)
    print("| α | SNR (dB) |", " | ".join(COLUMNS), "|")
    print("|" + "-:|" * (2 + len(COLUMNS)))
    for alpha in options.alphas:
        pairs = zip(measure(head.info, fwd, alpha, options), POSTER[alpha], strict=True)
        cells = " | ".join(f"{measured:.4f} ({poster:.4f})" for measured, poster in pairs)
        print(f"| {alpha} | {20 * np.log10(alpha / (1 - alpha)):.1f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
