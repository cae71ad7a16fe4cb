"""How the components of one covariance model differ between two conditions."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from .errors import errors_of_means, steady_weights
from .factors import fit_factors, fit_levels, matrix_power
from .scatter import Scatter

# The kinds of component. The last is a source that shows only in the difference.
NOISE, LOBE, SOURCE, CHANGE = range(4)
# The prior SD of a log ratio: from a tenth more, to the tenfold of alpha when the eyes close.
_SIZES = (0.1, 0.3, 1.0)
_SOURCE = 2.5  # that of a source, which may be all but absent from one condition
_REGION = 0.02  # m; the SD of a region that changes together, about a sensory area
_LEVEL = 1.0  # that of a component's log factor in both conditions together
_MOST_TURNS, _SETTLED = 10, 0.1


class _Hypothesis(NamedTuple):
    """A Gaussian posterior of the log ratios, and its versions with n local changes."""

    log_odds: np.ndarray  # (1 + n,) of the plain version, then of those
    mean: np.ndarray  # (J,)
    covariance: np.ndarray  # (J, J)
    directions: np.ndarray  # (1 + n, J) along which each version departs
    steps: np.ndarray  # (1 + n,) by how much
    spreads: np.ndarray  # (1 + n,) the SD of that


@dataclass(frozen=True, eq=False)
class Contrast:
    """The posterior of each component's log ratio, averaged over hypotheses.

    Attributes
    ----------
    log_bf : float
        Nats for a difference in the brain, against one in the sensors' noise alone.
    levels : ndarray, shape (J,)
        The log factors halfway between the conditions.
    """

    log_bf: float
    levels: np.ndarray
    _hypotheses: list[_Hypothesis]

    @classmethod
    def fit(
        cls,
        components: np.ndarray,
        kinds: np.ndarray,
        places: np.ndarray,
        pair: tuple[Scatter, Scatter],
        worth: float,
    ) -> Self:
        """Compare two covariances through components (J, m, m) of these kinds (J,).

        ``places`` (n, 3) are those of all but the noise, in metres. ``worth`` is the number of
        samples beyond which the components are too wrong to fit a covariance any better.
        """
        pooled, count = Scatter.pooled(pair, np.full(2, 0.5)), len(components)
        both, size = pooled.covariance, components.shape[1]
        worth = min(worth, pooled.n_samples)
        base = fit_levels(components, np.minimum(kinds, LOBE), both, worth)
        scaled = np.exp(base)[:, None, None] * components
        base += fit_factors(scaled, both, worth, _LEVEL).logs
        whitener = matrix_power(np.tensordot(np.exp(base), components, 1), -0.5)
        white = np.exp(base)[:, None, None] * (whitener @ components @ whitener)
        # What the model gets wrong of both conditions is an error of the fields, which cancels.
        # So the data are bent until their mean fits, as far as their number can show it.
        trust = pooled.n_samples / (pooled.n_samples + size)
        seen = trust * whitener @ both @ whitener + (1 - trust) * np.eye(size)
        bend = matrix_power(seen, -0.5) @ whitener
        bent = [Scatter(bend @ own.blocks @ bend.T, own.counts, own.n_samples) for own in pair]
        level, ratio, log_bf = np.zeros(count), np.zeros(count), None
        prior, freedom = _Prior.of(kinds, places), np.where(kinds >= SOURCE, _SOURCE, _LEVEL)
        for _ in range(_MOST_TURNS):
            (p, a), (q, b) = _linearised(white, level, ratio, bent)
            # The level is integrated out.
            solved = np.linalg.solve(p + q + np.diag(freedom**-2), np.c_[(p - q) / 2, a + b])
            precision = (p + q) / 4 - (p - q) / 2 @ solved[:, :-1]
            hypotheses = prior.updated(precision, (a - b) / 2 - (p - q) / 2 @ solved[:, -1])
            odds = np.array([each.log_odds for each in hypotheses])
            if log_bf is None:  # about no difference, where the segments' scatter is the null's
                log_bf = float(np.logaddexp.reduce(odds[1:].ravel()) - odds[0, 0])
            each = zip(softmax(odds[1:]), hypotheses[1:], strict=True)
            mean = sum(w.sum() * h.mean + (w * h.steps) @ h.directions for w, h in each)
            steps = np.array([solved[:, -1] - solved[:, :-1] @ mean - level, mean - ratio])
            level, ratio = np.array([level, ratio]) + steps / max(1, np.abs(steps).max())
            if np.abs(steps[1]).max() < _SETTLED:
                break
        assert log_bf is not None
        return cls(log_bf, base + level, hypotheses)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw log ratios, shape (count, J)."""
        odds = np.array([each.log_odds for each in self._hypotheses])
        odds[0, 0] = np.logaddexp.reduce(odds[1:].ravel()) - self.log_bf
        # Evenly spaced, so that a hypothesis gets its share of the draws exactly.
        at = np.searchsorted(np.cumsum(softmax(odds)), (rng.permutation(count) + 0.5) / count)
        chosen, versions = np.unravel_index(at, odds.shape)
        ratios = rng.standard_normal((count, len(self.levels)))
        for number in np.unique(chosen):
            own, version = self._hypotheses[number], versions[chosen == number]
            values, vectors = np.linalg.eigh(own.covariance)
            steps = rng.normal(own.steps[version], own.spreads[version])
            plain = ratios[chosen == number] * np.sqrt(np.maximum(values, 0)) @ vectors.T
            is_free = own.covariance.diagonal() > 0
            plain = is_free * (own.mean + plain)
            ratios[chosen == number] = plain + steps[:, None] * own.directions[version]
        return ratios


