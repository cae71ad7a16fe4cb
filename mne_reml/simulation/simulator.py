"""Evoked responses with known sources."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mne
import numpy as np
from numpy.typing import ArrayLike

from .._utils.limits import check_limit
from .._utils.logs import log_level
from ..adapters.channels import usable_info
from ..adapters.forward import read_forward, read_space
from .activity import Distributed, Patches, Scene, checked_range
from .fields import ForwardError
from .noise import GaussianNoise, RecordedNoise, recorded_covariance

_SNR_NORMS = {"power": 2, "peak": np.inf}


class Simulation(NamedTuple):
    """One simulated response and the truth behind it.

    Attributes
    ----------
    evoked : mne.Evoked
        The response, with noise.
    truth : source estimate
        A plain MNE estimate of the currents in A·m, with the vertices, times and components
        of an estimate from the same forward model. Currents between locations are counted to
        the nearest.
    centres : ndarray, shape (n_patches, 3)
        Each patch's centre of mass in the MRI frame, in metres.
    """

    evoked: mne.Evoked
    truth: Any
    centres: np.ndarray


class Simulator:
    """A population of responses with known sources. Call it with a generator to draw one.

    It can be pickled, and passed to :func:`mne_reml.calibrate`. No input is modified.

    Parameters
    ----------
    info : mne.Info
        The sensors and the sampling rate. Its projectors and the EEG's average reference are
        applied. Channels that are bad, or that the forward or the noise lacks, are zero and bad.
    fwd : mne.Forward
        On any kind of source space.
    sources : Patches, Distributed or a list of these, optional
        What is active; a list is added up. By default, one patch at a random place.
    noise : mne.Covariance or mne.io.Raw, optional
        The noise of single trials: Gaussian with a covariance, or stretches cut from a recording
        outside its bad annotations. By default it is white, at the levels of
        :func:`mne.make_ad_hoc_cov`.
    iir_filter : array-like, optional
        Colours Gaussian noise in time and keeps its variance: the denominator of a filter, such
        as ``[1, -0.9]`` or one from :func:`mne.time_frequency.fit_iir_model_raw`.
    nave : float
        The number of trials that are averaged.
    snr : float or (float, float), optional
        In dB; a pair is a range to draw from. The noise is rescaled to give it exactly, over the
        samples after the baseline. ``evoked.nave`` is rescaled to match, and is then a fraction.
    snr_kind : {"power", "peak"}
        The SNR is 20 log₁₀ of a ratio of signal to noise: of their Frobenius norms (Huseynov
        et al.), or of their largest absolute values (Mattout et al. 2006). Each sensor type
        is first divided by its typical noise.
    tmin, tmax : float
        The epoch in seconds. If it starts before zero, the sources are silent up to and
        including zero, and the response is corrected for that baseline.
    forward_error : ForwardError, optional
        The true head differs from ``fwd`` by such an error, drawn anew for each response.
        By default ``fwd`` is right.
    pick_ori : {"auto", "normal", "vector"}
        The components of the truth, as in :func:`mne_reml.apply_inverse`.

    Attributes
    ----------
    times : ndarray, shape (n_times,)
        In seconds.
    positions : ndarray, shape (n_locations, 3)
        The locations of the truth in the MRI frame, in metres, as :mod:`mne_reml.metrics` needs.
    noise_cov : mne.Covariance
        Of single trials, so that a response's noise has ``noise_cov / evoked.nave``.

    Examples
    --------
    >>> simulator = Simulator(info, fwd, Patches(2), noise=cov, nave=50)  # doctest: +SKIP
    >>> evoked, truth, centres = simulator(np.random.default_rng(0))  # doctest: +SKIP
    """

    def __init__(
        self,
        info: mne.Info,
        fwd: mne.Forward,
        sources: Patches | Distributed | Sequence[Patches | Distributed] | None = None,
        *,
        noise: mne.Covariance | mne.io.BaseRaw | None = None,
        iir_filter: ArrayLike | None = None,
        nave: float = 1,
        snr: float | tuple[float, float] | None = None,
        snr_kind: str = "power",
        tmin: float = -0.1,
        tmax: float = 0.3,
        forward_error: ForwardError | None = None,
        pick_ori: str = "auto",
    ) -> None:
        if not isinstance(info, mne.Info) or not isinstance(fwd, mne.Forward):
            raise TypeError("A Simulator takes an mne.Info and then an mne.Forward.")
        if not isinstance(forward_error, ForwardError | None):
            raise TypeError(f"forward_error must be a ForwardError, got {forward_error!r}.")
        if not 0 < nave < np.inf:
            raise ValueError(f"nave must be positive, got {nave!r}.")
        self._sources, self._nave = _checked_sources(sources), nave
        self._snr, self._snr_kind = _checked_snr(snr, snr_kind), snr_kind
        self._forward_error = forward_error or ForwardError(0.0, 0.0, 0.0)
        self.times = _epoch_times(tmin, tmax, info["sfreq"])
        self._n_silent = int(np.sum(self.times <= 0)) if self.times[0] < 0 else 0
        self.noise_cov = _noise_covariance(noise, info, iir_filter)

        used = usable_info(info, fwd, self.noise_cov)
        with log_level("warning"):
            self._sensors, lead, anatomy = read_forward(
                fwd, used, None, loose="auto", depth=None, pick_ori=pick_ori, rank="full"
            )
        self._space = read_space(fwd)
        self.positions = np.array(self._space.positions)
        self._scene = Scene(lead, anatomy, self.positions)
        self._to_mri = mne.transforms.invert_transform(fwd["mri_head_t"])
        for source in self._sources:
            source.check(self._scene, len(self.times) - self._n_silent)

        names = used.ch_names
        self._noise: GaussianNoise | RecordedNoise
        if isinstance(noise, mne.io.BaseRaw):
            self._noise = RecordedNoise(noise, names, len(self.times), nave)
        else:
            self._noise = GaussianNoise(self.noise_cov, names, iir_filter)
        self._noise_levels = _type_levels(self.noise_cov, used)
        self._rows = [info.ch_names.index(name) for name in names]
        self._info = info.copy()
        unused = set(mne.pick_types(info, meg=True, eeg=True, ref_meg=False)) - set(self._rows)
        self._info["bads"] += [info.ch_names[row] for row in sorted(unused)]

    def __call__(self, rng: np.random.Generator | int) -> Simulation:
        """Draw one response.

        Parameters
        ----------
        rng : numpy.random.Generator or int
            The only source of randomness, or a seed for one.

        Returns
        -------
        Simulation
            The named tuple ``(evoked, truth, centres)``.
        """
        return self._respond(self._sources, np.random.default_rng(rng))

    def _respond(
        self, sources: list[Patches | Distributed], rng: np.random.Generator
    ) -> Simulation:
        silent = self._n_silent
        error, n_active = self._forward_error.draw(rng), len(self.times) - silent
        parts = [source.draw(self._scene, n_active, error, rng) for source in sources]
        field = self._sensors.colorer @ sum(part.field for part in parts)
        outputs = np.reshape(sum(part.outputs for part in parts), (-1, n_active))

        noise, removed = self._noise.draw(len(self.times), self._nave, rng), self._sensors.removed
        noise -= removed @ (removed.T @ noise)
        if silent:
            noise -= noise[:, :silent].mean(axis=1, keepdims=True)
        factor = self._noise_factor(field, noise[:, silent:], rng)
        data = np.zeros((self._info["nchan"], len(self.times)))
        data[self._rows] = factor * noise + np.pad(field, ((0, 0), (silent, 0)))

        tmin, nave = self.times[0], self._nave if self._snr is None else self._nave / factor**2
        baseline = (None, 0.0) if silent else None
        with log_level("error"):
            evoked = mne.EvokedArray(data, self._info, tmin, "simulated", nave, baseline=baseline)
        outputs = np.pad(outputs, ((0, 0), (silent, 0)))
        truth = self._space.plain_estimate(outputs, tmin, 1 / self._info["sfreq"])
        centres = np.vstack([part.centres for part in parts])
        return Simulation(evoked, truth, mne.transforms.apply_trans(self._to_mri, centres))

    def _noise_factor(
        self, field: np.ndarray, noise: np.ndarray, rng: np.random.Generator
    ) -> float:
        """Return what to multiply the noise by for the SNR that was asked for."""
        if self._snr is None:
            return 1.0
        signal_size, noise_size = (
            np.linalg.norm(
                (values / self._noise_levels[:, None]).ravel(), _SNR_NORMS[self._snr_kind]
            )
            for values in (field, noise)
        )
        if not signal_size or not noise_size:
            raise ValueError("No snr can be set, because the signal or the noise is zero.")
        return float(signal_size / noise_size / 10 ** (rng.uniform(*self._snr) / 20))

    def __repr__(self) -> str:
        """Name the activity and the sizes."""
        kinds = " + ".join(type(source).__name__ for source in self._sources)
        return (
            f"<Simulator | {kinds}; {len(self._rows)} channels, {len(self.positions)} sources, "
            f"{len(self.times)} samples>"
        )


def _checked_sources(sources: Any) -> list[Patches | Distributed]:
    sources = Patches() if sources is None else sources
    listed = list(sources) if isinstance(sources, list | tuple) else [sources]
    if not listed or not all(isinstance(source, Patches | Distributed) for source in listed):
        raise TypeError(
            f"sources must be Patches(...), Distributed(...) or a list of them: {sources!r:.80}."
        )
    return listed


def _checked_snr(snr: float | tuple[float, float] | None, kind: str) -> tuple[float, float] | None:
    if kind not in _SNR_NORMS:
        raise ValueError(f'snr_kind must be "power" or "peak", got {kind!r}.')
    return None if snr is None else checked_range(snr, "snr", -100, 200, "dB")


def _epoch_times(tmin: float, tmax: float, sfreq: float) -> np.ndarray:
    first, last = round(tmin * sfreq), round(tmax * sfreq)
    if last < first or (first < 0 and last <= 0):
        raise ValueError(
            f"The epoch from tmin={tmin} to tmax={tmax} has no sample after its baseline. "
            "Times are in seconds."
        )
    check_limit("samples", last - first + 1)
    return np.arange(first, last + 1) / sfreq


def _noise_covariance(noise: Any, info: mne.Info, iir_filter: ArrayLike | None) -> mne.Covariance:
    if noise is None:
        with log_level("error"):
            return mne.make_ad_hoc_cov(info)
    if isinstance(noise, mne.Covariance):
        return noise.copy()
    if not isinstance(noise, mne.io.BaseRaw):
        raise TypeError(f"noise must be a Covariance, a Raw or None, got {type(noise).__name__}.")
    if iir_filter is not None:
        raise ValueError("iir_filter colours Gaussian noise; a recording has its own spectrum.")
    return recorded_covariance(noise, info)


def _type_levels(cov: mne.Covariance, info: mne.Info) -> np.ndarray:
    """Return the typical noise SD of each channel's type, shape (n_channels,)."""
    variances = dict(
        zip(cov.ch_names, cov.data if cov.data.ndim == 1 else cov.data.diagonal(), strict=True)
    )
    kinds = np.unique(info.get_channel_types(), return_inverse=True)[1]
    totals = np.bincount(kinds, [variances[name] for name in info.ch_names])
    return np.sqrt(totals / np.bincount(kinds))[kinds]
