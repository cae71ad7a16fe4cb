"""The sources and errors that automatic calibration is relative to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular
from scipy.spatial.transform import Rotation

from ..adapters.forward import Anatomy
from ..core.focal.field_error import Channels
from ..core.reml.leadfield import LeadField, SourceComponent, latent_axes
from .currents import Patch, PatchSampler, draw_distributed, draw_waveform
from .fields import FieldInterpolator, ForwardError, Misplacement

MOST_SOURCES = {"focal": 4, "both": 6}
RADII = (0.002, 0.016)  # m; log-uniform
SNRS = (12.0, 400.0)  # of the strongest source over all samples; log-uniform
_WEAKEST = 0.2  # amplitude at the sensors, beside the strongest
_FAINTEST = 8.0  # SNR; a fainter source cannot be placed, and counts as background
_SYNCHRONOUS = 0.25  # share of cases whose sources have nearly one waveform
_MODULATED = 0.3  # share of cases whose distributed activity swells fourfold for a while
_FIELD_ERRORS = (0.0, 1.5)  # times the expected one; uniform
_LEAST_GAP = 0.02  # m; nearer patches are one source


@dataclass(frozen=True)
class Case:
    """One simulation in whitened sensor modes.

    Attributes
    ----------
    field : ndarray, shape (n_modes, n_times)
        In SDs of the noise.
    outputs : ndarray, shape (n_outputs, n_times)
        The currents as an estimate would report them.
    centres : ndarray of int, shape (n_sources,)
        The location nearest to each patch's centre.
    moments : ndarray, shape (n_sources, 3, n_times)
        Each patch's net dipole moment.
    """

    field: np.ndarray
    outputs: np.ndarray
    centres: np.ndarray
    moments: np.ndarray


class Population:
    """Patches, distributed activity or both, seen through a wrong forward model.

    Parameters
    ----------
    lead, anatomy
        The user's own.
    kind : {"focal", "distributed", "both"}
        What is active.
    n_times : int
        The number of independent samples.
    background : sequence of (SourceComponent, float)
        The distributed priors to draw from, with their shares of the power.
    forward_error : ForwardError
        Drawn anew for each case.
    channels : Channels
        Each patch's field also errs from one to the next.
    """

    def __init__(
        self,
        lead: LeadField,
        anatomy: Anatomy,
        kind: str,
        n_times: int,
        background: Sequence[tuple[SourceComponent, float]],
        forward_error: ForwardError,
        channels: Channels,
    ) -> None:
        self.lead, self.kind, self.n_times, self.background = lead, kind, n_times, background
        self.forward_error, self._channels = forward_error, channels
        self._fields = FieldInterpolator(lead.gain, lead.positions, anatomy.is_free)
        self._plain_axes = latent_axes(lead.normals, np.floor(lead.loose), np.ones(len(lead.gain)))
        if kind != "distributed":
            self._patches = PatchSampler(anatomy, self._fields, lead.normals, lead.loose)

    def draw(self, rng: np.random.Generator, quantiles: tuple[float, float]) -> Case:
        """Draw a case whose SNR and gain lie at quantiles of their ranges."""
        snr = SNRS[0] * (SNRS[1] / SNRS[0]) ** quantiles[0]
        gain = np.exp(self.forward_error.amplitude * special.ndtri(quantiles[1]))
        lead, error = self.lead, replace(self.forward_error.draw(rng), factor=gain)
        field = np.zeros((lead.gain.shape[2], self.n_times))
        truth = np.zeros((lead.readout.shape[0] * lead.readout.shape[1], self.n_times))
        centres, moments = np.zeros(0, int), np.zeros((0, 3, self.n_times))
        if self.kind != "distributed":
            field, truth, centres, moments = self._focal(snr, error, rng)
        if self.kind != "focal":
            share = rng.uniform(0.05, 0.85)
            energy = snr**2 * share / (1 - share) if self.kind == "both" else (3 * snr) ** 2
            spread, outputs = self._distributed(error, rng)
            envelope = 1 + (rng.random() < _MODULATED) * 3 * draw_waveform(self.n_times, rng) ** 2
            factors = np.sqrt(energy * envelope / np.sum(envelope * spread**2))
            field += factors * spread
            truth += factors * outputs
        return Case(field, truth, centres, moments)

    def _distributed(
        self, error: Misplacement, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the field and the outputs of stationary activity, up to a scale."""
        lead = self.lead
        # Depth weights and looseness are aids to the estimate; the brain need not follow them.
        axes = lead.axes if rng.random() < 0.5 else self._plain_axes
        currents = np.zeros((len(axes), 3, self.n_times))
        for source, part in self.background:
            scaled = np.sqrt(part / source.power) * axes
            currents += draw_distributed(source.covariance, scaled, self.n_times, rng)
        outputs = (lead.readout @ currents).reshape(-1, self.n_times)
        return self._fields.of_locations(currents, error), outputs

    def _focal(
        self, snr: float, error: Misplacement, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        lead, shared = self.lead, draw_waveform(self.n_times, rng)
        synchrony = 3.0 * (rng.random() < _SYNCHRONOUS)
        patches: list[Patch] = []
        fields, courses = [], []
        for _ in range(rng.integers(MOST_SOURCES[self.kind]) + 1):
            patch, field = self._visible_patch(error, rng)
            if any(np.linalg.norm(patch.centre - other.centre) < _LEAST_GAP for other in patches):
                continue
            wave = draw_waveform(self.n_times, rng) + synchrony * shared
            strength = max(snr * _WEAKEST ** rng.random(), _FAINTEST) if patches else snr
            patches.append(patch)
            fields.append(field)
            courses.append(wave * strength / (np.linalg.norm(wave) * np.linalg.norm(field)))
        outputs = [lead.readout @ p.on_locations(len(lead.gain))[:, :, None] for p in patches]
        truth = np.reshape(outputs, (len(patches), -1)).T @ courses
        centres, seen = np.array([patch.centre for patch in patches]), np.array(fields)
        if not self._fields.interpolates:  # the fields could not move, so the truth does instead
            centres = (centres - error.shift) @ error.rotation
        seen += self._channels.draw_errors(seen, rng.uniform(*_FIELD_ERRORS), rng)
        nets = np.array([patch.currents.sum(axis=0) for patch in patches])
        moments = nets[:, :, None] * np.array(courses)[:, None]
        return seen.T @ courses, truth, self._fields.tree.query(centres)[1], moments

    def _visible_patch(
        self, error: Misplacement, rng: np.random.Generator
    ) -> tuple[Patch, np.ndarray]:
        """Draw a patch with odds that follow its visibility, as among sources that are found."""
        lead = self.lead
        locations = rng.integers(len(lead.gain), size=32)
        gain = lead.gain[locations]
        normal = np.sum((lead.normals[locations, None] @ gain) ** 2, axis=(1, 2))
        free = lead.loose[locations] == 1
        odds = np.sqrt(np.where(free, np.sum(gain**2, axis=(1, 2)) / 3, normal))
        for _ in range(100):
            location = int(rng.choice(locations, p=odds / odds.sum()))
            patch = self._patches.draw(location, np.exp(rng.uniform(*np.log(RADII))), rng)
            if angle := self.forward_error.orientation:
                turn = Rotation.from_rotvec(angle * rng.standard_normal(3) / 2**0.5, degrees=True)
                patch = replace(patch, currents=turn.apply(patch.currents))
            field = self._fields.of_points(patch.points, patch.currents, error)
            if np.linalg.norm(field) > 0.1 * np.median(odds):  # not all cancelled
                break
        return patch, field


def whitened_noise(
    shape: tuple[int, int], n_independent: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw noise (n_modes, n_times) as a covariance from so many samples would whiten it."""
    noise, n_modes = rng.standard_normal(shape), shape[0]
    if np.isinf(n_independent):
        return noise
    # Near the number of modes the estimate would be useless, which the data would show.
    count = max(n_independent, 2.0 * n_modes)
    # Bartlett's factor of the estimate. The modes follow the whitened lead field, so
    # the first ones are regressed on all others.
    factor = np.triu(rng.standard_normal((n_modes, n_modes)), 1)
    np.fill_diagonal(factor, np.sqrt(rng.chisquare(count - np.arange(n_modes)[::-1])))
    return np.sqrt(count) * solve_triangular(factor, noise, check_finite=False)
