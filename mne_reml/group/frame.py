"""The locations that a group has in common, and where each subject's lie among them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import mne
import numpy as np
from scipy import sparse

from ..adapters.space import Space
from ..estimate.base import ready_morph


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
    def of(cls, spaces: Sequence[Space], morphs: Sequence[mne.SourceMorph | None]) -> Self:
        """Join subjects through their morphs, or else on the one anatomy that they share."""
        if all(morph is None for morph in morphs):
            return cls._on_one_anatomy(spaces)
        maps, targets = [], []
        for number, (space, morph) in enumerate(zip(spaces, morphs, strict=True)):
            if morph is None:  # the subject whom the others are morphed to
                maps.append(sparse.eye_array(len(space), format="csr"))
                targets.append(space)
                continue
            maps.append(ready_morph(morph, space)[1])
            if maps[-1].shape[1] != len(space):
                raise ValueError(
                    f"Subject {number}: the morph is for {maps[-1].shape[1]} locations, and the "
                    f"forward has {len(space)}. Compute it from fwd['src']."
                )
            targets.append(Space(morph.vertices_to, space.n_surfaces, morph.subject_to))
        for number, target in enumerate(targets):
            if not _same(target, targets[0]):
                raise ValueError(f"Subject {number} ends on other vertices than subject 0.")
        sums = sum(abs(m) @ space.positions for m, space in zip(maps, spaces, strict=True))
        common = sums / np.maximum(sum(abs(m).sum(axis=1) for m in maps), 1e-300)[:, None]
        own = [abs(m).T @ common / np.maximum(abs(m).sum(axis=0), 1e-300)[:, None] for m in maps]
        first = targets[0]
        space = Space(copy.deepcopy(first.vertices), first.n_surfaces, first.subject, common)
        return cls(space, list(maps), own)

    @classmethod
    def _on_one_anatomy(cls, spaces: Sequence[Space]) -> Self:
        """Take every location that any forward has: each may have dropped a few near the skull."""
        first = spaces[0]
        for number, space in enumerate(spaces):
            if (space.subject, space.kind) != (first.subject, first.kind):
                raise ValueError(
                    f"Subject {number} has {space.describe()}, and subject 0 {first.describe()}. "
                    "Pass morphs= that bring all to one anatomy."
                )
        by_part = zip(*(space.vertices for space in spaces), strict=True)
        vertices = [np.unique(np.concatenate(part)) for part in by_part]
        union = Space(vertices, first.n_surfaces, first.subject)
        (positions, normals), maps = np.full((2, len(union), 3), np.nan), []
        places = [union.find(space.vertices) for space in spaces]
        for number, (space, at) in enumerate(zip(spaces, places, strict=True)):
            new = np.isnan(positions[at, 0])
            assert space.positions is not None and space.normals is not None
            positions[at[new]], normals[at[new]] = space.positions[new], space.normals[new]
            # A template that was scaled to a head moves a vertex by less.
            if 2 * len(at) <= len(union) or np.abs(positions[at] - space.positions).max() > 0.02:
                raise ValueError(
                    f"Subject {number} has another source space than the others. Pass morphs= "
                    "that bring all to one."
                )
            selection = sparse.eye_array(len(union), format="csr")[:, at]
            maps.append(None if len(at) == len(union) else selection)
        space = Space(vertices, first.n_surfaces, first.subject, positions, normals)
        return cls(space, maps, [positions[at] for at in places])


def _same(first: Space, second: Space) -> bool:
    return len(first.vertices) == len(second.vertices) and all(
        map(np.array_equal, first.vertices, second.vertices, strict=True)
    )