def _linearised(
    components: np.ndarray, level: np.ndarray, ratio: np.ndarray, pair: list[Scatter]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return for each condition the precision (J, J) of its log factors, and that times their peak.

    Both are measured along the same axes, so that the blocks of both show the error of each.
    """

    def whitened(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scaled = np.exp(logs)[:, None, None] * components
        whitener = matrix_power(scaled.sum(axis=0), -0.5)
        return whitener, (whitener @ scaled @ whitener).reshape(len(logs), -1)

    middle = whitened(level)
    strengths, axes = np.linalg.eigh(middle[1] @ middle[1].T)
    seen = strengths > 1e-7 * strengths[-1]
    # One sample's scores are white on these axes, if it is Gaussian.
    probes = (axes[:, seen] / np.sqrt(2 * strengths[seen])).T @ middle[1]
    scores, slopes, points = [], [], [level + ratio / 2, level - ratio / 2]
    for logs, own in zip(points, pair, strict=True):
        whitener, white = whitened(logs) if ratio.any() else middle
        residuals = whitener @ own.blocks @ whitener - np.eye(len(whitener))
        scores.append(residuals.reshape(len(residuals), -1) @ probes.T)
        slopes.append(probes @ white.T)
    errors = [np.eye(len(probes)) / own.n_samples for own in pair]
    weights = [steady_weights(x, own.counts) for x, own in zip(scores, pair, strict=True)]
    if min(map(len, scores)) > 1:
        errors = errors_of_means(scores, weights, strengths[seen])
    parts = []
    for logs, weight, score, slope, error in zip(
        points, weights, scores, slopes, errors, strict=True
    ):
        weighted, mean = np.linalg.solve(error, slope).T, weight @ score / weight.sum()
        parts.append((weighted @ slope, weighted @ (slope @ logs + mean)))
    return parts


class _Prior(NamedTuple):
    """Gaussian priors of the log ratios, the first of which has no change in the brain."""

    covariances: list[np.ndarray]  # (J, J) each
    patterns: np.ndarray  # (1 + n, J) of a local change beside those; the first is none
    chances: np.ndarray  # (1 + n,)

    @classmethod
    def of(cls, kinds: np.ndarray, places: np.ndarray) -> Self:
        brain = kinds != NOISE
        near = np.zeros((len(kinds),) * 2)
        near[np.ix_(brain, brain)] = np.exp(-0.5 * (cdist(places, places) / _REGION) ** 2)
        # Equal parts are each component's own, its region's and the whole brain's.
        broad = (np.diag(brain) + near + np.outer(brain, brain)) / 3
        # One that does not stand out of the ongoing activity is the best seen part of a region's,
        # so the rest of that region changes the same way.
        tied = np.where((kinds == CHANGE)[:, None], _SIZES[-1] * near, 0)
        np.fill_diagonal(tied, _SOURCE)
        alone = tied[kinds >= SOURCE]
        noise = np.diag(_SIZES[-1] ** 2 * ~brain)
        each = [0 * noise, alone.T @ alone] if len(alone) else [0 * noise]
        covariances = [
            noise,
            *(noise + size**2 * broad + own for size, own in product(_SIZES, each)),
        ]
        # As likely as each other: no local change, one of a region, and one of a single source.
        local = [np.zeros((1, len(kinds))), _SIZES[-1] * near[brain], alone]
        chances = np.concatenate([np.ones(len(own)) / max(len(own), 1) for own in local])
        return cls(covariances, np.vstack(local), chances / chances.sum())

    def updated(self, precision: np.ndarray, shift: np.ndarray) -> list[_Hypothesis]:
        """Return the posterior under each, given a Gaussian likelihood."""
        hypotheses: list[_Hypothesis] = []
        for prior in self.covariances:
            system = np.eye(len(prior)) + prior @ precision
            through = np.linalg.inv(system)
            covariance = through @ prior
            mean = covariance @ shift
            evidence = (shift @ mean - np.linalg.slogdet(system)[1]) / 2
            # A local change is an update of rank one.
            directions = self.patterns @ through.T
            variances = 1 / (1 + np.sum(self.patterns @ precision * directions, axis=1))
            residuals = self.patterns @ (shift - precision @ mean)
            gains = (variances * residuals**2 + np.log(variances)) / 2
            chances = np.log(self.chances / (len(self.covariances) - 1))
            if not hypotheses:
                chances = np.r_[0.0, np.full(len(gains) - 1, -np.inf)]
            steps = variances * residuals, np.sqrt(variances)
            hypotheses.append(
                _Hypothesis(evidence + gains + chances, mean, covariance, directions, *steps)
            )
        return hypotheses
