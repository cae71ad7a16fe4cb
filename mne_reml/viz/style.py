"""Units, colours and figure habits that all pictures share."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

NANO = 1e9  # from A·m to nA·m; tick labels in SI units are unreadable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#8C8C8C"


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
