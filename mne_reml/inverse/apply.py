"""The entry points."""

import mne
import numpy as np

from .._utils.limits import check_limit
from .._utils.logs import log_level
from .._utils.parallel import one_thread
from .._utils.seeds import RandomState
from ..adapters.channels import usable_info
from ..adapters.cleaning import Cleaning
from ..adapters.evoked import Response, check_finite, check_response, time_window
from ..adapters.forward import Loose
from ..adapters.noise import NoisePriors
from ..adapters.sensors import Rank
from ..engine.workspace import Workspace, check_types
from ..estimate.classes import Estimate
from ..priors.resolve import Priors, resolve_priors
from ..simulation.fields import ForwardError
from .model import InverseModel
from .options import CalibrationChoice, Options, Verbose


def make_inverse_model(
    info: mne.Info,
    fwd: mne.Forward,
    priors: Priors = None,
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
) -> InverseModel:
    """Do the work that does not depend on the data, once.

    Parameters
    ----------
    info : mne.Info
        Of the recordings. Its bad channels and projectors are honoured.
    fwd : mne.Forward
        The forward model.
    priors : list, optional
        As in :func:`apply_inverse`.
    noise_cov, noise_priors, loose, depth, pick_ori, rank, cleaning, stationary
        As in :func:`apply_inverse`.
    calibration, forward_error, random_state, n_jobs, verbose
        As in :func:`apply_inverse`.

    Returns
    -------
    InverseModel
        Its ``apply(evoked)`` gives what :func:`apply_inverse` gives.
    """
    return _build_model(info, fwd, priors, Options.among(locals()), verbose)


def apply_inverse(
    evoked: Response,
    fwd: mne.Forward,
    priors: Priors = None,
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
    calibration: CalibrationChoice = "auto",
    forward_error: ForwardError | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    verbose: Verbose = None,
) -> Estimate:
    """Estimate the sources of an evoked response, and how sure that estimate is.

    No input is modified.

    Parameters
    ----------
    evoked : mne.Evoked or mne.Epochs
        MEG, EEG in any common reference, or both. Trials are averaged, and show their own noise
        in space and time. An average's noise comes from ``noise_cov`` and its baseline: the
        interval that was subtracted, or else the samples before time zero.
    fwd : mne.Forward
        On a surface, volume, discrete or mixed source space.
    priors : list, optional
        Instances from :mod:`mne_reml.priors`; the names ``"identity"``, ``"smoothness"``,
        ``"prelocalization"``, ``"beamformer"`` and ``"focal"``; or labels, each of which means
        ``Location(label)``. A list is used as given. None is ``["focal", "identity"]``.
    noise_cov : mne.Covariance, optional
        Of single trials; it is divided by ``evoked.nave``, and its scale is learned for each
        sensor type. Without one, the trials or the baseline supply the noise.
    noise_priors : list or dict, optional
        Further noise components, each with a learned weight: covariances such as an empty
        room's, ``"white"``, and ``"covariance_error"`` for the error of an estimated
        covariance. None is those last two. A dict names its covariances.
    loose : float, dict or "auto"
        Tangential over normal variance. ``"auto"`` is 0.2 on a surface, 1 in a volume and 0
        for a fixed forward. A dict has the keys ``"surface"``, ``"volume"`` and ``"discrete"``.
    depth : float or None
        The exponent of MNE's depth weighting, for the distributed priors.
    pick_ori : {"auto", "normal", "vector"}
        ``"auto"`` gives the signed normal component on a surface, and three components in
        the head frame elsewhere.
    rank : None, "info", "full" or dict
        By default the covariance's own rank, capped by the SSS record. ``"full"`` ignores
        that record; a dict such as ``{"meg": 64}`` lowers the rank.
    cleaning : mne.preprocessing.ICA or callable, optional
        What was already applied to the data, so that the forward's fields get the same: an ICA
        with its ``exclude`` set, or a function that cleans an Evoked linearly and returns it.
        Projectors and SSS need no mention.
    stationary : bool
        Give sources one variance at all times, and fit the noise's weights along with theirs,
        as Mattout et al. (2006) do. By default the response has a time structure of its own.
    tmin, tmax : float, optional
        The window to fit and return, in seconds.
    calibration : "auto", None, Calibration or path-like
        ``"auto"`` simulates sources like those in the data when an interval is first asked
        for. None leaves intervals raw. See also :func:`calibrate`.
    forward_error : ForwardError, optional
        The error that calibrated intervals allow for. By default the template's, for a forward from
        :func:`template_head(info) <mne_reml.datasets.template_head>`; else an ordinary lab's,
        :meth:`ForwardError.usual <mne_reml.simulation.ForwardError.usual>`.
    random_state : int, generator or None
        Seeds the focal sampler and the calibration.
    n_jobs : int, optional
        Workers for the calibration. The result does not depend on it.
    verbose : bool, str or int, optional
        As in MNE.

    Returns
    -------
    source estimate
        A subclass of MNE's, holding the posterior mean in A·m. See :class:`SourceEstimate`.
    """
    _check_early(evoked, fwd, noise_cov, tmin, tmax)
    model = _build_model(evoked.info, fwd, priors, Options.among(locals()), verbose)
    return model.apply(evoked, tmin=tmin, tmax=tmax, verbose=verbose)


def _build_model(
    info: mne.Info, fwd: mne.Forward, priors: Priors, options: Options, verbose: Verbose
) -> InverseModel:
    resolved = resolve_priors(priors)
    with log_level(verbose), one_thread():
        return InverseModel(Workspace(info, fwd, options), resolved, options)


def _check_early(
    evoked: Response,
    fwd: mne.Forward,
    noise_cov: mne.Covariance | None,
    tmin: float | None,
    tmax: float | None,
) -> None:
    """Refuse faulty data before a model is built for them."""
    check_response(evoked)
    check_types(evoked.info, fwd, noise_cov)
    window = time_window(evoked.times, evoked.info["sfreq"], tmin, tmax)
    check_limit("output values (sources × samples)", fwd["nsource"] * (window.stop - window.start))
    # Such values are fine in channels that go unused.
    if isinstance(evoked, mne.Evoked) and not np.isfinite(evoked.data).all():
        used = usable_info(evoked.info, fwd, noise_cov).ch_names
        check_finite(evoked.get_data(used), used)
