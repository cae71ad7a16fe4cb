"""What ICA, interpolation or any other linear cleaning did to the fields of the sources."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import mne
import numpy as np

from .._utils.logs import log_level
from .channels import examples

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
    def measure(cls, cleaning: Any, info: mne.Info, used: list[str], modelled: list[str]) -> Self:
        """Clean a pulse on each channel of ``info``; the forward has the ``modelled`` ones."""
        is_ica = hasattr(cleaning, "unmixing_matrix_")
        if not is_ica and not callable(cleaning):
            raise TypeError(
                "cleaning must be a fitted ICA, or a function that cleans an Evoked and returns "
                f"it; got {cleaning!r:.80}."
            )
        kinds = np.array(info.get_channel_types())
        scales = np.select(
            [kinds == "grad", np.isin(kinds, ["mag", "ref_meg"])], [1e-11, 1e-12], 1e-5
        )
        # A silent sample shows the offset that ICA adds; a mixed one tests linearity.
        mixture = np.cos(np.arange(len(scales)) ** 2.0)
        pulses = np.column_stack([np.diag(scales), scales * mixture, np.zeros(len(scales))])
        with log_level("error"):
            probe = mne.EvokedArray(pulses.copy(), info)
            cleaned = cleaning.apply(probe) if is_ica else cleaning(probe)
        if not isinstance(cleaned, mne.Evoked) or not set(used) <= set(cleaned.ch_names):
            raise TypeError("The cleaning function must return the Evoked, with all its channels.")
        own = scales[[info.ch_names.index(name) for name in used], None]
        response = cleaned.data[[cleaned.ch_names.index(name) for name in used]] / own
        response = response[:, :-1] - response[:, -1:]
        if response.shape[1] != len(scales) + 1 or not np.allclose(
            response[:, :-1] @ mixture, response[:, -1], atol=1e-6
        ):
            raise ValueError(
                "The cleaning must be one linear map of the channels, the same at every sample. "
                "Leave filters and baseline correction out of it."
            )
        read = np.flatnonzero(np.abs(response[:, :-1]).max(axis=0) > 1e-9)
        inputs = [info.ch_names[i] for i in read]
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
