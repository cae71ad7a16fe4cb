"""The reports of ``mne-reml fit`` and ``group``."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mne

import mne_reml

from .console import draw_off_screen
from .inputs import Data


def check_anatomy(src: mne.SourceSpaces, subjects_dir: str | Path) -> None:
    """Find now, not after the calibration, that the report's maps cannot be drawn."""
    from ..viz.cortex import surface_folder

    subject, kinds = src[0].get("subject_his_id"), {part["type"] for part in src}
    if "surf" in kinds:
        surface_folder(subject, subjects_dir)
    mri = Path(subjects_dir).expanduser() / str(subject) / "mri" / "T1.mgz"
    if "vol" in kinds and not mri.is_file():
        raise FileNotFoundError(f"{mri} does not exist. Check --subjects-dir.")


def write_report(
    name: str, overwrite: bool, title: str, estimates: Sequence[tuple[str, Any]], data: Data
) -> None:
    """Write a section for each titled estimate, and one for a template head."""
    with new_report(name, overwrite, title) as report:
        if data.head is not None:
            _add_head(report, data.head)
        anatomy = {"subjects_dir": data.subjects_dir, "src": data.fwd["src"]}
        for section, stc in estimates:
            add_estimate(report, stc, stc, section, **anatomy)


@contextmanager
def new_report(name: str, overwrite: bool, title: str) -> Iterator[mne.Report]:
    """Yield an empty report, and then save it."""
    from .._io.targets import atomic
    from .._utils.logs import log_level

    draw_off_screen()
    with log_level("warning"), atomic(name, overwrite) as scratch:
        yield (report := mne.Report(title=title))
        # MNE chooses the format by the suffix.
        report.save(scratch.with_suffix(".html"), open_browser=False)
        scratch.with_suffix(".html").replace(scratch)


def add_estimate(report: mne.Report, shown: Any, stc: Any, section: str, **options: Any) -> None:
    """Add an estimate or its group, and the estimate's methods."""
    mne_reml.viz.add_to_report(report, shown, section, **options)
    report.add_html(f"<p>{escape(stc.methods_paragraph())}</p>", "Methods", section=section)


def _add_head(report: mne.Report, head: Any) -> None:
    import matplotlib.pyplot as plt

    figure = mne_reml.viz.plot_head(head, show=False)
    with TemporaryDirectory() as folder:
        figure.savefig(image := Path(folder) / "head.png", dpi=100)
        plt.close(figure)
        report.add_image(image, "Sensors on the template head")
