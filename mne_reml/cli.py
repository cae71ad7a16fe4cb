"""The ``mne-reml`` command. Results go to standard output, and progress to standard error."""

import argparse
import csv
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

import mne
import numpy as np

import mne_reml

_PRIOR_HELP = "focal, identity, smoothness, prelocalization, beamformer, or a .label file"
_DEMO_SOURCES = {"Left central": (-0.044, -0.020, 0.046), "Right temporal": (0.05, -0.06, 0.01)}
_DEMO_LATENCIES = (0.11, 0.15)  # s
_DEMO_SIMULATIONS = 40  # a third of the default, to finish within a minute


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command.

    Parameters
    ----------
    argv : list of str, optional
        The arguments. By default, those of the process.

    Returns
    -------
    int
        The exit status: 0, or 1 after an error, or 130 after an interrupt. Wrong arguments
        raise ``SystemExit(2)``.
    """
    args = _make_parser().parse_args(argv)
    try:
        with _progress_to_stderr(args.quiet):
            result = args.run(args)
    except KeyboardInterrupt:
        print("mne-reml: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if args.traceback:
            raise
        print(f"mne-reml: error: {_one_line(error)}", file=sys.stderr)
        return 1
    # A pipe on Windows may lack characters that a name or a unit has.
    encoding = sys.stdout.encoding or "utf-8"
    print(result.encode(encoding, "replace").decode(encoding))
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See {self.prog} --help.\n")


def _make_parser() -> argparse.ArgumentParser:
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

    add = command("demo", _demo, "-o demo.png").add_argument
    default = "mne-reml-demo.png"
    add("-o", "--output", default=default, metavar="PNG", help=f"replaced (default: {default})")

    fit = command("fit", _fit, "s1-ave.fif s1-fwd.fif --cov s1-cov.fif -o s1-stc.h5")
    _add_data_arguments(fit)
    add = fit.add_argument_group("model").add_argument
    several: dict[str, Any] = {"nargs": "+", "metavar": "PRIOR"}
    add("--prior", action="extend", help=f"{_PRIOR_HELP} (default: focal identity)", **several)
    _add_model_arguments(add)
    add(
        "--calibration",
        default="auto",
        metavar="{auto,none,FILE}",
        help="simulate, which takes most of the time; leave intervals raw; or read a "
        "calibration's .h5 file (default: auto)",
    )
    add("--pick-ori", choices=("auto", "normal", "vector"), default="auto", help="(default: auto)")
    add = fit.add_argument_group("output").add_argument
    add("-o", "--output", required=True, metavar="OUT", help="-stc.h5 is added unless it ends .h5")
    add("--report", metavar="HTML", help="also write an MNE report")
    add("--subjects-dir", metavar="DIR", help="for the report's maps (default: SUBJECTS_DIR)")
    add("--overwrite", action="store_true", help="replace existing files")

    example = "s1-ave.fif s1-fwd.fif --model plain identity --model v1 identity lh.V1.label"
    compare = command("compare", _compare, example)
    _add_data_arguments(compare)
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


def _add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("data").add_argument
    add("evoked", metavar="AVE", help="the evoked responses (-ave.fif)")
    add("forward", metavar="FWD", help="the forward model (-fwd.fif)")
    add("--cov", help="the noise covariance (default: learned from the baseline and by ReML)")
    add("--ica", help="an ICA that was already applied to the data, for the forward to match")
    add("--condition", help="its name or index, if AVE holds several")
    add("--channels", choices=("meg", "grad", "mag", "eeg"), help="use only these (default: all)")
    add(
        "--baseline",
        nargs=2,
        type=_number_or_none,
        metavar=("TMIN", "TMAX"),
        help="correct for this baseline first, as in: --baseline none 0",
    )
    add("--tmin", type=float, help="the start of the window, in seconds")
    add("--tmax", type=float, help="its end, in seconds")


def _add_model_arguments(add: Callable[..., Any]) -> None:
    add("--loose", type=float, help="from 0 to 1 (default: 0.2 on a surface, 1 in a volume)")
    add("--depth", type=_number_or_none, default=0.8, help="an exponent, or none (default: 0.8)")
    add("--n-jobs", type=int, metavar="N", help="workers; the result does not depend on them")


def _number_or_none(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number or none, got {text!r}") from None


def _fit(args: argparse.Namespace) -> str:
    """Estimate the sources of one response, and save them with their uncertainty."""
    from .estimate.base import h5_name
    from .storage import atomic

    output = h5_name(args.output)
    if args.report is not None and not args.report.lower().endswith((".html", ".htm")):
        raise ValueError(f"--report must end in .html, got {args.report!r}.")
    _check_outputs([output, args.report], args.overwrite, [args.calibration])
    priors = _read_priors(args.prior) if args.prior else None
    evoked, fwd, options = _read_data(args)
    subjects_dir = args.subjects_dir or mne.get_config("SUBJECTS_DIR")
    if args.report and subjects_dir:
        _check_anatomy(fwd["src"], subjects_dir)

    _say("Fitting ...")
    calibration = None if args.calibration.lower() == "none" else args.calibration
    options |= {"pick_ori": args.pick_ori, "calibration": calibration}
    # The fit is printed below, so it is not logged too. Saving runs the calibration.
    stc = mne_reml.apply_inverse(evoked, fwd, priors, verbose="warning", **options)
    stc.save(output, overwrite=args.overwrite)
    lines = [repr(stc.fit), _evidence_line(stc.fit)]
    if stc.fit.n_sources is not None:
        lines += map(repr, stc.credible_regions())
    lines.append(f"Wrote {output}")
    if args.report:
        _say("Drawing the report ...")
        _draw_off_screen()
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


def _compare(args: argparse.Namespace) -> str:
    """Find which priors the data support, by their evidence."""
    _check_outputs([args.output], args.overwrite, [args.evoked, args.forward, args.cov, args.ica])
    models = mne_reml.every_subset(_read_priors(args.prior)) if args.prior else {}
    for name, *priors in args.model or []:
        if not priors:
            raise ValueError(f"--model takes a name and then its priors, got only {name!r}.")
        if name in models:
            raise ValueError(f"Two models are named {name!r}.")
        models[name] = _read_priors(priors)
    evoked, fwd, options = _read_data(args)

    _say(f"Scoring {len(models)} models ...")
    table = mne_reml.compare_priors(evoked, fwd, models, **options)
    if args.output is None:
        return repr(table)
    _write_table(table, args.output, args.overwrite)
    return f"{table!r}\nWrote {args.output}"


def _demo(args: argparse.Namespace) -> str:
    """Simulate EEG on a template head, invert it, and draw the result. It downloads nothing."""
    from .storage import atomic

    if not args.output.lower().endswith(".png"):
        raise ValueError(f"The picture's name must end in .png, got {args.output!r}.")
    _check_outputs([args.output], True, [])
    _say("Simulating two sources under 64 electrodes ...")
    head = mne_reml.datasets.template_head("biosemi64", "ico3", verbose="warning")
    times = np.arange(1, round(0.3 * head.info["sfreq"]) + 1) / head.info["sfreq"]
    waveforms = [np.exp(-0.5 * ((times - latency) / 0.025) ** 2) for latency in _DEMO_LATENCIES]
    sources = mne_reml.simulation.Patches(
        at=list(_DEMO_SOURCES.values()), radius=0.009, amplitude=60e-9, waveforms=waveforms
    )
    simulator = mne_reml.simulation.Simulator(
        head.info, head.fwd, sources, noise=head.noise_cov, iir_filter=[1, -0.7], nave=200
    )
    evoked, truth, centres = simulator(args.seed)

    _say("Inverting; the first run also compiles the sampler ...")
    options: dict[str, Any] = {"noise_cov": head.noise_cov, "verbose": "warning"}
    model = mne_reml.make_inverse_model(evoked.info, head.fwd, **options)
    calibration = mne_reml.calibrate(model, evoked, n_simulations=_DEMO_SIMULATIONS)
    stc = mne_reml.apply_inverse(evoked, head.fwd, calibration=calibration, **options)

    lines = [repr(stc.fit), _evidence_line(stc.fit), *map(repr, stc.credible_regions())]
    errors = mne_reml.metrics.localization_error(stc.data, simulator.positions, centres)
    for name, error in zip(_DEMO_SOURCES, errors, strict=True):
        lines.append(f"{name} source: the estimate peaks {1e3 * error:.1f} mm from the truth")
    _say("Drawing ...")
    _draw_off_screen()
    with atomic(args.output, True) as scratch:
        _draw_demo(head, stc, truth, centres, scratch)
    return "\n".join([*lines, f"Wrote {args.output}"])


def _draw_demo(head: Any, stc: Any, truth: Any, centres: np.ndarray, path: Path) -> None:
    import matplotlib.pyplot as plt

    fig: Any = plt.figure(figsize=(11.2, 5.6))
    top, bottom = fig.subfigures(2, height_ratios=(2.7, 2.9))
    left, right = top.subfigures(1, 2)
    shared: dict[str, Any] = {"subjects_dir": head.subjects_dir, "views": "lateral", "show": False}
    shared["time"] = float(np.mean(_DEMO_LATENCIES))
    both = (x.copy().crop(shared["time"], shared["time"]).data for x in (stc, truth))
    shared["vmax"] = 2 * np.ceil(1e9 * max(np.abs(data).max() for data in both) / 2)
    labels = {
        name: head.label(1e3 * at, 20) for name, at in zip(_DEMO_SOURCES, centres, strict=True)
    }
    areas = {"Labels for the time courses below": list(labels.values())}
    title = f"Simulated truth, {1e3 * shared['time']:.0f} ms"
    mne_reml.viz.plot_surface(truth, title=title, outlines=areas, fig=left, **shared)
    areas = {"95% credible regions for the sources' centres": stc.credible_regions(0.95)}
    mne_reml.viz.plot_surface(stc, outlines=areas, fig=right, **shared)

    true_courses = truth.extract_label_time_course(
        list(labels.values()), head.fwd["src"], "mean_flip", verbose="warning"
    )
    ax = bottom.add_axes((0.07, 0.18, 0.78, 0.74))
    mne_reml.viz.plot_time_courses(
        stc.label_time_course(labels), truth=true_courses, ax=ax, show=False
    )
    fig.savefig(path, format="png", dpi=130)
    plt.close(fig)


def _check_outputs(
    outputs: Sequence[str | None], overwrite: bool, inputs: Sequence[str | None]
) -> None:
    """Refuse, before any work, files that cannot or may not be written."""
    from tempfile import TemporaryFile

    from .storage import check_target

    taken = {Path(name).expanduser().resolve() for name in inputs if name}
    for name in (name for name in outputs if name is not None):
        path = check_target(name, overwrite=True)
        if path.resolve() in taken:
            raise ValueError(f"{path} is also an input. Name another output.")
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Pass --overwrite to replace it.")
        try:
            TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise OSError(f"Cannot write in {path.parent}: {error.strerror}.") from error


def _check_anatomy(src: mne.SourceSpaces, subjects_dir: str) -> None:
    """Find now, not after the calibration, that the report's maps cannot be drawn."""
    from .viz.cortex import surface_folder

    subject, kinds = src[0].get("subject_his_id"), {part["type"] for part in src}
    if "surf" in kinds:
        surface_folder(subject, subjects_dir)
    mri = Path(subjects_dir).expanduser() / str(subject) / "mri" / "T1.mgz"
    if "vol" in kinds and not mri.is_file():
        raise FileNotFoundError(f"{mri} does not exist. Check --subjects-dir.")


