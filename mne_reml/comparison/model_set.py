"""Several models on one forward and noise model, built once and scored on any response."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import mne
import numpy as np
from mne.utils import logger

from .._utils.lazy import Lazy
from .._utils.logs import log_level
from .._utils.parallel import one_thread
from .._utils.seeds import RandomState, as_seed
from ..adapters.cleaning import Cleaning
from ..adapters.evoked import Recording, Response
from ..adapters.forward import Loose
from ..adapters.noise import NoisePriors
from ..adapters.sensors import Rank
from ..engine.evidence import Scorer
from ..engine.workspace import Workspace
from ..estimate.classes import Estimate
from ..inverse.model import InverseModel
from ..inverse.options import DEFAULTS, CalibrationChoice, Options, Verbose
from ..priors.models import Model, Models, resolve_models
from ..simulation.fields import ForwardError
from .results import Comparison, WindowComparison
from .windows import Windows, checked_windows


class ModelSet:
    """Several lists of priors on one forward and noise model, ready for data.

    Make one with :func:`make_model_set`.

    Attributes
    ----------
    models : dict of InverseModel
        By name. They share the whitening and whatever priors they have in common.
    """

    def __init__(
        self, workspace: Workspace, models: Mapping[str, Model], options: Options = DEFAULTS
    ) -> None:
        self._workspace, self._n_jobs = workspace, options.n_jobs
        self._seed = as_seed(options.random_state)
        seeded = replace(options, random_state=self._seed)  # a generator is drawn from only once
        self.models = {
            name: InverseModel(workspace, priors, seeded) for name, priors in models.items()
        }

    def compare(
        self,
        evoked: Response,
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
        evoked : mne.Evoked or mne.Epochs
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
        check_criterion(criterion)
        names = list(self.models) if names is None else names
        if isinstance(names, str) or not names or not set(names) <= set(self.models):
            raise ValueError(f"names must list some of {list(self.models)}, got {names!r}.")
        models = {name: self.models[name] for name in names}
        with log_level(verbose), one_thread():
            recording = self._workspace.read(evoked, tmin, tmax)
            scorer = Scorer(self._workspace.without(recording.flaws), recording, self._seed)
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
        evoked: Response,
        windows: Windows,
        *,
        criterion: str = "evidence",
        verbose: Verbose = None,
    ) -> WindowComparison:
        """Score every model in each of several time windows.

        Parameters
        ----------
        evoked : mne.Evoked or mne.Epochs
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
                for tmin, tmax in checked_windows(evoked, windows)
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
    stationary: bool = False,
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
    noise_cov, noise_priors, loose, depth, pick_ori, rank, cleaning, stationary
        As in :func:`apply_inverse`.
    calibration, forward_error, random_state, n_jobs, verbose
        As in :func:`compare_priors`.

    Returns
    -------
    ModelSet
        Its ``compare(evoked)`` gives what :func:`compare_priors` gives.
    """
    return build_model_set(info, fwd, models, Options.among(locals()), verbose)


def build_model_set(
    info: mne.Info, fwd: mne.Forward, models: Models, options: Options, verbose: Verbose
) -> ModelSet:
    """Do what :func:`make_model_set` does, with the options gathered."""
    resolved = resolve_models(models)
    with log_level(verbose), one_thread():
        return ModelSet(Workspace(info, fwd, options), resolved, options)


def _estimate(
    model: InverseModel, recording: Recording, weights: dict[str, float] | None, verbose: Verbose
) -> Estimate:
    """Make an estimate, without fitting again the weights that the comparison found."""
    with log_level(verbose), one_thread():
        return model._fit_jointly(recording, weights).estimate(np.ones(1))


def check_criterion(criterion: str) -> None:
    """Refuse an unknown criterion."""
    if criterion not in ("evidence", "likelihood"):
        raise ValueError(f'criterion must be "evidence" or "likelihood", got {criterion!r}.')
