"""What ICA, interpolation or any other linear cleaning did to the fields of the sources."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import mne
import numpy as np

from .._utils.logs import log_level
from .channels import examples
from .sensors import covariance_matrix

# An mne.preprocessing.ICA is recognised by its methods, since importing it is slow.
type Cleaning = Callable[[mne.Evoked], mne.Evoked] | Any | None


@dataclass(frozen=True, eq=False)
class CleaningOperator:
    """A linear map from recorded channels to the cleaned ones that a model uses.

    Attributes
    ----------
    inputs : list of str
        The recorded channels that it reads.
    matrix : ndarray, shape (n_channels, n_inputs)
        The map.
    scales : ndarray, shape (n_inputs,)
        A typical amplitude of each input.
    common_mode : ndarray, shape (n_channels,)
        What becomes of a typical voltage on all electrodes.
    """

    inputs: list[str]
    matrix: np.ndarray
    scales: np.ndarray
    common_mode: np.ndarray

    @classmethod
    def measure(
        cls,
        cleaning: Any,
        info: mne.Info,
        used: list[str],
        modelled: list[str],
        noise_cov: mne.Covariance | None = None,
    ) -> Self | None:
        """Clean a pulse on each channel; the forward has the ``modelled`` ones.

        Returns None if the ``used`` channels of ``info`` pass unchanged.
        """
        is_ica = hasattr(cleaning, "unmixing_matrix_")
        if not is_ica and not callable(cleaning):
            raise TypeError(
                "cleaning must be a fitted ICA, or a function that cleans an Evoked and returns "
                f"it; got {cleaning!r:.80}."
            )
        # An ICA mixed all its channels, also those that were dropped or marked bad since.
        types = {
            name: kind
            for each in ([cleaning.info, info] if is_ica else [info])
            for name, kind in zip(each.ch_names, each.get_channel_types(), strict=True)
        }
        names, kinds = list(types), np.array(list(types.values()))
        scales = _typical_scales(kinds)
        # A silent sample shows the offset that ICA adds; a mixed one tests linearity.
        mixture = np.cos(np.arange(len(scales)) ** 2.0)
        pulses = np.column_stack([np.diag(scales), scales * mixture, np.zeros(len(scales))])
        rows = [names.index(name) for name in used]
        with log_level("error"):
            if is_ica:
                cleaned = _through_ica(cleaning, pulses, noise_cov)[rows]
            else:
                cleaned = _through_function(cleaning, pulses, info, used)
        own = scales[rows, None]
        response = cleaned / own
        response = response[:, :-1] - response[:, -1:]
        if response.shape[1] != len(scales) + 1 or not np.allclose(
            response[:, :-1] @ mixture, response[:, -1], atol=1e-6
        ):
            raise ValueError(
                "The cleaning must be one linear map of the channels, the same at every sample. "
                "Leave filters and baseline correction out of it."
            )
        if np.allclose(response[:, :-1], np.eye(len(names))[rows], atol=1e-6):
            return None
        read = np.flatnonzero(np.abs(response[:, :-1]).max(axis=0) > 1e-9)
        inputs = [names[i] for i in read]
        if unknown := sorted(set(inputs) - set(modelled)):
            raise ValueError(
                f"The cleaning mixes in {examples(unknown)}, which the forward lacks. Compute "
                "the forward with those channels, or clean without them."
            )
        pulsed = own * response[:, read]
        common_mode = pulsed[:, kinds[read] == "eeg"].sum(axis=1)
        return cls(inputs, pulsed / scales[read], scales[read], common_mode)

    def kept_modes(self, whitener: np.ndarray) -> np.ndarray:
        """Return an orthonormal basis (n_modes, k) of the whitened fields that can be modelled.

        What the cleaning removed holds neither signal nor noise. And the EEG's reference, which
        is unknown, no longer falls on all electrodes alike, so its new pattern is left out.
        """
        basis, singular, _ = np.linalg.svd(whitener @ (self.matrix * self.scales), False)
        floor = 1e-6 * np.median(singular[singular > 1e-9 * singular[0]])
        basis = basis[:, singular > floor]
        reference = basis.T @ (whitener @ self.common_mode)
        if np.linalg.norm(reference) > 100 * floor:
            basis = basis @ np.linalg.svd(reference[:, None])[0][:, 1:]
        return basis


def _through_function(
    cleaning: Callable[[mne.Evoked], Any], pulses: np.ndarray, info: mne.Info, used: list[str]
) -> np.ndarray:
    """Clean samples (n_channels, n) of ``info``'s channels, and return the ``used`` ones."""
    cleaned = cleaning(mne.EvokedArray(pulses.copy(), info))
    if not isinstance(cleaned, mne.Evoked) or not set(used) <= set(cleaned.ch_names):
        raise TypeError("The cleaning function must return the Evoked, with all its channels.")
    return cleaned.data[[cleaned.ch_names.index(name) for name in used]]


