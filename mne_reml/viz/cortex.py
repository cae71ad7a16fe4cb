"""The inflated cortex, and how sources and outlines fall on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import mne
import numpy as np
from scipy.spatial import KDTree

from .._utils.logs import log_level
from .._utils.summaries import counted
from ..estimate.regions import Area as Place
from .style import NEGLIGIBLE, opacity, percent

type Area = Place | mne.Label | mne.BiHemiLabel
type Outlines = Area | Sequence[Area] | Mapping[str, Area | Sequence[Area]] | None

HEMISPHERES = ("lh", "rh")
_OUTLINE_COLORS = ("#000000", "#009E73", "#7B2CBF", "#0072B2", "#CC79A7", "#8B5A00")


@dataclass(frozen=True)
class Hemisphere:
    """One inflated surface, divided into a cell for each source.

    Attributes
    ----------
    name : {"lh", "rh"}
        Which one.
    points : ndarray, shape (n_points, 3)
        In mm.
    triangles : ndarray of int, shape (n_triangles, 3)
        Indices of points.
    sources : ndarray of int, shape (n_sources,)
        The points that are sources.
    cells : ndarray of int, shape (n_points,)
        The index of the nearest source, or ``n_sources`` where none is near.
    """

    name: str
    points: np.ndarray
    triangles: np.ndarray
    sources: np.ndarray
    cells: np.ndarray

    @property
    def is_dense(self) -> bool:
        """Whether the mesh is as fine as a full FreeSurfer reconstruction."""
        return len(self.points) > 30_000

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Give each point its source's value. Smoothing would lower peaks and blur masks."""
        return np.append(values, values.dtype.type(0))[self.cells]

    def inside(self, area: Area) -> np.ndarray:
        """Return the mask (n_points,) of a region or label."""
        if isinstance(area, Place):
            vertices = area.vertices[HEMISPHERES.index(self.name)]
        elif area.hemi == "both":
            vertices = getattr(area, self.name).vertices
        else:
            vertices = area.vertices if area.hemi == self.name else np.zeros(0, int)
        if np.isin(vertices, self.sources).all():
            return self.spread(np.isin(self.sources, vertices))
        return np.isin(np.arange(len(self.points)), vertices)


class Outline(NamedTuple):
    """Areas that share a colour and an entry in the legend."""

    name: str
    color: str
    areas: list[Area]


def surface_folder(subject: str | None, subjects_dir: str | Path | None) -> Path:
    """Find the folder of a subject's FreeSurfer surfaces."""
    subjects_dir = subjects_dir or mne.get_config("SUBJECTS_DIR")
    if not subject:
        raise ValueError("The estimate does not name its subject; set stc.subject.")
    if not subjects_dir:
        raise ValueError(f"Pass subjects_dir, the folder that holds the subject {subject!r}.")
    folder = Path(subjects_dir).expanduser() / subject / "surf"
    for hemi in HEMISPHERES:
        if not (path := folder / f"{hemi}.inflated").is_file():
            raise FileNotFoundError(f"{path} does not exist. Check subjects_dir and the subject.")
    return folder


def read_hemisphere(folder: Path, name: str, stc: Any) -> Hemisphere:
    """Read an inflated surface, and share it out among an estimate's sources."""
    with log_level("error"):
        points, triangles = mne.read_surface(folder / f"{name}.inflated")
    sources = stc.vertices[HEMISPHERES.index(name)]
    if sources.max(initial=0) >= len(points):
        raise ValueError(
            f"The estimate has vertex {sources.max()}, but {folder / name}.inflated has only "
            f"{len(points)}. It is of another subject."
        )
    cells = np.zeros(len(points), int)
    if len(sources):
        tree = KDTree(points[sources])
        # Cells are bounded, or a source space restricted to a label would colour the whole brain.
        gaps = tree.query(points[sources], k=[min(5, max(2, len(sources)))])[0]
        reach = 1.25 * np.median(gaps) if len(sources) > 1 else 5.0
        cells = tree.query(points, distance_upper_bound=reach)[1]
    return Hemisphere(name, points, triangles.astype(int), sources, cells)


def name_outlines(outlines: Outlines, subject: str | None) -> list[Outline]:
    """Check the ``outlines`` argument, and give each entry a name and a colour.

    Regions whose source is too unlikely to draw are left out, and a last entry counts them.
    """
    if isinstance(outlines, Mapping):
        groups = [(str(name), _areas(given, subject)) for name, given in outlines.items()]
    else:
        areas = _areas([] if outlines is None else outlines, subject)
        groups = [(_name(area, number), [area]) for number, area in enumerate(areas, 1)]
    named: list[Outline] = []
    colors, n_left_out = cycle(_OUTLINE_COLORS), 0
    for name, areas in groups:
        kept = [area for area in areas if opacity_of(area)]
        n_left_out += len(areas) - len(kept)
        if kept or not areas:
            named.append(Outline(name, next(colors), kept))
    if n_left_out:
        note = f"Not drawn: {counted(n_left_out, 'region')} with P < {NEGLIGIBLE}"
        named.append(Outline(note, "none", []))
    return named


def opacity_of(area: Area) -> float:
    """Return how strongly to draw an area: a label in full, a region by its probability."""
    return opacity(area.probability) if isinstance(area, Place) else 1.0


def _areas(given: Any, subject: str | None) -> list[Area]:
    areas = list(given) if isinstance(given, list | tuple) else [given]
    for area in areas:
        if not isinstance(area, Area.__value__):
            raise TypeError(
                f"outlines takes labels, and regions from stc.credible_regions(); got {area!r:.80}."
            )
        if (owner := getattr(area, "subject", None)) and owner != subject:
            raise ValueError(f"An outline is of subject {owner!r}, not of {subject!r}. Morph it.")
    return areas


def _name(area: Area, number: int) -> str:
    if isinstance(area, Place):
        return f"Source {number}: {percent(area.level)} region (P = {area.probability:.2f})"
    return area.name or f"Label {number}"
