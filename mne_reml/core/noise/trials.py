"""What single trials show of the noise in their average."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..reml.components import Component
from ..reml.timing import Quiet
from .observation import Observation
from .spatial import SpatialNoise, fit_held_out, triangular_whitener

LEAST_TRIALS = 4  # two to estimate a covariance, and two to try it on
_MOST_FOLDS = 4
_MOST_PAIRS = 32  # held out for the spectrum; more would add nothing but memory


@dataclass(eq=False)
class TrialNoise:
    """The scatter of trials about their mean, in folds, and a few differences between trials.

    Trials are added one by one, so memory does not grow with their number.
    """

    n_folds: int
    _scatters: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    _pairs: list[tuple[int, np.ndarray]] = field(default_factory=list)

    @classmethod
    def for_trials(cls, count: int) -> TrialNoise:
        """Make as many folds as ``count`` trials of one condition can fill with pairs."""
        return cls(min(_MOST_FOLDS, count // 2))

    def add(self, trials: Iterable[np.ndarray], mean: np.ndarray) -> None:
        """Add the trials (n_modes, n_times) of one condition, whose average is ``mean``."""
        sums = np.zeros((self.n_folds, *mean.shape))
        scatters, counts = np.zeros((self.n_folds, len(mean), len(mean))), np.zeros(self.n_folds)
        waiting: dict[int, np.ndarray] = {}
        for number, trial in enumerate(trials):
            fold, residual = number % self.n_folds, trial - mean
            sums[fold] += residual
            scatters[fold] += residual @ residual.T
            counts[fold] += 1
            if fold not in waiting:
                waiting[fold] = residual
            elif len(self._pairs) < _MOST_PAIRS:
                self._pairs.append((fold, (residual - waiting.pop(fold)) / np.sqrt(2)))
        # All trials, then all but each fold. Each set has its own mean taken off, or it would
        # know of the fold that is left out.
        sets = np.vstack([np.ones(self.n_folds), 1 - np.eye(self.n_folds)])
        sizes, totals = sets @ counts, np.tensordot(sets, sums, 1)
        about_means = np.tensordot(sets, scatters, 1)
        about_means -= totals @ totals.swapaxes(1, 2) / np.maximum(sizes, 1)[:, None, None]
        self._scatters.append((about_means, np.maximum(sizes - 1, 0) * mean.shape[1]))

    @property
    def covariance(self) -> np.ndarray:
        """The covariance (n_modes, n_modes) of all trials."""
        return self._covariances()[0]

    def in_space(self, shapes: Mapping[str, Component], n_whole: int, size: int) -> SpatialNoise:
        """Shrink the covariance towards shapes, the first ``n_whole`` of which sum to the identity.

        ``size`` is the number of leading modes.
        """
        whole, *others = self._covariances()
        folds = [(own, np.hstack([*self._held_out(fold)])) for fold, own in enumerate(others)]
        weights, errors = fit_held_out(folds, list(shapes.values()), n_whole)
        return SpatialNoise.of({**shapes, "trials": whole}, weights, errors, (len(whole), size))

    def informed(
        self, observation: Observation, noise: SpatialNoise, spectrum: np.ndarray, window: slice
    ) -> Observation:
        """Add to an observation the spectrum of noise that each fold's covariance has not seen.

        It is measured along the whitened axes of the lead field, whose ``spectrum`` is
        (n_leading,): an estimated covariance understates noise most where sources reach best.
        """
        (whole, *others), size, powers = self._covariances(), len(spectrum), []
        for fold, own in enumerate(others):
            covariance = noise.covariance + noise.weights["trials"] * (own - whole)
            whitener = triangular_whitener(covariance)[:size]
            axes = np.linalg.eigh(whitener[:, :size] * spectrum @ whitener[:, :size].T)[1]
            values = self._held_out(fold)[:, :, window] @ observation.analysis.T
            powers.extend((axes.T[::-1] @ whitener @ values) ** 2)
        # Real noise is neither Gaussian nor steady, so an average strays from the trials' mean
        # spectrum however many they are. They count as much as one more epoch.
        quiet = Quiet(np.mean(powers, axis=0), observation.components.bands, 1.0)
        unanchored = replace(observation.components, anchor=None)
        return replace(observation, trials=quiet, components=unanchored)

    def negated(
        self, observation: Observation, noise: SpatialNoise, window: slice, rng: np.random.Generator
    ) -> tuple[Observation, SpatialNoise]:
        """Average one fold's trials with half of them negated; describe it by the other folds."""
        fold, (whole, *others) = int(rng.integers(self.n_folds)), self._covariances()
        pairs = self._held_out(fold)[:, :, window]
        average = np.tensordot(rng.choice([-1, 1], len(pairs)), pairs, 1) / np.sqrt(len(pairs))
        first = observation.contrast(np.eye(len(observation.naves))[0])
        covariance = noise.covariance + noise.weights["trials"] * (others[fold] - whole)
        samples = (average @ observation.analysis.T)[None]
        return replace(first, samples=samples), replace(noise, covariance=covariance)

    def _held_out(self, fold: int) -> np.ndarray:
        return np.array([pair for at, pair in self._pairs if at == fold])

    def _covariances(self) -> np.ndarray:
        scatters, counts = (np.sum(x, axis=0) for x in zip(*self._scatters, strict=True))
        return scatters / counts[:, None, None]
