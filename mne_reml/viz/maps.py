"""What a picture of the brain shows, whichever library draws it."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import mne
import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap

from ..estimate.power import PowerEstimate
from .style import NANO, opacity, percent

type Kind = Literal["mean", "sd", "probability", "masked", "regions", "power"]

_N_COLORS = 256
_FAINT = 0.1  # of the colour limit; a dense map is transparent below it, to show the anatomy
_UNLIKELY = 0.05
# A plain estimate carries no unit, but a brain's currents peak far inside this range, in A·m.
_CURRENTS = (1e-13, 1e-3)


@dataclass(frozen=True)
class Map:
    """Values in display units, and how to colour them.

    Attributes
    ----------
    stc : source estimate
        Plain and scalar, in ``unit``.
    title, unit : str
        What the values are.
    time : float or None
        The time to show first, in seconds. None if the map describes the whole window.
    signed : bool
        Whether the colours run from ``-vmax`` rather than from zero.
    vmax : float
        The top of the colour scale.
    colormap : ListedColormap
        For the whole scale, and transparent around zero.
    """

    stc: Any
    title: str
    unit: str
    time: float | None
    signed: bool
    vmax: float
    colormap: ListedColormap

    @property
    def vmin(self) -> float:
        """The bottom of the colour scale."""
        return -self.vmax if self.signed else 0.0

    @property
    def heading(self) -> str:
        """The title with the unit of a current, for viewers that show the time themselves."""
        return self.title if self.unit == "Probability" else f"{self.title}, in {self.unit}"

    @property
    def caption(self) -> str:
        """The title, with the time if the map has one."""
        return self.title if self.time is None else f"{self.title}, {milliseconds(self.time)}"


def milliseconds(time: float) -> str:
    """Format a time that is in seconds."""
    return f"{round(1e3 * time, 1) + 0:g} ms"


def make_map(
    stc: Any,
    kind: Kind,
    part: Literal["surface", "volume"],
    *,
    time: float | None,
    level: float,
    vmax: float | None,
    all_times: bool,
) -> Map:
    """Compute one kind of map on the cortical or the volume part of an estimate."""
    _check_estimate(stc, kind, part)
    if vmax is not None and not 0 < vmax < np.inf:
        raise ValueError(f"vmax must be positive, in the unit of the colour bar; got {vmax!r}.")
    index = _time_index(stc, part, time)
    if isinstance(stc, PowerEstimate) and kind != "regions":
        return _power_map(stc, kind, part, level, vmax)
    if kind in ("probability", "regions"):
        chances = _part(_probabilities(stc, kind, level), part)
        if kind == "regions":
            title = f"{percent(level)} credible regions, by the probability of their source"
            # Each colour is as opaque as the highest probability that it stands for.
            tops = np.linspace(0, vmax or 1.0, _N_COLORS + 1)[1:]
            colors = _colormap("RdPu", 0.0, alpha=np.array([opacity(x - 1e-9) for x in tops]))
        else:
            title = "Probability that a source covers the location"
            if stc._required_state()[0].is_group:
                title = "Probability that a shared source has its centre at the location"
            colors = _colormap("RdPu", _UNLIKELY)
        return Map(chances, title, "Probability", None, False, vmax or 1.0, colors)

    time, (name, unit, factor) = float(stc.times[index]), _quantity(stc, kind)
    is_positive = kind == "sd" or (unit != "nA·m" and (stc.data >= 0).all())
    if not all_times:
        stc, index = stc.copy().crop(time, time), 0
    is_vector = stc.data.ndim == 3
    currents = _part(_scalar_like(stc, factor * _currents(stc, kind, level)), part)
    signed = not is_positive and not is_vector
    # A masked mean keeps the mean's scale, since it may be empty.
    scaled = (
        _part(_scalar_like(stc, NANO * _norm(stc.data)), part) if kind == "masked" else currents
    )
    limit = vmax or _rounded_up(np.abs(scaled.data[:, index]).max() or np.abs(scaled.data).max())
    title = {
        "mean": name,
        "power": name,
        "sd": "Posterior SD",
        "masked": f"Mean where the {percent(level)} interval excludes zero",
    }[kind]
    if is_vector:
        title += " (vector norm)"
    if kind == "masked" and not currents.data.any():
        title += " (nowhere)"
    hidden = 0.0 if kind == "masked" else _FAINT
    colors = _colormap("viridis_r" if kind == "sd" else "YlOrRd", hidden, signed)
    return Map(currents, title, unit, time, signed, limit, colors)


def _power_map(stc: Any, kind: str, part: str, level: float, vmax: float | None) -> Map:
    """Show a band's power, or a ratio in decibels, whose sign then tells a rise from a fall."""
    if kind in ("sd", "probability") or (kind == "masked" and not stc.is_ratio):
        raise ValueError('Power has the kinds "mean" and "regions", and a ratio also "masked".')
    values, title, unit = NANO**2 * stc.data, f"Power, {stc.fit.band}", "(nA·m)²"
    if is_ratio := stc.is_ratio and stc.has_uncertainty:
        values, title, unit = 10 * np.log10(stc.data), f"Change in power, {stc.fit.band}", "dB"
    elif stc.is_ratio:  # the user has changed the values
        values, title, unit = stc.data, "Value", "arbitrary units"
    limit = vmax or _rounded_up(np.abs(_part(_scalar_like(stc, values), part).data).max())
    if kind == "masked":
        lower, upper = stc.credible_interval(level)
        values = values * ((lower.data > 1) | (upper.data < 1))
        title += f", where the {percent(level)} interval excludes 0 dB"
    signed = is_ratio or bool((values < 0).any())
    # One location of a focal source can hold a hundred times the power of any other.
    colors = _colormap(
        "YlOrRd", 0.0 if kind == "masked" else _FAINT if signed else _FAINT**2, signed
    )
    return Map(_part(_scalar_like(stc, values), part), title, unit, None, signed, limit, colors)


