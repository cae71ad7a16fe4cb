"""A prior from outside knowledge of where the activity is."""

from typing import Any

import numpy as np

from ..adapters.space import AnyLabel
from .base import Context, Prior


class Location(Prior):
    """Independent currents in one region, or with variances that follow a map.

    Parameters
    ----------
    where : mne.Label, mne.BiHemiLabel, array, source estimate, or list of labels
        An array is a mask or non-negative map of shape (n_locations,). A source estimate
        gives its RMS amplitude, matched by vertex number. The labels of a list are joined
        under one weight.
    name : str, optional
        The key of its weight. By default, a label's own name.
    """

    def __init__(self, where: Any, *, name: str | None = None) -> None:
        self.where = where
        self.name = name or (where.name if isinstance(where, AnyLabel) else None)

    def covariance(self, context: Context) -> np.ndarray:
        """Return the variances, shape (n_locations,)."""
        where = self.where
        if isinstance(where, list | tuple) and where and isinstance(where[0], AnyLabel):
            return np.max([context.space.as_map(label) for label in where], axis=0)
        return context.space.as_map(where)
