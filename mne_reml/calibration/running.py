"""Run simulations until a calibration holds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mne.utils import warn

from .._utils.parallel import run_all
from .coverage import N_FOLDS, fit_folds, held_out_coverage, held_out_reliability, shortfalls
from .fitting import fit_maps
from .record import Calibration
from .tally import Tally

type Trial = Callable[[np.random.Generator, tuple[float, float]], Tally]


def run_calibration(
    trial: Trial,
    n_simulations: int,
    seed: int,
    n_jobs: int | None,
    description: dict[str, Any],
    parcels: np.ndarray,
    *,
    pooled: bool = False,
    n_rounds: int = 1,
) -> Calibration:
    """Run ``trial(rng, quantiles)`` many times; each of the two spreads evenly over (0, 1).

    While the held-out coverage falls short, as many are run again, up to ``n_rounds`` in all.
    """
    if not 2 * N_FOLDS <= n_simulations <= 100_000:
        raise ValueError(f"n_simulations must be from 10 to 100,000, got {n_simulations!r}.")
    tallies: list[Tally] = []
    for _ in range(n_rounds):
        even = (np.arange(n_simulations) + 0.5) / n_simulations
        pairs = zip(
            even, np.random.default_rng([seed, len(tallies), 1]).permutation(even), strict=True
        )
        jobs = [(np.random.default_rng([seed, i]), x) for i, x in enumerate(pairs, len(tallies))]
        tallies += run_all(trial, jobs, n_jobs, "Calibrating")
        by_fold = fit_folds(tallies, parcels, pooled)
        coverage = held_out_coverage(tallies, by_fold)
        # A pooled map promises nothing at the peaks.
        if not (short := {} if pooled else shortfalls(coverage)):
            break
    if short:
        found = "; ".join(f"{name}: {share:.0%}" for name, share in short.items())
        warn(
            f"Held-out simulations are covered too seldom at 95% ({found}). Run more with "
            "mne_reml.calibrate(model, ..., n_simulations=500), and pass it as calibration=."
        )
    description = description | {"n_simulations": len(tallies)}
    maps, reliability = fit_maps(tallies, parcels, pooled), held_out_reliability(tallies, by_fold)
    return Calibration(maps, description, coverage, reliability=reliability)
