"""Read the files that the arguments name."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import mne

import mne_reml

from .console import one_line, say
from .responses import Response, choose_responses, read_averages_or_trials


class Data(NamedTuple):
    """The responses by condition, their head, and the options that the commands share."""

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
    say("Reading ...")
    content = read_file(read_averages_or_trials, args.data, "evoked response or epochs")
    return data_of(
        args, dict(zip(conditions, choose_responses(content, conditions, args), strict=True))
    )


def data_of(args: argparse.Namespace, named: dict[str | None, Response]) -> Data:
    """Read all that goes with some data, or build the template for them."""
    if not args.template and (args.spacing or args.montage):
        raise ValueError("--spacing and --montage go with --template. A forward has its own.")
    options = {
        name: getattr(args, name) for name in ("tmin", "tmax", "depth", "stationary", "n_jobs")
    }
    options["noise_cov"] = (
        None if args.cov is None else read_file(mne.read_cov, args.cov, "covariance")
    )
    if args.ica is not None:
        options["cleaning"] = read_file(mne.preprocessing.read_ica, args.ica, "ICA")
    options |= {"loose": "auto" if args.loose is None else args.loose, "random_state": args.seed}
    if not args.template:
        fwd = read_file(mne.read_forward_solution, args.forward, "forward model")
        return Data(named, fwd, None, args.subjects_dir or mne.get_config("SUBJECTS_DIR"), options)
    say("Fitting the template head ...")
    head = mne_reml.datasets.template_head(
        next(iter(named.values())).info, args.spacing, subjects_dir=args.subjects_dir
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
            morph = read_file(mne.read_source_morph, name, "morph")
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
        [read_file(mne.read_label, x, "label") if x.endswith(".label") else x for x in names]
    )


def read_labels(names: Sequence[str]) -> list[mne.Label]:
    """Read label files, each of which names its label."""
    labels = [read_file(mne.read_label, name, "label") for name in names]
    if len({label.name for label in labels}) < len(labels):
        raise ValueError("Two labels have the same name. Rename a file.")
    return labels


def common_sources(space: Any, subjects_dir: str | Path | None) -> mne.SourceSpaces:
    """Return the whole cortex that subjects were morphed to, whose normals give labels' signs."""
    if not subjects_dir or space.kind != "surface":
        raise ValueError("After --morph, --labels needs cortical sources and --subjects-dir.")
    options = {"subjects_dir": subjects_dir, "add_dist": False}
    with mne.use_log_level("warning"):
        return mne.setup_source_space(space.subject, "all", **options)


def changed_error(changes: dict[str, float], data: Data) -> Any:
    """Change some values of the error that the fit would use by itself."""
    from ..inverse.forward_note import default_error

    if not changes:
        return None
    info, modelled = data.first.info, data.fwd["sol"]["row_names"]
    good = [name for name in info.ch_names if name in modelled and name not in info["bads"]]
    return replace(default_error(data.fwd, info.get_channel_types(good or None)), **changes)


def read_file(reader: Callable[..., Any], name: str, what: str) -> Any:
    """Read a file, and say what it should have held if that fails."""
    path = Path(name).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"The {what} {path} does not exist.")
    try:
        # MNE would otherwise warn of every file name that breaks its conventions.
        with mne.use_log_level("error"):
            return reader(path)
    except Exception as error:  # a damaged file fails in all sorts of ways
        raise ValueError(f"Cannot read the {what} from {path}: {one_line(error)}") from error
