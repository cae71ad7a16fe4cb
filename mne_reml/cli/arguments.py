"""The commands and their arguments."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import mne_reml

from .compare import run_compare
from .demo import run_demo
from .fit import run_fit
from .group import run_group
from .power import run_power
from .study import BIDS_KEYS

_PRIOR_HELP = "focal, identity, smoothness, prelocalization, beamformer, or a .label file"
_CONDITION_HELP = "an average's name or index, or the trials' event name or tag"
_ERROR_NAMES = "shift", "rotation", "amplitude", "orientation"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See {self.prog} --help.\n")


def make_parser() -> argparse.ArgumentParser:
    """Build the parser. Each command sets ``run`` to its function."""
    parser = _Parser(prog="mne-reml", description=mne_reml.__doc__)
    parser.add_argument("--version", action="version", version=f"mne-reml {mne_reml.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Callable[[argparse.Namespace], str], example: str) -> Any:
        sub = commands.add_parser(
            name,
            help=run.__doc__,
            description=run.__doc__,
            epilog=f"example:\n  mne-reml {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        sub.set_defaults(run=run)
        sub.add_argument("--seed", type=int, default=0, help="of all random draws (default: 0)")
        sub.add_argument("-q", "--quiet", action="store_true", help="show no progress")
        sub.add_argument("--traceback", action="store_true", help="show where an error arose")
        return sub

    add = command("demo", run_demo, "-o demo.png").add_argument
    default = "mne-reml-demo.png"
    add("-o", "--output", default=default, metavar="PNG", help=f"replaced (default: {default})")

    fit = command("fit", run_fit, "s1-ave.fif s1-fwd.fif --cov s1-cov.fif -o s1-stc.h5")
    _add_request_arguments(_add_data_arguments(fit))
    add = fit.add_argument_group("model").add_argument
    several: dict[str, Any] = {"nargs": "+", "metavar": "PRIOR"}
    add("--prior", action="extend", help=f"{_PRIOR_HELP} (default: focal identity)", **several)
    _add_model_arguments(add)
    _add_estimate_arguments(add)
    add = fit.add_argument_group("output").add_argument
    add(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="-stc.h5 is added unless it ends .h5; several estimates go to OUT-NAME-stc.h5",
    )
    add("--morph", metavar="TO", help="save on another brain: a subject, or a -morph.h5 file")
    add("--table", metavar="CSV", help="also write the table of sources")
    add("--report", metavar="HTML", help="also write an MNE report")
    add("--overwrite", action="store_true", help="replace existing files")

    _add_power_arguments(
        command("power", run_power, "rest_raw.fif --template --band 8 13 -o alpha")
    )
    _add_group_arguments(command("group", run_group, "sub-*-epo.fif --template -o results"))

    example = "s1-ave.fif s1-fwd.fif --model plain identity --model v1 identity lh.V1.label"
    compare = command("compare", run_compare, example)
    _add_data_arguments(compare)("--condition", help=_CONDITION_HELP)
    group = compare.add_argument_group("models")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    add("--prior", action="extend", help=f"compare every subset of: {_PRIOR_HELP}", **several)
    add(
        "--model",
        action="append",
        nargs="+",
        metavar=("NAME PRIOR", "PRIOR"),
        help="a model's name and its priors; repeat for each model",
    )
    _add_model_arguments(group.add_argument)
    add = compare.add_argument_group("output").add_argument
    add("-o", "--output", metavar="CSV", help="also write the table to a file")
    add("--overwrite", action="store_true", help="replace an existing file")
    return parser


def _add_data_arguments(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    """Add those of the data and the head, and return what adds further ones of the data."""
    data, head = parser.add_argument_group("data"), parser.add_argument_group("head")
    data.add_argument("data", metavar="DATA", help="trials (-epo.fif) or averages (-ave.fif)")
    _add_head_arguments(head)
    add = data.add_argument
    add("--cov", help="the noise covariance (default: learned from the trials or the baseline)")
    add("--ica", help="an ICA that was already applied to the data, for the forward to match")
    _add_window_arguments(add)
    return add


def _add_head_arguments(head: Any) -> None:
    add = head.add_mutually_exclusive_group(required=True).add_argument
    add("forward", nargs="?", metavar="FWD", help="the forward model (-fwd.fif)")
    add("--template", action="store_true", help="with no MRI: fit a template head to the sensors")
    _add_template_arguments(head.add_argument)


def _add_error_argument(add: Callable[..., Any]) -> None:
    add(
        "--forward-error",
        action="extend",
        nargs="+",
        type=_error_value,
        metavar="NAME=VALUE",
        help="how wrong the head may be: shift (m), rotation and orientation (degrees), amplitude "
        "(a share). The rest keep their defaults, an ordinary lab's or the template's",
    )


def _add_power_arguments(parser: argparse.ArgumentParser) -> None:
    # What fit and compare can set, and power has no use for.
    parser.set_defaults(prior=None, stationary=False, baseline=None)
    add = parser.add_argument_group("data").add_argument
    add("data", metavar="DATA", help="trials (-epo.fif) or a continuous recording")
    add("--band", nargs=2, type=float, required=True, metavar=("FMIN", "FMAX"), help="in Hz")
    add("--cov", help="an empty room's covariance (default: none is needed)")
    add("--ica", help="an ICA that was already applied to the data, for the forward to match")
    add("--condition", help="the trials' event name or tag (default: all trials)")
    _add_window_arguments(add, baseline=False)
    add = parser.add_argument_group("ratio", "At most one of these.").add_argument
    add(
        "--contrast", nargs=2, metavar=("A", "B"), help="two conditions of the trials, for A over B"
    )
    add("--over", metavar="DATA", help="another file, to divide by its power")
    add(
        "--baseline",
        dest="ratio_baseline",
        nargs=2,
        type=_number_or_none,
        metavar=("TMIN", "TMAX"),
        help="another window, to divide by its power, as in: --baseline none 0",
    )
    _add_head_arguments(parser.add_argument_group("head"))
    _add_source_arguments(add := parser.add_argument_group("model").add_argument)
    _add_error_argument(add)
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", required=True, metavar="OUT", help="-stc.h5 is added unless it ends .h5")
    add("--table", metavar="CSV", help="also write the table of sources")
    add("--labels", action="extend", nargs="+", metavar="LABEL", help=".label files")
    add("--label-table", metavar="CSV", help="write their values and intervals there")
    add("--picture", metavar="PNG", help="also draw the map on the cortex")
    add("--overwrite", action="store_true", help="replace existing files")


def _add_group_arguments(parser: argparse.ArgumentParser) -> None:
    each: dict[str, Any] = {"action": "extend", "nargs": "+"}
    add = parser.add_argument_group(
        "data", "--cov, --ica, --fwd and --morph take one for all, or one a subject in their order."
    ).add_argument
    add("data", nargs="+", metavar="DATA", help="a file a subject, or a BIDS derivatives folder")
    add(
        "--bids",
        type=_bids_value,
        metavar="KEY=VALUE",
        help="choose among the folder's files, as in task=faces proc=clean sub=01,02 suffix=ave",
        **each,
    )
    add("--cov", help="noise covariances (default: learned, or the folder's for averages)", **each)
    add("--ica", help="ICAs that were already applied to the data", **each)
    _add_window_arguments(add)
    _add_request_arguments(add)
    head = parser.add_argument_group("heads")
    add = head.add_mutually_exclusive_group().add_argument
    add("--fwd", dest="forward", metavar="FWD", help="forwards (default: the folder's)", **each)
    add("--template", action="store_true", help="with no MRIs: fit a template head to each")
    _add_template_arguments(add := head.add_argument)
    add("--morph", metavar="TO", help="the common brain: a subject, or -morph.h5 files", **each)
    _add_source_arguments(add := parser.add_argument_group("model").add_argument)
    _add_estimate_arguments(add)
    add = parser.add_argument_group("output").add_argument
    add(
        "-o", "--output", required=True, metavar="FOLDER", help="a rerun goes on from what it holds"
    )
    add("--labels", metavar="LABEL", help=".label files, for each subject's time courses", **each)
    add("--save-subjects", action="store_true", help="also save each subject, which calibrates it")
    add("--overwrite", action="store_true", help="replace the results of other settings")


def _add_template_arguments(add: Callable[..., Any]) -> None:
    add(
        "--spacing",
        type=_spacing,
        help="of the template's sources (default: ico4), or a grid in mm",
    )
    add("--montage", help="for the template, if DATA has neither positions nor 10-05 names")
    add("--subjects-dir", metavar="DIR", help="the anatomy (default: SUBJECTS_DIR, or the cache)")


def _add_window_arguments(add: Callable[..., Any], baseline: bool = True) -> None:
    add("--channels", choices=("meg", "grad", "mag", "eeg"), help="use only these (default: all)")
    if baseline:
        add(
            "--baseline",
            nargs=2,
            type=_number_or_none,
            metavar=("TMIN", "TMAX"),
            help="correct for this baseline first, as in: --baseline none 0",
        )
    add("--tmin", type=float, help="the start of the window, in seconds")
    add("--tmax", type=float, help="its end, in seconds")


def _add_request_arguments(add: Callable[..., Any]) -> None:
    add("--condition", action="append", help=f"{_CONDITION_HELP}; repeat to fit several together")
    add(
        "--contrast",
        action="append",
        nargs="+",
        metavar="CONDITION",
        help="A B for A minus B, or weights as in A=1 B=-0.5 C=-0.5; may be repeated",
    )


def _add_estimate_arguments(add: Callable[..., Any]) -> None:
    add(
        "--calibration",
        default="auto",
        metavar="{auto,none,FILE}",
        help="simulate, which takes most of the time; leave intervals raw; or read a "
        "calibration's .h5 file (default: auto)",
    )
    _add_error_argument(add)
    add("--pick-ori", choices=("auto", "normal", "vector"), default="auto", help="(default: auto)")


def _add_model_arguments(add: Callable[..., Any]) -> None:
    add("--stationary", action="store_true", help="give sources one variance at all times")
    _add_source_arguments(add)


def _add_source_arguments(add: Callable[..., Any]) -> None:
    add("--loose", type=float, help="from 0 to 1 (default: 0.2 on a surface, 1 in a volume)")
    add("--depth", type=_number_or_none, default=0.8, help="an exponent, or none (default: 0.8)")
    add("--n-jobs", type=int, metavar="N", help="workers; the result does not depend on them")


def _spacing(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def _error_value(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    with suppress(ValueError):
        if name in _ERROR_NAMES:
            return name, float(value)
    raise argparse.ArgumentTypeError(
        f"expected NAME=NUMBER, with a name among {', '.join(_ERROR_NAMES)}; got {text!r}"
    )


def _bids_value(text: str) -> tuple[str, list[str]]:
    key, _, values = text.partition("=")
    if key in BIDS_KEYS and all(value.isalnum() for value in values.split(",")):
        return key, values.split(",")
    raise argparse.ArgumentTypeError(
        f"expected KEY=VALUE, with a key among {', '.join(BIDS_KEYS)}; got {text!r}"
    )


def _number_or_none(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number or none, got {text!r}") from None
