"""Time courses with their bands, and the spans in which they differ from zero."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from ..estimate.claims import clear_runs
from ..estimate.labels import LabelTimeCourses
from ..estimate.regions import Region
from .style import COLORS, GREY, NANO, axes_or_new, finish, legend_beside, percent

# As shares of the axes' height: one row's bars, and those of all rows.
_LANE, _ALL_LANES = 0.03, 0.25


def plot_time_courses(
    courses: LabelTimeCourses | Region,
    level: float = 0.95,
    *,
    calibrated: bool = True,
    simultaneous: bool = False,
    truth: ArrayLike | None = None,
    ax: Axes | None = None,
    show: bool = True,
) -> Figure:
    """Draw the time courses of labels, or the moment of a source, with credible bands.

    Parameters
    ----------
    courses : LabelTimeCourses or Region
        From ``stc.label_time_course(labels)``, where a vector estimate has three lines a label;
        or one of ``stc.credible_regions()``, whose band holds given that its source exists.
    level : float
        The credibility of the bands.
    calibrated : bool
        If False, draw the model's own intervals.
    simultaneous : bool
        If False, a band holds at each time by itself. If True, the bands hold at all times and
        for all labels at once, and the spans in which one excludes zero are shaded, above a bar
        of its colour. They are those of ``courses.spans(level)``.
    truth : array-like, optional
        Known time courses in A·m, shaped like ``courses.data`` or ``region.time_course``. They
        are dashed.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    show : bool
        Whether to show the figure, if there is a screen.

    Returns
    -------
    matplotlib.figure.Figure
        In nA·m and ms.
    """
    if isinstance(courses, Region):
        names, quantity = [f"Source (P = {courses.probability:.2f})"], "Moment"
    elif isinstance(courses, LabelTimeCourses):
        names, quantity = list(courses._row_names), "Mean current"
    else:
        raise TypeError(
            "Pass the LabelTimeCourses from stc.label_time_course(labels), or one Region of "
            f"stc.credible_regions(), not a {type(courses).__name__}."
        )
    data, times = courses._courses, 1e3 * courses.times
    if truth is not None and np.shape(truth) != data.shape:
        raise ValueError(f"truth must have shape {data.shape}, got {np.shape(truth)}.")
    bounds = courses.credible_interval(level, calibrated=calibrated, simultaneous=simultaneous)
    means, lows, highs = (NANO * x.reshape(len(names), -1) for x in (data, *bounds))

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
    kind = "simultaneous band" if simultaneous else "interval"
    names.append(f"{percent(level)} {'' if calibrated else 'raw '}{kind}")
    if truth is not None:
        for known, color in zip(NANO * np.reshape(truth, means.shape), cycle(COLORS)):
            ax.plot(times, known, color=color, linestyle="--", linewidth=1.1)
        handles.append(Line2D([], [], color="black", linestyle="--", linewidth=1.1))
        names.append("Truth")
    ax.set(xlabel="Time (ms)", ylabel=f"{quantity} (nA·m)", xmargin=0)
    if simultaneous:
        any_span = _shade_spans(ax, times, lows, highs)
        handles.append(Line2D([], [], color="black" if any_span else "none", linewidth=4))
        names.append("Differs from zero" if any_span else "No span differs from zero")
    legend_beside(ax, handles, names)
    return finish(ax, show)


def _shade_spans(ax: Axes, times: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> bool:
    """Mark where bands (n_rows, n_times) exclude zero, and say whether any does."""
    if not (runs := list(clear_runs(lows, highs))):
        return False
    # Shades mix where spans overlap, so each row also gets a lane of bars below the curves.
    rows = sorted({row for row, _, _ in runs}, reverse=True)
    lane, (bottom, top) = min(_LANE, _ALL_LANES / len(rows)), ax.get_ylim()
    ax.set(xlim=ax.get_xlim(), ylim=(top - (top - bottom) / (1 - lane * len(rows)), top))
    # A span reaches half way to the next sample, so that one of a single sample shows.
    margin = (times[1] - times[0] if len(times) > 1 else np.ptp(ax.get_xlim()) / 10) / 2
    for row, run, _ in runs:
        start, end, at = times[run[0]] - margin, times[run[-1]] + margin, lane * rows.index(row)
        style: dict[str, Any] = {"color": COLORS[row % len(COLORS)], "linewidth": 0, "zorder": 0}
        ax.axvspan(start, end, alpha=0.1 / np.sqrt(len(rows)), **style)
        ax.axvspan(start, end, at + 0.2 * lane, at + lane, **style)
    return True
