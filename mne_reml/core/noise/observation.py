"""A response as a few temporal coefficients, with all that is known of their noise."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import fft
from scipy.linalg import block_diag

from ..reml.fit import Anchor
from ..reml.timing import Quiet, TimeComponents, Windows
from .spectrum import Spectra, without_sources
from .windows import windowed_atoms

# The time structure costs the cube of this number. Faster cosines are kept only as the few
# courses that stand far out of their noise.
_MOST_COSINES = 160
_MOST_FAST_COURSES = 32
# Slow noise makes a corrected epoch this many times as loud as its baseline: usually, and if the
# baseline is very short. A covariance that is louder still is of other data.
_DRIFT, _MOST_DRIFT = 3.0, 15.0
# A covariance fixes the noise's total variance as well as this many values would: to 10%.
_ANCHOR_VALUES = 200
_SLACK = 0.8  # two such errors


@dataclass(frozen=True, eq=False)
class Layout:
    """Where things are among an epoch's samples.

    Attributes
    ----------
    window : slice
        The samples to estimate sources for.
    baseline : slice or None
        Those that show the noise.
    is_silent : bool
        Whether they are taken to hold no response, and do not merely tend to.
    corrected : ndarray of bool
        The samples whose mean was subtracted. It reaches beyond the epoch if they were cropped.
    before : int
        How many samples earlier than the epoch it starts.
    """

    window: slice
    baseline: slice | None
    is_silent: bool
    corrected: np.ndarray
    before: int = 0

    def on_mask(self, span: slice) -> slice:
        """Count a span's samples from the start of ``corrected``."""
        return slice(span.start + self.before, span.stop + self.before)

    def active_spans(self) -> list[tuple[float, float]]:
        """Return where a response may be, as fractions of the window."""
        if self.baseline is None:
            return [(0.0, 1.0)]
        ends = np.array([self.baseline.start, self.baseline.stop]) - self.window.start
        start, stop = np.clip(ends / (self.window.stop - self.window.start), 0, 1).tolist()
        return [(0.0, start), (stop, 1.0), *([] if self.is_silent else [(start, stop)])]


