"""The population's mean of a log power, from its subjects' draws."""

from collections.abc import Iterable

import numpy as np

_FURTHEST = 20.0  # in the log; the tails of two or three subjects would overflow


def population_draws(
    subjects: Iterable[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Join each subject's draws (2, n_draws, n), without and with the head's error.

    Returns the subjects' means (n_subjects, n) and the population's draws (2, n_draws, n). These
    hold the spread between subjects, with Student's tails, and each one's own uncertainty.
    """
    means, total, shared = [], np.zeros(1), np.zeros(1)
    for own in subjects:
        means.append(own[0].mean(axis=0))
        # Subjects were drawn from one seed, and their errors must not line up.
        total = total + own[:, rng.permutation(own.shape[1])]
        shared = shared + np.maximum(own[1].var(axis=0) - own[0].var(axis=0), 0)
    count, n_draws = len(means), len(total[0])
    residuals = np.array(means) - np.mean(means, axis=0)
    # In opposite pairs, so that the tails of a small group do not move its mean.
    mixing = rng.standard_normal((n_draws // 2, count + 1))
    mixing[:, :count] /= np.sqrt(count * rng.chisquare(count - 1, (len(mixing), 1)))
    mixing = np.vstack([mixing, -mixing])
    draws = total / count + np.clip(mixing[:, :count] @ residuals, -_FURTHEST, _FURTHEST)
    # About half the variance of a head's error is the model's, and the same in all.
    draws[1] += mixing[:, count:] * np.sqrt(shared / count / 2)
    return np.array(means), draws
