"""From a recording to its posteriors, under either model of time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas

from .._utils.lazy import Lazy
from ..adapters.evoked import Recording
from ..core.focal.problem import Draws
from ..core.focal.search import Configuration, Search
from ..core.noise.epoch import Epoch, noise_level, whitened_samples
from ..core.noise.temporal import MIN_BASELINE
from ..core.posterior.background import Background
from ..core.posterior.joint import Posterior, Timeline
from ..core.posterior.mixture import PatchMixture
from ..core.posterior.modal import ModalPosterior, unexplained_share
from ..core.posterior.sources import Source, chains_agree, group_patches
from ..core.posterior.unseen import Moved, Unseen
from ..core.reml.components import ComponentStack
from ..core.reml.leadfield import LeadField
from ..priors import Prior
from .model import Weight
from .response import ResponseFit
from .stationary import Solution, StationaryModel
from .workspace import Workspace

_EFFORTS = (1, 4)  # chains that disagree are run again, for longer


class Focus(NamedTuple):
    """What a focal prior found.

    Attributes
    ----------
    sources : list of Source
        Strongest first.
    trust : ndarray, shape (n_hints,)
        The share of each hint.
    field_error : float
        The relative error of the fields.
    chains_agree : bool
        On every source and its place.
    wants_more : bool
        Whether the data hold more sources than the prior allows.
    move : callable or None
        Given a shift (m), an angle (radians) and a seed, it displaces any patches.
    probability : float
        That there is a response at all. The sources' probabilities include it.
    """

    sources: list[Source]
    trust: np.ndarray
    field_error: float
    chains_agree: bool
    wants_more: bool
    move: Callable[[float, float, int], Moved] | None
    probability: float = 1.0


@dataclass(frozen=True, eq=False)
class Inference:
    """One prior fitted to some epochs.

    Attributes
    ----------
    posteriors : list
        One for each epoch.
    whitener : ndarray, shape (n, n_modes)
        From the sensor modes to the posteriors' data.
    noise, signal : dict of Weight
        The components of each, but for the patches.
    focus : Focus or None
        With a focal prior.
    converged : bool
        Whether the weights reached their maximum.
    snr : float
        The norm of the fitted signal over all samples, in SDs of the noise.
    n_samples : int
        How many independent samples were fitted.
    log_evidence : callable
        Given a generator, the log evidence, its error and the log-likelihood.
    response_log_bf : callable
        Given a weight for each epoch, the log Bayes factor of that sum against noise alone.
        Given nothing, that of all epochs.
    unexplained : float or None
        The share of the response that the estimate's field leaves, beyond the noise.
    lacks_baseline : bool
        Whether neither trials nor a covariance tell the noise, and too little baseline shows it.
    """

    posteriors: Sequence[Posterior] | Sequence[ModalPosterior]
    whitener: np.ndarray
    noise: dict[str, Weight]
    signal: dict[str, Weight]
    focus: Focus | None
    converged: bool
    snr: float
    n_samples: int
    log_evidence: Callable[[np.random.Generator], tuple[float, float, float]]
    response_log_bf: Callable[..., float]
    unexplained: float | None = None
    lacks_baseline: bool = False

    @property
    def sources(self) -> list[Source]:
        """The focal sources, if any."""
        return self.focus.sources if self.focus else []

    def contrast(self, weights: np.ndarray) -> Posterior | ModalPosterior:
        """Return the posterior of a weighted sum of the epochs; weights are (n_epochs,)."""
        return self.posteriors[0].contrast(self.posteriors, weights)  # type: ignore[arg-type]

    def allowing(self, gain: float, shift: float, angle: float, seed: int) -> Inference:
        """Add the errors that the data cannot show, as :class:`Unseen` describes them."""
        move = self.focus and self.focus.move
        unseen = Unseen(gain, shift, Lazy(partial(move, shift, angle, seed)) if move else None)
        posteriors: Any = [posterior.allowing(unseen) for posterior in self.posteriors]
        return replace(self, posteriors=posteriors)

    def fields(self) -> list[np.ndarray]:
        """Return the field of each epoch's mean in the sensor modes, shape (n_modes, n_times)."""
        return [self._in_modes(posterior.field()) for posterior in self.posteriors]

    def patch_weight(self) -> Weight:
        """Return the mean square of the patches' net moments, and the power of their field."""
        moments, powers = [0.0], [0.0]
        if self.sources:
            moments = [
                sum(s.probability * np.sum(each.moment(s) ** 2) for s in self.sources)
                for each in self.posteriors
            ]
            powers = [np.sum(self._in_modes(each.focal_field()) ** 2) for each in self.posteriors]
        n_times = self.posteriors[0].n_times
        return Weight(float(np.mean(moments) / n_times), None, float(np.mean(powers) / n_times))

    def _in_modes(self, field: np.ndarray) -> np.ndarray:
        size, n_modes = self.whitener.shape
        return np.pad(
            np.linalg.solve(self.whitener[:, :size], field), ((0, n_modes - size), (0, 0))
        )


