"""Read the files that the arguments name."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mne

import mne_reml

from .console import one_line, say
from .responses import Response, choose_responses, read_averages_or_trials


class Data(NamedTuple):
    """The responses by condition, their head, and the options that both commands share."""

    responses: dict[str | None, Response]
    fwd: mne.Forward
    head: Any  # the template, or None
    subjects_dir: str | Path | None
    options: dict[str, Any]

    @property
    def first(self) -> Response:
        """The first condition, whose channels all share."""
        return next(iter(self.responses.values()))


def input_files(args: argparse.Namespace) -> list[str]:
    """Return the name of every file that ``fit`` or ``compare`` will read."""
    priors = [*(args.prior or ()), *(x for _, *own in vars(args).get("model") or () for x in own)]
    keys = "data", "forward", "cov", "ica", "calibration", "morph"
    return [*filter(None, map(vars(args).get, keys)), *(x for x in priors if x.endswith(".label"))]


def read_data(args: argparse.Namespace, conditions: Sequence[str | None]) -> Data:
    """Read some conditions and all that goes with them, or build the template for them."""
    if not args.template and (args.spacing or args.montage):
        raise ValueError("--spacing and --montage go with --template. A forward has its own.")
    say("Reading ...")
    content = _read(read_averages_or_trials, args.data, "evoked response or epochs")
    responses = choose_responses(content, conditions, args)
    options = {
        name: getattr(args, name) for name in ("tmin", "tmax", "depth", "stationary", "n_jobs")
    }
    options["noise_cov"] = None if args.cov is None else _read(mne.read_cov, args.cov, "covariance")
    if args.ica is not None:
        options["cleaning"] = _read(mne.preprocessing.read_ica, args.ica, "ICA")
    options |= {"loose": "auto" if args.loose is None else args.loose, "random_state": args.seed}
    named = dict(zip(conditions, responses, strict=True))
    if not args.template:
        fwd = _read(mne.read_forward_solution, args.forward, "forward model")
        return Data(named, fwd, None, args.subjects_dir or mne.get_config("SUBJECTS_DIR"), options)
    say("Fitting the template head ...")
    head = mne_reml.datasets.template_head(
        responses[0].info, args.spacing, subjects_dir=args.subjects_dir
    )
    return Data(named, head.fwd, head, head.subjects_dir, options)


def read_morph(name: str, data: Data) -> mne.SourceMorph:
    """Read a morph's file, or compute the morph to a subject; and check that it suits the head."""
    import numpy as np

    from .._utils.logs import log_level
    from ..adapters.forward import read_space

    space = read_space(data.fwd)
    with log_level("warning"):
        if name.endswith(".h5"):
            morph = _read(mne.read_source_morph, name, "morph")
        elif data.subjects_dir and (Path(data.subjects_dir).expanduser() / name).is_dir():
            morph = mne.compute_source_morph(
                data.fwd["src"], subject_to=name, subjects_dir=data.subjects_dir
            )
        else:
            where = data.subjects_dir or "--subjects-dir"
            raise ValueError(f"--morph takes a -morph.h5 file or a subject in {where}: {name!r}.")
        try:
            morph.apply(space.plain_estimate(np.zeros((len(space), 1)), 0, 1))
        except (ValueError, TypeError, RuntimeError) as error:
            raise ValueError(f"The morph is not for these sources: {one_line(error)}") from error
    return morph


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
