"""Fit the width maps to simulations, and check them on held-out ones."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from .._utils.parallel import run_all
from ..core.posterior.widths import WidthMaps
from .grid import AXES, FLOORS
from .record import Calibration, Coverage
from .tally import Z_EDGES, Tally

_LEVELS = np.linspace(0.05, 0.95, 19)
# In log SNR. A simulation yields few regions, and their widths hardly depend on it.
_INTERVAL_BANDWIDTH, _REGION_BANDWIDTH = 0.7, 2.0
# A tail that rests on few values is as often too short as too long, and too short is worse.
_SPARE_MISSES = 2.0
_HIGH_SNR = 50.0
_N_FOLDS = 5

type Trial = Callable[[np.random.Generator, float], Tally]


def fit_calibration(
    trial: Trial,
    n_simulations: int,
    seed: int,
    n_jobs: int | None,
    description: dict[str, Any],
    pooled: bool = False,
) -> Calibration:
    """Run ``trial(rng, quantile)`` many times; the quantiles spread evenly over (0, 1)."""
    if not 2 * _N_FOLDS <= n_simulations <= 100_000:
        raise ValueError(f"n_simulations must be from 10 to 100,000, got {n_simulations!r}.")
    jobs = [
        (np.random.default_rng([seed, i]), (i + 0.5) / n_simulations) for i in range(n_simulations)
    ]
    tallies = run_all(trial, jobs, n_jobs, "Calibrating")
    description = description | {"n_simulations": n_simulations}
    return Calibration(fit_maps(tallies, pooled), description, _held_out_coverage(tallies, pooled))


def fit_maps(tallies: Sequence[Tally], pooled: bool = False) -> WidthMaps:
    """Invert the coverage of each stratum, borrowing from its neighbours; or of all, pooled."""
    histograms = np.array([tally.intervals[1, :, :, :-1] for tally in tallies])
    if pooled:
        totals = [np.einsum("asb,asbz->asz", t.shares, t.intervals[1]) for t in tallies]
        histograms[:] = np.array(totals)[:, :, :, None]
    weights = _snr_weights([tally.snr for tally in tallies], _INTERVAL_BANDWIDTH)
    by_snr = np.tensordot(weights, histograms, 1)
    steps = np.subtract.outer(*[np.arange(len(AXES.prominences))] * 2)
    # The heavy tail matters only to a stratum that hardly any simulation reached.
    borrowed = 0.1 ** np.abs(steps) @ by_snr
    regions = np.concatenate([tally.regions[:, 1] for tally in tallies])
    region_snrs = np.concatenate([tally.region_snrs for tally in tallies])
    region_weights = _snr_weights(region_snrs, _REGION_BANDWIDTH)
    intervals = _invert(borrowed, _SPARE_MISSES * _share_of_one_value(histograms, weights, by_snr))
    region_widths = _invert(region_weights @ regions, np.zeros(1))
    return WidthMaps(np.moveaxis(intervals, 0, 2), region_widths, AXES, FLOORS)


def _share_of_one_value(
    histograms: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    """Return one over the number of independent values that each stratum's tail rests on.

    Values of one simulation tend to miss together, so it comes from how their coverage varies.
    """
    cumulative, totals = np.cumsum(histograms, axis=-1), np.maximum(sums.sum(axis=-1), 1e-150)
    shares = []
    for own, summed, total in zip(weights, sums, totals, strict=True):
        at = np.argmax(np.cumsum(summed, axis=-1) >= 0.8 * total[..., None], axis=-1)
        covered = np.take_along_axis(cumulative, at[None, ..., None], axis=-1)[..., 0]
        spread = covered - cumulative[..., -1] * np.tensordot(own, covered, 1) / total
        shares.append(np.tensordot(own**2, spread**2, 1) / total**2 / (0.8 * 0.2))
    return np.array(shares)


def _snr_weights(snrs: Sequence[float] | np.ndarray, bandwidth: float) -> np.ndarray:
    """Weigh simulations for each SNR of the grid, shape (n_snrs, n); the nearest always count."""
    log_snrs = np.clip(np.log(np.maximum(snrs, 1.0)), AXES.log_snrs[0], AXES.log_snrs[-1])
    return np.exp(-0.5 * ((AXES.log_snrs[:, None] - log_snrs) / bandwidth) ** 2)


def _invert(histograms: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Turn histograms (..., n_z) into the z that achieves each nominal level (..., n_levels).

    High levels are raised by up to the ``margins`` (...), and by at most half of what is left.
    """
    from sklearn.isotonic import isotonic_regression

    levels = special.erf(AXES.nominal_z / np.sqrt(2))
    # The last bin is what no width reaches, such as a truth that no draw came near.
    flat = histograms.reshape(-1, len(Z_EDGES))
    margins = np.broadcast_to(margins, histograms.shape[:-1]).reshape(-1, 1)
    aims = levels + np.minimum(margins * levels**4, (1 - levels) / 2)
    widths = np.tile(AXES.nominal_z, (len(flat), 1))
    for row in np.flatnonzero(flat[:, :-1].any(axis=1)):
        achieved = np.r_[0, np.cumsum(flat[row, :-1])] / flat[row].sum()
        reached = np.flatnonzero(np.r_[True, np.diff(achieved) > 0])
        widths[row] = np.interp(aims[row], achieved[reached], Z_EDGES[reached])
    # One isotonic regression on the level serves all strata: offsets keep them apart.
    offsets = 2 * Z_EDGES[-1] * np.arange(len(flat))[:, None]
    widths = isotonic_regression((widths + offsets).ravel()).reshape(widths.shape) - offsets
    return widths.reshape(*histograms.shape[:-1], -1)


