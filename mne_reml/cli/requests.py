"""The estimates that a command is asked for, and their files."""

import argparse
import math
import re
from typing import NamedTuple

import mne

from .inputs import Data


class Request(NamedTuple):
    """A condition or a contrast. The name None stands for a file's only response."""

    title: str | None
    weights: dict[str | None, float]
    output: str


def read_requests(args: argparse.Namespace, stem: str) -> list[Request]:
    """Return one request for each ``--condition`` and each ``--contrast``."""
    from ..estimate.base import h5_name

    output = h5_name(stem)
    requests = [Request(name, {name: 1.0}, name) for name in args.condition or ()]
    requests += [_contrast(terms, i) for i, terms in enumerate(args.contrast or (), 1)]
    if not requests:
        return [Request(None, {None: 1.0}, output)]
    if len(requests) == 1 or not output.endswith(".h5"):  # a folder, which will be refused
        return [request._replace(output=output) for request in requests]
    stem = output.removesuffix(".h5").removesuffix("-stc")
    parts = [file_part(request.output) for request in requests]
    # Some file systems ignore case.
    if len({part.casefold() for part in parts}) < len(parts):
        raise ValueError(f"Two estimates would share a file, among: {', '.join(parts)}.")
    return [r._replace(output=f"{stem}-{p}-stc.h5") for r, p in zip(requests, parts, strict=True)]


def file_part(text: str) -> str:
    """Return a text as it may stand in a file's name."""
    return re.sub(r"[^\w+-]+", "_", text)


def title_of(request: Request, data: Data) -> str:
    """Name an estimate, for tables and reports."""
    response = data.responses.get(request.title)
    if isinstance(response, mne.Evoked):  # it may have been chosen by its index
        return response.comment or "Source estimate"
    return request.title or " + ".join(data.first.event_id)


def _contrast(terms: list[str], number: int) -> Request:
    pairs = [_weighted(term) for term in terms]
    weights: dict[str | None, float] = dict(pair for pair in pairs if pair)
    if len(weights) == len(terms) and any(weights.values()):
        title = " ".join(f"{weight:+g} {name}" for name, weight in weights.items())
        return Request(title, weights, f"contrast{number}")
    if not weights and len(terms) == len(set(terms)) == 2:
        first, second = terms
        return Request(f"{first} - {second}", {first: 1.0, second: -1.0}, f"{first}-minus-{second}")
    raise ValueError(
        "--contrast takes two different conditions, or weights as in deviant=1 low=-0.5 high=-0.5; "
        f"got {' '.join(terms)}."
    )


def _weighted(term: str) -> tuple[str, float] | None:
    name, _, weight = term.rpartition("=")
    try:
        return (name, float(weight)) if name and math.isfinite(float(weight)) else None
    except ValueError:
        return None
