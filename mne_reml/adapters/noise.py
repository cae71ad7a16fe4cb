"""The sensor noise as covariance components."""

from collections.abc import Mapping, Sequence

import mne
import numpy as np

from ..core.noise.baseline import Baseline
from ..core.reml.components import Component
from .sensors import Sensors, covariance_matrix

type NoisePrior = str | mne.Covariance
type NoisePriors = Sequence[NoisePrior] | Mapping[str, mne.Covariance] | NoisePrior | None

COVARIANCE_ERROR = "covariance error"
_SMOOTHNESS = {"rough": 0.5, "plain": 1, "smooth": 2}  # powers of the fields' covariance
_OVERCOUNT = 5  # brain noise is slow, and not every filter is on record
_NEGLIGIBLE_ERROR, _LARGEST_ERROR = 0.01, 0.5  # dimensions over independent samples


def name_noise_priors(noise_priors: NoisePriors) -> dict[str, NoisePrior]:
    """Check the ``noise_priors`` argument and give each entry a name."""
    known = ("white", "covariance_error")
    if noise_priors is None:
        noise_priors = known
    if isinstance(noise_priors, str | mne.Covariance):
        noise_priors = [noise_priors]
    if isinstance(noise_priors, Mapping):
        named: dict[str, NoisePrior] = dict(noise_priors)
    else:
        named = {
            prior if isinstance(prior, str) else f"covariance {i + 1}": prior
            for i, prior in enumerate(noise_priors)
        }
    for prior in named.values():
        if not (prior in known if isinstance(prior, str) else isinstance(prior, mne.Covariance)):
            raise ValueError(
                f"A noise prior is an mne.Covariance or one of {known}, got {prior!r}."
            )
    return named


def type_scales(sensors: Sensors) -> dict[str, Component]:
    """Split the covariance into one component a sensor type; they sum to the identity."""
    masks = _type_masks(sensors)
    if len(masks) == 1:
        return {f"noise {next(iter(masks))}": np.ones(len(sensors.whitener))}
    # The polar factor is the whitened basis that stays closest to the channels.
    scaled = sensors.whitener * sensors.scales
    values, vectors = np.linalg.eigh(scaled @ scaled.T)
    polar = (vectors / np.sqrt(values)) @ (vectors.T @ scaled)
    return {f"noise {kind}": polar[:, at] @ polar[:, at].T for kind, at in masks.items()}


def further_noise(sensors: Sensors, noise_priors: Mapping[str, NoisePrior]) -> dict[str, Component]:
    """Return the components of named noise priors."""
    components: dict[str, Component] = {}
    for name, prior in noise_priors.items():
        if isinstance(prior, mne.Covariance):
            matrix = covariance_matrix(prior, sensors.info.ch_names, f"Noise prior {name!r}")
            components[name] = sensors.whitener @ matrix @ sensors.whitener.T
        elif prior == "white":
            components |= _white_noise(sensors)
        else:
            components |= _covariance_error(sensors)
    return components


def _covariance_error(sensors: Sensors) -> dict[str, Component]:
    """Return the whitened noise under the worst error that the covariance's size allows.

    An estimated covariance understates the noise most in the modes that the lead field reaches
    best: by 1 / (1 − c·u)², for c = n / N and u falling from 1 to 0. The excess alone would look
    like distributed activity, and swallow it. With the rest of the noise in the same component,
    the weak modes bound its weight.
    """
    n_modes = len(sensors.whitener)
    c = min(_OVERCOUNT * n_modes / sensors.n_independent, _LARGEST_ERROR)
    if np.isinf(sensors.n_independent):  # diagonal, or of unknown size
        c = _LARGEST_ERROR
    if c < _NEGLIGIBLE_ERROR:
        return {}
    return {COVARIANCE_ERROR: _excess(c, n_modes)}


def noise_shapes(
    sensors: Sensors, spectrum: np.ndarray, covariance: np.ndarray
) -> dict[str, Component]:
    """Return what an empirical covariance (n_modes, n_modes) may be shrunk towards.

    That is noise of each channel's own, and brain noise from rough to smooth; ``spectrum`` is the
    lead field's.
    """
    variances = np.sum(sensors.colorer @ covariance * sensors.colorer, axis=1)
    factor, brain = sensors.whitener * np.sqrt(np.maximum(variances, 0)), spectrum / spectrum[0]
    shapes = {f"{name} brain noise": brain**power for name, power in _SMOOTHNESS.items()}
    return {"channel noise": factor @ factor.T, **shapes}


def plain_shapes(sensors: Sensors, spectrum: np.ndarray) -> dict[str, Component]:
    """Return white noise for each sensor type, then brain noise, as without a covariance.

    Powers depend on the whitening, so one that does not suit the data would distort them.
    """
    fields = sensors.colorer / sensors.scales[:, None] * np.sqrt(spectrum)
    values, vectors = np.linalg.eigh(fields @ fields.T)
    values, modes = np.maximum(values / values[-1], 0), sensors.whitener * sensors.scales @ vectors
    white = _white_noise(sensors)
    mean = sum(each.trace() for each in white.values()) / len(modes)
    brain = {f"{name} brain noise": modes * values**p @ modes.T for name, p in _SMOOTHNESS.items()}
    return {name: shape / mean for name, shape in (white | brain).items()}


def _white_noise(sensors: Sensors) -> dict[str, np.ndarray]:
    factor = sensors.whitener * sensors.scales
    return {f"white {k}": factor[:, at] @ factor[:, at].T for k, at in _type_masks(sensors).items()}


def expected_variance(sensors: Sensors, n_leading: int) -> float:
    """Return the whitened variance of noise that the covariance has not seen, in leading modes."""
    n_modes = len(sensors.whitener)
    return float(
        _excess(min(n_modes / sensors.n_independent, _LARGEST_ERROR), n_modes)[:n_leading].mean()
    )


def _excess(c: float, n_modes: int) -> np.ndarray:
    return (1 - c * np.linspace(1, 0, n_modes)) ** -2


def baseline_noise(baseline: Baseline | None) -> dict[str, Component]:
    """Return the components of a baseline that stands in for a covariance."""
    if baseline is None or baseline.covariance is None:
        return {}
    pooled = baseline.samples @ baseline.samples.T / baseline.samples.shape[1]
    return {"baseline": baseline.covariance, "baseline samples": pooled}


def _type_masks(sensors: Sensors) -> dict[str, np.ndarray]:
    kinds = sensors.kinds
    return {str(kind): kinds == kind for kind in np.unique(kinds)}
