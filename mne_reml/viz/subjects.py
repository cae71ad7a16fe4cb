"""The subjects of a group, for a report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..estimate.regions import Region
from ..group.results import Group
from . import charts
from .style import COLORS, GREY, NANO, axes_or_new, finish, legend_beside

type Picture = tuple[Figure, str, str]


def shared_moments(regions: list[Region]) -> Iterator[Picture]:
    """Draw each likely shared source's moment in the subjects that show it."""
    for number, region in enumerate(regions, 1):
        if region.n_subjects and region.probability >= 0.5:
            moments = NANO * region._uncertainty.by_subject()[0][:, 0]
            ax, times = axes_or_new(None, (8, 3.4)), 1e3 * region.times
            style: dict[str, Any] = {"marker": "." if len(times) == 1 else None}
            ax.plot(times, moments[moments.any(axis=1)].T, color=GREY, linewidth=0.8, **style)
            ax.plot(times, np.mean(moments, axis=0), color=COLORS[0], linewidth=2, **style)
            ax.set(xlabel="Time (ms)", ylabel="Moment (nA·m)", xmargin=0)
            handles = [Line2D([], [], color=color) for color in (GREY, COLORS[0])]
            legend_beside(ax, handles, ["Subjects", "Mean"])
            caption = f"{region.n_subjects} of {len(moments)} show it; the others count as zero."
            yield finish(ax, False), f"Source {number} in each subject", caption


def sensor_fits(group: Group) -> Iterator[Picture]:
    """Draw each subject's data and fit."""
    for name, stc in zip(group.names, group.subjects, strict=True):
        yield from sensor_fit(stc.fit, f"Subject {name}: data and fit")


def sensor_fit(fit: Any, title: str) -> Iterator[Picture]:
    """Draw the data and the fit of each sensor type, if the fit still has them."""
    for kind in charts.sensor_types(fit.sensors.info) if fit.sensors else []:
        caption = "In a good fit, the residual does not swell with the response."
        yield charts.plot_fit(fit, kind, show=False), f"{title} ({kind})", caption
