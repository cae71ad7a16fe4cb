"""The posterior of each output value, as a mixture of two Gaussians.

Under a focal prior an output is either missed by every patch or touched by one. Each case
keeps its exact probability, mean and variance. One Gaussian would give a wide interval to
every location that a patch touches once in a hundred draws.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from ..._utils.compiled import compiled

MAX_MIXTURE_Z = 35.0  # Gaussian tails underflow beyond


@dataclass(frozen=True)
class Marginals:
    """Marginal posteriors of outputs (n_rows, n_times).

    Attributes
    ----------
    mean : ndarray, shape (n_rows, n_times)
        The mean of the whole mixture.
    missed_variance : ndarray, shape (n_rows, n_times)
        The variance when no patch touches the row.
    touched : ndarray of int, shape (n_touched,)
        The rows that a patch may touch.
    share : ndarray, shape (n_touched,)
        The probability that one does.
    hit_mean, hit_variance, missed_mean : ndarray, shape (n_touched, n_times)
        The other moments of the two cases, in those rows.
    """

    mean: np.ndarray
    missed_variance: np.ndarray
    touched: np.ndarray
    share: np.ndarray
    hit_mean: np.ndarray
    hit_variance: np.ndarray
    missed_mean: np.ndarray

    @classmethod
    def gaussian(cls, mean: np.ndarray, variance: np.ndarray) -> Self:
        """Describe outputs that no patch touches."""
        return cls(mean, variance, np.zeros(0, int), np.zeros(0), mean[:0], mean[:0], mean[:0])

    @classmethod
    def mixed(cls, parts: Sequence[Marginals], weights: np.ndarray) -> Self:
        """Average over models, keeping the variance between them."""
        moments = np.zeros((2, 3, *parts[0].mean.shape))  # missed and hit; orders 0, 1 and 2
        for part, weight in zip(parts, weights, strict=True):
            for case, (share, mean, variance) in enumerate(part.cases()):
                moments[case, 0] += weight * share
                moments[case, 1] += weight * share * mean
                moments[case, 2] += weight * share * (variance + mean**2)
        total = np.maximum(moments[:, 0], 1e-300)
        means = moments[:, 1] / total
        variances = np.maximum(moments[:, 2] / total - means**2, 0)
        touched = np.flatnonzero(moments[1, 0, :, 0])
        return cls(
            moments[:, 1].sum(axis=0),
            variances[0],
            touched,
            np.minimum(moments[1, 0, touched, 0], 1.0),
            means[1, touched],
            variances[1, touched],
            means[0, touched],
        )

    def cases(self) -> np.ndarray:
        """Return probability, mean and variance if missed and if hit, shape (2, 3, rows, times)."""
        cases = np.zeros((2, 3, *self.mean.shape))
        cases[1, 0, self.touched] = self.share[:, None]
        cases[1, 1, self.touched], cases[1, 2, self.touched] = self.hit_mean, self.hit_variance
        cases[0] = 1 - cases[1, 0], self.mean, self.missed_variance
        cases[0, 1, self.touched] = self.missed_mean
        return cases

    def variance(self) -> np.ndarray:
        """Return the variance of the whole mixture, shape (n_rows, n_times)."""
        variance, share = self.missed_variance.copy(), self.share[:, None]
        between = share * (self.hit_mean - self.missed_mean) ** 2
        variance[self.touched] = (1 - share) * (variance[self.touched] + between)
        variance[self.touched] += share * self.hit_variance
        return variance

    def widened(self, relative_error: np.ndarray, envelope: np.ndarray) -> Marginals:
        """Add a relative error (n_rows,) to the patches, and scale the background over time."""
        extra = (relative_error[self.touched, None] * (self.hit_mean - self.missed_mean)) ** 2
        extra += self.missed_variance[self.touched] * np.maximum(envelope - 1, 0)
        missed = self.missed_variance * envelope if (envelope != 1).any() else self.missed_variance
        return replace(self, hit_variance=self.hit_variance + extra, missed_variance=missed)

    def uncertain_rows(self) -> np.ndarray | slice:
        """Return the rows whose intervals have any width."""
        return slice(None) if self.missed_variance.any() else self.touched

    def interval(self, z: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the quantiles at Φ(∓z), stretched if need be to hold the mean.

        ``z`` is one number, or one for each value in the uncertain rows.
        """
        rows = self.uncertain_rows()
        z = np.broadcast_to(z, self.mean[rows].shape)
        if isinstance(rows, slice):
            half_width = np.sqrt(self.missed_variance)
            half_width *= z
            lower, z = self.mean - half_width, z[self.touched]
            upper = np.add(self.mean, half_width, out=half_width)
        else:
            lower, upper = self.mean.copy(), self.mean.copy()
        if len(self.touched):
            mean, z = self.mean[self.touched], np.minimum(z, MAX_MIXTURE_Z)
            missed_sd, hit_sd = np.sqrt(self.missed_variance[self.touched]), self.hit_variance**0.5
            for bound, sign in ((lower, 1.0), (upper, -1.0)):
                quantiles = _lower_quantiles(
                    self.share, sign * self.missed_mean, missed_sd, sign * self.hit_mean, hit_sd, z
                )
                bound[self.touched] = sign * np.minimum(quantiles, sign * mean)
        return lower, upper


