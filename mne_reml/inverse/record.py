"""Record what lies behind an estimate. The names here are part of the file format."""

import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

import mne
import numba
import numpy as np
import scipy

from .. import __version__
from ..adapters.evoked import Recording
from ..adapters.noise import name_noise_priors
from ..adapters.sensors import Sensors
from ..engine.workspace import Workspace
from ..priors import Prior
from ..simulation.fields import ForwardError
from .forward_note import is_template
from .options import Options


def record_model(
    workspace: Workspace, priors: Sequence[Prior], options: Options, error: ForwardError, seed: int
) -> dict[str, Any]:
    """Return the part of the record that all fits of a model share."""
    versions = {"mne_reml": __version__, "python": platform.python_version()}
    versions |= {module.__name__: module.__version__ for module in (mne, np, scipy, numba)}
    space, cleaning, calibration = workspace.space, options.cleaning, options.calibration
    is_auto = isinstance(calibration, str) and calibration == "auto"
    cleaned_by = getattr(cleaning, "__name__", type(cleaning).__name__)
    settings = {
        "priors": [_describe(prior) for prior in priors],
        "noise_cov": options.noise_cov is not None,
        "noise_priors": list(name_noise_priors(options.noise_priors)),
        "loose": np.unique(workspace.lead.loose),
        "depth": options.depth,
        "pick_ori": "vector" if workspace.lead.vector else "normal",
        "rank": options.rank,
        "cleaning": None if cleaning is None else cleaned_by,
        "calibration": None if calibration is None else "auto" if is_auto else "given",
        "forward_error": asdict(error),
    }
    sources = {"kind": space.kind, "count": len(space), "subject": space.subject}
    sources["template"] = is_template(workspace.context.fwd)
    return {"versions": versions, "settings": _plain(settings), "sources": sources, "seed": seed}


def record_fit(
    of_model: dict[str, Any],
    sensors: Sensors,
    recording: Recording,
    weights: Mapping[str, float] | None,
) -> str:
    """Add the data's part, and return JSON, which copies of an estimate can safely share."""
    kinds, aside = (
        dict(zip(sensors.info.ch_names, sensors.kinds.tolist(), strict=True)),
        recording.flaws,
    )
    settings = {"stationary": recording.observation is None, "weights": weights}
    own = {
        "settings": of_model["settings"] | settings,
        "window": recording.times[[0, -1]],
        "sfreq": recording.sfreq,
        "channels": {name: kind for name, kind in kinds.items() if name not in aside.channels},
        "nave": [epoch.nave for epoch in recording.epochs],
        "noise_from_trials": recording.negated is not None,
    }
    return json.dumps(_plain(of_model | own))


def with_contrast(record: str | None, weights: np.ndarray) -> str | None:
    """Add the weight (n_conditions,) that each condition has in an estimate."""
    return record and json.dumps(json.loads(record) | {"contrast": weights.tolist()})


def _describe(prior: Prior) -> dict[str, Any]:
    """Return a prior's class, name and simple settings, but no maps or labels."""
    found = {"class": type(prior).__name__, "name": prior.name}
    for name, value in vars(prior).items():
        if is_dataclass(value) and not isinstance(value, type):
            found |= {key: x for key, x in vars(value).items() if _is_simple(x)}
        elif _is_simple(value) and not name.startswith("_"):
            found[name] = value
    return found


def _is_simple(value: Any) -> bool:
    items = value if isinstance(value, tuple) else (value,)
    return all(isinstance(item, str | int | float | np.number) for item in items)


def _plain(value: Any) -> Any:
    """Return what JSON can hold."""
    if isinstance(value, str):
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)
