"""The noise of a time window, as its baseline shows it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..core.noise.epoch import Epoch, noise_level
from ..core.noise.observation import Layout
from ..core.noise.temporal import MIN_BASELINE, Spectrum, TemporalCovariance, TemporalNoise
from .baseline import subtracted_samples

type Band = tuple[float | None, float | None]  # in Hz
ALL_FREQUENCIES: Band = (None, None)

_SPECTRUM_MODES = 96  # the noise that matters is in the modes that sources reach


@dataclass(frozen=True)
class WindowNoise:
    """How the noise of like epochs is correlated in time.

    Attributes
    ----------
    window, fitted : slice
        The samples to estimate sources for, and those of them that the prior is fitted to.
    covariance : TemporalCovariance
        Of the window.
    fitted_noise : TemporalNoise
        Of the fitted samples.
    quiet : slice or None
        The baseline, if there is one.
    quiet_noise : TemporalNoise or None
        Of the baseline, if it says anything of the fitted samples. One that stands in for a
        covariance is kept out of them, where it would fit itself.
    layout : Layout
        The window and the baseline, for a response with its own time structure.
    """

    window: slice
    fitted: slice
    covariance: TemporalCovariance
    fitted_noise: TemporalNoise
    quiet: slice | None
    quiet_noise: TemporalNoise | None
    layout: Layout

    @classmethod
    def estimate(
        cls,
        data: np.ndarray,
        times: np.ndarray,
        sfreq: float,
        baseline: tuple[float | None, float | None] | None,
        window: slice,
        band: Band,
        needs_baseline: bool,
    ) -> Self:
        """Pool over whitened epochs, shape (n_epochs, n_modes, n_times)."""
        n_times, n_modes = len(times), data.shape[1]
        before, corrected = _corrected_samples(data, times, sfreq, baseline)
        inside = corrected[before : before + n_times]
        is_stated = MIN_BASELINE <= inside.sum() < n_times
        # The sample at time zero can hold a stimulus artefact.
        at = np.flatnonzero(inside if is_stated else times < -0.5 / sfreq)
        quiet = slice(at[0], at[-1] + 1) if MIN_BASELINE <= len(at) < n_times else None
        # Without a baseline, the modes that sources hardly reach show the noise.
        noise = data[:, :_SPECTRUM_MODES, quiet] if quiet else data[:, n_modes // 2 :]
        spectrum = Spectrum.estimate(noise.reshape(-1, noise.shape[2]), not corrected.any())
        if quiet and noise.any():  # a baseline cannot show what is slower than itself
            weak = data[:, 3 * n_modes // 4 :].reshape(-1, n_times)
            spectrum = spectrum.extended(Spectrum.estimate(weak, False), 2 / noise.shape[2])

        def noise_of(part: slice) -> TemporalNoise:
            shifted = slice(part.start + before, part.stop + before)
            return spectrum.noise(len(corrected), shifted, corrected)

        whole = fitted_noise = noise_of(window)
        fitted, quiet_noise = window, None
        if needs_baseline and quiet and window.stop > quiet.stop and noise.any():
            fitted = slice(max(window.start, quiet.stop), window.stop)
            fitted_noise, quiet_noise = noise_of(fitted), noise_of(quiet)
        elif not needs_baseline and quiet and band == ALL_FREQUENCIES and noise.any():
            quiet_noise = noise_of(quiet)
        fitted_noise = _within_band(fitted_noise, fitted.stop - fitted.start, sfreq, band)
        layout = Layout(window, quiet, bool(is_stated or needs_baseline), corrected, before)
        return cls(window, fitted, whole.covariance, fitted_noise, quiet, quiet_noise, layout)

    def epochs(self, data: np.ndarray, naves: np.ndarray) -> list[Epoch]:
        """Describe whitened averages (n_epochs, n_modes, n_times) of ``naves`` trials each."""
        within, noise = slice(self.fitted.start - self.window.start, None), self.fitted_noise
        epochs = [
            Epoch(own[:, self.window], self.covariance, within, noise, float(nave))
            for own, nave in zip(data, naves, strict=True)
        ]
        # All samples of a fit must be equally noisy, or the noise of the smallest average
        # would pass for sources.
        louder = (naves * noise_level(epochs)) ** -0.5
        return [
            replace(epoch, noise=replace(noise, deviations=noise.deviations * factor))
            for epoch, factor in zip(epochs, louder, strict=True)
        ]

    def fitted_samples(self, data: np.ndarray) -> np.ndarray:
        """Return the independent samples (n_modes, N) of one whitened epoch."""
        return self.fitted_noise.whiten(data[:, self.fitted])

    def baseline_samples(self, data: np.ndarray) -> np.ndarray:
        """Return the independent samples (n_modes, N) of one whitened epoch's baseline."""
        assert self.quiet_noise is not None
        return self.quiet_noise.whiten(data[:, self.quiet])

    def baseline_power(self, data: np.ndarray, naves: np.ndarray) -> float | None:
        """Return the baseline's variance in whitened epochs, over what their ``naves`` imply."""
        if self.quiet is None:
            return None
        return float(np.mean(data[:, :, self.quiet].var(axis=2, ddof=1).mean(axis=1) * naves))


