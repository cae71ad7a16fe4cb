"""The kinds of activity that a simulator can be given."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..adapters.forward import Anatomy
from ..core.focal.geometry import distances_within, unit
from ..core.reml.components import SourceCovariance
from ..core.reml.leadfield import LeadField, latent_axes
from .currents import Patch, PatchSampler, draw_distributed, draw_waveform
from .fields import FieldInterpolator, Misplacement

type Range = float | tuple[float, float]
_FURTHEST_POINT = 0.03  # m; from any location, beyond which a point is surely a mistake
_N_ATTEMPTS = 200


@dataclass(frozen=True, eq=False)
class Scene:
    """Where activity is drawn. ``positions`` (n_locations, 3) are in the MRI frame, in metres."""

    lead: LeadField
    anatomy: Anatomy
    positions: np.ndarray

    @cached_property
    def is_free(self) -> np.ndarray:
        """Whether each location's current may take any direction, shape (n_locations,)."""
        return self.lead.loose == 1

    @cached_property
    def fields(self) -> FieldInterpolator:
        """The fields of currents at and between the locations."""
        return FieldInterpolator(self.lead.gain, self.lead.positions, self.anatomy.is_free)

    @cached_property
    def patches(self) -> PatchSampler:
        """The source of patches that are finer than the locations."""
        return PatchSampler(self.anatomy, self.fields, self.lead.normals, self.is_free)


@dataclass(frozen=True)
class Activity:
    """One draw.

    Attributes
    ----------
    field : ndarray, shape (n_modes, n_times)
        In the lead field's sensor modes.
    outputs : ndarray, shape (n_locations, 1 or 3, n_times)
        The currents as an estimate reports them, in A·m.
    centres : ndarray, shape (n_patches, 3)
        In the head frame; metres.
    """

    field: np.ndarray
    outputs: np.ndarray
    centres: np.ndarray


class Patches:
    """Compact sources, each with one time course.

    A pair ``(low, high)`` in place of a number is drawn uniformly, anew for each patch.

    Parameters
    ----------
    n_sources : int or (int, int)
        How many patches to place at random. Ignored with ``at``.
    at : array-like, shape (n_sources, 3) or (3,), optional
        Points in the MRI frame, in metres. Each patch is centred somewhere in the cell of the
        location nearest to its point; the simulation's ``centres`` say where.
    radius : float or (float, float)
        In metres. On a cortex the patch follows the full mesh and its normals, so it is finer
        than the forward model's locations. In a volume it is a ball with one random direction.
    n_dipoles : int, optional
        Instead of a radius: a location and its nearest neighbours, this many in all. Such a
        patch lies exactly on the forward model's locations, which flatters any inverse.
    amplitude : float or (float, float)
        A patch's total current in A·m, which multiplies its waveform.
    waveforms : array-like, shape (n_sources, n_active) or (n_active,), optional
        Over the samples after the baseline. By default, random transients with a peak of one.
    min_distance : float
        The least distance between the centres of random patches, in metres.
    """

    def __init__(
        self,
        n_sources: int | tuple[int, int] = 1,
        *,
        at: ArrayLike | None = None,
        radius: Range = (0.003, 0.012),
        n_dipoles: int | None = None,
        amplitude: Range = 50e-9,
        waveforms: ArrayLike | None = None,
        min_distance: float = 0.02,
    ) -> None:
        self.at = None if at is None else np.atleast_2d(np.array(at, float))
        if self.at is not None:
            if self.at.shape[1:] != (3,) or not np.isfinite(self.at).all():
                raise ValueError(f"at must be finite points of shape (n_sources, 3), got {at!r}.")
            n_sources = len(self.at)
        self.n_sources = checked_range(n_sources, "n_sources", 1, 1000, "patches")
        self.radius = checked_range(radius, "radius", 0, 0.05, "metres")
        self.amplitude = checked_range(amplitude, "amplitude", 0, 1e-3, "A·m")
        self.min_distance = checked_range(min_distance, "min_distance", 0, 0.2, "metres")[0]
        if n_dipoles is not None:
            checked_range(n_dipoles, "n_dipoles", 1, 1000, "locations")
        self.n_dipoles = n_dipoles
        self.waveforms = None if waveforms is None else np.atleast_2d(np.array(waveforms, float))

    def check(self, scene: Scene, n_times: int) -> None:
        """Refuse points or waveforms that do not suit a head and ``n_times`` active samples."""
        if (self.n_dipoles or 0) > len(scene.positions):
            raise ValueError(f"n_dipoles exceeds the forward's {len(scene.positions)} locations.")
        for point in () if self.at is None else self.at:
            gap = np.linalg.norm(scene.positions - point, axis=1).min()
            if gap > _FURTHEST_POINT:
                raise ValueError(
                    f"The point {point.tolist()} is {gap:.3g} m from the nearest source. "
                    "Give at in metres, in the MRI frame."
                )
        shapes = (1, n_times), (int(self.n_sources[1]), n_times)
        if self.waveforms is not None and (
            self.waveforms.shape not in shapes or not np.isfinite(self.waveforms).all()
        ):
            raise ValueError(
                f"waveforms must be finite, with shape ({n_times},) or {shapes[1]} for the samples "
                f"after the baseline; got shape {self.waveforms.shape}."
            )

    def draw(
        self, scene: Scene, n_times: int, error: Misplacement, rng: np.random.Generator
    ) -> Activity:
        """Draw the patches, and their field through a misplaced head."""
        patches: list[Patch] = []
        fields, outputs, courses = [], [], []
        fewest, most = map(int, self.n_sources)
        for index in range(rng.integers(fewest, most, endpoint=True)):
            patch = self._place(scene, index, patches, rng)
            patches.append(patch)
            currents = patch.on_locations(len(scene.positions))[:, :, None]
            outputs.append(scene.lead.readout @ currents)
            if self.n_dipoles:  # no interpolation is needed
                fields.append(scene.fields.of_locations(currents, error)[:, 0])
            else:
                fields.append(scene.fields.of_points(patch.points, patch.currents, error))
            if self.waveforms is None:
                wave = draw_waveform(n_times, rng)
            else:
                wave = self.waveforms[index % len(self.waveforms)]
            courses.append(rng.uniform(*self.amplitude) * wave)
        return Activity(
            np.transpose(fields) @ courses,
            np.concatenate(outputs, axis=2) @ courses,
            np.array([patch.centre for patch in patches]),
        )

    def _place(
        self, scene: Scene, index: int, others: list[Patch], rng: np.random.Generator
    ) -> Patch:
        if self.at is not None:
            distances = np.linalg.norm(scene.positions - self.at[index], axis=1)
            return self._patch(scene, int(distances.argmin()), rng)
        for _ in range(_N_ATTEMPTS):
            patch = self._patch(scene, int(rng.integers(len(scene.positions))), rng)
            if all(np.linalg.norm(patch.centre - o.centre) >= self.min_distance for o in others):
                return patch
        raise ValueError(
            f"There is no room for {index + 1} patches {self.min_distance} m apart. "
            "Lower n_sources or min_distance."
        )

    def _patch(self, scene: Scene, location: int, rng: np.random.Generator) -> Patch:
        if not self.n_dipoles:
            return scene.patches.draw(location, rng.uniform(*self.radius), rng)
        lead = scene.lead
        nearest = np.atleast_1d(
            scene.fields.tree.query(lead.positions[location], self.n_dipoles)[1]
        )
        free = scene.is_free[nearest, None]
        directions = np.where(free, unit(rng.standard_normal(3)), lead.normals[nearest])
        return Patch(lead.positions[nearest], directions / len(nearest), nearest)


