"""The fields of currents that are not where the forward model thinks they are."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

_N_NEIGHBOURS = 16
_FIELD_SCALE = 0.025  # m; lead fields vary over about the distance to the sensors


@dataclass(frozen=True)
class ForwardError:
    """How wrong the forward model may be. Each value is a root mean square.

    Parameters
    ----------
    shift : float
        Of the head against the sensors, in metres.
    rotation : float
        Of the head about its origin, in degrees.
    amplitude : float
        The relative error of a source's field strength, as from wrong conductivities.
    orientation : float
        The angle in degrees between the cortex's true normals and the model's, as in a template.
    """

    shift: float = 0.002
    rotation: float = 1.0
    amplitude: float = 0.05
    orientation: float = 0.0

    def __post_init__(self) -> None:
        """Refuse values in the wrong unit."""
        values = self.shift, self.rotation, self.amplitude, self.orientation
        if not all(0 <= x <= most for x, most in zip(values, (0.03, 20, 1, 90), strict=True)):
            raise ValueError(
                "A forward error has a shift of 0 to 0.03 (metres), a rotation of 0 to 20 "
                "(degrees), an amplitude of 0 to 1 and an orientation of 0 to 90 (degrees); "
                f"got {self}."
            )

    @classmethod
    def usual(cls, ch_types: Iterable[str]) -> Self:
        """Return the error of an ordinary lab's model, which calibration allows for by default.

        Parameters
        ----------
        ch_types : iterable of str
            The types of the channels. EEG alone errs more: the skull's conductivity is known only
            to a factor of two, which scales the fields.

        Returns
        -------
        ForwardError
            5 mm and 2°, which allow for the coregistration and the conductor; 10% with MEG, and
            35% for EEG alone.
        """
        return cls(0.005, 2.0, 0.35 if set(ch_types) == {"eeg"} else 0.1)

    def displacement(self, positions: np.ndarray) -> float:
        """Return how far the shift and the rotation together move sources.

        Parameters
        ----------
        positions : ndarray, shape (n, 3)
            Of the sources, in metres and the head frame.

        Returns
        -------
        float
            The root mean square, in metres.
        """
        turned = np.deg2rad(self.rotation) ** 2 * 2 / 3 * np.mean(np.sum(positions**2, axis=1))
        return float(np.sqrt(self.shift**2 + turned))

    def draw(self, rng: np.random.Generator) -> Misplacement:
        """Draw one error."""
        shift, turn = rng.standard_normal((2, 3)) / np.sqrt(3)
        rotation = Rotation.from_rotvec(self.rotation * turn, degrees=True).as_matrix()
        return Misplacement(rotation, self.shift * shift, np.exp(self.amplitude * rng.normal()))


@dataclass(frozen=True)
class Misplacement:
    """One forward error: the true sources are rotated (3, 3), shifted (3,) and scaled."""

    rotation: np.ndarray
    shift: np.ndarray
    factor: float


class FieldInterpolator:
    """Fields anywhere near the locations, by kriging the free-orientation gain.

    Parameters
    ----------
    gain : ndarray, shape (n_locations, 3, n)
        In any sensor space.
    positions : ndarray, shape (n_locations, 3)
        In the head frame; metres.
    is_free : bool
        If not, the gain says nothing of other directions or places, and a current stays
        at its nearest location.
    """

    def __init__(self, gain: np.ndarray, positions: np.ndarray, is_free: bool) -> None:
        self.gain, self.positions = gain, positions
        self.tree = KDTree(positions)
        self.interpolates = is_free and len(positions) >= 2 * _N_NEIGHBOURS
        spacing = np.median(self.tree.query(positions[::8], 2)[0][:, 1])
        self._scale = max(_FIELD_SCALE, 4 * spacing)

    def of_points(
        self, points: np.ndarray, currents: np.ndarray, error: Misplacement
    ) -> np.ndarray:
        """Return the field (n,) of currents (k, 3) at points (k, 3)."""
        if self.interpolates:
            points, currents = points @ error.rotation.T + error.shift, currents @ error.rotation.T
        nearest, weights = self._weights(points)
        locations, at = np.unique(nearest, return_inverse=True)
        gathered = np.zeros((len(locations), 3))
        np.add.at(gathered, at.reshape(nearest.shape), weights[:, :, None] * currents[:, None])
        return error.factor * np.tensordot(gathered, self.gain[locations], 2)

    def of_locations(self, currents: np.ndarray, error: Misplacement) -> np.ndarray:
        """Return the field (n, n_times) of currents (n_locations, 3, n_times)."""
        if self.interpolates and (error.shift.any() or (error.rotation != np.eye(3)).any()):
            moved = self.positions @ error.rotation.T + error.shift - self.positions
            steps = zip(moved.T, self._gradients, strict=True)
            change = sum(sparse.diags_array(step) @ gradient for step, gradient in steps)
            flat = (error.rotation @ currents).reshape(len(currents), -1)
            currents = flat + sparse.csr_array(change).T @ flat
        n_rows = 3 * len(self.gain)
        return error.factor * self.gain.reshape(n_rows, -1).T @ currents.reshape(n_rows, -1)

    @cached_property
    def _gradients(self) -> list[sparse.csr_array]:
        """Three matrices that turn the gain into its derivative along x, y and z."""
        step, count, gradients = 1e-3, len(self.positions), []
        nearest = self.tree.query(self.positions, _N_NEIGHBOURS)[1]
        starts = _N_NEIGHBOURS * np.arange(count + 1)
        for axis in step * np.eye(3):
            ahead, behind = (self._solve(self.positions + s * axis, nearest) for s in (1, -1))
            slopes = (ahead - behind).ravel() / (2 * step)
            gradients.append(sparse.csr_array((slopes, nearest.ravel(), starts), (count, count)))
        return gradients

    def _weights(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.interpolates:
            return self.tree.query(points, [1])[1], np.ones((len(points), 1))
        nearest = self.tree.query(points, _N_NEIGHBOURS)[1]
        return nearest, self._solve(points, nearest)

    def _solve(self, points: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        offsets = (self.positions[nearest] - points[:, None]) / self._scale
        squares = np.sum(offsets**2, axis=2)
        between = offsets @ offsets.swapaxes(1, 2) - (squares[:, :, None] + squares[:, None]) / 2
        kernel = 1 + np.exp(between) + 1e-5 * np.eye(_N_NEIGHBOURS)
        return np.linalg.solve(kernel, 1 + np.exp(-squares[:, :, None] / 2))[:, :, 0]
