"""Find the values of single trials that are flat, or wild beside those of other trials."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from .artefacts import BRIEF, WILD
from .span import MAD
from .trials import LEAST_TRIALS


@dataclass(frozen=True, eq=False)
class TrialScreen:
    """What trials usually hold. Their differences hold no response, so any outlier is a flaw.

    Attributes
    ----------
    centre, limits : ndarray, shape (n_channels, n_times)
        The median trial, and how far from it a value is wild.
    is_live : ndarray of bool, shape (n_channels,)
        Whether a channel varies in any of those trials.
    """

    centre: np.ndarray
    limits: np.ndarray
    is_live: np.ndarray

    @classmethod
    def of(cls, pilot: np.ndarray) -> Self:
        """Learn from a few trials, shape (n_trials, n_channels, n_times)."""
        pilot = pilot - pilot.mean(axis=2, keepdims=True)
        centre, is_live = _median(pilot), np.ptp(pilot, axis=2) > 0
        # A stimulus artefact, or a strong response, varies more than the noise does.
        spread = _median(np.abs(pilot - centre))
        own = np.sort(np.where(is_live, pilot.std(axis=2), np.inf), axis=0)
        # The lower median of the trials in which the channel lives.
        usual = own[np.maximum(is_live.sum(axis=0) - 1, 0) // 2, np.arange(len(centre))]
        limits = WILD * np.maximum(spread / MAD, usual[:, None])
        return cls(centre, limits, is_live.any(axis=0))

    def flaws(self, trial: np.ndarray) -> np.ndarray | None:
        """Return a mask of the flawed values of a trial (n_channels, n_times), if it has any."""
        values, is_flat = trial - self.centre, self.is_live & (np.ptp(trial, axis=1) == 0)
        sizes = np.abs(values - values.mean(axis=1, keepdims=True)) / self.limits
        if sizes.max() <= 1 and not is_flat.any():
            return None
        sizes = np.abs(values - np.median(values, axis=1, keepdims=True)) / self.limits
        # A blink is loud in many channels. It stays whole, for the covariance to deal with.
        wild = sizes > np.maximum(1, WILD * np.quantile(sizes, 0.9, axis=0))
        wild |= np.median(sizes, axis=0) > MAD
        wild[is_flat | (wild.mean(axis=1) > BRIEF)] = True
        return wild if wild.any() else None


def average_trials(
    pilot: np.ndarray, rest: Iterable[np.ndarray]
) -> tuple[np.ndarray, int, dict[int, np.ndarray]]:
    """Average the good values of the first trials (k, n_channels, n_times) and of the rest.

    Also returns the number of trials, and the flat indices of the flawed values by trial.
    """
    screen = TrialScreen.of(pilot)
    total, missing = np.zeros((2, *pilot.shape[1:]))
    flawed, count = {}, 0
    for trial in chain(pilot, rest):
        if len(pilot) >= LEAST_TRIALS and (wild := screen.flaws(trial)) is not None:
            flawed[count] = np.flatnonzero(wild)
            trial = mended(trial, flawed[count], screen.centre)
            missing += wild
        total += trial
        count += 1
    # The centre stood in for them, and gives way to the mean of the other trials.
    change = total / count - screen.centre
    change -= change.mean(axis=1, keepdims=True)
    return total / count + change * missing / np.maximum(count - missing, 1), count, flawed


def mended(trial: np.ndarray, flaws: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Put the mean at the flat indices of a trial (n_channels, n_times), at the trial's offset."""
    is_good = np.ones(trial.shape, bool)
    is_good.flat[flaws] = False
    offsets = np.sum((trial - mean) * is_good, axis=1) / np.maximum(is_good.sum(axis=1), 1)
    return np.where(is_good, trial, mean + offsets[:, None])


def _median(values: np.ndarray) -> np.ndarray:
    """Return the median over a short first axis, several times as fast as NumPy's."""
    ordered, count = np.sort(np.moveaxis(values, 0, -1).copy()), len(values)
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2
