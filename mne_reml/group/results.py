"""What a group fit gives: each subject's estimate, and the population's."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from .._utils.lazy import Lazy
from .._utils.parallel import one_thread
from .._utils.summaries import Summarized, counted, some_names, time_span
from ..core.focal.geometry import spread_out
from ..core.posterior.population import Centre, SharedSource, effect_log_bf
from ..core.posterior.sources import Source
from ..estimate.classes import Estimate
from ..estimate.fit import Fit
from ..estimate.tables import subjects_table
from ..inverse.conditions import Conditions, Name
from .frame import Frame
from .mean import regress
from .record import record_group

if TYPE_CHECKING:
    from pandas import DataFrame

# Currents are summed over lobes of about this size, in metres, within which folding hardly matters.
_N_LOBES, _LOBE = 32, 0.025


class Group(Summarized):
    """The result of :func:`apply_group`, for one condition or contrast.

    Attributes
    ----------
    subjects : list of source estimates
        One for each subject, on its own sources, sharpened by the others.
    names : list of str or int
        Of the subjects; their numbers unless names were given.
    """

    def __init__(self, subjects: list[Estimate], frame: Frame, centres: list[Centre]) -> None:
        self.subjects, self._frame, self._centres = subjects, frame, centres
        # Users may crop or scale the subjects; the population's estimates stay as they were.
        self._states = [stc._required_state() for stc in subjects]
        self._fits = [stc.fit for stc in subjects]
        self.names = [(stc.record or {}).get("name", i) for i, stc in enumerate(subjects)]
        self._timing = subjects[0].tmin, subjects[0].tstep
        self._times = subjects[0].times.copy()

    @property
    def mean(self) -> Estimate:
        """The population's mean currents, on the common locations; a new estimate each time.

        Its regions hold the centres of shared sources, whatever the signs of their currents. Its
        ``fit.response_log_bf`` asks whether the signed mean differs from zero.
        """
        return self._regress(np.ones((len(self._states), 1)), {"kind": "mean"})

    def subject_table(self) -> "DataFrame":  # noqa: UP037  (pandas may not be imported yet)
        """Tabulate how each subject was fitted, to find those that went badly.

        Returns
        -------
        pandas.DataFrame
            One row a ``subject``, with ``n_trials`` over all conditions and ``n_channels``; its
            fit's ``bad_channels``, ``converged``, ``explained_variance`` and ``field_error``; and
            ``shows``, the rows of ``mean.source_table()`` that it shows.
        """
        return subjects_table(json.loads(self._record({"kind": "mean"}, self._shared())))

    def difference(self, in_first: ArrayLike) -> Estimate:
        """Estimate the mean of one population less that of another.

        Parameters
        ----------
        in_first : array-like of bool, shape (n_subjects,)
            True for the subjects of the first, and False for those of the second.

        Returns
        -------
        source estimate
            In A·m. Its ``fit.response_log_bf`` asks whether the two differ.
        """
        values = self._per_subject(in_first, "in_first")
        if not np.isin(values, (0, 1)).all() or not 2 <= values.sum() <= len(values) - 2:
            raise ValueError("in_first must be True for two subjects or more, and False likewise.")
        return self._slope(values, None, "difference")

    def covariate(self, values: ArrayLike, *, confounds: ArrayLike | None = None) -> Estimate:
        """Estimate how the currents change with a number such as age.

        Parameters
        ----------
        values : array-like, shape (n_subjects,)
            The number of each subject.
        confounds : array-like, shape (n_subjects,) or (n_subjects, k), optional
            Further numbers, which are held constant.

        Returns
        -------
        source estimate
            The slope, in A·m for each unit of ``values``. Its ``fit.response_log_bf`` asks whether
            there is any.
        """
        return self._slope(values, confounds, "slope")

    def _slope(self, values: ArrayLike, confounds: ArrayLike | None, kind: str) -> Estimate:
        columns = [np.ones(len(self._states))]
        if confounds is not None:
            columns += [
                self._per_subject(x, "confounds") for x in np.atleast_2d(np.transpose(confounds))
            ]
        design = np.column_stack([*columns, self._per_subject(values, "values")])
        effect = {"kind": kind, "values": design[:, -1].tolist(), "confounds": columns[1:]}
        design[:, 1:] -= design[:, 1:].mean(axis=0)
        unit = design / np.maximum(np.linalg.norm(design, axis=0), 1e-300)
        leverages = np.sum(unit * np.linalg.pinv(unit).T, axis=1)
        if np.linalg.matrix_rank(unit, 1e-8) < design.shape[1] or leverages.max() > 1 - 1e-8:
            raise ValueError(
                "The values must vary, other than the confounds do, and not in one subject alone."
            )
        return self._regress(np.column_stack([unit[:, :-1], design[:, -1]]), effect)

    def _per_subject(self, values: ArrayLike, name: str) -> np.ndarray:
        numbers = np.asarray(values, float)
        if numbers.shape != (len(self._states),) or not np.isfinite(numbers).all():
            raise ValueError(
                f"{name} needs one finite value for each of {len(self._states)} subjects."
            )
        return numbers

    def _regress(self, design: np.ndarray, effect: dict[str, Any]) -> Estimate:
        frame, uncertainties = self._frame, []
        for (uncertainty, space), rows in zip(self._states, frame.maps, strict=True):
            n_components = len(uncertainty.view.base.mean(None, slice(1))) // len(space)
            uncertainties.append(
                uncertainty if rows is None else uncertainty.mapped(rows, n_components)
            )
        fit = _pooled(self._fits, Lazy(partial(self._log_bf, design)))
        shared = self._shared()
        fit = replace(fit, record=self._record(effect, shared))
        return regress(uncertainties, design, frame.space, self._timing, shared, fit)

    def _record(self, effect: dict[str, Any], shared: list[SharedSource]) -> str:
        space = self._frame.space  # which has no normals after morphs
        common = (space.subject or "one anatomy") if space.normals is None else None
        return record_group(self._fits, shared, effect, common)

    def _shared(self) -> list[SharedSource]:
        """Give each of a subject's likely sources to at most one centre, the strongest first."""
        common, shared = np.asarray(self._frame.space.positions), []
        free = [
            [s for s in state[0].sources or [] if s.probability >= 0.5] for state in self._states
        ]
        for centre in self._centres:
            members: list[Source | None] = []
            for sources, positions in zip(free, self._frame.positions, strict=True):
                gaps = [
                    np.linalg.norm(
                        s.mass @ positions[s.centres] - centre.mass @ common[centre.near]
                    )
                    for s in sources
                ]
                # About three SDs of the scatter and of a place's own error.
                is_near = min(gaps, default=np.inf) < 0.012 + 2 * centre.scatter
                members.append(sources.pop(int(np.argmin(gaps))) if is_near else None)
            found = [(member.snr, member.extent) for member in members if member]
            snr, extent = np.mean(found, axis=0).tolist() if found else (0.0, 0.0)
            parts = np.zeros((0, 0), bool)
            shared.append(
                SharedSource(
                    centre.probability, parts, centre.near, centre.mass, snr, extent, members
                )
            )
        return shared

    def _log_bf(self, design: np.ndarray) -> float:
        """Test the last column on each subject's currents, summed in a few dozen lobes.

        Normal currents may agree in their sign, or as dipoles; each is as likely as the other.
        """
        common, views = np.asarray(self._frame.space.positions), []
        with one_thread():
            for (own, space), positions in zip(self._states, self._frame.positions, strict=True):
                currents = own.view.mean().reshape(len(space), -1)
                weights = lobe_weights(common, positions)
                views.append([(weights @ currents).ravel()])
                if currents.shape[1] == len(self._times):
                    dipoles = weights * np.asarray(space.normals).T[:, None]
                    views[-1].append((dipoles @ currents).ravel())
            features = map(np.array, zip(*views, strict=True))
            each = [effect_log_bf(x, design[:, -1], design[:, :-1]) for x in features]
        return float(np.logaddexp.reduce(each) - np.log(len(each)))

    def _summary(self) -> dict[str, str]:
        likely = sum(centre.probability >= 0.9 for centre in self._centres)
        return {
            "Subjects": counted(len(self._states), "subject"),
            "Shared": counted(likely, "sure shared source"),
            "Sources": self._frame.space.describe(),
            "Times": time_span(self._times),
        }


