"""The power of a band: of one recording, of conditions, and their ratios."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._utils.parallel import one_thread
from .._utils.summaries import Summarized, counted, some_names
from ..adapters.bands import Segments, Summary, Window, read_rhythmic
from ..adapters.window import Band
from ..core.rhythm.contrast import NOISE
from ..estimate.power import PowerEstimate, make_power
from ..estimate.power_state import PowerFit, PowerState
from .rhythms import Fitted, Rhythms

LEAST_SEGMENTS = 4  # whose scatter says anything of a contrast's error


class PowerConditions(Summarized, Mapping[Any, PowerEstimate]):
    """The power of each condition by name, from :meth:`InverseModel.band_power`.

    All have one prior, and one set of sources and regions.
    """

    def __init__(
        self, rhythms: Rhythms, parts: Mapping[Any, Segments | Summary], band: Band
    ) -> None:
        self._rhythms, self._names = rhythms, list(parts)
        self._spans = [part.span for part in parts.values()]
        self._fitted = rhythms.fit([*parts.values()], band)

    @property
    def fit(self) -> PowerFit:
        """The report on all conditions together."""
        return self._fitted.report

    def contrast(self, first: Any, second: Any) -> PowerEstimate:
        """Estimate the ratio of two conditions' power.

        Parameters
        ----------
        first, second : str or int
            The conditions above and below the line. They are Raw or Epochs that share no data.

        Returns
        -------
        PowerEstimate
            Ratios with intervals. Its ``fit.response_log_bf`` weighs a change against none.
        """
        at = [self._index(first), self._index(second)]
        if at[0] == at[1]:
            raise ValueError(f"Name two different conditions, got {first!r} twice.")
        fitted = self._fitted
        pair = fitted.scatters[at[0]], fitted.scatters[at[1]]
        check_counts([own.counts.sum() for own in pair])
        with one_thread():
            fit, factors, log_bf = fitted.fit.contrast(pair)
            report = replace(fitted.report, response_log_bf=log_bf)
            return self._estimate(at[0], replace(fitted, fit=fit, report=report), factors)

    def __getitem__(self, name: Any) -> PowerEstimate:
        at, fitted = self._index(name), self._fitted
        with one_thread():
            factors = np.ones((1, np.count_nonzero(fitted.fit.kinds != NOISE)))
            if len(self._names) > 1:
                factors = fitted.fit.factors(fitted.scatters[at])
            return self._estimate(at, fitted, factors[None])

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[Any]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def _index(self, name: Any) -> int:
        if name not in self._names:
            raise KeyError(f"There is no condition {name!r}, only {some_names(self._names)}.")
        return self._names.index(name)

    def _estimate(self, at: int, fitted: Fitted, factors: np.ndarray) -> PowerEstimate:
        space, (start, end) = self._rhythms.workspace.space, self._spans[at]
        state = PowerState(
            fitted.draws(factors),
            space,
            space,
            fitted.report,
            fitted.reach if len(factors) == 2 else 0.0,
            sources=fitted.fit.focus and fitted.fit.sources,
            of_sources=fitted.source_draws(factors),
            blur=fitted.blur,
        )
        return make_power(state, (start + end) / 2, end - start or 1.0)

    def _summary(self) -> dict[str, str]:
        names = f"{counted(len(self), 'condition')}: {some_names(self._names)}"
        return {"Conditions": names, "Band": self.fit.band}


def are_conditions(inst: Any) -> bool:
    """Tell whether data are a dict of conditions. MNE's covariance is a dict too."""
    return isinstance(inst, Mapping) and not hasattr(inst, "ch_names")


def check_counts(counts: Sequence[float]) -> None:
    """Refuse a ratio of conditions with too few segments."""
    if min(counts) < LEAST_SEGMENTS:
        raise ValueError(
            f"A ratio takes its error from how the data vary, so each side needs {LEAST_SEGMENTS} "
            f"or more trials, or {2 * LEAST_SEGMENTS} s of Raw. A covariance does not show that."
        )


def baseline_window(baseline: Any) -> tuple[float | None, float]:
    """Check a baseline, and give it an end."""
    if not isinstance(baseline, tuple | list) or len(baseline) != 2:
        raise ValueError(f"baseline must be two times, such as (None, 0); got {baseline!r}.")
    return baseline[0], 0.0 if baseline[1] is None else baseline[1]


def band_power(
    rhythms: Rhythms,
    inst: Any,
    band: Band,
    window: Window,
    baseline: Window | None,
) -> PowerEstimate | PowerConditions:
    """Do what :meth:`InverseModel.band_power` describes."""
    sensors = rhythms.workspace.sensors
    if are_conditions(inst):
        if baseline is not None or not inst:
            raise ValueError("Pass one or more conditions in a dict, or a baseline, but not both.")
        parts = {name: read_rhythmic(own, sensors, band, window) for name, own in inst.items()}
        return PowerConditions(rhythms, parts, band)
    if baseline is None:
        return PowerConditions(rhythms, {0: read_rhythmic(inst, sensors, band, window)}, band)[0]
    start, end = baseline_window(baseline)
    window = end if window[0] is None else window[0], window[1]
    own, quiet = (read_rhythmic(inst, sensors, band, each) for each in (window, (start, end)))
    if max(own.span[0], quiet.span[0]) < min(own.span[1], quiet.span[1]):
        raise ValueError(f"The window {own.span} and the baseline {quiet.span} overlap.")
    return PowerConditions(rhythms, {0: own, 1: quiet}, band).contrast(0, 1)
