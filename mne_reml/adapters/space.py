"""The locations of an estimate, and how labels and maps fall on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import mne
import numpy as np
from numpy.typing import ArrayLike

from .._utils.summaries import counted

# Not a type statement, which isinstance would refuse.
AnyLabel: TypeAlias = mne.Label | mne.BiHemiLabel  # noqa: UP040

type PlainEstimate = (
    mne.SourceEstimate
    | mne.VectorSourceEstimate
    | mne.VolSourceEstimate
    | mne.VolVectorSourceEstimate
    | mne.MixedSourceEstimate
    | mne.MixedVectorSourceEstimate
)

# By the kind of space: the class for one value a location, and for three.
_PLAIN_CLASSES = {
    "surface": (mne.SourceEstimate, mne.VectorSourceEstimate),
    "volume": (mne.VolSourceEstimate, mne.VolVectorSourceEstimate),
    "mixed": (mne.MixedSourceEstimate, mne.MixedVectorSourceEstimate),
}

_SAME_POINT = 1e-3  # m; less than the spacing of any grid
_ROUNDING = 1e-6  # m; of positions that were saved in single precision


@dataclass(frozen=True, eq=False)
class Space:
    """Source locations, in the order of the forward model's source spaces.

    Attributes
    ----------
    vertices : list of ndarray of int
        The vertex numbers of each source space, as in a source estimate.
    n_surfaces : int
        How many of those, 0 or 2, are cortical hemispheres.
    subject : str or None
        Whose they are.
    positions, normals : ndarray, shape (n_locations, 3), or None
        Positions in the MRI frame (m), and the vertex normals from which MNE takes a label's
        signs. Neither is known after a morph.
    """

    vertices: list[np.ndarray]
    n_surfaces: int
    subject: str | None
    positions: np.ndarray | None = None
    normals: np.ndarray | None = None

    def __len__(self) -> int:
        """Count the locations."""
        return int(self.starts[-1])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Share rather than copy."""
        return self

    def describe(self) -> str:
        """Say how many locations there are, and whose."""
        whose = f" of {self.subject}" if self.subject else ""
        return counted(len(self), f"{self.kind} location") + whose

    def has_vertices_of(self, other: Space) -> bool:
        """Tell whether both have the same vertex numbers in the same source spaces."""
        return len(self.vertices) == len(other.vertices) and all(
            map(np.array_equal, self.vertices, other.vertices, strict=True)
        )

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each source space begins among the locations, and where the last ends."""
        return np.cumsum([0, *map(len, self.vertices)])

    @property
    def kind(self) -> str:
        """One of ``"surface"``, ``"volume"`` and ``"mixed"``."""
        if not self.n_surfaces:
            return "volume"
        return "surface" if len(self.vertices) == self.n_surfaces else "mixed"

    def plain_estimate(self, values: np.ndarray, tmin: float, tstep: float) -> PlainEstimate:
        """Wrap values (n_outputs, n_times), one or three a location, in a plain MNE estimate."""
        vector = len(values) > len(self)
        data = values.reshape(len(self), 3, -1) if vector else values
        vertices = [numbers.copy() for numbers in self.vertices]
        return _PLAIN_CLASSES[self.kind][vector](data, vertices, tmin, tstep, self.subject)

    def subset(self, locations: np.ndarray) -> Space:
        """Keep some locations, given as sorted indices."""
        pieces = np.split(locations, np.searchsorted(locations, self.starts[1:-1]))
        parts = zip(self.vertices, pieces, self.starts, strict=False)
        vertices = [numbers[piece - start] for numbers, piece, start in parts]
        positions, normals = (
            None if values is None else values[locations]
            for values in (self.positions, self.normals)
        )
        return replace(self, vertices=vertices, positions=positions, normals=normals)

    def find(self, vertices: list[np.ndarray]) -> np.ndarray:
        """Return the sorted indices of those vertices, one array a source space, that are here."""
        parts = zip(self.vertices, vertices, self.starts, strict=False)
        return np.concatenate(
            [start + np.flatnonzero(np.isin(own, asked)) for own, asked, start in parts]
        )

    def in_label(self, label: AnyLabel) -> np.ndarray:
        """Return the sorted indices of the locations in a label; there may be none."""
        self._check_subject(label.subject, f"Label {label.name!r}")
        halves = [label.lh, label.rh] if isinstance(label, mne.BiHemiLabel) else [label]
        return np.unique(np.concatenate([self._in_half(half) for half in halves]))

    def as_map(self, where: AnyLabel | ArrayLike | mne.SourceEstimate) -> np.ndarray:
        """Turn a label, mask, map or source estimate into values (n_locations,) up to one."""
        values, what = np.zeros(len(self)), "The map"
        if isinstance(where, AnyLabel):
            values[self.in_label(where)], what = 1.0, f"Label {where.name!r}"
        elif hasattr(where, "vertices") and hasattr(where, "data"):
            self._check_subject(getattr(where, "subject", None), "The source estimate")
            other = Space(list(where.vertices), self.n_surfaces, self.subject)
            on_surface = isinstance(where, mne.SourceEstimate | mne.VectorSourceEstimate)
            if len(other.vertices) != len(self.vertices) or on_surface != (self.kind == "surface"):
                raise ValueError("The source estimate is on another kind of source space.")
            amplitude = np.linalg.norm(where.data.reshape(len(other), -1), axis=1)
            values[self.find(other.vertices)] = amplitude[other.find(self.vertices)]
        else:
            values = np.array(where, float)
            if values.shape != (len(self),):
                raise ValueError(
                    f"A mask or map needs one value for each of the forward's {len(self)} "
                    f"locations, got shape {values.shape}."
                )
        if not np.isfinite(values).all() or (values < 0).any():
            raise ValueError(f"{what} has negative, NaN or infinite values.")
        if not values.any():
            raise ValueError(f"{what} lies outside the source space: it holds none of its sources.")
        return values / values.max()

    def _in_half(self, label: mne.Label) -> np.ndarray:
        """Return the locations in a label of one hemisphere, be it of the cortex or of a volume.

        Both kinds are an ``mne.Label``, and their vertex numbers overlap, so positions decide.
        """
        none = np.zeros(0, int)
        if not self.n_surfaces and (self.positions is None or not label.pos.any()):
            return self.find([label.vertices] * len(self.vertices))
        by_hemi = [label.vertices if label.hemi == hemi else none for hemi in ("lh", "rh")]
        cortical = self.find(by_hemi) if self.n_surfaces else none
        may_be_cortical = len(cortical) == len(label.vertices) and not label.pos.any()
        parts = range(self.n_surfaces, len(self.vertices))
        inside = np.concatenate([none, *(self._in_volume(label, part) for part in parts)])
        if (len(inside) and not may_be_cortical) or _is_on_grid(label):
            return inside
        if not self.n_surfaces:
            raise ValueError(
                f"Label {label.name!r} is not made of this volume's grid points: it may be a "
                "surface label. Pass a mask over the locations instead."
            )
        return cortical

    def _in_volume(self, label: mne.Label, part: int) -> np.ndarray:
        """Return the locations of one volume or discrete space that are a label's own points."""
        own = self.vertices[part]
        _, at, in_label = np.intersect1d(own, label.vertices, return_indices=True)
        inside, is_whole = self.starts[part] + at, len(own) == len(at) == len(label.vertices)
        if self.positions is None or not label.pos.any() or not len(at):
            return inside if is_whole or _is_on_grid(label) else inside[:0]
        ours, theirs = self.positions[inside], label.pos[in_label]
        # A label from fwd["src"] is in the head frame, where the points keep their distances.
        spans = [np.linalg.norm(points - points.mean(axis=0), axis=1) for points in (ours, theirs)]
        if (is_whole or len(at) > 1) and np.allclose(spans[0], spans[1], rtol=0, atol=_ROUNDING):
            return inside
        return inside[np.linalg.norm(ours - theirs, axis=1) < _SAME_POINT]

    def _check_subject(self, subject: str | None, what: str) -> None:
        if subject and self.subject and subject != self.subject:
            raise ValueError(
                f"{what} is of subject {subject!r}, but the sources are of {self.subject!r}. "
                "Morph it first."
            )


def _is_on_grid(label: mne.Label) -> bool:
    """Tell whether a label's successive vertex numbers are all one step apart, as on no cortex."""
    steps = np.diff(label.pos, axis=0)[np.diff(label.vertices) == 1]
    if len(steps) < 2 or not steps.any():
        return False
    return bool(np.ptp(steps, axis=0).max() < _ROUNDING)