def in_band(frequencies: np.ndarray, band: Band) -> np.ndarray:
    """Return a mask of the evenly spaced frequencies (Hz) in a band; there must be one."""
    low, high = 0.0 if band[0] is None else band[0], np.inf if band[1] is None else band[1]
    inside = (low - 1e-9 <= frequencies) & (frequencies <= high + 1e-9)
    if not inside.any():
        raise ValueError(
            f"The band from fmin={band[0]} to fmax={band[1]} Hz is empty: this window holds "
            f"{len(frequencies)} frequencies from {frequencies[0]:.3g} to {frequencies[-1]:.3g} "
            "Hz. Widen the band or the window."
        )
    return inside


def _within_band(noise: TemporalNoise, n_times: int, sfreq: float, band: Band) -> TemporalNoise:
    if band == ALL_FREQUENCIES:
        return noise
    inside = in_band(noise.kept * sfreq / (2 * n_times), band)
    return replace(noise, kept=noise.kept[inside], deviations=noise.deviations[inside])


def zeroed_samples(
    data: np.ndarray,
    times: np.ndarray,
    sfreq: float,
    baseline: tuple[float | None, float | None] | None,
) -> np.ndarray:
    """Return a mask of the samples that average zero in data (n_epochs, n, n_times)."""
    before, corrected = _corrected_samples(data, times, sfreq, baseline)
    mask = corrected[before : before + len(times)]
    return mask & _averages_zero(data, mask)


def _averages_zero(data: np.ndarray, mask: np.ndarray) -> bool:
    part = data[:, :, mask]
    return bool(mask.sum() > 1 and np.abs(part.mean(axis=2)).max() < 1e-3 * part.std())


def _corrected_samples(
    data: np.ndarray,
    times: np.ndarray,
    sfreq: float,
    baseline: tuple[float | None, float | None] | None,
) -> tuple[int, np.ndarray]:
    """Return a mask of the samples whose mean was subtracted, and how early it starts.

    The mask reaches beyond the epoch if the baseline was cropped away.
    """
    n_times = len(times)
    if baseline is None:  # other tools correct without leaving a record
        for mask in (times < 0.5 / sfreq, times < -0.5 / sfreq, np.ones(n_times, bool)):
            if _averages_zero(data, mask):
                return 0, mask
        return 0, np.zeros(n_times, bool)
    start = times[0] if baseline[0] is None else baseline[0]
    end = times[-1] if baseline[1] is None else baseline[1]
    first = int(np.ceil((start - times[0]) * sfreq - 1e-3))
    last = max(first, int(np.floor((end - times[0]) * sfreq + 1e-3)))
    first, last = subtracted_samples(data, first, last)
    indices = np.arange(min(first, 0), max(last + 1, n_times))
    mask = (first <= indices) & (indices <= last)
    # One sample is not a mean to model: the data would be zero there.
    return int(-indices[0]), mask & (mask.sum() > 1)
