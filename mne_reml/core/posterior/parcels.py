"""Parcellations of a source space at several scales, which stand in for any label."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from ..focal.geometry import spread_out


def cut_parcels(
    counts: tuple[int, ...], positions: np.ndarray, graph: sparse.csr_array | None = None
) -> np.ndarray:
    """Cut locations (n, 3) into compact parcels; return each one's parcel, shape (n_scales, n).

    ``counts`` are their numbers at each scale, finest first. With a ``graph`` of the locations
    they follow the cortex, as an atlas's do.
    """
    seeds, owners = spread_out(positions, min(counts[0], max(1, len(positions) // 2)))[0], []
    for scale, count in enumerate(counts):
        count = min(count, max(1, len(seeds) >> scale))
        owner = seeds[KDTree(positions[seeds[:count]]).query(positions)[1]]
        if graph is not None:
            along = dijkstra(graph, True, seeds[:count], True, min_only=True)[2]
            owner = np.where(along < 0, owner, along)
        owners.append(np.unique(owner, return_inverse=True)[1])
    return np.array(owners)


@dataclass(frozen=True, eq=False)
class Parcels:
    """Means over parcels.

    Attributes
    ----------
    rows : list of sparse array, shape (n_rows, n_outputs)
        Signed means over the parcels of each scale, finest first.
    """

    rows: list[sparse.csr_array]

    @classmethod
    def of(cls, owners: np.ndarray, normals: np.ndarray | None) -> Self:
        """Average in parcels (n_scales, n); without normals (n, 3), the output is vectors."""
        rows = []
        for parcel in owners:
            weights = 1 / np.bincount(parcel)[parcel]
            if normals is not None:
                scatter = np.zeros((parcel.max() + 1, 3, 3))
                np.add.at(scatter, parcel, normals[:, :, None] * normals[:, None])
                main = np.linalg.eigh(scatter)[1][:, :, -1]
                weights *= np.copysign(1, np.sum(normals * main[parcel], axis=1))
            matrix = sparse.csr_array((weights, (parcel, np.arange(len(parcel)))))
            rows.append(matrix if normals is not None else sparse.kron(matrix, np.eye(3), "csr"))
        return cls([sparse.csr_array(matrix) for matrix in rows])

    def locate(self, rows: sparse.csr_array, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's scale, as a fractional index, and the peak of such rows in a mean.

        Scale zero is that of single outputs, of which ``mean`` (n_outputs, n_times) holds all.
        """
        total = np.maximum(abs(rows).sum(axis=1), 1e-150)
        size = total**2 / np.maximum(rows.power(2).sum(axis=1), 1e-300)
        sizes = np.log([1.0, *(matrix.shape[1] / matrix.shape[0] for matrix in self.rows)])
        scales = np.interp(np.log(size), sizes, np.arange(len(sizes)))
        peaks = np.log([peak(each) for each in (mean, *(matrix @ mean for matrix in self.rows))])
        return scales, total * np.exp(np.interp(scales, np.arange(len(peaks)), peaks))


def peak(values: np.ndarray) -> float:
    """Return the largest magnitude, which is never quite zero."""
    return float(max(values.max(), -values.min(), 1e-300))
