"""The migration from format version 1.

That version held a JSON manifest of the data classes of release 0.1.0, and numbered arrays. This
module turns it into a tree of version 2. It names no class and no constant of the package, so that
those can change.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from .trees import Tree, pack_numbers, sparse_array

# Version 1 left these out of its files. Every calibration in one was fitted with them.
_AXES = {
    "parcel_counts": np.array([256, 64, 16]),
    "log_snrs": np.log([8.0, 20.0, 50.0, 125.0, 300.0]),
    "prominences": np.array([0.001, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0]),
    "nominal_z": np.linspace(0, 2.6, 27),
}
_FLOORS = {
    "relative_errors": np.array([0.5, 0.3, 0.2, 0.15]),
    "blur": 0.001,
    "blur_of_extent": 0.15,
}


def migrate(stored: Tree) -> Tree:
    """Return the version-2 tree of a version-1 group, given as its attributes and datasets."""
    tree = _decode(json.loads(stored["manifest"]), stored)
    if stored["kind"] == "source estimate":
        tree["uncertainty"], tree["space"] = tree.pop("state") or (None, None)
    return tree


def _decode(node: Any, arrays: Tree) -> Any:
    match node:
        case list():
            return [_decode(item, arrays) for item in node]
        case {"array": name}:
            return arrays[name]
        case {"sparse": layout, "parts": parts, "shape": shape}:
            named = dict(zip(("data", "indices", "indptr"), _decode(parts, arrays), strict=True))
            return sparse_array(layout, named | {"shape": shape})
        case {"lazy": value}:
            return _decode(value, arrays)
        case {"dict": items}:
            return {key: _decode(item, arrays) for key, item in items.items()}
        case {"record": name, "fields": fields}:
            return _RECORDS[name](_decode({"dict": fields}, arrays))
    return node


def _fit(fields: Tree) -> Tree:
    names = ("log_evidence", "log_evidence_error", "log_likelihood")
    fields |= zip(names, fields.pop("evidence"), strict=True)
    for name in ("weights", "weight_errors", "shares", "hint_trust"):
        fields[name] = pack_numbers(fields[name])
    return fields


def _calibration(fields: Tree) -> Tree:
    coverage = [row | {"stratum": name} for name, row in fields["coverage"].items()]
    return fields | {"description": json.dumps(fields["description"]), "coverage": coverage}


_RECORDS: dict[str, Callable[[Tree], Tree]] = {
    "Fit": _fit,
    "Calibration": _calibration,
    "WidthMaps": lambda fields: fields | {"kind": "width table", "axes": _AXES, "floors": _FLOORS},
    "Posterior": lambda fields: fields | {"kind": "background and patches"},
    "ModelAverage": lambda fields: fields | {"kind": "model average"},
    "GroupMean": lambda fields: fields | {"kind": "group mean"},
    "Background": lambda fields: fields | {"weights": np.array(fields["weights"])},
    # These have the same entries in version 2.
    **dict.fromkeys(("Coverage", "PatchMixture", "Source", "SourceCovariance", "Space"), dict),
    **dict.fromkeys(("TemporalCovariance", "Timeline", "Uncertainty", "View"), dict),
}
