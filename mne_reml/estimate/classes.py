"""MNE's estimate classes, each with uncertainty."""

import copy
from typing import Any, Self, cast

import mne
import numpy as np
from scipy import sparse, special

from .._io.targets import PathLike
from .._utils.logs import log_level
from ..adapters.space import Space
from ..core.posterior.levels import z_of
from .base import UncertainEstimate
from .carrying import accept_as_operand
from .fit import Fit
from .uncertainty import Uncertainty


class _InLabel(UncertainEstimate):
    def in_label(self, label: Any, *args: Any, **kwargs: Any) -> Self:
        """Restrict the estimate and its uncertainty to a label; the arguments are MNE's."""
        return self._restricted(super().in_label(label, *args, **kwargs))  # type: ignore[misc]


class _Vector(UncertainEstimate):
    def covariance_blocks(self) -> np.ndarray:
        """Return the model's posterior covariance of x, y and z at each location and time.

        Returns
        -------
        ndarray, shape (n_locations, n_times, 3, 3)
            In (A·m)² and the head frame.
        """
        uncertainty, space = self._required_state()
        variance, pairs = self.variance, ((0, 1), (0, 2), (1, 2))
        # The variance of x + y gives the covariance of x and y.
        sums = np.array([np.eye(3)[i] + np.eye(3)[j] for i, j in pairs])
        rows = sparse.kron(sparse.eye_array(len(space)), sparse.csr_array(sums))
        of_sums = uncertainty.mapped(rows).variance().reshape(variance.shape)
        blocks = variance.swapaxes(1, 2)[:, :, :, None] * np.eye(3)
        for k, (i, j) in enumerate(pairs):
            cross = (of_sums[:, k] - variance[:, i] - variance[:, j]) / 2
            blocks[:, :, i, j] = blocks[:, :, j, i] = cross
        return blocks

    def credible_ellipsoids(
        self, level: float = 0.95, *, calibrated: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return an ellipsoid about each mean current that holds it with probability ``level``.

        Its shape is that of the covariance block, and its size the Gaussian one. Calibration
        stretches each axis as it does that component's interval.

        Parameters
        ----------
        level : float
            Between 0 and 1.
        calibrated : bool
            If False, use the model's own covariance.

        Returns
        -------
        radii : ndarray, shape (n_locations, n_times, 3)
            The semi-axes in A·m, shortest first.
        axes : ndarray, shape (n_locations, n_times, 3, 3)
            Their directions, as columns, in the head frame.
        """
        z, blocks = z_of(level), self.covariance_blocks()
        if calibrated:
            lower, upper = (bound.data for bound in self.credible_interval(level))
            reach, sd = np.maximum(upper - self.data, self.data - lower), np.sqrt(self.variance)
            stretch = (reach / (z * np.where(sd > 0, sd, np.inf))).swapaxes(1, 2)
            blocks *= stretch[..., None] * stretch[..., None, :]
        variances, axes = np.linalg.eigh(blocks)
        return np.sqrt(special.chdtri(3, 1 - level) * np.maximum(variances, 0)), axes


class _OnCortex(_InLabel):
    def to_original_src(
        self,
        src_orig: mne.SourceSpaces,
        subject_orig: str | None = None,
        subjects_dir: PathLike | None = None,
        verbose: bool | str | int | None = None,
    ) -> Self:
        """Undo ``mne.morph_source_spaces``, uncertainty included; the arguments are MNE's."""
        # MNE only reorders the rows, and their numbers show how.
        numbers = np.arange(len(self.data), dtype=float)[:, None]
        marked = mne.SourceEstimate(numbers, self.vertices, 0, 1, self.subject)
        with log_level(verbose):
            moved = marked.to_original_src(src_orig, subject_orig, subjects_dir)
        order, cls = moved.data[:, 0].astype(int), cast(Any, type(self))
        result = cls(self.data[order], moved.vertices, self.tmin, self.tstep, moved.subject)
        result._fit = self._fit
        if (state := self._state()) is None:
            return result
        rows = sparse.eye_array(len(order), format="csr")[order]
        normals = np.vstack([s["nn"][v] for s, v in zip(src_orig, moved.vertices, strict=True)])
        space = Space(copy.deepcopy(moved.vertices), 2, moved.subject, normals=normals)
        return result._attach((state[0].mapped(rows, self._n_components), space))


class SourceEstimate(_OnCortex, mne.SourceEstimate):
    """The signed current along the cortical normal, with uncertainty."""

    plain_class = mne.SourceEstimate


class VectorSourceEstimate(_OnCortex, _Vector, mne.VectorSourceEstimate):
    """Three current components on the cortex, with uncertainty."""

    plain_class = mne.VectorSourceEstimate


class VolSourceEstimate(_InLabel, mne.VolSourceEstimate):
    """The current of fixed dipoles in a discrete source space, with uncertainty."""

    plain_class = mne.VolSourceEstimate


class VolVectorSourceEstimate(_InLabel, _Vector, mne.VolVectorSourceEstimate):
    """Three current components in a volume or discrete source space, with uncertainty."""

    plain_class = mne.VolVectorSourceEstimate


class MixedVectorSourceEstimate(_Vector, mne.MixedVectorSourceEstimate):
    """Three current components in a mixed source space, with uncertainty."""

    plain_class = mne.MixedVectorSourceEstimate

    def surface(self) -> VectorSourceEstimate:
        """Return the cortical part, with its uncertainty."""
        return self._part(VectorSourceEstimate, slice(2), 2)

    def volume(self) -> VolVectorSourceEstimate:
        """Return the volume part, with its uncertainty."""
        return self._part(VolVectorSourceEstimate, slice(2, None), 0)

    def _part[E: (VectorSourceEstimate, VolVectorSourceEstimate)](
        self, cls: type[E], spaces: slice, n_surfaces: int
    ) -> E:
        sizes = [len(numbers) for numbers in self.vertices]
        kept = np.flatnonzero(
            np.repeat(np.isin(range(len(sizes)), range(len(sizes))[spaces]), sizes)
        )
        vertices = copy.deepcopy(self.vertices[spaces])
        part = cls(self.data[kept], vertices, self.tmin, self.tstep, self.subject)
        part._fit = self._fit
        if (state := self._state()) is None:
            return part
        subset = state[1].subset(kept)
        space = Space(
            subset.vertices[spaces], n_surfaces, self.subject, subset.positions, subset.normals
        )
        rows = sparse.eye_array(sum(sizes), format="csr")[kept]
        return part._attach((state[0].mapped(rows, 3), space))


type Estimate = (
    SourceEstimate
    | VectorSourceEstimate
    | VolSourceEstimate
    | VolVectorSourceEstimate
    | MixedVectorSourceEstimate
)

CLASSES: dict[tuple[str, bool], type[Estimate]] = {
    ("surface", False): SourceEstimate,
    ("surface", True): VectorSourceEstimate,
    ("volume", False): VolSourceEstimate,
    ("volume", True): VolVectorSourceEstimate,
    ("mixed", True): MixedVectorSourceEstimate,
}
for _class in CLASSES.values():
    accept_as_operand(_class.plain_class)


def make_estimate(
    mean: np.ndarray,
    space: Space,
    tmin: float,
    tstep: float,
    uncertainty: Uncertainty,
    fit: Fit | None = None,
) -> Estimate:
    """Wrap a posterior mean (n_outputs, n_times) and its uncertainty in the right class."""
    plain = space.plain_estimate(mean, tmin, tstep)
    cls = CLASSES[space.kind, plain.data.ndim == 3]
    estimate = cls(plain.data, plain.vertices, tmin, tstep, space.subject)
    estimate._fit = fit
    return estimate._attach((uncertainty, space))
