"""``mne-reml demo``."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import mne_reml

from .console import draw_off_screen, evidence_line, say
from .outputs import check_outputs

_DEMO_SOURCES = {"Left central": (-0.044, -0.020, 0.046), "Right temporal": (0.05, -0.06, 0.01)}
_DEMO_LATENCIES = (0.11, 0.15)  # s
_DEMO_SIMULATIONS = 40  # two thirds of the default, to finish within a minute


def run_demo(args: argparse.Namespace) -> str:
    """Simulate EEG on a template head, invert it, and draw the result. It downloads nothing."""
    from .._io.targets import atomic

    if not args.output.lower().endswith(".png"):
        raise ValueError(f"The picture's name must end in .png, got {args.output!r}.")
    check_outputs([args.output], True, [])
    say("Simulating two sources under 64 electrodes ...")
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

    say("Inverting; the first run also compiles the sampler ...")
    options: dict[str, Any] = {"noise_cov": head.noise_cov, "verbose": "warning"}
    # The simulated head is exact, so a careful lab's error is allowed for and not a usual one's.
    options["forward_error"] = mne_reml.simulation.ForwardError()
    model = mne_reml.make_inverse_model(evoked.info, head.fwd, **options)
    calibration = mne_reml.calibrate(model, evoked, n_simulations=_DEMO_SIMULATIONS)
    stc = mne_reml.apply_inverse(evoked, head.fwd, calibration=calibration, **options)

    lines = [repr(stc.fit), evidence_line(stc.fit), *map(repr, stc.credible_regions())]
    errors = mne_reml.metrics.localization_error(stc.data, simulator.positions, centres)
    for name, error in zip(_DEMO_SOURCES, errors, strict=True):
        lines.append(f"{name} source: the estimate peaks {1e3 * error:.1f} mm from the truth")
    say("Drawing ...")
    draw_off_screen()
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
    ax = bottom.add_axes((0.07, 0.18, 0.73, 0.74))
    mne_reml.viz.plot_time_courses(
        stc.label_time_course(labels), simultaneous=True, truth=true_courses, ax=ax, show=False
    )
    fig.savefig(path, format="png", dpi=130)
    plt.close(fig)
