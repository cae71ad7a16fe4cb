"""Where the subjects of a group share sources, and whether they share a signed effect.

A shared source has a centre. A subject has it with some probability, and then near that centre.
Each subject says, for each place, how much likelier its data are with a source there.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.spatial import KDTree

from .sources import Source

# m, along each axis: the subjects' scatter about a centre. Each is as likely as the others.
_SCATTERS = np.array([0.004, 0.0065, 0.01])
_PREVALENCES = np.array([0.3, 0.6, 0.9])  # likewise, the share of subjects that have the source
_ODDS_OF_ONE_MORE = 0.5
_SAME_SOURCE = 0.025  # m; centres further from the best belong to another
_LEAST_PROBABILITY = 0.05
_MOST_SOURCES = 20
_EFFECT_SIZES = np.geomspace(0.3, 100, 12)  # prior variances, over that between subjects


class Places(NamedTuple):
    """A subject's locations (n, 3) in the common frame, and the Bayes factor (n,) of a patch."""

    positions: np.ndarray
    factors: np.ndarray


@dataclass(frozen=True)
class SharedSource(Source):
    """A source of the population; ``centres`` are common locations, and ``parts`` is empty.

    Attributes
    ----------
    members : list of Source or None
        The source of each subject that is this one, if it has any.
    """

    members: list[Source | None]


@dataclass(frozen=True, eq=False)
class Centre:
    """One shared source, as the subjects' places show it.

    Attributes
    ----------
    probability : float
        That it exists.
    near, mass : ndarray, shape (n_near,)
        The common locations that may be its centre, and their probabilities.
    scatter : float
        The subjects' SD about it along each axis, in metres.
    others : ndarray, shape (n_subjects, n_scatters, n_near)
        For each subject, the chance that it has a source with this centre and scatter, as all the
        other subjects give it.
    """

    probability: float
    near: np.ndarray
    mass: np.ndarray
    scatter: float
    others: np.ndarray

    def expected(self, subject: int, positions: np.ndarray, common: np.ndarray) -> np.ndarray:
        """Return the chance of this source at each of a subject's locations (n, 3), shape (n,)."""
        kernels = _kernels(common[self.near], KDTree(positions))
        return np.sum([x @ k for x, k in zip(self.others[subject], kernels, strict=True)], axis=0)


def find_centres(subjects: list[Places], common: np.ndarray) -> list[Centre]:
    """Peel shared sources off, likeliest first; ``common`` (n, 3) are the possible centres."""
    trees = [KDTree(subject.positions) for subject in subjects]
    factors = [subject.factors.copy() for subject in subjects]
    # Subjects on one anatomy share their kernels.
    means = np.empty((len(subjects), len(_SCATTERS), len(common)), np.float32)
    for i, tree in enumerate(trees):
        if not i or not np.array_equal(tree.data, trees[i - 1].data):
            kernels = _kernels(common, tree)
        means[i] = [kernel @ factors[i] for kernel in kernels]
    centres: list[Centre] = []
    while len(centres) < _MOST_SOURCES:
        total = sum(_log_ratios(own) for own in means)
        best = special.logsumexp(total, axis=(0, 1)).argmax()
        gaps = np.linalg.norm(common - common[best], axis=1)
        centre = _weigh(means[:, :, gaps <= _SAME_SOURCE], gaps <= _SAME_SOURCE)
        if centre.probability < _LEAST_PROBABILITY:
            break
        centres.append(centre)
        # A further source must beat this one, and not only the prior that the subject had alone.
        changed = np.flatnonzero(gaps <= _SAME_SOURCE + 6 * _SCATTERS[-1])
        for i, tree in enumerate(trees):
            if not i or not np.array_equal(tree.data, trees[i - 1].data):
                around, kernels = (_kernels(common[at], tree) for at in (centre.near, changed))
            middle = np.searchsorted(_SCATTERS, centre.scatter).clip(max=len(_SCATTERS) - 1)
            factors[i] /= 1 + tree.n * (centre.mass @ around[middle])
            means[i][:, changed] = [kernel @ factors[i] for kernel in kernels]
    return centres


def _log_ratios(means: np.ndarray) -> np.ndarray:
    """Turn mean Bayes factors (..., n) about centres into log ratios (n_prevalences, ..., n)."""
    return np.log1p(np.multiply.outer(_PREVALENCES, means - 1))


def _weigh(means: np.ndarray, is_near: np.ndarray) -> Centre:
    """Integrate over the centres in a mask, from each subject's means (n_subjects, 3, n_near)."""
    each = _log_ratios(means).swapaxes(0, 1)
    total = each.sum(axis=0)
    total += np.log(_ODDS_OF_ONE_MORE / (len(is_near) * len(_SCATTERS) * len(_PREVALENCES)))
    mass = special.softmax(total)
    exists = special.expit(special.logsumexp(total - each, axis=(1, 2, 3)))
    others = special.softmax(total - each, axis=(1, 2, 3)) * exists[:, None, None, None]
    return Centre(
        float(special.expit(special.logsumexp(total))),
        np.flatnonzero(is_near),
        mass.sum(axis=(0, 1)),
        float(mass.sum(axis=(0, 2)) @ _SCATTERS),
        np.einsum("p,spkn->skn", _PREVALENCES, others),
    )


def _kernels(centres: np.ndarray, tree: KDTree) -> list[sparse.csr_array]:
    """For each scatter, the chance (n_centres, n) of each of a tree's points given a centre."""
    pairs = KDTree(centres).sparse_distance_matrix(tree, 3 * _SCATTERS[-1], output_type="ndarray")
    gaps = sparse.csr_array((pairs["v"], (pairs["i"], pairs["j"])), shape=(len(centres), tree.n))
    kernels = []
    for scatter in _SCATTERS:
        kernel = gaps.copy()
        kernel.data = np.exp(-0.5 * (gaps.data / scatter) ** 2)
        kernel.data /= np.repeat(kernel.sum(axis=1), np.diff(kernel.indptr))
        kernels.append(kernel)
    return kernels


def effect_log_bf(features: np.ndarray, effect: np.ndarray, nuisance: np.ndarray) -> float:
    """Return the log Bayes factor of features (n_subjects, k) following an effect (n_subjects,).

    Columns (n_subjects, p) of ``nuisance`` are taken out first. Without an effect, its direction
    among the subjects has nothing to do with the features' main axes, whatever their covariance.
    With one, it leans towards those, as an angular central Gaussian.
    """
    basis = (
        np.linalg.svd(nuisance)[0][:, nuisance.shape[1] :] if nuisance.size else np.eye(len(effect))
    )
    # The size of a response differs far more between subjects than its shape.
    sizes = np.linalg.norm(features, axis=1, keepdims=True) if not nuisance.size else 1.0
    rows, direction = basis.T @ (features / np.maximum(sizes, 1e-300)), basis.T @ effect
    values, vectors = np.linalg.eigh(rows @ rows.T)
    values = np.maximum(values, 0) / max(values[-1], 1e-300)
    # A power of the spectrum above one bets on the first axes.
    variances = 1 + np.multiply.outer(_EFFECT_SIZES * len(values), [values, values**4])
    shares = (direction @ vectors) ** 2 / np.sum(direction**2)
    logs = -0.5 * (np.log(variances).sum(axis=2) + len(values) * np.log(1 / variances @ shares))
    return float(special.logsumexp(logs) - np.log(logs.size))
