"""Credible regions: where each source's centre lies."""

from dataclasses import dataclass, field, replace
from typing import Any

import mne
import numpy as np
from scipy import sparse

from .._utils.summaries import counted
from ..adapters.space import Space
from ..core.posterior.combined import View
from ..core.posterior.group import GroupMean
from ..core.posterior.joint import Posterior
from ..core.posterior.levels import LevelMaps, z_of
from ..core.posterior.modal import ModalPosterior
from ..core.posterior.moment import Moment
from ..core.posterior.population import SharedSource
from ..core.posterior.sources import Source, main_direction
from ..core.posterior.width_table import WidthTable
from .claims import Interval, UncertainCourses, summarize
from .uncertainty import Uncertainty


class Area:
    """What the regions of currents and of power share: their locations."""

    probability: float
    level: float
    peak: tuple[int, int]
    peak_position: np.ndarray
    radius: float
    _space: Space

    @property
    def _remark(self) -> str:
        return ""

    @property
    def vertices(self) -> list[np.ndarray]:
        """The region's vertex numbers, one array a source space as in ``stc.vertices``."""
        return self._space.vertices

    @property
    def positions(self) -> np.ndarray:
        """Its locations in the MRI frame, in metres, shape (size, 3)."""
        assert self._space.positions is not None
        return self._space.positions

    @property
    def size(self) -> int:
        """The number of its locations."""
        return len(self._space)

    def to_label(self, name: str | None = None) -> mne.Label | mne.BiHemiLabel:
        """Return the region as a label of source vertices; ``label.fill(src)`` closes the gaps.

        Parameters
        ----------
        name : str, optional
            The label's name.

        Returns
        -------
        mne.Label or mne.BiHemiLabel
            The latter if the region spans both hemispheres. In a mixed source space, the
            cortical part only. In a volume, the vertices are grid indices, as in MNE's
            volume labels.
        """
        space, name = self._space, name or f"{self.level:.0%} credible region"
        by_space = np.split(self.positions, space.starts[1:-1])
        if space.n_surfaces:
            parts = list(zip(("lh", "rh"), space.vertices, by_space, strict=False))
        else:
            vertices, first = np.unique(np.concatenate(space.vertices), return_index=True)
            parts = [("lh" if self.peak_position[0] < 0 else "rh", vertices, self.positions[first])]
        labels = [
            mne.Label(vertices, positions, hemi=hemi, name=name, subject=space.subject)
            for hemi, vertices, positions in parts
            if len(vertices)
        ]
        if not labels:
            raise ValueError("This region has no cortical vertex; use region.vertices.")
        return labels[0] if len(labels) == 1 else mne.BiHemiLabel(*labels, name=name)

    def __repr__(self) -> str:
        """Show where the region is and how large."""
        place = ", ".join(f"{1e3 * x:.0f}" for x in self.peak_position)
        return (
            f"<Region | probability {self.probability:.2f}{self._remark}, peak at ({place}) mm, "
            f"{self.level:.0%} within {self.size} locations, radius {1e3 * self.radius:.1f} mm>"
        )


def place_of(source: Source, space: Space, blur: float, width: float) -> tuple[int, dict[str, Any]]:
    """Return a source's likeliest location, and the attributes of its region up to a z."""
    assert space.positions is not None
    z = source.least_z(space.positions, blur)
    points, peak = space.positions[z <= width], int(z.argmin())
    part = int(np.searchsorted(space.starts, peak, side="right")) - 1
    return peak, {
        "peak": (part, int(np.concatenate(space.vertices)[peak])),
        "peak_position": space.positions[peak].copy(),
        "radius": float(np.linalg.norm(points - points.mean(axis=0), axis=1).max()),
        "extent": source.extent,
        "snr": source.snr,
        "_space": space.subset(np.flatnonzero(z <= width)),
    }


