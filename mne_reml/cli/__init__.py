"""The ``mne-reml`` command. Results go to standard output, and progress to standard error."""

from .command import main

__all__ = ["main"]
