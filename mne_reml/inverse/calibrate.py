"""Calibrate a model on request: on sources like those in some data, or on a user's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mne
import numpy as np
from scipy.spatial import KDTree

from .._utils.logs import log_level
from .._utils.parallel import one_thread
from .._utils.seeds import RandomState, as_seed
from ..adapters.evoked import Response
from ..calibration.record import Calibration
from ..calibration.tally import Tally, Truth
from ..engine.workspace import Workspace
from .automatic_calibration import N_SIMULATIONS
from .model import InverseModel
from .options import Verbose

type Simulate = Callable[[np.random.Generator], tuple]
_FURTHEST_CENTRE = 0.03  # m; from any location, beyond which a centre is surely a mistake


def calibrate(
    model: InverseModel,
    like: Response | Simulate,
    *,
    tmin: float | None = None,
    tmax: float | None = None,
    n_simulations: int | None = None,
    pooled: bool = False,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    verbose: Verbose = None,
) -> Calibration:
    """Learn from simulations how wide a model's intervals and regions must be.

    The model inverts each simulation, and isotonic regression maps nominal levels to the widths
    that achieve them. The result holds for the population that was simulated, and no other.

    Parameters
    ----------
    model : InverseModel
        From :func:`make_inverse_model`. It keeps whatever calibration it had.
    like : mne.Evoked, mne.Epochs or callable
        With a response, the population is that of ``calibration="auto"``: the kind of activity
        that it supports, with the model's forward error. Trials lend their own noise.

        Otherwise a :class:`mne_reml.simulation.Simulator`, or any function that takes a NumPy
        generator and returns ``(evoked, truth)`` or ``(evoked, truth, centres)``. The truth is
        an MNE estimate in A·m with the model's vertices and the response's times; a vector one
        suits any model. The centres of focal sources, shape (n_sources, 3) in the MRI frame
        and in metres, are needed to calibrate regions. All randomness must come from the
        generator.
    tmin, tmax : float, optional
        The window that is fitted, in seconds.
    n_simulations : int, optional
        From 10 to 100,000; each costs less than an estimate. By default, as many as
        ``calibration="auto"`` runs, or 120 with a simulator.
    pooled : bool
        Fit one map for all values, whatever their prominence, as Huseynov et al. do. It needs
        a simulator. With focal sources the silent locations then decide, and the intervals at
        the peaks are far too narrow.
    random_state : int, generator or None
        Seeds the simulations.
    n_jobs : int, optional
        Workers, on joblib's current backend. The result does not depend on them.
    verbose : bool, str or int, optional
        As in MNE. Progress is shown at the level ``"info"``.

    Returns
    -------
    Calibration
        To pass as ``calibration=``, or to save. Its ``coverage`` is cross-validated over the
        simulations, before and after, pooled and by stratum.
    """
    if not isinstance(model, InverseModel):
        raise TypeError(
            f"model must come from make_inverse_model(info, fwd, ...), got {type(model).__name__}."
        )
    is_response = isinstance(like, mne.Evoked | mne.BaseEpochs)
    if not is_response and not callable(like):
        raise TypeError(
            "Calibrate on an mne.Evoked or Epochs, a Simulator, or a function of a generator; "
            f"got {type(like).__name__}."
        )
    if not isinstance(n_simulations, int | np.integer | None):
        raise TypeError(f"n_simulations must be an integer, got {n_simulations!r}.")
    if pooled and is_response:
        raise ValueError("pooled=True needs a simulator; a response is calibrated by prominence.")
    seed = as_seed(random_state)
    with log_level(verbose):
        if is_response:
            return _like_data(model, like, tmin, tmax, n_simulations, seed, n_jobs)
        _check_simulator(model._workspace, like, tmin, tmax)
        name = getattr(like, "__name__", type(like).__name__)
        trial = partial(_trial, model, like, tmin, tmax)
        description = {"simulator": name, "pooled": bool(pooled)}
        count = 2 * N_SIMULATIONS["focal"] if n_simulations is None else int(n_simulations)
        return model._calibrator.run(trial, count, seed, n_jobs, description, pooled=pooled)


def _like_data(
    model: InverseModel,
    evoked: Response,
    tmin: float | None,
    tmax: float | None,
    n_simulations: int | None,
    seed: int,
    n_jobs: int | None,
) -> Calibration:
    with one_thread():
        recording = model._workspace.read(evoked, tmin, tmax)
        inference = model._infer(recording)
    calibrator = model._calibrator_for(recording)
    likeness = calibrator.judge(recording, inference)
    return calibrator.simulate(likeness, recording, n_simulations, seed, n_jobs)


def _check_simulator(
    workspace: Workspace, simulator: Simulate, tmin: float | None, tmax: float | None
) -> None:
    """Find a faulty simulator here, before any worker starts."""
    first, again, other = (
        _unpack(workspace, simulator(np.random.default_rng(seed)))[0] for seed in (0, 0, 1)
    )
    workspace.read(first, tmin, tmax)
    if not _same_data(first, again):
        raise ValueError(
            "The simulator gave two responses for one seed. Draw everything from the generator "
            "that it is given, or the calibration cannot be repeated."
        )
    if _same_data(first, other):
        raise ValueError(
            "The simulator gave the same response for two seeds. Draw the sources and the "
            "noise from the generator that it is given."
        )


def _same_data(first: mne.Evoked, second: mne.Evoked) -> bool:
    return first.data.shape == second.data.shape and np.allclose(
        first.data, second.data, rtol=1e-6, atol=0, equal_nan=True
    )


def _trial(
    model: InverseModel,
    simulator: Simulate,
    tmin: float | None,
    tmax: float | None,
    rng: np.random.Generator,
    quantiles: tuple[float, float],
) -> Tally:
    """Simulate, invert and score once. A user's simulator has no use for the quantiles."""
    workspace = model._workspace
    with log_level("warning"):
        evoked, truth, centres = _unpack(workspace, simulator(rng))
        recording = workspace.read(evoked, tmin, tmax)
    fitted = truth[:, np.isin(evoked.times, recording.times)]
    return model._calibrator_for(recording).trials.score(recording, Truth(fitted, centres), rng)


