"""Check the maps on simulations that they were not fitted to."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from ..core.posterior.levels import LevelMaps
from .fitting import fit_maps, mass_below
from .record import Coverage, Reliability
from .tally import PROMINENCES, Tally

N_FOLDS = 5
_LEVELS = np.linspace(0.05, 0.95, 19)
_HIGH_SNR = 50.0
_PROMISED = ("vertices, prominent", "labels, prominent", "regions", "moments")


def fit_folds(tallies: Sequence[Tally], parcels: np.ndarray, pooled: bool) -> list[LevelMaps]:
    """Fit maps without each fold; simulation i belongs to fold ``i % N_FOLDS``."""
    return [
        fit_maps([x for i, x in enumerate(tallies) if i % N_FOLDS != fold], parcels, pooled)
        for fold in range(N_FOLDS)
    ]


def held_out_reliability(
    tallies: Sequence[Tally], by_fold: Sequence[LevelMaps]
) -> Reliability | None:
    """Return each found source's probability before and after calibration, if there are any."""
    after = [
        by_fold[i % N_FOLDS].probability(support)
        for i, tally in enumerate(tallies)
        for support in tally.sources[:, 0]
    ]
    if not after:
        return None
    sources = np.vstack([tally.sources for tally in tallies])
    # Support beyond 1 only ranks the sources that are sure.
    return Reliability(np.minimum(sources[:, 0], 1), np.array(after), sources[:, 1] > 0)


def held_out_coverage(
    tallies: Sequence[Tally], by_fold: Sequence[LevelMaps]
) -> dict[str, Coverage]:
    """Return the coverage before and after calibration, by stratum."""
    nominal, folds = special.ndtri(0.5 + _LEVELS / 2), []
    for maps in by_fold:
        tables = maps.intervals, maps.intervals, maps.regions, maps.moments
        skews = maps.skews[:-1, None], maps.skews[:-1, None], 1, maps.skews[-1]
        inner = (np.stack([maps.at(table, z) for z in nominal], -1) for table in tables)
        folds.append([(z, z * skew) for z, skew in zip(inner, skews, strict=True)])
    covered, sizes = {}, {}
    for at, name in enumerate(("ranked", "random", "regions", "moments")):
        histograms = np.array([getattr(tally, name) for tally in tallies])
        z = np.array([folds[i % N_FOLDS][at] for i in range(len(tallies))])
        after = mass_below(histograms[:, 1:], z).sum(axis=1)
        covered[name] = np.array([mass_below(histograms[:, 0], nominal), after])
        sizes[name] = histograms[:, 0].sum(axis=-1)
    coverage: dict[str, Coverage] = {}

    def add(stratum: str, sample: str, mask: np.ndarray) -> None:
        if (weights := sizes[sample] * mask).any():
            totals = (covered[sample] * mask[..., None]).reshape(2, -1, len(_LEVELS)).sum(axis=1)
            count = int(np.count_nonzero(weights.reshape(len(tallies), -1).any(axis=1)))
            before, after = totals / weights.sum()
            coverage[stratum] = Coverage(_LEVELS, before, after, count)

    _, averaged, scale, prominence = np.indices(sizes["ranked"].shape)
    high = np.array([tally.snr > _HIGH_SNR for tally in tallies])[:, None, None, None]
    prominent = PROMINENCES[prominence] >= 0.5
    for target, scales in (("vertices", scale == 0), ("labels", scale > 0)):
        for over_time, times in (("", averaged == 0), (", averaged", averaged == 1)):
            name, mask = target + over_time, scales & times
            add(name, "random", mask)
            add(f"{name}, prominent", "ranked", mask & prominent)
            add(f"{name}, faint", "random", mask & ~prominent)
            add(f"{name}, low SNR", "ranked", mask & prominent & ~high)
            add(f"{name}, high SNR", "ranked", mask & prominent & high)
    for name in ("regions", "moments"):
        add(name, name, np.ones(len(tallies)))
    return coverage


def shortfalls(coverage: dict[str, Coverage]) -> dict[str, float]:
    """Return the coverage at 95% where a reader looks, if chance cannot explain how low it is."""
    rows = {name: coverage[name] for name in _PROMISED if name in coverage}
    return {
        name: float(row.after[-1])
        for name, row in rows.items()
        if special.bdtr(round(row.after[-1] * row.n_simulations), row.n_simulations, 0.95) < 0.01
    }
