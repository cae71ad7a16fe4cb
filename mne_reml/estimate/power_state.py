"""What an estimate of power holds beside its values. The names in its tree are the file format."""

from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._io.trees import Tree, attributes, entries
from .._utils.parallel import one_thread
from .._utils.summaries import Summarized, counted
from ..adapters.space import Space
from ..core.posterior.levels import z_of
from ..core.posterior.sources import Source
from ..core.rhythm.neighbourhood import pooled
from .claims import summarize
from .stored import pack_source, pack_space, unpack_source, unpack_space
from .uncertainty import Bounds

_DRAWS = "own", "wide", "geometric"
_HIGHEST_LEVEL = 0.99  # that the draws can show


@dataclass(frozen=True, repr=False)
class PowerFit(Summarized):
    """The report on a fit of power.

    Attributes
    ----------
    fmin, fmax : float or None
        The band that was asked for, in Hz.
    n_segments : int
        The trials, or pieces of a recording, that were used; 0 for a covariance.
    n_samples : float
        How many independent Gaussian samples they are worth, judged by how they vary.
    noise_share : float
        The share of the whitened power that is put down to the sensors.
    n_sources : float or None
        The expected number of focal sources; None without a focal prior.
    field_error : float or None
        The relative error of their fields.
    converged : bool
        Whether the chains agree on the sources.
    bad_channels : tuple of str
        What was set aside.
    response_log_bf : float or None
        For a ratio, nats for a change in the brain against none. Above 3 there is evidence for
        one, and above 5 it is strong.
    """

    fmin: float | None = None
    fmax: float | None = None
    n_segments: int = 0
    n_samples: float = 0.0
    noise_share: float = 0.0
    n_sources: float | None = None
    field_error: float | None = None
    converged: bool = True
    bad_channels: tuple[str, ...] = ()
    response_log_bf: float | None = None

    @property
    def band(self) -> str:
        """The band in words."""
        if self.fmax is None:
            return "all frequencies" if self.fmin is None else f"from {self.fmin:g} Hz"
        return f"{self.fmin or 0:g} to {self.fmax:g} Hz"

    def _summary(self) -> dict[str, str]:
        summary = {"Band": self.band, "Noise": f"{self.noise_share:.0%} sensor noise"}
        if self.n_segments:
            worth = f"worth {self.n_samples:,.0f} samples"
            summary["Data"] = f"{counted(self.n_segments, 'segment')} {worth}"
        if self.n_sources is not None:
            summary["Sources"] = f"{self.n_sources:.1f} focal sources"
        if self.response_log_bf is not None:
            summary["Change"] = f"log Bayes factor {self.response_log_bf:.1f} for a change"
        if self.bad_channels:
            summary["Set aside"] = f"set aside {', '.join(self.bad_channels)}"
        return summary | ({} if self.converged else {"Fit": "not converged"})


@dataclass(frozen=True, eq=False)
class PowerDraws:
    """Joint draws of a power, shape (1, n_draws, ...), or of a ratio's two terms, (2, ...).

    ``own`` are the model's, and ``wide`` also hold the errors that the data cannot show. A
    group's are ``geometric``: their logarithms have Student's tails, so they have no mean.
    """

    own: np.ndarray
    wide: np.ndarray
    geometric: bool = False

    @property
    def is_ratio(self) -> bool:
        """Whether there are two terms."""
        return len(self.own) == 2

    def mapped(self, rows: sparse.csr_array | None) -> PowerDraws:
        """Take weighted sums (n_rows, n) over the last axis of each term; None takes each alone."""
        if rows is None:
            return self
        own, wide = (np.array([term @ rows.T for term in each]) for each in (self.own, self.wide))
        return PowerDraws(own, wide, self.geometric)

    def values(self, calibrated: bool) -> np.ndarray:
        """Return the draws, shape (n_draws, ...). Where there is no power, the ratio is one."""
        terms = (self.wide if calibrated else self.own).astype(float)
        if not self.is_ratio:
            return terms[0]
        return np.divide(terms[0], terms[1], out=np.ones_like(terms[0]), where=terms[1] > 0)

    def estimate(self) -> np.ndarray:
        """Return the expected power, or the ratio whose logarithm is the expected one."""
        values = self.values(False)
        if not (self.is_ratio or self.geometric):
            return values.mean(axis=0)
        with np.errstate(divide="ignore"):  # an empty label
            return np.exp(np.log(values).mean(axis=0))

    def interval(self, level: float, calibrated: bool) -> Bounds:
        """Return central bounds that hold the estimate."""
        stretch, middle = max(z_of(level) / z_of(_HIGHEST_LEVEL), 1), self.estimate()
        _, *bounds = summarize(self.values(calibrated), min(level, _HIGHEST_LEVEL), middle)
        if stretch > 1:
            bounds = [middle * (own / np.maximum(middle, 1e-300)) ** stretch for own in bounds]
        return bounds[0], bounds[1]


