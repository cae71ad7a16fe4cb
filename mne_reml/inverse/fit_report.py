"""Summarise an inference as a :class:`Fit`."""

import numpy as np
from scipy.linalg import solve_triangular

from .._utils.lazy import Lazy
from ..adapters.evoked import Recording
from ..core.noise.epoch import noise_level
from ..core.posterior.joint import Posterior
from ..core.reml.components import ComponentStack
from ..engine.inference import Inference
from ..engine.solver import Solver
from ..estimate.fit import Fit


def report_fit(
    solver: Solver,
    inference: Inference,
    recording: Recording,
    hint_names: list[str],
    evidence: Lazy[tuple[float, float, float]],
    has_covariance: bool,
) -> tuple[Fit, list[np.ndarray]]:
    """Return the report on all epochs, and the whitened field (n_modes, n_times) of each."""
    epochs = recording.epochs
    solution, level = inference.solution, noise_level(epochs)
    n_modes = len(solution.whitener)
    stack = ComponentStack(list(solver.components.values()), n_modes)
    powers = dict(zip(solver.components, stack.traces(np.eye(n_modes)), strict=True))
    powers = {name: float(power * solution.weights[name]) for name, power in powers.items()}
    units = {name: level if name in solver.noise else 1.0 for name in powers}
    weights = {name: solution.weights[name] / unit for name, unit in units.items()}
    errors = {name: solution.errors[name] / unit for name, unit in units.items()}
    signal, n_sources, trust = solution.background_power + solution.patch_power, None, {}
    if solution.focal is not None and solution.focal.draws is not None:
        # A background that is not activity stays in the covariance, as model error.
        demoted = [name for name in solver.sources if name not in solution.active]
        powers["model error"] = sum(powers[name] for name in demoted)
        weights["model error"] = powers["model error"] / (n_modes * level)
        for name in demoted:
            weights[name] = powers[name] = 0.0
        weights["focal"] = _patch_variance(inference.posteriors)
        powers["focal"] = solution.patch_power
        present = sum(source.parts.any(axis=1) for source in inference.sources)
        counts = np.bincount(np.atleast_1d(present), minlength=solver.settings.max_sources + 1)
        n_sources = counts / counts.sum()
        trust = dict(zip(hint_names, solution.focal.draws.trust.tolist(), strict=True))
    total = sum(powers.values())
    predicted = [_predicted(inference, posterior) for posterior in inference.posteriors]
    fit = Fit(
        weights=weights,
        weight_errors=errors,
        shares={name: power / total for name, power in powers.items()},
        converged=inference.converged,
        explained_variance=explained_variance(
            np.hstack([epoch.data for epoch in epochs]), np.hstack(predicted)
        ),
        n_sources=n_sources,
        hint_trust=trust,
        n_samples=sum(len(epoch.noise.kept) for epoch in epochs),
        rank=n_modes,
        nave=float(np.mean([epoch.nave for epoch in epochs])),
        lambda2=(total - signal) / signal if signal else np.inf,
        baseline_power=recording.baseline_power if has_covariance else None,
        evidence=evidence,
    )
    return fit, predicted


def explained_variance(data: np.ndarray, predicted: np.ndarray) -> float:
    """Return the share of the whitened data's power that the prediction removes."""
    return float(1 - np.sum((data - predicted) ** 2) / np.sum(data**2)) if data.any() else 0.0


def _patch_variance(posteriors: list[Posterior]) -> float:
    """Return the mean square over time of the patches' net moments, summed, in (A·m)²."""
    patches = posteriors[0].patches
    if patches is None:
        return 0.0
    data = np.hstack([posterior.timeline.data[: patches.n_modes] for posterior in posteriors])
    subset = slice(None, None, max(1, len(patches.members) // 32))
    members, kernels = patches.members[subset], patches.conditional[0][subset]
    kernels = patches.moments[members].swapaxes(2, 3) @ kernels.reshape(
        *members.shape, -1, len(data)
    )
    return float(np.sum(kernels @ (data @ data.T) * kernels) / (len(members) * data.shape[1]))


def _predicted(inference: Inference, posterior: Posterior) -> np.ndarray:
    """Return the field of the posterior mean in the sensor modes, shape (n_modes, n_times)."""
    solution, data = inference.solution, posterior.timeline.data
    field = posterior.patch_field(data)
    if posterior.background is not None:
        field += posterior.background.share @ (data - field)
    return solve_triangular(solution.whitener, field, check_finite=False)
