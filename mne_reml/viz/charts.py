"""Matplotlib charts of time courses, calibrations, evidence, weights and fits."""

from collections.abc import Sequence
from itertools import cycle
from textwrap import fill
from typing import Any

import mne
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from ..calibration.record import Calibration
from ..comparison.results import Comparison
from ..estimate.fit import Fit
from ..estimate.labels import LabelTimeCourses
from .style import COLORS, GREY, NANO, axes_or_new, finish, literal, percent

_STRATA = ("vertices, prominent", "labels, prominent", "regions")
_STRONG = np.log(20)  # the Bayes factor from which Kass and Raftery call evidence strong
_SENSOR_UNITS = {"grad": (1e13, "fT/cm"), "mag": (1e15, "fT"), "eeg": (1e6, "µV")}
_SENSOR_NAMES = {"grad": "Gradiometers", "mag": "Magnetometers", "eeg": "EEG"}


def plot_time_courses(
    courses: LabelTimeCourses,
    level: float = 0.95,
    *,
    calibrated: bool = True,
    truth: ArrayLike | None = None,
    ax: Axes | None = None,
    show: bool = True,
) -> Figure:
    """Draw the time courses of labels, each with its credible band.

    Parameters
    ----------
    courses : LabelTimeCourses
        From ``stc.label_time_course(labels)``. A vector estimate has three lines a label.
    level : float
        The credibility of the band, at each time by itself.
    calibrated : bool
        If False, draw the model's own intervals.
    truth : array-like, optional
        Known time courses in A·m, shaped like ``courses.data``. They are dashed.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    show : bool
        Whether to show the figure, if there is a screen.

    Returns
    -------
    matplotlib.figure.Figure
        In nA·m and ms.
    """
    _check_type(courses, LabelTimeCourses, "stc.label_time_course(labels)")
    if truth is not None and np.shape(truth) != courses.data.shape:
        raise ValueError(f"truth must have shape {courses.data.shape}, got {np.shape(truth)}.")
    names, times = courses.names, 1e3 * courses.times
    if courses.data.ndim == 3:
        names = [f"{name} ({axis})" for name in names for axis in "xyz"]
    bounds = courses.credible_interval(level, calibrated=calibrated)
    means, lows, highs = (NANO * x.reshape(len(names), -1) for x in (courses.data, *bounds))

    ax = axes_or_new(ax, (8, 3.4))
    ax.axhline(0, color=GREY, linewidth=0.6)
    handles: list[Any] = []
    for mean, low, high, color in zip(means, lows, highs, cycle(COLORS)):
        if len(times) == 1:  # a band needs two times
            ax.vlines(times, low, high, color=color, alpha=0.25, linewidth=8)
        else:
            ax.fill_between(times, low, high, color=color, alpha=0.25, linewidth=0)
        handles += ax.plot(times, mean, color=color, marker="o" if len(times) == 1 else None)
    handles.append(Patch(color=GREY, alpha=0.4, linewidth=0))
    names = [*names, f"{percent(level)} {'' if calibrated else 'raw '}interval"]
    if truth is not None:
        for known, color in zip(NANO * np.reshape(truth, means.shape), cycle(COLORS)):
            ax.plot(times, known, color=color, linestyle="--", linewidth=1.1)
        handles.append(Line2D([], [], color="black", linestyle="--", linewidth=1.1))
        names.append("Truth")
    ax.set(xlabel="Time (ms)", ylabel="Mean current (nA·m)", xmargin=0)
    _legend_beside(ax, handles, names)
    return finish(ax, show)


def plot_calibration(
    calibration: Calibration,
    strata: str | Sequence[str] | None = None,
    *,
    ax: Axes | None = None,
    show: bool = True,
) -> Figure:
    """Draw achieved against nominal coverage, before and after calibration.

    The curves are from simulations that the calibration was not fitted to. Below the diagonal,
    intervals are too narrow.

    Parameters
    ----------
    calibration : Calibration
        Such as ``stc.calibration``.
    strata : str or list of str, optional
        Keys of ``calibration.coverage``. By default, prominent vertices, prominent labels and
        regions.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    show : bool
        Whether to show the figure, if there is a screen.

    Returns
    -------
    matplotlib.figure.Figure
        With a dashed and a solid curve for each stratum.
    """
    _check_type(calibration, Calibration, "stc.calibration or calibrate(...)")
    coverage = calibration.coverage
    if strata is None:
        strata = [name for name in _STRATA if name in coverage] or list(coverage)[:1]
    names = [strata] if isinstance(strata, str) else list(strata)
    if unknown := [name for name in names if name not in coverage]:
        raise ValueError(f"There is no stratum {unknown[0]!r}; the strata are {list(coverage)}.")

    ax = axes_or_new(ax, (6.4, 4))
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    handles = []
    for name, color in zip(names, cycle(COLORS)):
        curve = coverage[name]
        ax.plot(curve.levels, curve.before, color=color, linestyle="--", clip_on=False)
        handles += ax.plot(curve.levels, curve.after, color=color, clip_on=False)
    handles += [Line2D([], [], color="black", linestyle=style) for style in ("--", "-")]
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="Nominal level", ylabel="Achieved coverage")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    _legend_beside(ax, handles, [*names, "before calibration", "after calibration"])
    return finish(ax, show)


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
    _check_type(table, Comparison, "compare_priors(...)")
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
    _check_type(fit, Fit, "stc.fit")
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
    _check_type(fit, Fit, "stc.fit")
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
    _legend_beside(ax, handles, ["Data", "Fit", "Residual (RMS)"])
    return finish(ax, show)


def sensor_types(info: mne.Info) -> list[str]:
    """List the sensor types of a recording that :func:`plot_fit` can draw."""
    return [kind for kind in _SENSOR_UNITS if kind in info.get_channel_types()]


def _check_type(value: object, cls: type, origin: str) -> None:
    if not isinstance(value, cls):
        raise TypeError(f"Pass the {cls.__name__} from {origin}, not a {type(value).__name__}.")


def _legend_beside(ax: Axes, handles: list[Any], names: Sequence[str]) -> None:
    """Put the legend where it can hide no curve."""
    labels = [literal(fill(name, 24)) for name in names]
    ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)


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
