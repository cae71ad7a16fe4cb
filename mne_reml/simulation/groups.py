"""Groups of subjects whose sources lie near the same places."""

from typing import Any, NamedTuple

import mne
import numpy as np
from numpy.typing import ArrayLike

from .activity import Patches, Range, checked_range
from .currents import draw_waveform
from .simulator import Simulation, Simulator


class GroupSimulation(NamedTuple):
    """One simulated group and the truth behind it.

    Attributes
    ----------
    subjects : list of Simulation
        Each one's response, currents and patch centres.
    centres : ndarray, shape (n_sources, 3)
        What the subjects' sources scatter about, in the MRI frame and in metres.
    present : ndarray of bool, shape (n_subjects, n_sources)
        Which subject has which source.
    """

    subjects: list[Simulation]
    centres: np.ndarray
    present: np.ndarray


class GroupSimulator:
    """A population of subjects on one anatomy. Call it with a generator to draw a group.

    Parameters
    ----------
    info, fwd
        As in :class:`Simulator`.
    at : array-like, shape (n_sources, 3) or (3,)
        The population's sources in the MRI frame, in metres.
    n_subjects : int
        In a group.
    scatter : float
        The root mean square distance, in metres, from a population's source to a subject's.
    prevalence : float
        The chance that a subject has a source.
    amplitude : float or (float, float)
        A source's total current in A·m; a pair is a range to draw each subject's from.
    waveforms : array-like, shape (n_sources, n_active) or (n_active,), optional
        Over the samples after the baseline, for all subjects. By default, one random transient
        for each source and group.
    **options
        As in :class:`Simulator`. With ``forward_error``, each head errs in its own way.
    """

    def __init__(
        self,
        info: mne.Info,
        fwd: mne.Forward,
        at: ArrayLike,
        n_subjects: int = 12,
        *,
        scatter: float = 0.01,
        prevalence: float = 0.85,
        amplitude: Range = (15e-9, 30e-9),
        waveforms: ArrayLike | None = None,
        **options: Any,
    ) -> None:
        self._patches = Patches(at=at, amplitude=amplitude, waveforms=waveforms)
        self._simulator = Simulator(info, fwd, self._patches, **options)
        self._n_subjects = int(checked_range(n_subjects, "n_subjects", 1, 100_000, "subjects")[0])
        self._scatter = checked_range(scatter, "scatter", 0.001, 0.05, "metres")[0]
        self._prevalence = checked_range(prevalence, "prevalence", 0, 1, "as a share")[0]
        self.noise_cov, self.positions = self._simulator.noise_cov, self._simulator.positions

    def __call__(self, rng: np.random.Generator | int) -> GroupSimulation:
        """Draw one group.

        Parameters
        ----------
        rng : numpy.random.Generator or int
            The only source of randomness, or a seed for one.

        Returns
        -------
        GroupSimulation
            The named tuple ``(subjects, centres, present)``.
        """
        rng, patches, simulator = np.random.default_rng(rng), self._patches, self._simulator
        centres, waves = np.array(patches.at), patches.waveforms
        if waves is None:
            waves = np.array(
                [draw_waveform(len(simulator.times) - simulator._n_silent, rng) for _ in centres]
            )
        squares = np.sum((self.positions - centres[:, None]) ** 2, axis=2)
        odds = np.exp(-1.5 * (squares - squares.min(axis=1, keepdims=True)) / self._scatter**2)
        present, subjects = rng.random((self._n_subjects, len(centres))) < self._prevalence, []
        for has in present:
            places = [rng.choice(self.positions, p=row / row.sum()) for row in odds]
            own = Patches(at=places, amplitude=patches.amplitude, waveforms=has[:, None] * waves)
            subject = simulator._respond([own], rng)
            subjects.append(subject._replace(centres=subject.centres[has]))
        return GroupSimulation(subjects, centres, present)
