"""Simulated groups: what a shared prior gains, and whether the population's claims hold.

python benchmarks/groups.py --sensors biosemi64 --groups 10
"""

import argparse
import time
import warnings
from collections import defaultdict

import mne
import numpy as np
from scipy.spatial.distance import cdist

import mne_reml
from mne_reml.simulation import ForwardError, GroupSimulator

LABEL_RADIUS = 20  # mm
N_TRUTH = 300  # subjects whose mean stands for the population's


def peak(stc, positions):
    return positions[np.sum(stc.data**2, axis=1).argmax()]


def draw_population(head, rng, snr, n_subjects):
    """Return a simulator of one visible source, whose peak field is ``snr`` noise SDs."""
    fwd = mne.convert_forward_solution(head.fwd, force_fixed=True)
    whitener = mne.cov.compute_whitener(head.noise_cov, head.info, pca=True)[0]
    seen = np.linalg.norm(whitener @ fwd["sol"]["data"], axis=0)
    at = rng.choice(np.flatnonzero(seen > np.median(seen)))
    to_mri = mne.transforms.invert_transform(fwd["mri_head_t"])
    centre, size = mne.transforms.apply_trans(to_mri, fwd["source_rr"][at]), snr / seen[at] / 10
    error = ForwardError.usual(head.info.get_channel_types())
    options = dict(noise=head.noise_cov, nave=100, forward_error=error, iir_filter=[1, -0.7])
    wave = np.exp(-0.5 * ((np.arange(60) - 25) / 6) ** 2)
    options |= dict(amplitude=(0.7 * size, 1.3 * size), waveforms=wave)
    return GroupSimulator(head.info, head.fwd, centre, n_subjects, **options)


def score(head, simulator, rng, tally):
    (subjects, (centre,), _), positions = simulator(rng), simulator.positions
    evokeds, start = [subject.evoked for subject in subjects], time.process_time()
    group = mne_reml.apply_group(evokeds, head.fwd, head.noise_cov)
    tally["CPU seconds a subject"].append((time.process_time() - start) / len(subjects))
    alone = mne_reml.make_inverse_model(head.info, head.fwd, noise_cov=head.noise_cov)
    for subject, stc in zip(subjects, group.subjects, strict=True):
        for name, own in (("in the group", stc), ("alone", alone.apply(subject.evoked))):
            errors = 1e3 * cdist([peak(own, positions)], subject.centres)[0]
            tally[f"Subject's error {name} (mm)"].extend(errors)

    mean = group.mean
    regions = mean.credible_regions(0.95)
    found = regions[0].peak_position if regions else peak(mean, positions)
    operator = mne.minimum_norm.make_inverse_operator(head.info, head.fwd, head.noise_cov)
    maps = [mne.minimum_norm.apply_inverse(x, operator, method="eLORETA") for x in evokeds]
    for name, place in (("ours", found), ("eLORETA", peak(sum(maps), positions))):
        tally[f"Population's error, {name} (mm)"].append(1e3 * np.linalg.norm(place - centre))
    sure = [region for region in regions if region.probability >= 0.9]
    tally["Sure regions"].append(len(sure))
    tally["95% regions hold"].extend(cdist(r.positions, [centre]).min() < 1e-6 for r in sure)
    tally["Their radius (mm)"].extend(1e3 * region.radius for region in sure)

    more = [x.truth for _ in range(N_TRUTH // len(subjects)) for x in simulator(rng).subjects]
    label = head.label(1e3 * peak(mean, positions), LABEL_RADIUS)
    true = (sum(more) / len(more)).extract_label_time_course(label, head.fwd["src"], "mean_flip")
    course = mean.label_time_course(label)
    at, (lower, upper) = np.abs(course.data).argmax(), course.credible_interval(0.95)
    tally["95% label bands hold"].append(lower[0, at] <= true[0, at] <= upper[0, at])
    tally["Effects detected"].append(mean.fit.response_log_bf > 5)
    # With random signs the population's mean is zero, and its sources are where they were.
    for signs in rng.choice([-1.0, 1.0], (20, len(subjects))):
        flipped = [sign * stc for sign, stc in zip(signs, group.subjects, strict=True)]
        null = mne_reml.Group(flipped, group._frame, group._centres).mean
        tally["False detections"].append(null.fit.response_log_bf > 5)
    tally["False spans"].append(len(null.label_time_course(label).spans()) > 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", default="biosemi64")
    parser.add_argument("--spacing", default="ico3")
    parser.add_argument("--groups", type=int, default=20)
    parser.add_argument("--subjects", type=int, default=12)
    parser.add_argument("--snr", type=float, default=7.0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    mne.set_log_level("ERROR")
    warnings.simplefilter("ignore")
    head, tally = mne_reml.datasets.template_head(args.sensors, args.spacing), defaultdict(list)
    for number in range(args.groups):
        rng = np.random.default_rng([args.seed, number])
        score(head, draw_population(head, rng, args.snr, args.subjects), rng, tally)
    print("| Figure | Mean | Count |\n|-|-|-|")
    for name, values in tally.items():
        print(f"| {name} | {np.mean(values):.3g} | {len(values)} |")


if __name__ == "__main__":
    main()
