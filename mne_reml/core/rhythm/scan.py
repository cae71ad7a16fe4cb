"""Seek patches whose power differs between two conditions, though it does not stand out in either.

Each candidate gets a filter from both conditions together, which knows nothing of their difference.
So the power that it passes in each block can be tested as any other values are.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import logsumexp, softmax

from ..focal.dictionary import Dictionary
from .scatter import Scatter

_EFFECT = 1.0  # the prior SD of a difference, in SDs of the blocks
_MOST_CHANGES = 3
_REACH = 0.025  # m; around a peak, where its source may lie
_SAME_OUTPUT = 0.1  # squared correlation of two filters' outputs, above which they see one source
_SHARPEST = 20.0  # nats; the fields are too wrong for more evidence to tell places apart


@dataclass(frozen=True, eq=False)
class Change:
    """Drawn versions of one patch that changes.

    Attributes
    ----------
    log_bf : float
        Against no change, having paid for the search.
    score : float
        Student's t at its peak.
    candidates : ndarray of int, shape (n_draws,)
        Of the dictionary.
    currents : ndarray, shape (n_draws, d)
        The RMS of its currents, if all that its filter passes were its own.
    filter : ndarray, shape (m,)
        Of the peak, with an output of unit variance.
    """

    log_bf: float
    score: float
    candidates: np.ndarray
    currents: np.ndarray
    filter: np.ndarray


class Scan:
    """Tests candidates on the blocks of two conditions, through their covariance (m, m)."""

    def __init__(self, dictionary: Dictionary, pair: tuple[Scatter, Scatter], pooled: np.ndarray):
        self._dictionary, self._pair = dictionary, pair
        self._whitener = np.linalg.inv(np.linalg.cholesky(pooled))
        self._blocks = [(self._whitener @ x.blocks @ self._whitener.T).astype("f4") for x in pair]
        steps = np.array([*product((1.0, 0.0, -1.0), repeat=dictionary.fields.shape[1])])
        self._directions = steps[: len(steps) // 2]  # the others are their opposites
        self._tests = self._tested(dictionary.searched)
        self._log_odds = self._tests[0] + self._log_prior(dictionary.searched)
        self._log_odds -= logsumexp(self._log_prior(dictionary.searched))
        self.log_bf = float(logsumexp(self._log_odds))

    def changes(self, least: float, n_draws: int, rng: np.random.Generator) -> list[Change]:
        """Return the distinct peaks whose log Bayes factor is above ``least``, strongest first."""
        dictionary, (_, scores, fields) = self._dictionary, self._tests
        log_odds, points = self._log_odds.copy(), dictionary.tree.data[dictionary.searched]
        units = fields / np.maximum(np.linalg.norm(fields, axis=2, keepdims=True), 1e-30)
        found: list[Change] = []
        while len(found) < _MOST_CHANGES:
            at = np.unravel_index(log_odds.argmax(), log_odds.shape)
            alike = (units @ units[at]) ** 2 > _SAME_OUTPUT
            alike |= (np.linalg.norm(points - points[at[0]], axis=1) < _REACH)[:, None]
            if not (log_bf := float(logsumexp(log_odds[alike]))) > least:
                break
            log_odds[alike] = -np.inf
            near = np.array(dictionary.tree.query_ball_point(points[at[0]], _REACH))
            # It is part of the ongoing activity, whose power is reckoned in points, not patches.
            near = np.unique(near - near % len(dictionary.extents))
            gains, _, own = self._tested(near)
            chances = softmax(gains * min(1, _SHARPEST / gains.max()) + self._log_prior(near))
            drawn = rng.choice(chances.size, n_draws, p=chances.ravel())
            place, direction = np.unravel_index(drawn, chances.shape)
            sizes = np.linalg.norm(own[place, direction], axis=1, keepdims=True)
            currents = self._directions[direction] / sizes
            weights = units[at] @ self._whitener
            found.append(Change(log_bf, abs(float(scores[at])), near[place], currents, weights))
        return found

    def _log_prior(self, candidates: np.ndarray) -> np.ndarray:
        prior = np.log(self._dictionary.priors.mean(axis=0)[candidates] + 1e-300)
        return np.repeat(prior[:, None], len(self._directions), axis=1)

    def _tested(self, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return log Bayes factors and t, each (n, n_directions), and the whitened fields."""
        fields = (self._dictionary.fields[candidates] @ self._whitener.T).astype("f4")
        flat, directions = fields.reshape(-1, fields.shape[2]), self._directions
        pairs = (directions[:, :, None] * directions[:, None]).reshape(len(directions), -1)
        means, errors = [], []
        for blocks, own in zip(self._blocks, self._pair, strict=True):
            each = [(flat @ x).reshape(fields.shape) @ fields.swapaxes(1, 2) for x in blocks]
            power = np.reshape(each, (len(blocks), len(fields), -1)) @ pairs.T
            shares = own.counts / own.counts.sum()
            means.append(np.maximum(np.tensordot(shares, power, 1), 1e-300))
            # Power varies in proportion to its mean, so the test is of the mean's logarithm.
            errors.append(np.tensordot(shares, (power / means[-1] - 1) ** 2, 1) / (len(blocks) - 1))
        sizes = np.array([len(blocks) for blocks in self._blocks])
        freedom = sizes.sum() - 2
        pooled = np.tensordot(sizes * (sizes - 1) / freedom, errors, 1) * np.sum(1 / sizes)
        # Power is skewed: a side that missed the bursts looks both low and steady.
        variance = np.maximum(np.maximum(pooled, errors[0] + errors[1]), 1e-300)
        scores = np.log(means[0] / means[1]) / np.sqrt(variance)
        # Gönen et al. (2005)
        wider = 1 + _EFFECT**2 / np.sum(1 / sizes)
        logs = np.log1p(scores**2 / freedom) - np.log1p(scores**2 / freedom / wider)
        return ((freedom + 1) * logs - np.log(wider)) / 2, scores, directions @ fields