def infer(
    workspace: Workspace,
    priors: Sequence[Prior],
    recording: Recording,
    rng: np.random.Generator,
    fixed: Mapping[str, float] | None = None,
    simulated: bool = False,
) -> Inference:
    """Fit the priors to a recording. ``fixed`` holds the weights of a stationary model.

    A ``simulated`` recording is known to hold a response, and gets a single short chain.
    """
    if recording.observation is None or recording.noise is None:
        return _infer_stationary(workspace, priors, recording, rng, fixed, simulated)
    model = workspace.model(priors, recording.observation.side_by_side)
    fit = ResponseFit(model, recording.observation, recording.noise, recording.courses)
    for effort in _EFFORTS:
        posteriors, whitener, focus = _draw(fit, rng, simulated, effort)
        if focus is None or focus.chains_agree:
            break
    if focus and focus.sources and not simulated:  # which were drawn given that there is a response
        odds = fit.response_probability()
        sources = [replace(s, probability=odds * s.probability) for s in focus.sources]
        focus = focus._replace(sources=sources, probability=odds)
    noise, signal = fit.weights(posteriors[0])
    is_told = "trials" in noise or (workspace.has_covariance and "baseline" not in noise)
    return Inference(
        posteriors,
        whitener,
        noise,
        signal,
        focus,
        fit.timing.converged,
        float(np.sqrt(len(posteriors) * posteriors[0].variances.sum())),
        len(posteriors) * len(posteriors[0].variances),
        fit.log_evidence,
        fit.response_log_bf,
        unexplained_share(posteriors),
        not is_told and recording.observation.baseline.shape[1] < MIN_BASELINE,
    )


def _draw(
    fit: ResponseFit, rng: np.random.Generator, quick: bool, effort: int
) -> tuple[list[ModalPosterior], np.ndarray, Focus | None]:
    """Return the posteriors, their whitener, and what any focal prior found."""
    if fit.model.focal is None:
        return *fit.posteriors(None), None
    found = fit.configurations[0]
    draws = found.problem.sample(found.patches, rng, quick, effort)
    posteriors, whitener = fit.posteriors(draws)
    patches = posteriors[0].patches
    amplitudes = np.dstack([each.amplitudes for each in posteriors]) if patches else None
    focus = focus_of(fit.model.lead, fit.search, found, draws, patches, amplitudes)
    return posteriors, whitener, focus


def focus_of(
    lead: LeadField,
    search: Search,
    found: Configuration,
    draws: Draws,
    patches: PatchMixture | None,
    amplitudes: np.ndarray | None,
) -> Focus:
    """Group drawn patches into sources, and say how far to trust them."""
    n_chains = len(draws.restarted)
    sources, agree, move = [], int(np.sum(~draws.restarted)) >= min(2, n_chains), None
    if patches is not None and amplitudes is not None:
        sources = group_patches(patches, lead.positions, lead.spacing, amplitudes)
        agree &= n_chains == 1 or chains_agree(sources, patches, lead.positions, n_chains)
        move = partial(Moved.draw, patches, draws.candidates, amplitudes, search.dictionary, lead)
    return Focus(sources, draws.trust, search.field_error(found), agree, search.wants_more, move)


