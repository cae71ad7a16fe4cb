"""Group drawn patches into sources, and say where each source lies."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ..focal.geometry import unit
from .mixture import PatchMixture

_SAME_PLACE = 0.012  # m; patches this near a source's mode are parts of it
_NEARBY = 0.02  # m; further away, a patch must explain the same data to be the same source
_SAME_SIGNAL = 0.6  # cosine
# A strong source that lies between coarse locations takes several patches with one time course.
_STEPS_BETWEEN_PARTS = 2.5
_SAME_TIMING = 0.8  # squared cosine
_PROBABILITY_ERROR = 0.15  # a larger standard error between chains could change the verdict
_LEAST_PROBABILITY = 0.05
_FAINT_SNR = 8.0  # about where a source becomes sure


@dataclass(frozen=True)
class Source:
    """One source as the draws describe it.

    Attributes
    ----------
    probability : float
        That it exists.
    parts : ndarray of bool, shape (n_draws, k)
        The slots of each draw that belong to it.
    centres, mass : ndarray, shape (n_centres,)
        The locations of its centre, and their probabilities given that it exists.
    snr : float
        The norm of its signal over all samples, in standard deviations of the noise.
    extent : float
        Its mean radius in metres.
    """

    probability: float
    parts: np.ndarray
    centres: np.ndarray
    mass: np.ndarray
    snr: float
    extent: float

    @property
    def support(self) -> float:
        """Its probability; among sure sources, which draws cannot rank, up to 2 by the SNR."""
        strength = np.clip(np.log(max(self.snr, 1e-9) / _FAINT_SNR) / np.log(_FAINT_SNR), 0, 1)
        return self.probability + self.probability**20 * float(strength)

    def least_z(self, positions: np.ndarray, blur: float) -> np.ndarray:
        """Rank all locations by density; return the z at which each enters the region.

        A region of level c holds the locations with z ≤ Φ⁻¹((1 + c) / 2). With a ``blur`` (m),
        every location has a finite z, so a region can grow beyond the draws.
        """
        density = np.zeros(len(positions))
        density[self.centres] = self.mass
        if blur:
            density = self.mass @ np.exp(-cdist(positions[self.centres], positions) / blur)
        order = np.argsort(density, kind="stable")
        ordered = density[order] / density.sum()
        z = np.empty(len(positions))
        # Counting half of a location's own mass makes the level right on average on a
        # coarse grid. Without blur, a region holds at least its level.
        z[order] = -special.ndtri((np.cumsum(ordered) - ordered * (0.5 if blur else 0.0)) / 2)
        z[order[-1]] = 0.0
        return z


def group_patches(
    patches: PatchMixture, positions: np.ndarray, spacing: float, amplitudes: np.ndarray
) -> list[Source]:
    """Peel sources off the draws, densest first; return them strongest first.

    ``spacing`` (m) is that of the locations. ``amplitudes`` (n_draws, k * d, K) are each
    draw's, in the temporal modes.
    """
    members, n_fields = patches.members, patches.fields.shape[1]
    n_draws, n_slots = members.shape
    draw, slot = np.nonzero(members >= 0)
    member = members[draw, slot]
    amplitudes = amplitudes.reshape(n_draws, n_slots, n_fields, -1)
    explained = patches.fields[member].swapaxes(1, 2) @ amplitudes[draw, slot]
    timing = (explained.swapaxes(1, 2) @ explained).reshape(len(draw), -1)
    timing /= np.maximum(np.linalg.norm(timing, axis=1, keepdims=True), 1e-300)
    explained = explained.reshape(len(draw), -1)
    strength = np.maximum(np.linalg.norm(explained, axis=1), 1e-12)
    locations, at = np.unique(patches.centres[member], return_inverse=True)
    tree = KDTree(positions[locations])
    close = tree.sparse_distance_matrix(tree, _SAME_PLACE, output_type="coo_matrix").tocsr()
    close.data = np.exp(-2 * (close.data / _SAME_PLACE) ** 2)
    free = np.ones(len(draw), bool)
    sources: list[Source] = []
    while free.sum() >= _LEAST_PROBABILITY * n_draws and len(sources) < 4 * n_slots:
        counts = np.bincount(at[free], minlength=len(locations))
        seed = positions[locations[np.argmax((close @ counts) * (counts > 0))]]
        distance = np.linalg.norm(positions[locations] - seed, axis=1)[at]
        chosen = free & (distance <= _SAME_PLACE)
        usual = strength[chosen] @ timing[chosen]
        in_step = timing @ usual > _SAME_TIMING * np.linalg.norm(usual)
        chosen |= free & in_step & (distance <= _STEPS_BETWEEN_PARTS * spacing)
        typical = explained[chosen].sum(axis=0)
        alike = explained @ typical > _SAME_SIGNAL * strength * np.linalg.norm(typical)
        # Each draw with nothing at the mode offers its nearest likely patch.
        offered = np.flatnonzero(free & (alike | (distance <= _NEARBY)))
        offered = offered[np.argsort(distance[offered], kind="stable")]
        chosen[offered[np.unique(draw[offered], return_index=True)[1]]] = True
        free &= ~chosen
        total = np.bincount(draw[chosen], strength[chosen], n_draws)
        n_present = np.count_nonzero(total)
        if n_present < _LEAST_PROBABILITY * n_draws:
            continue
        weight = strength[chosen] / total[draw[chosen]] / n_present
        mass = np.bincount(at[chosen], weight, len(locations))
        parts = np.zeros(members.shape, bool)
        parts[draw[chosen], slot[chosen]] = True
        snr = float(np.linalg.norm(explained[chosen].sum(axis=0))) / n_draws
        extent = float(weight @ patches.extents[member[chosen]])
        held = mass > 0
        sources.append(
            Source(float(n_present / n_draws), parts, locations[held], mass[held], snr, extent)
        )
    return sorted(sources, key=lambda source: -source.snr)


def chains_agree(
    sources: list[Source], patches: PatchMixture, positions: np.ndarray, n_chains: int
) -> bool:
    """Tell whether every chain finds each source about as often, and in the same place."""
    for source in sources:
        counts = source.parts.sum(axis=1).reshape(n_chains, -1)
        present = (counts > 0).mean(axis=1)
        if present.std(ddof=1) > _PROBABILITY_ERROR * np.sqrt(n_chains):
            return False
        if present.min() < 0.5:
            continue
        points = positions[patches.centres[patches.members[source.parts]]]
        chains = np.split(points, np.cumsum(counts.sum(axis=1))[:-1])
        between = np.var([chain.mean(axis=0) for chain in chains], axis=0).sum()
        within = np.mean([chain.var(axis=0).sum() for chain in chains])
        if between > max(0.5 * within, 0.002**2):  # R̂ above 1.2, and by more than 2 mm
            return False
    return True


def main_direction(moment: np.ndarray) -> np.ndarray:
    """Return the unit vector (3,) along which a moment (3, n_times) has most of its energy."""
    return unit(np.linalg.eigh(moment @ moment.T)[1][:, -1])


def net_moment(source: Source, patches: PatchMixture, amplitudes: np.ndarray) -> np.ndarray:
    """Return a source's mean dipole moment (3, K) given that it exists.

    ``amplitudes`` (n_draws, k * d, K) are each draw's.
    """
    amplitudes = amplitudes.reshape(*source.parts.shape, -1, amplitudes.shape[2])
    moments = patches.moments[patches.members[source.parts]]
    total = np.tensordot(moments, amplitudes[source.parts], ([0, 1], [0, 1]))
    return total / np.count_nonzero(source.parts.any(axis=1))