def _unpack(workspace: Workspace, result: Any) -> tuple[mne.Evoked, np.ndarray, np.ndarray]:
    """Check what a simulator returned; give outputs (n_outputs, n_times) and locations."""
    if not (
        isinstance(result, tuple | list)
        and len(result) in (2, 3)
        and isinstance(result[0], mne.Evoked)
        and hasattr(result[1], "vertices")
    ):
        raise TypeError(
            "A simulator must return (evoked, truth) or (evoked, truth, centres), with an "
            f"mne.Evoked and an MNE source estimate; got {result!r:.120}."
        )
    evoked, truth, centres = (*result, None)[:3]
    return evoked, _true_outputs(workspace, truth, evoked), _true_locations(workspace, centres)


def _true_outputs(workspace: Workspace, truth: Any, evoked: mne.Evoked) -> np.ndarray:
    """Put the truth on all of the model's locations; those that it leaves out are silent."""
    space, lead = workspace.space, workspace.lead
    locations = space.find(truth.vertices)
    if len(truth.vertices) != len(space.vertices) or len(locations) != len(truth.data):
        raise ValueError(
            "The truth has vertices that the model lacks. Count each current to the nearest "
            "of model.vertices."
        )
    if len(truth.times) != len(evoked.times) or not np.allclose(
        truth.times, evoked.times, rtol=0, atol=0.5 / evoked.info["sfreq"]
    ):
        raise ValueError(
            f"The truth has {len(truth.times)} samples from {truth.times[0]:.4g} to "
            f"{truth.times[-1]:.4g} s, and the response {len(evoked.times)} from "
            f"{evoked.times[0]:.4g} to {evoked.times[-1]:.4g} s. They must be the same."
        )
    if not np.abs(truth.data).max(initial=0) < 1e-3:
        raise ValueError("The truth must be finite and in A·m, where 10 nA·m is 1e-8.")
    if truth.data.ndim == 2 and lead.vector:
        raise ValueError(
            "The model estimates three components, so the truth must be a vector estimate. "
            'Give a Simulator the same pick_ori="vector".'
        )
    outputs = np.zeros((*lead.readout.shape[:2], len(evoked.times)))
    is_vector = truth.data.ndim == 3
    outputs[locations] = lead.readout[locations] @ truth.data if is_vector else truth.data[:, None]
    return outputs.reshape(-1, len(evoked.times))


def _true_locations(workspace: Workspace, centres: Any) -> np.ndarray:
    """Return the location nearest to each centre."""
    if centres is None or not np.size(centres):
        return np.zeros(0, int)
    points = np.atleast_2d(np.asarray(centres, float))
    if points.shape[1:] == (3,) and np.isfinite(points).all():
        gaps, locations = KDTree(workspace.space.positions).query(points)
        if gaps.max() <= _FURTHEST_CENTRE:
            return locations
    raise ValueError(
        "The centres must have shape (n_sources, 3) and lie in the source space, in metres and "
        f"the MRI frame; got {points.tolist()!r:.120}."
    )
