"""Refuse a noise covariance that holds the very activity that is asked about."""

from collections.abc import Sequence

import numpy as np
from mne.utils import warn

from ..adapters.bands import Segments, Summary
from ..engine.workspace import Workspace

# Brain noise is this much louder, at least, in the fields that sources reach best than in the
# typical one. Sensors' noise is about even, but for a few fields of interference.
_BRAINLIKE = 6.0
# The data's loudest field over the covariance's. It is one if they are the same recording's, and
# a little more if some of that was rejected or the covariance was shrunk.
_NOTHING_MORE = 1.5
_REMEDY = (
    "For rhythms, ongoing activity is the signal: make the model with no noise_cov, or with an "
    "empty room's. To compare with rest or a baseline, pass both as conditions in a dict, or pass "
    "baseline=."
)


def check_noise(workspace: Workspace, parts: Sequence[Segments | Summary]) -> None:
    """Raise if the model's covariance leaves nothing of the data; warn if it holds a brain's."""
    sensors, lead = workspace.sensors, workspace.lead
    plain = sensors.colorer / sensors.scales[:, None]
    fields = np.linalg.svd(plain * np.sqrt(lead.spectrum), full_matrices=False)[0]
    variances = np.sum((fields.T @ plain) ** 2, axis=1)
    # The median passes over the interference.
    best = np.median(variances[: max(len(variances) // 16, 3)])
    is_brainlike, whitener = (
        best > _BRAINLIKE * np.median(variances),
        sensors.whitener[: lead.n_leading],
    )
    total = np.mean([part.broadband(sensors, whitener) for part in parts], axis=0)
    ratios = np.linalg.eigvalsh(total)
    # Data that were filtered to a faint band may be quieter than an empty room at all frequencies.
    is_own = is_brainlike or np.median(ratios) > 1 / _NOTHING_MORE
    if is_own and ratios[-1] < _NOTHING_MORE:
        raise ValueError(
            "The noise covariance holds the very activity that is asked about, so all of it "
            f"would pass for noise. {_REMEDY}"
        )
    if is_brainlike:
        warn(f"The noise covariance seems to hold brain activity, which counts as noise. {_REMEDY}")
