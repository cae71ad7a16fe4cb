"""Find the files of each subject of ``mne-reml group``."""

import argparse
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

# The entities that tell one recording of a subject from another.
_RECORDING = "session", "task", "acquisition", "run"
BIDS_KEYS = {
    "sub": "subjects",
    "ses": "sessions",
    "task": "tasks",
    "acq": "acquisitions",
    "run": "runs",
    "proc": "processings",
    "desc": "descriptions",
    "suffix": "suffixes",
}


class Member(NamedTuple):
    """A subject's name and files; or, in ``fault``, why those cannot be told."""

    name: str
    data: str
    forward: str | None = None
    cov: str | None = None
    ica: str | None = None
    morph: str | None = None
    fault: str | None = None

    @property
    def files(self) -> list[str]:
        """Whatever may name a file that is read."""
        return [*filter(None, (self.data, self.forward, self.cov, self.ica, self.morph))]


def find_members(args: argparse.Namespace) -> list[Member]:
    """Return the subjects, in the order of the files or, in a BIDS folder, of their names."""
    if len(args.data) == 1 and (root := Path(args.data[0]).expanduser()).is_dir():
        members = _in_bids(root, args)
    elif args.bids:
        raise ValueError("--bids chooses files in one BIDS derivatives folder.")
    elif not args.template and not args.forward:
        raise ValueError("Give forward models with --fwd, or use --template.")
    else:
        members = [*map(Member, _names(args.data), args.data, strict=True)]
    if len(members) < 2:
        raise ValueError(f"A group needs two subjects or more; found {len(members)}.")
    for key, flag in dict(forward="fwd", cov="cov", ica="ica", morph="morph").items():
        if given := getattr(args, key):
            if len(given) not in (1, len(members)):
                raise ValueError(
                    f"There are {len(members)} subjects, but --{flag} names {len(given)}. Give one "
                    "for all, or one for each in their order."
                )
            members = [m._replace(**{key: given[i % len(given)]}) for i, m in enumerate(members)]
    return members


def _names(files: Sequence[str]) -> list[str]:
    """Name subjects by their files, with as many folders as tell them apart."""
    paths = [Path(os.path.abspath(Path(name).expanduser())) for name in files]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("A file is named twice, so its subject would count twice.")
    common = os.path.commonpath([path.parent for path in paths])
    whole = [path.relative_to(common).as_posix() for path in paths]
    short = [re.sub(r"([-_/](epo|ave))?\.fif(\.gz)?$", "", name) for name in whole]
    choices = [name.rpartition("/")[2] for name in short], short, whole
    return next(names for names in choices if len(set(names)) == len(names))


def _in_bids(root: Path, args: argparse.Namespace) -> list[Member]:
    try:
        from mne_bids import find_matching_paths
    except ImportError as error:
        raise ImportError('A BIDS folder needs MNE-BIDS: pip install "mne-reml[bids]".') from error

    def find(**entities: Any) -> dict[str, list[Any]]:
        found = defaultdict(list)
        for path in find_matching_paths(root, extensions=".fif", ignore_nosub=True, **entities):
            # MNE reads a split file from its first part; MNE-BIDS-Pipeline adds a grand average.
            if int(path.split or 1) == 1 and path.subject not in (None, "average", "emptyroom"):
                found[path.subject].append(path)
        return found

    chosen = {BIDS_KEYS[key]: values for key, values in args.bids or ()}
    suffixes = chosen.pop("suffixes", None) or ("epo" if find(suffixes="epo", **chosen) else "ave")
    data, forwards, covs = (
        find(suffixes=suffixes, **chosen),
        find(suffixes="fwd"),
        find(suffixes="cov"),
    )
    # A subject whose processing failed has a folder but no file, and must not pass unnoticed.
    folders = {path.name.removeprefix("sub-") for path in root.glob("sub-*/")}
    members = []
    for subject in sorted({*chosen.get("subjects", folders - {"average", "emptyroom"}), *data}):
        member = Member(f"sub-{subject}", "")
        try:
            own = _only(data[subject], "epochs or averages", "--bids, as in --bids proc=clean")
            member = member._replace(data=str(own.fpath))
            if not args.template and not args.forward:
                forward = _only(_like(own, forwards[subject]), "forward model", "--fwd")
                member = member._replace(forward=str(forward.fpath))
            # Trials show their own noise.
            if own.suffix == "ave" and not args.cov and (like := _like(own, covs[subject])):
                member = member._replace(cov=str(_only(like, "covariance", "--cov").fpath))
        except ValueError as error:
            member = member._replace(fault=str(error))
        members.append(member)
    return members


def _like(data: Any, paths: list[Any]) -> list[Any]:
    """Keep the files that are not of another recording."""
    return [
        path
        for path in paths
        if all(getattr(path, key) in (None, getattr(data, key)) for key in _RECORDING)
    ]


def _only(paths: list[Any], what: str, remedy: str) -> Any:
    if not paths:
        raise ValueError(f"The folder has no matching {what}.")
    if len(paths) > 1:
        names = ", ".join(sorted(path.basename for path in paths))
        raise ValueError(f"Several files could be the {what}: {names}. Choose with {remedy}.")
    return paths[0]
