"""The recordings of rhythms.py: rhythms over ongoing activity, in heads that no solver knows."""

from typing import NamedTuple

import mne
import numpy as np
from accuracy_cases import ROUGH_COREGISTRATION, SKULL_FACTORS, rough_forward
from scipy import fft
from scipy.spatial.distance import cdist

from mne_reml.simulation import Patches, Simulator

BAND = (8, 13)  # Hz
SFREQ, SECONDS = 100, 60
SHARES = (0.05, 1.0)  # a rhythm's power at the sensors, over the ongoing activity's in the band
SENSOR_NOISE = 0.02  # likewise
COHERENCE = 0.95
N_ONGOING = 1000  # dipoles
ONGOING_MOMENT = 2e-9  # A·m, the RMS of each in the band


class Case(NamedTuple):
    active: mne.io.RawArray
    control: mne.io.RawArray  # like ongoing activity, without the rhythms
    power: np.ndarray  # (2, n_locations) of the two in the band
    centres: np.ndarray  # (n_rhythms, 3)
    is_coherent: bool


class Cases:
    """One to three patches. In a third of the cases with more than one, the first two cohere."""

    def __init__(self, head):
        self.head, self._forwards = head, {}
        self.info = (
            mne.EvokedArray(np.zeros((len(head.info.ch_names), 50)), head.info).resample(SFREQ).info
        )
        self._frequencies = fft.rfftfreq(SFREQ * SECONDS, 1 / SFREQ)
        self._inside = (self._frequencies >= BAND[0]) & (self._frequencies <= BAND[1])
        self._levels = np.sqrt(mne.make_ad_hoc_cov(self.info).data)[:, None]
        self.positions = Simulator(self.info, head.fwd).positions

    def __call__(self, seed):
        rng, count = np.random.default_rng(seed), 1 + seed // 3 % 3
        fwd, gain = self._forward(seed % len(SKULL_FACTORS))
        # Each patch is active in one sample, which then holds its field and its currents.
        patches = Patches(count, amplitude=1e-8, waveforms=np.eye(count), min_distance=0.03)
        evoked, truth, centres = Simulator(
            self.info, fwd, patches, nave=1e16, tmin=0, tmax=(count - 1) / SFREQ,
            forward_error=ROUGH_COREGISTRATION,
        )(rng)  # fmt: skip
        at = rng.choice(len(self.positions), N_ONGOING, replace=False)
        # Ongoing power varies from region to region, and from dipole to dipole.
        bumps = np.exp(-0.5 * (cdist(self.positions[at], self.positions[at[:40]]) / 0.025) ** 2)
        logs = bumps @ rng.standard_normal(40)
        sizes = ONGOING_MOMENT * np.exp((0.5 * logs / logs.std() + rng.normal(0, 0.5, len(at))) / 2)
        ongoing = np.mean(np.sum((gain[:, at] * sizes / self._levels) ** 2, axis=1))
        shares = np.exp(rng.uniform(*np.log(SHARES), count))
        scales = np.sqrt(shares * ongoing / np.mean((evoked.data / self._levels) ** 2, axis=0))
        waves, is_coherent = self._rhythms(count, seed % 3 == 0, rng), seed % 3 == 0 and count > 1
        waves *= scales[:, None]
        power, pink = np.zeros((2, len(self.positions))), 1 / np.maximum(self._frequencies, 1)
        power[:, at] = sizes**2
        power[0] += np.sum(truth.data @ (waves @ waves.T / waves.shape[1]) * truth.data, axis=1)
        factor = np.linalg.qr((gain[:, at] * sizes).T, mode="r").T
        raws = []
        for rhythms in (evoked.data @ waves, 0):
            data = rhythms + factor @ self._noise(pink, factor.shape[1], rng)
            white = self._noise(np.ones_like(pink), len(data), rng)
            raw = mne.io.RawArray(
                data + np.sqrt(SENSOR_NOISE * ongoing) * self._levels * white, self.info
            )
            raws.append(raw.set_eeg_reference(projection=True) if "eeg" in raw else raw)
        return Case(*raws, power, centres, is_coherent)

    def _forward(self, number):
        if number not in self._forwards:
            fwd = rough_forward(self.head, SKULL_FACTORS[number], np.random.default_rng(number))
            fixed = mne.convert_forward_solution(fwd, force_fixed=True)
            gain = fixed["sol"]["data"].astype(float)
            self._forwards[number] = fwd, gain - gain.mean(axis=0) * ("eeg" in self.info)
        return self._forwards[number]

    def _noise(self, spectrum, count, rng):
        """Draw courses with a power of one in the band."""
        return self._courses(self._coefficients(count, rng) * np.sqrt(spectrum))

    def _coefficients(self, count, rng):
        return rng.standard_normal((count, len(self._frequencies), 2)) @ [1, 1j]

    def _courses(self, coefficients):
        power = 2 * np.sum(np.abs(coefficients[:, self._inside]) ** 2, axis=1, keepdims=True)
        return fft.irfft(coefficients / np.sqrt(power), norm="forward")

    def _rhythms(self, count, is_coherent, rng):
        coefficients, peaks = self._coefficients(count, rng), rng.uniform(9.5, 11.5, (count, 1))
        if is_coherent and count > 1:
            lag = np.exp(1j * rng.uniform(0, np.pi / 4))
            coefficients[1] *= np.sqrt(1 - COHERENCE**2)
            coefficients[1] += COHERENCE * lag * coefficients[0]
            peaks[1] = peaks[0]
        return self._courses(coefficients * np.exp(-(((self._frequencies - peaks) / 0.8) ** 2)))
