"""The inflated cortex in MNE's interactive viewer."""

from pathlib import Path
from typing import Any

import mne
import numpy as np

from .cortex import (
    HEMISPHERES,
    Hemisphere,
    Outlines,
    name_outlines,
    opacity_of,
    read_hemisphere,
    surface_folder,
)
from .maps import Kind, make_map, milliseconds


def plot_brain(
    stc: Any,
    kind: Kind = "mean",
    *,
    subjects_dir: str | Path | None = None,
    time: float | None = None,
    level: float = 0.95,
    outlines: Outlines = None,
    vmax: float | None = None,
    **options: Any,
) -> Any:
    """Open a map in MNE's viewer, which needs the ``viewer`` extra and a display.

    :func:`plot_surface` draws the same maps without either.

    Parameters
    ----------
    stc : source estimate
        On a surface or mixed source space.
    kind : {"mean", "sd", "probability", "masked", "regions", "power"}
        As in :func:`plot_surface`.
    subjects_dir, time, level, outlines, vmax
        As in :func:`plot_surface`. The viewer can move through all times.
    **options
        For :meth:`mne.SourceEstimate.plot`, such as ``hemi``, ``views`` and ``time_viewer``.

    Returns
    -------
    mne.viz.Brain
        With data in nA·m, or probabilities.
    """
    if mne.viz.get_3d_backend() is None:
        raise RuntimeError(
            "MNE's viewer needs pyvistaqt and Qt, from the viewer extra. plot_surface draws the "
            "same maps without them."
        )
    named = name_outlines(outlines, getattr(stc, "subject", None))
    folder = surface_folder(getattr(stc, "subject", None), subjects_dir)
    shown = make_map(stc, kind, "surface", time=time, level=level, vmax=vmax, all_times=True)
    halves = [read_hemisphere(folder, name, shown.stc) for name in HEMISPHERES]
    # MNE's "nearest" has no bound, so it suits only sources that cover the cortex.
    covered = all(np.mean(half.cells < len(half.sources)) > 0.9 for half in halves)
    bar = {"n_labels": 5 if shown.signed else 3, "fmt": "%.3g", "label_font_size": 14}
    defaults = {
        "hemi": "split",
        "size": (900, 420),
        "background": "white",
        "cortex": ["#E6E6E6", "#B8B8B8"],
        "colormap": shown.colormap,
        "transparent": False,
        "clim": {"kind": "value", "lims": np.linspace(shown.vmin, shown.vmax, 3)},
        "smoothing_steps": "nearest" if covered else 5,
        "initial_time": shown.time,
        "time_label": None if shown.time is None else milliseconds,
        "show_traces": False,
        "add_data_kwargs": {"colorbar_kwargs": bar, "time_label_size": 10},
    }
    brain = shown.stc.plot(subjects_dir=folder.parents[1], **(defaults | options))
    # The unit goes here, because VTK draws a colour bar's title over its ticks.
    brain.add_text(0.02, 0.92, shown.heading, "title", font_size=9)
    # MNE fills each panel with cortex; this leaves room for the colour bar.
    brain.show_view(distance=2.3 * np.ptp(halves[0].points, axis=0).max())

    hemi = options.get("hemi", "split")
    for half in (half for half in halves if hemi in (half.name, "both", "split")):
        for outline in named:
            for area in outline.areas:
                if len(vertices := _rim(half, half.inside(area))):
                    rim = mne.Label(vertices, hemi=half.name)
                    # MNE applies a label's alpha twice.
                    brain.add_label(rim, color=outline.color, alpha=opacity_of(area) ** 0.5)
    return brain


def _rim(half: Hemisphere, inside: np.ndarray) -> np.ndarray:
    """Return the points around an area. On a coarse mesh, MNE's borders would hide its inside."""
    corners = inside[half.triangles]
    rim = np.unique(half.triangles[corners.any(axis=1) & ~corners.all(axis=1)])
    return rim if half.is_dense else rim[~inside[rim]]
