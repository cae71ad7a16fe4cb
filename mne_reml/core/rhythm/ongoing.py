"""Ongoing activity: overlapping lobes of independent sources, and the fields that stand out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ..focal.geometry import spread_out
from ..noise.spatial import triangular_whitener
from ..reml.leadfield import LeadField, independent_covariance
from .factors import fit_factors, fit_levels
from .scatter import Scatter

_N_LOBES = 96  # about 25 mm apart, which is as fine as a covariance resolves
_OVERLAP = 4  # the lobes that a location belongs to
UNEVEN = 1.0  # the prior SD of a lobe's log power about the brain's, and of a location's in it
_N_TURNS = 4  # between the background and what stands out of it


@dataclass(frozen=True, eq=False)
class Lobes:
    """Source priors that sum to one over the whole brain.

    Attributes
    ----------
    variances : sparse array, shape (J, n_locations)
        The variance that each gives to the normal current at each location.
    components : ndarray, shape (J, m, m)
        Their covariances in the leading modes.
    axes : ndarray, shape (n_locations, 3, k)
        The currents of unit variance, with no weight for depth.
    """

    variances: sparse.csr_array
    components: np.ndarray
    axes: np.ndarray

    @classmethod
    def build(cls, lead: LeadField, expected: np.ndarray) -> Self:
        """Share out the variances (n_locations,) to expect."""
        points, size = lead.positions, lead.n_leading
        centres = points[spread_out(points, _N_LOBES)[0]]
        count = min(_OVERLAP, len(centres))
        gaps, nearest = KDTree(centres).query(points, np.arange(count + 1) + 1)
        # The share falls to zero where another lobe takes over, so the map has no seams.
        shares = np.maximum(1 - gaps[:, :-1] / np.maximum(gaps[:, -1:], 1e-9), 1e-3) ** 2
        shares *= (expected / shares.sum(axis=1))[:, None]
        places = nearest[:, :-1].ravel(), np.repeat(np.arange(len(points)), count)
        variances = sparse.csr_array((shares.ravel(), places), (len(centres), len(points)))
        # Depth weights undo an estimator's bias. They are no belief that deep cortex is louder.
        axes, gain = lead.axes / np.sqrt(lead.depth)[:, None, None], lead.gain[:, :, :size]
        components = np.array([independent_covariance(gain, axes, v) for v in variances.toarray()])
        seen = np.flatnonzero(np.trace(components, axis1=1, axis2=2) > 0)
        return cls(variances[seen], components[seen], axes)


@dataclass(frozen=True, eq=False)
class Outstanding:
    """A covariance as a background and a few fields that stand out of it.

    Attributes
    ----------
    whitener : ndarray, shape (m, m)
        Of the background and the noise.
    fields : ndarray, shape (M, m)
        Whitened, strongest first; their outer products sum to the excess covariance.
    precisions : ndarray, shape (M,)
        The inverse variance of each one's error along any axis.
    ongoing : ndarray, shape (m, m)
        The background without the noise.
    n_samples : float
        The number of samples whose error would be that of sampling and of the model together.
    """

    whitener: np.ndarray
    fields: np.ndarray
    precisions: np.ndarray
    ongoing: np.ndarray
    n_samples: float

    @classmethod
    def find(
        cls,
        components: np.ndarray,
        groups: np.ndarray,
        scatter: Scatter,
        most: int,
        margin: float = 1.0,
    ) -> Self:
        """Split a covariance, given components (J, m, m) in groups (J,).

        Group 0 is the lobes, negative ones are noise, and any other is of the brain. At ``most``
        so many fields stand out, by ``margin`` times what the background's error could make.
        """
        covariance, n_samples, is_brain = scatter.covariance, scatter.n_samples, groups >= 0
        size, rest, worth = len(covariance), covariance, min(n_samples, len(covariance) ** 2)
        most = min(most, size // 3)
        for turn in range(_N_TURNS):
            logs = fit_levels(components, groups, rest, worth)
            if turn > 1:  # by when the lobes will not take what stands out
                scaled = np.exp(logs)[:, None, None] * components
                logs += fit_factors(scaled, rest, worth, UNEVEN).logs
            lobes = np.tensordot(np.exp(logs[is_brain]), components[is_brain], 1)
            whitener = triangular_whitener(np.tensordot(np.exp(logs), components, 1))
            values, vectors = np.linalg.eigh(whitener @ covariance @ whitener.T)
            values, vectors = values[::-1], vectors[:, ::-1]
            if not turn:
                count = np.count_nonzero(values[:most] > 1)
            brain = vectors.T @ whitener @ lobes @ whitener.T @ vectors
            # The background is finer than the lobes, and more samples do not mend that. The fields
            # that do not stand out show how wrong it is where the brain outweighs the noise.
            shares = brain.diagonal()[count:]
            misfit = shares @ (values[count:] - 1) ** 2 / max(shares.sum() ** 2, 1)
            worth = 1 / max(misfit, 1 / n_samples)
            sampling = np.sqrt(size / n_samples)
            edge = (1 + max(np.sqrt(misfit * brain.trace()), sampling)) ** 2
            count = np.count_nonzero(values[:most] > 1 + margin * (edge - 1))
            fields = (vectors[:, :count] * np.sqrt(values[:count] - 1)).T
            excess = np.linalg.solve(whitener, fields.T)
            rest = covariance - excess @ excess.T
        # To first order, an eigenvector errs by the covariance's error over its eigenvalue's lead.
        precisions = (values[:count] - 1) / (values[:count] / n_samples + misfit)
        return cls(whitener, fields, precisions, lobes, worth)

    def excess(self) -> np.ndarray:
        """Return the covariance (m, m) of the fields that stand out, in the sensor modes."""
        fields = np.linalg.solve(self.whitener, self.fields.T)
        return fields @ fields.T
