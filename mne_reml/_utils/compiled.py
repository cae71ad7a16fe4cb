"""Compile loops with Numba, and keep them on disk where that is possible."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numba

from .scratch import scratch_folder


def compiled[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """Return a decorator like ``numba.njit(cache=True, **options)`` that needs no cache folder."""

    def decorate(function: F) -> F:
        ensure_numba_cache()
        return numba.njit(cache=_can_cache(function), **options)(function)

    return decorate


@cache
def ensure_numba_cache() -> None:
    """Give Numba a temporary folder if it has no other.

    MNE's own compiled loops fail without one, so this must precede any work with surfaces.
    """
    if _can_cache(_can_cache):
        return
    try:
        folder = str(scratch_folder() / "numba")
    except OSError:  # our loops run without any cache
        return
    # Worker processes inherit the variable.
    numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = folder


def _can_cache(function: Callable[..., Any]) -> bool:
    try:
        numba.njit(cache=True)(function)  # finds a folder, and compiles nothing yet
    except RuntimeError:
        return False
    return True