@dataclass(frozen=True, eq=False)
class Observation:
    """Epochs in a basis over time in which their noise is roughly white, with a variance of one.

    Attributes
    ----------
    samples : ndarray, shape (n_epochs, n_modes, N)
        The coefficients of the window.
    naves : ndarray, shape (n_epochs,)
        Each epoch was multiplied by the square root of its own, to be as noisy as one trial.
    analysis, courses : ndarray, shape (N, n_times)
        The rows that give the coefficients, and the time course of each coefficient.
    components : TimeComponents
        Of the noise and the response. The last window is stationary.
    baseline : ndarray, shape (n_modes, N')
        The coefficients of the baseline, in the same scale.
    further : list of (ndarray, ndarray)
        Noise that is not in ``samples``: coefficients (n_epochs, n_modes, F), and their variances
        (J, F) under each band.
    trials : Quiet or None
        What held-out trials show of the noise.
    """

    samples: np.ndarray
    naves: np.ndarray
    analysis: np.ndarray
    courses: np.ndarray
    components: TimeComponents
    baseline: np.ndarray
    further: list[tuple[np.ndarray, np.ndarray]]
    trials: Quiet | None = None

    @classmethod
    def of(
        cls,
        data: np.ndarray,
        naves: np.ndarray,
        layout: Layout,
        whitener: np.ndarray,
        expected: float | None,
    ) -> Self:
        """Describe averages (n_epochs, n_modes, n_times) of ``naves`` trials.

        ``whitener`` (n, n_modes) gives the modes that sources reach, as white as is known.
        ``expected`` is the variance of one trial in those, if a covariance tells it.
        """
        data, window, corrected = (
            data * np.sqrt(naves)[:, None, None],
            layout.window,
            layout.corrected,
        )
        noise = without_sources(whitener @ data)
        spectra = Spectra.of(np.vstack([*noise]), len(corrected), float(np.mean(data**2)))

        def coefficients(span: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
            cosines, bands = spectra.variances(layout.on_mask(span), corrected)
            deviations = np.sqrt(bands.sum(axis=0))
            values = fft.dct(data[:, :, span], norm="ortho")[:, :, cosines] / deviations
            return values, bands / deviations**2, cosines, deviations

        values, bands, cosines, deviations = coefficients(window)
        if not len(cosines):
            raise ValueError("The window is too short to hold anything but its own mean.")
        slow, further = min(len(cosines), _MOST_COSINES), []
        fast = _fast_courses(np.vstack(whitener @ values[:, :, slow:]))
        if slow < len(cosines):
            rest = values[:, :, slow:]
            further.append((rest - rest @ np.linalg.pinv(fast) @ fast, bands[:, slow:]))
        basis = block_diag(np.eye(slow), fast)
        length = window.stop - window.start
        analysis = _in_time(basis / deviations, cosines, length)
        courses = _in_time(basis * deviations / np.sum(basis**2, axis=1)[:, None], cosines, length)
        if cosines[0] > 0:
            courses -= courses[:, corrected[layout.on_mask(window)]].mean(axis=1, keepdims=True)
        baseline = np.zeros((data.shape[1], 0))
        if layout.baseline is not None:
            baseline = np.hstack([*coefficients(layout.baseline)[0]])
            start, stop = layout.baseline.start, layout.baseline.stop
            for part in (
                slice(start, min(stop, window.start)),
                slice(max(start, window.stop), stop),
            ):
                if part.stop > part.start + 1:
                    further.append(coefficients(part)[:2])
        atoms, windows = windowed_atoms(tuple(layout.active_spans()), cosines[slow - 1] + 1)
        atoms = block_diag(atoms[:, cosines[:slow]] / deviations[:slow], np.eye(len(fast)))
        windows = block_diag(windows, np.eye(len(fast)), np.ones((len(basis), 1)))
        atoms = np.vstack([atoms, np.eye(len(basis))])
        power = np.sum(atoms**2, axis=1) @ windows
        unsteady, most = _unsteady(analysis, courses, layout, expected or 1.0)
        components = TimeComponents(
            bands @ (basis**2).T / np.sum(basis**2, axis=1),
            unsteady,
            Windows(atoms, windows[:, power > 0] / power[power > 0]),
            _anchor(spectra.totals(corrected), noise, layout, expected),
            most,
        )
        samples = values @ basis.T
        return cls(samples, naves, analysis, courses, components, baseline, further)

    @property
    def side_by_side(self) -> np.ndarray:
        """All samples in the scale of a typical average, shape (n_modes, n_epochs * N)."""
        return np.hstack([*self.samples]) / np.sqrt(self.naves.mean())

    def subset(self, kept: np.ndarray) -> Observation:
        """Keep the coefficients in a mask (N,)."""
        trials = self.trials
        return replace(
            self,
            samples=self.samples[:, :, kept],
            analysis=self.analysis[kept],
            courses=self.courses[kept],
            components=self.components.subset(kept),
            trials=trials and Quiet(trials.power[:, kept], trials.bands[:, kept], trials.repeats),
        )

    def contrast(self, weights: np.ndarray) -> Observation:
        """Describe a weighted sum of the epochs."""
        factors = weights / np.sqrt(self.naves)
        nave = 1 / np.sum(factors**2)
        mixing = factors * np.sqrt(nave)
        return replace(
            self,
            samples=np.tensordot(mixing, self.samples, 1)[None],
            naves=np.array([nave]),
            further=[(np.tensordot(mixing, x, 1)[None], bands) for x, bands in self.further],
        )


def _unsteady(
    analysis: np.ndarray, courses: np.ndarray, layout: Layout, expected: float
) -> tuple[Windows, np.ndarray]:
    """Return the ways in which noise is not stationary, and the largest weight of each.

    A filter leaves more of it in the first and last sample. And a covariance that has seen the
    baseline whitens it too well, so that all else looks up to ``expected`` times as loud.
    """
    size = np.median(np.linalg.norm(courses, axis=1))
    parts = [(size * analysis.T[[end]], np.inf) for end in (0, -1) if len(analysis) > 16]
    if layout.baseline is not None and expected > 1:
        times = np.arange(layout.window.start, layout.window.stop)
        outside = (times < layout.baseline.start) | (layout.baseline.stop <= times)
        parts.append((courses * outside @ analysis.T, expected - 1))
    atoms = np.vstack([np.zeros((0, len(analysis))), *(part for part, _ in parts)])
    loadings = block_diag(np.zeros((0, 0)), *(np.ones((len(part), 1)) for part, _ in parts))
    return Windows(atoms, loadings), np.array([most for _, most in parts])


def _fast_courses(values: np.ndarray) -> np.ndarray:
    """Return rows (k, F) that pick what stands out of fast cosines (n_rows, F).

    Each is scaled down by how loud the choice alone makes the noise.
    """
    if not values.size:
        return np.zeros((0, 0))
    _, sizes, courses = np.linalg.svd(values, full_matrices=False)
    edge = np.sum(np.sqrt(values.shape))
    count = min(np.count_nonzero(sizes > 2 * edge), _MOST_FAST_COURSES)
    return courses[:count] * np.sqrt(len(values) / sum(values.shape))


def _in_time(rows: np.ndarray, cosines: np.ndarray, length: int) -> np.ndarray:
    full = np.zeros((len(rows), length))
    full[:, cosines] = rows
    return fft.idct(full, norm="ortho", overwrite_x=True)


def _anchor(
    totals: np.ndarray, noise: np.ndarray, layout: Layout, expected: float | None
) -> Anchor | None:
    """Bound the noise's variance by the baseline, and by the covariance if that suits the data.

    A covariance may come from baselines, from whole epochs, or from another recording.
    """
    baseline = noise[:, :, layout.baseline or slice(1)]
    # The median passes over the first samples, which a filter may have disturbed.
    if power := np.median(np.mean((baseline - baseline.mean(2, keepdims=True)) ** 2, (0, 1))):
        told = expected if expected is not None and expected < _MOST_DRIFT * power else 0.0
        low = max(power, _SLACK * min(told, _DRIFT * power))
        return Anchor(totals, low, max(_DRIFT * power, told), _ANCHOR_VALUES)
    if expected is None:
        return None
    power = np.mean(noise**2)
    level = expected if expected < _MOST_DRIFT * power else power
    return Anchor(totals, level, level, _ANCHOR_VALUES) if level else None
