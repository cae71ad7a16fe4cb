"""Repeat the simulation study of Mattout et al. (2006), NeuroImage 30, 753-767.

    python benchmarks/mattout2006.py --figures docs/figures
    python benchmarks/mattout2006.py --parts default --simulations 100

The first prints the tables of docs/mattout2006.md, each beside the paper's values. The second
prints only the row of the default priors.
"""

import argparse
from functools import partial
from pathlib import Path
from time import process_time

import mne
import numpy as np
from mattout2006_report import SWEPT_BETAS, report
from scipy.spatial.distance import cdist

from mne_reml import InverseModel, ModelSet, datasets, every_subset, make_inverse_model, metrics
from mne_reml._utils.parallel import one_thread
from mne_reml.engine.workspace import Workspace, WorkspaceOptions
from mne_reml.inverse.lcurve import minimum_norm
from mne_reml.priors import Location, Prelocalization, Smoothness
from mne_reml.simulation import mattout_protocol

N_SENSORS, N_DIPOLES, N_KEPT = 130, 7081, 1500
CLUSTER = 5  # dipoles in a source
N_TIMED, N_SWEPT = 30, 200
PARTS = ("paper", "sweep", "speed", "default")


class SolutionSpace(Prelocalization):
    """The paper confines every model to the best dipoles, with or without the intrinsic prior."""

    def covariance(self, context):
        return {}

    def support(self, context):
        return Prelocalization(self.restrict).support(context)


class Phantom:
    """A cortex in a spherical head under a helmet of axial gradiometers."""

    def __init__(self):
        head = datasets.template_head("ctf151", "oct6")
        picks = np.linspace(0, head.info["nchan"] - 1, N_SENSORS).round().astype(int)
        self.info = mne.pick_info(head.info, picks)
        fwd = mne.pick_channels_forward(head.fwd, self.info.ch_names)
        # FreeSurfer's surfaces close over the deep structures, so the innermost points go.
        radii = np.linalg.norm(fwd["source_rr"] - fwd["source_rr"].mean(axis=0), axis=1)
        kept = np.split(radii >= np.sort(radii)[-N_DIPOLES], [fwd["src"][0]["nuse"]])
        vertices = [part["vertno"][mask] for part, mask in zip(fwd["src"], kept, strict=True)]
        outline = mne.SourceEstimate(np.zeros((N_DIPOLES, 1)), vertices, 0, 1)
        fixed = mne.convert_forward_solution(fwd, force_fixed=True, use_cps=False)
        self.fwd = mne.forward.restrict_forward_to_stc(fixed, outline)
        self.simulator = mattout_protocol(self.info, self.fwd)
        self.positions, self.noise_cov = self.simulator.positions, self.simulator.noise_cov
        self.smoothness = Smoothness(0.008, name="sc")

    def workspace(self):
        """Set the paper's model up: stationary, white noise, fixed dipoles, no depth weighting."""
        options = WorkspaceOptions(
            noise_cov=self.noise_cov, noise_priors=[], loose=0, depth=None, stationary=True
        )
        return Workspace(self.info, self.fwd, options)

    def simulate(self, seed):
        """Return the data, and the dipoles (2, CLUSTER) of two true and of two false sources."""
        rng = np.random.default_rng(seed)
        while True:
            real, false = self.simulator(rng), self.simulator(rng)
            # Only the first source is active in the first sample, and the second in the last.
            ends = [each.truth.data[:, at] for each in (real, false) for at in (0, -1)]
            clusters = np.array([np.flatnonzero(currents) for currents in ends])
            if len(np.unique(clusters)) == 4 * CLUSTER:
                return real.evoked, clusters[:2], clusters[2:]

    def score(self, estimates, sources):
        """Return the AUC, and the larger of the two sources' errors (m) by two rules, of each."""
        gaps = np.array(
            [cdist(self.positions[each], self.positions).min(axis=0) for each in sources]
        )
        nearer, active = gaps.argmin(axis=0), mask(sources)
        centres, scores = self.positions[sources].mean(axis=1), []
        for currents in estimates:
            strength = np.linalg.norm(currents, axis=1)
            sides = [strength * (nearer == k) for k in range(2)]
            by_side = [
                gaps[k, side.argmax()] if side.any() else np.inf for k, side in enumerate(sides)
            ]
            by_peaks = metrics.localization_error(strength, self.positions, centres)
            scores.append((metrics.roc_auc(strength, active), max(by_side), by_peaks.max()))
        return scores


def mask(clusters):
    return np.isin(np.arange(N_DIPOLES), clusters)


def four_priors(phantom, sources, decoys):
    return [
        phantom.smoothness,
        Prelocalization(name="int"),
        Location(mask(sources), name="valid"),
        Location(mask(decoys), name="invalid"),
    ]


