"""The distributed part of a posterior, and its errors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from ..reml.components import SourceCovariance

type Rows = sparse.csr_array | None  # a linear map of the outputs; None keeps them all
type Times = slice | np.ndarray

_MOST_DENSE_ROWS = 400  # whose covariance is decomposed; more are drawn through the prior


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
        if rows is None:
            variances = sum(
                (weight * q.diagonal() for weight, q in terms), np.zeros(len(self.output_axes))
            )
            return (variances[:, None] * np.sum(self.output_axes**2, axis=2)).ravel()
        if all(q.is_diagonal() for q in self.covariances) and self.output_axes.shape[1] == 1:
            return np.asarray(rows.power(2) @ self.prior_variance(None))
        latents = sparse.vstack([rows @ axis for axis in self._latents], format="csr")
        each = (w * q.quadratic(latents).reshape(-1, rows.shape[0]).sum(axis=0) for w, q in terms)
        return sum(each, np.zeros(rows.shape[0]))

    def times_prior(self, values: np.ndarray) -> np.ndarray:
        """Multiply values (n_outputs, k) by the outputs' prior covariance."""
        terms = zip(self.weights, self.covariances, strict=True)
        each = (w * (a @ q.times(a.T @ values)) for w, q in terms for a in self._latents)
        return sum(each, np.zeros(values.shape))

    def draw_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw outputs (n_outputs, count) from the prior."""
        terms = zip(self.weights, self.covariances, strict=True)
        each = (w**0.5 * (a @ q.draw(count, rng)) for w, q in terms for a in self._latents)
        return sum(each, np.zeros((len(self.cross), count)))

    @cached_property
    def _latents(self) -> list[sparse.csr_array]:
        """For each latent of a location, its map (n_outputs, n_locations) to the outputs."""
        outputs, n_components = np.arange(len(self.cross)), self.output_axes.shape[1]
        return [
            sparse.csr_array((axis.ravel(), (outputs, outputs // n_components)))
            for axis in np.moveaxis(self.output_axes, 2, 0)
        ]


@dataclass(frozen=True, eq=False)
class BackgroundErrors:
    """The sum over temporal modes of a course times an error with the covariance P − X G Xᵀ.

    P is the prior covariance of the rows, and X their covariance with the data.

    Attributes
    ----------
    background : Background
        Gives X, and P but for the diffuse part.
    diffuse : ndarray, shape (n_outputs, n or 0)
        A factor of that part.
    rows : sparse array or None
        The map of the outputs.
    spectrum, noise : ndarray, shapes (n,) and (J,)
        The diagonal of G⁻¹ is ``spectrum + noise[j]``. J is one, or the number of modes.
    profiles : ndarray, shape (J, n_times)
        The squared courses, summed over the modes that share each G.
    courses : callable
        Gives the courses, shape (K, n_times).
    """

    background: Background
    diffuse: np.ndarray
    rows: Rows
    spectrum: np.ndarray
    noise: np.ndarray
    profiles: np.ndarray
    courses: Callable[[], np.ndarray]

    def variance(self) -> np.ndarray:
        """Return the variances, shape (n_rows, n_times)."""
        prior = self.background.prior_variance(self.rows)
        prior = (prior + np.sum(mapped(self.rows, self.diffuse) ** 2, axis=1))[:, None]
        return np.maximum(prior - self._cross**2 @ self._gains.T, 1e-12 * prior) @ self.profiles

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw errors, shape (count, n_rows, n_times)."""
        courses = self._courses
        if len(self._cross) > _MOST_DENSE_ROWS:
            return np.array([self._draw_outputs(rng) @ courses for _ in range(count)])
        white = rng.standard_normal((len(courses), count, len(self._cross)), np.float32)
        errors = (white @ self._roots).reshape(len(courses), -1)
        return (errors.T @ courses).reshape(count, len(self._cross), -1)

    @cached_property
    def _cross(self) -> np.ndarray:
        return np.asarray(mapped(self.rows, self.background.cross))

    @cached_property
    def _gains(self) -> np.ndarray:
        return 1 / (self.spectrum + self.noise[:, None])

    @cached_property
    def _courses(self) -> np.ndarray:
        return self.courses()

    @cached_property
    def _roots(self) -> np.ndarray:
        """Factors (J, n_rows, n_rows) of the covariances, transposed."""
        rows = np.eye(len(self._cross)) if self.rows is None else self.rows.toarray()
        prior = rows @ self._times_prior(rows.T)
        return square_root(prior - self._cross * self._gains[:, None] @ self._cross.T)

    def _times_prior(self, values: np.ndarray) -> np.ndarray:
        return self.background.times_prior(values) + self.diffuse @ (self.diffuse.T @ values)

    def _draw_outputs(self, rng: np.random.Generator) -> np.ndarray:
        """Draw currents and their data, and take off what those tell (Matheron's rule)."""
        (regression, rest), count = self._data_given_outputs, len(self._courses)
        outputs = self.background.draw_prior(count, rng)
        outputs += self.diffuse @ rng.standard_normal((self.diffuse.shape[1], count))
        white = rng.standard_normal((2, len(rest), count))
        data = regression.T @ outputs + rest @ white[0] + np.sqrt(self.noise) * white[1]
        return np.asarray(mapped(self.rows, outputs) - self._cross @ (self._gains.T * data))

    @cached_property
    def _data_given_outputs(self) -> tuple[np.ndarray, np.ndarray]:
        """P⁺X for all outputs, and a factor (n, n) of the fields that the outputs do not fix."""
        cross, diffuse = self.background.cross, self.diffuse
        # The preconditioner is exact unless a prior correlates the outputs.
        own = self.background.prior_variance(None)[:, None]
        own = own + 1e-6 * np.mean(own[:, 0] + np.sum(diffuse**2, axis=1))
        inner = np.linalg.inv(np.eye(diffuse.shape[1]) + diffuse.T @ (diffuse / own))

        def on_columns(function: Callable[[np.ndarray], np.ndarray]) -> LinearOperator:
            shape = (cross.size, cross.size)
            return LinearOperator(shape, lambda x: function(x.reshape(cross.shape)), dtype=float)

        norms = np.maximum(np.linalg.norm(cross, axis=0), 1e-150)
        solved = cg(
            on_columns(self._times_prior),
            (cross / norms).ravel(),
            rtol=1e-3,
            maxiter=300,
            M=on_columns(lambda x: (x - diffuse @ (inner @ (diffuse.T @ (x / own)))) / own),
        )[0]
        regression = solved.reshape(cross.shape) * norms
        explained = regression.T @ self._times_prior(regression)
        return regression, square_root(np.diag(self.spectrum) - explained)


def square_root(covariance: np.ndarray) -> np.ndarray:
    """Return the symmetric root of covariances (..., n, n), which may be singular."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ vectors.swapaxes(-1, -2)


def mapped(rows: Rows, matrix: np.ndarray | sparse.sparray) -> Any:
    """Apply a map of the outputs, if there is one, to a matrix (n_outputs, k)."""
    return matrix if rows is None else rows @ matrix