def _through_ica(ica: Any, pulses: np.ndarray, noise_cov: mne.Covariance | None) -> np.ndarray:
    """Clean samples (n_channels, n) whose first channels are the ICA's."""
    own = pulses[: len(ica.info.ch_names)]
    exclude = [*ica.exclude] or _absent_components(ica, noise_cov)
    return np.vstack([ica.apply(_probe(ica, own), exclude=exclude).data, pulses[len(own) :]])


def _absent_components(ica: Any, noise_cov: mne.Covariance | None) -> list[int]:
    """Return the components that a covariance lacks, for an ICA with no record of them."""
    names = ica.info.ch_names
    if noise_cov is None or not set(names) <= set(noise_cov.ch_names):
        return []
    unmixing = _unmixing(ica)
    matrix = covariance_matrix(noise_cov, names, "noise_cov")
    return np.flatnonzero(_are_absent(np.sum(unmixing @ matrix * unmixing, axis=1))).tolist()


def _are_absent(variances: np.ndarray) -> np.ndarray:
    # Each had a variance of one. The tolerance outlasts a save in single precision.
    return variances < 1e-4 * np.quantile(variances, 0.9)


def _unmixing(ica: Any) -> np.ndarray:
    """Return the rows (n_components, n_channels) that give an ICA's sources."""
    scales = _typical_scales(ica.info.get_channel_types())
    sources = ica.get_sources(_probe(ica, np.c_[np.diag(scales), 0 * scales])).data
    return (sources[:, :-1] - sources[:, -1:]) / scales


def _typical_scales(kinds: Sequence[str] | np.ndarray) -> np.ndarray:
    return np.select(
        [np.isin(kinds, "grad"), np.isin(kinds, ["mag", "ref_meg"])], [1e-11, 1e-12], 1e-5
    )


@dataclass(frozen=True, eq=False)
class IcaComponents:
    """An ICA's rows (k, n_channels) and fields (n_channels, k), on a model's channels."""

    unmixing: np.ndarray
    fields: np.ndarray

    @classmethod
    def of(cls, cleaning: Any, used: list[str], noise_cov: mne.Covariance | None) -> Self | None:
        """Describe an ICA of ``used`` channels, if only the data can tell what it removed."""
        if not hasattr(cleaning, "unmixing_matrix_") or not {*cleaning.ch_names} <= {*used}:
            return None
        with log_level("error"):
            if len(cleaning.exclude) or _absent_components(cleaning, noise_cov):
                return None
        scales = _typical_scales(cleaning.info.get_channel_types())
        placing = np.eye(len(used))[[used.index(name) for name in cleaning.ch_names]]
        with log_level("error"):
            unmixing = _unmixing(cleaning)
            # Samples in which one source each is on, and a silent one for the ICA's offset.
            pulses = np.pad(scales[:, None] * np.linalg.pinv(unmixing * scales), [(0, 0), (0, 1)])
            every = list(range(len(unmixing)))
            kept, rest = (
                cleaning.apply(_probe(cleaning, pulses), exclude=x).data for x in ([], every)
            )
        fields = (kept - rest)[:, :-1] - (kept - rest)[:, -1:]
        return cls(unmixing @ placing, placing.T @ (fields / np.linalg.norm(fields, axis=0)))

    def absent_from(self, samples: np.ndarray) -> np.ndarray:
        """Return the fields of the components that samples (n_channels, N) lack."""
        return self.fields[:, _are_absent(np.var(self.unmixing @ samples, axis=1))]


def _probe(ica: Any, samples: np.ndarray) -> mne.Evoked:
    probe = mne.EvokedArray(samples.copy(), ica.info)
    probe.info["bads"] = []
    return probe
