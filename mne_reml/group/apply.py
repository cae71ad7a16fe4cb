"""Fit a group: learn where its subjects share sources, and sharpen each with the others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import mne
import numpy as np
from mne.utils import logger, warn

from .._utils.logs import log_level
from .._utils.parallel import one_thread, run_all
from .._utils.seeds import RandomState, as_seed
from .._utils.summaries import counted, some_names, time_span
from ..adapters.bands import Window
from ..adapters.evoked import Response, time_window
from ..adapters.forward import Loose
from ..adapters.sensors import Rank
from ..core.posterior.population import Centre, Places, find_centres
from ..engine.workspace import check_types
from ..inverse.conditions import Conditions, Evokeds, name_conditions
from ..inverse.options import CalibrationChoice, Options, Verbose, checked_calibration
from ..simulation.fields import ForwardError
from .frame import Frame
from .power import GroupPower, GroupPowerConditions, named_data
from .results import Group, GroupConditions
from .subjects import MOST_COURSES, Subject, Survey

_ONLY = "response"  # the name of a subject's one condition


def apply_group(
    responses: Sequence[Response | Evokeds],
    fwds: mne.Forward | Sequence[mne.Forward],
    noise_covs: mne.Covariance | Sequence[mne.Covariance | None] | None = None,
    morphs: mne.SourceMorph | Sequence[mne.SourceMorph | None] | None = None,
    *,
    names: Sequence[str] | None = None,
    tmin: float | None = None,
    tmax: float | None = None,
    fmin: float | None = None,
    fmax: float | None = None,
    baseline: Window | None = None,
    loose: Loose = "auto",
    depth: float | None = 0.8,
    pick_ori: str = "auto",
    rank: Rank = None,
    calibration: CalibrationChoice = "auto",
    forward_error: ForwardError | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    verbose: Verbose = None,
) -> Group | GroupConditions | GroupPower | GroupPowerConditions:
    """Estimate the sources of several subjects, and of the population that they come from.

    Each subject is fitted alone, and then again under a prior that prefers the places and the
    times where the other subjects have sources. Its own data may overrule that prior.

    Parameters
    ----------
    responses : list
        For each of two or more subjects, an ``mne.Evoked`` or ``mne.Epochs``; or a dict of those
        by condition. All have the same times and conditions. Channels and trials may differ.
    fwds : mne.Forward or list of these
        One for all subjects, or one for each.
    noise_covs : mne.Covariance or list of these, optional
        Likewise. Trials need none.
    morphs : list of mne.SourceMorph, optional
        From each subject's ``fwd["src"]`` to common vertices. Subjects on one anatomy, such as a
        template, need none.
    names : list of str, optional
        Of the subjects, for tables, reports and errors. By default they are numbered from 0.
    tmin, tmax, loose, depth, pick_ori, rank, calibration, forward_error, random_state
        As in :func:`apply_inverse`, for every subject.
    fmin, fmax, baseline : optional
        With a band, estimate its power instead, as :meth:`InverseModel.band_power` does. Each
        response is then Raw or Epochs, or a dict of those, and subjects are fitted one by one.
    n_jobs : int, optional
        Workers for the subjects, on joblib's current backend. The result does not depend on them.
    verbose : bool, str or int, optional
        As in MNE.

    Returns
    -------
    Group, GroupConditions, GroupPower or GroupPowerConditions
        The second, which gives a group for each condition or contrast, if there are conditions.
        The last two likewise, with a band.
    """
    if not isinstance(responses, list | tuple) or len(responses) < 2:
        raise ValueError(
            f"Pass a list with the responses of two or more subjects, got {responses!r:.80}."
        )
    is_plain = isinstance(responses[0], mne.Evoked | mne.BaseEpochs)
    who = _checked_names(names, len(responses))
    is_band = fmin is not None or fmax is not None
    if not is_band and (baseline is not None or isinstance(responses[0], mne.io.BaseRaw)):
        raise ValueError("Raw data and baseline= are for power in a band: pass fmin and fmax.")
    if is_band:
        named = named_data(responses, who, baseline is not None)
    else:
        named = _checked(responses, who, tmin, tmax)
    fwds, covs, morphs = (
        _for_each(value, len(named), name)
        for value, name in ((fwds, "fwds"), (noise_covs, "noise_covs"), (morphs, "morphs"))
    )
    options = Options(
        loose=loose,
        depth=depth,
        pick_ori=pick_ori,
        rank=rank,
        calibration=checked_calibration(calibration),
        forward_error=forward_error,
        random_state=as_seed(random_state),
        n_jobs=n_jobs,
    )
    subjects = []
    for name, own, fwd, cov in zip(who, named, fwds, covs, strict=True):
        check_types(next(iter(own.values())).info, fwd, cov)
        subjects.append(Subject(name, own, fwd, replace(options, noise_cov=cov), (tmin, tmax)))
    with log_level(verbose), one_thread():
        frame = Frame.of(subjects, morphs)
        if is_band:
            power = GroupPowerConditions(subjects, frame, (fmin, fmax), baseline)
            return power[None] if None in power else power
        jobs = [(subject,) for subject in subjects]
        surveys = run_all(Subject.survey, jobs, n_jobs, "Fitting subjects alone")
        group = fit_together(subjects, frame, surveys, n_jobs)
    return group[_ONLY] if is_plain else group


def fit_together(
    subjects: Sequence[Subject], frame: Frame, surveys: Sequence[Survey], n_jobs: int | None
) -> GroupConditions:
    """Find what the subjects' surveys share, and fit each subject under what the others give it."""
    common, (factors, courses) = np.asarray(frame.space.positions), zip(*surveys, strict=True)
    with one_thread():
        centres = find_centres([*map(Places, frame.positions, factors, strict=True)], common)
        n_shared = sum(centre.probability > 0.5 for centre in centres)
        logger.info(f"The subjects share {counted(n_shared, 'source')}")
        each = enumerate(zip(subjects, frame.positions, _lent(courses), strict=True))
        jobs = [
            (replace(subject, hint=_hint(centres, number, own, common), courses=lent),)
            for number, (subject, own, lent) in each
        ]
        fits = run_all(Subject.fit, jobs, n_jobs, "Fitting subjects together")
    for fault in (fault for _, faults in fits for fault in faults):
        warn(fault)
    conditions = [
        Conditions(list(subject.responses), subject.completed(fit, len(subjects)))
        for (subject,), (fit, _) in zip(jobs, fits, strict=True)
    ]
    return GroupConditions(conditions, frame, centres)


