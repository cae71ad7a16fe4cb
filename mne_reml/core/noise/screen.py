"""Set aside the channels, samples and time courses of averages that the model cannot hold.

Each has a noise scale of one, unless the data insist; it is then infinite.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from . import artefacts
from .channels import is_reference, miswired, too_noisy
from .rank import vanishing_sums, what_was_lost
from .span import Residuals, Span

# With fewer modes, the others say too little of a channel, and few fields are beyond sources.
_LEAST_MODES = 12
_MOST_BAD = 0.25  # of the modes; beyond, "the rest" is no standard


class Timing(NamedTuple):
    """Where things are in epochs: masks (n_times,), and the mains' possible cycles a sample."""

    stimulus: np.ndarray
    baseline: np.ndarray
    zeroed: np.ndarray
    mains: Sequence[float]


class Screening:
    """The flaws of MEG or of EEG.

    Parameters
    ----------
    spans : list of Span
        White in the channels, which shows faults that the covariance shares. Then, if there is a
        covariance, white in that, which shows subtler ones.
    kinds : ndarray of str, shape (n_channels,)
        The channels' types.
    data : ndarray, shape (n_epochs, n_channels, n_times)
        Averages, each as noisy as the others.
    samples : ndarray, shape (n_channels, N)
        As many samples as are at hand, which show the rank.
    timing : Timing or None
        Without it, only channels and lost dimensions are sought.
    lost : ndarray, shape (n_channels, k)
        What is known to have been taken out of the data.

    Attributes
    ----------
    data : ndarray, shape (n_epochs, n_channels, n_times)
        With wild samples bridged, and without the courses.
    channels : list of int
        The bad ones.
    courses, filters : ndarray, shape (k, n_times)
        The courses that were removed, and the rows that measure them.
    """

    def __init__(
        self,
        spans: Sequence[Span],
        kinds: np.ndarray,
        data: np.ndarray,
        samples: np.ndarray,
        timing: Timing | None,
        lost: np.ndarray,
    ) -> None:
        self._spans, self._kinds, self._timing = spans, kinds, timing
        self.data, self._wild = data.copy(), np.zeros(data.shape, bool)
        self.courses = self.filters = np.zeros((0, data.shape[2]))
        self._lost, self._at_stimulus = lost, np.zeros(data.shape)
        self.channels: list[int] = []
        is_flat = (samples == samples[:, :1]).all(axis=1)
        if is_flat.all():  # a single sample, or a constant field
            is_flat = samples[:, 0] == 0
        # One flat electrode may be the reference, and the others tell whether it is.
        if is_flat.sum() > 1 or kinds[0] != "eeg":
            self.channels += np.flatnonzero(is_flat).tolist()
        if len(spans[0].rows) < _LEAST_MODES or is_flat.all():
            return
        if not self._lost.size and len(sums := vanishing_sums(spans[0].rows, samples)):
            # The response would outweigh what the noise shows.
            power = np.sum((spans[-1].rows @ samples) ** 2, axis=0)
            quiet = samples[:, power <= np.median(power)]
            directions, channels = what_was_lost(sums, [span.rows for span in spans], quiet)
            self._lost = self._lost if channels else directions
            self.channels = sorted({*self.channels, *channels})
        if timing:
            for epoch, own in enumerate(self.data):
                wild = artefacts.wild_times(spans[0], self._without_directions(own))
                self._mend(epoch, slice(None), wild, own - artefacts.bridged(own, wild))
            # Offsets, drifts and hum would make good channels disagree.
            self._remove_courses(timing)
        count = len(self.channels), self._wild.sum()
        for flat in set(np.flatnonzero(is_flat).tolist()) - set(self.channels):
            if not all(is_reference(self._residuals(span), flat) for span in spans):
                self.channels.append(flat)
        self._judge_channels()
        # A grave flaw may have hidden lesser ones.
        if (
            timing
            and count != (len(self.channels), self._wild.sum())
            and self._remove_courses(timing)
        ):
            self._judge_channels()
        if self._at_stimulus.any():
            self.data += self._at_stimulus
            self._zero_baseline()

    @property
    def times(self) -> np.ndarray:
        """A mask (n_times,) of the samples that were bridged in a channel that is used."""
        return np.delete(self._wild, self.channels, axis=1).any(axis=(0, 1))

    @property
    def directions(self) -> np.ndarray:
        """The bad channels and the lost dimensions, shape (n_channels, k)."""
        return np.hstack([np.eye(len(self._kinds))[:, self.channels], self._lost])

    def _judge_channels(self) -> None:
        for span in self._spans[::-1]:
            # Each step mends one channel, which a good recording needs for few of them.
            for _ in self._kinds:
                if len(self.channels) >= _MOST_BAD * len(span.rows) or not self._step(span):
                    break

    def _residuals(self, span: Span) -> Residuals:
        return Residuals(span, np.hstack([*self.data]), self.directions)

    def _step(self, span: Span) -> bool:
        """Mend the worst flaw of any one channel, and tell whether there was one."""
        residuals = self._residuals(span)
        if self._timing and (found := artefacts.wild_values(residuals)):
            channel, wild = found[0], found[1].reshape(len(self.data), -1)
            if np.mean(wild | self._wild[:, channel]) > artefacts.BRIEF or wild.all(axis=1).any():
                self.channels.append(channel)
                return True
            errors = (residuals.values[channel] * residuals.units[channel]).reshape(wild.shape)
            for epoch, (own, gaps) in enumerate(zip(errors[:, None], wild, strict=True)):
                excess = own - artefacts.bridged(own, gaps)
                self._mend(epoch, slice(channel, channel + 1), gaps, excess)
            return True
        worst = miswired(residuals, self._kinds) if span is self._spans[0] else None
        # A covariance knows which channels are noisy. But one of those can make its neighbours
        # seem wrongly wired, and is then the one to go.
        if worst is not None or span is self._spans[-1]:
            noisy = too_noisy(residuals, self._kinds)
            worst = worst if noisy is None else noisy
        self.channels += [] if worst is None else [worst]
        return worst is not None

    def _mend(self, epoch: int, channels: slice, wild: np.ndarray, excess: np.ndarray) -> None:
        """Take the excess off wild samples. That of the stimulus is put back in the end."""
        if not wild.any() or not self._timing:
            return
        runs = ndimage.label(wild)[0]
        is_stimulus = wild & np.isin(runs, runs[self._timing.stimulus])
        self.data[epoch, channels] -= excess
        self._at_stimulus[epoch, channels] += excess * is_stimulus
        self._wild[epoch, channels] |= wild & ~is_stimulus
        self._zero_baseline()

    def _remove_courses(self, timing: Timing) -> bool:
        span = self._spans[0]
        usable = [self._without_directions(own) for own in self.data]
        lines = np.vstack([artefacts.hum(span, x, timing.mains, timing.baseline) for x in usable])
        rest = [x - x @ np.linalg.pinv(lines) @ lines for x in usable] if len(lines) else usable
        courses = np.vstack([lines, *(artefacts.rough_courses(self._spans, x) for x in rest)])
        if not len(courses):
            return False
        # Conditions find nearly the same courses. All lose the same ones, so contrasts stay fair.
        _, sizes, basis = np.linalg.svd(courses / np.linalg.norm(courses, axis=1)[:, None], False)
        courses = basis[sizes > 0.1]
        filters = artefacts.course_filters(np.vstack(self._spans[-1].rows @ usable), courses)
        self.data -= self.data @ filters.T @ courses
        # These were measured on what the earlier ones had left.
        filters = filters - filters @ self.courses.T @ self.filters
        self.courses = np.vstack([self.courses, courses])
        self.filters = np.vstack([self.filters, filters])
        self._zero_baseline()
        return True

    def _without_directions(self, data: np.ndarray) -> np.ndarray:
        return self._spans[0].filled(data, self.directions)

    def _zero_baseline(self) -> None:
        """Correct the baseline anew: a wild sample in it has shifted its whole channel."""
        if self._timing and self._timing.zeroed.any():
            self.data -= self.data[:, :, self._timing.zeroed].mean(axis=2, keepdims=True)