def _covered(histograms: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return the mass of histograms (..., n_z) below z (..., n_levels)."""
    cumulative = np.cumsum(histograms, axis=-1) - histograms
    rank = np.interp(z, Z_EDGES, np.arange(len(Z_EDGES)))
    rank = np.broadcast_to(rank, (*histograms.shape[:-1], len(_LEVELS)))
    below = rank.astype(int)
    within = (rank - below) * np.take_along_axis(histograms, below, axis=-1)
    return np.take_along_axis(cumulative, below, axis=-1) + within


def _held_out_coverage(tallies: Sequence[Tally], pooled: bool) -> dict[str, Coverage]:
    nominal = special.ndtri(0.5 + _LEVELS / 2)
    intervals, regions = [], []
    for fold in range(_N_FOLDS):
        maps = fit_maps([tally for i, tally in enumerate(tallies) if i % _N_FOLDS != fold], pooled)
        at_levels = maps.at_levels(_LEVELS)
        for tally in tallies[fold::_N_FOLDS]:
            z = at_levels.intervals_at(tally.snr)
            z = np.concatenate([z, z[:, :, :1]], axis=2)  # zeros are the least prominent
            raw, widened = tally.intervals
            intervals.append((tally, np.array([_covered(raw, nominal), _covered(widened, z)])))
            for snr, (raw, blurred) in zip(tally.region_snrs, tally.regions, strict=True):
                regions.append(
                    [_covered(raw, nominal), _covered(blurred, at_levels.regions_at(snr))]
                )
    coverage = _by_stratum([tally for tally, _ in intervals], np.array([c for _, c in intervals]))
    if regions:
        count = sum(bool(len(tally.regions)) for tally in tallies)
        before, after = np.mean(regions, axis=0)
        coverage["regions"] = Coverage(_LEVELS, before, after, count)
    return coverage


def _by_stratum(tallies: list[Tally], covered: np.ndarray) -> dict[str, Coverage]:
    """Average coverage of shape (n_simulations, 2, 2, n_scales, n_bins, n_levels)."""
    shares = np.array([tally.shares for tally in tallies])
    present = np.array([tally.intervals[0].any(axis=-1) for tally in tallies])
    high = np.array([tally.snr > _HIGH_SNR for tally in tallies])[:, None, None, None]
    prominent = np.r_[AXES.prominences >= 0.5, False]
    strata = {
        "": shares,
        ", prominent": present * prominent,
        ", faint": shares * ~prominent,
        ", low SNR": present * prominent * ~high,
        ", high SNR": present * prominent * high,
    }
    coverage = {}
    for target, scales in (("vertices", slice(1)), ("labels", slice(1, None))):
        for averaged, over_time in enumerate(("", ", averaged")):
            for stratum, all_weights in strata.items():
                weights = all_weights[:, averaged, scales].astype(float)
                if weights.any():
                    values = covered[:, :, averaged, scales]
                    before, after = np.einsum("isb,icsbl->cl", weights / weights.sum(), values)
                    count = int(weights.any(axis=(1, 2)).sum())
                    coverage[target + over_time + stratum] = Coverage(_LEVELS, before, after, count)
    return coverage
