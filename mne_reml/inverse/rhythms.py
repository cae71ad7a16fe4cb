"""Read rhythmic data for a model, and fit one prior to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from mne.utils import logger

from ..adapters.bands import Segments, Summary, screened
from ..adapters.screening import Flaws
from ..adapters.window import Band
from ..core.posterior.unseen import Unseen
from ..core.rhythm.contrast import NOISE
from ..core.rhythm.scatter import Scatter
from ..engine.rhythm import Parts, RhythmFit, RhythmModel
from ..engine.workspace import Workspace
from ..estimate.power_state import PowerDraws, PowerFit
from ..priors import Prior
from ..simulation.fields import ForwardError
from .rhythm_noise import check_noise

_LEAKED = 2e-3  # of a band's power; fainter frequencies beside it may hold only its own leakage
_N_BLOCKS = 48  # of consecutive segments, whose scatter shows the error of a contrast
# m. One location's ratio hangs on whether a source lies exactly there, which no data can tell. So
# a map's ratios are of the power within a lobe's width, and as much further as the head may be off.
_REACH = 0.03
# m. No simulation widens these regions, and the background's error displaces a source about as
# far as an ordinary head's does.
_DISPLACED = 0.006


class Rhythms:
    """What a model keeps for rhythms. Without an ``error`` of the head, intervals are raw."""

    def __init__(
        self, workspace: Workspace, priors: Sequence[Prior], error: ForwardError | None, seed: int
    ) -> None:
        self.workspace, self.priors, self.error, self.seed = workspace, priors, error, seed
        self._last: RhythmModel | None = None

    def open(self, parts: Sequence[Segments | Summary]) -> tuple[RhythmModel, Flaws]:
        """Screen some data; return the model that is blind to their flaws, and those."""
        flaws = screened(parts, self.workspace.screen)
        workspace = self.workspace.without(flaws)
        if (model := self._last) is None or model.workspace is not workspace:
            model = self._last = RhythmModel(workspace, self.priors)
        return model, flaws

    def fit(self, parts: Sequence[Segments | Summary], band: Band) -> Fitted:
        """Fit one prior to a band of some conditions."""
        for part in parts:
            if isinstance(part, Segments):
                part.fourier(band)  # an empty band fails before any work
        model, flaws = self.open(parts)
        sensors, size = model.workspace.sensors, model.size
        scatters, beside = [], []
        for part in parts:
            if isinstance(part, Summary):
                white = part.broadband(sensors, sensors.whitener[:size])
                scatters.append(Scatter(white[None], np.ones(1), part.n_samples))
            else:
                own, *others = part.scatters(
                    sensors, size, part.fourier(band).with_flanks, _N_BLOCKS
                )
                scatters.append(own)
                least = _LEAKED * own.covariance.trace()
                beside += [each for each in others if each.covariance.trace() > least]
        flanks = Scatter.evened(beside) if beside else None
        return self.fitted(model, flaws, parts, scatters, Scatter.pooled(scatters), flanks, band)

    def fitted(
        self,
        model: RhythmModel,
        flaws: Flaws,
        parts: Sequence[Segments | Summary],
        scatters: list[Scatter],
        pooled: Scatter,
        flanks: Scatter | None,
        band: Band,
    ) -> Fitted:
        """Fit the prior to the pooled covariance of some conditions or frequencies."""
        if not pooled.covariance.any():
            raise ValueError("The data are zero throughout the band.")
        if model.workspace.has_covariance:
            check_noise(model.workspace, parts)
        fit, error, unseen = (
            RhythmFit(model, pooled.floored(), flanks and flanks.floored(), self.seed),
            self.error,
            None,
        )
        if error is not None:
            shift = error.displacement(model.workspace.lead.positions)
            unseen = error.amplitude, shift, float(np.deg2rad(error.orientation))
        powers, focus = np.trace(fit.components, axis1=1, axis2=2), fit.focus
        each = zip(scatters, parts, strict=False)  # further frequencies have the same segments
        n_segments = sum(int(own.counts.sum()) for own, part in each if isinstance(part, Segments))
        report = PowerFit(
            fmin=None if band[0] is None else float(band[0]),
            fmax=None if band[1] is None else float(band[1]),
            n_segments=n_segments,
            n_samples=pooled.n_samples,
            noise_share=float(powers[fit.kinds == NOISE].sum() / powers.sum()),
            n_sources=None if focus is None else float(sum(s.probability for s in fit.sources)),
            field_error=focus.field_error if focus and fit.sources else None,
            converged=bool(focus is None or focus.chains_agree),
            bad_channels=tuple(flaws.channels),
        )
        logger.info(report)
        return Fitted(fit, scatters, unseen, report)


@dataclass(frozen=True, eq=False)
class Fitted:
    """A prior, the covariances that it serves, and the head's error in gain, place and angle."""

    fit: RhythmFit
    scatters: list[Scatter]
    unseen: tuple[float, float, float] | None
    report: PowerFit

    @cached_property
    def parts(self) -> tuple[Parts, Parts]:
        """The draws without and with the head's error."""
        own = self.fit.parts(None)
        return own, self.fit.parts(self.unseen) if self.unseen else own

    @property
    def blur(self) -> float:
        """Of a source's place by that error, in metres."""
        return Unseen(shift=np.hypot(self.unseen[1], _DISPLACED)).blur if self.unseen else 0.0

    @property
    def reach(self) -> float:
        """Of the neighbourhoods that a map's ratios are of, in metres."""
        return _REACH + (self.unseen[1] if self.unseen else 0.0)

    def draws(self, factors: np.ndarray) -> PowerDraws:
        """Return the power under one or two sets of factors, (n_terms, n_draws, n_parts)."""
        own, wide = (np.array([x.power(f) for f in factors], np.float32) for x in self.parts)
        return PowerDraws(own, wide)

    def source_draws(self, factors: np.ndarray) -> PowerDraws:
        """Return that of the sources' moments."""
        own, wide = (np.array([x.source_power(f) for f in factors]) for x in self.parts)
        return PowerDraws(own, wide)
