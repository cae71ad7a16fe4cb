"""Random currents: patches on the full cortical mesh, distributed activity, waveforms."""

from dataclasses import dataclass

import numpy as np

from ..adapters.forward import Anatomy
from ..core.focal.geometry import distances_within, typical_spacing, unit
from ..core.reml.components import SourceCovariance
from .fields import FieldInterpolator

_MAX_POINTS = 150  # a patch's field needs no more


@dataclass(frozen=True)
class Patch:
    """A unit total current spread evenly over points.

    Attributes
    ----------
    points, currents : ndarray, shape (k, 3)
        Positions (m) and currents, in the head frame.
    nearest : ndarray of int, shape (k,)
        The location that each is counted to.
    """

    points: np.ndarray
    currents: np.ndarray
    nearest: np.ndarray

    @property
    def centre(self) -> np.ndarray:
        """The centre of mass, shape (3,)."""
        return self.points.mean(axis=0)

    def on_locations(self, n_locations: int) -> np.ndarray:
        """Sum the currents into their locations, shape (n_locations, 3)."""
        summed = np.zeros((n_locations, 3))
        np.add.at(summed, self.nearest, self.currents)
        return summed


class PatchSampler:
    """Draw patches that are finer than the forward model's locations.

    On a cortex they flow along the normals of the full mesh. Elsewhere they flow in one
    direction, which is random where ``loose`` (n_locations,) allows.
    """

    def __init__(
        self, anatomy: Anatomy, fields: FieldInterpolator, normals: np.ndarray, loose: np.ndarray
    ) -> None:
        self._anatomy, self._fields, self._normals, self._loose = anatomy, fields, normals, loose
        self._spacing = min(typical_spacing(anatomy.graph), 0.03)

    def draw(self, location: int, radius: float, rng: np.random.Generator) -> Patch:
        """Draw a patch of a geodesic radius (m) somewhere in a location's cell."""
        anatomy, fields = self._anatomy, self._fields
        origin = anatomy.used[location]
        if not fields.interpolates:
            nearest = distances_within(anatomy.graph, radius, np.array([location])).indices
            points = fields.positions[nearest]
            return Patch(points, self._normals[nearest] / len(nearest), nearest)
        if origin < anatomy.n_cortical:
            cell = distances_within(anatomy.mesh, 0.75 * self._spacing, np.array([origin])).indices
            inside = distances_within(anatomy.mesh, radius, rng.choice(cell, 1)).indices
            inside = rng.permutation(inside)[:_MAX_POINTS]
            points, directions = anatomy.points[inside], anatomy.normals[inside]
        else:
            count = int(min(1 + 8 * (radius / self._spacing) ** 3, _MAX_POINTS))
            ball = unit(rng.standard_normal((count, 3))) * rng.random((count, 1)) ** (1 / 3)
            cell = self._spacing * rng.uniform(-0.35, 0.35, 3)
            points = anatomy.points[origin] + cell + radius * ball
            direction = rng.standard_normal(3) if self._loose[location] else self._normals[location]
            directions = np.tile(unit(direction), (count, 1))
        distance, nearest = fields.tree.query(points)
        # A restricted forward knows nothing of the cortex beyond its edge.
        known = distance <= max(self._spacing, distance.min())
        return Patch(points[known], directions[known] / known.sum(), nearest[known])


def draw_distributed(
    covariance: SourceCovariance, axes: np.ndarray, n_times: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw currents (n_locations, 3, n_times) from a prior, independently at each time."""
    n_locations, _, n_latents = axes.shape
    latents = covariance.draw(n_latents * n_times, rng)
    return axes @ latents.reshape(n_locations, n_latents, n_times)


def draw_waveform(n_times: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a transient of up to a few cycles, with a peak of one, shape (n_times,)."""
    width = max(n_times * np.exp(rng.uniform(np.log(0.03), np.log(0.25))), 0.7)
    lag = (np.arange(n_times) - rng.uniform(0.2, 0.8) * (n_times - 1)) / width
    wave = np.exp(-(lag**2) / 2) * np.cos(rng.uniform(0, 3) * lag + rng.uniform(0, 2 * np.pi))
    return wave / np.abs(wave).max()
