"""The locations that a group has in common, and where each subject's lie among them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import mne
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ..adapters.forward import read_space
from ..adapters.space import Space
from ..estimate.base import ready_morph
from .subjects import Subject


@dataclass(frozen=True, eq=False)
class Frame:
    """Common locations.

    Attributes
    ----------
    space : Space
        Those locations. After morphs, their positions are the subjects' mean in the MRI frame.
    maps : list of sparse array, shape (n_common, n_own), or None
        From each subject's locations; None if they are the common ones.
    positions : list of ndarray, shape (n_own, 3)
        Each subject's locations among the common ones, in metres.
    """

    space: Space
    maps: list[sparse.csr_array | None]
    positions: list[np.ndarray]

    @classmethod
    def of(cls, subjects: Sequence[Subject], morphs: Sequence[mne.SourceMorph | None]) -> Self:
        """Join subjects through their morphs, or else on the one anatomy that they share."""
        names = [subject.name for subject in subjects]
        spaces = [read_space(subject.fwd) for subject in subjects]
        if all(morph is None for morph in morphs):
            return cls._on_one_anatomy(names, spaces)
        maps, targets = [], []
        for name, space, morph in zip(names, spaces, morphs, strict=True):
            if morph is None:  # the subject whom the others are morphed to
                maps.append(sparse.eye_array(len(space), format="csr"))
                targets.append(space)
                continue
            maps.append(ready_morph(morph, space)[1])
            if maps[-1].shape[1] != len(space):
                raise ValueError(
                    f"Subject {name}: the morph is for {maps[-1].shape[1]} locations, and the "
                    f"forward has {len(space)}. Compute it from fwd['src']."
                )
            targets.append(Space(morph.vertices_to, space.n_surfaces, morph.subject_to))
        for name, target in zip(names, targets, strict=True):
            if not target.has_vertices_of(targets[0]):
                raise ValueError(f"Subject {name} ends on other vertices than subject {names[0]}.")
        sums = sum(abs(m) @ space.positions for m, space in zip(maps, spaces, strict=True))
        common = sums / np.maximum(sum(abs(m).sum(axis=1) for m in maps), 1e-300)[:, None]
        own = [_carried(space, m, common) for m, space in zip(maps, spaces, strict=True)]
        first = targets[0]
        space = Space(copy.deepcopy(first.vertices), first.n_surfaces, first.subject, common)
        return cls(space, list(maps), own)

    @classmethod
    def _on_one_anatomy(cls, names: Sequence[str | int], spaces: Sequence[Space]) -> Self:
        """Take every location that any forward has: each may have dropped a few near the skull."""
        first = spaces[0]
        for name, space in zip(names, spaces, strict=True):
            if (space.subject, space.kind) != (first.subject, first.kind):
                raise ValueError(
                    f"Subject {name} has {space.describe()}, and subject {names[0]} "
                    f"{first.describe()}. Pass morphs= that bring all to one anatomy."
                )
        by_part = zip(*(space.vertices for space in spaces), strict=True)
        vertices = [np.unique(np.concatenate(part)) for part in by_part]
        union = Space(vertices, first.n_surfaces, first.subject)
        (positions, normals), maps = np.full((2, len(union), 3), np.nan), []
        places = [union.find(space.vertices) for space in spaces]
        for name, space, at in zip(names, spaces, places, strict=True):
            new = np.isnan(positions[at, 0])
            assert space.positions is not None and space.normals is not None
            positions[at[new]], normals[at[new]] = space.positions[new], space.normals[new]
            # A template that was scaled to a head moves a vertex by less.
            if 2 * len(at) <= len(union) or np.abs(positions[at] - space.positions).max() > 0.02:
                raise ValueError(
                    f"Subject {name} has another source space than the others. Pass morphs= "
                    "that bring all to one."
                )
            selection = sparse.eye_array(len(union), format="csr")[:, at]
            maps.append(None if len(at) == len(union) else selection)
        space = Space(vertices, first.n_surfaces, first.subject, positions, normals)
        return cls(space, maps, [positions[at] for at in places])


def _carried(space: Space, rows: sparse.csr_array, common: np.ndarray) -> np.ndarray:
    """Return where a morph takes a subject's locations, shape (n_own, 3)."""
    own, weights = np.asarray(space.positions), abs(rows).sum(axis=0)
    used = np.flatnonzero(weights)
    moves = (abs(rows).T @ common)[used] / weights[used, None] - own[used]
    # A morph to coarser vertices passes some over; those move as their nearest neighbour does.
    return own + moves[KDTree(own[used]).query(own)[1]]
