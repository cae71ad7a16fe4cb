"""Matplotlib charts of evidence, weights and fits."""

from collections.abc import Sequence
from textwrap import fill

import mne
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from ..comparison.results import Comparison
from ..estimate.fit import Fit
from .style import COLORS, GREY, axes_or_new, check_type, finish, legend_beside, literal

_STRONG = np.log(20)  # the Bayes factor from which Kass and Raftery call evidence strong
_SENSOR_UNITS = {"grad": (1e13, "fT/cm"), "mag": (1e15, "fT"), "eeg": (1e6, "µV")}
_SENSOR_NAMES = {"grad": "Gradiometers", "mag": "Magnetometers", "eeg": "EEG"}


def plot_evidence(table: Comparison, *, ax: Axes | None = None, show: bool = True) -> Figure:
    """Draw each model's log Bayes factor against the best one, with its probability.

    Parameters
    ----------
    table : Comparison
        From :func:`mne_reml.compare_priors`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    show : bool
        Whether to show the figure, if there is a screen.

    Returns
    -------
    matplotlib.figure.Figure
        The best model is at the top. The axis is logarithmic beyond one nat, and whiskers are
        two Monte Carlo standard errors.
    """
    check_type(table, Comparison, "compare_priors(...)")
    names = sorted(table.names, key=lambda name: -table.log_evidence[name])
    deficits = np.array([table.log_bayes_factor(table.best, name) for name in names])
    errors = np.array([table.log_evidence_error[name] for name in names])
    errors = 2 * np.hypot(errors, errors[0])
    errors[0] = 0
    notes = [f"−{deficit:,.1f}" for deficit in deficits]
    notes[0] = "best"
    notes = [f"{x} (P = {table.probabilities[n]:.2f})" for x, n in zip(notes, names, strict=True)]

    ax = _bars(ax, names, -deficits, COLORS[0], notes)
    rows = np.flatnonzero(errors)
    ax.errorbar(-deficits[rows], rows, xerr=errors[rows], fmt="none", color="black", linewidth=1)
    ax.axvline(-_STRONG, color="black", linestyle=":", linewidth=1)
    ax.set_xscale("symlog", linthresh=1, linscale=0.5)
    ax.set_xlim(-1.3 * max(10, (deficits + errors).max()), 0)
    ax.xaxis.set_major_formatter(lambda x, _: f"{x:,.0f}".replace("-", "−"))
    ax.set_xlabel(
        f"Log {table.criterion} less the best model's (nats)\n"
        "Left of the dotted line, the Bayes factor exceeds 20"
    )
    return finish(ax, show)


def plot_weights(fit: Fit, *, ax: Axes | None = None, show: bool = True) -> Figure:
    """Draw the share of the sensor variance that each noise component and prior was given.

    The weights themselves differ in their units, so they are written beside the bars.

    Parameters
    ----------
    fit : Fit
        ``stc.fit``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    show : bool
        Whether to show the figure, if there is a screen.

    Returns
    -------
    matplotlib.figure.Figure
        With one bar a component.
    """
    check_type(fit, Fit, "stc.fit")
    names = list(fit.weights)
    notes = [f"{fit.shares[name]:.1%}, weight {fit.weights[name]:.2g}" for name in names]
    ax = _bars(ax, names, np.array([fit.shares[name] for name in names]), COLORS[0], notes)
    ax.set(xlim=(0, 1), xlabel="Share of the whitened sensor variance")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return finish(ax, show)


def plot_fit(
    fit: Fit, ch_type: str | None = None, *, ax: Axes | None = None, show: bool = True
) -> Figure:
    """Draw the data of every channel, the field of the estimate, and what is left over.

    Parameters
    ----------
    fit : Fit
        ``stc.fit``, of an estimate that was not read from a file.
    ch_type : {"grad", "mag", "eeg"}, optional
        By default, the first of these that was fitted.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    show : bool
        Whether to show the figure, if there is a screen.

    Returns
    -------
    matplotlib.figure.Figure
        In a good fit, the residual does not swell with the response.
    """
    check_type(fit, Fit, "stc.fit")
    predicted, residual = fit.predicted(), fit.residual()
    present = sensor_types(predicted.info)
    ch_type = ch_type or present[0]
    if ch_type not in present:
        raise ValueError(f"ch_type must be one of {present} for this fit, got {ch_type!r}.")
    scale, unit = _SENSOR_UNITS[ch_type]
    field, rest = (scale * evoked.get_data(ch_type) for evoked in (predicted, residual))
    times, marker = 1e3 * predicted.times, "." if len(predicted.times) == 1 else None

    ax = axes_or_new(ax, (8, 3.4))
    ax.plot(times, (field + rest).T, color=GREY, linewidth=0.5, alpha=0.6, marker=marker)
    ax.plot(times, field.T, color=COLORS[0], linewidth=0.5, alpha=0.7, marker=marker)
    ax.plot(times, np.sqrt(np.mean(rest**2, axis=0)), color=COLORS[1], linewidth=2, marker=marker)
    ax.set(xlabel="Time (ms)", ylabel=f"{_SENSOR_NAMES[ch_type]} ({unit})", xmargin=0)
    handles = [Line2D([], [], color=color) for color in (GREY, *COLORS[:2])]
    legend_beside(ax, handles, ["Data", "Fit", "Residual (RMS)"])
    return finish(ax, show)


def sensor_types(info: mne.Info) -> list[str]:
    """List the sensor types of a recording that :func:`plot_fit` can draw."""
    return [kind for kind in _SENSOR_UNITS if kind in info.get_channel_types()]


def _bars(
    ax: Axes | None, names: Sequence[str], values: np.ndarray, color: str, notes: Sequence[str]
) -> Axes:
    """Draw horizontal bars, with names on the left and a column of notes on the right."""
    labels = [literal(fill(name, 40)) for name in names]
    n_lines = 1 + max(label.count("\n") for label in labels)
    ax = axes_or_new(ax, (8, 1.0 + (0.14 + 0.16 * n_lines) * len(names)))
    rows = np.arange(len(names))
    ax.barh(rows, values, color=color, height=0.65)
    ax.set_yticks(rows, labels)
    ax.set_ylim(len(names) - 0.5, -0.5)
    margin = ax.secondary_yaxis("right")
    margin.set_ticks(rows, notes, fontsize=9)
    margin.tick_params(length=0)
    return ax
