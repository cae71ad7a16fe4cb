"""Accuracy, coverage, false claims and speed of band_power, beside MNE's DICS and LCMV.

python benchmarks/rhythms.py accuracy --sensors meg    # or eeg
python benchmarks/rhythms.py null FOLDER               # which holds eegbci/ and eeg/
python benchmarks/rhythms.py speed
"""

import argparse
import tempfile
import time
import tracemalloc
from collections import defaultdict
from pathlib import Path

import mne
import numpy as np
from markdown_tables import table
from mne import beamformer
from mne.time_frequency import csd_multitaper
from rhythm_cases import BAND, Cases
from scipy.spatial.distance import cdist
from tqdm import tqdm

import mne_reml
from mne_reml.metrics import localization_error

SENSORS = {"meg": "ctf151", "eeg": "biosemi64"}
SURE = 0.9  # the probability from which a region counts as a claim
EVIDENCE = 3.0  # nats, from which a Bayes factor counts as one
# Each beamformer is scored at the best of these over the whole run.
SETTINGS = [(0.05, "max-power"), (0.5, "max-power"), (0.05, "normal")]


def beamformer_maps(case, fwd):
    """Yield the task, the solver with its setting, and its map. A ratio has a common filter."""
    raws, info = (case.active, case.control), case.active.info
    epochs = [mne.make_fixed_length_epochs(raw, 2.0, preload=True) for raw in raws]
    csds = [csd_multitaper(own, *BAND, bandwidth=2).mean() for own in epochs]
    covs = [mne.compute_raw_covariance(raw.copy().filter(*BAND)) for raw in raws]
    both = csds[0].copy()
    both._data = (csds[0]._data + csds[1]._data) / 2  # MNE has no public way to add two
    for reg, ori in SETTINGS:
        options = dict(reg=reg, pick_ori=ori, weight_norm="unit-noise-gain")
        options["reduce_rank"] = "eeg" not in info  # a sphere shows MEG no radial current
        for task, csd, cov in (("power", csds[0], covs[0]), ("ratio", both, covs[0] + covs[1])):
            dics = beamformer.make_dics(info, fwd, csd, real_filter=True, depth=None, **options)
            lcmv = beamformer.make_lcmv(info, fwd, cov, **options)
            for solver, (active, control) in (
                ("DICS", [beamformer.apply_dics_csd(own, dics)[0].data for own in csds]),
                ("LCMV", [beamformer.apply_lcmv_cov(own, lcmv).data for own in covs]),
            ):
                yield task, (solver, reg, ori), active / control if task == "ratio" else active


def coverage(estimate, truth, case, positions, labels):
    """Yield each figure's name with its values in one case."""
    nearest = positions[cdist(case.centres, positions).argmin(axis=1)]
    regions = [own for own in estimate.credible_regions() if own.probability >= SURE]
    if estimate.is_ratio:
        regions = [own for own in regions if own.credible_interval()[0] > 1]
    holds = [cdist(nearest, own.positions).min(axis=1) < 1e-6 for own in regions]
    holds = np.reshape(holds, (len(regions), len(nearest)))
    yield "Regions hold", holds.any(axis=1)
    yield "Sources in one", holds.any(axis=0)
    yield "radius", [1e3 * own.radius for own in regions]
    courses = estimate.label_time_course(labels)
    lower, upper = (bound[:, 0] for bound in courses.credible_interval())
    inside, top = (lower <= truth) & (truth <= upper), np.argsort(-courses.data[:, 0])[:2]
    yield "Top labels hold", inside[top]
    yield "All labels hold", inside
    yield "width", (upper / lower)[top]