def nineteen_inversions(workspace, evoked, priors, n_kept):
    """Return the currents of 15 ReML and 4 L-curve inversions, and the 15 likelihoods."""
    space = [SolutionSpace(n_kept)] if n_kept else []
    models = {name: model + space for name, model in every_subset(priors).items()}
    table = ModelSet(workspace, models).compare(evoked, criterion="likelihood")
    estimates = {name: table.estimate(name) for name in table.names}
    currents = [estimate.data for estimate in estimates.values()]
    recording = workspace.read(evoked, None, None)
    for prior in priors:
        if prior.name in estimates[prior.name].fit.weights:
            currents.append(minimum_norm(workspace, [prior, *space], recording)[0])
        else:  # the prior lies wholly outside the solution space
            currents.append(np.zeros_like(currents[0]))
    return currents, list(table.log_evidence.values())


def inverse_seconds():
    """Time one numpy.linalg.inv of the sensors' size, the unit of cost."""
    matrix = np.cov(np.random.default_rng(0).standard_normal((N_SENSORS, 4 * N_SENSORS)))
    start = process_time()
    for _ in range(20):
        np.linalg.inv(matrix)
    return (process_time() - start) / 20


def run_paper(phantom, seeds, n_kept):
    rows, workspace = [], phantom.workspace()
    for seed in seeds:
        evoked, sources, decoys = phantom.simulate(seed)
        priors = four_priors(phantom, sources, decoys)
        currents, likelihoods = nineteen_inversions(workspace, evoked, priors, n_kept)
        # The solution space is chosen from the data, so the fair evidence does without it.
        evidence = ModelSet(workspace, every_subset(priors)).compare(evoked).log_evidence
        rows.append((phantom.score(currents, sources), likelihoods, list(evidence.values())))
    columns = map(np.array, zip(*rows, strict=True))
    return dict(zip(("scores", "likelihood", "evidence"), columns, strict=True))


def run_sweep(phantom, seeds, n_kept):
    """Score smoothness and prelocalization at fixed β, and note the β that each method picks."""
    scores, chosen, workspace = [], [], phantom.workspace()
    for evoked, sources, decoys in map(phantom.simulate, seeds[:N_SWEPT]):
        recording = workspace.read(evoked, None, None)
        space = [SolutionSpace(n_kept)] if n_kept else []
        for prior in four_priors(phantom, sources, decoys)[:2]:
            solve = partial(minimum_norm, workspace, [prior, *space], recording)
            scores.append(phantom.score([solve(beta[None])[0] for beta in SWEPT_BETAS], sources))
            curve, fit = solve()[1], InverseModel(workspace, [prior, *space]).apply(evoked).fit
            chosen.append([curve.beta * fit.lambda2 / curve.lambda2, curve.beta])
    return {
        "sweep": np.reshape(scores, (-1, 2, len(SWEPT_BETAS), 3)),
        "betas": np.reshape(chosen, (-1, 2, 2)),
    }


def run_speed(phantom, seeds, n_kept):
    """Time the 19 inversions of each data set, with the head and its smoothness prior at hand."""
    rows, workspace = [], phantom.workspace()
    workspace.prepare([phantom.smoothness])
    for evoked, sources, decoys in map(phantom.simulate, seeds[:N_TIMED]):
        priors, start = four_priors(phantom, sources, decoys), process_time()
        nineteen_inversions(workspace, evoked, priors, n_kept)
        rows.append((process_time() - start) / inverse_seconds())
    return {"cost": np.array(rows)}


def run_default(phantom, seeds):
    """Score what apply_inverse does with no options but the covariance."""
    model = make_inverse_model(phantom.info, phantom.fwd, noise_cov=phantom.noise_cov)
    cases = map(phantom.simulate, seeds)
    scores = [phantom.score([model.apply(evoked).data], sources)[0] for evoked, sources, _ in cases]
    return {"default": np.array(scores)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--simulations", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=int, default=N_KEPT, help="dipoles solved for; 0 is all")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--results", type=Path, help="an .npz file that keeps parts between runs")
    parser.add_argument("--figures", type=Path, help="a folder for the figures")
    arguments = parser.parse_args()
    mne.set_log_level("ERROR")
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.simulations)
    phantom, results = Phantom(), {}
    with one_thread():
        if "paper" in arguments.parts:
            results |= run_paper(phantom, seeds, arguments.keep)
        if "sweep" in arguments.parts:
            results |= run_sweep(phantom, seeds, arguments.keep)
        if "speed" in arguments.parts:
            results |= run_speed(phantom, seeds, arguments.keep)
        if "default" in arguments.parts:
            results |= run_default(phantom, seeds)
    if arguments.results:
        if arguments.results.exists():
            results = dict(np.load(arguments.results)) | results
        np.savez(arguments.results, **results)
    report(results, arguments.figures)


if __name__ == "__main__":
    main()
