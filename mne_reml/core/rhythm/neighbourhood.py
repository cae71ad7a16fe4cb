"""Sum the power around each location."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

_BLOCK = 128  # nearby locations that are summed for at once


def pooled(values: np.ndarray, positions: np.ndarray, reach: float) -> np.ndarray:
    """Weigh values (..., n) at positions (n, 3) less with distance, and not beyond ``reach``."""
    tree, flat = KDTree(positions), np.ascontiguousarray(values.reshape(-1, len(positions)).T)
    sums = np.empty_like(flat)
    for start in range(0, len(positions), _BLOCK):
        block = tree.indices[start : start + _BLOCK]
        gaps = cdist(positions[block], positions)
        near = np.flatnonzero(gaps.min(axis=0) < reach)
        # A cusp, so that a ratio peaks at a source even where that outweighs all around it.
        weights = np.maximum(1 - gaps[:, near] / reach, 0) ** 2
        sums[block] = weights.astype(flat.dtype) @ flat[near]
    return sums.T.reshape(values.shape)
