"""``mne-reml fit``."""

import argparse
from pathlib import Path
from typing import Any

import mne_reml

from .console import evidence_line, say
from .inputs import Data, changed_error, input_files, read_data, read_morph, read_priors
from .outputs import check_outputs, write_frames
from .report import check_anatomy, write_report
from .requests import Request, read_requests, title_of


def run_fit(args: argparse.Namespace) -> str:
    """Estimate the sources of responses and contrasts, and save them with their uncertainty."""
    requests = read_requests(args, args.output)
    if args.report is not None and not args.report.lower().endswith((".html", ".htm")):
        raise ValueError(f"--report must end in .html, got {args.report!r}.")
    outputs = [request.output for request in requests]
    check_outputs([*outputs, args.report, args.table], args.overwrite, input_files(args))
    priors = read_priors(args.prior) if args.prior else None
    if args.table and args.prior and "focal" not in args.prior:
        raise ValueError("--table lists focal sources: add focal to --prior.")
    conditions = list({name: None for request in requests for name in request.weights})
    data = read_data(args, conditions)
    if args.table and data.subjects_dir and not Path(data.subjects_dir).expanduser().is_dir():
        raise FileNotFoundError(f"{data.subjects_dir} does not exist. Check --subjects-dir.")
    if args.report and data.subjects_dir:
        check_anatomy(data.fwd["src"], data.subjects_dir)
    morph = None if args.morph is None else read_morph(args.morph, data)
    calibration = None if args.calibration.lower() == "none" else args.calibration
    options = data.options | {"pick_ori": args.pick_ori, "calibration": calibration}
    options["forward_error"] = changed_error(dict(args.forward_error or ()), data)

    say("Fitting ...")
    # The fit is printed below, so it is not logged too. Saving runs the calibration.
    stcs = _estimate(requests, data, priors, options | {"verbose": "warning"})
    titled = [(title_of(request, data), stc) for request, stc in zip(requests, stcs, strict=True)]
    lines = [repr(stcs[0].fit), evidence_line(stcs[0].fit)]
    for (title, stc), output in zip(titled, outputs, strict=True):
        (stc if morph is None else stc.morph(morph)).save(output, overwrite=args.overwrite)
        which = f" in {title}" if len(titled) > 1 else ""
        lines.append(f"A response against noise alone{which}: {stc.fit.response_log_bf:.1f} nats")
        if stc.fit.n_sources is not None and stc is stcs[0]:  # all share their regions
            lines += map(repr, stc.credible_regions())
        lines.append(f"Wrote {output}")
    if args.table:
        tables = [
            (title, stc.source_table(subjects_dir=data.subjects_dir)) for title, stc in titled
        ]
        write_frames(tables, "estimate", args.table, args.overwrite)
        lines.append(f"Wrote {args.table}")
    if args.report:
        say("Drawing the report ...")
        title = f"Sources of {Path(args.data).name}"
        write_report(args.report, args.overwrite, title, titled, data)
        lines.append(f"Wrote {args.report}")
    return "\n".join(lines)


def _estimate(requests: list[Request], data: Data, priors: Any, options: dict[str, Any]) -> list:
    """Fit all conditions under one prior, and return each request's estimate."""
    if len(requests) == 1 and [*requests[0].weights.values()] == [1]:
        return [mne_reml.apply_inverse(data.first, data.fwd, priors, **options)]
    window = {name: options.pop(name) for name in ("tmin", "tmax")}
    model = mne_reml.make_inverse_model(data.first.info, data.fwd, priors, **options)
    conditions = model.apply_conditions(data.responses, verbose=options["verbose"], **window)
    return [conditions.contrast(request.weights) for request in requests]
