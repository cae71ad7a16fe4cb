"""Read the subjects of ``mne-reml group`` and fit each alone, leaving out those that fail."""

import argparse
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mne_reml

from .console import complain, one_line, say
from .inputs import Data, changed_error, read_data, read_morph
from .resume import digest, file_digest, keep_survey, read_survey
from .study import Member

_SURVEY_SETTINGS = (
    *("template", "spacing", "montage", "channels", "baseline", "tmin", "tmax"),
    *("loose", "depth", "pick_ori", "seed"),
)


class Ready(NamedTuple):
    """A subject that was read, with the file of its first pass and a key of all its inputs."""

    subject: Any
    data: Data
    morph: Any
    kept: Path
    key: str


def survey_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments, beside files and conditions, that a first pass depends on."""
    return {name: getattr(args, name) for name in _SURVEY_SETTINGS}


def first_pass(
    members: Sequence[Member],
    conditions: list[str | None],
    calibration: Any,
    folder: Path,
    args: argparse.Namespace,
) -> tuple[list[Ready], dict[str, str]]:
    """Return the subjects whose first pass is now in ``folder``, and the others' faults by name."""
    from .._utils.parallel import run_all

    ready, faults = [], {}

    def leave_out(name: str, fault: str) -> None:
        faults[name] = fault
        complain(f"{name} is left out: {fault}")

    for member in members:
        if member.fault:
            leave_out(member.name, member.fault)
            continue
        say(f"Subject {member.name}")
        try:
            ready.append(_read(member, conditions, calibration, folder, args))
        except Exception as error:  # whatever it is, the other subjects go on
            if args.traceback:
                raise
            leave_out(member.name, one_line(error))
    for name, fault in _odd_times(ready).items():
        leave_out(name, fault)
    ready = [each for each in ready if each.subject.name not in faults]
    todo = [each for each in ready if read_survey(each.kept) is None]
    say(f"Fitting {len(todo)} alone; {len(ready) - len(todo)} are kept from an earlier run ...")
    jobs = [(each.subject, each.kept, args.traceback) for each in todo]
    results = run_all(keep_survey, jobs, args.n_jobs, "Fitting subjects alone")
    for each, result in zip(todo, results, strict=True):
        if result:
            leave_out(each.subject.name, result)
    return [each for each in ready if each.subject.name not in faults], faults


def _read(
    member: Member,
    conditions: list[str | None],
    calibration: Any,
    folder: Path,
    args: argparse.Namespace,
) -> Ready:
    from .._utils.logs import log_level
    from ..group.apply import window_times
    from ..group.subjects import Subject
    from ..inverse.conditions import name_conditions
    from ..inverse.options import Options

    with log_level("warning"):
        own = argparse.Namespace(**vars(args) | member._asdict(), stationary=False)
        data = read_data(own, conditions)
    given = data.options | {"pick_ori": args.pick_ori, "calibration": calibration}
    given["forward_error"] = changed_error(dict(args.forward_error or ()), data)
    window = given.pop("tmin"), given.pop("tmax")
    subject = Subject(
        member.name, name_conditions(data.responses), data.fwd, Options(**given), window
    )
    window_times(subject.responses, *window)  # which refuses a window beyond the data
    morph = None if member.morph is None else read_morph(member.morph, data)
    # The values too, since a large file goes on in others; and which template this machine has.
    values = [hashlib.sha256(x.get_data().tobytes()).hexdigest() for x in data.responses.values()]
    files = [*map(file_digest, (member.data, member.forward, member.cov, member.ica))]
    made_by = mne_reml.__version__, data.head and data.head.subject
    key = digest(files, values, conditions, survey_settings(args), made_by)
    whole = digest(member.name, key, file_digest(member.morph))
    return Ready(subject, data, morph, folder / f"{key}.npz", whole)


def _odd_times(ready: list[Ready]) -> dict[str, str]:
    """Find the subjects whose times are not those of most."""
    from .._utils.summaries import time_span
    from ..group.apply import same_times, window_times

    times = {x.subject.name: window_times(x.subject.responses, *x.subject.window) for x in ready}
    if not times:
        return {}
    usual = max(times.values(), key=lambda own: sum(same_times(own, x) for x in times.values()))
    return {
        name: f"It has {time_span(own)}, and the others {time_span(usual)}. Crop and resample it."
        for name, own in times.items()
        if not same_times(own, usual)
    }
