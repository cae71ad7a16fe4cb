"""The posterior of stationary sources, factored so that any linear summary stays exact."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from typing import Protocol

import numpy as np

from ..noise.temporal import TemporalCovariance
from .background import Background, BackgroundErrors, Rows, Times, mapped, square_root
from .envelope import power_envelope
from .marginals import Marginals
from .mixture import PatchMixture
from .parts import Amplitudes, Parts, patch_weights
from .quantiles import Quantiles
from .sources import Source, net_moment
from .unseen import Unseen


class Distribution(Protocol):
    """Anything that describes linear summaries of (n_outputs, n_times) values.

    With ``unseen``, quantiles and draws hold the errors that the data cannot show.
    """

    @property
    def n_times(self) -> int:
        """The number of time samples."""

    def mean(self, rows: Rows = None, times: Times = ...) -> np.ndarray:
        """Return the mean, shape (n_rows, n_times)."""

    def marginals(self, rows: Rows = None, times: Times = ...) -> Marginals:
        """Return the model's own marginal distributions."""

    def quantiles(self, rows: Rows, times: Times, unseen: bool) -> Quantiles:
        """Return the marginal distributions of the draws."""

    def draws(
        self, rows: Rows, times: Times, unseen: bool, sizes: list[int], rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield batches of joint draws, each of shape (size, n_rows, n_times)."""

    def envelope(self) -> np.ndarray:
        """Return the background's power over what its prior expects, shape (n_times,)."""

    def summed(self, weights: np.ndarray) -> Distribution:
        """Return the distribution of a weighted sum over time."""


class FitDistribution:
    """What follows from a distribution that is one background and some patches."""

    def parts(self, rows: Rows, times: Times, unseen: bool) -> Parts:
        """Return those two."""
        raise NotImplementedError

    def quantiles(self, rows: Rows, times: Times, unseen: bool) -> Quantiles:
        """Return the marginal distributions of the draws."""
        return Quantiles.of_parts([self.parts(rows, times, unseen)], np.ones(1))

    def draws(
        self, rows: Rows, times: Times, unseen: bool, sizes: list[int], rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield batches of joint draws, each of shape (size, n_rows, n_times)."""
        return self.parts(rows, times, unseen).draws(sizes, rng)

    def envelope(self) -> np.ndarray:
        """Return ones, for a prior that follows the activity over time by itself."""
        return np.ones(self.n_times)  # type: ignore[attr-defined]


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

    def noise_courses(self, times: Times, variances: np.ndarray) -> np.ndarray:
        """Return a factor (n, n) for some times, with the noise's correlations.

        ``variances`` (n_times,) are those that it is to have.
        """
        at, covariance = np.arange(len(variances))[times], self.covariance
        offsets = covariance.offsets[at]
        root = square_root(covariance.lags[abs(at[:, None] - at)] - offsets - offsets[:, None])
        return root * np.sqrt(variances[at] / np.maximum(np.sum(root**2, axis=0), 1e-200))


@dataclass(frozen=True, eq=False)
class Posterior(FitDistribution):
    """Currents = background + patches, given the data. Either part may be absent."""

    n_outputs: int
    timeline: Timeline
    background: Background | None
    patches: PatchMixture | None
    unseen: Unseen = Unseen()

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

    def parts(self, rows: Rows, times: Times, unseen: bool) -> Parts:
        """Return the background and the patches. With ``unseen``, the former follows its power."""
        line, error = self.timeline, self.unseen if unseen else Unseen()
        data, errors = line.data[:, times], None
        mean = np.zeros((self.n_outputs if rows is None else rows.shape[0], data.shape[1]))
        if self.background is not None:
            mean = mapped(rows, self.background.cross) @ (data - self.patch_field(data))
            power = (self.envelope() if unseen else 1) * line.covariance.variances()
            errors = BackgroundErrors(
                self.background,
                np.zeros((self.n_outputs, 0)),
                rows,
                np.ones(len(data)),
                np.zeros(1),
                power[None, times],
                lambda: line.noise_courses(times, power),
            )
        if self.patches is None:
            return Parts(mean, errors, None, None, error.gain)
        weights = patch_weights(self.patches, rows, error)
        return Parts(mean, errors, self.drawn_amplitudes(times), weights, error.gain)

    def drawn_amplitudes(self, times: Times) -> Amplitudes:
        """Return the distribution of the patches' amplitudes."""
        assert self.patches is not None
        line, (kernels, covariances) = self.timeline, self.patches.conditional
        profiles = line.patch_variances()
        active = np.sqrt(line.pattern_noise)[:, None] * line.patterns[:, times]
        # The data have few samples or few modes.
        maps, courses = np.linalg.qr(line.data[: self.patches.n_modes, times])
        return Amplitudes(
            kernels @ maps,
            courses,
            np.stack([kernels @ kernels.swapaxes(1, 2), covariances], axis=1),
            profiles[:, times],
            lambda: [line.noise_courses(times, profiles[0]), active],
        )

    def allowing(self, unseen: Unseen) -> Posterior:
        """Add the errors that the data cannot show."""
        return replace(self, unseen=unseen)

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
