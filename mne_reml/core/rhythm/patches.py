"""The power of drawn patches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from ..focal.dictionary import Dictionary
from ..focal.problem import Draws, FocalProblem
from ..posterior.mixture import PatchMixture
from ..posterior.sources import Source, main_direction
from ..posterior.unseen import Moved
from ..reml.leadfield import LeadField
from .scan import Change

N_DRAWS = 400  # of the power, which leaves ten beyond each end of a 95% interval
_FAINT = 0.3  # of the variance of a source's main field


@dataclass(frozen=True, eq=False)
class Oscillators:
    """Drawn patches, grouped into sources.

    Attributes
    ----------
    mixture : PatchMixture
        The patches.
    amplitudes : ndarray, shape (n_draws, k * d, M)
        Their root mean squares in M uncorrelated time courses.
    colorer : ndarray, shape (m, m)
        From their fields to those that the data show of them, in the sensor modes.
    sources : list of Source
        Strongest first.
    move : callable
        Given a shift (m), an angle (radians) and a seed, it displaces the patches.
    """

    mixture: PatchMixture
    amplitudes: np.ndarray
    colorer: np.ndarray
    sources: list[Source]
    move: Callable[[float, float, int], Moved]

    @classmethod
    def of_change(cls, change: Change, dictionary: Dictionary, lead: LeadField) -> Self:
        """Describe a patch that a scan found."""
        candidates, members = np.unique(change.candidates, return_inverse=True)
        draws = Draws(members[:, None], change.currents, candidates, np.zeros(0), np.zeros(1, bool))
        plain = np.eye(dictionary.fields.shape[2])
        mixture = PatchMixture.build(draws, dictionary, lead, plain)
        amplitudes, count = mixture.deviations[:, :, None], len(members)
        centres, hits = np.unique(mixture.centres[members], return_counts=True)
        chance, extent = float(expit(change.log_bf)), float(mixture.extents[members].mean())
        source = Source(
            chance, np.ones((count, 1), bool), centres, hits / count, change.score, extent
        )
        move = partial(Moved.draw, mixture, candidates, amplitudes, dictionary, lead)
        return cls(mixture, amplitudes, plain, [source], move)

    @property
    def _kept(self) -> np.ndarray:
        """The sampler's draws that become draws of the power."""
        return np.arange(N_DRAWS) * len(self.amplitudes) // N_DRAWS

    def covariances(self) -> np.ndarray:
        """Return each source's covariance in the sensor modes, shape (n_sources, m, m)."""
        each = self._summed(self.mixture.fields).reshape(
            len(self.sources), -1, self.mixture.n_modes
        )
        values, vectors = np.linalg.eigh(each.swapaxes(1, 2) @ each / N_DRAWS)
        # Fainter fields are doubt about its place. They are not in the data, so do not change.
        sizes = np.sqrt(np.where(values > _FAINT * values[:, -1:], values, 0))
        fields = self.colorer @ (vectors * sizes[:, None])
        return fields @ fields.swapaxes(1, 2)

    def patterns(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each source's mean currents (n_outputs, M) and mean fields (m, M)."""
        mixture, patterns = self.mixture, []
        fields = self.colorer @ mixture.fields.reshape(-1, mixture.n_modes).T
        for source in self.sources:
            own = np.repeat(source.parts, mixture.fields.shape[1], axis=1)[:, :, None]
            mean = mixture.averaged(own * self.amplitudes)
            patterns.append((mixture.loadings @ mean, fields @ mean))
        return patterns

    def moments(self) -> np.ndarray:
        """Return the mean square (n_sources, N_DRAWS) of each one's moment along its main axis."""
        each = self._summed(self.mixture.moments)
        along = [own @ main_direction(own.reshape(-1, 3).T) for own in each]
        return np.sum(np.square(along), axis=2)

    def powers(self, moved: Moved | None, n_locations: int) -> list[sparse.csr_array]:
        """Return each source's power, shape (N_DRAWS, n_locations)."""
        each = partial(_patch_power, self.mixture, self.amplitudes, moved, n_locations)
        return [each(source.parts)[self._kept] for source in self.sources]

    def _summed(self, vectors: np.ndarray) -> np.ndarray:
        """Sum vectors (n_unique, d, n) over each source's patches, (n_sources, N_DRAWS, M, n)."""
        kept = self._kept
        drawn = vectors.reshape(-1, vectors.shape[2])[self.mixture.columns[kept]]
        masks = [np.repeat(own.parts[kept], vectors.shape[1], axis=1) for own in self.sources]
        return np.array(
            [(m[:, :, None] * self.amplitudes[kept]).swapaxes(1, 2) @ drawn for m in masks]
        )


def draw_amplitudes(
    patches: PatchMixture, problem: FocalProblem, data: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each draw's mean amplitudes in modes (M, m), and drawn ones; (n_draws, r, M).

    The patches and the data are on the problem's axes.
    """
    model, means, errors = problem.likelihood, [], []
    for values, share, precision in zip(data, model.shares, model.precisions, strict=True):
        root, deviations = np.sqrt(precision, dtype=float), patches.deviations * np.sqrt(share)
        own = replace(patches, fields=patches.fields * root, deviations=deviations)
        kernels = own.conditional[0]
        # Matheron's rule: draw from the prior, and take off what its own data would tell.
        prior = deviations * rng.standard_normal(deviations.shape)
        seen = (prior[:, None] @ own.drawn_fields())[:, 0]
        seen += rng.standard_normal(seen.shape)
        means.append(kernels @ (values * root))
        errors.append(prior - (kernels @ seen[:, :, None])[:, :, 0])
    mean = np.stack(means, axis=2)
    return mean, mean + np.stack(errors, axis=2)


def _patch_power(
    patches: PatchMixture,
    amplitudes: np.ndarray,
    moved: Moved | None,
    n_locations: int,
    parts: np.ndarray,
) -> sparse.csr_array:
    """Return the power (n_draws, n_locations) of the patches in some slots (n_draws, k).

    Over the last axis of ``amplitudes`` (n_draws, k * d, M), powers add.
    """
    n_draws, n_modes = len(parts), amplitudes.shape[2]
    values = amplitudes.reshape(*parts.shape, -1, n_modes)[parts]
    members, loadings = patches.members[parts], patches.loadings
    if moved is not None:
        values = patches.moments[members].swapaxes(1, 2) @ values
        values *= moved.factors[parts][:, None, None]
        members, loadings = moved.members[parts], moved.loadings
    rows, columns = np.broadcast_arrays(
        np.nonzero(parts)[0][:, None, None] * n_modes + np.arange(n_modes),
        (members[:, None] * values.shape[1] + np.arange(values.shape[1]))[:, :, None],
    )
    shape = n_draws * n_modes, loadings.shape[1]
    currents = sparse.csr_array((values.ravel(), (rows.ravel(), columns.ravel())), shape)
    squares = (currents @ loadings.T).power(2).tocoo()
    places = squares.row // n_modes, squares.col // (loadings.shape[0] // n_locations)
    return sparse.csr_array((squares.data, places), (n_draws, n_locations))
