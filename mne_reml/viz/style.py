"""Units, colours and figure habits that all pictures share."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

NANO = 1e9  # from A·m to nA·m; tick labels in SI units are unreadable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#8C8C8C"

# A region is drawn faintly if its source is less probable than the first, and not below the second.
LIKELY, NEGLIGIBLE = 0.5, 0.2
_FAINT = 0.35


def opacity(probability: float) -> float:
    """Return how strongly to draw the region of a source that has this probability."""
    return 1.0 if probability >= LIKELY else _FAINT if probability >= NEGLIGIBLE else 0.0


def literal(text: object) -> str:
    """Keep Matplotlib from reading a user's name as mathematics."""
    return str(text).replace("$", r"\$")


def percent(level: float) -> str:
    """Format a level without rounding 0.999 to 100%."""
    return f"{100 * level:.6g}%"


def axes_or_new(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """Return the user's axes, or those of a new figure with a size in inches."""
    if ax is None:
        ax = plt.subplots(figsize=size, layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, got {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def finish(part: Any, show: bool) -> Figure:
    """Return the figure that holds some axes or subfigure, and show it if there is a screen."""
    figure = part.figure.figure
    if show and (figure.canvas.required_interactive_framework or "inline" in plt.get_backend()):
        plt.show()
    return figure


def check_type(value: object, cls: type, origin: str) -> None:
    """Refuse a value of another type, and say where the right one comes from."""
    if not isinstance(value, cls):
        raise TypeError(f"Pass the {cls.__name__} from {origin}, not a {type(value).__name__}.")


def legend_beside(
    ax: Axes, handles: list[Any], names: Sequence[str], title: str | None = None
) -> None:
    """Put the legend where it can hide no curve."""
    labels = [literal(fill(name, 24)) for name in names]
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.02, 1)}
    ax.legend(handles, labels, title=title, frameon=False, fontsize=9, title_fontsize=9, **place)
