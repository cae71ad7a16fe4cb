"""Find patches in whitened samples, and fit the weights around them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..core.focal.dictionary import Dictionary
from ..core.focal.modes import TemporalModes, score_spread
from ..core.focal.problem import FocalProblem, FocalSettings
from ..core.noise.level import rough_noise_level
from ..core.reml.components import LowRank
from ..core.reml.fit import ReMLFit, compress, cost_of_weights
from .weights import FocalFit, SensorModel, Solution, triangular_whitener

_MAX_ROUNDS = 4
_MANY_PATCHES = 3
_CLEARLY = 5.0  # nats
# Beside patches, a distributed component counts as activity only if it stands this many
# standard errors above zero, and above this share of the patches' power.
_BACKGROUND_Z = 4.0
_BACKGROUND_SHARE = 0.05
# Brain noise looks like distributed activity, and so does the part of it that an estimated
# covariance misses: up to this share of the noise, times dimensions over independent samples.
_MISSED_NOISE = 0.3
# The last bits of the data, which saving changes, would tip one of a chain's 100,000 decisions.
# So it sees data (in noise SDs) and log weights on grids far finer than their own error.
_DATA_STEP, _WEIGHT_STEP = 1 / 16, 1 / 256


class _Search(NamedTuple):
    problem: FocalProblem
    modes: TemporalModes
    found: np.ndarray


@dataclass(frozen=True, eq=False)
class Solver(SensorModel):
    """A model of the sensor covariance, with patches if it has a ``dictionary``."""

    dictionary: Dictionary | None = None
    settings: FocalSettings = field(default_factory=FocalSettings)

    def solve(
        self,
        samples: np.ndarray,
        rng: np.random.Generator,
        noise_level: float = 1.0,
        fixed: Mapping[str, float] | None = None,
        draw: bool = True,
    ) -> Solution:
        """Fit samples (n, N) whose noise variance is expected near ``noise_level``.

        ``fixed`` gives the weights instead. Without ``draw``, patches are only searched for.
        """
        if fixed is not None:
            start = np.array([fixed.get(name, 0.0) for name in self.components])
            solution = self._solution(self._held(samples, noise_level, start))
            if self.dictionary is None:
                return solution
            search = self._search(samples, solution.whitener, rng)
        elif self.dictionary is None:
            return self._fit_alone(samples, noise_level)
        else:
            solution, search = self._guarded(samples)._alternate(samples, rng, noise_level)
            if self._is_spread(solution, search):
                solution, search = self._over_background(samples, rng, noise_level)
        problem, modes, found = search
        modes = replace(modes, noise=modes.noise * problem.discount_misfit(found))
        draws = problem.sample(found, rng) if draw else None
        return replace(solution, focal=FocalFit(modes, found, draws))

    def focal_evidence(
        self, samples: np.ndarray, solution: Solution, noise_level: float, rng: np.random.Generator
    ) -> tuple[float, float, float]:
        """Return a focal fit's log evidence on all samples, its error, and the log-likelihood."""
        assert self.dictionary is not None and solution.focal is not None
        reml, count = solution.reml, len(solution.weights)
        if self.baseline is not None and self.baseline.covariance is not None:
            # Under the noise model that other priors get, which is not the guarded one.
            extra = self._patch_components(solution.focal.found, samples)[0]
            reml = self._fit_weights(samples, noise_level, extra)
        weights = reml.weights[:count]
        without = self._held(samples, noise_level, weights)
        n_modes = self.dictionary.fields.shape[2]
        whitener = self._solution(reml).whitener[:n_modes]
        white = compress(whitener @ samples)
        problem = FocalProblem(
            self.dictionary, self.settings, whitener[:, :n_modes], white, samples.shape[1]
        )
        gain, error = problem.log_evidence(problem.search(rng, solution.focal.found), rng)
        # The curvature that sets the weights' cost is the one with the patches in place.
        cost = cost_of_weights(weights, reml.information[:count, :count])
        return without.history[0] - cost + gain, error, without.log_likelihood + gain

    def _guarded(self, samples: np.ndarray) -> Solver:
        """Return the model to seek patches in; another only if a baseline is the covariance."""
        if self.baseline is None or self.baseline.covariance is None:
            return self
        plain, guarded = self.baseline.covariance, self.baseline.guarded(samples)
        assert guarded.covariance is not None
        noise = {name: guarded.covariance if q is plain else q for name, q in self.noise.items()}
        return replace(self, noise=noise, baseline=guarded)

    def _alternate(
        self, samples: np.ndarray, rng: np.random.Generator, noise_level: float
    ) -> tuple[Solution, _Search]:
        """Search for patches and refit the weights around them, until the count holds.

        The background starts at zero: fitted first, it would hide the weaker patches.
        """
        if self.baseline is None or self.baseline.covariance is None:
            level = rough_noise_level(samples, noise_level)
            focal = self._search(samples, level**-0.5, rng)
            start = np.array([level * (name in self.scales) for name in self.components])
        else:
            focal = self._search(samples, triangular_whitener(self.baseline.covariance), rng)
            start = np.array(
                [float(q is self.baseline.covariance) for q in self.components.values()]
            )
        for _ in range(_MAX_ROUNDS):
            extra, guesses = self._patch_components(focal.found, samples)
            reml = self._fit_weights(samples, noise_level, extra, np.r_[start, guesses], tol=0.5)
            solution, start = self._solution(self._rounded(reml)), reml.weights[: len(start)]
            before, focal = focal, self._search(samples, solution.whitener, rng, focal.found)
            if len(focal.found) == len(before.found):
                break
        power = sum(
            weight * np.sum(patch.factor**2)
            for weight, patch in zip(reml.weights[len(start) :], extra, strict=True)
        )
        noise_power = len(samples) * self._noise_variances @ start[: len(self.noise)]
        missed = _MISSED_NOISE * noise_power * min(len(samples) / self.n_independent, 1)
        active = {
            name: source
            for name, source in solution.active.items()
            if solution.weights[name] > _BACKGROUND_Z * solution.errors[name]
            and solution.weights[name] * source.power > max(_BACKGROUND_SHARE * power, missed)
        }
        return replace(solution, active=active, patch_power=float(power)), focal

    def _is_spread(self, solution: Solution, search: _Search) -> bool:
        """Tell whether a background with the patches' time courses would explain them better.

        The fitted background is stationary, so many patches can win merely by being brief.
        """
        if len(search.found) < _MANY_PATCHES or not self.sources:
            return False
        spread = self._spread(solution, search.problem)[0]
        return spread > search.problem.log_support(search.found) + _CLEARLY

    def _over_background(
        self, samples: np.ndarray, rng: np.random.Generator, noise_level: float
    ) -> tuple[Solution, _Search]:
        """Fit the background first, and keep only patches that stand out of it at its loudest."""
        solution = self._fit_alone(samples, noise_level)
        problem, modes = self._problem(samples, solution.whitener)
        variances = self._spread(solution, problem)[1]
        problem.discount(variances)
        modes = replace(modes, noise=modes.noise * variances)
        return solution, _Search(problem, modes, problem.search(rng))

    def _spread(self, solution: Solution, problem: FocalProblem) -> tuple[float, np.ndarray]:
        """Return :func:`score_spread` for the distributed prior that does best."""
        data = problem.likelihood.data.astype(float)
        whitener = solution.whitener[: data.shape[1]]
        shapes = [
            whitener * q @ whitener.T if q.ndim == 1 else whitener @ q @ whitener.T
            for q in (np.asarray(source.sensor) for source in self.sources.values())
        ]
        return max((score_spread(data, shape) for shape in shapes), key=lambda pair: pair[0])

    def _search(
        self,
        samples: np.ndarray,
        whitener: np.ndarray | float,
        rng: np.random.Generator,
        start: np.ndarray | None = None,
    ) -> _Search:
        problem, modes = self._problem(samples, whitener)
        return _Search(problem, modes, problem.search(rng, start))

    def _problem(
        self, samples: np.ndarray, whitener: np.ndarray | float
    ) -> tuple[FocalProblem, TemporalModes]:
        assert self.dictionary is not None
        n_modes = self.dictionary.fields.shape[2]
        if isinstance(whitener, np.ndarray):
            white, whitener = whitener[:n_modes] @ samples, whitener[:n_modes, :n_modes]
        else:
            white = whitener * samples[:n_modes]
        modes = TemporalModes.select(white)
        reduced = np.round(modes.reduce(white) / _DATA_STEP) * _DATA_STEP
        return FocalProblem(self.dictionary, self.settings, whitener, reduced), modes

    def _patch_components(
        self, patches: np.ndarray, samples: np.ndarray
    ) -> tuple[list[LowRank], np.ndarray]:
        """Return two components a patch, its field and its surroundings, with first weights.

        The surroundings take what the patch gets wrong, which would pass for background.
        """
        assert self.dictionary is not None
        dictionary, gain = self.dictionary, self.lead.gain
        components, guesses = [], []
        for candidate in patches[:, 0]:
            profile = dictionary.profiles[[candidate]]
            local = gain[profile.indices] * profile.data[:, None, None]
            normal = np.tensordot(self.lead.normals[profile.indices], local, 2)
            fields = np.vstack([normal, dictionary.slack[candidate] @ local.sum(axis=0)]).T
            centre = candidate // len(dictionary.extents)
            around = gain[np.r_[centre, dictionary.neighbours[[centre]].indices[::2]]]
            around = around.reshape(-1, len(samples)).T
            strength = np.mean((normal @ samples) ** 2) / max(normal @ normal, 1e-300)
            for factor, share in ((fields, 1.0), (around, 0.03)):
                components.append(LowRank(factor))
                guesses.append(share * strength / np.sum(factor**2))
        return components, np.array(guesses)

    def _rounded(self, reml: ReMLFit) -> ReMLFit:
        """Put the model's weights on a grid that is relative to their sum, and so has no unit."""
        powers = np.array(
            [source.power / len(self.lead.spectrum) for source in self.sources.values()]
        )
        variances, weights = np.r_[self._noise_variances, powers], reml.weights.copy()
        used = np.flatnonzero(weights[: len(variances)])
        logs = np.log(weights[used] * variances[used] / (weights[used] @ variances[used]))
        weights[used] *= np.exp(np.round(logs / _WEIGHT_STEP) * _WEIGHT_STEP - logs)
        return replace(reml, weights=weights)
