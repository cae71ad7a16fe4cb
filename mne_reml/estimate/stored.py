"""What an estimate holds beside its mean, as a tree. The names here are the file format."""

from typing import NamedTuple

from .._io.distributions import pack_view, unpack_view
from .._io.trees import Tree, attributes, entries, optional, pack_numbers, unpack_numbers
from .._utils.lazy import Lazy
from ..adapters.space import Space
from ..calibration.record import pack_calibration, unpack_calibration
from ..core.posterior.population import SharedSource
from ..core.posterior.sources import Source
from .fit import Fit
from .uncertainty import Uncertainty

# A field that is added to either list needs a default in Fit, which older files then get.
_FIT_VALUES = (
    "converged",
    "explained_variance",
    "n_samples",
    "rank",
    "nave",
    "lambda2",
    "n_sources",
    "baseline_power",
    "record",
    "field_error",
    "unexplained",
    "bad_channels",
    "bad_times",
    "n_artefacts",
)
_FIT_NUMBERS_BY_NAME = ("weights", "weight_errors", "shares", "hint_trust", "bad_trials")
_EVIDENCE = ("log_evidence", "log_evidence_error", "log_likelihood")
_SPACE_IF_KNOWN = ("subject", "positions", "normals")
_SOURCE = ("probability", "parts", "centres", "mass", "snr", "extent")


class Stored(NamedTuple):
    """An estimate's uncertainty with its locations, its report, and the checksum of its mean."""

    state: tuple[Uncertainty, Space] | None
    fit: Fit | None
    checksum: int


def pack_estimate(stored: Stored) -> Tree:
    """Return the tree, computing the calibration and the evidence if they are not yet known."""
    tree: Tree = {"checksum": stored.checksum}
    if stored.state is not None:
        uncertainty, space = stored.state
        tree |= {"uncertainty": _pack_uncertainty(uncertainty), "space": pack_space(space)}
    return tree | {"fit": optional(_pack_fit, stored.fit)}


def unpack_estimate(tree: Tree) -> Stored:
    """Undo :func:`pack_estimate`."""
    uncertainty = optional(_unpack_uncertainty, tree.get("uncertainty"))
    state = None if uncertainty is None else (uncertainty, unpack_space(tree["space"]))
    return Stored(state, optional(_unpack_fit, tree.get("fit")), tree["checksum"])


def _pack_fit(fit: Fit) -> Tree:
    by_name = {name: pack_numbers(getattr(fit, name)) for name in _FIT_NUMBERS_BY_NAME}
    return attributes(fit, (*_FIT_VALUES, *_EVIDENCE, "response_log_bf")) | by_name


def _unpack_fit(tree: Tree) -> Fit:
    fields: Tree = {"n_sources": None, "baseline_power": None}
    fields |= {name: tree[name] for name in _FIT_VALUES if name in tree}
    fields |= {name: unpack_numbers(tree[name]) for name in _FIT_NUMBERS_BY_NAME if name in tree}
    fields["bad_trials"] = {name: int(n) for name, n in fields.get("bad_trials", {}).items()}
    evidence, error, likelihood = entries(tree, _EVIDENCE).values()
    response = optional(Lazy.known, tree.get("response_log_bf"))
    return Fit(evidence=Lazy.known((evidence, error, likelihood)), response=response, **fields)


def pack_space(space: Space) -> Tree:
    """Return the tree of some locations."""
    sizes = {"vertices": list(space.vertices), "n_surfaces": space.n_surfaces}
    return sizes | attributes(space, _SPACE_IF_KNOWN)


def unpack_space(tree: Tree) -> Space:
    """Undo :func:`pack_space`."""
    known = {name: tree.get(name) for name in _SPACE_IF_KNOWN}
    return Space(tree["vertices"], tree["n_surfaces"], **known)


def pack_source(source: Source | None) -> Tree:
    """Return an empty tree for a subject that lacks a shared source."""
    if isinstance(source, SharedSource):
        return attributes(source, _SOURCE) | {"members": [*map(pack_source, source.members)]}
    return {} if source is None else attributes(source, _SOURCE)


def unpack_source(tree: Tree) -> Source:
    """Undo :func:`pack_source`."""
    if "members" not in tree:
        return Source(**entries(tree, _SOURCE))
    members = [unpack_source(member) if member else None for member in tree["members"]]
    return SharedSource(members=members, **entries(tree, _SOURCE))


def _pack_uncertainty(uncertainty: Uncertainty) -> Tree:
    sources = uncertainty.sources
    return {
        "view": pack_view(uncertainty.view),
        "origin": pack_space(uncertainty.origin),
        "calibration": optional(pack_calibration, uncertainty.calibration()),
        "snr": uncertainty.snr,
        "sources": None if sources is None else [*map(pack_source, sources)],
        "averaged": uncertainty.averaged,
        "lender": optional(_pack_uncertainty, uncertainty.lender),
    }


def _unpack_uncertainty(tree: Tree) -> Uncertainty:
    sources = tree.get("sources")
    return Uncertainty(
        view=unpack_view(tree["view"]),
        origin=unpack_space(tree["origin"]),
        calibration=Lazy.known(optional(unpack_calibration, tree.get("calibration"))),
        snr=tree["snr"],
        sources=None if sources is None else [*map(unpack_source, sources)],
        averaged=tree["averaged"],
        lender=optional(_unpack_uncertainty, tree.get("lender")),
    )
