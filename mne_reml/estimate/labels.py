"""Label time courses with their own uncertainty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import mne
import numpy as np
from scipy import sparse

from .._utils.seeds import RandomState
from .._utils.summaries import Summarized, counted, some_names, time_span
from ..adapters.space import AnyLabel, Space
from .claims import Interval, UncertainCourses, check_draws, summarize
from .tables import courses_table
from .uncertainty import Uncertainty

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class LabelTimeCourses(UncertainCourses, Summarized):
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
    # That of the locations, and their weights (n_labels, n_locations) in the means.
    _of_locations: Uncertainty = field(repr=False)
    _weights: sparse.csr_array = field(repr=False)
    _subjects: Sequence[str | int] = field(default=(), repr=False)  # if a group has names

    @property
    def _courses(self) -> np.ndarray:
        return self.data

    @property
    def _row_names(self) -> list[str]:
        if self.data.ndim == 2:
            return self.names
        return [f"{name} ({axis})" for name in self.names for axis in "xyz"]

    @property
    def variance(self) -> np.ndarray:
        """The model's posterior variance in (A·m)², shaped like ``data``."""
        return self._uncertainty.variance().reshape(self.data.shape)

    def to_data_frame(
        self,
        level: float = 0.95,
        *,
        calibrated: bool = True,
        simultaneous: bool = False,
        by_subject: bool | None = None,
    ) -> "DataFrame":  # noqa: UP037  (so that it can be inspected before pandas is imported)
        """Tabulate the time courses with their band, or a group's subjects, in long format.

        Parameters
        ----------
        level, calibrated, simultaneous
            Of the band, as in :meth:`credible_interval`.
        by_subject : bool, optional
            Whether to list each subject's values, with no band. That is the default for a group;
            False gives the population's values and band.

        Returns
        -------
        pandas.DataFrame
            One row for each ``label``, ``component`` if there are three, and ``time`` (s). It has
            the ``estimate``, the model's own ``sd``, and ``lower`` and ``upper``, all in A·m. By
            subject, it has ``subject``, and the ``estimate`` with its standard error ``se``, which
            is that subject's posterior SD.
        """
        if self._uncertainty.is_group if by_subject is None else by_subject:
            if not self._uncertainty.is_group:
                raise ValueError("by_subject needs the estimate of a group, such as group.mean.")
            if simultaneous:
                raise ValueError("Subjects have no bands. For the group's, pass by_subject=False.")
            means, errors = (
                x.reshape(-1, *self.data.shape) for x in self._uncertainty.by_subject()
            )
            subjects = self._subjects or range(len(means))
            return courses_table(
                self.names, self.times, {"estimate": means, "se": errors}, subjects
            )
        band = self.credible_interval(level, calibrated=calibrated, simultaneous=simultaneous)
        values = {"estimate": self._mean, "sd": np.sqrt(self.variance)}
        return courses_table(self.names, self.times, values | {"lower": band[0], "upper": band[1]})

    def rms(
        self,
        level: float = 0.95,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        n_draws: int = 400,
        random_state: RandomState = 0,
    ) -> Interval:
        """Return each label's root-mean-square current, in which opposite signs do not cancel.

        Parameters
        ----------
        level : float
            Between 0 and 1.
        tmin, tmax : float, optional
            The mean is over the label's locations and this window, in seconds.
        n_draws, random_state
            As in :meth:`draws`. Each draw is of all those locations, so many labels take time.

        Returns
        -------
        Interval
            In A·m, shape (n_labels,). The estimate is the median over the draws.
        """
        check_draws(n_draws, level)
        return summarize(self._rms(self._weights, tmin, tmax, n_draws, random_state), level)

    def laterality(
        self,
        left: str | Sequence[str],
        right: str | Sequence[str],
        level: float = 0.95,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        n_draws: int = 400,
        random_state: RandomState = 0,
    ) -> Interval:
        """Return (L − R) / (L + R), of the root-mean-square currents on two sides.

        Parameters
        ----------
        left, right : str or list of str
            The names of the labels on each side.
        level, tmin, tmax, n_draws, random_state
            As in :meth:`rms`.

        Returns
        -------
        Interval
            From −1, all on the right, to 1, all on the left.
        """
        sides = [[side] if isinstance(side, str) else list(side) for side in (left, right)]
        if not all(sides) or not {*sides[0], *sides[1]} <= set(self.names):
            raise ValueError(
                f"Name labels among {some_names(self.names)} for each side; got {left!r} and "
                f"{right!r}."
            )
        if shared := sorted({*sides[0]} & {*sides[1]}):
            raise ValueError(f"Both sides name {some_names(shared)}; give each its own labels.")
        check_draws(n_draws, level)
        members = sparse.csr_array([np.isin(self.names, side) * 1.0 for side in sides])
        weights = members @ abs(self._weights)
        if not weights.sum(axis=1).all():
            raise ValueError("The labels of one side hold none of the estimate's sources.")
        both = self._rms(weights, tmin, tmax, n_draws, random_state)
        index = (both[:, 0] - both[:, 1]) / np.maximum(both.sum(axis=1), 1e-300)
        return summarize(index, level)

    def _rms(
        self,
        weights: sparse.csr_array,
        tmin: float | None,
        tmax: float | None,
        n_draws: int,
        random_state: RandomState,
    ) -> np.ndarray:
        """Return draws (n_draws, n_rows) over the locations that each row of weights holds."""
        used, whole = np.unique(weights.indices), self._of_locations
        if not len(used):
            raise ValueError("These labels hold none of the estimate's sources.")
        members = (weights[:, used] != 0).astype(float)
        rows = sparse.eye_array(weights.shape[1], format="csr")[used]
        part = whole.with_view(times=whole.view.times[self._window(tmin, tmax)])
        part = part.mapped(rows, 3 if self.data.ndim == 3 else 1)
        powers = [
            np.mean(batch**2, axis=2).reshape(len(batch), len(used), -1).sum(axis=2)
            for batch in part.draws(n_draws, True, random_state)
        ]
        return np.sqrt(np.vstack(powers) @ members.T / np.maximum(members.sum(axis=1), 1))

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
