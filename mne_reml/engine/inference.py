"""From the epochs of one fit to their posteriors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas

from ..core.noise.epoch import Epoch, noise_level, whitened_samples
from ..core.posterior.joint import Background, Posterior, Timeline
from ..core.posterior.mixture import PatchMixture
from ..core.posterior.sources import Source, chains_agree, group_patches
from ..core.reml.components import ComponentStack
from .solver import Solver
from .weights import Solution


@dataclass(frozen=True)
class Inference:
    """The solution for some epochs, one posterior for each, and the sources they share."""

    solution: Solution
    posteriors: list[Posterior]
    sources: list[Source]
    converged: bool
    snr: float  # norm of the fitted signal over all samples, in SDs of the noise


def infer(
    solver: Solver,
    epochs: Sequence[Epoch],
    rng: np.random.Generator,
    fixed: Mapping[str, float] | None = None,
    samples: np.ndarray | None = None,
) -> Inference:
    """Fit one prior to the epochs, whose whitened ``samples`` may be at hand; condition on each."""
    samples, level = whitened_samples(epochs) if samples is None else samples, noise_level(epochs)
    solution = solver.solve(samples, rng, level, fixed)
    focal = solution.focal
    courses = focal.modes.courses if focal else np.zeros((0, samples.shape[1]))
    pattern_noise = focal.modes.noise if focal else np.zeros(0)
    ends = np.cumsum([len(epoch.noise.kept) for epoch in epochs])
    timelines = []
    for epoch, own in zip(epochs, np.split(courses, ends[:-1], axis=1), strict=True):
        patterns = np.zeros((len(own), epoch.data.shape[1]))
        patterns[:, epoch.fitted] = epoch.noise.colour(own) if len(own) else 0.0
        # One kernel serves all, so an epoch of fewer trials errs more; one of more
        # trials still errs by what the sensors cannot see.
        covariance = epoch.covariance.scaled(max(1.0, 1 / (epoch.nave * level)))
        timelines.append(
            Timeline(solution.whitener @ epoch.data, covariance, patterns, pattern_noise)
        )
    first = _posterior(solver, solution, timelines[0])
    sources, converged = [], solution.reml.converged
    if focal and focal.draws and first.patches:
        signal = solution.whitener[: first.patches.n_modes] @ (samples @ courses.T)
        positions, restarted = solver.lead.positions, focal.draws.restarted
        sources = group_patches(first.patches, positions, solver.lead.spacing, signal)
        converged &= chains_agree(sources, first.patches, positions, len(restarted))
        converged &= int(np.sum(~restarted)) >= min(2, len(restarted))
    signal_power = solution.patch_power + solution.background_power
    noise_variance = np.median(solution.whitener.diagonal() ** -2.0)
    snr = float(np.sqrt(signal_power * samples.shape[1] / noise_variance))
    posteriors = [first, *(replace(first, timeline=line) for line in timelines[1:])]
    return Inference(solution, posteriors, sources, bool(converged), snr)


def _posterior(solver: Solver, solution: Solution, timeline: Timeline) -> Posterior:
    """Assemble the posterior of a fit."""
    lead, background, patches = solver.lead, None, None
    if solution.active:
        weights = [solution.weights[name] for name in solution.active]
        sources = list(solution.active.values())
        cross = weights[0] * sources[0].cross()
        for weight, source in zip(weights[1:], sources[1:], strict=True):
            cross += weight * source.cross()
        cross = blas.dtrmm(1.0, solution.whitener, cross.T, overwrite_b=1).T
        covariances = [source.covariance for source in sources]
        stack = ComponentStack([source.sensor for source in sources], cross.shape[1])
        share = solution.whitener @ stack.combine(np.array(weights)) @ solution.whitener.T
        background = Background(weights, covariances, lead.output_axes, cross, share)
    draws = solution.focal and solution.focal.draws
    if draws and len(draws.candidates) and solver.dictionary:
        patches = PatchMixture.build(draws, solver.dictionary, lead)
    return Posterior(lead.readout.shape[0] * lead.readout.shape[1], timeline, background, patches)
