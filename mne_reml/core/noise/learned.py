"""The noise's covariance in space, learned on an average whose response takes few courses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from ..reml.components import Component, ComponentStack
from .level import rough_noise_level
from .observation import Observation
from .spatial import SpatialNoise, fit_held_out, fit_noise

# Times the energy that white noise reaches by chance. A covariance from so few samples leaves the
# noise itself nearly that loud in some courses.
_LOUD = 2.0


def dispersion(white: np.ndarray) -> float:
    """Return the mean square of the eigenvalues of noise (n, N) over their squared mean.

    It is one for white noise. Products between different samples tell it, however few they are.
    """
    (size, count), energies = white.shape, np.sum(white**2, axis=0)
    gram = white.T @ white if count < size else white @ white.T
    if not (pairs := energies.sum() ** 2 - np.sum(energies**2)) > 0:
        return 1.0
    return float(size * (np.sum(gram**2) - np.sum(energies**2)) / pairs)


@dataclass(frozen=True, eq=False)
class NoiseLearner:
    """Shrinks the covariance of noise samples towards smooth shapes and each channel's own noise.

    Attributes
    ----------
    shapes : callable
        Gives components for a covariance; the first ``n_whole`` as in :func:`fit_noise`.
    channels : ndarray, shape (n_modes, n_channels)
        Each channel's pattern in the modes.
    n_whole, n_leading : int
        The latter is the number of modes that sources reach.
    """

    shapes: Callable[[np.ndarray], Mapping[str, Component]]
    channels: np.ndarray
    n_whole: int
    n_leading: int

    def learn(self, epochs: Observation, outside: np.ndarray) -> tuple[SpatialNoise, np.ndarray]:
        """Learn on whole epochs, whose response lies in the samples of a mask (n_times,).

        A covariance whitens its own samples too well, beside which the others would pass for a
        response. So this also returns what to add to the epochs (n_epochs, n_modes, n_times) to
        make those as loud as if each had been left out.
        """
        n_epochs, samples = len(epochs.naves), np.hstack([*epochs.samples])
        axes, shares, _ = np.linalg.svd(epochs.analysis @ (epochs.courses * outside).T)
        allowed = np.kron(np.eye(n_epochs), axes[:, shares > 1 / 2])
        # The baseline alone is enough to tell the response's courses from the noise's.
        first = self._fit(epochs.baseline).whitener
        loud = _loud_courses(first @ samples @ allowed) @ allowed.T
        quiet = np.linalg.svd(loud)[2][len(loud) :]
        own = samples @ quiet.T
        noise = self._fit(own)
        leverage = np.mean(np.sum(own * np.linalg.solve(noise.covariance, own), axis=0))
        leverage *= noise.weights["baseline"] / len(quiet)
        # Sherman and Morrison: leaving a sample out divides its whitened values by 1 − leverage.
        excess = np.array(np.hsplit(own @ quiet, n_epochs)) * leverage / (1 - leverage)
        # Real noise has loud courses too. Each stays noise as far as the baseline shows more of
        # its field than the covariance holds already, seen through a filter made without the
        # baseline.
        fields, weight = samples @ loud.T, noise.weights["baseline"]
        early = own - own @ quiet @ allowed @ (quiet @ allowed).T
        filters = np.linalg.solve(noise.covariance - weight * covariance_of(early), fields)
        filters /= np.sum(filters * fields, axis=0)
        shown, held = (np.mean((filters.T @ x) ** 2, axis=1) for x in (epochs.baseline, own))
        shown *= 1 + 2 * np.sqrt(2 / epochs.baseline.shape[1])  # two standard errors
        further = fields * np.clip((shown - held) * samples.shape[1], 0, 1) @ fields.T
        further *= weight / len(quiet)
        noise = replace(noise, covariance=noise.covariance + further)
        return noise, excess @ epochs.courses / np.sqrt(epochs.naves)[:, None, None]

    def _fit(self, samples: np.ndarray) -> SpatialNoise:
        """Weigh the shapes and the samples' own covariance, each half of them on the other."""
        whole = covariance_of(samples)
        shapes = dict(self.shapes(whole))
        shapes["sensor noise"] = self._unpredicted(samples, [*shapes.values()])
        halves = samples[:, ::2], samples[:, 1::2]
        folds = [(covariance_of(own), other) for own, other in (halves, halves[::-1])]
        weights, errors = fit_held_out(folds, [*shapes.values()], self.n_whole)
        sizes = len(samples), self.n_leading
        return SpatialNoise.of(shapes | {"baseline": whole}, weights, errors, sizes)

    def _unpredicted(self, samples: np.ndarray, shapes: list[Component]) -> np.ndarray:
        """Return independent noise, as loud in each channel as what the others do not predict."""
        weights = fit_noise(samples, shapes, self.n_whole).weights
        smooth = ComponentStack(shapes, len(samples)).combine(weights)
        filters = linalg.cho_solve(linalg.cho_factor(smooth), self.channels)
        # A channel that was set aside has a pattern of rounding errors, and no noise.
        precisions = np.sum(filters * self.channels, axis=0)
        precisions[precisions < 1e-12 * np.median(precisions)] = np.inf
        factor = self.channels * np.sqrt(np.mean((filters.T @ samples) ** 2, axis=1)) / precisions
        return factor @ factor.T


def covariance_of(samples: np.ndarray) -> np.ndarray:
    """Return the mean outer product of samples (n, N)."""
    return samples @ samples.T / samples.shape[1]


def _loud_courses(white: np.ndarray) -> np.ndarray:
    """Return the courses (k, N) that stand out of white noise (n, N); a quarter at most."""
    if not white.size:
        return white[:0]
    _, sizes, courses = np.linalg.svd(white, full_matrices=False)
    chance = rough_noise_level(white, 1.0) * np.sum(np.sqrt(white.shape)) ** 2
    return courses[: min(np.count_nonzero(sizes**2 > _LOUD * chance), -(-len(sizes) // 4))]
