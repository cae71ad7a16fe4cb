"""The entry points for choosing between priors."""

from typing import Any

import mne

from .._utils.seeds import RandomState
from ..adapters.cleaning import Cleaning
from ..adapters.evoked import Response, check_response, time_window
from ..adapters.forward import Loose
from ..adapters.noise import NoisePriors
from ..adapters.sensors import Rank
from ..inverse.options import CalibrationChoice, Options, Verbose
from ..priors.models import Models
from ..simulation.fields import ForwardError
from .model_set import build_model_set, check_criterion, make_model_set
from .results import Comparison, WindowComparison
from .windows import Windows, checked_windows


def compare_priors(
    evoked: Response,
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
    evoked : mne.Evoked or mne.Epochs
        The response.
    fwd : mne.Forward
        The forward model.
    models : dict or list
        A dict maps names to ``priors`` as in :func:`apply_inverse`; :func:`every_subset` and
        :func:`leave_one_out` make such dicts. A list of priors stands for every subset of them,
        and a list of lists for those models.
    noise_cov, noise_priors, loose, depth, pick_ori, rank, cleaning, stationary, tmin, tmax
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
    check_response(evoked)
    time_window(evoked.times, evoked.info["sfreq"], tmin, tmax)
    check_criterion(criterion)
    model_set = build_model_set(evoked.info, fwd, models, Options.among(locals()), verbose)
    return model_set.compare(evoked, tmin=tmin, tmax=tmax, criterion=criterion, verbose=verbose)


def compare_windows(
    evoked: Response,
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
    evoked : mne.Evoked or mne.Epochs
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
    checked = checked_windows(evoked, windows)
    check_criterion(criterion)
    model_set = make_model_set(evoked.info, fwd, models, verbose=verbose, **options)
    return model_set.compare_windows(evoked, checked, criterion=criterion, verbose=verbose)