class Distributed:
    """Gaussian currents all over the source space, independent from one sample to the next.

    They flow along the normal on a cortex, and in all three directions in a volume.

    Parameters
    ----------
    amplitude : float or (float, float)
        The standard deviation of each current, in A·m. A pair is a range to draw it from.
    n_active : int, optional
        How many locations, chosen at random, are active. By default all are.
    smoothness : float
        In metres. Currents this far apart correlate by about exp(−½); zero is independence.
    """

    def __init__(
        self, amplitude: Range = 1e-9, *, n_active: int | None = None, smoothness: float = 0.0
    ) -> None:
        self.amplitude = checked_range(amplitude, "amplitude", 0, 1e-3, "A·m")
        self.smoothness = checked_range(smoothness, "smoothness", 0, 0.03, "metres")[0]
        self.n_active = n_active

    def check(self, scene: Scene, n_times: int) -> None:
        """Refuse more active locations than there are."""
        if self.n_active is not None:
            checked_range(self.n_active, "n_active", 1, len(scene.positions), "locations")

    def draw(
        self, scene: Scene, n_times: int, error: Misplacement, rng: np.random.Generator
    ) -> Activity:
        """Draw the currents, and their field through a misplaced head."""
        lead, count = scene.lead, len(scene.positions)
        root = sparse.eye_array(count, format="csr")
        if self.smoothness:
            root = distances_within(scene.anatomy.graph, 2.5 * self.smoothness)
            root.data = np.exp(-((root.data / self.smoothness) ** 2))
        active = rng.permutation(count) < (self.n_active or count)
        scales = rng.uniform(*self.amplitude) * active / np.sqrt(root.power(2).sum(axis=1))
        covariance = SourceCovariance(sparse.csr_array(sparse.diags_array(scales) @ root), True)
        axes = latent_axes(lead.normals, scene.is_free.astype(float), np.ones(count))
        currents = draw_distributed(covariance, axes, n_times, rng)
        field = scene.fields.of_locations(currents, error)
        return Activity(field, lead.readout @ currents, np.zeros((0, 3)))


def checked_range(
    value: Range, name: str, least: float, most: float, units: str
) -> tuple[float, float]:
    """Return a checked number or pair as a pair."""
    ends = np.atleast_1d(np.asarray(value, float))
    if ends.shape not in ((1,), (2,)) or not least <= ends[0] <= ends[-1] <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g} {units}, got {value!r}.")
    return float(ends[0]), float(ends[-1])
