"""Every public call, beside the nearest thing that MNE has."""

import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import mne
import numpy as np
from mne import minimum_norm
from nilearn.datasets import load_sample_motor_activation_image
from speed_cases import LAMBDA2, SEED, Case, template
from speed_measure import Call, duration, exhaust, measure, number, table

import mne_reml
from mne_reml import metrics, priors, viz

SIZES = [
    ("biosemi32", "ico3", 30),
    ("biosemi128", "oct6", 300),
    (("neuromag", "mgh60"), "ico5", 120),
    ("biosemi128", 5.0, 60),
    ("biosemi32", "ico3", 10_000),
]
N_LABELS = 68
N_TRIAL_SAMPLES = 2000  # in the Epochs, and in the Raw


def by_size():
    """Return a table of time and one of memory, with a column for each size."""
    cases, costs = [], {}
    for column, size in enumerate(SIZES):
        case = Case(*size)
        cases.append(str(case))
        with tempfile.TemporaryDirectory() as folder:
            groups = (
                _from_nothing(case),
                _on_a_model(case),
                _on_trials(case),
                _files(case, Path(folder)),
            )
            for against, peer, calls in (entry for group in groups for entry in group):
                other, *own = measure(peer, *calls.values())
                for name, cost in zip(calls, own, strict=True):
                    costs.setdefault((name, against), {})[column] = cost, other

    def rows(field, write):
        def cell(pair):
            own, other = (getattr(cost, field) for cost in pair)
            return f"{write(own)} ({number(own / other)})"

        return [
            (*key, *(cell(found[i]) if i in found else "" for i in range(len(cases))))
            for key, found in costs.items()
        ]

    return "\n\n".join(
        [
            table(("Time (ratio)", "Against", *cases), rows("seconds", duration)),
            table(("Peak MB (ratio)", "Against", *cases), rows("megabytes", number)),
        ]
    )


def _from_nothing(case):
    chosen = {
        "Default priors": None,
        "Identity": "identity",
        "Smoothness": "smoothness",
        "Smoothness, geodesic": priors.Smoothness(distance="geodesic"),
        "Prelocalization": "prelocalization",
        "Beamformer": "beamformer",
        "Identity and Location": ["identity", *case.labels(1)],
    }
    calls = {name: partial(case.invert, prior) for name, prior in chosen.items()}
    yield "Operator and dSPM", case.cold_dspm, calls


def _on_a_model(case):
    stc, plain, labels = case.calibrated_estimate(), case.dspm(), case.labels(N_LABELS)

    def on_estimate(run):
        # Cropping to the same times leaves behind what earlier calls have cached.
        return Call(run, lambda: stc.copy().crop())

    yield (
        "dSPM",
        case.dspm,
        {
            "`model.apply`": case.estimate,
            "`variance`": on_estimate(lambda stc: stc.variance),
            "`credible_interval`": on_estimate(lambda stc: stc.credible_interval()),
            "`credible_regions`": on_estimate(lambda stc: stc.credible_regions()),
            "`probability_map`": on_estimate(lambda stc: stc.probability_map()),
            "`time_average`, interval": on_estimate(
                lambda stc: stc.time_average().credible_interval()
            ),
            "Labels, interval": on_estimate(
                lambda stc: stc.label_time_course(labels).credible_interval()
            ),
        },
    )
    if not case.is_surface:
        return
    src, head = case.fwd["src"], case.head
    extract = partial(plain.extract_label_time_course, labels, src, "mean_flip")
    yield (
        "`extract_label_time_course`",
        extract,
        {"`label_time_course`": partial(stc.label_time_course, labels)},
    )
    morph = mne.compute_source_morph(
        src, head.subject, head.subject, head.subjects_dir, spacing=[np.arange(2562)] * 2
    )
    yield (
        "`SourceMorph.apply`",
        partial(morph.apply, plain),
        {
            "`morph`": partial(stc.morph, morph),
            "`morph`, variance": lambda: stc.morph(morph).variance,
        },
    )


