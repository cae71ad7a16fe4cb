"""What the command prints, and where."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import mne


class IncompleteError(Exception):
    """A command has finished without some subjects. The message is its result."""


def evidence_line(fit: Any) -> str:
    """State the log evidence of a fit, with its error if it has one."""
    error = f" ± {fit.log_evidence_error:.1f}" if fit.log_evidence_error else ""
    return f"Log evidence: {fit.log_evidence:.1f}{error} nats"


def draw_off_screen() -> None:
    """Let Matplotlib draw without a display."""
    import matplotlib

    matplotlib.use("Agg")


def say(message: str) -> None:
    """Report progress."""
    mne.utils.logger.info(message)


def complain(message: str) -> None:
    """Report an error."""
    print(f"mne-reml: error: {message}", file=sys.stderr)


def one_line(error: BaseException | str) -> str:
    """Put a message on one line."""
    return " ".join(str(error).split()) or type(error).__name__


@contextmanager
def progress_to_stderr(quiet: bool) -> Iterator[None]:
    """Keep standard output for the result, and show warnings as one line each."""

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        print(f"mne-reml: warning: {one_line(message)}", file=sys.stderr)

    level = "warning" if quiet else "info"
    with redirect_stdout(sys.stderr), mne.use_log_level(level), warnings.catch_warnings():
        warnings.showwarning = show
        yield
