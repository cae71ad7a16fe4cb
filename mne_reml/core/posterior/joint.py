"""The posterior of stationary sources, factored so that any linear summary stays exact."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from ..noise.temporal import TemporalCovariance
from ..reml.components import SourceCovariance
from .envelope import power_envelope
from .marginals import Marginals
from .mixture import PatchMixture
from .sources import Source, net_moment

type Rows = sparse.csr_array | None  # a linear map of the outputs; None keeps them all
type Times = slice | np.ndarray


class Distribution(Protocol):
    """Anything that gives the marginals of linear summaries of (n_outputs, n_times) values."""

    @property
    def n_times(self) -> int:
        """The number of time samples."""

    def mean(self, rows: Rows = None, times: Times = ...) -> np.ndarray:
        """Return the mean, shape (n_rows, n_times)."""

    def marginals(self, rows: Rows = None, times: Times = ...) -> Marginals:
        """Return the marginal distributions."""

    def envelope(self) -> np.ndarray:
        """Return the background's power over what its prior expects, shape (n_times,)."""

    def summed(self, weights: np.ndarray) -> Distribution:
        """Return the distribution of a weighted sum over time."""


@dataclass(frozen=True)
class Timeline:
    """Data and what is known of them over time.

    Attributes
    ----------
    data : ndarray, shape (n_modes, n_times)
        Whitened by the fitted covariance of noise and background.
    covariance : TemporalCovariance
        Of the noise.
    patterns : ndarray, shape (K, n_times)
        The temporal modes in which patches are active, coloured like the noise.
    pattern_noise : ndarray, shape (K,)
        The noise variance in each.
    """

    data: np.ndarray
    covariance: TemporalCovariance
    patterns: np.ndarray
    pattern_noise: np.ndarray

    def patch_variances(self) -> np.ndarray:
        """Split time into where patches are silent and where not, shape (2, n_times).

        In silence an amplitude errs by the noise that leaks in; otherwise also by what the
        sensors miss, which would not shrink with the signal if it were spread over all time.
        """
        power = self.patterns**2
        silent = np.maximum(self.covariance.variances() - power.sum(axis=0), 0)
        return np.array([silent, self.pattern_noise @ power])


