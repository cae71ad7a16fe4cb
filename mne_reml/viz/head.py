"""The sensors on a template head."""

from typing import Any

import matplotlib.pyplot as plt
import mne
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from mne.transforms import apply_trans
from scipy.spatial import KDTree

from .style import COLORS, GREY, finish, literal

# The directions of the page's right and top, in head coordinates.
_VIEWS = {
    "From the left": ((0, -1, 0), (0, 0, 1)),
    "From the front": ((-1, 0, 0), (0, 0, 1)),
    "From above": ((1, 0, 0), (0, 1, 0)),
}
_MOST_NAMED = 70


def plot_head(head: Any, *, names: bool | None = None, show: bool = True) -> Figure:
    """Draw the sensors on a template head from three sides, to check where they sit.

    Parameters
    ----------
    head : Head
        From :func:`mne_reml.datasets.template_head`, given an ``Info``.
    names : bool, optional
        Whether to name the electrodes. By default, if there are at most 70.
    show : bool
        Whether to show the figure.

    Returns
    -------
    matplotlib.figure.Figure
        The scalp, the electrodes as they are modelled, the MEG sensors and the digitised points.
        Bad channels are crosses.
    """
    if getattr(head, "scalp", None) is None:
        raise TypeError(
            "Pass the Head from datasets.template_head(info). One that was made from a name is "
            "four spheres: pass its info to template_head for a scalp."
        )
    info = head.info
    points = np.array([ch["loc"][:3] for ch in info["chs"]])
    eeg, meg = (
        np.isin(range(len(points)), mne.pick_types(info, **{kind: True}, ref_meg=False, exclude=[]))
        for kind in ("eeg", "meg")
    )
    if meg.any():
        points[meg] = apply_trans(info["dev_head_t"], points[meg])
    bad = np.isin(info.ch_names, info["bads"])
    groups: list[tuple[str, np.ndarray, dict[str, Any]]] = [
        ("MEG sensors", points[meg & ~bad], {"c": COLORS[2], "marker": "s", "s": 14}),
        ("Digitised points", head.digitised, {"c": COLORS[1], "s": 6}),
        ("Electrodes", points[eeg & ~bad], {"c": COLORS[0], "s": 22}),
        ("Bad channels", points[(eeg | meg) & bad], {"c": "k", "marker": "x", "s": 26}),
    ]
    named = np.flatnonzero(eeg & (eeg.sum() <= _MOST_NAMED if names is None else bool(names)))
    tree, normals = KDTree(head.scalp["rr"]), head.scalp["nn"]

    figure, axes = plt.subplots(1, 3, figsize=(12, 5), layout="constrained")
    for ax, (title, sides) in zip(axes, _VIEWS.items(), strict=True):
        view = np.column_stack([*sides, np.cross(*sides)])
        _draw_scalp(ax, head.scalp, view)
        for label, group, style in groups:
            if len(group):
                near = group[normals[tree.query(group)[1]] @ view[:, 2] > -0.2]
                ax.scatter(*(near @ view[:, :2]).T, label=label, **style)
        for i in named:
            if normals[tree.query(points[i])[1]] @ view[:, 2] > 0.3:
                where: dict[str, Any] = {"xytext": (0, 4), "textcoords": "offset points"}
                name = literal(info.ch_names[i])
                ax.annotate(name, tuple(points[i] @ view[:, :2]), ha="center", size=7, **where)
        ax.set(title=title, aspect="equal")
        ax.set_axis_off()
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    how = "fitted to the digitised points" if len(head.digitised) else "nothing was digitised"
    figure.suptitle(f"The template at {head.scale:.0%} of its size: {how}", color=GREY)
    return finish(axes[0], show)


def _draw_scalp(ax: Axes, scalp: dict, view: np.ndarray) -> None:
    """Paint the triangles from back to front. The columns of ``view`` are right, up and near."""
    corners = (scalp["rr"] @ view)[scalp["tris"]]
    order = np.argsort(corners[:, :, 2].mean(axis=1))
    light = (scalp["nn"] @ view[:, 2])[scalp["tris"]].mean(axis=1).clip(0, 1)
    shades = (0.62 + 0.33 * light[order, None]) * np.ones(3)
    faces = PolyCollection(list(corners[order, :, :2]), color=shades, linewidths=0.3, zorder=0)
    faces.set_rasterized(True)
    ax.add_collection(faces)
    ax.autoscale_view()
