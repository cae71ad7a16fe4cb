"""Find channels that disagree with the rest, and dimensions that the data have lost."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, linalg

from .span import MAD, MINOR, Residuals, Span

# A channel's residual must have twice the usual amplitude, and lie this many SDs of the
# channels' own spread above it. Good channels differ more the less the noise is known.
_LEAST_RATIO, _OUTLYING = 4.0, 4.0
_MOST_GAIN = 3.0  # those of good channels lie within a factor of about two of one
CLIFF = 100.0  # between singular values; those of filtered noise fall far more gently


def too_noisy(residuals: Residuals, kinds: np.ndarray) -> int | None:
    """Return the channel whose residual stands out most, if any does; ``kinds`` are their types."""
    power = np.mean(residuals.values**2, axis=1)
    worst = int(np.argmax(power / _usual(power, kinds)))
    # A fault spreads to the others' residuals, so they are judged without it.
    others = np.mean(residuals.without(worst) ** 2, axis=1)
    if not (others := others[(kinds == kinds[worst]) & (others > 0)]).size:
        return None
    spread = np.median(np.abs(np.log(others / np.median(others)))) / MAD
    if power[worst] <= np.median(others) * max(_LEAST_RATIO, np.exp(min(_OUTLYING * spread, 50))):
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


def _usual(values: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Return the median over each channel's type, shape (n_channels,)."""
    medians = {kind: np.median(values[kinds == kind]) for kind in set(kinds)}
    return np.array([medians[kind] + 1e-300 for kind in kinds])


def lost_dimensions(spans: Sequence[Span], data: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Find what was taken out of data (n_channels, N) that have a lower rank than they declare.

    The data show which sums of channels vanish, but not what was subtracted to make them. That
    is the likeliest of: channels, as by interpolation; components that are uncorrelated with the
    rest, as by ICA; and orthogonal ones, as by SSP. The first span is white in the channels, and
    the last in the noise. Returns the channels, or else the directions (n_channels, k).
    """
    plain, size = spans[0].rows, len(spans[0].rows)
    nothing: tuple[list[int], np.ndarray] = [], np.zeros((len(data), 0))
    if data.shape[1] < size + 4:  # a nearly square matrix has small singular values by chance
        return nothing
    triangle = np.linalg.qr((plain @ data).T, "r")
    sizes = np.linalg.svdvals(triangle)
    sizes = np.maximum(sizes, 1e-12 * sizes[0])
    # Data of less than half the rank are a simulation without noise.
    cliffs = np.flatnonzero(sizes[:-1] > CLIFF * sizes[1:]) + 1
    if not len(cliffs) or cliffs[-1] < size / 2 or sizes[cliffs[-1]] > 1e-5 * sizes[0]:
        return nothing
    null = np.linalg.svd(triangle)[2][cliffs[-1] :]
    sums, rows = null @ plain, spans[-1].rows / spans[-1].deviations(data)
    white, colorer = rows @ data, np.linalg.pinv(rows)
    silent = np.linalg.qr((sums @ colorer).T)[0]
    channels = leading_channels(sums / np.linalg.norm(plain, axis=0).clip(1e-300))
    candidates = [np.eye(len(data))[:, channels], colorer @ silent, np.linalg.pinv(plain) @ null.T]

    def likelihood(directions: np.ndarray) -> float:
        basis = np.linalg.qr(rows @ directions)[0]
        left = np.sum((white - basis @ (basis.T @ white)) ** 2)
        return np.linalg.slogdet(silent.T @ basis)[1] - (size - len(null)) / 2 * np.log(left)

    best = int(np.argmax([likelihood(each) for each in candidates]))
    if not best:
        return channels, nothing[1]
    return [], candidates[best] / np.linalg.norm(candidates[best], axis=0)


def leading_channels(sums: np.ndarray) -> list[int]:
    """Return the k channels that sums (k, n_channels) most nearly give in terms of the others."""
    orthonormal = np.linalg.qr(sums.T)[0].T
    return linalg.qr(orthonormal, mode="r", pivoting=True)[1][: len(sums)].tolist()