class GroupConditions(Summarized, Mapping[Name, Group]):
    """A :class:`Group` for each condition by name, from :func:`apply_group`.

    Attributes
    ----------
    subjects : list of Conditions
        Each subject's conditions, under one prior.
    """

    def __init__(self, subjects: list[Conditions], frame: Frame, centres: list[Centre]) -> None:
        self.subjects, self._frame, self._centres = subjects, frame, centres

    def contrast(self, first: Name | Mapping[Any, float], second: Name | None = None) -> Group:
        """Take a difference, or any weighted sum, of the conditions in every subject.

        Parameters
        ----------
        first, second
            As in :meth:`Conditions.contrast`.

        Returns
        -------
        Group
            Of that contrast.
        """
        contrasts = [subject.contrast(first, second) for subject in self.subjects]
        return Group(contrasts, self._frame, self._centres)

    def __getitem__(self, name: Name) -> Group:
        return self.contrast({name: 1.0})

    def __contains__(self, name: object) -> bool:
        return name in self.subjects[0]

    def __iter__(self) -> Iterator[Name]:
        return iter(self.subjects[0])

    def __len__(self) -> int:
        return len(self.subjects[0])

    def _summary(self) -> dict[str, str]:
        return {
            "Subjects": counted(len(self.subjects), "subject"),
            "Conditions": f"{counted(len(self), 'condition')}: {some_names([*self])}",
            "Sources": self._frame.space.describe(),
        }


def _pooled(fits: Sequence[Fit], response: Lazy[float]) -> Fit:
    """Average the subjects' reports. A group has no one evidence."""

    def mean(name: str) -> Any:
        values = [value for fit in fits if (value := getattr(fit, name)) is not None]
        return float(np.mean(values)) if values else None

    names = [name for name in fits[0].weights if all(name in fit.weights for fit in fits)]
    weights, shares = (
        {name: float(np.mean([getattr(fit, part)[name] for fit in fits])) for name in names}
        for part in ("weights", "shares")
    )
    fit = Fit(
        weights=weights,
        weight_errors={},
        shares=shares,
        converged=all(fit.converged for fit in fits),
        explained_variance=mean("explained_variance"),
        n_sources=None,
        hint_trust={},
        n_samples=round(mean("n_samples")),
        rank=round(mean("rank")),
        nave=mean("nave"),
        lambda2=mean("lambda2"),
        baseline_power=mean("baseline_power"),
        evidence=Lazy.known((np.nan,) * 3),
    )
    return replace(
        fit, response=response, field_error=mean("field_error"), unexplained=mean("unexplained")
    )


def lobe_weights(common: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Weigh positions (n, 3) in a few dozen lobes of the common locations, shape (n_lobes, n)."""
    lobes = common[spread_out(common, _N_LOBES)[0]]
    return np.exp(-0.5 * (cdist(lobes, positions) / _LOBE) ** 2)