def least_z(cases: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the z at which each interval first holds the truth; cases are (2, 3, *truth.shape).

    A truth that sits on a point mass gets a random place within it, so that a correct
    posterior yields exactly half-normal values.
    """
    share, mean, variance = cases.swapaxes(0, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        standard = (truth - mean) / np.sqrt(variance)
        on_mass = np.isnan(standard)
        standard[on_mass] = rng.standard_normal(np.count_nonzero(on_mass))
        tails = [np.logaddexp(*(np.log(share) + special.log_ndtr(s * standard))) for s in (1, -1)]
    return -special.ndtri_exp(np.minimum(np.minimum(*tails), np.log(0.5)))


@compiled(inline="always")
def _below(x: float, mean: float, sd: float) -> tuple[float, float]:
    """Return a Gaussian's mass below x, and its density there."""
    if sd == 0:
        return (1.0 if x >= mean else 0.0), 0.0
    standard = (x - mean) / sd
    density = math.exp(-0.5 * standard**2) / (sd * math.sqrt(2 * math.pi))
    return 0.5 * math.erfc(-standard / math.sqrt(2)), density


@compiled(error_model="numpy")
def _lower_quantiles(
    shares: np.ndarray,
    missed_means: np.ndarray,
    missed_sds: np.ndarray,
    hit_means: np.ndarray,
    hit_sds: np.ndarray,
    z: np.ndarray,
) -> np.ndarray:
    """Solve F(x) = Φ(−z) by Newton's method on log F, within a shrinking bracket."""
    quantiles = np.empty_like(hit_means)
    for row, share in enumerate(shares):
        for t in range(quantiles.shape[1]):
            missed, missed_sd = missed_means[row, t], missed_sds[row, t]
            hit, hit_sd = hit_means[row, t], hit_sds[row, t]
            tail = 0.5 * math.erfc(z[row, t] / math.sqrt(2))
            if missed_sd == 0:
                before = share * _below(missed, hit, hit_sd)[0]
                if before <= tail <= before + 1 - share:
                    quantiles[row, t] = missed
                    continue
            own_missed, own_hit = missed - z[row, t] * missed_sd, hit - z[row, t] * hit_sd
            low, high = min(own_missed, own_hit), max(own_missed, own_hit)
            x = own_missed if share < tail and missed_sd > 0 else own_hit
            for _ in range(100):
                mass, density = _below(x, missed, missed_sd)
                hit_mass, hit_density = _below(x, hit, hit_sd)
                mass += share * (hit_mass - mass)
                density += share * (hit_density - density)
                error = math.log(max(mass, 1e-320) / tail)
                if abs(error) < 1e-7 or high - low < 1e-12 * hit_sd:
                    break
                low, high = (low, x) if error > 0 else (x, high)
                x -= error * mass / density
                if not low < x < high:
                    x = (low + high) / 2
            quantiles[row, t] = x
    return quantiles
