"""Record what lies behind a group's estimates. The names here are part of the file format."""

import json
from collections.abc import Sequence
from typing import Any

from ..core.posterior.population import SharedSource
from ..estimate.fit import Fit

_SHARED = "versions", "window", "sfreq", "contrast", "seed"
_DIAGNOSTICS = "rank", "bad_channels", "converged", "explained_variance", "field_error"


def record_member(record: str | None, name: str | int, n_subjects: int) -> str | None:
    """Add to a subject's record that the others shaped its prior."""
    member = {"name": name, "group_size": n_subjects}
    return record and json.dumps(json.loads(record) | member)


def record_group(
    fits: Sequence[Fit], shared: Sequence[SharedSource], effect: dict[str, Any], common: str | None
) -> str:
    """Return JSON with what all subjects share, the effect, and each subject's own record.

    ``common`` is the anatomy that they were morphed to, if any.
    """
    subjects = []
    for number, fit in enumerate(fits):
        own = json.loads(fit.record or "{}") | {key: getattr(fit, key) for key in _DIAGNOSTICS}
        own["shows"] = [i for i, source in enumerate(shared) if source.members[number]]
        subjects.append(own)
    record = {key: subjects[0][key] for key in _SHARED}
    record |= {"effect": effect, "morphed_to": common, "subjects": subjects}
    return json.dumps(record, default=lambda array: array.tolist())