def _hint(
    centres: list[Centre], number: int, positions: np.ndarray, common: np.ndarray
) -> np.ndarray | None:
    """Return the map (n_locations,) of where the other subjects expect this one's sources."""
    expected = sum((centre.expected(number, positions, common) for centre in centres), np.zeros(1))
    # Whatever part of one source the others do not expect may lie anywhere.
    return expected + max(1 - expected.sum(), 0) / len(positions) if expected.any() else None


def _lent(courses: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return, for each subject, the main time courses (k, n_times) of all the others."""
    basis = np.linalg.svd(np.vstack(courses), full_matrices=False)[2][:64]
    scatters = [(own @ basis.T).T @ (own @ basis.T) for own in courses]
    values, vectors = np.linalg.eigh(np.sum(scatters, axis=0) - scatters)
    # A fainter course is one subject's own, or noise.
    kept = values >= np.maximum(0.2 * values[:, -1:], values[:, -MOST_COURSES:][:, :1])
    return [own[:, keep].T[::-1] @ basis for own, keep in zip(vectors, kept, strict=True)]


def _checked_names(names: Sequence[str] | None, count: int) -> Sequence[str | int]:
    if names is None:
        return range(count)
    texts = [*map(str, names)]
    if isinstance(names, str) or not len(texts) == len(set(texts)) == count:
        raise ValueError(f"names needs a different name for each of {count} subjects.")
    return texts


def _checked(
    responses: Sequence[Any], names: Sequence[str | int], tmin: float | None, tmax: float | None
) -> list[dict]:
    """Name each subject's conditions, and refuse subjects that cannot be averaged."""
    named, times = [], []
    for name, own in zip(names, responses, strict=True):
        try:
            is_plain = not isinstance(own, Mapping | list | tuple)
            named.append(name_conditions({_ONLY: own} if is_plain else own))
            times.append(window_times(named[-1], tmin, tmax))
        except (TypeError, ValueError) as error:
            raise type(error)(f"Subject {name}: {error}") from error
        if named[-1].keys() != named[0].keys():
            raise ValueError(
                f"Subject {name} has the conditions {some_names([*named[-1]])}, and subject "
                f"{names[0]} has {some_names([*named[0]])}."
            )
        # In the first one's order, so that a weight means the same in every record.
        named[-1] = {key: named[-1][key] for key in named[0]}
        if not same_times(times[-1], times[0]):
            raise ValueError(
                f"Subject {name} has {time_span(times[-1])}, and subject {names[0]} has "
                f"{time_span(times[0])}. Crop and resample them alike."
            )
    return named


def window_times(
    responses: Mapping[Any, Response], tmin: float | None, tmax: float | None
) -> np.ndarray:
    """Return the times that will be fitted, in seconds."""
    first = next(iter(responses.values()))
    return first.times[time_window(first.times, first.info["sfreq"], tmin, tmax)]


def same_times(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two subjects' times agree to a tenth of a sample."""
    step = first[1] - first[0] if len(first) > 1 else 0.001
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=step / 10)


def _for_each(value: Any, count: int, name: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"There are {count} subjects, but {len(value)} {name}.")
    return list(value)
