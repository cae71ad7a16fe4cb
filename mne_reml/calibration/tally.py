"""Score one simulation by how wide each interval would have had to be."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ..core.posterior.joint import Distribution
from ..core.posterior.marginals import least_z
from ..core.posterior.sources import Source
from ..core.posterior.widths import Parcels
from ..engine.inference import Inference
from .grid import AXES, FLOORS

# Fine where intervals are about right, and far enough for a prior that is plainly wrong.
# The first edges serve silent sources whose mean is far smaller than its SD.
Z_EDGES = np.r_[
    0, np.geomspace(2e-3, 0.2, 18), np.arange(0.25, 3.99, 0.05), np.geomspace(4, 1e4, 101)
]
N_BINS = len(AXES.prominences) + 1  # the last holds values that are exactly zero
_PER_BIN = 40
_LIKELY = 0.9  # a region is conditional on its source existing, which doubtful ones often do not
_SAME_SOURCE = 0.04  # m; a region further from every true source describes none of them


@dataclass(frozen=True)
class Tally:
    """Histograms over ``Z_EDGES`` of the width that first holds the truth.

    Attributes
    ----------
    snr : float
        Of the estimate.
    intervals : ndarray, shape (2, 2, n_scales, N_BINS, n_z)
        Raw or widened; samples or averages; by scale; by prominence. Each sums to 1 or 0.
    shares : ndarray, shape (2, n_scales, N_BINS)
        The share of all values in each prominence bin.
    region_snrs : ndarray, shape (n_regions,)
        Of each source found.
    regions : ndarray, shape (n_regions, 2, n_z)
        Raw or blurred.
    """

    snr: float
    intervals: np.ndarray
    shares: np.ndarray
    region_snrs: np.ndarray
    regions: np.ndarray


def tally(
    inference: Inference,
    truth: np.ndarray,
    centres: np.ndarray,
    parcels: Parcels,
    positions: np.ndarray,
    rng: np.random.Generator,
) -> Tally:
    """Compare a posterior with true outputs (n_outputs, n_times) and centres (locations)."""
    posterior = inference.posteriors[0]
    mean, n_times = posterior.mean(), posterior.n_times
    # A window of random length around a time that catches the eye, or anywhere.
    middle = np.abs(mean).max(axis=0).argmax() if rng.random() < 0.5 else rng.integers(n_times)
    window = np.abs(np.arange(n_times) - middle) <= n_times * 0.03 ** rng.random()
    weights = window / window.sum()
    single = _intervals(posterior, mean, truth, parcels, rng)
    averaged = _intervals(
        posterior.summed(weights), mean @ weights[:, None], truth @ weights[:, None], parcels, rng
    )
    matches = _matches(inference.sources, centres, positions)
    z = [[source.least_z(positions, blur)[at] for blur in (None, FLOORS)] for source, at in matches]
    return Tally(
        inference.snr,
        np.stack([single[0], averaged[0]], axis=1).astype(np.float32),
        np.stack([single[1], averaged[1]]),
        np.array([source.snr for source, _ in matches]),
        np.eye(len(Z_EDGES))[_z_bins(np.reshape(z, (-1, 2)))],
    )


def _z_bins(z: np.ndarray) -> np.ndarray:
    return np.searchsorted(Z_EDGES[1:], z)


def _intervals(
    posterior: Distribution,
    mean: np.ndarray,
    truth: np.ndarray,
    parcels: Parcels,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Sample values evenly over prominence at each scale, and histogram their widths."""
    maps = [sparse.eye_array(len(mean), format="csr"), *parcels.rows]
    magnitudes = [np.abs(mean), *(np.abs(rows @ mean) for rows in parcels.rows)]
    peak_times = [values.max(axis=0).argmax() for values in magnitudes]
    anywhere = rng.permutation(mean.shape[1])[:8]
    times = np.union1d(peak_times, anywhere)
    shares = np.zeros((len(maps), N_BINS))
    chosen_rows, chosen_times, strata = [], [], []
    for scale, (rows, values) in enumerate(zip(maps, magnitudes, strict=True)):
        prominence = values[:, times] / max(values.max(), 1e-300)
        ranks = np.rint(AXES.prominence_rank(prominence))
        bins = np.where(prominence > 0, ranks, N_BINS - 1).astype(int)
        unbiased = bins[:, np.isin(times, anywhere)].ravel()
        shares[scale] = np.bincount(unbiased, minlength=N_BINS) / len(unbiased)
        order = rng.permutation(bins.size)
        shuffled = bins.ravel()[order]
        picked = np.concatenate([order[shuffled == b][:_PER_BIN] for b in range(N_BINS)])
        chosen_rows.append(rows[picked // len(times)])
        chosen_times.append(picked % len(times))
        strata.append(scale * N_BINS + bins.ravel()[picked])
    rows, stratum = sparse.vstack(chosen_rows, format="csr"), np.concatenate(strata)
    at = np.arange(len(stratum)), np.concatenate(chosen_times)
    raw, true = posterior.marginals(rows, times), (rows @ truth[:, times])[at]
    histograms = np.zeros((2, len(maps) * N_BINS, len(Z_EDGES)))
    widened = raw.widened(FLOORS.relative_error(stratum // N_BINS), posterior.envelope()[times])
    for histogram, marginals in zip(histograms, (raw, widened), strict=True):
        z = least_z(marginals.cases()[:, :, at[0], at[1]], true, rng)
        np.add.at(histogram, (stratum, _z_bins(z)), 1 / np.bincount(stratum)[stratum])
    return histograms.reshape(2, len(maps), N_BINS, -1), shares


def _matches(
    sources: list[Source], centres: np.ndarray, positions: np.ndarray
) -> list[tuple[Source, int]]:
    """Pair the sources that probably exist with true centres, one to one."""
    likely = [source for source in sources if source.probability >= _LIKELY]
    if not likely or not len(centres):
        return []
    found = [source.mass @ positions[source.centres] for source in likely]
    distances = np.minimum(cdist(found, positions[centres]), _SAME_SOURCE)
    pairs = zip(*linear_sum_assignment(distances), strict=True)
    return [(likely[i], centres[j]) for i, j in pairs if distances[i, j] < _SAME_SOURCE]
