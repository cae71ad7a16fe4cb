"""Summarise an inference as a :class:`Fit`, and warn of what it shows to be wrong."""

from collections.abc import Iterator

import numpy as np
from mne.utils import warn

from .._utils.lazy import Lazy
from ..adapters.evoked import Recording
from ..engine.inference import Inference
from ..estimate.fit import Fit

_CLEAR = 5.0  # nats; a response that is 150 times as likely as noise alone


def report_fit(
    inference: Inference,
    recording: Recording,
    fields: list[np.ndarray],
    hint_names: list[str],
    max_sources: int,
    evidence: Lazy[tuple[float, float, float]],
    has_covariance: bool,
) -> Fit:
    """Return the report on all epochs, given the field (n_modes, n_times) of each."""
    epochs, focus, signal = recording.epochs, inference.focus, dict(inference.signal)
    n_sources, trust = None, {}
    if focus is not None:
        signal["focal"] = inference.patch_weight()
        present = sum(source.parts.any(axis=1) for source in focus.sources)
        counts = np.bincount(np.atleast_1d(present), minlength=max_sources + 1)
        n_sources = focus.probability * counts / counts.sum()
        n_sources[0] += 1 - focus.probability
        trust = dict(zip(hint_names, focus.trust.tolist(), strict=True))
    components = inference.noise | signal
    if "trial noise" not in components:
        components = {"trial noise" if n == "trials" else n: w for n, w in components.items()}
    noise_power, signal_power = (
        sum(w.power for w in x.values()) for x in (inference.noise, signal)
    )
    return Fit(
        weights={name: w.value for name, w in components.items()},
        weight_errors={name: w.error for name, w in components.items() if w.error is not None},
        shares={name: w.power / (noise_power + signal_power) for name, w in components.items()},
        converged=inference.converged and (focus is None or focus.chains_agree),
        explained_variance=explained_variance(
            np.hstack([epoch.data for epoch in epochs]), np.hstack(fields)
        ),
        n_sources=n_sources,
        hint_trust=trust,
        n_samples=inference.n_samples,
        rank=len(epochs[0].data),
        nave=float(np.mean([epoch.nave for epoch in epochs])),
        lambda2=noise_power / signal_power if signal_power else np.inf,
        baseline_power=recording.baseline_power if has_covariance else None,
        evidence=evidence,
        response=Lazy(inference.response_log_bf),
        field_error=focus.field_error if focus else None,
        unexplained=inference.unexplained,
        bad_channels=list(recording.flaws.channels),
        bad_times=recording.flaws.times.copy(),
        bad_trials=dict(recording.flaws.trials),
        n_artefacts=recording.flaws.n_courses,
    )


def warn_of_faults(inference: Inference, fit: Fit) -> None:
    """Warn of a fit that should not be read as it stands."""
    for fault in faults_of(inference, fit):
        warn(fault)


def faults_of(inference: Inference, fit: Fit) -> Iterator[str]:
    """Say what is wrong with a fit."""
    focus = inference.focus
    if not inference.converged:
        yield ("The weights have not converged, so the estimate and its intervals may be off.")
    if focus and not focus.chains_agree:
        yield ("The chains disagree on the sources. Try Focal(n_draws=4096), or a shorter window.")
    if focus and focus.wants_more:
        yield (
            "The data hold more sources than max_sources; the weakest are left to the background. "
            "Raise it, as in Focal(max_sources=20), or fit a shorter window."
        )
    if inference.lacks_baseline:
        yield (
            "The baseline is too short to tell ongoing activity from a response, so the sources "
            "may be either. Pass the Epochs, or a noise_cov of this recording."
        )
    if fit.unexplained is not None and fit.unexplained > 0.5 and fit.response_log_bf > _CLEAR:
        yield (
            f"The sources leave {fit.unexplained:.0%} of the response unexplained. Look at "
            "stc.fit.residual() for artefacts, and check the coregistration."
        )


def explained_variance(data: np.ndarray, predicted: np.ndarray) -> float:
    """Return the share of the whitened data's power that the prediction removes."""
    return float(1 - np.sum((data - predicted) ** 2) / np.sum(data**2)) if data.any() else 0.0
