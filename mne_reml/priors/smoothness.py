"""The smoothness prior of Mattout et al. (2006)."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ..core.focal.geometry import distances_within
from ..core.reml.components import LowRank
from .base import Context, Covariance, Prior

# In units of the width. With these, the factor matches the kernel to about 0.2%.
_NODE_SPACING = 0.8
_FACTOR_REACH = 2.7
_KERNEL_REACH = 5.0
_FEW_NEIGHBOURS = 200


class Smoothness(Prior):
    """Currents whose correlation is exp(−d² / 2·width²) at distance d.

    Parameters
    ----------
    width : float
        In metres.
    distance : {"euclidean", "geodesic"}
        Geodesic distance keeps the two banks of a sulcus apart. A Gaussian of it is not a
        covariance, so white currents are smoothed along the cortex instead, which gives
        the same correlation wherever the cortex is flat.
    name : str, optional
        The key of its weight.
    """

    def __init__(
        self, width: float = 0.008, distance: str = "euclidean", *, name: str | None = None
    ) -> None:
        if not 0 < width <= 0.1:
            raise ValueError(f"width is in metres and must be in (0, 0.1], got {width!r}.")
        if distance not in ("euclidean", "geodesic"):
            raise ValueError(f'distance must be "euclidean" or "geodesic", got {distance!r}.')
        self.width, self.distance, self.name = width, distance, name

    def covariance(self, context: Context) -> Covariance:
        """Return the kernel, as a sparse factor unless it is sparser itself."""
        if self.distance == "geodesic":
            return _factor(distances_within(context.graph, _FACTOR_REACH * self.width) / self.width)
        points = context.positions / self.width
        tree = KDTree(points)
        some = points[:: max(1, len(points) // 100)]
        if tree.query_ball_point(some, _KERNEL_REACH, return_length=True).mean() < _FEW_NEIGHBOURS:
            kernel = _distances(tree, tree, _KERNEL_REACH)
            kernel.data = np.exp(-0.5 * kernel.data**2)
            return kernel
        # A Gaussian is two narrower ones convolved, and a coarse grid does that integral.
        low, high = points.min(axis=0) - _FACTOR_REACH, points.max(axis=0) + _FACTOR_REACH
        axes = [
            np.arange(start, stop, _NODE_SPACING) for start, stop in zip(low, high, strict=True)
        ]
        nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
        nodes = nodes[np.isfinite(tree.query(nodes, distance_upper_bound=_FACTOR_REACH)[0])]
        return _factor(_distances(tree, KDTree(nodes), _FACTOR_REACH))


def _distances(first: KDTree, second: KDTree, limit: float) -> sparse.csr_array:
    return sparse.csr_array(first.sparse_distance_matrix(second, limit, output_type="coo_matrix"))


def _factor(distances: sparse.csr_array) -> LowRank:
    """Turn distances in widths into rows of unit norm."""
    distances.data = np.exp(-(distances.data**2))
    norms = np.sqrt(np.add.reduceat(distances.data**2, distances.indptr[:-1]))
    distances.data /= np.repeat(norms, np.diff(distances.indptr))
    return LowRank(distances)
