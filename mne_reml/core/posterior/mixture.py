"""The posterior of the patches' currents: one Gaussian for each drawn configuration."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ..._utils.compiled import compiled
from ..focal.dictionary import Dictionary
from ..focal.problem import Draws
from ..reml.leadfield import LeadField


@dataclass(frozen=True, eq=False)
class PatchMixture:
    """Drawn patches. Each has d amplitudes, in units where its whitened field has norm one.

    Attributes
    ----------
    members : ndarray of int, shape (n_draws, k)
        The patches of each draw; -1 in empty slots.
    deviations : ndarray, shape (n_draws, k * d)
        The prior SD of their amplitudes; zero in empty slots.
    fields : ndarray, shape (n_unique, d, m)
        The whitened field of each unit amplitude.
    loadings : sparse array, shape (n_outputs, n_unique * d)
        The output of each unit amplitude, in A·m.
    moments : ndarray, shape (n_unique, d, 3)
        Its net dipole moment, in A·m and the head frame.
    centres : ndarray of int, shape (n_unique,)
        The location of each patch.
    extents : ndarray, shape (n_unique,)
        Its radius in metres.
    """

    members: np.ndarray
    deviations: np.ndarray
    fields: np.ndarray
    loadings: sparse.csc_array
    moments: np.ndarray
    centres: np.ndarray
    extents: np.ndarray

    @classmethod
    def build(
        cls, draws: Draws, dictionary: Dictionary, lead: LeadField, whitener: np.ndarray
    ) -> Self:
        """Attach currents to the sampler's draws, and whiten their fields by a matrix (m, m)."""
        candidates, n_fields = draws.candidates, dictionary.fields.shape[1]
        fields = dictionary.fields[candidates] @ whitener.T
        norms = np.linalg.norm(fields, axis=(1, 2))
        loadings = dictionary.loadings(candidates, lead)
        loadings.data /= np.repeat(np.repeat(norms, n_fields), np.diff(loadings.indptr))
        return cls(
            draws.members,
            draws.deviations * np.repeat(norms[draws.members], n_fields, axis=1),
            fields / norms[:, None, None],
            loadings,
            dictionary.moments(candidates) / norms[:, None, None],
            dictionary.centres[candidates],
            dictionary.extents[candidates % len(dictionary.extents)],
        )

    @property
    def n_modes(self) -> int:
        """The number of leading sensor modes that the fields live in."""
        return self.fields.shape[2]

    @cached_property
    def columns(self) -> np.ndarray:
        """Each draw's columns of ``loadings``, shape (n_draws, r); negative if empty."""
        n_fields = self.fields.shape[1]
        columns = self.members[:, :, None] * n_fields + np.arange(n_fields)
        return columns.reshape(len(columns), -1)

    @cached_property
    def conditional(self) -> tuple[np.ndarray, np.ndarray]:
        """Each draw's kernel (n_draws, r, m) and posterior covariance (n_draws, r, r)."""
        fields, sd = self.drawn_fields(), self.deviations
        scale = sd[:, :, None] * sd[:, None]
        precision = np.eye(sd.shape[1]) + scale * (fields @ fields.swapaxes(1, 2))
        covariances = scale * np.linalg.inv(precision)
        return covariances @ fields, covariances

    @cached_property
    def mean_kernel(self) -> np.ndarray:
        """The map from whitened data to mean amplitudes, shape (n_unique * d, m)."""
        return self.averaged(self.conditional[0])

    def averaged(self, values: np.ndarray) -> np.ndarray:
        """Turn each draw's values (n_draws, r, k) into each field's mean, (n_unique * d, k)."""
        columns = self.columns.ravel()
        used = np.flatnonzero(columns >= 0)
        average = sparse.csr_array(
            (np.full(len(used), 1 / len(values)), (columns[used], used)),
            shape=(self.loadings.shape[1], len(columns)),
        )
        return average @ values.reshape(len(columns), -1)

    @cached_property
    def mean_projector(self) -> np.ndarray:
        """The map from whitened data to the patches' mean field, shape (m, m)."""
        return self.fields.reshape(-1, self.n_modes).T @ self.mean_kernel

    def drawn_fields(self) -> np.ndarray:
        """Return each draw's fields, shape (n_draws, r, m); arbitrary in empty slots."""
        return self.fields.reshape(-1, self.n_modes)[self.columns]

    def hit_moments(
        self,
        loadings: sparse.csc_array,
        data: np.ndarray,
        coupling: np.ndarray,
        time_variances: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the touched rows, their shares, and the mean and variance given a touch.

        ``loadings`` (n_rows, n_unique * d) and ``data`` (m, n_times) say what is wanted.
        The background gives up ``coupling`` (n_rows, m or 0) times the patches' field.
        ``time_variances`` (2, n_times) scale the error from noise alone, and the whole
        posterior covariance.
        """
        touched, rows = np.unique(loadings.indices, return_inverse=True)
        kernels, covariances = self.conditional
        counts, first, second, errors = _accumulate(
            loadings.indptr.astype(np.int64),
            rows.astype(np.int64),
            loadings.data,
            self.columns,
            self.fields.reshape(-1, self.n_modes),
            kernels,
            kernels @ kernels.swapaxes(1, 2),
            covariances,
            np.ascontiguousarray(data),
            np.ascontiguousarray(coupling[touched]),
        )
        mean = first / counts[:, None]
        variance = np.maximum((second + errors @ time_variances) / counts[:, None] - mean**2, 0)
        return touched, counts / len(kernels), mean, variance

    def field_variance(
        self, data: np.ndarray, coupling: np.ndarray, time_variances: np.ndarray
    ) -> np.ndarray:
        """Return the variance of ``coupling`` times the patches' field, (n_rows, n_times).

        It is a small term over every row, so an even subset of the draws serves.
        """
        subset = slice(None, None, max(1, len(self.members) // 16))
        fields, (kernels, covariances) = self.drawn_fields()[subset], self.conditional
        kernels, covariances = kernels[subset], covariances[subset]
        flat = fields.reshape(-1, self.n_modes)
        within = [
            np.sum(coupling @ (flat.T @ (c @ fields).reshape(flat.shape)) * coupling, axis=1)
            for c in (kernels @ kernels.swapaxes(1, 2), covariances)
        ]
        variance = np.column_stack(within) @ time_variances
        mean = coupling @ (flat.T @ kernels.reshape(flat.shape) @ data) / len(fields)
        for field, kernel in zip(fields, kernels, strict=True):
            deviation = (coupling @ field.T) @ (kernel @ data)
            deviation -= mean
            variance += np.square(deviation, out=deviation)
        return variance / len(fields)


@compiled(fastmath=True)
def _accumulate(
    starts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    fields: np.ndarray,
    kernels: np.ndarray,
    noise_covariances: np.ndarray,
    covariances: np.ndarray,
    data: np.ndarray,
    coupling: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sum each row's moments over the draws that touch it."""
    n_rows, n_times = len(coupling), data.shape[1]
    counts, errors = np.zeros(n_rows), np.zeros((n_rows, 2))
    first, second = np.zeros((n_rows, n_times)), np.zeros((n_rows, n_times))
    weights, course = np.zeros((n_rows, columns.shape[1])), np.empty(n_times)
    last_draw, hit = np.full(n_rows, -1), np.empty(n_rows, np.int64)
    for draw in range(len(columns)):
        n_hit, rank = 0, np.count_nonzero(columns[draw] >= 0)
        for j in range(rank):
            for at in range(starts[columns[draw, j]], starts[columns[draw, j] + 1]):
                row = rows[at]
                if last_draw[row] != draw:
                    last_draw[row], hit[n_hit], n_hit = draw, row, n_hit + 1
                    weights[row] = 0.0
                weights[row, j] += values[at]
        amplitudes = kernels[draw, :rank] @ data
        for row in hit[:n_hit]:
            counts[row] += 1
            course[:] = 0.0
            for j in range(rank):
                weight, column = weights[row, j], columns[draw, j]
                for mode in range(coupling.shape[1]):
                    weight -= coupling[row, mode] * fields[column, mode]
                weights[row, j] = weight
                if weight == 0:
                    continue
                for t in range(n_times):
                    course[t] += weight * amplitudes[j, t]
                for i in range(j + 1):
                    pair = (1 if i == j else 2) * weight * weights[row, i]
                    errors[row, 0] += pair * noise_covariances[draw, j, i]
                    errors[row, 1] += pair * covariances[draw, j, i]
            for t in range(n_times):
                first[row, t] += course[t]
                second[row, t] += course[t] ** 2
    return counts, first, second, errors
