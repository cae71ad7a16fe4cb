"""A value that is computed when it is first asked for."""

from collections.abc import Callable
from typing import Self

from .logs import log_level


class Lazy[T]:
    """Call ``compute`` once, then let go of everything it held."""

    def __init__(self, compute: Callable[[], T] | None) -> None:
        self._compute = compute
        self._value: T

    @classmethod
    def known(cls, value: T) -> Self:
        """Wrap a value that needs no computing."""
        lazy = cls(None)
        lazy._value = value
        return lazy

    @property
    def is_known(self) -> bool:
        """Whether the value has been computed."""
        return self._compute is None

    def __call__(self) -> T:
        """Return the value."""
        if (compute := self._compute) is not None:  # another thread may clear it meanwhile
            with log_level(None):  # MNE's own changes of level are undone, even across threads
                self._value, self._compute = compute(), None
        return self._value