@dataclass(frozen=True, eq=False)
class PowerState:
    """Immutable, so copies of an estimate share it.

    Attributes
    ----------
    draws : PowerDraws
        At each location of ``origin``.
    reach : float
        In metres, of the neighbourhoods that a map's ratios are of; zero for single locations.
    rows : sparse array, shape (n_locations, n_origin), or None
        From those to the locations of ``space``, after a morph or a restriction.
    sources : list of Source, or None
        None without a focal prior.
    of_sources : PowerDraws or None
        Of their moments.
    blur : float
        Of their places by the head's error, in metres.
    """

    draws: PowerDraws
    origin: Space
    space: Space
    fit: PowerFit
    reach: float = 0.0
    rows: sparse.csr_array | None = None
    sources: list[Source] | None = None
    of_sources: PowerDraws | None = None
    blur: float = 0.0

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Share rather than copy."""
        return self

    @cached_property
    def shown(self) -> PowerDraws:
        """The draws of the map."""
        draws, points = self.draws, np.asarray(self.origin.positions)
        if self.reach:
            with one_thread():
                own, wide = (pooled(x, points, self.reach) for x in (draws.own, draws.wide))
            draws = PowerDraws(own, wide)
        return draws.mapped(self.rows)

    def moved(self, rows: sparse.csr_array, space: Space) -> PowerState:
        """Map the locations to others."""
        return replace(self, rows=rows if self.rows is None else rows @ self.rows, space=space)


class StoredPower(NamedTuple):
    """The state of an estimate, and the checksum of its values."""

    state: PowerState
    checksum: int


def pack_power(stored: StoredPower) -> Tree:
    """Return the tree."""
    state = stored.state
    tree = attributes(state, ("reach", "rows", "blur"))
    tree |= {name: pack_space(getattr(state, name)) for name in ("origin", "space")}
    tree["fit"] = asdict(state.fit) | {"bad_channels": np.array(state.fit.bad_channels, object)}
    for name in ("draws", "of_sources"):
        tree[name] = getattr(state, name) and attributes(getattr(state, name), _DRAWS)
    tree["sources"] = None if state.sources is None else [*map(pack_source, state.sources)]
    return {"power": tree, "checksum": stored.checksum}


def unpack_power(whole: Tree) -> StoredPower:
    """Undo :func:`pack_power`."""
    tree = whole["power"]
    fit = {own.name: tree["fit"][own.name] for own in fields(PowerFit) if own.name in tree["fit"]}
    fit["bad_channels"] = tuple(fit["bad_channels"].tolist())
    parts: Tree = {name: tree.get(name) for name in ("reach", "rows", "blur")}
    parts |= {name: unpack_space(tree[name]) for name in ("origin", "space")}
    for name in {"draws", "of_sources"} & tree.keys():
        parts[name] = PowerDraws(**entries(tree[name], _DRAWS))
    if "sources" in tree:
        parts["sources"] = [*map(unpack_source, tree["sources"])]
    return StoredPower(PowerState(fit=PowerFit(**fit), **parts), whole["checksum"])
