"""Compile loops with Numba, and keep them on disk where that is possible."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """Return a decorator like ``numba.njit(cache=True, **options)`` that needs no cache folder."""

    def decorate(function: F) -> F:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # Numba can write nowhere, so each process compiles for itself
            return njit(**options)(function)

    return decorate
