"""The tables and the report of ``mne-reml group``."""

from typing import Any, NamedTuple

import mne

from .outputs import write_frames, write_table
from .report import add_estimate, new_report


class Study(NamedTuple):
    """A fitted group, and what its outputs need.

    ``results`` holds each request's title, group and mean; ``faults`` says why subjects were left
    out; ``src`` holds the common sources, if they are known.
    """

    results: list[tuple[str, Any, Any]]
    faults: dict[str, str]
    labels: list[mne.Label]
    subjects_dir: Any
    src: mne.SourceSpaces | None


def write_sources(study: Study, name: str) -> None:
    """Write the shared sources of each estimate."""
    anatomy = study.subjects_dir
    tables = [(title, mean.source_table(subjects_dir=anatomy)) for title, _, mean in study.results]
    write_frames(tables, "estimate", name, True)


def write_labels(study: Study, name: str) -> None:
    """Write each subject's label time courses, with their standard errors."""
    tables = [
        (title, mean.label_time_course(study.labels, src=study.src).to_data_frame())
        for title, _, mean in study.results
    ]
    write_frames(tables, "condition", name, True)


def write_subjects(study: Study, name: str) -> None:
    """Write how each subject was fitted, or why it was not."""
    table = study.results[0][1].subject_table()
    for column in ("bad_channels", "shows"):
        table[column] = [", ".join(map(str, items)) for items in table[column]]
    rows = table.to_dict("records")
    rows += [{"subject": subject, "left_out": fault} for subject, fault in study.faults.items()]
    write_table(rows, [*table.columns, "left_out"], name, True)


def write_group_report(study: Study, name: str) -> None:
    """Write a section for each estimate, after one on the subjects that were left out."""
    from .._utils.summaries import html_table

    with new_report(name, True, f"Sources of {len(study.results[0][1].names)} subjects") as report:
        if study.faults:
            table = html_table("These are in no result", study.faults.items(), ["Subject", "Fault"])
            report.add_html(table, "Subjects left out")
        options = {"subjects_dir": study.subjects_dir, "src": study.src}
        for title, group, mean in study.results:
            add_estimate(report, group, mean, title, labels=study.labels or None, **options)
