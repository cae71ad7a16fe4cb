"""An inverse model: the costly part, built once and applied to any number of responses."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import mne
import numpy as np
from mne.utils import logger

from .adapters.evoked import Recording
from .calibration.record import Calibration, read_calibration
from .calibrator import Calibrator
from .conditions import Conditions, Evokeds, name_conditions
from .core.inference import Inference, infer, noise_level, whitened_samples
from .core.lazy import Lazy
from .core.solver import Solver
from .display import Summarized, counted
from .evidence import log_evidence
from .joint import JointFit
from .kernel import Kernel
from .parallel import one_thread
from .priors import Focal, Prior
from .reporting import report_fit
from .simulation.fields import ForwardError
from .storage import PathLike
from .workspace import Workspace

CalibrationChoice: TypeAlias = Calibration | PathLike | None
RandomState: TypeAlias = int | np.random.Generator | np.random.RandomState | None
Verbose: TypeAlias = bool | str | int | None


class InverseModel(Summarized):
    """Priors, a forward model and a noise model, ready for data.

    Make one with :func:`make_inverse_model`. It also keeps the calibrations it has run, so
    further like data get their intervals at once.

    Attributes
    ----------
    priors : list
        The priors, with names and labels resolved.
    """

    def __init__(
        self,
        workspace: Workspace,
        priors: Sequence[Prior | Focal],
        *,
        calibration: CalibrationChoice = "auto",
        forward_error: ForwardError | None = None,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.priors, self._workspace, self._seed = list(priors), workspace, _seed(random_state)
        self._calibration = _checked_calibration(calibration)
        if not isinstance(forward_error, ForwardError | None):
            raise TypeError(
                f"forward_error must be like ForwardError(shift=0.004), got {forward_error!r}."
            )
        error = forward_error or ForwardError()
        self._calibrator = Calibrator(workspace, self.priors, error, self._seed, n_jobs)
        with one_thread():
            workspace.prepare(self.priors)

    @property
    def ch_names(self) -> list[str]:
        """The channels that are used."""
        return list(self._workspace.sensors.info.ch_names)

    @property
    def rank(self) -> int:
        """The number of whitened sensor dimensions."""
        return len(self._workspace.sensors.whitener)

    @property
    def vertices(self) -> list[np.ndarray]:
        """The vertex numbers of the sources, as in an estimate."""
        return [numbers.copy() for numbers in self._workspace.space.vertices]

    def apply(
        self,
        evoked: mne.Evoked,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        weights: Mapping[str, float] | None = None,
        verbose: Verbose = None,
    ) -> Any:
        """Estimate the sources of a response.

        Parameters
        ----------
        evoked : mne.Evoked
            With the model's channels, in any order.
        tmin, tmax : float, optional
            The window to fit and return, in seconds. The baseline informs the noise model
            even when it lies outside.
        weights : dict, optional
            Hold the weights at these values, named and scaled as in ``stc.fit.weights``.
            Those left out are 1 for the noise covariance and 0 otherwise.
        verbose : bool, str or int, optional
            As in MNE.

        Returns
        -------
        source estimate
            The same as from :func:`apply_inverse`.
        """
        with mne.use_log_level(verbose), one_thread():
            recording = self._workspace.read(evoked, tmin, tmax)
            return self._fit_jointly(recording, weights).estimate(np.ones(1))

    def apply_conditions(
        self,
        evokeds: Evokeds,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        weights: Mapping[str, float] | None = None,
        verbose: Verbose = None,
    ) -> Conditions:
        """Estimate several conditions under one shared prior, so that they can be contrasted.

        Separate fits would learn separate priors, and their estimates would differ for that
        reason alone. Here one linear kernel serves every condition.

        Parameters
        ----------
        evokeds : dict or list of mne.Evoked
            By name; a list is named by the comments. They must have the same times and
            baseline, and share no trial. Their ``nave`` may differ.
        tmin, tmax, weights, verbose
            As in :meth:`apply`.

        Returns
        -------
        Conditions
            A mapping from names to estimates, with a ``contrast`` method.
        """
        named = name_conditions(evokeds)
        with mne.use_log_level(verbose), one_thread():
            recording = self._workspace.read_together([*named.values()], tmin, tmax)
            return Conditions(list(named), self._fit_jointly(recording, weights))

    def make_kernel(
        self,
        inst: mne.Evoked | Evokeds | mne.BaseEpochs | mne.io.BaseRaw,
        *,
        tmin: float | None = None,
        tmax: float | None = None,
        fmin: float | None = None,
        fmax: float | None = None,
        weights: Mapping[str, float] | None = None,
        verbose: Verbose = None,
    ) -> Kernel:
        """Fit the prior to some data, and return the linear map from sensors to its mean.

        The kernel passes the sources that these data support. With a focal prior it may pass
        little else, so fit it to the activity that you will study.

        Parameters
        ----------
        inst : mne.Evoked, dict or list of mne.Evoked, mne.Epochs or mne.io.Raw
            Averages show the phase-locked sources. Epochs and Raw are fitted as single trials,
            and show induced and ongoing activity too. They are read piece by piece, and
            annotated bad spans are left out.
        tmin, tmax : float, optional
            The window to fit, in seconds.
        fmin, fmax : float, optional
            The frequencies to fit, in Hz. The kernel itself does not filter.
        weights, verbose
            As in :meth:`apply`.

        Returns
        -------
        Kernel
            For Epochs, Raw, and evoked and induced power.
        """
        workspace, band = self._workspace, (fmin, fmax)
        with mne.use_log_level(verbose), one_thread():
            if isinstance(inst, mne.BaseEpochs | mne.io.BaseRaw):
                recording = workspace.read_trials(inst, tmin, tmax, band)
            else:
                named = name_conditions([inst] if isinstance(inst, mne.Evoked) else inst)
                recording = workspace.read_together([*named.values()], tmin, tmax, band)
            return Kernel.of(self._fit_jointly(recording, weights))

    def _infer(
        self, recording: Recording, weights: Mapping[str, float] | None = None
    ) -> tuple[Solver, np.ndarray, Inference]:
        """Fit one prior to the epochs of a recording; also return the solver and the samples."""
        samples = whitened_samples(recording.epochs)
        solver = self._workspace.solver(self.priors, samples, recording.baseline)
        if weights is not None:
            weights = _held_weights(weights, solver, noise_level(recording.epochs))
        rng = np.random.default_rng(self._seed)
        return solver, samples, infer(solver, recording.epochs, rng, weights, samples)

    def _fit_jointly(self, recording: Recording, weights: Mapping[str, float] | None) -> JointFit:
        """Fit one prior to the epochs of a recording, and report on it."""
        workspace = self._workspace
        solver, samples, inference = self._infer(recording, weights)
        fitted = samples, recording.baseline, noise_level(recording.epochs), inference.solution
        evidence = Lazy(partial(log_evidence, workspace, self.priors, *fitted, self._seed))
        calibration: Lazy[Calibration | None]
        if isinstance(self._calibration, str):
            calibration = Lazy(partial(self._calibrator.for_data, *fitted))
        else:
            calibration = Lazy.known(self._calibration)
        focal = next((prior for prior in self.priors if isinstance(prior, Focal)), None)
        hints = workspace.dictionary(focal)[1] if focal else []
        fit, predicted = report_fit(
            solver, inference, recording, hints, evidence, workspace.has_covariance
        )
        logger.info(repr(fit))
        if not inference.converged:
            advice = " The chains disagree; try Focal(n_draws=4096)." if focal else ""
            logger.warning(f"The fit has not converged.{advice}")
        return JointFit(
            workspace.space, workspace.sensors, recording, inference, predicted, fit, calibration
        )

    def _summary(self) -> dict[str, str]:
        given = self._calibration
        kind = "no" if given is None else "automatic" if isinstance(given, str) else "a given"
        return {
            "Priors": " + ".join(prior.name for prior in self.priors),
            "Sensors": f"{counted(len(self.ch_names), 'channel')} of rank {self.rank}",
            "Sources": self._workspace.space.describe(),
            "Intervals": f"{kind} calibration",
        }


def _seed(random_state: RandomState) -> int:
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise ValueError(
        f"random_state must be a non-negative integer, a generator or None, got {random_state!r}."
    )


def _checked_calibration(calibration: CalibrationChoice) -> Calibration | str | None:
    if calibration is None or isinstance(calibration, Calibration):
        return calibration
    if isinstance(calibration, str) and calibration == "auto":
        return calibration
    if not str(calibration).endswith((".h5", ".hdf5")) and not Path(str(calibration)).is_file():
        raise ValueError(
            f'calibration must be "auto", None, a Calibration or its .h5 file, got {calibration!r}.'
        )
    return read_calibration(calibration)


def _held_weights(weights: Mapping[str, float], solver: Solver, level: float) -> dict[str, float]:
    """Bring weights from the units of a report to the solver's."""
    reported_only = {"focal", "model error"} if solver.dictionary else set()
    if unknown := set(weights) - set(solver.components) - reported_only:
        raise ValueError(
            f"Unknown weights {sorted(unknown)}; the model has {[*solver.components]}."
        )
    if not all(0 <= weight < np.inf for weight in weights.values()):
        raise ValueError("Weights are variances: they must be finite and not negative.")
    held = dict.fromkeys(solver.scales, 1.0) | dict(weights)
    return {name: weight * (level if name in solver.noise else 1) for name, weight in held.items()}
