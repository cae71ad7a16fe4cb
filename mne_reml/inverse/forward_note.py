"""A forward model's own error, kept in the model."""

import re
from collections.abc import Iterable
from dataclasses import asdict

import mne

from ..simulation.fields import ForwardError

# MNE keeps this field, which names the coregistration's source, through every change and file.
_FIELD = "mri_file"
_PREFIX = "mne_reml template:"


def note_error(fwd: mne.Forward, error: ForwardError) -> None:
    """Write an error into a forward model, in place."""
    values = " ".join(f"{name}={float(value)!r}" for name, value in asdict(error).items())
    fwd["info"] = mne.Info({**fwd["info"], _FIELD: f"{_PREFIX} {values}"})


def is_template(fwd: mne.Forward) -> bool:
    """Tell whether a forward model is the template's, fitted to a recording's sensors."""
    note = fwd["info"].get(_FIELD)
    return isinstance(note, str) and note.startswith(_PREFIX)


def default_error(fwd: mne.Forward, ch_types: Iterable[str]) -> ForwardError:
    """Return the error that a forward model carries, or else an ordinary lab's."""
    if not is_template(fwd):
        return ForwardError.usual(ch_types)
    pairs = re.findall(r"(\w+)=(\S+)", fwd["info"][_FIELD])
    return ForwardError(**{name: float(value) for name, value in pairs})
