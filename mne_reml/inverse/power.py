"""Evoked and induced source power in a window of time and frequency."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.summaries import Summarized, counted, time_span
from ..adapters.bands import Fourier
from ..adapters.epochs import no_trials
from ..adapters.space import PlainEstimate
from ..adapters.window import Band


@dataclass(frozen=True, eq=False, repr=False)
class Power(Summarized):
    """The mean square current in a band and a window, from :meth:`Kernel.power`.

    A steady sinusoid of amplitude ``a`` well inside the band has the power ``a**2 / 2``. The
    three components of a vector estimate are summed. Noise adds power too, so compare with
    another window or condition through the same kernel.

    Attributes
    ----------
    evoked : source estimate
        The power of the average over trials, in (A·m)²: a plain MNE estimate with one sample.
    induced : source estimate
        The mean power of the trials once that average is subtracted.
    frequencies : ndarray, shape (n_frequencies,)
        Those that were summed, in Hz.
    times : ndarray, shape (n_times,)
        Of the window, in seconds.
    n_epochs : int
        The number of trials.
    """

    evoked: PlainEstimate
    induced: PlainEstimate
    frequencies: np.ndarray
    times: np.ndarray
    n_epochs: int

    @property
    def total(self) -> PlainEstimate:
        """The mean power of the trials: evoked plus induced."""
        return self.evoked + self.induced

    def _summary(self) -> dict[str, str]:
        return {
            "Band": f"{self.frequencies[0]:.3g} to {self.frequencies[-1]:.3g} Hz",
            "Times": time_span(self.times),
            "Trials": counted(self.n_epochs, "epoch"),
        }


def band_covariances(
    trials: Iterable[np.ndarray], n_times: int, sfreq: float, band: Band
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Reduce trials (n, n_times), one at a time, to their Hann-tapered covariance in a band.

    Returns the evoked and the induced covariance (n, n), the frequencies and the trial count.
    """
    fourier = Fourier(np.sin(np.pi * (np.arange(n_times) + 0.5) / n_times) ** 2, sfreq, band)
    count = 0
    mean: Any = 0.0
    scatter: Any = 0.0
    for count, trial in enumerate(trials, 1):
        # Welford's update keeps weak induced power accurate beside a strong response.
        step = fourier(trial) - mean
        mean = mean + step / count
        scatter = scatter + (1 - 1 / count) * (step @ step.T)
    if not count:
        raise no_trials()
    return mean @ mean.T, scatter / count, fourier.frequencies, count