def parts_of(stc: Any) -> tuple[str, ...]:
    """Say whether an estimate has a ``"surface"`` part, a ``"volume"`` part or both."""
    if isinstance(stc, mne.SourceEstimate | mne.VectorSourceEstimate):
        return ("surface",)
    if isinstance(stc, mne.VolSourceEstimate | mne.VolVectorSourceEstimate):
        return ("volume",)
    if isinstance(stc, mne.MixedSourceEstimate | mne.MixedVectorSourceEstimate):
        return ("surface", "volume")
    raise TypeError(f"stc must be a source estimate, got {type(stc).__name__}.")


def _check_estimate(stc: Any, kind: str, part: str) -> None:
    if part not in parts_of(stc):
        instead = "plot_volume" if part == "surface" else "plot_surface or plot_brain"
        raise TypeError(f"This estimate has no {part} sources; use {instead}.")
    if kind not in get_args(Kind.__value__):
        raise ValueError(
            f"kind must be one of {', '.join(get_args(Kind.__value__))}; got {kind!r}."
        )
    if kind not in ("mean", "power") and not hasattr(stc, "has_uncertainty"):
        raise TypeError(f'kind="{kind}" needs an estimate from mne_reml; a plain one has a mean.')


def _quantity(stc: Any, kind: str) -> tuple[str, str, float]:
    """Return what an estimate holds, the unit to show that in, and the factor from SI units."""
    power = "Power", "(nA·m)²", NANO**2
    if kind == "power":
        return power
    if hasattr(stc, "has_uncertainty"):
        return "Posterior mean", "nA·m", NANO
    peak = np.abs(stc.data).max()
    if stc.data.shape[1:] == (1,) and (stc.data >= 0).all() and 0 < peak < _CURRENTS[0]:
        return power
    if peak > _CURRENTS[1]:  # a probability, a ratio of powers or a statistic
        return "Value", "arbitrary units", 1.0
    return "Current", "nA·m", NANO


def _time_index(stc: Any, part: str, time: float | None) -> int:
    if time is None:
        strength = _part(_scalar_like(stc, _norm(stc.data)), part).data
        return int(np.abs(strength).max(axis=0).argmax())
    index = int(np.abs(stc.times - time).argmin())
    if not abs(stc.times[index] - time) <= 0.501 * stc.tstep:
        raise ValueError(
            f"time={time!r} is outside the estimate, which runs from {stc.times[0]:.4g} to "
            f"{stc.times[-1]:.4g} s."
        )
    return index


def _currents(stc: Any, kind: str, level: float) -> np.ndarray:
    """Return values in SI units, shape (n_locations, n_times)."""
    if kind in ("mean", "power"):
        return _norm(stc.data)
    if kind == "sd":
        return _norm(stc.standard_deviation().data)
    is_vector = stc.data.ndim == 3
    # Three components are three chances to exclude zero, so they share the error rate.
    lower, upper = stc.credible_interval(1 - (1 - level) / 3 if is_vector and level > 0 else level)
    clear = (lower.data > 0) | (upper.data < 0)
    return _norm(stc.data) * (clear.any(axis=1) if is_vector else clear)


def _probabilities(stc: Any, kind: str, level: float) -> Any:
    if kind == "probability":
        return stc.probability_map()
    chances = np.zeros(len(stc.data))
    for region in stc.credible_regions(level):
        inside = np.concatenate(list(map(np.isin, stc.vertices, region.vertices, strict=False)))
        if opacity(region.probability):
            chances = np.maximum(chances, region.probability * inside)
    return _scalar_like(stc, chances[:, None])


def _norm(data: np.ndarray) -> np.ndarray:
    return np.linalg.norm(data, axis=1) if data.ndim == 3 else data


def _scalar_like(stc: Any, data: np.ndarray) -> Any:
    cls = {
        ("surface",): mne.SourceEstimate,
        ("volume",): mne.VolSourceEstimate,
        ("surface", "volume"): mne.MixedSourceEstimate,
    }[parts_of(stc)]
    return cls(data, stc.vertices, stc.tmin, stc.tstep, stc.subject)


def _part(stc: Any, part: str) -> Any:
    return getattr(stc, part)() if len(parts_of(stc)) > 1 else stc


def _rounded_up(peak: float) -> float:
    """Round up to two digits, so that ticks are short. An empty map still needs a scale."""
    if not np.isfinite(peak):
        raise ValueError("The estimate has NaN or infinite values.")
    if not peak:
        return 1.0
    step = 2 * 10 ** (np.floor(np.log10(peak)) - 1)
    return float(np.ceil(peak / step) * step)


def _colormap(
    name: str, hidden: float, signed: bool = False, alpha: float | np.ndarray = 1.0
) -> ListedColormap:
    """Return colours that darken with magnitude, and vanish below a share of the limit."""
    values = np.linspace(-1 if signed else 0, 1, _N_COLORS)
    # The palest colours would be lost on grey cortex.
    shade = 0.2 + 0.75 * np.abs(values)
    colors = np.where(values[:, None] < 0, colormaps["GnBu"](shade + 0.1), colormaps[name](shade))
    colors[:, 3] = alpha * (np.abs(values) > max(hidden, 1 / (_N_COLORS - 2)))
    return ListedColormap(colors)
