"""The power of labels at each frequency, and over time, under one prior."""

from collections.abc import Sequence
from typing import Any

import mne
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..adapters.bands import Continuous, Segments, Transform, Window
from ..adapters.evoked import time_window
from ..adapters.wavelets import Wavelets
from ..adapters.window import Band
from ..core.rhythm.scatter import Scatter
from ..estimate.labels import label_weights
from ..estimate.power_labels import LabelPower
from ..estimate.power_state import PowerDraws
from .band_power import baseline_window, check_counts
from .rhythms import Fitted, Rhythms

_MOST_CELLS = 2000  # each holds a covariance, and takes a fit
_N_TIMES = 20  # of a time-frequency map, by default


def label_psd(
    rhythms: Rhythms, inst: Continuous, labels: Any, band: Band, window: Window, resolution: float
) -> LabelPower:
    """Do what :meth:`InverseModel.label_psd` describes."""
    names, rows = label_weights(labels, rhythms.workspace.space, "mean", False, None)
    if not 0 < resolution < np.inf:
        raise ValueError(f"resolution must be positive, in Hz; got {resolution!r}.")
    segments = Segments.of(inst, window)
    fourier = segments.fourier(band)
    width = int(np.clip(round(resolution / fourier.step), 1, len(fourier.frequencies)))
    count = len(fourier.frequencies) // width

    def transform(data: np.ndarray) -> np.ndarray:
        parts = fourier(data).reshape(len(data), 2, -1)[:, :, : count * width]
        cells = np.moveaxis(parts.reshape(len(data), 2, count, width), 2, 0)
        return cells.reshape(count, len(data), -1) / np.sqrt(width * fourier.step)

    fitted = _fit_cells(rhythms, segments, transform, count, band)
    factors = [fitted.fit.factors(cell)[None] for cell in fitted.scatters]
    draws = _label_draws(fitted, rows, factors, (count,))
    freqs = fourier.frequencies[: count * width].reshape(count, width).mean(axis=1)
    return LabelPower(names, draws.estimate(), freqs, None, draws, segments.sfreq)


def label_tfr(
    rhythms: Rhythms,
    epochs: mne.BaseEpochs,
    labels: Any,
    freqs: ArrayLike,
    n_cycles: ArrayLike,
    decim: int | None,
    baseline: Window | None,
) -> LabelPower:
    """Do what :meth:`InverseModel.label_tfr` describes."""
    if not isinstance(epochs, mne.BaseEpochs):
        raise TypeError(f"epochs must be an mne.Epochs, got {type(epochs).__name__}.")
    names, rows = label_weights(labels, rhythms.workspace.space, "mean", False, None)
    segments = Segments.of(epochs, (None, None))
    decim = -(-len(segments.times) // _N_TIMES) if decim is None else decim
    if not isinstance(decim, int | np.integer) or decim < 1:
        raise ValueError(f"decim must be a positive integer or None, got {decim!r}.")
    times, sfreq = segments.times[::decim], segments.sfreq
    _check_cells(np.size(freqs) * len(times))
    wavelets = Wavelets(freqs, n_cycles, sfreq, len(segments.times), decim)
    quiet = None if baseline is None else _baseline_cells(segments.times, sfreq, baseline, decim)
    shape, band = (len(wavelets.freqs), len(times)), (wavelets.freqs.min(), wavelets.freqs.max())
    fitted, factors = _fit_cells(rhythms, segments, wavelets, shape[0] * shape[1], band), []
    count = int(fitted.scatters[0].counts.sum())
    for number, duration in enumerate(wavelets.durations):
        cells = fitted.scatters[number * len(times) :][: len(times)]
        if quiet is None:
            factors += [fitted.fit.factors(cell)[None] for cell in cells]
            continue
        check_counts([count])
        own = Scatter.pooled([cells[i] for i in quiet], np.full(len(quiet), 1 / len(quiet)))
        # Wavelets that overlap see the same data.
        distinct = min(1 + np.ptp(times[quiet]) / duration, len(quiet))
        reference = Scatter(own.blocks, own.counts, own.n_samples * distinct / len(quiet))
        factors += [fitted.fit.contrast((cell, reference))[1] for cell in cells]
    draws = _label_draws(fitted, rows, factors, shape)
    return LabelPower(names, draws.estimate(), wavelets.freqs, times, draws, sfreq / decim, count)


def _baseline_cells(times: np.ndarray, sfreq: float, baseline: Window, decim: int) -> np.ndarray:
    window = time_window(times, sfreq, *baseline_window(baseline))
    cells = np.arange(-(-window.start // decim), -(-window.stop // decim))
    if not len(cells):
        raise ValueError(f"No time of the map lies in the baseline {baseline}. Lower decim.")
    return cells


def _check_cells(count: int) -> None:
    if count > _MOST_CELLS:
        raise ValueError(
            f"Each of {count:,} frequencies and times needs a fit, and the limit is "
            f"{_MOST_CELLS:,}. Ask for fewer frequencies, or raise resolution or decim."
        )


def _fit_cells(
    rhythms: Rhythms, segments: Segments, transform: Transform, count: int, band: Band
) -> Fitted:
    """Fit one prior to all cells, in which the faint ones count as much as the loud."""
    _check_cells(count)
    model, flaws = rhythms.open([segments])
    cells = segments.scatters(model.workspace.sensors, model.size, transform, 1)
    return rhythms.fitted(model, flaws, [segments], cells, Scatter.evened(cells), None, band)


def _label_draws(
    fitted: Fitted, rows: sparse.csr_array, factors: Sequence[np.ndarray], shape: tuple[int, ...]
) -> PowerDraws:
    """Apply each cell's factors (n_terms, n_draws, n_parts) to the labels' power in each part."""
    cells = np.stack(factors, axis=-1)
    each = [own.by_part(rows) @ cells for own in fitted.parts]
    return PowerDraws(*(own.reshape(*own.shape[:3], *shape) for own in each))
