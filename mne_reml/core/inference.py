"""From the epochs of one fit to their posteriors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .posterior import Posterior, Timeline
from .solver import Solver
from .sources import Source, chains_agree, group_patches
from .temporal import TemporalCovariance, TemporalNoise
from .weights import Solution


@dataclass(frozen=True)
class Epoch:
    """One response, whitened in space by the given covariance.

    Attributes
    ----------
    data : ndarray, shape (n_modes, n_times)
        The samples to estimate sources for.
    covariance : TemporalCovariance
        Of their noise.
    fitted : slice
        The samples that the prior is fitted to.
    noise : TemporalNoise
        Of those.
    nave : float
        The noise variance is expected to be ``1 / nave``.
    """

    data: np.ndarray
    covariance: TemporalCovariance
    fitted: slice
    noise: TemporalNoise
    nave: float

    @classmethod
    def white(cls, data: np.ndarray) -> "Epoch":
        """Describe data whose noise is independent over time, with unit variance."""
        noise = TemporalNoise.white(data.shape[1])
        return cls(data, noise.covariance, slice(None), noise, 1.0)


def whitened_samples(epochs: Sequence[Epoch]) -> np.ndarray:
    """Return the independent samples of all epochs side by side, shape (n_modes, N)."""
    return np.hstack([epoch.noise.whiten(epoch.data[:, epoch.fitted]) for epoch in epochs])


def noise_level(epochs: Sequence[Epoch]) -> float:
    """Return the expected noise variance of the whitened samples."""
    return float(1 / np.mean([epoch.nave for epoch in epochs]))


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
    first = Posterior.build(solver, solution, timelines[0])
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