def _on_trials(case):
    kernel = case.model.make_kernel(case.evoked)
    epochs, raw = case.epochs(max(2, N_TRIAL_SAMPLES // case.n_times)), case.raw(N_TRIAL_SAMPLES)
    # MNE gets a prepared operator, as mne_reml gets a fitted kernel.
    operator = minimum_norm.prepare_inverse_operator(case.operator, 1, LAMBDA2, "MNE")
    options = {"method": "MNE", "prepared": True, **case.mne_options}
    yield (
        "`apply_inverse_epochs`",
        lambda: exhaust(
            minimum_norm.apply_inverse_epochs(epochs, operator, return_generator=True, **options)
        ),
        {
            "`make_kernel`, Epochs": partial(case.model.make_kernel, epochs),
            "`apply_epochs`": lambda: exhaust(kernel.apply_epochs(epochs)),
            "`power`": partial(kernel.power, epochs),
        },
    )
    yield (
        "`apply_inverse_raw`",
        partial(minimum_norm.apply_inverse_raw, raw, operator, **options),
        {
            "`make_kernel`, Raw": partial(case.model.make_kernel, raw),
            "`apply_raw`": lambda: exhaust(kernel.apply_raw(raw)),
        },
    )


def _files(case, folder):
    stc, plain = case.calibrated_estimate(), case.dspm()
    own, other = folder / "own-stc.h5", folder / "other-stc.h5"
    stc.save(own)  # so that the evidence is known
    yield (
        "MNE's `save`",
        partial(plain.save, other, "h5", overwrite=True),
        {"`save`": partial(stc.save, own, overwrite=True)},
    )
    yield (
        "MNE's reader",
        partial(mne.read_source_estimate, other),
        {"`read_source_estimate`": partial(mne_reml.read_source_estimate, own)},
    )


def at_one_size():
    """Return a table of the calls that are made of those in :func:`by_size`, and of pictures."""
    case, rows = Case("biosemi64", "ico4"), []
    with tempfile.TemporaryDirectory() as folder:
        groups = _compound(case, Path(folder)), _pictures(case), _scores(case)
        for against, peer, calls in (entry for group in groups for entry in group):
            other = measure(peer)[0] if peer else None
            for name, call in calls.items():
                (own,) = measure(call)
                ratio = number(own.seconds / other.seconds) if other else ""
                rows.append((name, duration(own.seconds), number(own.megabytes), against, ratio))
    return table((f"Call, {case}", "Time", "Peak MB", "Against", "Ratio of times"), rows)


def _compound(case, folder):
    head, evoked = case.head, case.evoked
    inputs, noise = (evoked, head.fwd), {"noise_cov": head.noise_cov}
    models = mne_reml.every_subset(["identity", "smoothness", "focal"])
    model_set = mne_reml.make_model_set(head.info, head.fwd, models, **noise)
    windows = [(0.0, 0.15), (0.15, 0.3), (0.3, 0.44)]
    conditions = {"a": evoked, "b": case.simulator(SEED).evoked}
    stcs = [case.model.apply(case.simulator(SEED + i).evoked) for i in range(10)]
    image = load_sample_motor_activation_image()
    fmri = priors.FMRI(image, 6.0, min_size=100, subjects_dir=head.subjects_dir)
    yield (
        "Operator and dSPM",
        case.cold_dspm,
        {
            "`make_inverse_model`": case.make_model,
            "`apply_inverse`, no covariance": partial(mne_reml.apply_inverse, *inputs),
            "`apply_inverse`, 40 Epochs": partial(
                mne_reml.apply_inverse, case.epochs(40), head.fwd
            ),
            "Identity and FMRI": partial(case.invert, ["identity", fmri]),
            "`apply_lcurve`": partial(mne_reml.apply_lcurve, *inputs, **noise),
            "`compare_priors`, 7 models": partial(
                mne_reml.compare_priors, *inputs, models, **noise
            ),
            "`compare_windows`, 3 windows": partial(
                mne_reml.compare_windows, *inputs, models, windows, **noise
            ),
        },
    )
    calibrate = partial(mne_reml.calibrate, case.model, n_simulations=10)
    yield (
        "dSPM",
        case.dspm,
        {
            "`fit.log_evidence`": Call(lambda stc: stc.fit.log_evidence, case.estimate),
            "`ModelSet.compare`": partial(model_set.compare, evoked),
            "`Comparison.average`, variance": Call(
                lambda table: table.average().variance, partial(model_set.compare, evoked)
            ),
            "`apply_conditions`, contrast": lambda: case.model.apply_conditions(
                conditions
            ).contrast("a", "b"),
            "`group_mean` of 10, interval": lambda: mne_reml.group_mean(stcs).credible_interval(),
            "`calibrate`, 10 like a response": partial(calibrate, evoked),
            "`calibrate`, 10 from a simulator": partial(calibrate, case.simulator),
        },
    )
    calibration, file = calibrate(evoked), folder / "calibration.h5"
    evidences = np.random.default_rng(SEED).normal(0, 3, (20, 7))
    yield (
        "",
        None,
        {
            "`Calibration.save`": partial(calibration.save, file, overwrite=True),
            "`read_calibration`": partial(mne_reml.read_calibration, file),
            "`compare_group`, 20 × 7": partial(mne_reml.compare_group, evidences),
            "`template_head`": partial(template.__wrapped__, case.sensors, case.spacing),
            "A `Simulator`'s draw": partial(case.simulator, SEED),
        },
    )


def _pictures(case):
    def drawn(plot, *arguments, **options):
        def draw():
            plot(*arguments, show=False, **options)
            plt.gcf().canvas.draw()
            plt.close("all")

        return draw

    head, stc, volume = case.head, case.calibrated_estimate(), Case(case.sensors, 5.0)
    anatomy = {"subjects_dir": head.subjects_dir}
    models = mne_reml.every_subset(["identity", "smoothness"])
    comparison = mne_reml.compare_priors(case.evoked, head.fwd, models, noise_cov=head.noise_cov)
    yield (
        "`Evoked.plot`",
        drawn(case.evoked.plot),
        {
            "`plot_surface`": drawn(viz.plot_surface, stc, **anatomy),
            "`plot_time_courses`": drawn(
                viz.plot_time_courses, stc.label_time_course(case.labels(4))
            ),
            "`plot_calibration`": drawn(viz.plot_calibration, stc.calibration),
            "`plot_evidence`": drawn(viz.plot_evidence, comparison),
            "`plot_weights`": drawn(viz.plot_weights, stc.fit),
            "`plot_fit`": drawn(viz.plot_fit, stc.fit),
            "`add_to_report`": lambda: viz.add_to_report(mne.Report(), stc, **anatomy),
        },
    )
    stc, src = volume.estimate(), volume.fwd["src"]
    yield (
        "`VolSourceEstimate.plot`",
        drawn(stc.to_mne().magnitude().plot, src, **anatomy),
        {"`plot_volume`, 5 mm grid": drawn(viz.plot_volume, stc, src, **anatomy)},
    )


def _scores(case):
    evoked, truth, centres = case.simulator(SEED)
    stc, positions = case.model.apply(evoked), case.simulator.positions
    values = stc.data, truth.data
    lower, upper = (bound.data for bound in stc.credible_interval(calibrated=False))
    yield (
        "",
        None,
        {
            "`localization_error`": partial(
                metrics.localization_error, stc.data, positions, centres
            ),
            "`earth_movers_distance`": partial(metrics.earth_movers_distance, *values, positions),
            "`roc_auc`": partial(metrics.roc_auc, *values),
            "`coverage_curve`": partial(metrics.coverage_curve, truth.data, [lower], [upper]),
            "`interval_score`": partial(metrics.interval_score, truth.data, lower, upper, 0.95),
        },
    )
