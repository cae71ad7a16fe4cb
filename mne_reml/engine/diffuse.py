"""The part of the background whose fields are shaped like the noise.

A prior's fields differ in whitened strength by orders of magnitude, and those of a real response
hardly do: it comes from much the same cortex as the noise, through the true head. So beside every
prior stands a version of it with its fields evened out (a g-prior; Zellner 1986).
"""

from collections.abc import Sequence

import numpy as np

from ..core.focal.field_error import Channels
from ..core.reml.components import ComponentStack
from ..core.reml.leadfield import SourceComponent
from .timing import normalised

# Fields are evened out down to this factor below their mean variance. Fainter ones would need
# currents far larger than any others.
_RANGE = 300.0


class Diffuse:
    """The diffuse prior made from some priors, for noise whitened by rows (n, n_modes).

    Attributes
    ----------
    whitener : ndarray, shape (n, n_modes)
        Those rows, turned so that the prior's sensor covariance is diagonal.
    variances : ndarray, shape (n,)
        That diagonal.
    """

    def __init__(self, sources: Sequence[SourceComponent], whitener: np.ndarray) -> None:
        shapes, traces = zip(*(normalised(q.sensor, whitener) for q in sources), strict=True)
        total = ComponentStack(shapes, len(whitener)).combine(np.ones(len(shapes)))
        values, vectors = np.linalg.eigh(total)
        self._terms = list(zip(sources, traces, strict=True))
        self._spectrum = np.where(values > 1e-12 * values[-1], values, 0)[::-1]
        self.whitener = vectors.T[::-1] @ whitener
        self.variances = self._spectrum / (self._spectrum + self._spectrum.mean() / _RANGE)

    def currents(self, channels: Channels | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the currents (n_outputs, n) behind each whitened field at its SD, and their field.

        The roughest fields need the largest currents, and are what a misplaced electrode makes of
        any response. So given ``channels``, the usual field error takes its share of each.
        """
        size, spectrum = len(self.whitener), self._spectrum
        leading, total = self.whitener[:, :size], np.diag(np.where(spectrum > 0, spectrum, 1))
        if channels is not None:
            errors = channels.error_components(
                np.linalg.inv(leading) * spectrum**0.5, self.whitener
            )
            total += sum(error * weight for parts in errors.values() for error, weight in parts)
        solved = np.linalg.inv(total) * np.sqrt(self.variances)
        mixing = leading.T @ solved
        currents = np.sum([q.cross(size) @ (mixing / trace) for q, trace in self._terms], axis=0)
        return currents, spectrum[:, None] * solved
