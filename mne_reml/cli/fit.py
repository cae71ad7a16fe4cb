"""``mne-reml fit``."""

import argparse
from pathlib import Path

import mne

import mne_reml

from .console import draw_off_screen, evidence_line, say
from .inputs import input_files, read_data, read_priors
from .outputs import check_outputs


def run_fit(args: argparse.Namespace) -> str:
    """Estimate the sources of one response, and save them with their uncertainty."""
    from .._io.targets import atomic
    from ..estimate.base import h5_name

    output = h5_name(args.output)
    if args.report is not None and not args.report.lower().endswith((".html", ".htm")):
        raise ValueError(f"--report must end in .html, got {args.report!r}.")
    check_outputs([output, args.report], args.overwrite, input_files(args))
    priors = read_priors(args.prior) if args.prior else None
    evoked, fwd, options = read_data(args)
    subjects_dir = args.subjects_dir or mne.get_config("SUBJECTS_DIR")
    if args.report and subjects_dir:
        _check_anatomy(fwd["src"], subjects_dir)

    say("Fitting ...")
    calibration = None if args.calibration.lower() == "none" else args.calibration
    options |= {"pick_ori": args.pick_ori, "calibration": calibration}
    # The fit is printed below, so it is not logged too. Saving runs the calibration.
    stc = mne_reml.apply_inverse(evoked, fwd, priors, verbose="warning", **options)
    stc.save(output, overwrite=args.overwrite)
    lines = [repr(stc.fit), evidence_line(stc.fit)]
    lines.append(f"A response against noise alone: {stc.fit.response_log_bf:.1f} nats")
    if stc.fit.n_sources is not None:
        lines += map(repr, stc.credible_regions())
    lines.append(f"Wrote {output}")
    if args.report:
        say("Drawing the report ...")
        draw_off_screen()
        with mne.use_log_level("warning"), atomic(args.report, args.overwrite) as scratch:
            report = mne.Report(title=f"Sources of {Path(args.evoked).name}")
            title = evoked.comment or "Source estimate"
            anatomy = {"subjects_dir": subjects_dir, "src": fwd["src"]}
            mne_reml.viz.add_to_report(report, stc, title, **anatomy)
            # MNE chooses the format by the suffix.
            report.save(scratch.with_suffix(".html"), open_browser=False)
            scratch.with_suffix(".html").replace(scratch)
        lines.append(f"Wrote {args.report}")
    return "\n".join(lines)


def _check_anatomy(src: mne.SourceSpaces, subjects_dir: str) -> None:
    """Find now, not after the calibration, that the report's maps cannot be drawn."""
    from ..viz.cortex import surface_folder

    subject, kinds = src[0].get("subject_his_id"), {part["type"] for part in src}
    if "surf" in kinds:
        surface_folder(subject, subjects_dir)
    mri = Path(subjects_dir).expanduser() / str(subject) / "mri" / "T1.mgz"
    if "vol" in kinds and not mri.is_file():
        raise FileNotFoundError(f"{mri} does not exist. Check --subjects-dir.")
