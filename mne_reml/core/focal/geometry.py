"""Distances between source locations, without any array of all pairs."""

import heapq

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from ..._utils.compiled import compiled


def edge_graph(positions: np.ndarray, first: np.ndarray, second: np.ndarray) -> sparse.csr_array:
    """Return the symmetric graph of edges ``first``–``second``, weighted by length (m)."""
    pairs = (np.r_[first, second], np.r_[second, first])
    graph = sparse.csr_array((np.ones(len(pairs[0])), pairs), shape=(len(positions),) * 2)
    rows = np.repeat(np.arange(len(positions)), np.diff(graph.indptr))
    lengths = np.linalg.norm(positions[rows] - positions[graph.indices], axis=1)
    graph.data = np.maximum(lengths, 1e-9)  # a stored zero would read as no edge
    return graph


def mesh_graph(positions: np.ndarray, triangles: np.ndarray) -> sparse.csr_array:
    """Return the edge graph of a triangle mesh."""
    return edge_graph(positions, triangles.ravel(), np.roll(triangles, 1, axis=1).ravel())


def neighbour_graph(positions: np.ndarray, n_neighbours: int) -> sparse.csr_array:
    """Join each point to its nearest neighbours, and them to it."""
    count = min(n_neighbours + 1, len(positions))
    nearest = KDTree(positions).query(positions, list(range(1, count + 1)))[1][:, 1:]
    return edge_graph(positions, np.repeat(np.arange(len(positions)), count - 1), nearest.ravel())


def decimated_graph(
    mesh: sparse.csr_array, positions: np.ndarray, used: np.ndarray
) -> sparse.csr_array:
    """Join the ``used`` vertices of a mesh whose geodesic Voronoi cells touch."""
    owner = dijkstra(mesh, indices=used, min_only=True, return_predecessors=True)[2]
    edges = mesh.tocoo()
    first, second = owner[edges.row], owner[edges.col]
    border = (first < second) & (first >= 0)
    first, second = (np.searchsorted(used, end[border]) for end in (first, second))
    return edge_graph(positions[used], first, second)


def typical_spacing(graph: sparse.csr_array) -> float:
    """Return the median edge length (m), or zero without edges."""
    return float(np.median(graph.data)) if graph.nnz else 0.0


def distances_within(
    graph: sparse.csr_array, limit: float, origins: np.ndarray | None = None
) -> sparse.csr_array:
    """Return path lengths up to ``limit`` (m), shape (n_origins, n), with explicit zeros."""
    origins = np.arange(graph.shape[0]) if origins is None else origins
    parts = _bounded_dijkstra(
        graph.indptr.astype(np.int64),
        graph.indices.astype(np.int64),
        graph.data,
        np.asarray(origins, np.int64),
        limit,
    )
    return sparse.csr_array(parts, shape=(len(origins), graph.shape[0]))


@compiled()
def _bounded_dijkstra(
    indptr: np.ndarray, indices: np.ndarray, lengths: np.ndarray, origins: np.ndarray, limit: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # SciPy's version fills a dense row for each origin, which is quadratic.
    best = np.full(len(indptr) - 1, np.inf)
    starts = np.zeros(len(origins) + 1, np.int64)
    reached, distances = [], []
    for row, origin in enumerate(origins):
        best[origin] = 0.0
        heap = [(0.0, origin)]
        while heap:
            distance, node = heapq.heappop(heap)
            if distance > best[node]:
                continue
            reached.append(node)
            distances.append(distance)
            for edge in range(indptr[node], indptr[node + 1]):
                further = distance + lengths[edge]
                if further <= limit and further < best[indices[edge]]:
                    best[indices[edge]] = further
                    heapq.heappush(heap, (further, indices[edge]))
        starts[row + 1] = len(reached)
        for at in range(starts[row], len(reached)):
            best[reached[at]] = np.inf
    return np.array(distances), np.array(reached), starts


def spread_out(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose ``count`` points far from each other.

    Returns their indices, and for every point the rank of the nearest chosen one.
    """
    if count >= len(points):
        return np.arange(len(points)), np.arange(len(points))
    tree, chosen = KDTree(points), np.zeros(count, int)
    gaps = np.linalg.norm(points - points[0], axis=1)
    for rank in range(1, count):
        chosen[rank] = new = gaps.argmax()
        near = np.array(tree.query_ball_point(points[new], gaps[new], return_sorted=False))
        gaps[near] = np.minimum(gaps[near], np.linalg.norm(points[near] - points[new], axis=1))
    return chosen, KDTree(points[chosen]).query(points)[1]


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors (..., 3) to length one; a zero vector becomes +z."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.where(lengths > 1e-9, vectors / np.maximum(lengths, 1e-9), [0.0, 0.0, 1.0])


def tangents(normals: np.ndarray) -> np.ndarray:
    """Return two unit vectors across each normal (n, 3), shape (n, 2, 3)."""
    first = unit(np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)]))
    return np.stack([first, np.cross(normals, first)], axis=1)
