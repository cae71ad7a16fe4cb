"""A fit as a section of an MNE report."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib.pyplot as plt
import mne
from matplotlib.figure import Figure

from .._utils.summaries import html_table
from ..comparison.results import Comparison
from ..estimate.labels import LabelTimeCourses
from ..estimate.power import PowerEstimate
from ..estimate.regions import Region
from ..group.power import GroupPower
from ..group.results import Group
from . import charts
from .calibration import plot_calibration, plot_reliability
from .courses import plot_time_courses
from .maps import Kind, parts_of
from .style import percent
from .subjects import sensor_fit, sensor_fits, shared_moments
from .surface import plot_surface
from .tables import group_table, sources_table, spans_table
from .volume import plot_volume

_TAGS = ("source-estimate", "mne-reml")
_CAPTIONS: dict[Kind, tuple[str, str]] = {
    "mean": ("Posterior mean", "At the time of its peak."),
    "sd": ("Posterior SD", "The model's own, which calibration does not change."),
    "masked": (
        "Masked mean",
        "Location by location, uncorrected. A focal prior often leaves none.",
    ),
    "probability": ("Probability map", "Over the whole fitted window."),
    "regions": ("Credible regions", "Each holds its source's centre, if that source exists."),
}


def add_to_report(
    report: mne.Report,
    stc: Any,
    title: str = "ReML source estimate",
    *,
    subjects_dir: str | Path | None = None,
    src: mne.SourceSpaces | None = None,
    labels: Any = None,
    comparison: Comparison | None = None,
    level: float = 0.95,
) -> None:
    """Add an estimate's maps, sources, weights, sensor fit and calibration to a report.

    It needs no display. Whatever the estimate lacks, such as regions without a focal prior or
    sensor data after reading a file, is left out.

    Parameters
    ----------
    report : mne.Report
        It gains one section.
    stc : source estimate or Group
        From mne_reml. A group's estimate adds a table of the subjects, and each one's part in the
        shared sources. A :class:`~mne_reml.Group` stands for its mean, and also adds each subject's
        data and fit. An estimate of power adds its map, and tables of its sources and labels.
    title : str
        Of the section.
    subjects_dir : path-like, optional
        By default the report's, or else MNE's ``SUBJECTS_DIR``. With none, there are no maps.
    src : mne.SourceSpaces, optional
        Needed for the maps of a volume, and for labels after a morph.
    labels : mne.Label, list or dict, optional
        Adds their time courses, as from ``stc.label_time_course(labels)``, with simultaneous
        bands, and a table of the spans in which they differ from zero.
    comparison : Comparison, optional
        Adds its table and its Bayes factors.
    level : float
        The credibility of all intervals and regions.
    """
    if not isinstance(report, mne.Report):
        raise TypeError(f"The first argument must be an mne.Report, got {type(report).__name__}.")
    group, stc = (stc, stc.mean) if isinstance(stc, Group) else (None, stc)
    stc = stc.mean if isinstance(stc, GroupPower) else stc
    if not getattr(stc, "has_uncertainty", False):
        raise TypeError("stc must be an estimate from mne_reml that still has its uncertainty.")
    subjects_dir = subjects_dir or report.subjects_dir or mne.get_config("SUBJECTS_DIR")
    drawn: Iterator[tuple[Figure, str, str]]
    if isinstance(stc, PowerEstimate):
        tables, drawn = _power_tables(stc, labels, level), iter(())
        maps_of = partial(_power_maps, stc)
    else:
        normals = src if stc._required_state()[1].normals is None else None
        courses = None if labels is None else stc.label_time_course(labels, src=normals)
        regions, tables = _regions(stc, level), {}
        if regions is not None:
            tables["Sources"] = sources_table(regions, level)
        if "subjects" in (stc.record or {}):
            tables["Subjects"] = group_table(stc.record)
        if courses is not None:
            tables["Spans"] = spans_table(courses, level)
        maps_of = partial(_maps, stc, regions)
        drawn = chain(shared_moments(regions or []), _charts(stc, courses, comparison, level))
    if comparison is not None:
        tables["Models"] = comparison._repr_html_()
    before = set(plt.get_fignums())
    try:
        # All are drawn before any is added, so that an error leaves the report as it was. They go
        # through files, since add_figure shears a figure whose width in pixels is not whole.
        with plt.ioff(), TemporaryDirectory() as folder:
            maps = [*maps_of(subjects_dir, src, level)] if subjects_dir else []
            summary = stc._repr_html_()
            images: list[tuple[Path, str, str]] = []
            if not maps:
                summary += "<p>There are no maps: they need subjects_dir, and src in a volume.</p>"
            for figure, name, caption in chain(maps, drawn, sensor_fits(group) if group else ()):
                figure.savefig(image := Path(folder) / f"{len(images)}.png", dpi=100)
                plt.close(figure)  # a group may have hundreds
                images.append((image, name, caption))
            place = {"section": title, "tags": _TAGS}
            for name, html in ({"Summary": summary} | tables).items():
                report.add_html(_styled(html), name, **place)
            for image, name, caption in images:
                report.add_image(image, name, caption=caption, **place)
    finally:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)


def _regions(stc: Any, level: float) -> list[Region] | None:
    """Return the regions, or None if the estimate cannot have any."""
    try:
        stc.credible_regions(calibrated=False)
    except ValueError:  # no focal prior, or morphed, restricted or averaged over models
        return None
    return stc.credible_regions(level)


def _maps(
    stc: Any,
    regions: list[Region] | None,
    subjects_dir: str | Path,
    src: mne.SourceSpaces | None,
    level: float,
) -> Iterator[tuple[Figure, str, str]]:
    options: dict[str, Any] = {"subjects_dir": subjects_dir, "level": level, "show": False}
    for kind, (name, caption) in _CAPTIONS.items():
        if regions is None and kind in ("probability", "regions"):
            continue
        if "surface" in parts_of(stc) and kind != "regions":
            outlines = regions if kind == "probability" else None
            yield plot_surface(stc, kind, outlines=outlines, **options), name, caption
        if "volume" in parts_of(stc) and any(part["type"] == "vol" for part in src or ()):
            yield plot_volume(stc, src, kind, **options), f"{name} in the volume", caption


def _power_tables(stc: PowerEstimate, labels: Any, level: float) -> dict[str, str]:
    frames = {} if _regions(stc, level) is None else {"Sources": stc.source_table(level)}
    if labels is not None:
        frames["Labels"] = stc.label_time_course(labels).to_data_frame(level).drop(columns="time")
    tables = {"Fit": stc.fit._repr_html_()}
    for name, frame in frames.items():
        rows = [[x if isinstance(x, str) else f"{x:.3g}" for x in row] for row in frame.to_numpy()]
        tables[name] = html_table(f"In SI units, with {percent(level)} intervals", rows, [*frame])
    return tables


def _power_maps(
    stc: Any, subjects_dir: str | Path, src: mne.SourceSpaces | None, level: float
) -> Iterator[tuple[Figure, str, str]]:
    options: dict[str, Any] = {"subjects_dir": subjects_dir, "level": level, "show": False}
    kinds: dict[Kind, str] = (
        {"mean": "Ratio", "masked": "Masked ratio"} if stc.is_ratio else {"mean": "Power"}
    )
    for kind, name in kinds.items():
        if "surface" in parts_of(stc):
            outlines = _regions(stc, level) if kind == "mean" else None
            yield plot_surface(stc, kind, outlines=outlines, **options), name, stc.fit.band
        if "volume" in parts_of(stc) and any(part["type"] == "vol" for part in src or ()):
            yield plot_volume(stc, src, kind, **options), f"{name} in the volume", stc.fit.band


def _charts(
    stc: Any, courses: LabelTimeCourses | None, comparison: Comparison | None, level: float
) -> Iterator[tuple[Figure, str, str]]:
    if courses is not None:
        figure = plot_time_courses(courses, level, simultaneous=True, show=False)
        yield figure, "Label time courses", "The bands hold for all times and labels at once."
    if comparison is not None:
        yield charts.plot_evidence(comparison, show=False), "Evidence", "P is the model's chance."
    if (fit := getattr(stc, "fit", None)) is not None:
        caption = "A prior's weight is in (A·m)². For noise, 1 is the given covariance over nave."
        yield charts.plot_weights(fit, show=False), "Weights", caption
        yield from sensor_fit(fit, "Data and fit")
    if stc.calibration is not None:
        caption = "Coverage on held-out simulations. Below the diagonal, intervals are too narrow."
        yield plot_calibration(stc.calibration, show=False), "Calibration", caption
        if stc.calibration.reliability is not None:
            caption = "Sources in held-out simulations. Below the diagonal, they are too sure."
            yield plot_reliability(stc.calibration, show=False), "Reliability", caption


def _styled(html: str) -> str:
    """Give tables the report's own style; without it, their cells touch."""
    return html.replace("<table>", '<table class="table table-sm caption-top">')
