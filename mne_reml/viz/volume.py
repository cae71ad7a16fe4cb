"""Volumes in MNE's slice viewer."""

from itertools import compress
from pathlib import Path
from typing import Any

import mne
import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, BboxTransform

from .maps import Kind, make_map
from .style import finish


def plot_volume(
    stc: Any,
    src: mne.SourceSpaces,
    kind: Kind = "mean",
    *,
    subjects_dir: str | Path | None = None,
    time: float | None = None,
    level: float = 0.95,
    vmax: float | None = None,
    show: bool = True,
    **options: Any,
) -> Figure:
    """Draw a map on slices of the MRI through its peak, above its time course if it has one.

    Parameters
    ----------
    stc : source estimate
        On a volume or mixed source space.
    src : mne.SourceSpaces
        The estimate's, such as ``fwd["src"]``.
    kind : {"mean", "sd", "probability", "masked", "regions", "power"}
        As in :func:`plot_surface`.
    subjects_dir, time, level, vmax, show
        As in :func:`plot_surface`.
    **options
        For :meth:`mne.VolSourceEstimate.plot`, such as ``mode="glass_brain"`` and
        ``initial_pos``.

    Returns
    -------
    matplotlib.figure.Figure
        Click on a slice or on the time course to move.
    """
    if not isinstance(src, mne.SourceSpaces):
        raise TypeError(f'src must be the source space, such as fwd["src"]; got {src!r:.80}.')
    grids = mne.SourceSpaces([part for part in src if part["type"] == "vol"] or src, src.info)
    if grids.kind != "volume":
        raise ValueError(f"Slices need a grid that was made with an MRI, but src is {src.kind}.")
    shown = make_map(stc, kind, "volume", time=time, level=level, vmax=vmax, all_times=True)
    limits = np.linspace(0, shown.vmax, 3)
    defaults = {
        "colormap": shown.colormap,
        "transparent": False,
        "clim": {"kind": "value", "pos_lims" if shown.signed else "lims": limits},
        "initial_time": shown.time,
    }
    fig = _on_grids(shown.stc, src).plot(
        grids, subjects_dir=subjects_dir, show=False, **(defaults | options)
    )
    heading = fig.suptitle(shown.heading)
    fig.axes[1].set_ylabel(shown.unit)
    fig.set_size_inches(8, 5.6)
    if len(shown.stc.times) == 1:
        _hide_time_course(fig)
        heading.set_y(0.97)
    return finish(fig, show)


def _on_grids(stc: mne.VolSourceEstimate, src: mne.SourceSpaces) -> mne.VolSourceEstimate:
    """Leave out discrete sources, which have no voxels."""
    is_grid = [part["type"] == "vol" for part in src if part["type"] != "surf"]
    if all(is_grid) or len(is_grid) != len(stc.vertices):
        return stc
    rows = np.repeat(is_grid, [len(numbers) for numbers in stc.vertices])
    vertices = list(compress(stc.vertices, is_grid))
    return mne.VolSourceEstimate(stc.data[rows], vertices, stc.tmin, stc.tstep, stc.subject)


def _hide_time_course(fig: Figure) -> None:
    """Give the whole figure to the slices, which nilearn has pinned to its upper half."""
    fig.draw_without_rendering()
    fig.set_layout_engine("none")
    frame = fig.axes[0].get_position()
    stretch = BboxTransform(frame, Bbox.from_extents(0.01, 0.02, 0.99, 0.88))
    for ax in fig.axes:
        box = ax.get_position(original=True).transformed(stretch)
        ax.set(axes_locator=None, position=box)
    fig.axes[1].set_visible(False)
    fig.set_figheight(3.2)
