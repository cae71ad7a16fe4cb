"""The whitened lead field, and source priors seen through it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from .components import Component, SourceCovariance

_MISSED_POWER = 2e-3  # of the lead field, left out of the leading modes
_LEADING_RANGE = (64, 80)


@dataclass(frozen=True, eq=False)
class LeadField:
    """Fields of unit currents, in whitened sensor modes ordered by how well they are reached.

    Attributes
    ----------
    gain : ndarray, shape (n_locations, 3, n_modes)
        The field of 1 A·m along x, y and z.
    spectrum : ndarray, shape (n_modes,)
        The identity prior's sensor covariance, which is diagonal in these modes.
    positions, normals : ndarray, shape (n_locations, 3)
        In the head frame; metres.
    loose, depth : ndarray, shape (n_locations,)
        Tangential variance over normal variance; the variance factor for depth.
    vector : bool
        Whether the output has three components, or the normal one.
    """

    gain: np.ndarray
    spectrum: np.ndarray
    positions: np.ndarray
    normals: np.ndarray
    loose: np.ndarray
    depth: np.ndarray
    vector: bool

    @cached_property
    def n_leading(self) -> int:
        """The number of modes that hold nearly all of the fields; the others show only noise."""
        missed = 1 - np.cumsum(self.spectrum) / self.spectrum.sum()
        count = np.clip(np.count_nonzero(missed > _MISSED_POWER) + 1, *_LEADING_RANGE)
        return min(int(count), len(self.spectrum))

    @cached_property
    def spacing(self) -> float:
        """The median distance to the nearest location, in metres; at most 2 cm."""
        gaps = KDTree(self.positions).query(self.positions[::4], 2)[0][:, 1]
        return min(float(np.median(gaps)), 0.02)

    @cached_property
    def axes(self) -> np.ndarray:
        """The currents that independent unit latents make, shape (n_locations, 3, k)."""
        return latent_axes(self.normals, self.loose, self.depth)

    @cached_property
    def readout(self) -> np.ndarray:
        """The output's directions, shape (n_locations, 1 or 3, 3)."""
        if self.vector:
            return np.broadcast_to(np.eye(3), (len(self.gain), 3, 3))
        return self.normals[:, None]

    @cached_property
    def output_axes(self) -> np.ndarray:
        """What each latent adds to the output, shape (n_locations, 1 or 3, k)."""
        return self.readout @ self.axes


def latent_axes(normals: np.ndarray, loose: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Split each current into a normal part and an isotropic one, shape (n, 3, k).

    Tangents have no preferred direction, so a prior that correlates locations cannot use
    them. It correlates the normal amplitude and the x, y and z amplitudes instead.
    """
    parts = []
    if (loose < 1).any():
        parts.append((np.sqrt(1 - loose)[:, None] * normals)[:, :, None])
    if (loose > 0).any():
        parts.append(np.sqrt(loose)[:, None, None] * np.eye(3))
    return np.sqrt(depth)[:, None, None] * np.concatenate(parts, axis=2)


def independent_covariance(gain: np.ndarray, axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the sensor covariance (n, n) of independent locations with these variances."""
    total = np.zeros((gain.shape[2],) * 2)
    active = np.flatnonzero(variances)
    # Blocks stay in the cache, and no second copy of the gain is made.
    for start in range(0, len(active), 512):
        block = active[start : start + 512]
        scaled = axes[block] * np.sqrt(variances[block])[:, None, None]
        fields = (scaled.transpose(0, 2, 1) @ gain[block]).reshape(-1, len(total))
        total += fields.T @ fields
    return total


class SourceComponent:
    """One distributed prior Q with its products L Q Lᵀ and Q Lᵀ."""

    def __init__(self, covariance: SourceCovariance, lead: LeadField) -> None:
        self.covariance, self._lead = covariance, lead
        self.sensor: Component
        self._cross: np.ndarray | None = None
        if not covariance.is_diagonal():
            self._project_correlated()
        elif (covariance.diagonal() == 1).all():
            self.sensor = lead.spectrum
        else:
            self.sensor = independent_covariance(lead.gain, lead.axes, covariance.diagonal())
        self.power = float(self.sensor.sum() if self.sensor.ndim == 1 else self.sensor.trace())

    def cross(self, n_modes: int | None = None) -> np.ndarray:
        """Return the covariance of the output and the first modes, shape (n_outputs, n_modes)."""
        lead = self._lead
        if self._cross is not None:
            return self._cross[:, :n_modes]
        # Cheap enough to redo, and a prior may have many such components.
        mixing = lead.output_axes @ lead.axes.transpose(0, 2, 1)
        mixing *= self.covariance.diagonal()[:, None, None]
        return (mixing @ lead.gain[:, :, :n_modes]).reshape(len(mixing) * mixing.shape[1], -1)

    def _project_correlated(self) -> None:
        lead, n_modes = self._lead, self._lead.gain.shape[2]
        sensor = np.zeros((n_modes, n_modes))
        cross = np.zeros((*lead.readout.shape[:2], n_modes))
        for k in range(lead.axes.shape[2]):
            fields = (lead.axes[:, None, :, k] @ lead.gain)[:, 0]
            at_sensors, spread = self.covariance.project(fields)
            sensor += at_sensors
            cross += lead.output_axes[:, :, k, None] * spread[:, None]
        self.sensor, self._cross = (sensor + sensor.T) / 2, cross.reshape(-1, n_modes)
