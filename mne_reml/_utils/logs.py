"""Set MNE's log level for a call, also when other threads are in calls of their own."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import mne
from mne.utils import logger


class _Levels(logging.Filter):
    """The level that each thread wants of MNE's one logger.

    ``mne.use_log_level`` restores the level that it found, which may be another thread's. Here
    the logger is as talkative as any thread wants, and the last to leave restores the user's level.
    """

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._wanted: dict[int | None, int] = {}
        self._outside = logging.NOTSET

    def filter(self, record: logging.LogRecord) -> bool:
        """Hold back what only another thread's level lets through."""
        return len(self._wanted) < 2 or record.levelno >= self._wanted.get(record.thread, 0)

    @contextmanager
    def using(self, verbose: bool | str | int | None) -> Iterator[None]:
        thread = threading.get_ident()
        with self._lock:
            found, is_nested = logger.level, thread in self._wanted
            if verbose is not None:
                mne.set_log_level(verbose)
            if not self._wanted:
                self._outside = found
                logger.addFilter(self)
            if self._wanted.keys() - {thread}:
                found = self._wanted.get(thread, self._outside)
            self._wanted[thread] = found if verbose is None else logger.level
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._wanted[thread] = found
                if not is_nested:
                    del self._wanted[thread]
                if not self._wanted:
                    logger.removeFilter(self)
                self._apply()

    def _apply(self) -> None:
        logger.setLevel(min(self._wanted.values(), default=self._outside))


log_level = _Levels().using
"""Use this in place of ``mne.use_log_level`` and of the ``verbose`` of MNE's functions."""
