"""Score one simulation by the level at which each interval first holds the truth."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ..core.posterior.joint import Distribution, Posterior
from ..core.posterior.marginals import least_z
from ..core.posterior.modal import ModalPosterior
from ..core.posterior.moment import Moment
from ..core.posterior.parcels import Parcels, peak
from ..core.posterior.sources import Source
from ..engine.inference import Inference

PARCEL_COUNTS = (192, 48)
PROMINENCES = np.array([0.003, 0.03, 0.15, 0.4, 0.7, 1.0])  # as shares of the peak
# Fine where intervals are about right, and far enough for a prior that is plainly wrong.
# The first edges serve silent sources whose mean is far smaller than its SD.
Z_EDGES = np.r_[
    0, np.geomspace(2e-3, 0.2, 18), np.arange(0.25, 3.99, 0.05), np.geomspace(4, 1e4, 101)
]
# Rows by their strength; rows at random, at each scale; times.
_N_RANKED, _N_RANDOM, _N_TIMES = 32, (200, 48, 16), 6
_LIKELY = 0.9  # a region is conditional on its source existing, which doubtful ones often do not
_SAME_SOURCE = 0.04  # m; a region further from every true source describes none of them
_NEAR = 0.01  # m; a source exists if a true one is so near to its 95% region


class Truth(NamedTuple):
    """True outputs (n_outputs, n_times), centres (locations) and their moments (k, 3, n_times)."""

    outputs: np.ndarray
    centres: np.ndarray
    moments: np.ndarray | None = None


@dataclass(frozen=True)
class Tally:
    """Histograms over ``Z_EDGES`` of the z that first holds the truth.

    Their first axis has three cases: the model's own posterior; then that with the unseen errors,
    where the truth lies towards zero and where it lies away from it.

    Attributes
    ----------
    snr : float
        Of the estimate.
    ranked, random : ndarray, shape (3, 2, n_scales, n_prominences, n_z)
        For samples, then averages; by scale; by prominence. The first favour the rows that a
        reader would look at, and sum to 1 or 0 at each prominence. The second are a fair sample
        of all values, and sum to 1 at each scale.
    regions, moments : ndarray, shape (3, n_z)
        Counts over the sources that were found.
    sources : ndarray, shape (n_sources, 2)
        The support of each, and whether it exists.
    """

    snr: float
    ranked: np.ndarray
    random: np.ndarray
    regions: np.ndarray
    moments: np.ndarray
    sources: np.ndarray


def tally(
    inference: Inference,
    truth: Truth,
    parcels: Parcels,
    positions: np.ndarray,
    rng: np.random.Generator,
) -> Tally:
    """Compare a fit with the truth; ``positions`` (n_locations, 3) are in metres."""
    posterior, outputs = inference.posteriors[0], truth.outputs
    mean, n_times = posterior.mean(), posterior.n_times
    # A window of random length around a time that catches the eye, or anywhere.
    middle = np.abs(mean).max(axis=0).argmax() if rng.random() < 0.5 else rng.integers(n_times)
    window = np.abs(np.arange(n_times) - middle) <= n_times * 0.03 ** rng.random()
    weights = window / window.sum()
    averages = mean @ weights[:, None], outputs @ weights[:, None]
    ranked, random = np.stack(
        [
            _intervals(posterior, mean, outputs, parcels, rng),
            _intervals(posterior.summed(weights), *averages, parcels, rng),
        ],
        axis=2,
        dtype=np.float32,
    )
    return Tally(inference.snr, ranked, random, *_sources(posterior, inference, truth, positions))


def _z_bins(z: np.ndarray) -> np.ndarray:
    return np.searchsorted(Z_EDGES[1:], np.abs(z))


def _intervals(
    posterior: Distribution,
    mean: np.ndarray,
    truth: np.ndarray,
    parcels: Parcels,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the ranked and the random histograms, shape (2, 3, n_scales, n_prominences, n_z)."""
    maps = [sparse.eye_array(len(mean), format="csr"), *parcels.rows]
    magnitudes = [np.abs(mean), *(np.abs(rows @ mean) for rows in parcels.rows)]
    anywhere = rng.permutation(mean.shape[1])[:_N_TIMES]
    chosen, peak_times = [], []
    for values, count in zip(magnitudes, _N_RANDOM, strict=True):
        order = np.argsort(-values.max(axis=1))
        ranks = np.unique(np.geomspace(1, len(order), _N_RANKED).astype(int)) - 1
        chosen += [order[ranks], rng.permutation(len(order))[:count]]
        peak_times += values[order[:3]].argmax(axis=1).tolist()
    times = np.union1d(peak_times, anywhere)
    rows = sparse.vstack([maps[i // 2][at] for i, at in enumerate(chosen)], format="csr")
    scale, is_random = np.divmod(np.repeat(np.arange(len(chosen)), [*map(len, chosen)]), 2)
    true, quantiles = rows @ truth[:, times], posterior.quantiles(rows, times, True)
    z = least_z(posterior.marginals(rows, times).cases(), true, rng), quantiles.z_of(true)
    reach, lean = quantiles.reach()
    prominence = reach / np.array([*map(peak, magnitudes)])[scale, None]
    bins = np.searchsorted(np.sqrt(PROMINENCES[1:] * PROMINENCES[:-1]), prominence)
    counted = (is_random == 0)[:, None] | np.isin(times, anywhere)
    histograms = np.zeros((2, 3, len(maps), len(PROMINENCES), len(Z_EDGES)))
    for case, each in zip((0, 1 + (np.sign(z[1]) * lean > 0)), z, strict=True):
        at: Any = is_random[:, None], case, scale[:, None], bins, _z_bins(each)
        np.add.at(histograms, at, counted)
    # The ranked rows decide near the peaks, which few random ones reach.
    histograms[0] += histograms[1]
    histograms[1] /= histograms[1, 0].sum(axis=(1, 2), keepdims=True)
    histograms[0] /= np.maximum(histograms[0, 0].sum(axis=2, keepdims=True), 1e-300)
    return histograms


def _sources(
    posterior: Posterior | ModalPosterior, inference: Inference, truth: Truth, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the histograms of regions and of moments, and which sources exist."""
    regions, moments = np.zeros((2, 3, len(Z_EDGES)))
    sources = sorted(inference.sources, key=lambda source: -source.support)
    if not len(truth.centres):  # distributed activity neither is a source nor rules one out
        return regions, moments, np.zeros((0, 2))
    z = [source.least_z(positions, posterior.unseen.blur) for source in sources]
    for i, j in _matches(sources, truth.centres, positions):
        raw = sources[i].least_z(positions, 0.0)
        regions[[0, 1], _z_bins(np.array([raw, z[i]])[:, truth.centres[j]])] += 1
        if truth.moments is not None:
            moment = Moment.best_known(posterior, sources[i])
            at = np.abs(mean := moment.mean()).argmax(axis=1)
            true = moment.direction[None] @ truth.moments[j][:, at]
            least = [moment.quantiles(None, at, unseen).z_of(true) for unseen in (False, True)]
            moments[[0, 1 + (least[1] * mean[:, at] > 0).item()], _z_bins(np.ravel(least))] += 1
    free, rows = list(cdist(positions[truth.centres], positions) <= _NEAR), []
    for source, own in zip(sources, z, strict=True):
        reached = [own[near].min() for near in free]
        if exists := min(reached, default=np.inf) < 1.96:
            free.pop(int(np.argmin(reached)))
        rows.append((source.support, exists))
    return regions, moments, np.reshape(rows, (-1, 2))


def _matches(
    sources: list[Source], centres: np.ndarray, positions: np.ndarray
) -> list[tuple[int, int]]:
    """Pair the sources that probably exist with true centres, one to one, by their indices."""
    likely = [i for i, source in enumerate(sources) if source.probability >= _LIKELY]
    found = np.reshape([sources[i].mass @ positions[sources[i].centres] for i in likely], (-1, 3))
    distances = np.minimum(cdist(found, positions[centres]), _SAME_SOURCE)
    pairs = zip(*linear_sum_assignment(distances), strict=True)
    return [(likely[i], j) for i, j in pairs if distances[i, j] < _SAME_SOURCE]
