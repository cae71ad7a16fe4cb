"""What a forward model gets wrong of a field, as covariance components that grow with it."""

from dataclasses import dataclass

import numpy as np

# The relative error to expect before any data: electrodes slip and skulls differ, whereas
# MEG's sensors are rigid and hardly see the skull.
_EXPECTED = {"eeg": 0.1, "meg": 0.03}


@dataclass(frozen=True, eq=False)
class Channels:
    """The sensors behind the modes.

    Attributes
    ----------
    whitener, colorer : ndarray, shapes (n_modes, n_channels) and (n_channels, n_modes)
        From channels to modes, and back.
    kinds : ndarray of str, shape (n_channels,)
        ``"eeg"``, or a type of MEG sensor.
    """

    whitener: np.ndarray
    colorer: np.ndarray
    kinds: np.ndarray

    def draw_errors(
        self, fields: np.ndarray, factor: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw an error for each of fields (k, n_modes), at ``factor`` times the expected size."""
        sizes = factor * np.where(self.kinds == "eeg", _EXPECTED["eeg"], _EXPECTED["meg"])
        powers = np.array([np.mean(self._powers(field[:, None]), axis=0) for field in fields])
        return sizes * np.sqrt(powers) * rng.standard_normal(powers.shape) @ self.whitener.T

    def _powers(self, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the power of fields (m, k) at each channel, and its mean over each type."""
        own = np.sum((self.colorer[:, : len(fields)] @ fields) ** 2, axis=1)
        even = np.zeros_like(own)
        for kind in np.unique(self.kinds):
            even[self.kinds == kind] = own[self.kinds == kind].mean()
        return own, even

    def error_components(
        self, fields: np.ndarray, whitener: np.ndarray
    ) -> dict[str, list[tuple[np.ndarray, float]]]:
        """Return, for EEG and MEG, components whose weights sum to the squared relative error.

        The columns of ``fields`` (m, k) make up the response in the leading modes, and
        ``whitener`` (m, n_modes) whitens those. Errors are independent between channels. One
        component follows each channel's own signal, as a wrong gain does; the other is even, as
        from a wrong place. Each comes with its expected weight.
        """
        own, even = self._powers(fields)
        rows, is_eeg = whitener @ self.whitener, self.kinds == "eeg"
        return {
            name: [
                ((rows * (at * power)) @ rows.T, _EXPECTED[name] ** 2 / 2) for power in (own, even)
            ]
            for name, at in (("eeg", is_eeg), ("meg", ~is_eeg))
            if at.any()
        }
