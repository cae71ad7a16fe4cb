"""The candidates of the focal prior: a patch of each extent at each location."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ..reml.leadfield import LeadField
from .geometry import distances_within, neighbour_graph, spread_out, tangents, typical_spacing, unit

_SEARCH_LOCATIONS = 1500  # about 1 cm apart on a cortex
_SHIFT_NEIGHBOURS = 18
_N_TIGHTENINGS = 4


@dataclass(frozen=True, eq=False)
class Dictionary:
    """Candidate ``c`` is the patch of extent ``c % n_extents`` around location ``c // n_extents``.

    Attributes
    ----------
    extents : ndarray, shape (n_extents,)
        Radii in metres.
    profiles : sparse array, shape (n_candidates, n_locations)
        The share of a patch's current at each location.
    centres : ndarray of int, shape (n_candidates,)
        The location nearest to its centre of mass, which a fold can take far from its seed.
    tree : KDTree
        Of those centres of mass.
    net_normals : ndarray, shape (n_candidates, 3)
        The net moment of a patch's unit normal current; shorter than one in a fold.
    slack : ndarray, shape (n_candidates, 0 or 2, 3)
        Directions across the patch in which current may also flow, scaled by ``loose``.
    tightenings : ndarray, shape (n_candidates, n_tightenings)
        Equally likely factors on the slack.
    fields : ndarray of float32, shape (n_candidates, 1 or 3, n_modes)
        The field of the normal current, then those of the slack.
    priors : ndarray, shape (1 + n_hints, n_candidates)
        Probabilities of the candidates: without a hint, then under each hint.
    neighbours : sparse array, shape (n_locations, n_locations)
        Where a patch may step to.
    searched, nearest_searched : ndarray of int
        The candidates that a scan tries, and for each location the rank of the nearest.
    """

    extents: np.ndarray
    profiles: sparse.csr_array
    centres: np.ndarray
    tree: KDTree
    net_normals: np.ndarray
    slack: np.ndarray
    tightenings: np.ndarray
    fields: np.ndarray
    priors: np.ndarray
    neighbours: sparse.csr_array
    searched: np.ndarray
    nearest_searched: np.ndarray

    @classmethod
    def build(
        cls,
        lead: LeadField,
        graph: sparse.csr_array,
        extents: Sequence[float],
        hints: Sequence[np.ndarray] = (),
    ) -> Self:
        """Make patches along a graph of the locations; hints are maps (n_locations,)."""
        radii = np.sort(np.asarray(extents, float))
        profiles = _profiles(graph, radii)
        centroids, net_normals = profiles @ lead.positions, profiles @ lead.normals
        gain = lead.gain[:, :, : lead.n_leading].astype(np.float32)
        single = profiles.astype(np.float32)
        fields = (single @ (lead.normals[:, None].astype(np.float32) @ gain)[:, 0])[:, None]
        slack = np.zeros((len(fields), 0, 3))
        looseness = np.sqrt(np.repeat(lead.loose, len(radii)))
        # How well the normals are known differs between heads, so the slack ranges from free
        # to well below ``loose``.
        n_tightenings = _N_TIGHTENINGS if (looseness % 1).any() else 1
        tightenings = np.where(looseness > 0, looseness, 1)[:, None] ** (
            np.arange(n_tightenings) - 1.0
        )
        if lead.loose.any():
            slack = tangents(unit(net_normals)) * looseness[:, None, None]
            pooled = (single @ gain.reshape(len(gain), -1)).reshape(len(fields), 3, -1)
            fields = np.concatenate([fields, slack.astype(np.float32) @ pooled], axis=1)
        # Weak currents are commoner than strong ones, so a source of given visibility
        # more likely lies where little current makes it.
        visibility = np.sqrt(np.einsum("cdm,cdm->c", fields, fields, dtype=float))
        visibility = visibility.reshape(-1, len(radii))
        visibility[visibility < 1e-6 * visibility.max()] = 0.0
        plain = visibility / visibility.sum(axis=0)
        priors = np.array([plain, *(plain * hint[:, None] for hint in hints)])
        priors = priors.reshape(len(priors), -1)
        if not priors.any(axis=1).all():
            raise ValueError("The sensors see none of the locations that a hint prefers.")
        locations, nearest = spread_out(lead.positions, _SEARCH_LOCATIONS)
        return cls(
            radii,
            profiles,
            KDTree(lead.positions).query(centroids)[1],
            KDTree(centroids),
            net_normals,
            slack,
            tightenings,
            fields,
            priors / priors.sum(axis=1, keepdims=True),
            neighbour_graph(lead.positions, _SHIFT_NEIGHBOURS),
            locations * len(radii) + (len(radii) - 1) // 2,
            nearest,
        )

    def moments(self, candidates: np.ndarray) -> np.ndarray:
        """Return the net dipole moment of each field's current, shape (len(candidates), d, 3)."""
        return np.concatenate([self.net_normals[candidates, None], self.slack[candidates]], axis=1)

    def displacements(self, candidate: int, scales: np.ndarray, lead: LeadField) -> np.ndarray:
        """Return a factor (k, n_modes) of how a patch's field changes when it moves by a metre.

        ``scales`` (d,) are the SDs of its currents. It moves towards any of its neighbours.
        """
        centre, size = self.centres[candidate], self.fields.shape[2]
        near = self.neighbours.indices[slice(*self.neighbours.indptr[centre : centre + 2])]
        moments = scales[:, None] * self.moments(np.array([candidate]))[0]
        steps = np.linalg.norm(lead.positions[near] - lead.positions[centre], axis=1)
        slopes = moments @ (lead.gain[near, :, :size] - lead.gain[centre, :, :size])
        slopes /= np.maximum(steps, 1e-3)[:, None, None] * np.sqrt(max(len(near), 1))
        return slopes.reshape(-1, size)

    def loadings(self, candidates: np.ndarray, lead: LeadField) -> sparse.csc_array:
        """Return the output of each field's current, shape (n_outputs, len(candidates) * d)."""
        spread = self.profiles[candidates].tocoo()
        directions = np.concatenate(
            [lead.normals[spread.col, None], self.slack[candidates[spread.row]]], axis=1
        )
        values = spread.data[:, None, None] * (lead.readout[spread.col] @ directions.swapaxes(1, 2))
        _, n_components, n_fields = values.shape
        rows, columns = np.broadcast_arrays(
            spread.col[:, None, None] * n_components + np.arange(n_components)[:, None],
            spread.row[:, None, None] * n_fields + np.arange(n_fields),
        )
        shape = (len(lead.gain) * n_components, len(candidates) * n_fields)
        return sparse.csc_array((values.ravel(), (rows.ravel(), columns.ravel())), shape=shape)


def _profiles(graph: sparse.csr_array, radii: np.ndarray) -> sparse.csr_array:
    """Weigh each location by roughly how much of its cell lies within the radius."""
    # The cap keeps a patch local among a few scattered dipoles.
    cell = min(max(typical_spacing(graph), 1e-6), 0.015)
    distances = distances_within(graph, radii.max() + cell / 2).tocoo()
    shares = np.clip(0.5 + (radii[:, None] - distances.data) / cell, 0, 1)
    shares[:, distances.data == 0] = 1.0
    shares[radii == 0] = distances.data == 0
    extent, pair = np.nonzero(shares)
    rows = distances.row[pair].astype(np.int64) * len(radii) + extent
    values = shares[extent, pair]
    values /= np.bincount(rows, values)[rows]
    shape = (graph.shape[0] * len(radii), graph.shape[0])
    return sparse.csr_array((values, (rows, distances.col[pair])), shape=shape)