@dataclass(frozen=True, eq=False, repr=False)
class Region(UncertainCourses, Area):
    """The locations that hold one source's centre with probability ``level``, if it exists.

    Its bands, draws and peaks are those of ``time_course``, also given that the source exists.

    Attributes
    ----------
    probability : float
        That the source exists. In calibrated regions, how often sources like it did in simulations.
    level : float
        The region's credibility.
    peak : tuple of int
        The index of the source space (0 left, 1 right) and the vertex of the likeliest centre.
    peak_position : ndarray, shape (3,)
        That vertex in the MRI frame, in metres.
    radius : float
        The region's size: the largest distance of its locations from their mean, in metres.
    extent : float
        The source's own estimated radius, in metres.
    snr : float
        The norm of its signal over the window, in standard deviations of the noise.
    orientation : ndarray, shape (3,)
        The main direction of its net dipole moment, in the head frame, less any part that the
        sensors hardly see, such as a radial one in MEG.
    time_course : ndarray, shape (n_times,)
        The moment along that direction, in A·m.
    times : ndarray, shape (n_times,)
        In seconds.
    n_subjects : int or None
        In a group's estimate, how many subjects show the source. The region then holds the place
        that theirs scatter about, and the moment is the population's.
    """

    probability: float
    level: float
    peak: tuple[int, int]
    peak_position: np.ndarray
    radius: float
    extent: float
    snr: float
    orientation: np.ndarray
    time_course: np.ndarray
    times: np.ndarray
    n_subjects: int | None
    _space: Space = field(repr=False)
    _uncertainty: Uncertainty = field(repr=False)

    @property
    def _courses(self) -> np.ndarray:
        return self.time_course

    @property
    def _row_names(self) -> list[str]:
        return ["moment"]

    @property
    def _remark(self) -> str:
        return "" if self.n_subjects is None else f" in {counted(self.n_subjects, 'subject')}"

    def extent_interval(self, level: float = 0.95) -> Interval:
        """Return the source's own radius, which MEG and EEG tell only roughly.

        Parameters
        ----------
        level : float
            Between 0 and 1.

        Returns
        -------
        Interval
            In metres. It cannot reach far beyond the ``extents`` of the focal prior.
        """
        moment = self._uncertainty.view.base
        own = [view.base for view in moment.subjects] if isinstance(moment, GroupMean) else [moment]
        radii = [each.extents() for each in own if isinstance(each, Moment)]
        return summarize(np.concatenate(radii or [np.zeros(1)]), level, self.extent)


def credible_regions(
    uncertainty: Uncertainty, times: np.ndarray, level: float, calibrated: bool
) -> list[Region]:
    """Return one region for each source of a focal fit, strongest first."""
    nominal, view, space = z_of(level), uncertainty.view, uncertainty.origin
    base = view.base
    if uncertainty.sources is None or not isinstance(base, Posterior | ModalPosterior | GroupMean):
        raise ValueError(
            'Regions need one fit with a focal prior: pass priors=None, or add "focal" to them.'
        )
    if view.rows is not None:
        raise ValueError("Ask for regions before morph or in_label; region.to_label() morphs.")
    regions, maps = [], uncertainty.maps(calibrated and bool(uncertainty.sources))
    for source in uncertainty.sources:
        blur, width, probability = 0.0, nominal, source.probability
        if isinstance(base, GroupMean):
            # About half the variance of a head's error is the model's, and the same in all.
            fits: list[Any] = [subject.base for subject in base.subjects]
            blur = calibrated * float(np.mean([fit.unseen.blur for fit in fits])) / 2**0.5
        elif isinstance(maps, LevelMaps):
            blur, width = base.unseen.blur, float(maps.at(maps.regions, nominal))
            probability = maps.probability(source.support)
        elif isinstance(maps, WidthTable):
            blur = float(np.hypot(maps.blur, maps.blur_of_extent * source.extent))
            width = maps.region_z(nominal, source.snr)
        peak, place = place_of(source, space, blur, width)
        normal, n_subjects = np.zeros(3) if space.normals is None else space.normals[peak], None
        moment: Moment | GroupMean
        if isinstance(base, GroupMean):
            assert isinstance(source, SharedSource)
            moment, direction = _shared_moment(base, source, normal)
            n_subjects = sum(member is not None for member in source.members)
        else:
            direction = Moment.best_known(base, source).direction
            direction *= np.copysign(1, direction @ normal)
            moment = Moment(base, source, direction.copy())
        of_moment = replace(view, base=moment, offset=0.0)
        regions.append(
            Region(
                probability=probability,
                level=level,
                orientation=direction,
                time_course=of_moment.mean()[0],
                times=times.copy(),
                n_subjects=n_subjects,
                _uncertainty=replace(uncertainty, view=of_moment, lender=None),
                **place,
            )
        )
    return regions


def centre_chances(group: Uncertainty) -> np.ndarray:
    """Return the chance that a shared source has its centre at each location, (n_locations, 1)."""
    if group.view.rows is not None:
        raise ValueError("Ask for a group's probability map before morph or in_label.")
    misses = np.ones(len(group.origin))
    for source in group.sources or ():
        misses[source.centres] *= 1 - source.probability * source.mass
    return 1 - misses[:, None]


def _shared_moment(
    group: GroupMean, source: SharedSource, normal: np.ndarray
) -> tuple[GroupMean, np.ndarray]:
    """Return the subjects' moments along their main direction (3,), and that; zero if absent."""
    pairs: list[tuple[Any, Source | None]] = [*zip(group.subjects, source.members, strict=True)]
    moments = [view.base.moment(member) for view, member in pairs if member]
    direction, views = main_direction(np.hstack([np.zeros((3, 1)), *moments])), []
    direction *= np.copysign(1, direction @ normal)
    for view, member in pairs:
        if member is None:
            nothing = sparse.csr_array((1, len(view.base.background.cross)))
            views.append(View(view.base, nothing, view.times))
        else:
            own = Moment(view.base, member, direction.copy())
            views.append(View(own, None, view.times, view.factor * member.probability))
    return replace(group, subjects=views), direction
