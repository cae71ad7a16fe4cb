"""Spectra and time-frequency maps of labels."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from ..estimate.power_labels import LabelPower
from .style import COLORS, NANO, axes_or_new, check_type, finish, legend_beside, literal, percent

_DENSITY = "Power ((nA·m)²/Hz)"
_COLUMNS = 3


def plot_psd(
    spectra: LabelPower, level: float = 0.95, *, ax: Axes | None = None, show: bool = True
) -> Figure:
    """Draw the spectra of labels with their credible bands.

    Parameters
    ----------
    spectra : LabelPower
        From ``model.label_psd``.
    level : float
        The credibility of the bands, at each frequency by itself.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    show : bool
        Whether to show the figure, if there is a screen.

    Returns
    -------
    matplotlib.figure.Figure
        On a logarithmic scale.
    """
    check_type(spectra, LabelPower, "model.label_psd")
    if spectra.freqs is None or spectra.times is not None:
        raise ValueError("These are not spectra: pass the result of model.label_psd.")
    values = NANO**2 * np.stack([spectra.data, *spectra.credible_interval(level)], axis=1)
    ax, lines = axes_or_new(ax, (7, 3.5)), []
    for number, (middle, lower, upper) in enumerate(values):
        color = COLORS[number % len(COLORS)]
        ax.fill_between(spectra.freqs, lower, upper, color=color, alpha=0.15, linewidth=0)
        lines += ax.semilogy(spectra.freqs, middle, color=color)
    ax.set(xlabel="Frequency (Hz)", ylabel=_DENSITY, xmargin=0)
    legend_beside(ax, lines, spectra.names, f"{percent(level)} bands")
    return finish(ax, show)


def plot_tfr(maps: LabelPower, level: float = 0.95, *, show: bool = True) -> Figure:
    """Draw the time-frequency map of each label.

    Parameters
    ----------
    maps : LabelPower
        From ``model.label_tfr``.
    level : float
        In a map of ratios, a dot marks each cell whose interval at this level excludes one.
    show : bool
        Whether to show the figure, if there is a screen.

    Returns
    -------
    matplotlib.figure.Figure
        One panel a label, on one logarithmic scale.
    """
    check_type(maps, LabelPower, "model.label_tfr")
    if maps.freqs is None or maps.times is None:
        raise ValueError("These are not time-frequency maps: pass the result of model.label_tfr.")
    values, (lower, upper) = NANO**2 * maps.data, maps.credible_interval(level)
    scale, colors, unit = LogNorm(values[values > 0].min(), values.max()), "viridis", _DENSITY
    if maps.is_ratio:
        values, limit = maps.data, max(maps.data.max(), 1 / maps.data.min(), 2)
        scale, colors = LogNorm(1 / limit, limit), "RdBu_r"
        unit = f"Power over the baseline's\n(dots: {percent(level)} interval excludes 1)"
    n_columns, n_rows = min(len(values), _COLUMNS), -(-len(values) // _COLUMNS)
    fig = plt.figure(figsize=(3.2 * n_columns + 1.2, 2.8 * n_rows), layout="constrained")
    for number, name in enumerate(maps.names):
        ax = fig.add_subplot(n_rows, n_columns, number + 1)
        mesh = ax.pcolormesh(maps.times, maps.freqs, values[number], norm=scale, cmap=colors)
        if maps.is_ratio:
            rows, columns = np.nonzero((lower[number] > 1) | (upper[number] < 1))
            ax.scatter(maps.times[columns], maps.freqs[rows], s=5, color="black")
        ax.set(title=literal(name), xlabel="Time (s)", ylabel="Frequency (Hz)")
    bar = fig.colorbar(mesh, ax=fig.axes, label=unit)
    if maps.is_ratio:
        bar.minorticks_off()
        bar.set_ticks([1 / limit, 1, limit], labels=[f"{1 / limit:.2g}", "1", f"{limit:.2g}"])
    return finish(fig, show)
