"""Several conditions under one shared prior, and the contrasts between them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import mne
import numpy as np

from .._utils.limits import check_limit
from .._utils.parallel import one_thread
from .._utils.summaries import Summarized, counted, some_names, time_span
from ..adapters.evoked import Response, check_response
from ..estimate.classes import Estimate
from ..estimate.fit import Fit
from .joint import JointFit

type Name = str | int
type Evokeds = Mapping[Any, Response] | Sequence[Response]


class Conditions(Summarized, Mapping[Name, Estimate]):
    """The estimates of several conditions by name, from :meth:`InverseModel.apply_conditions`.

    Each look-up makes a new estimate, so cropping or scaling one changes no other. All share
    one calibration and, with a focal prior, one set of sources and regions.
    """

    def __init__(self, names: list[Name], joint: JointFit) -> None:
        self._names, self._joint = names, joint

    @property
    def fit(self) -> Fit:
        """The report on all conditions together."""
        return deepcopy(self._joint.fit)

    def contrast(self, first: Name | Mapping[Any, float], second: Name | None = None) -> Estimate:
        """Estimate a difference, or any weighted sum, of the conditions.

        Parameters
        ----------
        first : str, int or dict of float
            A condition, or a weight for each condition that takes part.
        second : str or int, optional
            The condition to subtract from ``first``.

        Returns
        -------
        source estimate
            In A·m, with intervals, label time courses and time averages. Its regions are those
            of the shared sources, each with its time course in this contrast.

        Examples
        --------
        >>> conditions.contrast("left", "right")  # doctest: +SKIP
        >>> conditions.contrast({"deviant": 1, "low": -0.5, "high": -0.5})  # doctest: +SKIP
        """
        if isinstance(first, Hashable) and second is not None and first != second:
            first = {first: 1.0, second: -1.0}
        elif not isinstance(first, Mapping) or second is not None:
            raise ValueError(
                'Name two different conditions, as in contrast("a", "b"), or give their weights, '
                'as in contrast({"a": 1, "b": -1}).'
            )
        if unknown := [name for name in first if name not in self._names]:
            raise KeyError(f"No condition is named {unknown[0]!r}; there are {self._names}.")
        weights = np.array([first.get(name, 0.0) for name in self._names], float)
        if not np.isfinite(weights).all() or not weights.any():
            raise ValueError(f"The weights must be finite and not all zero, got {dict(first)}.")
        with one_thread():
            return self._joint.estimate(weights)

    def __getitem__(self, name: Name) -> Estimate:
        return self.contrast({name: 1.0})

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[Name]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def _summary(self) -> dict[str, str]:
        return {
            "Conditions": f"{counted(len(self), 'condition')}: {some_names(self._names)}",
            "Sources": self._joint.space.describe(),
            "Times": time_span(self._joint.recording.times),
        }


def name_conditions(evokeds: Evokeds) -> dict[Name, Response]:
    """Return responses by name, once they are known to be fit for one prior."""
    if not isinstance(evokeds, Mapping | list | tuple) or not evokeds:
        raise TypeError(f"Pass a dict or a list of mne.Evoked or mne.Epochs, got {evokeds!r:.80}.")
    listed = list(evokeds.values() if isinstance(evokeds, Mapping) else evokeds)
    for evoked in listed:
        check_response(evoked)
    check_limit("samples", sum(len(evoked.times) for evoked in listed))
    names: list[Name] = (
        list(evokeds) if isinstance(evokeds, Mapping) else [_name(e) for e in listed]
    )
    if len(set(names)) < len(names):
        raise ValueError(
            f"The comments {some_names(names)} do not tell the conditions apart. Pass a dict "
            "from names to responses."
        )
    first, tolerance = listed[0], 0.1 / listed[0].info["sfreq"]
    for name, evoked in zip(names, listed, strict=True):
        if not _same(evoked.times, first.times, tolerance):
            raise ValueError(
                f"Condition {name!r} has {time_span(evoked.times)}, and {names[0]!r} has "
                f"{time_span(first.times)}. Crop and resample them alike."
            )
        if not _same(evoked.baseline or (), first.baseline or (), tolerance):
            raise ValueError(
                f"Condition {name!r} has the baseline {evoked.baseline}, and {names[0]!r} has "
                f"{first.baseline}. Call apply_baseline on all with the same interval."
            )
    return dict(zip(names, listed, strict=True))


def _name(response: Response) -> str:
    return response.comment if isinstance(response, mne.Evoked) else " + ".join(response.event_id)


def _same(first: Any, second: Any, tolerance: float) -> bool:
    if len(first) != len(second):
        return False
    times = np.array([first, second], float)  # an open end of a baseline becomes NaN
    return np.allclose(times[0], times[1], rtol=0, atol=tolerance, equal_nan=True)
