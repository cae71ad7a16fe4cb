"""Screen a recording's MEG and EEG for flaws, and name what was set aside."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.noise.screen import Screening, Timing
from ..core.noise.span import Span
from ..core.reml.leadfield import LeadField
from .cleaning import IcaComponents
from .sensors import Sensors


@dataclass(frozen=True, eq=False)
class Flaws:
    """What a fit does without.

    Attributes
    ----------
    directions : ndarray, shape (n_channels, k)
        Bad channels, and dimensions that the data have lost.
    channels : list of str
        The former.
    times : ndarray
        Of wild samples, in seconds.
    trials : dict of int
        For channels that are flat or wild in single trials, the number of those.
    n_courses : int
        Of offsets, drifts and hum.
    """

    directions: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    channels: list[str] = field(default_factory=list)
    times: np.ndarray = field(default_factory=lambda: np.zeros(0))
    trials: dict[str, int] = field(default_factory=dict)
    n_courses: int = 0


class Screened(NamedTuple):
    """The screenings of MEG and EEG, each with its mask over the model's channels.

    The ``rebuilt`` channels are those that the model already does without.
    """

    parts: list[tuple[np.ndarray, Screening]]
    names: list[str]
    rebuilt: list[str]

    def data(self) -> np.ndarray:
        """Return the mended data, shape (n_epochs, n_channels, n_times)."""
        n_epochs, _, n_times = self.parts[0][1].data.shape
        data = np.zeros((n_epochs, len(self.names), n_times))
        for at, part in self.parts:
            data[:, at] = part.data
        return data

    def without_courses(self, trial: np.ndarray) -> np.ndarray:
        """Take from a trial (n_channels, n_times) the courses that its average has lost."""
        for at, part in self.parts:
            if len(part.courses):
                trial = trial - at[:, None] * (trial @ part.filters.T @ part.courses)
        return trial

    def flaws(self, times: np.ndarray) -> Flaws:
        """Name what was found in samples at these times (s)."""
        every, names = np.eye(len(self.names)), np.array(self.names)
        bad = {name for at, part in self.parts for name in names[at][part.channels].tolist()}
        return Flaws(
            np.hstack([every[:, at] @ part.directions for at, part in self.parts]),
            sorted({*bad, *self.rebuilt}),
            times[np.any([part.times for _, part in self.parts], axis=0)],
            n_courses=max(len(part.courses) for _, part in self.parts),
        )


@dataclass(frozen=True, eq=False)
class Screen:
    """Screens recordings for one model.

    It ``is_measured`` if its covariance relates channels, and has ``components`` if it was given
    an ICA that does not say which of them were removed.
    """

    sensors: Sensors
    lead: LeadField
    is_measured: bool
    components: IcaComponents | None = None

    def __call__(self, data: np.ndarray, samples: np.ndarray, timing: Timing | None) -> Screened:
        """Screen data (n_epochs, n_channels, n_times), as :class:`Screening` describes."""
        kinds = self.sensors.kinds
        lost = np.zeros((len(kinds), 0))
        if self.components is not None:
            lost = self.components.absent_from(samples)
        parts = []
        for at, spans in self._spans:
            own = lost[at][:, lost[at].any(axis=0)]
            parts.append((at, Screening(spans, kinds[at], data[:, at], samples[at], timing, own)))
        return Screened(parts, self.sensors.info.ch_names, self.sensors.rebuilt)

    @cached_property
    def _spans(self) -> list[tuple[np.ndarray, list[Span]]]:
        """MEG and EEG have flaws of their own, and no common unit."""
        sensors, lead, groups = self.sensors, self.lead, []
        is_eeg = sensors.kinds == "eeg"
        for at in (mask for mask in (~is_eeg, is_eeg) if mask.any()):
            scales, colorer = sensors.scales[at], sensors.colorer[at]
            # The whitener's rows span what is left of the channels after projection.
            seen = sensors.whitener[:, at] * scales
            rank = round(np.sum(sensors.whitener[:, at] * colorer.T))
            plain = np.linalg.eigh(seen.T @ seen)[1].T[len(scales) - rank :] / scales
            whiteners = [plain]
            if self.is_measured:
                noise = plain @ colorer
                whiteners.append(np.linalg.solve(np.linalg.cholesky(noise @ noise.T), plain))
            groups.append((at, [Span.of(x, colorer, lead.spectrum, lead.gain) for x in whiteners]))
        return groups
