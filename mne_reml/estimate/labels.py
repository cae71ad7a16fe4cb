"""Label time courses with their own uncertainty."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import mne
import numpy as np
from scipy import sparse

from .._utils.summaries import Summarized, counted, some_names, time_span
from ..adapters.space import AnyLabel, Space
from .uncertainty import Uncertainty


@dataclass(frozen=True, eq=False, repr=False)
class LabelTimeCourses(Summarized):
    """The mean current of labels over time.

    Attributes
    ----------
    names : list of str
        Of the labels.
    times : ndarray, shape (n_times,)
        In seconds.
    data : ndarray, shape (n_labels, n_times) or (n_labels, 3, n_times)
        The posterior mean, in A·m; with three components for a vector estimate.
    """

    names: list[str]
    times: np.ndarray
    data: np.ndarray
    _uncertainty: Uncertainty = field(repr=False)

    @property
    def variance(self) -> np.ndarray:
        """The model's posterior variance in (A·m)², shaped like ``data``."""
        return self._uncertainty.variance().reshape(self.data.shape)

    def credible_interval(
        self, level: float = 0.95, *, calibrated: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds that hold each value with probability ``level``.

        Parameters
        ----------
        level : float
            Between 0 and 1.
        calibrated : bool
            If False, return the model's own intervals.

        Returns
        -------
        lower, upper : ndarray
            Shaped like ``data``, in A·m.
        """
        lower, upper = self._uncertainty.interval(level, calibrated)
        return lower.reshape(self.data.shape), upper.reshape(self.data.shape)

    def _summary(self) -> dict[str, str]:
        return {
            "Labels": f"{counted(len(self.names), 'label')}: {some_names(self.names)}",
            "Times": time_span(self.times),
            "Uncertainty": self._uncertainty.describe(),
        }


def label_weights(
    labels: Any, space: Space, mode: str, allow_empty: bool, src: mne.SourceSpaces | None
) -> tuple[list[str], sparse.csr_array]:
    """Return the labels' names and MNE's averaging weights, shape (n_labels, n_locations)."""
    if isinstance(labels, AnyLabel):
        labels = [labels]
    if isinstance(labels, Mapping) and labels:
        named = [(str(name), label) for name, label in labels.items()]
    elif (
        isinstance(labels, list | tuple) and labels and all(isinstance(x, AnyLabel) for x in labels)
    ):
        named = [(label.name or f"label {i + 1}", label) for i, label in enumerate(labels)]
    else:
        raise TypeError(
            "labels must be an mne.Label, a list of them, or a dict from names to labels or to "
            f"masks over the locations; got {labels!r:.80}."
        )
    normals = _flip_normals(space, src) if mode == "mean_flip" else None
    columns, values = [], []
    for name, label in named:
        if isinstance(label, AnyLabel):
            inside = space.in_label(label)
        elif np.shape(label) == (len(space),) and np.isin(label, (0, 1)).all():
            inside = np.flatnonzero(label)
        else:
            raise ValueError(
                f"{name!r} must be an mne.Label, or a boolean mask of shape ({len(space)},)."
            )
        if not len(inside) and not allow_empty:
            raise ValueError(
                f"Label {name!r} lies outside the source space: it holds none of the estimate's "
                "sources. Leave it out, or pass allow_empty=True for zeros."
            )
        signs = np.ones(len(inside)) if normals is None else _signs(normals[inside])
        columns.append(inside)
        values.append(signs / max(len(inside), 1))
    starts = np.cumsum([0, *map(len, columns)])
    parts = np.concatenate(values), np.concatenate(columns), starts
    return [name for name, _ in named], sparse.csr_array(parts, shape=(len(named), len(space)))


def _flip_normals(space: Space, src: mne.SourceSpaces | None) -> np.ndarray:
    if src is not None:
        if len(src) != len(space.vertices) or not all(
            np.isin(vertices, part["vertno"]).all()
            for part, vertices in zip(src, space.vertices, strict=True)
        ):
            raise ValueError("src does not hold the estimate's vertices.")
        return np.vstack([part["nn"][v] for part, v in zip(src, space.vertices, strict=True)])
    if space.normals is None:
        raise ValueError('After a morph, pass the new subject\'s src=, or mode="mean".')
    return space.normals


def _signs(normals: np.ndarray) -> np.ndarray:
    """Ask MNE for the flips, through a source space that is just this label."""
    vertices = np.arange(len(normals))
    half = {"vertno": vertices, "nn": normals}
    return mne.label_sign_flip(mne.Label(vertices, hemi="lh"), [half, half])