def _read(reader: Callable[..., Any], name: str, what: str) -> Any:
    path = Path(name).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"The {what} {path} does not exist.")
    try:
        # MNE would otherwise warn of every file name that breaks its conventions.
        with mne.use_log_level("error"):
            return reader(path)
    except Exception as error:  # a damaged file fails in all sorts of ways
        raise ValueError(f"Cannot read the {what} from {path}: {_one_line(error)}") from error


def _read_priors(names: Sequence[str]) -> list[Any]:
    from .priors.resolve import resolve_priors

    return resolve_priors(
        [_read(mne.read_label, x, "label") if x.endswith(".label") else x for x in names]
    )


def _read_data(args: argparse.Namespace) -> tuple[mne.Evoked, mne.Forward, dict[str, Any]]:
    """Return the response, the forward model, and the options that both commands share."""
    _say("Reading ...")
    evoked = _choose(_read(mne.read_evokeds, args.evoked, "evoked response"), args.condition)
    if args.channels:
        evoked.pick(args.channels)
    if args.baseline:
        evoked.apply_baseline(tuple(args.baseline), verbose="warning")
    fwd = _read(mne.read_forward_solution, args.forward, "forward model")
    options = {name: getattr(args, name) for name in ("tmin", "tmax", "depth", "n_jobs")}
    options["noise_cov"] = None if args.cov is None else _read(mne.read_cov, args.cov, "covariance")
    if args.ica is not None:
        options["cleaning"] = _read(mne.preprocessing.read_ica, args.ica, "ICA")
    options["loose"] = "auto" if args.loose is None else args.loose
    return evoked, fwd, options | {"random_state": args.seed}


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


def _write_table(table: Any, name: str, overwrite: bool) -> None:
    from .storage import atomic

    records = table._records()
    with (
        atomic(name, overwrite) as scratch,
        scratch.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)


def _evidence_line(fit: Any) -> str:
    error = f" ± {fit.log_evidence_error:.1f}" if fit.log_evidence_error else ""
    return f"Log evidence: {fit.log_evidence:.1f}{error} nats"


def _draw_off_screen() -> None:
    import matplotlib

    matplotlib.use("Agg")


def _say(message: str) -> None:
    mne.utils.logger.info(message)


def _one_line(error: BaseException | str) -> str:
    return " ".join(str(error).split()) or type(error).__name__


@contextmanager
def _progress_to_stderr(quiet: bool) -> Iterator[None]:
    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        print(f"mne-reml: warning: {_one_line(message)}", file=sys.stderr)

    level = "warning" if quiet else "info"
    with redirect_stdout(sys.stderr), mne.use_log_level(level), warnings.catch_warnings():
        warnings.showwarning = show
        yield


if __name__ == "__main__":
    sys.exit(main())
