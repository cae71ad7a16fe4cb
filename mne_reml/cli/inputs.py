"""Read the files that the arguments name."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mne

from .console import one_line, say


def input_files(args: argparse.Namespace) -> list[str]:
    """Return the name of every file that ``fit`` or ``compare`` will read."""
    priors = [*(args.prior or ()), *(x for _, *own in vars(args).get("model") or () for x in own)]
    files = [args.evoked, args.forward, args.cov, args.ica, vars(args).get("calibration")]
    return [name for name in files if name] + [x for x in priors if x.endswith(".label")]


def read_data(args: argparse.Namespace) -> tuple[mne.Evoked, mne.Forward, dict[str, Any]]:
    """Return the response, the forward model, and the options that both commands share."""
    say("Reading ...")
    evoked = _choose(_read(mne.read_evokeds, args.evoked, "evoked response"), args.condition)
    if args.channels:
        # Compensated MEG is right only with its reference channels.
        needs_references = args.channels != "eeg" and "ref_meg" in evoked
        evoked.pick([args.channels, *(["ref_meg"] if needs_references else [])])
    if args.baseline:
        evoked.apply_baseline(tuple(args.baseline), verbose="warning")
    fwd = _read(mne.read_forward_solution, args.forward, "forward model")
    options = {
        name: getattr(args, name) for name in ("tmin", "tmax", "depth", "stationary", "n_jobs")
    }
    options["noise_cov"] = None if args.cov is None else _read(mne.read_cov, args.cov, "covariance")
    if args.ica is not None:
        options["cleaning"] = _read(mne.preprocessing.read_ica, args.ica, "ICA")
    options["loose"] = "auto" if args.loose is None else args.loose
    return evoked, fwd, options | {"random_state": args.seed}


def read_priors(names: Sequence[str]) -> list[Any]:
    """Turn names of priors and of label files into priors."""
    from ..priors.resolve import resolve_priors

    return resolve_priors(
        [_read(mne.read_label, x, "label") if x.endswith(".label") else x for x in names]
    )


def _read(reader: Callable[..., Any], name: str, what: str) -> Any:
    path = Path(name).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"The {what} {path} does not exist.")
    try:
        # MNE would otherwise warn of every file name that breaks its conventions.
        with mne.use_log_level("error"):
            return reader(path)
    except Exception as error:  # a damaged file fails in all sorts of ways
        raise ValueError(f"Cannot read the {what} from {path}: {one_line(error)}") from error


def _choose(evokeds: list[mne.Evoked], condition: str | None) -> mne.Evoked:
    # A file may hold each average's standard error under the same name.
    averages = [evoked for evoked in evokeds if evoked.kind == "average"] or evokeds
    matches = [evoked for evoked in averages if condition in (None, evoked.comment)]
    if not matches:
        matches = [evoked for i, evoked in enumerate(averages) if str(i) == condition]
    if len(matches) != 1:
        choices = ", ".join(f"{i} {evoked.comment!r}" for i, evoked in enumerate(averages))
        raise ValueError(f"Choose one response with --condition, by index or name: {choices}.")
    return matches[0]
