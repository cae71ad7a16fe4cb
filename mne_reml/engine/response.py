"""The default fit: a response with its own time structure, in measured noise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from ..core.focal.problem import Draws
from ..core.focal.search import Configuration, Search
from ..core.noise.observation import Observation
from ..core.noise.spatial import SpatialNoise
from ..core.posterior.background import Background
from ..core.posterior.mixture import PatchMixture
from ..core.posterior.modal import ModalPosterior
from ..core.reml.components import Component, ComponentStack, LowRank
from ..core.reml.fit import cost_of_weights
from .diffuse import Diffuse
from .model import DIFFUSE, Model, Weight
from .timing import Timing, fit_response, normalised

_UNREACHED = "out of reach"
# The least gain of a step, in nats: where the fit prepares for patches, and where it is the
# estimate or an evidence.
_ROUGH, _EXACT = 0.25, 0.02
_BEYOND_DOUBT = 300.0  # nats of patches over noise, which its spectrum cannot take back
_PLAIN = 40  # such gains; a response that leads by so many needs no closer look


@dataclass(frozen=True, eq=False)
class Separable:
    """A fit's noise as one covariance in space times one in time, and the data whitened by both.

    Attributes
    ----------
    whitener : ndarray, shape (n, n_modes)
        In space.
    white : ndarray, shape (n_epochs, n, N)
        The data, on the temporal axes of the response.
    expected : ndarray, shape (N,)
        The response's energy along each, largest first.
    courses : ndarray, shape (N, n_times)
        Their time courses.
    level : float
        The noise's variance at one sample, in the modes' units.
    """

    whitener: np.ndarray
    white: np.ndarray
    expected: np.ndarray
    courses: np.ndarray
    level: float


class ResponseFit:
    """The steps of a fit, each taken when it is first needed."""

    def __init__(
        self,
        model: Model,
        observation: Observation,
        noise: SpatialNoise,
        courses: np.ndarray | None = None,
    ) -> None:
        self.model, self.observation, self.noise, self._courses = model, observation, noise, courses
        bases = [model.focal.background] if model.focal else list(model.sources.values())
        if not bases:
            raise ValueError("The priors allow no current anywhere within their support.")
        self._diffuse = Diffuse(bases, noise.whitener)
        self._whitener, even = self._diffuse.whitener, self._diffuse.variances
        whitened = {n: normalised(q.sensor, self._whitener) for n, q in model.sources.items()}
        whitened[DIFFUSE] = even / even.sum(), even.sum()
        self._count = len(whitened)  # of those that are currents
        if model.focal is None and (unreached := 1 - even).max() > 0.5:
            # A response that the priors cannot make must not pass for noise.
            whitened[_UNREACHED] = unreached / unreached.sum(), unreached.sum()
        self._components: dict[str, Component] = {n: q for n, (q, _) in whitened.items()}
        self._traces = {name: trace for name, (_, trace) in whitened.items()}

    @cached_property
    def timing(self) -> Timing:
        """The distributed model."""
        if self.model.focal is None:
            return self._exact_timing
        return fit_response(self.observation, self._whitener, self._components, _ROUGH)

    @cached_property
    def _exact_timing(self) -> Timing:
        return fit_response(self.observation, self._whitener, self._components, _EXACT)

    @cached_property
    def separable(self) -> Separable:
        """The noise as it is where the response lies, in space and in time."""
        timing, observation = self.timing, self.observation
        time, spectrum = timing.time, timing.spectrum
        typical = np.sum(spectrum**2) / spectrum.sum()
        noise = time.noise() + np.diag(typical * time.ongoing())
        root = np.linalg.cholesky(noise)
        inverse = np.linalg.inv(root)
        # ReML may empty every window. One stays, at what the data cannot rule out.
        windows = time.weights.windows.copy()
        windows[-1] = max(windows[-1], timing.least_stationary())
        response = replace(time, weights=time.weights._replace(windows=windows)).response()
        expected, vectors = np.linalg.eigh(inverse @ response @ inverse.T)
        expected, vectors = np.maximum(expected[::-1], 1e-12 * expected[-1]), vectors[:, ::-1]
        filters = vectors.T @ inverse
        ongoing = typical * expected @ (filters**2 @ time.ongoing()) / expected.sum()
        scales = (1 - ongoing + ongoing * spectrum / typical) ** -0.5
        whitener = (timing.axes * scales) @ timing.axes.T @ self._whitener
        courses = (root @ vectors).T @ observation.courses
        return Separable(
            whitener,
            whitener @ observation.samples @ filters.T,
            expected * (scales**2 @ spectrum),
            courses,
            float(np.mean(np.sum(courses**2, axis=0)) * np.mean(scales**-2)),
        )

    @cached_property
    def background(self) -> tuple[dict[str, Component], np.ndarray, np.ndarray]:
        """The components under the separable noise at unit trace, their factors, and weights."""
        size = len(self._whitener)
        change = self.separable.whitener[:, :size] @ np.linalg.inv(self._whitener[:, :size])
        whitened = {name: normalised(q, change) for name, q in self._components.items()}
        traces = np.array([trace for _, trace in whitened.values()])
        weights = self.timing.weights * traces
        factors = 1 / (traces * [*self._traces.values()])
        return {name: q for name, (q, _) in whitened.items()}, factors, weights / weights.sum()

    @cached_property
    def search(self) -> Search:
        """The search for patches."""
        assert self.model.focal is not None
        whitened, given = self.separable, None
        if self._courses is not None:
            given = np.linalg.lstsq(whitened.courses.T, self._courses.T)[0].T
        return self.model.focal.search(
            whitened.white, whitened.expected, whitened.whitener, self.background[0], given
        )

    @cached_property
    def configurations(self) -> tuple[Configuration, Configuration]:
        """The best patches that the search finds, and none."""
        return self.search.run(self.background[2])

    def log_evidence(self, rng: np.random.Generator) -> tuple[float, float, float]:
        """Return the log evidence, its Monte Carlo error, and the log-likelihood."""
        timing, (n_epochs, _, n_samples) = self._exact_timing, self.observation.samples.shape
        size, count = len(self._whitener), len(self._components)
        volume = np.linalg.slogdet(self._whitener[:, :size])[1] * n_epochs * n_samples
        places, error = 0.0, 0.0
        if self.model.focal is not None:
            timing, best = self._with_patches(_EXACT), self.configurations[0]
            gain, error = best.problem.log_evidence(best.patches, rng)
            places = gain - best.problem.log_bayes_factor(best.patches)
        likelihood = timing.time.objective + volume + places
        cost = cost_of_weights(timing.weights[:count], timing.information[:count, :count])
        return float(likelihood - cost - timing.cost_of_windows()), error, float(likelihood)

    def response_log_bf(self, weights: np.ndarray | None = None) -> float:
        """Return the log Bayes factor against noise alone; with weights (n_epochs,), of a sum."""
        if weights is not None and len(weights) > 1:
            observation = self.observation.contrast(weights)
            return ResponseFit(self.model, observation, self.noise).response_log_bf()
        return self._response_log_bf

    def response_probability(self) -> float:
        """Return the probability that there is a response at all, at even prior odds."""
        # The stronger the response, the rougher a fit of noise alone can tell that it loses.
        best, empty = self.configurations
        if best.score > _BEYOND_DOUBT and best.score > empty.score + _PLAIN * _ROUGH:
            return 1.0
        evidence = self.timing.guarded_evidence()
        tol = max(_ROUGH, best.score / 200)
        # The patches' gain counts only half, since their modes came from the data.
        is_plain = evidence + (best.score - empty.score) / 2 > self._noise_alone(tol) + _PLAIN * tol
        return 1.0 if is_plain else float(special.expit(self._response_log_bf))

    def _noise_alone(self, tol: float) -> float:
        silent = fit_response(self.observation, self._whitener, self._components, tol, False)
        return silent.time.objective

    @cached_property
    def _response_log_bf(self) -> float:
        evidence = self.timing.guarded_evidence()
        if self.model.focal is not None and len((best := self.configurations[0]).patches):
            places = best.problem.log_support(best.patches)
            places -= best.problem.log_bayes_factor(best.patches)
            evidence = max(evidence, self._with_patches(_ROUGH).guarded_evidence() + places)
        return evidence - self._noise_alone(_ROUGH)

    def _with_patches(self, tol: float) -> Timing:
        """Fit the patches that were found as further components, on all samples and fixed windows.

        The modes that they were found in came from the data, and cannot enter an evidence.
        """
        best, size = self.configurations[0], len(self._whitener)
        if not len(best.patches):
            return self._exact_timing
        back = self._whitener[:, :size] @ np.linalg.inv(best.problem.whitener)
        fields = best.problem.factors(best.patches)[0]
        parts: list[Component] = [best.rest.spectrum, *(LowRank(field.T) for field in fields)]
        # The search forgave errors that this fit may not, so each place gets every extent too.
        dictionary = best.problem.dictionary
        by_location = dictionary.fields[:, 0].reshape(-1, len(dictionary.extents), size)
        plain = by_location[best.patches[:, 0] // len(dictionary.extents)].reshape(-1, size)
        parts += [LowRank(best.problem.whitener @ field[:, None]) for field in plain if field.any()]
        further = {f"{DIFFUSE} {i}": normalised(q, back)[0] for i, q in enumerate(parts)}
        return fit_response(self.observation, self._whitener, self._components | further, tol)

    def weights(self, posterior: ModalPosterior) -> tuple[dict[str, Weight], dict[str, Weight]]:
        """Return the noise's weights and the background's, each averaged over the window."""
        noise, whitened = self.noise, self.separable
        level, nave = whitened.level, float(self.observation.naves.mean())
        of_noise = {
            name: Weight(
                level * weight, level * noise.errors[name], level * noise.powers[name] / nave
            )
            for name, weight in noise.weights.items()
        }
        (components, factors, weights), size = self.background, len(whitened.whitener)
        errors = self.timing.information.diagonal() ** -0.5
        if self.model.focal is not None:
            found = self.configurations[0]
            weights = found.rest.weights[: len(weights)]
            errors = self.search.weight_errors(found)[: len(weights)]
        colorer = np.linalg.inv(whitened.whitener[:, :size])
        traces = ComponentStack(list(components.values()), size).traces(colorer.T @ colorer)
        in_time = np.mean(posterior.variances @ posterior.courses**2)
        units = factors.copy()
        last = self._count - 1
        units[last] = np.sum(posterior.diffuse**2, axis=1).max() / max(weights[last], 1e-300)
        rows = (
            in_time * np.transpose([weights * units, errors * units, weights * traces])
        ).tolist()
        return of_noise, {
            n: Weight(*x) for n, x in zip(components, rows[: self._count], strict=False)
        }

    def posteriors(self, draws: Draws | None) -> tuple[list[ModalPosterior], np.ndarray]:
        """Return the posterior of each epoch, and the whitener (n, n_modes) of their data."""
        whitened, lead, naves = self.separable, self.model.lead, self.observation.naves
        components, factors, weights = self.background
        size, n_focal, patches = len(whitened.whitener), 0, None
        stack = ComponentStack(list(components.values()), size)
        data, courses = whitened.white.swapaxes(1, 2), whitened.courses
        variances, leaks = whitened.expected, np.zeros(len(courses))
        if self.model.focal is None:
            spectrum, axes = np.linalg.eigh(stack.combine(weights))
        else:
            rest, n_focal = self.configurations[0].rest, len(self.search.modes.noise)
            spectrum, axes, weights = rest.spectrum, rest.axes, rest.weights[: len(weights)]
            data, courses, variances, leaks = self._focal_modes(rest.spectrum, rest.axes)
        whitener = axes.T @ whitened.whitener
        if draws is not None and len(draws.candidates):
            assert self.model.focal is not None
            patches = PatchMixture.build(
                draws, self.model.focal.dictionary, lead, whitener[:, :size]
            )
        weights = weights * (np.arange(len(weights)) < self._count)
        share = axes.T @ stack.combine(weights) @ axes
        background, diffuse = self._currents(weights * factors, whitener[:, :size], share)
        # One map serves all epochs. One of fewer trials errs more; one of more trials still
        # errs by what the sensors cannot see.
        typical = naves.mean()
        return [
            ModalPosterior(
                own @ axes * np.sqrt(typical / nave),
                courses / np.sqrt(typical),
                variances,
                np.maximum(spectrum, 0),
                background,
                diffuse,
                patches,
                n_focal,
                leaks,
                max(typical / nave, 1.0),
            )
            for own, nave in zip(data, naves, strict=True)
        ], whitener

    def _focal_modes(self, spectrum: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, ...]:
        """Put the patches' modes first, and leave the others what those do not hold.

        Returns the data (n_epochs, K, n), and the modes' courses, variances and leaks.
        """
        whitened, modes = self.separable, self.search.modes
        others = np.linalg.svd(modes.courses)[2][len(modes.courses) :]
        expected, vectors = np.linalg.eigh((others * whitened.expected) @ others.T)
        others, expected = vectors.T @ others, np.maximum(expected, 0)
        rest = others @ whitened.white.swapaxes(1, 2)
        # How much of that is left beside the patches is integrated over, so it is never zero.
        factors = np.geomspace(1e-4, 1, 25) / spectrum.sum()
        totals = 1 + factors[:, None, None] * np.outer(expected, spectrum)
        power = np.sum((rest @ axes) ** 2, axis=0)
        scores = np.log(factors) - np.sum(power / totals + len(rest) * np.log(totals), (1, 2)) / 2
        odds = np.exp(scores - scores.max())
        scale = np.sqrt(modes.noise)[:, None]
        return (
            np.concatenate([self.search.data.swapaxes(0, 1), rest], axis=1),
            np.vstack([scale * modes.courses, others]) @ whitened.courses,
            np.r_[modes.variances, expected * (odds @ factors) / odds.sum()],
            np.r_[0 * modes.noise, expected / (1 + expected)],
        )

    def _currents(
        self, weights: np.ndarray, whitener: np.ndarray, share: np.ndarray
    ) -> tuple[Background, np.ndarray]:
        """Return the background at these weights in (A·m)², and the factor of its diffuse part.

        ``share`` (n, n) is the covariance of its whitened field, field error included.
        """
        model, size = self.model, len(whitener)
        sources, own = list(model.sources.values()), weights[: len(model.sources)].tolist()
        n_outputs = model.lead.readout.shape[0] * model.lead.readout.shape[1]
        cross = np.zeros((n_outputs, size))
        for weight, source in zip(own, sources, strict=True):
            cross += weight * source.cross(size)
        cross = cross @ whitener.T
        weight, deviations = weights[len(sources)], np.sqrt(self._diffuse.variances)
        currents, fields = self._diffuse.currents(model.focal.channels if model.focal else None)
        change = np.sqrt(weight) * whitener @ np.linalg.inv(self._whitener[:, :size])
        diffuse = np.sqrt(weight) * currents
        cross += diffuse @ (change * deviations).T
        share = share + (change * deviations) @ (change @ fields - change * deviations).T
        covariances = [source.covariance for source in sources]
        return Background(own, covariances, model.lead.output_axes, cross, share), diffuse
