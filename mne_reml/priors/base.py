"""What a prior is, and what it may look at."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import mne
import numpy as np
from scipy import sparse

from ..adapters.forward import Anatomy
from ..adapters.space import Space
from ..core.reml.components import LowRank
from ..core.reml.leadfield import LeadField

type Covariance = np.ndarray | sparse.sparray | LowRank


@dataclass(frozen=True, eq=False)
class Context:
    """What a prior is built from. Locations follow ``fwd["src"]``.

    Attributes
    ----------
    fwd : mne.Forward
        The forward model as given. Do not modify it.
    space : Space
        Its ``as_map(label)`` turns a label, mask or source estimate into values
        of shape (n_locations,).
    samples : ndarray, shape (n_modes, N), or None
        The data, whitened in space and time, for a prior that sets ``uses_data``.
    """

    fwd: mne.Forward
    space: Space
    lead: LeadField
    anatomy: Anatomy
    samples: np.ndarray | None = None

    @property
    def positions(self) -> np.ndarray:
        """The locations in the MRI frame, in metres, shape (n_locations, 3)."""
        assert self.space.positions is not None
        return self.space.positions.copy()

    @property
    def graph(self) -> sparse.csr_array:
        """Edge lengths (m) between neighbours, shape (n_locations, n_locations)."""
        return self.anatomy.graph.copy()

    def field_power(self, sensor_map: np.ndarray | None = None) -> np.ndarray:
        """Return each location's whitened field power, over its allowed orientations.

        Parameters
        ----------
        sensor_map : ndarray, shape (n_modes, k), optional
            Applied to the fields first, for example to project them on a subspace.

        Returns
        -------
        ndarray, shape (n_locations,)
            The squared norm of the field, without depth weighting.
        """
        gain = self.lead.gain
        if sensor_map is not None:
            gain = (gain.reshape(-1, gain.shape[2]) @ sensor_map).reshape(len(gain), 3, -1)
        normal = (self.lead.normals[:, None] @ gain)[:, 0]
        loose = self.lead.loose
        total, along = np.einsum("pdm,pdm->p", gain, gain), np.einsum("pm,pm->p", normal, normal)
        return loose * total + (1 - loose) * along


class Prior(ABC):
    """A distributed prior: one or more covariances between locations, each given a weight.

    Subclass it and write :meth:`covariance`. Orientation and depth weighting are added
    for you.

    Attributes
    ----------
    name : str
        The key of its weight in ``stc.fit.weights``. The lower-case class name by default.
    uses_data : bool
        Set it to read ``context.samples``. The prior is then rebuilt for each recording,
        and cross-fitted before it enters any evidence.
    """

    uses_data = False
    _name: str | None = None

    @property
    def name(self) -> str:
        """The key of this prior's weight."""
        return self._name or type(self).__name__.lower()

    @name.setter
    def name(self, value: str | None) -> None:
        self._name = value

    @abstractmethod
    def covariance(self, context: Context) -> Covariance | dict[str, Covariance]:
        """Return the prior covariance, up to a scale.

        Parameters
        ----------
        context : Context
            The locations, and the data if ``uses_data`` is set.

        Returns
        -------
        array, sparse array, LowRank or dict
            Variances (n_locations,), a matrix (n_locations, n_locations) or a factor. A dict
            of these gives each entry its own weight; an empty one suits a prior that only
            has a :meth:`support`.
        """

    def support(self, context: Context) -> np.ndarray | None:
        """Return a mask (n_locations,) to confine every distributed prior to, or None."""
        return None

    def __repr__(self) -> str:
        """Show the class and the name."""
        return f"<{type(self).__name__} {self.name!r}>"
