"""Whether a calibration was made for a model."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..adapters.channels import examples
from ..calibration.record import Calibration
from ..engine.workspace import Workspace
from ..priors import Prior

# Of the channels in either. A few bad ones do not change how a model errs.
_LEAST_SHARED = 0.8


def made_for(workspace: Workspace, priors: Sequence[Prior]) -> dict[str, Any]:
    """Describe a model by what a calibration depends on."""
    space = workspace.space
    numbers = np.concatenate(space.vertices).astype(np.int64)
    return {
        "channels": list(workspace.sensors.info.ch_names),
        "sources": space.describe(),
        "vertices": [len(space), zlib.crc32(numbers.data)],
        "priors": sorted(type(prior).__name__ for prior in priors),
        "stationary": workspace.stationary,
    }


def check_calibration(
    calibration: Calibration, workspace: Workspace, priors: Sequence[Prior]
) -> None:
    """Refuse a calibration of other sensors, sources or priors. Files of version 1 do not say."""
    if not (theirs := calibration.model):
        return
    ours = made_for(workspace, priors)
    given, used = set(theirs["channels"]), set(ours["channels"])
    if len(given & used) < _LEAST_SHARED * len(given | used):
        what = (
            f"other sensors: {len(given)} channels ({examples(theirs['channels'])}), of which "
            f"{len(given & used)} are among this model's {len(used)}"
        )
    elif theirs["vertices"] != ours["vertices"]:
        what = f"another source space: {theirs['sources']}, not these {ours['sources']}"
    elif theirs["priors"] != ours["priors"]:
        what = f"other priors: {' + '.join(theirs['priors'])}, not {' + '.join(ours['priors'])}"
    elif theirs["stationary"] != ours["stationary"]:
        what = f"a model with stationary={theirs['stationary']}"
    else:
        return
    raise ValueError(
        f'This calibration was made for {what}. Pass calibration="auto", or make one for this '
        "model with mne_reml.calibrate."
    )