def accuracy(args):
    head = mne_reml.datasets.template_head(SENSORS[args.sensors], args.spacing)
    cases, fwd = Cases(head), mne.convert_forward_solution(head.fwd, surf_ori=True)
    positions, model = cases.positions, None
    masks = cdist(positions[:: len(positions) // 100], positions) < 0.02
    errors, figures = defaultdict(list), defaultdict(list)
    for seed in tqdm(range(args.seed, args.seed + args.cases), leave=False, disable=None):
        case = cases(seed)
        model = model or mne_reml.make_inverse_model(case.active.info, head.fwd)
        pair = model.band_power({"active": case.active, "control": case.control}, *BAND)
        ours = {"power": model.band_power(case.active, *BAND), "ratio": pair.contrast(*pair)}
        maps = [(task, ("mne_reml",), own.data) for task, own in ours.items()]
        for task, solver, values in [*maps, *(() if args.alone else beamformer_maps(case, fwd))]:
            errors[task, solver] += [*1e3 * localization_error(values, positions, case.centres)]
        active, control = case.power @ masks.T / masks.sum(axis=1)
        for task, truth in (("power", active), ("ratio", active / np.maximum(control, 1e-30))):
            for name, values in coverage(
                ours[task], truth, case, positions, dict(enumerate(masks))
            ):
                figures[task, name] += [*values]
    rows = []
    for task in ("power", "ratio"):
        row = {"Sensors": args.sensors.upper(), "Map": task}
        for solver in ("mne_reml", "DICS", "LCMV")[: 1 if args.alone else 3]:
            each = [x for (own, key), x in errors.items() if (own, key[0]) == (task, solver)]
            best = min(each, key=np.mean)
            row[f"{solver} (mm)"] = f"{np.mean(best):.1f} ± {np.std(best) / len(best) ** 0.5:.1f}"
        for name in ("Regions hold", "Sources in one", "Top labels hold", "All labels hold"):
            row[name] = f"{np.mean(figures[task, name]):.0%}"
        row["Radius (mm)"] = f"{np.median(figures[task, 'radius']):.0f}"
        rows.append(row | {"Upper / lower": f"{np.median(figures[task, 'width']):.0f}"})
    print(table(rows))


def null(args):
    """Split real trials at random, evenly or one to two, and count the claims."""
    fists, closed, opened = (
        mne.io.read_raw(args.folder / "eegbci" / f"S001_{name}_raw.fif", preload=True)
        for name in ("fists", "rest_closed", "rest_open")
    )
    squares = mne.io.read_raw(args.folder / "eeg" / "eeglab_raw.fif", preload=True).pick("eeg")
    sets = {
        "Rest between fists": mne.Epochs(fists, None, "rest", 0.5, 4, None, preload=True),
        "Eyes closed": mne.make_fixed_length_epochs(closed, 2.0, preload=True),
        "Eyes open": mne.make_fixed_length_epochs(opened, 2.0, preload=True),
        "Squares": mne.Epochs(squares, None, "square", 0, 1, None, preload=True),
    }
    rng, rows = np.random.default_rng(args.seed), []
    for name, epochs in sets.items():
        fwd = mne_reml.datasets.template_head(epochs.info, args.spacing).fwd
        model, claims = mne_reml.make_inverse_model(epochs.info, fwd), []
        for number in tqdm(range(args.cases), name, leave=False, disable=None):
            order, cut = rng.permutation(len(epochs)), len(epochs) // (2 + number % 2)
            halves = {"a": epochs[np.sort(order[:cut])], "b": epochs[np.sort(order[cut:])]}
            band = [(8, 13), (13, 30), (4, 8)][number % 3]
            ratio = model.band_power(halves, *band).contrast("a", "b")
            lower, upper = ratio.credible_interval()
            anywhere = (lower.data > 1).any() or (upper.data < 1).any()
            claims.append([ratio.fit.response_log_bf > EVIDENCE, anywhere])
        by_factor, by_interval = (f"{n} of {args.cases}" for n in np.sum(claims, axis=0))
        rows.append(
            {"Trials": name, "Log BF above 3": by_factor, "Any interval off 1": by_interval}
        )
    print(table(rows))


def speed(args):
    """Time both from a file to a map, our model and first interval included; then trace memory."""
    head = mne_reml.datasets.template_head("neuromag", args.spacing)
    info = mne.EvokedArray(np.zeros((306, 50)), head.info).resample(600).info
    rng, rows = np.random.default_rng(0), []
    gain = mne.convert_forward_solution(head.fwd, force_fixed=True)["sol"]["data"]
    fields = gain[:, rng.choice(gain.shape[1], 300)] * np.r_[[1e-7] * 3, [1e-8] * 297]
    fields = np.hstack([fields, np.diag(np.sqrt(mne.make_ad_hoc_cov(info).data))])

    def ours(raw):
        model = mne_reml.make_inverse_model(raw.info, head.fwd)
        model.band_power(raw, *BAND).credible_interval()

    def theirs(raw):
        csd = csd_multitaper(mne.make_fixed_length_epochs(raw, 2.0, preload=True), *BAND).mean()
        filters = beamformer.make_dics(
            raw.info, head.fwd, csd, noise_csd=noise(csd), pick_ori="max-power", reduce_rank=True
        )
        beamformer.apply_dics_csd(csd, filters)

    def noise(csd):  # DICS needs one to join two types of sensor
        matrix = np.diag(mne.make_ad_hoc_cov(info).data)[np.triu_indices(306)]
        return type(csd)(matrix[:, None], csd.ch_names, csd.frequencies, csd.n_fft)

    with tempfile.TemporaryDirectory() as folder:
        for minutes in (1, 10):
            path = Path(folder) / f"{minutes}_raw.fif"
            pieces = [fields @ rng.standard_normal((606, 36_000)) for _ in range(minutes)]
            mne.io.RawArray(np.hstack(pieces), info).save(path)
            raw, row = mne.io.read_raw(path), {"Minutes": str(minutes)}
            ours(raw.copy().crop(0, 10))  # loads the compiled code
            for name, run in (("mne_reml", ours), ("DICS", theirs)):
                start = time.perf_counter()
                run(raw)
                row[f"{name} (s)"] = f"{time.perf_counter() - start:.1f}"
            tracemalloc.start()
            ours(raw)
            rows.append(row | {"mne_reml (MB)": f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}"})
            tracemalloc.stop()
    print(table(rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=["accuracy", "null", "speed"])
    parser.add_argument("folder", nargs="?", type=Path, help="of the real recordings, for null")
    parser.add_argument("--sensors", choices=SENSORS, default="meg")
    parser.add_argument("--spacing", default="ico4")
    parser.add_argument("--cases", type=int, default=45)
    parser.add_argument("--seed", type=int, default=1000, help="the model was developed below 1000")
    parser.add_argument("--alone", action="store_true", help="leave out the beamformers")
    args = parser.parse_args()
    if args.study == "null" and args.folder is None:
        parser.error("null needs the folder of the real recordings")
    mne.set_log_level("error")
    {"accuracy": accuracy, "null": null, "speed": speed}[args.study](args)


if __name__ == "__main__":
    main()
