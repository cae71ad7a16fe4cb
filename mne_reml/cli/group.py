"""``mne-reml group``."""

import argparse
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from .console import IncompleteError, say
from .group_outputs import Study, write_group_report, write_labels, write_sources, write_subjects
from .inputs import common_sources, read_labels
from .report import check_anatomy
from .requests import Request, file_part, read_requests, title_of
from .resume import Ledger, digest, file_digest, read_survey
from .study import Member, find_members
from .subjects import Ready, first_pass, survey_settings

type Writer = Callable[[Study, str], None]


def run_group(args: argparse.Namespace) -> str:
    """Fit subjects under a shared prior, and save the population's estimates, tables and report."""
    from ..inverse.options import checked_calibration

    members, folder = find_members(args), Path(args.output).expanduser()
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file; -o names a folder.")
    requests = read_requests(args, str(folder / "group"))
    conditions = list({name: None for request in requests for name in request.weights})
    labels = read_labels(args.labels or ())
    calibration = checked_calibration(
        None if args.calibration.lower() == "none" else args.calibration
    )
    outputs = _outputs(args, folder, requests, members)
    (work := folder / "work").mkdir(parents=True, exist_ok=True)
    if args.save_subjects:
        (folder / "subjects").mkdir(exist_ok=True)
    asked = [[*request.weights.items()] for request in requests]
    settings = digest(survey_settings(args), asked, args.calibration, args.forward_error)
    ledger, shared_files = (
        Ledger(work / "outputs.json", settings),
        [args.calibration, *(args.labels or ())],
    )
    inputs = [*shared_files, *(name for member in members for name in member.files)]
    ledger.check([name for name, _, _ in outputs], args.overwrite, inputs)

    ready, faults = first_pass(members, conditions, calibration, work, args)
    if len(ready) < 2:
        raise ValueError(f"A group needs two subjects, and {len(ready)} could be fitted.")
    key = digest(
        [each.key for each in ready], faults, [*map(file_digest, shared_files)], args.subjects_dir
    )
    study = cache(partial(_second_pass, ready, faults, requests, labels, args))
    lines = [f"Subjects: {', '.join(each.subject.name for each in ready)}"]
    for name, write, whose in outputs:
        if whose in faults:
            continue
        if ledger.is_current(name, key):
            lines.append(f"Up to date: {name}")
            continue
        fitted = study()
        say(f"Writing {name} ...")
        write(fitted, name)
        ledger.note(name, key)
        lines.append(f"Wrote {name}")
    if study.cache_info().currsize:
        lines[1:1] = _findings(study())
    if faults:
        raise IncompleteError("\n".join([*lines, f"Left out: {', '.join(faults)}"]))
    return "\n".join(lines)


def _outputs(
    args: argparse.Namespace, folder: Path, requests: list[Request], members: list[Member]
) -> list[tuple[str, Writer, str | None]]:
    """Return each file, what writes it, and the subject that it belongs to, if one."""
    writers: dict[str, Writer] = {
        request.output: partial(_save, i, None) for i, request in enumerate(requests)
    }
    writers[str(folder / "sources.csv")] = write_sources
    writers[str(folder / "subjects.csv")] = write_subjects
    if args.labels:
        writers[str(folder / "labels.csv")] = write_labels
    writers[str(folder / "report.html")] = write_group_report
    outputs: list[tuple[str, Writer, str | None]] = [(*pair, None) for pair in writers.items()]
    # These come last, since each runs a calibration.
    for member in members if args.save_subjects else ():
        own = read_requests(args, str(folder / "subjects" / file_part(member.name)))
        outputs += [
            (r.output, partial(_save, i, member.name), member.name) for i, r in enumerate(own)
        ]
    # Some file systems ignore case.
    if len({Path(name).name.casefold() for name, _, _ in outputs}) < len(outputs):
        raise ValueError("Two estimates would share a file's name. Rename a subject's file.")
    return outputs


def _save(index: int, subject: str | None, study: Study, name: str) -> None:
    _, group, mean = study.results[index]
    (mean if subject is None else group.subjects[group.names.index(subject)]).save(
        name, overwrite=True
    )


def _second_pass(
    ready: list[Ready],
    faults: dict[str, str],
    requests: list[Request],
    labels: list[Any],
    args: argparse.Namespace,
) -> Study:
    from .._utils.logs import log_level
    from ..estimate.labels import label_weights
    from ..group.apply import fit_together
    from ..group.frame import Frame

    subjects, first = [each.subject for each in ready], ready[0]
    frame = Frame.of(subjects, [each.morph for each in ready])
    subjects_dir, src = first.data.subjects_dir, first.data.fwd["src"]
    if first.morph is not None:
        src = common_sources(frame.space, subjects_dir) if labels else None
    elif subjects_dir:
        check_anatomy(src, subjects_dir)
    if labels:  # an empty one shows now, and not after the fits
        label_weights(labels, frame.space, "mean", False, None)
    say("Fitting the subjects together ...")
    with log_level("warning"):
        surveys = [read_survey(each.kept) for each in ready]
        conditions = fit_together(subjects, frame, surveys, args.n_jobs)
    groups = [conditions.contrast(request.weights) for request in requests]
    results = [(title_of(r, first.data), g, g.mean) for r, g in zip(requests, groups, strict=True)]
    return Study(results, faults, labels, subjects_dir, src)


def _findings(study: Study) -> list[str]:
    lines = [
        f"A population's response against none, in {title}: {mean.fit.response_log_bf:.1f} nats"
        for title, _, mean in study.results
    ]
    return [*lines, *map(repr, study.results[0][2].credible_regions())]  # which all share
