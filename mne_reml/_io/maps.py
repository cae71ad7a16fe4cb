"""A calibration's maps as a tree, with the axes and floors that they were fitted with."""

import numpy as np

from ..core.posterior.widths import Axes, Floors, WidthMaps
from .kinds import Kind, Kinds
from .trees import Tree, attributes, entries

_WIDTHS = ("intervals", "regions")
_AXES = ("log_snrs", "prominences", "nominal_z")
_FLOORS = ("relative_errors", "blur", "blur_of_extent")


def _pack_table(maps: WidthMaps) -> Tree:
    axes = attributes(maps.axes, _AXES) | {"parcel_counts": np.array(maps.axes.parcel_counts)}
    return attributes(maps, _WIDTHS) | {"axes": axes, "floors": attributes(maps.floors, _FLOORS)}


def _unpack_table(tree: Tree) -> WidthMaps:
    axes = Axes(tuple(tree["axes"]["parcel_counts"].tolist()), **entries(tree["axes"], _AXES))
    floors = Floors(**entries(tree["floors"], _FLOORS))
    return WidthMaps(axes=axes, floors=floors, **entries(tree, _WIDTHS))


MAPS: Kinds[WidthMaps] = Kinds(
    "calibration map", {"width table": Kind(WidthMaps, _pack_table, _unpack_table)}
)
