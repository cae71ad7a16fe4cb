"""Fit the maps to simulations. Where those cannot tell, the posterior is left as it is."""

from collections.abc import Sequence

import numpy as np
from scipy import special
from scipy.optimize import isotonic_regression

from ..core.posterior.levels import LevelMaps, rank
from .tally import PROMINENCES, Z_EDGES, Tally

# Simulations cannot vouch for more than 99%.
_LEVELS = np.r_[np.linspace(0, 0.95, 20), 0.99]
_NOMINAL_Z = special.ndtri(0.5 + _LEVELS / 2)
_SUPPORTS = np.array([0, 0.1, 0.3, 0.6, 1.0, 1.5, 2.0])
_CHANCE = 2.5  # standard errors, by which one of six strata may well stray at some level
_PRIOR_SOURCES = 10.0  # at each support, which exist as often as the posterior says


def fit_maps(tallies: Sequence[Tally], parcels: np.ndarray, pooled: bool = False) -> LevelMaps:
    """Invert the coverage at each scale and prominence; or, pooled, at each scale."""
    ranked, moments = (
        np.array([getattr(x, name) for x in tallies]) for name in ("ranked", "moments")
    )
    skews = np.ones(len(PROMINENCES) + 1)
    if pooled:
        totals = np.array([x.random[1:].sum(axis=(0, 3))[:, :, None] for x in tallies])
        intervals = np.repeat(_by_stratum(totals, 0.0), len(PROMINENCES), axis=2)
    else:
        by_prominence = ranked.sum(axis=(0, 2, 3)).swapaxes(0, 1)
        skews = np.array([*map(_skew, by_prominence), _skew(moments.sum(axis=0))])
        intervals = _by_stratum(_unskewed(ranked, skews[:-1]), _CHANCE)
    return LevelMaps(
        intervals,
        _widths(np.array([tally.regions[1] for tally in tallies])),
        _widths(_unskewed(moments, skews[-1])),
        skews,
        _frequencies(np.vstack([tally.sources for tally in tallies])),
        _NOMINAL_Z,
        PROMINENCES,
        _SUPPORTS,
        parcels,
    )


def mass_below(histograms: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return the mass of histograms (..., n_z) below z (..., n_levels)."""
    cumulative = np.cumsum(histograms, axis=-1) - histograms
    at = np.broadcast_to(rank(z, Z_EDGES), (*histograms.shape[:-1], z.shape[-1]))
    below = at.astype(int)
    within = (at - below) * np.take_along_axis(histograms, below, axis=-1)
    return np.take_along_axis(cumulative, below, axis=-1) + within


def _skew(cases: np.ndarray) -> float:
    """Return how much further out a 90% interval must reach than in, from histograms (3, n_z)."""
    beyond = np.cumsum(cases[1:, ::-1], axis=1)[:, ::-1]
    inner, outer = Z_EDGES[np.argmax(beyond[:, :-1] <= 0.05 * cases[0].sum(), axis=1)]
    # Less than one would narrow a band on the side where a missed source lies.
    return max(outer / max(inner, 1.0), 1.0)


def _unskewed(histograms: np.ndarray, skews: np.ndarray) -> np.ndarray:
    """Join the two sides of histograms (n_simulations, 3, ..., n_z), the outer z over its skew."""
    below = mass_below(histograms[:, 2], np.asarray(skews)[..., None] * Z_EDGES)
    return histograms[:, 1] + np.diff(below, append=histograms[:, 2].sum(axis=-1, keepdims=True))


def _by_stratum(histograms: np.ndarray, chance: float) -> np.ndarray:
    """Turn histograms (n_simulations, 2, n_scales, n_prominences, n_z) into z for each level.

    Times and scales share one map, unless it misses by more than ``chance`` standard errors.
    """
    widths = np.empty((*histograms.shape[1:-1], len(_LEVELS)))
    for prominence, alike in enumerate(np.moveaxis(histograms, 3, 0)):
        widths[:, :, prominence] = shared = _widths(alike.sum(axis=(1, 2)))
        for at in np.ndindex(alike.shape[1:3]):
            achieved, errors = _achieved(alike[:, *at])
            if (np.abs(np.interp(shared, Z_EDGES, achieved) - _LEVELS) > chance * errors).any():
                widths[*at, prominence] = _widths(alike[:, *at])
    return widths


def _achieved(histograms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coverage at each z of histograms (n_simulations, n_z), and its error by level."""
    sizes = histograms.sum(axis=1, dtype=float)
    if np.count_nonzero(sizes) < 3:
        return special.erf(Z_EDGES / np.sqrt(2)), np.full(len(_LEVELS), 1e9)
    # The last bin is what no z reaches, such as a truth that no draw came near.
    below = np.cumsum(histograms, axis=1, dtype=float) - histograms
    achieved = below.sum(axis=0) / sizes.sum()
    # The values of one simulation tend to miss together, so their worth is in how that varies.
    at = min(np.searchsorted(achieved, 0.8), len(achieved) - 1)
    variance = np.sum((below[:, at] - sizes * achieved[at]) ** 2) / sizes.sum() ** 2
    share_of_one = variance / (0.8 * 0.2) + np.count_nonzero(sizes) ** -2.0
    return achieved, np.sqrt(share_of_one * _LEVELS * (1 - _LEVELS))


def _widths(histograms: np.ndarray) -> np.ndarray:
    """Return the z that achieves each level in histograms (n_simulations, n_z).

    A posterior that covers too little is widened in full. One that covers too much is narrowed
    only as far as that exceeds its standard error (James and Stein).
    """
    achieved, errors = _achieved(histograms)
    spare = np.interp(_NOMINAL_Z, Z_EDGES, achieved) - _LEVELS
    kept = np.minimum(errors**2 / np.maximum(spare**2, 1e-200), 1) * (spare > 0)
    reached = np.flatnonzero(np.r_[True, np.diff(achieved) > 0])
    widths = np.interp(_LEVELS + kept * spare, achieved[reached], Z_EDGES[reached])
    # Each level was shrunk by itself, but intervals must be nested.
    return isotonic_regression(np.where(kept == 1, _NOMINAL_Z, widths)).x


def _frequencies(sources: np.ndarray) -> np.ndarray:
    """Return how often sources exist at each support, from rows of support and existence."""
    weights = np.array([np.interp(sources[:, 0], _SUPPORTS, hat) for hat in np.eye(len(_SUPPORTS))])
    excess = weights @ (sources[:, 1] - np.minimum(sources[:, 0], 1))
    counts = weights.sum(axis=1) + _PRIOR_SOURCES
    frequencies = np.minimum(_SUPPORTS, 1) + excess / counts * (_SUPPORTS > 0)
    return np.clip(isotonic_regression(frequencies, weights=counts).x, 0, 1)
