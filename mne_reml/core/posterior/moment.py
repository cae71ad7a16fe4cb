"""The posterior of one source's net moment along a direction, given that the source exists."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from .background import Rows, Times
from .joint import FitDistribution, Posterior
from .marginals import Marginals
from .modal import ModalPosterior
from .parts import Amplitudes, Parts
from .sources import Source, main_direction

# Of the moment's size. Only a component that errs by more counts as badly known.
_KNOWN = 0.25


@dataclass(frozen=True, eq=False)
class Moment(FitDistribution):
    """One row: the moment of a source of a fit along a unit vector (3,), in A·m."""

    fit: Posterior | ModalPosterior
    source: Source
    direction: np.ndarray

    @classmethod
    def best_known(cls, fit: Posterior | ModalPosterior, source: Source) -> Self:
        """Take the moment's main direction, turned away from what the sensors hardly see.

        MEG does not see a radial current, so its size would be the prior's alone.
        """
        moment = fit.moment(source)
        direction = main_direction(moment)
        if isinstance(fit, ModalPosterior) and moment.any():
            at = np.abs(direction @ moment).argmax(keepdims=True)
            error = cls(fit, source, np.eye(3))._covariances(at)[0] / np.sum(moment[:, at] ** 2)
            direction = np.linalg.solve(error + _KNOWN**2 * np.eye(3), direction)
        return cls(fit, source, direction / np.linalg.norm(direction))

    @property
    def n_times(self) -> int:
        """The number of time samples."""
        return self.fit.n_times

    def mean(self, rows: Rows = None, times: Times = slice(None)) -> np.ndarray:
        """Return the mean, shape (1, n_times)."""
        return self.direction[None] @ self.fit.moment(self.source)[:, times]

    def marginals(self, rows: Rows = None, times: Times = slice(None)) -> Marginals:
        """Return the mean and the variance, as those of a Gaussian."""
        return Marginals.gaussian(self.mean(rows, times), self._covariances(times)[:, 0].T)

    def _covariances(self, times: Times) -> np.ndarray:
        """Return those (n_times, k, k) of the moment along directions (3,) or (3, k)."""
        every, weights = self._drawn(times)
        weights = weights.reshape(*every.means.shape[:2], -1)
        means = weights.swapaxes(1, 2) @ every.means @ every.courses
        means -= means.mean(axis=0)
        within = np.sum(weights.swapaxes(1, 2)[:, None] @ every.covariances @ weights[:, None], 0)
        total = np.einsum("dit,djt->tij", means, means) + np.tensordot(every.profiles.T, within, 1)
        return total / len(means)

    def _drawn(self, times: Times) -> tuple[Amplitudes, np.ndarray]:
        """Return the amplitudes of the draws that hold the source, and their weights in it."""
        patches, slots = self.fit.patches, self.source.parts
        assert patches is not None
        present, every = slots.any(axis=1), self.fit.drawn_amplitudes(times)
        weights = (patches.moments[patches.members] * slots[:, :, None, None]) @ self.direction
        kept = replace(every, means=every.means[present], covariances=every.covariances[present])
        return kept, weights[present]

    def parts(self, rows: Rows, times: Times, unseen: bool) -> Parts:
        """Return the patches alone. Moving one does not change its moment."""
        every, weights = self._drawn(times)
        mean, gain = np.zeros((1, every.courses.shape[1])), self.fit.unseen.gain * unseen
        return Parts(mean, None, every, sparse.csr_array(weights.reshape(1, -1)), gain)

    def extents(self) -> np.ndarray:
        """Return the source's radius (m) in each draw, spread over what its patch stands for."""
        patches, moved = self.fit.patches, self.fit.unseen.moved
        assert patches is not None
        drawn = patches if moved is None else moved()
        radii, tried = drawn.extents[drawn.members[self.source.parts]], np.unique(drawn.extents)
        steps = np.diff(tried, prepend=0) / 2
        at, share = np.searchsorted(tried, radii), np.random.default_rng(0).random(len(radii))
        low, high = np.r_[0, (tried - steps)[1:]], tried + np.r_[steps[1:], steps[-1]]
        return low[at] + share * (high - low)[at]

    def summed(self, weights: np.ndarray) -> Moment:
        """Return the distribution of a weighted sum over time."""
        return replace(self, fit=self.fit.summed(weights))
