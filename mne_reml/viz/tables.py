"""A report's tables of sources, spans and subjects, as HTML."""

from typing import Any

from .._utils.summaries import html_table
from ..estimate.claims import Interval
from ..estimate.labels import LabelTimeCourses
from ..estimate.regions import Region
from ..estimate.tables import subjects_table
from .style import NANO, percent


def sources_table(regions: list[Region], level: float) -> str:
    """Tabulate where each source is, and when and how strongly it peaks."""
    if not regions:
        return "<p>No focal source was found.</p>"
    heads = ["Source", "Probability", "Position (MRI frame, mm)"]
    heads += [f"Radius of {percent(level)} region (mm)", "Peak latency (ms)", "Peak moment (nA·m)"]
    rows = [
        [
            number,
            f"{region.probability:.2f}",
            ", ".join(f"{1e3 * x:z.0f}" for x in region.peak_position),
            f"{1e3 * region.radius:.0f}",
            _with_bounds(region.peak_latency(level), 1e3, "z.0f"),
            _with_bounds(region.peak_amplitude(level), NANO, ".1f"),
        ]
        for number, region in enumerate(regions, 1)
    ]
    if regions[0].n_subjects is not None:
        heads.insert(2, "Subjects that show it")
        for row, region in zip(rows, regions, strict=True):
            row.insert(2, region.n_subjects)
    title = f"Focal sources, strongest first, with {percent(level)} intervals given that they exist"
    return html_table(title, rows, heads)


def spans_table(courses: LabelTimeCourses, level: float) -> str:
    """Tabulate the spans in which labels differ from zero."""
    band = f"simultaneous {percent(level)} band"
    rows = [
        [name, *(f"{1e3 * time:z.0f}" for time in (tmin, tmax, at)), f"{NANO * peak:+.3g}"]
        for name, tmin, tmax, _, at, peak in courses.spans(level).itertuples(index=False)
    ]
    if not rows:
        return f"<p>No label's {band} excludes zero.</p>"
    heads = ["Label", "From (ms)", "To (ms)", "Peak latency (ms)", "Peak (nA·m)"]
    return html_table(f"Spans in which the {band} excludes zero", rows, heads)


def group_table(record: dict[str, Any]) -> str:
    """Tabulate how each subject of a group was fitted, and which shared sources it shows."""
    heads = ["Subject", "Trials", "Channels", "Set aside", "Converged", "Variance explained"]
    rows = [
        [
            own.subject,
            f"{own.n_trials:.0f}",
            own.n_channels,
            ", ".join(own.bad_channels),
            "yes" if own.converged else "no",
            f"{own.explained_variance:.0%}",
            ", ".join(str(index + 1) for index in own.shows),
        ]
        for own in subjects_table(record).itertuples()
    ]
    return html_table("Each subject's fit", rows, [*heads, "Shows sources"])


def _with_bounds(interval: Interval, factor: float, spec: str) -> str:
    return "{} ({} to {})".format(*(format(factor * x, spec) for x in interval))
