"""The power of labels and of sources, with its uncertainty."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import mne
import numpy as np
from mne.time_frequency import AverageTFRArray, SpectrumArray

from .._utils.seeds import RandomState, as_seed
from .._utils.summaries import Summarized, counted, some_names, time_span
from ..adapters.space import Space
from .power_state import PowerDraws
from .regions import Area
from .uncertainty import Bounds

if TYPE_CHECKING:
    from pandas import DataFrame


def some_draws(values: np.ndarray, count: int, random_state: RandomState) -> np.ndarray:
    """Choose among stored draws (n_draws, ...); none comes again before all have come."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"n_draws must be a positive integer, got {count!r}.")
    order = np.random.default_rng(as_seed(random_state)).permutation(len(values))
    return values[np.resize(order, count)]


@dataclass(frozen=True, eq=False, repr=False)
class LabelPower(Summarized):
    """The mean power of the locations in labels, or the ratio of two such means.

    Attributes
    ----------
    names : list of str
        Of the labels.
    data : ndarray
        Of shape (n_labels, 1) for a band, in (A·m)². Of shape (n_labels, n_freqs) for spectra
        and (n_labels, n_freqs, n_times) for time-frequency maps, in (A·m)²/Hz. A ratio has no unit.
    freqs, times : ndarray or None
        In Hz and in seconds, where ``data`` has such an axis.
    """

    names: list[str]
    data: np.ndarray
    freqs: np.ndarray | None
    times: np.ndarray | None
    _draws: PowerDraws = field(repr=False)
    _sfreq: float = field(default=1.0, repr=False)
    _nave: int = field(default=1, repr=False)

    @property
    def is_ratio(self) -> bool:
        """Whether the values are ratios."""
        return self._draws.is_ratio

    def credible_interval(self, level: float = 0.95, *, calibrated: bool = True) -> Bounds:
        """Return the bounds that hold each value with probability ``level``.

        Parameters
        ----------
        level : float
            Between 0 and 1.
        calibrated : bool
            If False, leave out the head model's error.

        Returns
        -------
        lower, upper : ndarray
            Shaped like ``data``.
        """
        return self._draws.interval(level, calibrated)

    def draws(
        self, n_draws: int = 400, *, calibrated: bool = True, random_state: RandomState = 0
    ) -> np.ndarray:
        """Return values that could be the true ones, drawn jointly over the labels.

        Parameters
        ----------
        n_draws : int
            How many. There are 400 different ones.
        calibrated : bool
            If False, leave out the head model's error.
        random_state : int, generator or None
            Seeds their order.

        Returns
        -------
        ndarray, shape (n_draws, ...)
            Each shaped like ``data``.
        """
        return some_draws(self._draws.values(calibrated), n_draws, random_state)

    def to_mne(self, data: np.ndarray | None = None) -> SpectrumArray | AverageTFRArray:
        """Return a spectrum or a time-frequency map as MNE's object, with a channel a label.

        Parameters
        ----------
        data : ndarray, optional
            Other values of the same shape, such as a bound.

        Returns
        -------
        mne.time_frequency.SpectrumArray or mne.time_frequency.AverageTFRArray
            Its channels are of the type ``"misc"``, so its methods need ``picks="all"``.
        """
        if self.freqs is None:
            raise ValueError("The power of one band has no MNE object; use to_data_frame().")
        values = np.array(self.data if data is None else data)
        if self.times is None:
            # MNE makes a spectrum only of data channels, but it works with any.
            spectrum = SpectrumArray(
                values, mne.create_info(self.names, self._sfreq, "eeg"), self.freqs.copy()
            )
            spectrum.info.set_channel_types(
                dict.fromkeys(self.names, "misc"), on_unit_change="ignore"
            )
            return spectrum
        info = mne.create_info(self.names, self._sfreq, "misc")
        return AverageTFRArray(info, values, self.times.copy(), self.freqs.copy(), nave=self._nave)

    def to_data_frame(self, level: float = 0.95, *, calibrated: bool = True) -> "DataFrame":  # noqa: UP037
        """Tabulate the values with their bounds, in long format.

        Parameters
        ----------
        level, calibrated
            As in :meth:`credible_interval`.

        Returns
        -------
        pandas.DataFrame
            One row for each ``label``, and ``freq`` and ``time`` where there are such, with the
            ``estimate``, ``lower`` and ``upper``.
        """
        import pandas as pd

        every = {"label": self.names, "freq": self.freqs, "time": self.times}
        axes: dict[str, Any] = {name: own for name, own in every.items() if own is not None}
        lower, upper = self.credible_interval(level, calibrated=calibrated)
        values = {"estimate": self.data.ravel(), "lower": lower.ravel(), "upper": upper.ravel()}
        index = pd.MultiIndex.from_product([*axes.values()], names=[*axes])
        return pd.DataFrame(values, index).reset_index()

    def _summary(self) -> dict[str, str]:
        summary = {"Labels": f"{counted(len(self.names), 'label')}: {some_names(self.names)}"}
        if self.freqs is not None:
            summary["Frequencies"] = f"{self.freqs[0]:.3g} to {self.freqs[-1]:.3g} Hz"
        if self.times is not None:
            summary["Times"] = time_span(self.times)
        return summary | {"Values": "ratios" if self.is_ratio else "power"}


@dataclass(frozen=True, eq=False, repr=False)
class PowerRegion(Area):
    """The locations that hold the centre of one rhythm's source with probability ``level``.

    The region and the value hold given that the source exists.

    Attributes
    ----------
    probability : float
        The share of the draws that hold the source.
    level, peak, peak_position, radius, extent, snr
        As in :class:`Region`.
    value : float
        The mean square of the source's net moment in the band, in (A·m)², or its ratio.
    """

    probability: float
    level: float
    peak: tuple[int, int]
    peak_position: np.ndarray
    radius: float
    extent: float
    snr: float
    value: float
    _space: Space = field(repr=False)
    _draws: PowerDraws = field(repr=False)

    def credible_interval(
        self, level: float = 0.95, *, calibrated: bool = True
    ) -> tuple[float, float]:
        """Return the bounds that hold ``value`` with probability ``level``.

        Parameters
        ----------
        level : float
            Between 0 and 1.
        calibrated : bool
            If False, leave out the head model's error.

        Returns
        -------
        lower, upper : float
            In the unit of ``value``.
        """
        lower, upper = self._draws.interval(level, calibrated)
        return float(lower), float(upper)
