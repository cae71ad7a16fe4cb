"""Keep an estimate's uncertainty in step with MNE's methods, or drop it."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..adapters.space import PlainEstimate, Space
from .fit import Fit
from .uncertainty import Uncertainty

_DROPPED = (
    "This estimate has no uncertainty: its data were changed in a way that the posterior cannot "
    "follow. It is kept by copy, crop, in_label, mean, sum, time_average, scaling by a number and "
    "stc.morph(source_morph). Filter, resample or baseline-correct the Evoked before the "
    "inverse; for differences use model.apply_conditions(...).contrast(...), and for means over "
    "subjects mne_reml.group_mean(...)."
)


def data_checksum(values: np.ndarray) -> int:
    """Return a number that changes when any value does."""
    return zlib.crc32(np.ascontiguousarray(values).data)


def _is_estimate(value: Any) -> bool:
    return hasattr(value, "vertices") and hasattr(value, "tstep")


def accept_as_operand(plain_class: Any) -> None:
    """Let ``plain += ours`` and its like work for one of MNE's classes, on the mean.

    MNE insists on one exact type, and Python asks only the left side of an in-place operator, so
    this must wrap that side's methods. Any other operand reaches them unchanged.
    """

    def accepting(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        @wraps(method)
        def operate(self: Any, other: Any) -> Any:
            if type(self) is getattr(other, "plain_class", None):
                other = other._plain(other.data)
            elif type(other) is getattr(self, "plain_class", None):
                other = self._like(other)
            return method(self, other)

        return operate

    for name in ("__iadd__", "__isub__", "__imul__", "__itruediv__"):
        setattr(plain_class, name, accepting(getattr(plain_class, name)))


class CarriesUncertainty:
    """A mixin for MNE's estimate classes.

    Methods that are linear and known here carry the posterior along. Any other change to
    the data, even ``stc.data[0] = 0``, alters their checksum, and the posterior is gone.
    """

    plain_class: Any
    data: np.ndarray
    vertices: list[np.ndarray]
    times: np.ndarray
    tmin: float
    tstep: float
    subject: str | None
    _attached: tuple[Uncertainty, Space, tuple] | None = None
    _fit: Fit | None = None

    @property
    def has_uncertainty(self) -> bool:
        """Whether the posterior still describes the data."""
        return self._attached is not None and self._attached[2] == self._checksum()

    def to_mne(self) -> PlainEstimate:
        """Return a copy of the posterior mean as a plain MNE estimate."""
        return self._plain(self.data.copy())

    def crop(
        self, tmin: float | None = None, tmax: float | None = None, include_tmax: bool = True
    ) -> Self:
        """Restrict the estimate and its uncertainty to a time interval, in place."""
        state, start = self._state(), self.tmin
        super().crop(tmin, tmax, include_tmax)  # type: ignore[misc]
        if state is None:
            return self._attach(None)
        self.data = np.ascontiguousarray(self.data)  # or every checksum would copy them
        first = round((self.tmin - start) / self.tstep)
        times = state[0].view.times[first : first + len(self.times)]
        return self._attach((state[0].with_view(times=times), state[1]))

    def sum(self) -> Self:
        """Sum over time, with the uncertainty of the sum."""
        state, total = self._state(), super().sum()  # type: ignore[misc]
        total._fit = self._fit
        return total._attach(state and (state[0].summed(np.ones(len(self.times))), state[1]))

    def __iadd__(self, other: Any) -> Self:
        """Add in place."""
        return self._in_place("__iadd__", other)

    def __isub__(self, other: Any) -> Self:
        """Subtract in place."""
        return self._in_place("__isub__", other)

    def __imul__(self, other: Any) -> Self:
        """Multiply in place."""
        return self._in_place("__imul__", other)

    def __itruediv__(self, other: Any) -> Self:
        """Divide in place."""
        return self._in_place("__itruediv__", other)

    def __neg__(self) -> Self:
        """Negate."""
        return self.copy().__imul__(-1)  # type: ignore[attr-defined]

    def __abs__(self) -> Self:
        """Take magnitudes, which have no posterior here even where no value changes."""
        return super().__abs__()._attach(None)  # type: ignore[misc]

    # Python tries a subclass's reflected method first, so plain + ours works too.
    def __radd__(self, other: Any) -> Self:
        """Add."""
        return self + other  # type: ignore[operator]

    def __rsub__(self, other: Any) -> Self:
        """Subtract from ``other``."""
        return -self + other  # type: ignore[operator]

    def _in_place(self, operator: str, other: Any) -> Self:
        state = self._state() if isinstance(other, Real) else None
        if _is_estimate(other) and isinstance(other, self.plain_class):
            other, self._fit = self._like(other), None
        getattr(super(), operator)(other)
        if state is None:
            return self._attach(None)
        view, number = state[0].view, float(other)
        if operator in ("__iadd__", "__isub__"):
            factor, offset = 1.0, number if operator == "__iadd__" else -number
        else:
            factor, offset = number if operator == "__imul__" else np.divide(1, number), 0.0
        changed = state[0].with_view(
            factor=view.factor * factor, offset=view.offset * factor + offset
        )
        return self._attach((changed, state[1]))

    def _restricted(self, part: Self) -> Self:
        """Give the result of MNE's ``in_label`` its rows of the posterior."""
        part._fit = self._fit
        if (state := self._state()) is None:
            return part
        uncertainty, space = state
        kept = space.find(part.vertices)
        rows = sparse.eye_array(len(space), format="csr")[kept]
        return part._attach((uncertainty.mapped(rows, self._n_components), space.subset(kept)))

    @property
    def _n_components(self) -> int:
        return 3 if self.data.ndim == 3 else 1

    def _like(self, other: Any) -> Self:
        cls: Any = type(self)
        return cls(other.data, other.vertices, other.tmin, other.tstep, other.subject)

    def _plain(self, data: np.ndarray) -> PlainEstimate:
        vertices = [numbers.copy() for numbers in self.vertices]
        data = data.reshape(self.data.shape)
        return self.plain_class(data, vertices, self.tmin, self.tstep, self.subject)

    def _attach(self, state: tuple[Uncertainty, Space] | None) -> Self:
        self._attached = None if state is None else (*state, self._checksum())
        return self

    def _state(self) -> tuple[Uncertainty, Space] | None:
        if not self._attached or not self.has_uncertainty:
            return None
        uncertainty, space = self._attached[:2]
        if space.subject != self.subject:  # users set it when the forward names nobody
            space = replace(space, subject=self.subject)
        return uncertainty, space

    def _required_state(self) -> tuple[Uncertainty, Space]:
        if (state := self._state()) is None:
            raise RuntimeError(_DROPPED)
        return state

    def _checksum(self) -> tuple:
        vertices = np.concatenate(self.vertices).astype(np.int64)
        return self.data.shape, data_checksum(self.data), data_checksum(vertices)
