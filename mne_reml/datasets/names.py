"""Where electrodes of the 10-05 system lie on the template, by their names."""

import re
from collections.abc import Sequence
from functools import cache

import mne
import numpy as np

from .scalp import onto_scalp

_OLD_NAMES = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}
# As amplifiers and EDF files write them: "EEG Fp1-REF", "Fc5.", "O1-A2".
_DECORATIONS = re.compile(r"^eeg[\s_-]*|-(ref|le|avg|[am][12])$|[\s.]+$")


def named_positions(names: Sequence[str]) -> np.ndarray:
    """Return positions (n, 3) in MRI coordinates (m), with NaN for names that are unknown."""
    known, unknown = _known(), np.full(3, np.nan)
    keys = [_DECORATIONS.sub("", name.strip().lower()) for name in names]
    return np.reshape([known.get(_OLD_NAMES.get(key, key), unknown) for key in keys], (-1, 3))


@cache
def _known() -> dict[str, np.ndarray]:
    known: dict[str, np.ndarray] = {}
    # The first only adds the mastoids, the earlobes and a few more. Both are in MRI coordinates.
    for kind in ("colin27_1005", "fsaverage_1005"):
        positions = mne.channels.make_standard_montage(kind).get_positions()["ch_pos"]
        known |= {name.lower(): position for name, position in positions.items()}
    return dict(zip(known, onto_scalp(np.array([*known.values()])), strict=True))
