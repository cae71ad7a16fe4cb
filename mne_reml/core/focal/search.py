"""Add patches one by one, and weigh the background and the field error around them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..reml.components import Component, LowRank
from ..reml.leadfield import LeadField
from ..reml.separable import SpatialFit, SpatialModel
from .dictionary import Dictionary
from .field_error import Channels
from .modes import TemporalModes
from .problem import LEAST_ENERGY, FocalProblem, FocalSettings

# Before any data, each part of the background is expected to have this share of the energy.
_EXPECTED_BACKGROUND = 0.05
# m. A source lies between locations, and the head is never quite where the model has it.
_EXPECTED_SHIFT = 0.004
_LARGEST_SHIFT = 0.008  # m; beyond, the error would do a misplaced patch's work for it
_TOLERANCE = 0.3  # nats
# The first of several equal sources may not pay while the background holds the others.
_PATIENCE = 2
_HOPELESS = 5.0  # nats below the best


@dataclass(frozen=True, eq=False)
class Configuration:
    """Patches (k, 2), with the rest of the model fitted around them.

    Attributes
    ----------
    patches : ndarray of int, shape (k, 2)
        Candidates and levels.
    rest : SpatialFit
        The background, the channels' errors and, with patches, their displacement. Its gain is
        that without the patches.
    problem : FocalProblem
        Patches in the rest, on its axes.
    score : float
        Roughly the log odds against noise alone.
    """

    patches: np.ndarray
    rest: SpatialFit
    problem: FocalProblem
    score: float


class Search:
    """A greedy search, which draws nothing at random.

    Parameters
    ----------
    dictionary, settings
        Of the focal prior.
    white : ndarray, shape (n_epochs, m, N)
        The leading modes, whitened by the noise.
    modes : TemporalModes
        Of those.
    whitener : ndarray, shape (m, n_modes)
        What whitened them.
    background : mapping of components
        Whitened sensor covariances, each with a trace of one.
    channels, lead : Channels, LeadField
        For the field error.
    """

    def __init__(
        self,
        dictionary: Dictionary,
        settings: FocalSettings,
        white: np.ndarray,
        modes: TemporalModes,
        whitener: np.ndarray,
        background: Mapping[str, Component],
        channels: Channels,
        lead: LeadField,
    ) -> None:
        self.dictionary, self.settings, self.modes = dictionary, settings, modes
        self.data, size = modes.reduce(white), white.shape[1]
        self._whitener, self._n_background = whitener[:, :size], len(background)
        self._samples = self.data.reshape(-1, size)
        self._variances = np.repeat(modes.variances, len(white))
        shares = self._variances / self._variances.sum()
        unit = self._samples.T * np.sqrt(shares / (np.sum(self._samples**2, axis=1) + 1e-300))
        self._errors = channels.error_components(np.linalg.solve(self._whitener, unit), whitener)
        errors = [part for parts in self._errors.values() for part in parts]
        self._components = [*background.values(), *(component for component, _ in errors)]
        expected = [_EXPECTED_BACKGROUND / max(len(background), 1)] * len(background)
        self._expected = np.array([*expected, *(weight for _, weight in errors)])
        self.wants_more, self._lead = False, lead
        self._rest = SpatialModel(self._components, self._expected, size)

    def run(self, start: np.ndarray) -> tuple[Configuration, Configuration]:
        """Return the best configuration and the empty one, from the background's weights."""
        weights = np.maximum(np.r_[start, self._expected[len(start) :]], self._expected)
        alone = self._rest.fit(self._samples, self._variances, weights, _TOLERANCE)
        empty = best = current = self._around(
            np.zeros((0, 2), np.int64), np.zeros(0), self._rest, alone.weights
        )
        most = self.settings.max_sources
        # The background gives way only once every strong temporal mode has a patch.
        least = int(np.sum(self.modes.variances > 2 * LEAST_ENERGY))
        while len(current.patches) < min(max(len(best.patches) + _PATIENCE, least), most):
            grown, log_odds = current.problem.best_addition(current.patches)
            current = self._refitted(current, current.problem.settle(grown))
            if current.score > best.score:
                best = current
            is_hopeless = current.score < best.score - _HOPELESS and log_odds < 0
            if is_hopeless and len(current.patches) >= least:
                break
        while len(best.patches) > 1:  # a later patch may have made an earlier one needless
            rests = [np.delete(best.patches, i, axis=0) for i in range(len(best.patches))]
            rest = max(map(best.problem.settle, rests), key=best.problem.log_support)
            hopeless = best.problem.log_support(rest) + best.rest.gain < best.score - _HOPELESS
            if hopeless or (fewer := self._refitted(best, rest)).score < best.score:
                break
            best = fewer
        if len(best.patches) == most:
            self.wants_more = best.problem.best_addition(best.patches)[1] > 0
        return best, empty

    def field_error(self, configuration: Configuration) -> float:
        """Return the relative error of the fields; with EEG and MEG, the larger."""
        weights = configuration.rest.weights[self._n_background : len(self._expected)]
        return float(np.sqrt(weights.reshape(len(self._errors), -1).sum(axis=1).max()))

    def weight_errors(self, configuration: Configuration) -> np.ndarray:
        """Return the standard error of each weight of the rest, with the others held."""
        rest = configuration.rest
        return self._rest.information(rest.spectrum, rest.axes, self._variances).diagonal() ** -0.5

    def _refitted(self, before: Configuration, patches: np.ndarray) -> Configuration:
        """Weigh everything anew with these patches, and let them settle."""
        problem, axes, size = before.problem, before.rest.axes, self._samples.shape[1]
        fields, energies = problem.factors(patches)
        moved = problem.displacements(patches, self._lead) @ axes.T
        components = [*self._components, moved.T @ moved / problem.total]
        expected = np.r_[self._expected, _EXPECTED_SHIFT**2]
        factors = [LowRank(axes @ field.T) for field in fields]
        whole = SpatialModel([*components, *factors], np.r_[expected, 0 * energies], size)
        start = np.r_[
            before.rest.weights, expected[len(before.rest.weights) :], energies / problem.total
        ]
        most = np.where(np.arange(len(start)) == len(self._expected), _LARGEST_SHIFT**2, np.inf)
        weights = whole.fit(self._samples, self._variances, start, _TOLERANCE, most).weights
        rest = SpatialModel(components, expected, size)
        return self._around(patches, weights[len(expected) :], rest, weights[: len(expected)])

    def _around(
        self, patches: np.ndarray, shares: np.ndarray, model: SpatialModel, weights: np.ndarray
    ) -> Configuration:
        rest = model.at(self._samples, self._variances, weights)
        variances = self.modes.variances
        problem = FocalProblem(
            self.dictionary,
            self.settings,
            rest.axes.T @ self._whitener,
            self.data @ rest.axes,
            variances,
            1 / (1 + np.outer(variances, rest.spectrum)),
        )
        patches = problem.settle(problem.at_energies(patches, shares * problem.total))
        return Configuration(patches, rest, problem, rest.gain + problem.log_support(patches))
