"""Errors of the forward model that leave no trace in the data.

A shifted head moves every source, and a wrong skull scales it, and both fit as well as the truth.
So they do not enter the likelihood. They are added to each draw afterwards.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse, special

from ..focal.dictionary import Dictionary
from ..focal.geometry import unit
from ..reml.leadfield import LeadField
from .mixture import PatchMixture

# The usual angle, in radians, between a dipole that was fitted and the normal of its true patch.
_ANGLE = 0.25
# The cortex folds more finely than the locations show, so the currents that they would report of
# a true patch differ from a candidate's by this share.
_SHAPE_ERROR = 0.15
_MOST_NEAR = 400  # candidates that a patch may move to


@dataclass(frozen=True, eq=False)
class Moved:
    """Where the drawn patches would be in the true head, with the same dipole moments.

    Attributes
    ----------
    members : ndarray of int, shape (n_draws, k)
        The new patch in each slot; arbitrary in empty ones.
    factors : ndarray, shape (n_draws, k)
        On its outputs; zero in empty slots.
    loadings : sparse array, shape (n_outputs, n_unique * 3)
        The output of each when its moment is 1 A·m along x, y or z.
    extents : ndarray, shape (n_unique,)
        Its radius in metres.
    """

    members: np.ndarray
    factors: np.ndarray
    loadings: sparse.csc_array
    extents: np.ndarray

    @classmethod
    def draw(
        cls,
        patches: PatchMixture,
        candidates: np.ndarray,
        amplitudes: np.ndarray,
        dictionary: Dictionary,
        lead: LeadField,
        shift: float,
        angle: float,
        seed: int,
    ) -> Self:
        """Move patches by ``shift`` (m, root mean square), to cortex that suits their direction.

        ``candidates`` (n_unique,) are the patches' own in the dictionary, and ``amplitudes``
        (n_draws, k * d, K) are each draw's. The true normals differ by ``angle`` (radians).
        """
        used = patches.members >= 0
        members, tree = patches.members[used], dictionary.tree
        # A true patch also lies anywhere in its location's cell.
        spread = np.sqrt(shift**2 / 3 + lead.spacing**2 / 12)
        origins = tree.data[candidates]
        count = np.median(tree.query_ball_point(origins, 3 * spread, return_length=True))
        gaps, near = tree.query(origins, np.arange(int(np.clip(count, 1, _MOST_NEAR))) + 1)
        n_extents = len(dictionary.extents)
        log_odds = np.log(dictionary.priors[0, near] + 1e-300) - (gaps / spread) ** 2 / 2
        # A wrong depth passes for another extent, so each step in that costs only a nat.
        log_odds -= np.abs(near % n_extents - candidates[:, None] % n_extents)
        moments = (
            patches.moments[members].swapaxes(1, 2)
            @ amplitudes.reshape(*used.shape, patches.moments.shape[1], -1)[used]
        )
        axes = moments @ moments.swapaxes(1, 2)
        axes /= np.maximum(np.trace(axes, axis1=1, axis2=2), 1e-300)[:, None, None]
        normals = unit(dictionary.net_normals[near])[members]
        across = np.maximum(1 - np.sum(normals @ axes * normals, axis=2), 0)
        across *= (lead.loose < 1)[near // n_extents][members]
        # The angular central Gaussian density, whose tails are heavy.
        log_odds = log_odds[members] - 1.5 * np.log1p(
            across * (min(np.hypot(_ANGLE, angle), 1) ** -2 - 1)
        )
        rng = np.random.default_rng(seed)
        chosen = np.argmax(log_odds + rng.gumbel(size=log_odds.shape), axis=1)
        factors = used * rng.lognormal(0, _SHAPE_ERROR, used.shape)
        targets, at = np.unique(near[members, chosen], return_inverse=True)
        slots = np.zeros(used.shape, int)
        slots[used] = at
        currents = np.linalg.pinv(dictionary.moments(targets).swapaxes(1, 2))
        loadings = dictionary.loadings(targets, lead) @ block_diagonal(currents)
        extents = dictionary.extents[targets % n_extents]
        return cls(slots, factors, sparse.csc_array(loadings), extents)


@dataclass(frozen=True, eq=False)
class Unseen:
    """The errors that calibrated intervals and draws allow for.

    Attributes
    ----------
    gain : float
        The SD of the logarithm of a factor on all currents.
    shift : float
        The root mean square displacement of a source, in metres.
    moved : callable or None
        Gives the patches so displaced.
    """

    gain: float = 0.0
    shift: float = 0.0
    moved: Callable[[], Moved] | None = None

    @property
    def blur(self) -> float:
        """The length in metres over which a displacement's density falls by a factor of e."""
        # Patches can name only locations, so a millimetre remains in a perfect head.
        return float(np.hypot(self.shift / 3, 0.001))


def block_diagonal(blocks: np.ndarray) -> sparse.csr_array:
    """Join blocks (n, a, b) into a matrix (n * a, n * b)."""
    steps = np.arange(len(blocks) + 1)
    return sparse.bsr_array((blocks, steps[:-1], steps)).tocsr()


def even_normals(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return evenly spaced quantiles of a standard Gaussian, in a random order."""
    return rng.permutation(special.ndtri((np.arange(count) + 0.5) / count))
