"""What a channel should hold, as the other channels and the lead field tell it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, optimize

from .level import NOISE_FLOOR

MAD = 0.6745  # the median of |z| for a standard normal z
# Less than this share of something is what a wrong forward model may leave of a true source.
MINOR = 0.25
_CANDIDATES = 256  # locations that are tried as a dipole; the others' fields are less alike


def falling_deviations(modes: np.ndarray) -> np.ndarray:
    """Return the SDs (n, 1) of modes (n, n_times), as falling from the first to the last."""
    power = optimize.isotonic_regression(np.mean(modes**2, axis=1), increasing=False).x
    return np.sqrt(np.maximum(power, NOISE_FLOOR * power.mean()) + 1e-300)[:, None]


@dataclass(frozen=True, eq=False)
class Span:
    """Modes of MEG or of EEG in which some noise is white, ordered by how well sources reach them.

    Attributes
    ----------
    rows : ndarray, shape (n, n_channels)
        From the channels to these modes.
    patterns : ndarray, shape (n_channels, n)
        Back to the channels.
    mixing : ndarray, shape (n, n_modes)
        From the modes of ``gain`` to these.
    gain : ndarray, shape (n_locations, 3, n_modes)
        The lead field.
    """

    rows: np.ndarray
    patterns: np.ndarray
    mixing: np.ndarray
    gain: np.ndarray

    @classmethod
    def of(
        cls, rows: np.ndarray, colorer: np.ndarray, spectrum: np.ndarray, gain: np.ndarray
    ) -> Self:
        """Order white ``rows``; ``colorer`` (n_channels, n_modes) undoes the lead field's modes."""
        mixing = rows @ colorer
        axes = np.linalg.eigh(mixing * spectrum @ mixing.T)[1].T[::-1]
        patterns = np.linalg.solve(mixing @ mixing.T, mixing @ colorer.T).T
        return cls(axes @ rows, patterns @ axes.T, axes @ mixing, gain)

    def filled(self, data: np.ndarray, aside: np.ndarray) -> np.ndarray:
        """Predict data (n_channels, n_times) along directions (n_channels, k) from the rest."""
        rows = self.rows
        # A wild channel would inflate the variances that it is predicted with, so start without.
        for _ in range(3 if aside.size else 0):
            data = data - aside @ (np.linalg.pinv(rows @ aside) @ rows @ data)
            rows = self.rows / falling_deviations(self.rows @ data)
        return data

    def rough(self, data: np.ndarray) -> np.ndarray:
        """Return the half of the modes that sources reach least, shape (n / 2, n_times)."""
        return self.rows[len(self.rows) // 2 :] @ data

    def is_rough(self, field: np.ndarray) -> bool:
        """Tell whether a field (n_channels,) is mostly of a kind that sources cannot make.

        Values that are independent between channels put half their power in the rough modes, and
        sources a few percent. What only two channels hold does not count.
        """
        rough, rest = self.rows[len(self.rows) // 2 :], field
        norms, channels = np.linalg.norm(rough, axis=0) + 1e-300, []
        for _ in range(2):  # a pair of swapped channels makes a response rough
            channels.append(np.argmax(np.abs(rough @ rest @ rough) / norms))
            rest = field.copy()
            rest[channels] -= np.linalg.lstsq(rough[:, channels], rough @ field)[0]
        share = np.sum((rough @ rest) ** 2) / (np.sum((self.rows @ field) ** 2) + 1e-300)
        # With few channels, a superficial source is rough too.
        return bool(share > MINOR / 2) and not self.is_dipolar(field)

    def is_dipolar(self, field: np.ndarray) -> bool:
        """Tell whether one dipole accounts for most of a field (n_channels,)."""
        modes = self.rows @ field
        return bool(np.sum(self.beside_dipole(modes, self.mixing) ** 2) < MINOR * modes @ modes)

    def beside_dipole(self, field: np.ndarray, mixing: np.ndarray) -> np.ndarray:
        """Return what the best dipole leaves of a field (n,), which ``mixing`` sees sources in."""
        flat = self.gain.reshape(len(self.gain), -1)
        likeness = np.sum((self.gain @ (field @ mixing)) ** 2, axis=1)
        likeness /= np.vecdot(flat, flat) + 1e-300
        nearest = self.gain[np.argsort(likeness)[-_CANDIDATES:]]
        fields = (nearest.reshape(-1, mixing.shape[1]) @ mixing.T).reshape(-1, 3, len(mixing))
        grams, products = fields @ fields.swapaxes(1, 2), fields @ field
        ridge = 1e-6 * np.trace(grams, axis1=1, axis2=2) + 1e-300  # some directions are silent
        moments = np.linalg.solve(grams + ridge[:, None, None] * np.eye(3), products[:, :, None])
        best = np.argmax(np.sum(moments[:, :, 0] * products, axis=1))
        return field - moments[best, :, 0] @ fields[best]


class Residuals:
    """Each channel less what the others predict of it, leaving out some directions.

    Parameters
    ----------
    span : Span
        The modes, which are taken to be independent.
    data : ndarray, shape (n_channels, n_times)
        They give each mode's variance.
    aside : ndarray, shape (n_channels, k)
        Directions that say nothing.

    Attributes
    ----------
    values : ndarray, shape (n_channels, n_times)
        In units of their expected SD.
    held : ndarray, shape (n_channels, n_times)
        What the channels hold, after projection.
    units : ndarray, shape (n_channels,)
        That SD; infinite for a channel that is set aside or projected out.
    """

    def __init__(self, span: Span, data: np.ndarray, aside: np.ndarray) -> None:
        self._span = span
        data = span.filled(data, aside)
        self.held = span.patterns @ (span.rows @ data)
        self._deviations = falling_deviations(span.rows @ data)
        whole = span.rows / self._deviations
        self._basis = linalg.orth(whole @ aside)
        self._rows = self._projected(whole)
        norms = np.linalg.norm(self._rows, axis=0)
        is_seen = norms > 1e-6 * np.linalg.norm(whole, axis=0).max()
        self.units = np.divide(1, norms, out=np.full(len(norms), np.inf), where=is_seen)
        self._directions = self._rows / np.where(is_seen, norms, np.inf)
        self.values = self._directions.T @ (self._rows @ data)

    def without(self, channel: int) -> np.ndarray:
        """Return the values (n_channels, n_times) as they are if one more channel is left out."""
        shared = self._directions[:, channel] @ self._directions
        left = np.where(shared**2 < 1 - 1e-9, 1 - shared**2, np.inf)
        return (self.values - np.outer(shared, self.values[channel])) / np.sqrt(left)[:, None]

    def is_fault(self, channel: int, course: np.ndarray) -> bool:
        """Tell whether a channel's residual along a course (n_times,) is the channel's own doing.

        It is not if it is a small part of what the channel holds, which the error of a strong
        field is, or if a dipole nearby accounts for most of it, and fits better than the channel.
        """
        field, residual = self.held @ course, self.values[channel] @ course
        if abs(residual) * self.units[channel] < MINOR * abs(field[channel]):
            return False
        mixing = self._projected(self._span.mixing / self._deviations)
        white = self._rows @ field
        left = self._span.beside_dipole(white, mixing)
        fits_better = white @ white - residual**2 < left @ left
        return bool(fits_better or self._directions[:, channel] @ left / residual > MINOR)

    def _projected(self, matrix: np.ndarray) -> np.ndarray:
        return matrix - self._basis @ (self._basis.T @ matrix)