def _infer_stationary(
    workspace: Workspace,
    priors: Sequence[Prior],
    recording: Recording,
    rng: np.random.Generator,
    fixed: Mapping[str, float] | None,
    simulated: bool,
) -> Inference:
    epochs = recording.epochs
    samples, level = whitened_samples(epochs), noise_level(epochs)
    model = workspace.stationary_model(priors, samples, recording.baseline)
    solution = model.solve(
        samples, level, None if fixed is None else _in_solver_units(fixed, model, level)
    )
    timelines, lead = _timelines(epochs, solution), model.lead
    n_outputs = lead.readout.shape[0] * lead.readout.shape[1]
    first, focus = Posterior(n_outputs, timelines[0], _background(model, solution), None), None
    size = len(samples)
    traces = ComponentStack(list(model.components.values()), size).traces(np.eye(size))
    noise: dict[str, Weight] = {}
    signal: dict[str, Weight] = {}
    for (name, weight), trace in zip(solution.weights.items(), traces, strict=True):
        unit, part = (level, noise) if name in model.noise else (1.0, signal)
        part[name] = Weight(weight / unit, solution.errors[name] / unit, float(weight * trace))
    energy = sum(weight.power for weight in signal.values()) * samples.shape[1]
    energy /= np.median(solution.whitener.diagonal() ** -2.0)
    if model.focal and solution.search and solution.found:
        modes, size = solution.search.modes, lead.n_leading
        found, amplitudes = solution.found, None
        draws = found.problem.sample(found.patches, rng, simulated)
        if len(draws.candidates):
            in_one_mode = replace(draws, deviations=draws.deviations / np.sqrt(len(modes.noise)))
            whitener = solution.whitener[:size]
            patches = PatchMixture.build(
                in_one_mode, model.focal.dictionary, lead, whitener[:, :size]
            )
            amplitudes = patches.conditional[0] @ (whitener @ (samples @ modes.courses.T))
            first = replace(first, patches=patches)
        focus = focus_of(lead, solution.search, solution.found, draws, first.patches, amplitudes)
        energy += sum(source.probability * source.snr**2 for source in focus.sources)
    return Inference(
        [first, *(replace(first, timeline=line) for line in timelines[1:])],
        solution.whitener,
        noise,
        signal,
        focus,
        solution.reml.converged,
        float(np.sqrt(energy)),
        samples.shape[1],
        partial(model.log_evidence, samples, solution, level),
        partial(_stationary_log_bf, model, epochs),
    )


def _in_solver_units(
    weights: Mapping[str, float], model: StationaryModel, level: float
) -> dict[str, float]:
    """Bring weights from the units of a report to the model's."""
    reported_only = {"focal", "diffuse"} if model.focal else set()
    if unknown := set(weights) - set(model.components) - reported_only:
        raise ValueError(f"Unknown weights {sorted(unknown)}; the model has {[*model.components]}.")
    if not all(0 <= weight < np.inf for weight in weights.values()):
        raise ValueError("Weights are variances: they must be finite and not negative.")
    held = dict.fromkeys(model.scales, 1.0) | dict(weights)
    return {name: weight * (level if name in model.noise else 1) for name, weight in held.items()}


def _stationary_log_bf(
    model: StationaryModel, epochs: Sequence[Epoch], weights: np.ndarray | None = None
) -> float:
    each = np.array([whitened_samples([epoch]) for epoch in epochs])
    if weights is None:
        return model.response_log_bf(np.hstack([*each]), noise_level(epochs))
    mixing = weights / np.sqrt([epoch.nave for epoch in epochs])
    samples = np.tensordot(mixing / np.linalg.norm(mixing), each, 1)
    return model.response_log_bf(samples, noise_level(epochs))


def _timelines(epochs: Sequence[Epoch], solution: Solution) -> list[Timeline]:
    ends, level = np.cumsum([len(epoch.noise.kept) for epoch in epochs]), noise_level(epochs)
    modes = solution.search and solution.search.modes
    courses, noise = (modes.courses, modes.noise) if modes else (np.zeros((0, ends[-1])), ends[:0])
    timelines = []
    for epoch, own in zip(epochs, np.split(courses, ends[:-1], axis=1), strict=True):
        patterns = np.zeros((len(own), epoch.data.shape[1]))
        patterns[:, epoch.fitted] = epoch.noise.colour(own) if len(own) else 0.0
        # One kernel serves all, so an epoch of fewer trials errs more; one of more
        # trials still errs by what the sensors cannot see.
        covariance = epoch.covariance.scaled(max(1.0, 1 / (epoch.nave * level)))
        timelines.append(Timeline(solution.whitener @ epoch.data, covariance, patterns, noise))
    return timelines


def _background(model: StationaryModel, solution: Solution) -> Background | None:
    active = {name: q for name, q in model.sources.items() if solution.weights[name] > 0}
    if not active:
        return None
    weights, sources = [solution.weights[name] for name in active], list(active.values())
    cross = weights[0] * sources[0].cross()
    for weight, source in zip(weights[1:], sources[1:], strict=True):
        cross += weight * source.cross()
    cross = blas.dtrmm(1.0, solution.whitener, cross.T, overwrite_b=1).T
    stack = ComponentStack([source.sensor for source in sources], cross.shape[1])
    share = solution.whitener @ stack.combine(np.array(weights)) @ solution.whitener.T
    covariances = [source.covariance for source in sources]
    return Background(weights, covariances, model.lead.output_axes, cross, share)
