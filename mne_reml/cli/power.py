"""``mne-reml power``."""

import argparse
from pathlib import Path
from typing import Any

import mne

import mne_reml

from .console import draw_off_screen, say
from .inputs import Data, changed_error, data_of, input_files, read_file, read_labels
from .outputs import check_outputs, write_frames
from .responses import choose_responses, prepare


def run_power(args: argparse.Namespace) -> str:
    """Estimate the sources' power in a band, or its change, and save it with its uncertainty."""
    from ..estimate.base import h5_name

    if sum(x is not None for x in (args.contrast, args.over, args.ratio_baseline)) > 1:
        raise ValueError("Pass only one of --contrast, --over and --baseline.")
    if args.contrast and args.condition:
        raise ValueError("--contrast names its own conditions. Leave out --condition.")
    if bool(args.labels) != bool(args.label_table):
        raise ValueError("--labels and --label-table go together.")
    if args.picture and not args.picture.lower().endswith(".png"):
        raise ValueError(f"--picture must end in .png, got {args.picture!r}.")
    output, inputs = h5_name(args.output), [*input_files(args), *(args.labels or ())]
    outputs = [output, args.table, args.label_table, args.picture]
    check_outputs(outputs, args.overwrite, [*inputs, *filter(None, [args.over])])
    labels = read_labels(args.labels or ())
    say("Reading ...")
    parts = _read(args.data, args.contrast or [args.condition], args)
    parts += [] if args.over is None else _read(args.over, [args.condition], args)
    data = data_of(args, {str(number): part for number, part in enumerate(parts)})
    if args.picture and (data.fwd["src"].kind == "volume" or not data.subjects_dir):
        raise ValueError("--picture needs cortical sources, and --subjects-dir or --template.")

    say("Fitting ...")
    power = _estimate(args, data)
    tables = [(args.table, power.source_table())] if args.table else []
    if labels:
        tables.append((args.label_table, power.label_time_course(labels).to_data_frame()))
    power.save(output, overwrite=args.overwrite)
    for name, frame in tables:
        write_frames([(power.fit.band, frame)], "band", name, args.overwrite)
    if args.picture:
        _draw(power, data, args)
    lines = [repr(power), repr(power.fit), *map(repr, power.credible_regions())]
    return "\n".join([*lines, *(f"Wrote {name}" for name in outputs if name)])


def _read(name: str, conditions: list[str | None], args: argparse.Namespace) -> list[Any]:
    def reader(path: Path) -> Any:
        kind = mne.what(path) if path.name.endswith((".fif", ".fif.gz")) else "raw"
        if kind not in ("raw", "epochs"):
            raise ValueError("power needs trials or a continuous recording.")
        return mne.read_epochs(path) if kind == "epochs" else mne.io.read_raw(path)

    content = read_file(reader, name, "recording")
    if isinstance(content, mne.BaseEpochs):
        return choose_responses(content, conditions, args)
    if conditions != [None]:
        raise ValueError("A continuous recording has no conditions. Cut it into epochs first.")
    return [prepare(content, args)]


def _estimate(args: argparse.Namespace, data: Data) -> Any:
    options: dict[str, Any] = data.options | {"verbose": "warning"}
    options["forward_error"] = changed_error(dict(args.forward_error or ()), data)
    window = {name: options.pop(name) for name in ("tmin", "tmax")}
    window["verbose"] = "warning"
    info = data.first.info.copy()
    bads = {name for part in data.responses.values() for name in part.info["bads"]}
    info["bads"] = sorted(bads & {*info.ch_names})
    model = mne_reml.make_inverse_model(info, data.fwd, **options)
    if len(data.responses) == 1:
        return model.band_power(data.first, *args.band, baseline=args.ratio_baseline, **window)
    return model.band_power(data.responses, *args.band, **window).contrast(*data.responses)


def _draw(power: Any, data: Data, args: argparse.Namespace) -> None:
    draw_off_screen()
    import matplotlib.pyplot as plt

    from .._io.targets import atomic

    figure = mne_reml.viz.plot_surface(power, subjects_dir=data.subjects_dir, show=False)
    with atomic(args.picture, args.overwrite) as scratch:
        figure.savefig(scratch, format="png", dpi=150)
    plt.close(figure)
