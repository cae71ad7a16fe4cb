"""A group's power in a band, and its contrasts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import mne
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from .._utils.logs import log_level
from .._utils.parallel import one_thread, run_all
from .._utils.seeds import as_seed
from .._utils.summaries import Summarized, counted, some_names
from ..adapters.bands import Window
from ..adapters.window import Band
from ..core.posterior.population import effect_log_bf
from ..core.rhythm.population import population_draws
from ..estimate.power import PowerEstimate, make_power
from ..estimate.power_state import PowerDraws, PowerFit, PowerState
from ..inverse.band_power import are_conditions
from .frame import Frame
from .results import lobe_weights
from .subjects import Subject


@dataclass(frozen=True, eq=False, repr=False)
class GroupPower(Summarized):
    """The power of a group, or its ratio, from :func:`apply_group` with a band.

    Attributes
    ----------
    subjects : list of PowerEstimate
        Each on its own sources.
    mean : PowerEstimate
        The population's geometric mean on the common sources, with intervals and labels but no
        regions. For a ratio, its ``fit.response_log_bf`` weighs a shared change against none.
    """

    subjects: list[PowerEstimate]
    mean: PowerEstimate

    def _summary(self) -> dict[str, str]:
        return {"Subjects": counted(len(self.subjects), "subject")} | self.mean._summary()


@dataclass(frozen=True, eq=False, repr=False)
class GroupPowerConditions(Summarized, Mapping[Any, GroupPower]):
    """A :class:`GroupPower` for each condition by name, from :func:`apply_group` with a band.

    Each look-up or contrast fits the subjects anew, so keep its result in a variable.
    """

    _subjects: Sequence[Subject]
    _frame: Frame
    _band: Band
    _baseline: Window | None

    def contrast(self, first: Any, second: Any) -> GroupPower:
        """Estimate the ratio of two conditions' power.

        Parameters
        ----------
        first, second : str or int
            The conditions above and below the line.

        Returns
        -------
        GroupPower
            Of ratios.
        """
        return self._group((first, second))

    def __getitem__(self, name: Any) -> GroupPower:
        return self._group((name,))

    def __contains__(self, name: object) -> bool:
        return name in self._subjects[0].responses

    def __iter__(self) -> Iterator[Any]:
        return iter(self._subjects[0].responses)

    def __len__(self) -> int:
        return len(self._subjects[0].responses)

    def _group(self, names: tuple[Any, ...]) -> GroupPower:
        if missing := [name for name in names if name not in self]:
            raise KeyError(f"There is no condition {missing[0]!r}, only {some_names([*self])}.")
        options = self._subjects[0].options
        jobs = [(subject, names, self._band, self._baseline) for subject in self._subjects]
        with one_thread():
            subjects = run_all(_estimate, jobs, options.n_jobs, "Fitting subjects")
            return GroupPower(subjects, _mean(subjects, self._frame, as_seed(options.random_state)))

    def _summary(self) -> dict[str, str]:
        return {
            "Subjects": counted(len(self._subjects), "subject"),
            "Conditions": f"{counted(len(self), 'condition')}: {some_names([*self])}",
        }


def named_data(
    responses: Sequence[Any], who: Sequence[str | int], has_baseline: bool
) -> list[dict]:
    """Name each subject's conditions; a subject without any has the one condition None."""
    named = [dict(own) if are_conditions(own) else {None: own} for own in responses]
    if has_baseline and are_conditions(responses[0]):
        raise ValueError("Pass conditions in a dict, or a baseline, but not both.")
    for name, own in zip(who, named, strict=True):
        if not own or not all(isinstance(x, mne.io.BaseRaw | mne.BaseEpochs) for x in own.values()):
            raise TypeError(f"Subject {name}: power needs Raw or Epochs, or a dict of those.")
        if own.keys() != named[0].keys():
            raise ValueError(f"Subject {name} has other conditions than subject {who[0]}.")
    return named


def _estimate(
    subject: Subject, names: tuple[Any, ...], band: Band, baseline: Window | None
) -> PowerEstimate:
    with subject.in_errors(), log_level("warning"):
        model, (tmin, tmax) = subject.model(), subject.window
        data = subject.responses[None] if names == (None,) else subject.responses
        power = model.band_power(data, *band, tmin=tmin, tmax=tmax, baseline=baseline)
        if names == (None,):
            return power
        return power.contrast(*names) if len(names) == 2 else power[names[0]]


def _mean(subjects: Sequence[PowerEstimate], frame: Frame, seed: int) -> PowerEstimate:
    """Average the logarithms of the subjects' maps."""
    rows, first = [_everywhere(own, frame) for own in frame.maps], subjects[0]

    def draws(number: int) -> PowerDraws:
        # A copy, so that no subject keeps a second set of draws.
        return replace(subjects[number]._state()).shown.mapped(rows[number])

    def logs(values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values, np.finfo(np.float32).tiny))

    level = np.zeros(len(frame.space))

    def each() -> Iterator[np.ndarray]:
        for number in range(len(subjects)):
            own = draws(number)
            level[:] += logs(own.own[-1].mean(axis=0)) / len(subjects)
            yield logs(np.array([own.values(False), own.values(True)]))

    means, drawn = population_draws(each(), np.random.default_rng(seed))
    terms, log_bf = np.exp(drawn)[:, None], None
    if first.is_ratio:  # a label's ratio weighs its locations by their usual power
        terms = np.exp(level) * np.concatenate([terms, np.ones_like(terms)], axis=1)
        common, ones = np.asarray(frame.space.positions), np.ones(len(subjects))
        log_bf = effect_log_bf(
            means @ lobe_weights(common, common).T, ones, np.zeros((len(ones), 0))
        )
    fits = [own.fit for own in subjects]
    fit = PowerFit(
        first.fit.fmin,
        first.fit.fmax,
        n_segments=sum(own.n_segments for own in fits),
        n_samples=sum(own.n_samples for own in fits),
        noise_share=float(np.mean([own.noise_share for own in fits])),
        converged=all(own.converged for own in fits),
        response_log_bf=log_bf,
    )
    plain, wide = terms.astype(np.float32)
    state = PowerState(PowerDraws(plain, wide, geometric=True), frame.space, frame.space, fit)
    return make_power(state, first.tmin, first.tstep)


def _everywhere(rows: sparse.csr_array | None, frame: Frame) -> sparse.csr_array | None:
    """Give a common location that a subject lacks the value of the nearest that it has."""
    if rows is None:
        return None
    known, points = np.flatnonzero(abs(rows).sum(axis=1)), np.asarray(frame.space.positions)
    nearest = known[KDTree(points[known]).query(points)[1]]
    nearest[known] = known
    return sparse.csr_array(abs(rows))[nearest]
