"""The posterior of one source's net moment along a direction, given that the source exists."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .background import Rows, Times
from .joint import FitDistribution, Posterior
from .modal import ModalPosterior
from .parts import Parts
from .sources import Source


@dataclass(frozen=True, eq=False)
class Moment(FitDistribution):
    """One row: the moment of a source of a fit along a unit vector (3,), in A·m."""

    fit: Posterior | ModalPosterior
    source: Source
    direction: np.ndarray

    @property
    def n_times(self) -> int:
        """The number of time samples."""
        return self.fit.n_times

    def mean(self, rows: Rows = None, times: Times = slice(None)) -> np.ndarray:
        """Return the mean, shape (1, n_times)."""
        return self.direction[None] @ self.fit.moment(self.source)[:, times]

    def parts(self, rows: Rows, times: Times, unseen: bool) -> Parts:
        """Keep the draws that hold the source. Moving a patch does not change its moment."""
        patches, slots = self.fit.patches, self.source.parts
        assert patches is not None
        present, every = slots.any(axis=1), self.fit.drawn_amplitudes(times)
        weights = (patches.moments @ self.direction)[patches.members] * slots[:, :, None]
        return Parts(
            np.zeros((1, every.courses.shape[1])),
            None,
            replace(every, means=every.means[present], covariances=every.covariances[present]),
            sparse.csr_array(weights[present].reshape(1, -1)),
            self.fit.unseen.gain * unseen,
        )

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
