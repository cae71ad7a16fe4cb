"""The inflated cortex in a Matplotlib figure, through nilearn. It needs no display."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D
from mpl_toolkits.mplot3d.art3d import Line3DCollection

from .cortex import (
    HEMISPHERES,
    Hemisphere,
    Outline,
    Outlines,
    name_outlines,
    opacity_of,
    read_hemisphere,
    surface_folder,
)
from .maps import Kind, Map, make_map
from .style import finish, literal

# Where the camera is, for the right hemisphere.
_CAMERAS = {"lateral": (1, 0, 0), "medial": (-1, 0, 0), "dorsal": (0, 0, 1), "ventral": (0, 0, -1)}
_CAMERAS |= {"anterior": (0, 1, 0), "posterior": (0, -1, 0)}
_COARSE_STEP = 2.0  # mm; Matplotlib takes many seconds a view for a full FreeSurfer mesh
_PANEL_WIDTH = 2.25  # inches
_GYRUS, _SULCUS = 0.16, 0.32  # on a scale from white to black


def plot_surface(
    stc: Any,
    kind: Kind = "mean",
    *,
    subjects_dir: str | Path | None = None,
    time: float | None = None,
    level: float = 0.95,
    outlines: Outlines = None,
    vmax: float | None = None,
    hemi: str = "both",
    views: str | Sequence[str] = ("lateral", "medial"),
    title: str | None = None,
    fig: FigureBase | None = None,
    show: bool = True,
) -> Figure:
    """Draw a map on the inflated cortex, with no need of a display or Qt.

    Each source colours the cortex that is nearest to it, without smoothing.

    Parameters
    ----------
    stc : source estimate
        On a surface or mixed source space. A plain MNE estimate in A·m serves for ``"mean"``.
    kind : {"mean", "sd", "probability", "masked", "regions", "power"}
        The posterior mean or SD in nA·m; the probability that a focal source covers each
        location; the mean where its credible interval excludes zero; or the credible regions,
        coloured by the probability that their source exists. The last two are calibrated.
        ``"power"`` shows values in (A·m)² as (nA·m)²; ``"mean"`` recognises a plain estimate
        of power by its size. A ratio from ``band_power`` is shown in dB, and can be masked.
        Vectors are shown by their norm, and masked unless one of their three intervals, at a
        third of the error rate, excludes zero. With a focal prior the masked mean is often
        empty: a source can be certain though no single location is.
    subjects_dir : path-like, optional
        The folder that holds the FreeSurfer subject. By default, MNE's ``SUBJECTS_DIR``.
    time : float, optional
        In seconds. By default, when the mean peaks. Probabilities and regions describe the
        whole fitted window.
    level : float
        The credibility for ``"masked"`` and ``"regions"``.
    outlines : Region, mne.Label, or a list or dict of these, optional
        Areas to outline, such as ``stc.credible_regions()``. A dict maps a name in the legend
        to one area or several. A region is faint if its source has a probability below 0.5, and
        left out below 0.2, also from the map of regions; ``region.to_label()`` is always drawn.
    vmax : float, optional
        The top of the colour scale, in the unit of the colour bar. By default, the map's peak.
        The mean and the SD are transparent below a tenth of it.
    hemi : {"both", "lh", "rh"}
        The hemispheres to draw.
    views : str or list of str
        From ``"lateral"``, ``"medial"``, ``"dorsal"``, ``"ventral"``, ``"anterior"`` and
        ``"posterior"``.
    title : str, optional
        By default, what is shown and when.
    fig : matplotlib.figure.Figure or matplotlib.figure.SubFigure, optional
        An empty one to draw in, about 10 by 2.5 inches for four views.
    show : bool
        Whether to show the figure, if there is a screen.

    Returns
    -------
    matplotlib.figure.Figure
        The views in one row, and a colour bar.
    """
    panels = _panels(hemi, views)
    named = name_outlines(outlines, getattr(stc, "subject", None))
    folder = surface_folder(getattr(stc, "subject", None), subjects_dir)
    shown = make_map(stc, kind, "surface", time=time, level=level, vmax=vmax, all_times=False)
    halves = {name: read_hemisphere(folder, name, shown.stc) for name in dict(panels)}

    width, n_columns = _PANEL_WIDTH * len(panels) + 1.0, max(1, len(panels) - 1)
    legend_height = 0.22 * np.ceil(len(named) / n_columns)
    height = 2.25 + legend_height
    if fig is None:
        fig = plt.figure(figsize=(width, height))
    # Placed by hand, since Matplotlib's layouts leave wide margins around 3D axes.
    step, bottom = _PANEL_WIDTH / width, (legend_height + 0.25) / height
    for i, (name, view) in enumerate(panels):
        box = (i * step, bottom, step, 1.65 / height)
        ax = fig.add_axes(box, projection="3d", proj_type="ortho", computed_zorder=False)
        _draw_view(ax, halves[name], folder, view, shown, named)
        side = "Left" if name == "lh" else "Right"
        fig.text((i + 0.5) * step, bottom, f"{side}, {view}", ha="center", va="top", fontsize=9)
    bar = fig.add_axes((1 - 0.9 / width, bottom + 0.1 / height, 0.13 / width, 1.4 / height))
    scale = ScalarMappable(Normalize(shown.vmin, shown.vmax), shown.colormap)
    bar.set_facecolor(str(1 - _GYRUS))
    ticks = np.linspace(shown.vmin, shown.vmax, 5 if shown.signed else 3)
    fig.colorbar(scale, cax=bar, label=shown.unit, ticks=ticks, format="%.5g")
    heading = literal(shown.caption if title is None else title)
    fig.text(step * len(panels) / 2, 1 - 0.08 / height, heading, ha="center", va="top", size=11)
    if named:
        lines = [
            Line2D(
                [], [], color=outline.color, alpha=max(map(opacity_of, outline.areas), default=None)
            )
            for outline in named
        ]
        names = [literal(outline.name) for outline in named]
        place: dict[str, Any] = {"loc": "lower center", "ncols": n_columns, "borderaxespad": 0}
        fig.legend(lines, names, frameon=False, fontsize=9, **place)
    return finish(fig, show)


def _panels(hemi: str, views: str | Sequence[str]) -> list[tuple[str, str]]:
    """List the hemisphere and view of each panel, mirrored about the middle."""
    if hemi not in ("both", *HEMISPHERES):
        raise ValueError(f'hemi must be "both", "lh" or "rh", got {hemi!r}.')
    views = [views] if isinstance(views, str) else list(views)
    if not views or not set(views) <= set(_CAMERAS):
        raise ValueError(f"views must be from {', '.join(_CAMERAS)}; got {views!r}.")
    if hemi != "both":
        return list(product([hemi], views))
    return [*product(["lh"], views), *product(["rh"], views[::-1])]


def _draw_view(
    ax: Any, half: Hemisphere, folder: Path, view: str, shown: Map, outlines: list[Outline]
) -> None:
    from nibabel.freesurfer import read_morph_data
    from nilearn.plotting import plot_surf

    kept, triangles = _coarsened(half)
    points = half.points[kept] - half.points[kept].mean(axis=0)
    camera = np.multiply(_CAMERAS[view], (-1 if half.name == "lh" else 1, 1, 1))
    facing = _normals(points, triangles) @ camera
    # The far side would cost as much to draw, and its outlines would show through.
    triangles = triangles[facing[triangles].max(axis=1) > 0]

    curvature = folder / f"{half.name}.curv"
    in_sulcus = read_morph_data(curvature)[kept] > 0 if curvature.is_file() else 0 * kept
    plot_surf(
        (points.copy(), triangles),
        half.spread(getattr(shown.stc, f"{half.name}_data")[:, 0])[kept],
        np.where(in_sulcus, _SULCUS, _GYRUS) + 0.25 * (1 - facing.clip(0)) ** 2,
        hemi="left" if half.name == "lh" else "right",
        view=view,
        cmap=shown.colormap,
        vmin=shown.vmin,
        vmax=shown.vmax,
        avg_method="median",
        colorbar=False,
        axes=ax,
    )
    for outline in outlines:
        for area in outline.areas:
            if len(border := _border(points, triangles, half.inside(area)[kept])):
                style = {"colors": outline.color, "linewidths": 1.3, "capstyle": "round"}
                # Round ends overlap, which would darken a faint line.
                if (alpha := opacity_of(area)) < 1:
                    style |= {"alpha": alpha, "capstyle": "butt"}
                ax.add_collection(Line3DCollection(border, zorder=3, **style))

    middle, reach = (points.max(axis=0) + points.min(axis=0)) / 2, np.ptp(points, axis=0).max() / 2
    limits = middle[:, None] + [-reach, reach]
    ax.set(xlim=limits[0], ylim=limits[1], zlim=limits[2], facecolor="none")
    # The axes are square, and the cortex may overflow them in the direction that has room.
    ax.set_box_aspect((1, 1, 1), zoom=2.05)
    for collection in ax.collections:
        collection.set_clip_on(False)


def _coarsened(half: Hemisphere) -> tuple[np.ndarray, np.ndarray]:
    """Merge the points of a dense mesh on a grid; return those kept, and their triangles."""
    if not half.is_dense:
        return np.arange(len(half.points)), half.triangles
    boxes = np.floor(half.points / _COARSE_STEP).astype(int)
    _, kept, merged = np.unique(boxes, axis=0, return_index=True, return_inverse=True)
    triangles = merged.ravel()[half.triangles]
    return kept, triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]


def _normals(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return unit normals (n_points, 3). A triangle's own may have been flipped by coarsening."""
    first, second, third = points[triangles].swapaxes(0, 1)
    normals = np.zeros_like(points)
    np.add.at(normals, triangles, np.cross(second - first, third - first)[:, None])
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)


def _border(points: np.ndarray, triangles: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Join the middles of the edges that leave an area, as segments of shape (n, 2, 3)."""
    following = np.roll(triangles, 1, axis=1)
    crosses = inside[triangles] != inside[following]  # twice in a triangle, or not at all
    return ((points[triangles[crosses]] + points[following[crosses]]) / 2).reshape(-1, 2, 3)
