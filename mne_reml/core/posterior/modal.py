"""The posterior of a response with a time structure of its own.

Space and time are each turned onto axes along which all but the patches is independent. Value i
of temporal mode m then has the variance 1 + dᵢsₘ, and the modes can be solved one by one.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._utils.compiled import compiled
from .background import Background, BackgroundErrors, Rows, Times, mapped
from .joint import FitDistribution
from .marginals import Marginals
from .mixture import PatchMixture
from .parts import Amplitudes, Parts, patch_weights
from .sources import Source, net_moment
from .unseen import Unseen


@dataclass(frozen=True, eq=False)
class ModalPosterior(FitDistribution):
    """Currents = background + patches, given the data.

    Attributes
    ----------
    data : ndarray, shape (K, n)
        Whitened by the noise, in each temporal mode.
    courses : ndarray, shape (K, n_times)
        The time course of each mode.
    variances : ndarray, shape (K,)
        s, the factor on every prior variance in each.
    spectrum : ndarray, shape (n,)
        d, the variance of the background's field and of the field error.
    background : Background
        At s = 1. Its ``cross`` and ``share`` include the diffuse part.
    diffuse : ndarray, shape (n_outputs, n or 0)
        A factor of that part's prior covariance.
    patches : PatchMixture or None
        Their deviations are those over all the modes that they live in.
    n_focal : int
        The number of those modes, which come first.
    leaks : ndarray, shape (K,)
        The share of each other mode's noise that the choice of the first let into them.
    error_scale : float
        On all variances, for a weighted sum of epochs.
    unseen : Unseen
        The errors that the data cannot show.
    """

    data: np.ndarray
    courses: np.ndarray
    variances: np.ndarray
    spectrum: np.ndarray
    background: Background
    diffuse: np.ndarray
    patches: PatchMixture | None
    n_focal: int
    leaks: np.ndarray
    error_scale: float = 1.0
    unseen: Unseen = Unseen()

    @property
    def n_times(self) -> int:
        """The number of time samples."""
        return self.courses.shape[1]

    def mean(self, rows: Rows = None, times: Times = slice(None)) -> np.ndarray:
        """Return the mean, shape (n_rows, n_times)."""
        mean = self._background_mean(rows, times)
        if self.patches is not None:
            loadings = mapped(rows, self.patches.loadings)
            mean += loadings @ self._mean_amplitudes @ self.courses[: self.n_focal, times]
        return mean

    def marginals(self, rows: Rows = None, times: Times = slice(None)) -> Marginals:
        """Return the marginal distributions.

        The patches' error and the background's, given the patches, are added as if independent.
        Since one takes what the other leaves, that is somewhat too wide where a patch lies.
        """
        courses, variance = self.courses[:, times], self._errors(rows, times).variance()
        mean = self.mean(rows, times)
        if self.patches is None:
            return Marginals.gaussian(mean, variance)
        loadings, focal = mapped(rows, self.patches.loadings).tocsc(), courses[: self.n_focal]
        touched, at = np.unique(loadings.indices, return_inverse=True)
        counts, first, second, errors = _accumulate(
            loadings.indptr.astype(np.int64),
            at.astype(np.int64),
            loadings.data,
            self.patches.columns,
            self.amplitudes,
            np.ascontiguousarray(np.moveaxis(self._covariances, 1, 3)),
            len(touched),
        )
        first /= counts[:, None]
        between = second / counts[:, None, None] - first[:, :, None] * first[:, None]
        pairs = (focal[:, None] * focal).reshape(-1, focal.shape[1])
        spread = np.maximum(between.reshape(len(touched), len(pairs)) @ pairs, 0)
        profiles = self.error_scale * np.vstack([focal**2, self.leaks @ courses**2])
        spread += errors / counts[:, None] @ profiles
        share, own = counts / len(self.amplitudes), first @ focal
        missed = mean[touched] - share[:, None] * own
        hit_variance = variance[touched] + spread
        return Marginals(mean, variance, touched, share, missed + own, hit_variance, missed)

    def parts(self, rows: Rows, times: Times, unseen: bool) -> Parts:
        """Return the background and the patches."""
        background = self._background_mean(rows, times), self._errors(rows, times)
        error = self.unseen if unseen else Unseen()
        if self.patches is None:
            return Parts(*background, None, None, error.gain)
        weights = patch_weights(self.patches, rows, error)
        return Parts(*background, self.drawn_amplitudes(times), weights, error.gain)

    def drawn_amplitudes(self, times: Times) -> Amplitudes:
        """Return the distribution of the patches' amplitudes."""
        courses = self.courses[:, times]
        scaled = np.sqrt(self.error_scale) * courses
        errors = [*scaled[: self.n_focal, None], np.sqrt(self.leaks)[:, None] * scaled]
        profiles = np.array([np.sum(each**2, axis=0) for each in errors])
        focal = courses[: self.n_focal]
        return Amplitudes(self.amplitudes, focal, self._covariances, profiles, lambda: errors)

    def allowing(self, unseen: Unseen) -> ModalPosterior:
        """Add the errors that the data cannot show."""
        return self._with_caches(unseen=unseen)

    def summed(self, weights: np.ndarray) -> ModalPosterior:
        """Return the posterior of a weighted sum over time."""
        return self._with_caches(courses=self.courses @ weights[:, None])

    def _with_caches(self, **changes: Any) -> ModalPosterior:
        """Change fields that no cache depends on."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _background_mean(self, rows: Rows, times: Times) -> np.ndarray:
        cross = mapped(rows, self.background.cross)
        return np.linalg.multi_dot([cross, self._solved.T, self.courses[:, times]])

    def _errors(self, rows: Rows, times: Times) -> BackgroundErrors:
        variances = np.maximum(self.variances, 1e-200)
        courses = np.sqrt(self.error_scale * variances)[:, None] * self.courses[:, times]
        prior = self.background, self.diffuse, rows, self.spectrum
        return BackgroundErrors(*prior, 1 / variances, courses**2, lambda: courses)

    def field(self) -> np.ndarray:
        """Return the whitened field of the mean, shape (n, n_times)."""
        return self.modal_field().T @ self.courses

    def modal_field(self) -> np.ndarray:
        """Return that field in each temporal mode, shape (K, n)."""
        return self._patch_field + self._solved @ self.background.share

    def focal_field(self) -> np.ndarray:
        """Return the patches' part of that field."""
        return self._patch_field.T @ self.courses

    def kernel(self) -> np.ndarray:
        """Return the modes' maps from data to mean, averaged by their signal, (n_outputs, n)."""
        shares, size = self.variances / self.variances.sum(), len(self.spectrum)
        to_background = np.diag(shares @ self._gains)
        if self.patches is None:
            return self.background.cross @ to_background
        fields, to_patches = self.patches.fields.reshape(-1, size), 0.0
        drawn = self.patches.drawn_fields()
        for mode, share in enumerate(shares[: self.n_focal]):
            kernels = self._covariances[:, mode] @ drawn * self._precisions[mode]
            kernel = share * self.patches.averaged(kernels)
            to_background -= self._gains[mode, :, None] * (fields.T @ kernel)
            to_patches = to_patches + kernel
        return self.background.cross @ to_background + self.patches.loadings @ to_patches

    def moment(self, source: Source) -> np.ndarray:
        """Return a source's mean dipole moment given that it exists, shape (3, n_times)."""
        assert self.patches is not None
        return net_moment(source, self.patches, self.amplitudes) @ self.courses[: self.n_focal]

    def contrast(self, parts: Sequence[ModalPosterior], weights: np.ndarray) -> ModalPosterior:
        """Return the weighted sum of independent recordings that were fitted together."""
        if len(parts) == 1 and weights[0] == 1:
            return parts[0]
        data = np.tensordot(weights, [part.data for part in parts], 1)
        scale = float(weights**2 @ [part.error_scale for part in parts])
        return replace(self, data=data, error_scale=scale)

    @cached_property
    def amplitudes(self) -> np.ndarray:
        """Each draw's mean amplitudes in the focal modes, shape (n_draws, r, n_focal)."""
        assert self.patches is not None
        weighted = (self.data * self._precisions)[: self.n_focal]
        met = (self.patches.fields.reshape(-1, len(self.spectrum)) @ weighted.T)[
            self.patches.columns
        ]
        return np.einsum("dmij,djm->dim", self._covariances[:, :-1], met, order="C")

    @cached_property
    def _precisions(self) -> np.ndarray:
        return 1 / (1 + np.outer(self.variances, self.spectrum))

    @cached_property
    def _gains(self) -> np.ndarray:
        return self.variances[:, None] * self._precisions

    @cached_property
    def _covariances(self) -> np.ndarray:
        """Each draw's posterior covariance in each focal mode, then under noise alone."""
        assert self.patches is not None
        sd, shares = self.patches.deviations, self.variances[: self.n_focal]
        shares = shares / shares.sum()
        precisions = np.vstack([self._precisions[: self.n_focal], np.ones(len(self.spectrum))])
        fields = self.patches.fields.reshape(-1, len(self.spectrum))
        grams = _grams(fields, self.patches.columns, precisions)
        scale = (sd[:, :, None] * sd[:, None])[:, None] * np.r_[shares, shares.min()][:, None, None]
        return scale * np.linalg.inv(np.eye(sd.shape[1]) + scale * grams)

    @cached_property
    def _mean_amplitudes(self) -> np.ndarray:
        assert self.patches is not None
        return self.patches.averaged(self.amplitudes)

    @cached_property
    def _patch_field(self) -> np.ndarray:
        field = np.zeros_like(self.data)
        if self.patches is not None:
            fields = self.patches.fields.reshape(-1, len(self.spectrum))
            field[: self.n_focal] = self._mean_amplitudes.T @ fields
        return field

    @cached_property
    def _solved(self) -> np.ndarray:
        return self._gains * (self.data - self._patch_field)


