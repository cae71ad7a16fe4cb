"""The report of ``mne-reml fit``."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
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
    draw_off_screen()
    import matplotlib.pyplot as plt

    from .._io.targets import atomic
    from .._utils.logs import log_level

    with log_level("warning"), atomic(name, overwrite) as scratch:
        report = mne.Report(title=title)
        if data.head is not None:
            figure = mne_reml.viz.plot_head(data.head, show=False)
            figure.savefig(image := scratch.with_suffix(".png"), dpi=100)
            plt.close(figure)
            report.add_image(image, "Sensors on the template head")
        anatomy = {"subjects_dir": data.subjects_dir, "src": data.fwd["src"]}
        for section, stc in estimates:
            mne_reml.viz.add_to_report(report, stc, section, **anatomy)
            report.add_html(f"<p>{escape(stc.methods_paragraph())}</p>", "Methods", section=section)
        # MNE chooses the format by the suffix.
        report.save(scratch.with_suffix(".html"), open_browser=False)
        scratch.with_suffix(".html").replace(scratch)