@dataclass(frozen=True, eq=False)
class Background:
    """The distributed prior at its fitted weights.

    Attributes
    ----------
    weights, covariances : list
        Its components.
    output_axes : ndarray, shape (n_locations, n_components, k)
        As in the lead field.
    cross : ndarray, shape (n_outputs, n_modes)
        The covariance of the outputs with the whitened data.
    share : ndarray, shape (n_modes, n_modes)
        Its part of those data's covariance.
    """

    weights: list[float]
    covariances: list[SourceCovariance]
    output_axes: np.ndarray
    cross: np.ndarray
    share: np.ndarray

    def prior_variance(self, rows: Rows) -> np.ndarray:
        """Return the prior variance of each row, shape (n_rows,)."""
        terms = list(zip(self.weights, self.covariances, strict=True))
        n_locations, n_components, n_latents = self.output_axes.shape
        if rows is None:
            variances = sum((weight * q.diagonal() for weight, q in terms), np.zeros(n_locations))
            return (variances[:, None] * np.sum(self.output_axes**2, axis=2)).ravel()
        outputs = np.arange(n_locations * n_components)
        total = np.zeros(rows.shape[0])
        for k in range(n_latents):
            axis = (self.output_axes[:, :, k].ravel(), (outputs, outputs // n_components))
            on_latent = rows @ sparse.csr_array(axis)
            total += sum(weight * q.quadratic(on_latent) for weight, q in terms)
        return total


@dataclass(frozen=True, eq=False)
class Posterior:
    """Currents = background + patches, given the data. Either part may be absent."""

    n_outputs: int
    timeline: Timeline
    background: Background | None
    patches: PatchMixture | None

    @property
    def n_times(self) -> int:
        """The number of time samples."""
        return self.timeline.data.shape[1]

    def estimate(self, data: np.ndarray, rows: Rows = None) -> np.ndarray:
        """Return the mean for any whitened data (n_modes, k), shape (n_rows, k)."""
        parts = []
        if self.patches is not None:
            amplitudes = self.patches.mean_kernel @ data[: self.patches.n_modes]
            parts.append(mapped(rows, self.patches.loadings) @ amplitudes)
        if self.background is not None:
            parts.append(mapped(rows, self.background.cross) @ (data - self.patch_field(data)))
        if not parts:
            return np.zeros((self.n_outputs if rows is None else rows.shape[0], data.shape[1]))
        return reduce(iadd, parts)  # in place: fresh memory costs as much as the products

    def patch_field(self, data: np.ndarray) -> np.ndarray:
        """Return the patches' mean field for whitened data, in the same shape."""
        field = np.zeros_like(data)
        if self.patches is not None:
            n_modes = self.patches.n_modes
            field[:n_modes] = self.patches.mean_projector @ data[:n_modes]
        return field

    def mean(self, rows: Rows = None, times: Times = slice(None)) -> np.ndarray:
        """Return the mean, shape (n_rows, n_times)."""
        return self.estimate(self.timeline.data[:, times], rows)

    def marginals(self, rows: Rows = None, times: Times = slice(None)) -> Marginals:
        """Return the marginal distributions."""
        data, mean = self.timeline.data[:, times], self.mean(rows, times)
        cross = np.zeros((len(mean), 0))
        variance: np.ndarray = np.zeros(mean.shape)
        if self.background is not None:
            cross = mapped(rows, self.background.cross)
            spatial = self.background.prior_variance(rows) - np.einsum("ij,ij->i", cross, cross)
            variance = np.outer(np.maximum(spatial, 0), self.timeline.covariance.variances()[times])
        if self.patches is None:
            return Marginals.gaussian(mean, variance)
        leading, coupling = data[: self.patches.n_modes], cross[:, : self.patches.n_modes]
        time_variances = self.timeline.patch_variances()[:, times]
        touched, share, hit_mean, hit_variance = self.patches.hit_moments(
            mapped(rows, self.patches.loadings).tocsc(), leading, coupling, time_variances
        )
        missed_mean = np.zeros(hit_mean.shape)
        if self.background is not None:
            hit_mean += cross[touched] @ data
            hit_variance += variance[touched]
            variance += self.patches.field_variance(leading, coupling, time_variances)
            missed_mean = mean[touched] - share[:, None] * hit_mean
            missed_mean /= np.where(share < 1, 1 - share, np.inf)[:, None]
        return Marginals(mean, variance, touched, share, hit_mean, hit_variance, missed_mean)

    def envelope(self) -> np.ndarray:
        """Return the background's power over what its prior expects, shape (n_times,)."""
        line = self.timeline
        if self.background is None or not line.covariance.variances().any():
            return np.ones(self.n_times)
        residual = line.data - self.patch_field(line.data)
        return power_envelope(residual, self.background.share, line.covariance)

    def summed(self, weights: np.ndarray) -> Posterior:
        """Return the posterior of a weighted sum over time."""
        line, column = self.timeline, weights[:, None]
        covariance = line.covariance.summed(weights)
        summed = Timeline(
            line.data @ column, covariance, line.patterns @ column, line.pattern_noise
        )
        return replace(self, timeline=summed)

    def field(self) -> np.ndarray:
        """Return the whitened field of the mean, shape (n_modes, n_times)."""
        data = self.timeline.data
        field = self.patch_field(data)
        if self.background is not None:
            field += self.background.share @ (data - field)
        return field

    def focal_field(self) -> np.ndarray:
        """Return the patches' part of that field."""
        return self.patch_field(self.timeline.data)

    def kernel(self) -> np.ndarray:
        """Return the map from whitened data to the mean, shape (n_outputs, n_modes)."""
        return self.estimate(np.eye(len(self.timeline.data)))

    def moment(self, source: Source) -> np.ndarray:
        """Return a source's mean dipole moment given that it exists, shape (3, n_times)."""
        assert self.patches is not None
        kernel = net_moment(source, self.patches, self.patches.conditional[0])
        return kernel @ self.timeline.data[: self.patches.n_modes]

    def contrast(self, parts: Sequence[Posterior], weights: np.ndarray) -> Posterior:
        """Return the weighted sum of independent recordings that were fitted together."""
        terms = [(weight, part.timeline) for weight, part in zip(weights, parts, strict=True)]
        covariance = TemporalCovariance(
            np.sum([weight**2 * line.covariance.lags for weight, line in terms], axis=0),
            np.sum([weight**2 * line.covariance.offsets for weight, line in terms], axis=0),
        )
        timeline = Timeline(
            np.sum([weight * line.data for weight, line in terms], axis=0),
            covariance,
            np.sum([weight * line.patterns for weight, line in terms], axis=0),
            parts[0].timeline.pattern_noise,
        )
        return replace(self, timeline=timeline)


def mapped(rows: Rows, matrix: np.ndarray | sparse.sparray) -> Any:
    """Apply a map of the outputs, if there is one, to a matrix (n_outputs, k)."""
    return matrix if rows is None else rows @ matrix
