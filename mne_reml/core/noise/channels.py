"""Find channels that disagree with the rest."""

import numpy as np
from scipy import fft

from .span import MAD, MINOR, Residuals

# A channel's residual must have twice the usual amplitude, and lie this many SDs of the
# channels' own spread above it. Good channels differ more the less the noise is known.
_LEAST_RATIO, _OUTLYING = 4.0, 4.0
_MOST_RATIO = 25.0  # a channel of five times the amplitude says too little to be missed
_MOST_GAIN = 3.0  # those of good channels lie within a factor of about two of one


def too_noisy(residuals: Residuals, kinds: np.ndarray) -> int | None:
    """Return the channel whose residual stands out most, if any does; ``kinds`` are their types."""
    power = np.mean(residuals.values**2, axis=1)
    worst = int(np.argmax(power / _usual(power, kinds)))
    # A fault spreads to the others' residuals, so they are judged without it.
    others = np.mean(residuals.without(worst) ** 2, axis=1)
    if not (others := others[(kinds == kinds[worst]) & (others > 0)]).size:
        return None
    spread = np.median(np.abs(np.log(others / np.median(others)))) / MAD
    limit = np.clip(_OUTLYING * spread, np.log(_LEAST_RATIO), np.log(_MOST_RATIO))
    if power[worst] <= np.median(others) * np.exp(limit):
        return None
    return worst if residuals.is_fault(worst, residuals.values[worst]) else None


def miswired(residuals: Residuals, kinds: np.ndarray) -> int | None:
    """Return the channel that follows its prediction least, if one plainly does not.

    A dead, inverted, swapped or misplaced channel need not be noisier than a good one, and a
    covariance from the same recording shares its fault. But its gain is far from one.
    """
    errors = residuals.values * np.where(np.isfinite(residuals.units), residuals.units, 0)[:, None]
    errors, held = (fft.dct(x, norm="ortho")[:, 1:] for x in (errors, residuals.held))
    predicted = held - errors
    power = np.sum(predicted**2, axis=1) + 1e-300
    gains = np.sum(held * predicted, axis=1) / power
    # Cosines are independent, so their scatter gives a standard error.
    doubts = 2 * np.linalg.norm((held - gains[:, None] * predicted) * predicted, axis=1) / power
    usual, sizes = _usual(gains, kinds), np.linalg.norm(errors, axis=1)
    is_off = (gains + doubts < 1 / _MOST_GAIN) | (gains - doubts > _MOST_GAIN)
    is_off &= np.abs(gains - usual) > _OUTLYING / MAD * _usual(np.abs(gains - usual), kinds)
    # In its own noise, or where a field changes sign, a channel has no gain to speak of.
    is_off &= np.sqrt(power) > _usual(sizes, kinds)
    excess = np.mean(residuals.values**2, axis=1)
    is_off &= excess > np.sqrt(_LEAST_RATIO) * _usual(excess, kinds)
    sizes *= is_off / _usual(np.linalg.norm(held, axis=1), kinds)
    worst = int(sizes.argmax())
    is_fault = sizes[worst] > MINOR and residuals.is_fault(worst, residuals.values[worst])
    return worst if is_fault else None


def is_reference(residuals: Residuals, channel: int) -> bool:
    """Tell whether the others agree that a flat electrode holds nothing."""
    power = np.mean(residuals.values**2, axis=1)
    return bool(power[channel] < _LEAST_RATIO * np.median(power))


def _usual(values: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Return the median over each channel's type, shape (n_channels,)."""
    medians = {kind: np.median(values[kinds == kind]) for kind in set(kinds)}
    return np.array([medians[kind] + 1e-300 for kind in kinds])