def unexplained_share(posteriors: Sequence[ModalPosterior]) -> float:
    """Return the share of the response's energy that the means' fields leave, beyond the noise."""
    left = whole = variance = 0.0
    for each in posteriors:
        # Only modes in which the response could show: the others would add nothing but noise.
        active = each.variances * each.spectrum.sum() > np.sqrt(2 * len(each.spectrum))
        data, noise = each.data[active], each.error_scale * each.data[active].size
        left += np.sum((data - each.modal_field()[active]) ** 2) - noise
        whole += np.sum(data**2) - noise
        variance += 2 * each.error_scale * noise
    left -= 2 * np.sqrt(variance)  # what chance alone would leave
    return float(np.clip(left / whole, 0, 1)) if whole > 0 else 0.0


@compiled(fastmath=True)
def _grams(fields: np.ndarray, columns: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Return the products (n_draws, M, r, r) of each draw's fields under precisions (M, m)."""
    n_draws, rank = columns.shape
    grams, product = np.zeros((n_draws, len(precisions), rank, rank)), np.empty(fields.shape[1])
    for draw in range(n_draws):
        for i in range(np.count_nonzero(columns[draw] >= 0)):
            for j in range(i + 1):
                first, second = columns[draw, i], columns[draw, j]
                for at in range(np.uint64(len(product))):
                    product[at] = fields[first, at] * fields[second, at]
                for mode in range(len(precisions)):
                    total = 0.0
                    for at in range(np.uint64(len(product))):
                        total += product[at] * precisions[mode, at]
                    grams[draw, mode, i, j] = grams[draw, mode, j, i] = total
    return grams


@compiled(fastmath=True)
def _accumulate(
    starts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    amplitudes: np.ndarray,
    covariances: np.ndarray,
    n_rows: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sum each row's moments in the temporal modes over the draws that touch it."""
    n_draws, n_columns, n_modes = amplitudes.shape
    counts, errors = np.zeros(n_rows), np.zeros((n_rows, n_modes + 1))
    first, second = np.zeros((n_rows, n_modes)), np.zeros((n_rows, n_modes, n_modes))
    weights, own = np.zeros((n_rows, n_columns)), np.empty(n_modes)
    last_draw, hit = np.full(n_rows, -1), np.empty(n_rows, np.int64)
    for draw in range(n_draws):
        n_hit = 0
        for j in range(np.count_nonzero(columns[draw] >= 0)):
            for at in range(starts[columns[draw, j]], starts[columns[draw, j] + 1]):
                row = rows[at]
                if last_draw[row] != draw:
                    last_draw[row], hit[n_hit], n_hit = draw, row, n_hit + 1
                    weights[row] = 0.0
                weights[row, j] += values[at]
        for row in hit[:n_hit]:
            counts[row] += 1
            own[:] = 0.0
            for j in range(n_columns):
                if weights[row, j] == 0:
                    continue
                for mode in range(n_modes):
                    own[mode] += weights[row, j] * amplitudes[draw, j, mode]
                for i in range(j + 1):
                    pair = (1 if i == j else 2) * weights[row, j] * weights[row, i]
                    for mode in range(n_modes + 1 if pair else 0):
                        errors[row, mode] += pair * covariances[draw, j, i, mode]
            for mode in range(n_modes):
                first[row, mode] += own[mode]
                for other in range(n_modes):
                    second[row, mode, other] += own[mode] * own[other]
    return counts, first, second, errors
