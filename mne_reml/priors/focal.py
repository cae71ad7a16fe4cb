"""The focal prior."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.focal.problem import FocalSettings
from .base import Context, Prior


class Focal(Prior):
    """An unknown number of patches of unknown place, extent and variance, integrated over.

    Parameters
    ----------
    prefer : label, map, source estimate, Prior, or list of these, optional
        Hints that raise the prior probability of places. How far each is trusted is learned
        and reported in ``stc.fit.hint_trust``; a wrong one costs at most a few nats in all.
    extents : sequence of float
        The patch radii in metres, along the cortex or through a volume.
    max_sources : int
        The most patches at once, up to 30.
    n_chains : int
        Independent Markov chains. ``stc.fit.converged`` says whether they agree.
    n_draws : int
        Configurations kept over all chains. The time grows in proportion.
    """

    def __init__(
        self,
        prefer: Any = None,
        *,
        extents: Sequence[float] = (0.004, 0.008, 0.014),
        max_sources: int = 10,
        n_chains: int = 4,
        n_draws: int = 1024,
    ) -> None:
        radii = np.unique(np.asarray(extents, float))
        if not len(radii) or not ((radii >= 0) & (radii <= 0.05)).all():
            raise ValueError(f"extents are radii in metres, from 0 to 0.05; got {extents!r}.")
        if not 1 <= max_sources <= 30:
            raise ValueError(f"max_sources must be from 1 to 30, got {max_sources!r}.")
        if not 2 <= n_chains <= n_draws <= 1_000_000:
            raise ValueError(
                f"Need 2 <= n_chains <= n_draws <= 1,000,000, got {n_chains!r} and {n_draws!r}."
            )
        self.name = "focal"
        self.prefer, self.extents = prefer, tuple(radii.tolist())
        self.settings = FocalSettings(int(max_sources), int(n_chains), int(n_draws))

    def covariance(self, context: Context) -> np.ndarray:
        """Return the variances (n_locations,) that the patches' background is made from."""
        return np.ones(len(context.space))

    def __repr__(self) -> str:
        """Show the extents."""
        return f"<Focal, radii {', '.join(f'{1e3 * radius:g}' for radius in self.extents)} mm>"
