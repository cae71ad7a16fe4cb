"""The simulations of the two papers behind this package."""

import mne
import numpy as np

from .activity import Distributed, Patches
from .simulator import Simulator

_HALF_SINE = np.sin(np.pi * (np.arange(15) + 0.5) / 15)
_DELAY = 2  # samples


def mattout_protocol(info: mne.Info, fwd: mne.Forward, *, snr: float = 20.0) -> Simulator:
    """Simulate as Mattout et al. (2006) did.

    Two sources are each a random dipole and its four nearest neighbours. They follow half a
    sine over 15 samples, the second 2 samples later, in white noise and with no baseline.

    Parameters
    ----------
    info : mne.Info
        The sensors. The paper had 130 MEG channels.
    fwd : mne.Forward
        The paper had 7,081 dipoles 3 mm apart; on a coarser mesh the sources are larger.
    snr : float
        The largest absolute signal over the largest absolute noise, in dB.

    Returns
    -------
    Simulator
        Its responses have 17 samples.
    """
    waveforms = [np.pad(_HALF_SINE, (0, _DELAY)), np.pad(_HALF_SINE, (_DELAY, 0))]
    sources = Patches(2, n_dipoles=5, waveforms=waveforms, min_distance=0.0)
    tmax = (len(waveforms[0]) - 1) / info["sfreq"]
    return Simulator(info, fwd, sources, snr=snr, snr_kind="peak", tmin=0.0, tmax=tmax)


def poster_protocol(
    info: mne.Info, fwd: mne.Forward, alpha: float, *, n_active: int = 1000, n_times: int = 1000
) -> Simulator:
    """Simulate as the poster of Huseynov et al. did.

    Random dipoles carry independent Gaussian currents, here of 1 nA·m SD, in white noise and
    with no baseline.

    Parameters
    ----------
    info : mne.Info
        The sensors. The poster had 64 EEG channels.
    fwd : mne.Forward
        The poster had 1,284 cortical dipoles.
    alpha : float
        Between 0 and 1. The norms of signal and noise are as α to 1 − α, so the SNR is
        20 log₁₀(α / (1 − α)) dB.
    n_active : int
        The number of active dipoles.
    n_times : int
        The number of samples.

    Returns
    -------
    Simulator
        Its responses have no patches, and so no centres.
    """
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, got {alpha!r}.")
    snr, tmax = 20 * np.log10(alpha / (1 - alpha)), (n_times - 1) / info["sfreq"]
    return Simulator(info, fwd, Distributed(n_active=n_active), snr=snr, tmin=0.0, tmax=tmax)
