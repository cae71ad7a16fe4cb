"""The entry points for choosing between priors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import mne
import numpy as np
from mne.utils import logger
from numpy.typing import ArrayLike

from .adapters.cleaning import Cleaning
from .adapters.evoked import Recording, check_evoked, time_window
from .adapters.forward import Loose
from .adapters.noise import NoisePriors
from .adapters.sensors import Rank
from .core import random_effects
from .core.inference import noise_level, whitened_samples
from .core.lazy import Lazy
from .evidence import Scorer
from .model import CalibrationChoice, InverseModel, RandomState, Verbose, _seed
from .parallel import one_thread
from .priors.models import Model, Models, resolve_models
from .simulation.fields import ForwardError
from .tables import Comparison, WindowComparison
from .workspace import Workspace

Windows = float | Sequence[tuple[float, float]]


class ModelSet:
    """Several lists of priors on one forward and noise model, ready for data.

    Make one with :func:`make_model_set`.

    Attributes
    ----------
    models : dict of InverseModel
        By name. They share the whitening and whatever priors they have in common.
    """

    def __init__(
        self,
        workspace: Workspace,
        models: Mapping[str, Model],
        *,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        **options: Any,
    ) -> None:
        self._workspace, self._seed, self._n_jobs = workspace, _seed(random_state), n_jobs
        self.models = {
            name: InverseModel(workspace, priors, random_state=self._seed, n_jobs=n_jobs, **options)
            for name, priors in models.items()
        }

    def compare(
        self,
        evoked: mne.Evoked,
        *,
        names: Sequence[str] | None = None,
        tmin: float | None = None,
        tmax: float | None = None,
        criterion: str = "evidence",
        verbose: Verbose = None,
    ) -> Comparison:
        """Score every model on a response.

        Parameters
        ----------
        evoked : mne.Evoked
            With the models' channels, in any order.
        names : list of str, optional
            Score only these models.
        tmin, tmax, criterion, verbose
            As in :func:`compare_priors`.

        Returns
        -------
        Comparison
            The same as from :func:`compare_priors`.
        """
        _check_criterion(criterion)
        names = list(self.models) if names is None else names
        if isinstance(names, str) or not names or not set(names) <= set(self.models):
            raise ValueError(f"names must list some of {list(self.models)}, got {names!r}.")
        models = {name: self.models[name] for name in names}
        with mne.use_log_level(verbose), one_thread():
            recording = self._workspace.read(evoked, tmin, tmax)
            samples, level = whitened_samples(recording.epochs), noise_level(recording.epochs)
            scorer = Scorer(self._workspace, samples, recording.baseline, level, self._seed)
            priors = [model.priors for model in models.values()]
            scores = scorer.scores(priors, criterion == "evidence", self._n_jobs)
            named = dict(zip(models, scores, strict=True))
            if stuck := [name for name, score in named.items() if not score.converged]:
                logger.warning(f"The weights of {stuck} have not converged.")
        estimates = {
            name: Lazy(partial(_estimate, model, recording, named[name].weights, verbose))
            for name, model in models.items()
        }
        window = float(recording.times[0]), float(recording.times[-1])
        return Comparison(named, estimates, criterion, window)

    def compare_windows(
        self,
        evoked: mne.Evoked,
        windows: Windows,
        *,
        criterion: str = "evidence",
        verbose: Verbose = None,
    ) -> WindowComparison:
        """Score every model in each of several time windows.

        Parameters
        ----------
        evoked : mne.Evoked
            With the models' channels, in any order.
        windows, criterion, verbose
            As in :func:`compare_windows`.

        Returns
        -------
        WindowComparison
            The same as from :func:`compare_windows`.
        """
        return WindowComparison(
            [
                self.compare(evoked, tmin=tmin, tmax=tmax, criterion=criterion, verbose=verbose)
                for tmin, tmax in _checked_windows(evoked, windows)
            ]
        )

    def __repr__(self) -> str:
        """Name the models."""
        return f"<ModelSet | {', '.join(map(repr, self.models))}>"


def make_model_set(
    info: mne.Info,
    fwd: mne.Forward,
    models: Models,
    *,
    noise_cov: mne.Covariance | None = None,
    noise_priors: NoisePriors = None,
    loose: Loose = "auto",
    depth: float | None = 0.8,
    pick_ori: str = "auto",
    rank: Rank = None,
    cleaning: Cleaning = None,
    calibration: CalibrationChoice = "auto",
    forward_error: ForwardError | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    verbose: Verbose = None,
) -> ModelSet:
    """Do the part of a comparison that does not depend on the data, once.

    Parameters
    ----------
    info : mne.Info
        Of the recordings. Its bad channels and projectors are honoured.
    fwd : mne.Forward
        The forward model.
    models : dict or list
        As in :func:`compare_priors`.
    noise_cov, noise_priors, loose, depth, pick_ori, rank, cleaning
        As in :func:`apply_inverse`.
    calibration, forward_error, random_state, n_jobs, verbose
        As in :func:`compare_priors`.

    Returns
    -------
    ModelSet
        Its ``compare(evoked)`` gives what :func:`compare_priors` gives.
    """
    resolved = resolve_models(models)
    with mne.use_log_level(verbose), one_thread():
        workspace = Workspace(
            info,
            fwd,
            noise_cov=noise_cov,
            noise_priors=noise_priors,
            loose=loose,
            depth=depth,
            pick_ori=pick_ori,
            rank=rank,
            cleaning=cleaning,
        )
        return ModelSet(
            workspace,
            resolved,
            calibration=calibration,
            forward_error=forward_error,
            random_state=random_state,
            n_jobs=n_jobs,
        )


def compare_priors(
    evoked: mne.Evoked,
    fwd: mne.Forward,
    models: Models,
    *,
    noise_cov: mne.Covariance | None = None,
    noise_priors: NoisePriors = None,
    loose: Loose = "auto",
    depth: float | None = 0.8,
    pick_ori: str = "auto",
    rank: Rank = None,
    cleaning: Cleaning = None,
    tmin: float | None = None,
    tmax: float | None = None,
    criterion: str = "evidence",
    calibration: CalibrationChoice = "auto",
    forward_error: ForwardError | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    verbose: Verbose = None,
) -> Comparison:
    """Find which priors the data support.

    All models see the same whitened data. No input is modified.

    Parameters
    ----------
    evoked : mne.Evoked
        The response.
    fwd : mne.Forward
        The forward model.
    models : dict or list
        A dict maps names to ``priors`` as in :func:`apply_inverse`; :func:`every_subset` and
        :func:`leave_one_out` make such dicts. A list of priors stands for every subset of them,
        and a list of lists for those models.
    noise_cov, noise_priors, loose, depth, pick_ori, rank, cleaning, tmin, tmax
        As in :func:`apply_inverse`, and the same for all models.
    criterion : {"evidence", "likelihood"}
        In the evidence each weight has a cost, and a prior derived from the data is built from
        one half of the samples and scored on the other. ``"likelihood"`` is the maximised
        likelihood of Mattout et al. (2006), in which adding a prior never loses and one derived
        from the data wins falsely. A focal prior pays for its search in both.
    calibration, forward_error, random_state
        As in :func:`apply_inverse`.
    n_jobs : int, optional
        Workers for the fits and the calibration. The result does not depend on it.
    verbose : bool, str or int, optional
        As in MNE.

    Returns
    -------
    Comparison
        The evidence, Bayes factors and probabilities, and estimates on demand.
    """
    check_evoked(evoked)
    time_window(evoked.times, evoked.info["sfreq"], tmin, tmax)
    _check_criterion(criterion)
    model_set = make_model_set(
        evoked.info,
        fwd,
        models,
        noise_cov=noise_cov,
        noise_priors=noise_priors,
        loose=loose,
        depth=depth,
        pick_ori=pick_ori,
        rank=rank,
        cleaning=cleaning,
        calibration=calibration,
        forward_error=forward_error,
        random_state=random_state,
        n_jobs=n_jobs,
        verbose=verbose,
    )
    return model_set.compare(evoked, tmin=tmin, tmax=tmax, criterion=criterion, verbose=verbose)


def compare_windows(
    evoked: mne.Evoked,
    fwd: mne.Forward,
    models: Models,
    windows: Windows,
    *,
    criterion: str = "evidence",
    verbose: Verbose = None,
    **options: Any,
) -> WindowComparison:
    """Follow the evidence and the weights of priors through time.

    Parameters
    ----------
    evoked : mne.Evoked
        The response. Its baseline informs the noise model of every window.
    fwd : mne.Forward
        The forward model.
    models : dict or list
        As in :func:`compare_priors`. One model is enough to follow its weights.
    windows : float or list of (tmin, tmax)
        In seconds. A number is the length of adjacent windows from time zero on; samples left
        over at the end join the last one.
    criterion, verbose
        As in :func:`compare_priors`.
    **options
        ``noise_cov`` and the other options of :func:`make_model_set`.

    Returns
    -------
    WindowComparison
        One :class:`Comparison` a window, and their figures as time courses.
    """
    checked = _checked_windows(evoked, windows)
    _check_criterion(criterion)
    model_set = make_model_set(evoked.info, fwd, models, verbose=verbose, **options)
    return model_set.compare_windows(evoked, checked, criterion=criterion, verbose=verbose)


def compare_group(
    log_evidence: Sequence[Comparison] | ArrayLike, *, prior_count: float = 1.0
) -> random_effects.GroupComparison:
    """Compare models over a group, treating each subject's model as a random effect.

    Parameters
    ----------
    log_evidence : list of Comparison, or array of shape (n_subjects, n_models)
        One table a subject, all with the same model names; or the log evidences themselves.
    prior_count : float
        The Dirichlet prior's parameter for every model. The default, 1, is flat.

    Returns
    -------
    GroupComparison
        Frequencies and protected exceedance probabilities, with the models in the order of
        the first table.
    """
    values: Any = [log_evidence] if isinstance(log_evidence, Comparison) else log_evidence
    if isinstance(values, list | tuple) and any(isinstance(row, Comparison) for row in values):
        if not all(isinstance(row, Comparison) for row in values):
            raise TypeError("Give a table for every subject, or numbers for every subject.")
        first = values[0]
        for i, table in enumerate(values):
            if (set(table.names), table.criterion) != (set(first.names), first.criterion):
                raise ValueError(
                    f"Table {i} has the {table.criterion} of {table.names}, but the first has "
                    f"the {first.criterion} of {first.names}."
                )
        values = [[table.log_evidence[name] for name in first.names] for table in values]
        result = random_effects.compare_group(values, prior_count=prior_count)
        return replace(result, names=tuple(first.names))
    return random_effects.compare_group(values, prior_count=prior_count)


def _estimate(
    model: InverseModel, recording: Recording, weights: dict[str, float] | None, verbose: Verbose
) -> Any:
    """Make an estimate, without fitting again the weights that the comparison found."""
    with mne.use_log_level(verbose), one_thread():
        return model._fit_jointly(recording, weights).estimate(np.ones(1))


def _check_criterion(criterion: str) -> None:
    if criterion not in ("evidence", "likelihood"):
        raise ValueError(f'criterion must be "evidence" or "likelihood", got {criterion!r}.')


def _checked_windows(evoked: mne.Evoked, windows: Windows) -> list[tuple[float, float]]:
    check_evoked(evoked)
    times, sfreq = evoked.times, evoked.info["sfreq"]
    try:
        given = np.asarray(windows, float)
    except (TypeError, ValueError):
        given = np.zeros(0)  # refused below
    if given.ndim == 0:
        after = times[times > -0.5 / sfreq]
        if not 0.5 < given * sfreq < len(after) + 0.5:
            raise ValueError(
                f"A window length must lie between one sample and the {len(after) / sfreq:.4g} s "
                f"from time zero on, got {windows!r}. Times are in seconds."
            )
        length = round(float(given) * sfreq)
        pieces = np.split(after, length * np.arange(1, len(after) // length))
        return [(float(piece[0]), float(piece[-1])) for piece in pieces]
    if given.shape[1:] != (2,) or not given.size or not np.isfinite(given).all():
        raise ValueError(f"windows must be a length or a list of (tmin, tmax), got {windows!r}.")
    for tmin, tmax in given:
        time_window(times, sfreq, tmin, tmax)
    return [(tmin, tmax) for tmin, tmax in given.tolist()]
