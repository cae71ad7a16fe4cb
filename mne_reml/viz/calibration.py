"""Charts of how a calibration does on simulations that it was not fitted to."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from scipy import special

from .._utils.summaries import counted
from ..calibration.record import Calibration
from .style import COLORS, GREY, LIKELY, NEGLIGIBLE, axes_or_new, check_type, finish, legend_beside

_STRATA = ("vertices, prominent", "labels, prominent", "regions", "moments")
_BIN_EDGES = (NEGLIGIBLE, LIKELY, 0.8, 0.95)  # few, since a calibration finds some hundred sources
_STAGES = ("before calibration", "after calibration")
_ORIGIN = "stc.calibration or calibrate(...)"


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
        Keys of ``calibration.coverage``. By default, prominent vertices, prominent labels,
        regions and moments.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    show : bool
        Whether to show the figure, if there is a screen.

    Returns
    -------
    matplotlib.figure.Figure
        With a dashed and a solid curve for each stratum.
    """
    check_type(calibration, Calibration, _ORIGIN)
    coverage = calibration.coverage
    if strata is None:
        strata = [name for name in _STRATA if name in coverage] or list(coverage)[:1]
    names = [strata] if isinstance(strata, str) else list(strata)
    if unknown := [name for name in names if name not in coverage]:
        raise ValueError(f"There is no stratum {unknown[0]!r}; the strata are {list(coverage)}.")

    ax, handles = _unit_square(ax, "Nominal level", "Achieved coverage"), []
    for name, color in zip(names, cycle(COLORS)):
        curve = coverage[name]
        ax.plot(curve.levels, curve.before, color=color, linestyle="--", clip_on=False)
        handles += ax.plot(curve.levels, curve.after, color=color, clip_on=False)
    handles += [Line2D([], [], color="black", linestyle=style) for style in ("--", "-")]
    legend_beside(ax, handles, [*names, *_STAGES])
    return finish(ax, show)


def plot_reliability(
    calibration: Calibration, *, ax: Axes | None = None, show: bool = True
) -> Figure:
    """Draw how often sources exist against their probability, before and after calibration.

    The sources are those found in simulations that the calibration was not fitted to. Below the
    diagonal, probabilities are too high.

    Parameters
    ----------
    calibration : Calibration
        Of a model with a focal prior, such as ``stc.calibration``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    show : bool
        Whether to show the figure, if there is a screen.

    Returns
    -------
    matplotlib.figure.Figure
        Each point stands for the sources of like probability. Its whisker is the 95%
        Clopper–Pearson interval of the share of them that exist.
    """
    check_type(calibration, Calibration, _ORIGIN)
    if (sources := calibration.reliability) is None:
        raise ValueError(
            "This calibration has scored no sources. That needs a focal prior and simulations of "
            "focal activity with their centres; files of version 1 hold none."
        )
    ax, handles = _unit_square(ax, "Probability of a source", "Share that exist"), []
    for chances, color, style in (
        (sources.before, COLORS[1], "--"),
        (sources.after, COLORS[0], "-"),
    ):
        bins = np.unique(np.digitize(chances, _BIN_EDGES), return_inverse=True)[1]
        counts, hits, total = (np.bincount(bins, x) for x in (None, sources.exists, chances))
        low = np.where(hits > 0, special.betaincinv(hits, counts - hits + 1, 0.025), 0)
        high = np.where(hits < counts, special.betaincinv(hits + 1, counts - hits, 0.975), 1)
        ax.vlines(total / counts, low, high, color=color, linewidth=1, alpha=0.5, clip_on=False)
        handles += ax.plot(total / counts, hits / counts, f"o{style}", color=color, clip_on=False)
    legend_beside(ax, handles, _STAGES, counted(len(sources.exists), "held-out source"))
    return finish(ax, show)


def _unit_square(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """Prepare axes of promised against achieved shares, with the diagonal."""
    ax = axes_or_new(ax, (6.4, 4))
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel=xlabel, ylabel=ylabel)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return ax
