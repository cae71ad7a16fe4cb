"""A calibration's maps as a tree, with the axes that they were fitted on."""

from ..core.posterior.levels import LevelMaps
from ..core.posterior.width_table import WidthTable
from .kinds import Kind, Kinds
from .trees import Tree, attributes, entries

_WIDTHS = ("intervals", "regions")
_LEVEL_AXES = ("nominal_z", "prominences", "supports", "parcels")
_LEVELS = (*_WIDTHS, "moments", "skews", "probabilities", *_LEVEL_AXES)
_AXES = ("parcel_counts", "log_snrs", "prominences", "nominal_z")
_FLOORS = ("relative_errors", "blur", "blur_of_extent")


def _pack_levels(maps: LevelMaps) -> Tree:
    return attributes(maps, _LEVELS)


def _unpack_levels(tree: Tree) -> LevelMaps:
    return LevelMaps(**entries(tree, _LEVELS))


def _pack_table(table: WidthTable) -> Tree:
    groups = {"axes": attributes(table, _AXES), "floors": attributes(table, _FLOORS)}
    return attributes(table, _WIDTHS) | groups


def _unpack_table(tree: Tree) -> WidthTable:
    grouped = entries(tree["axes"], _AXES) | entries(tree["floors"], _FLOORS)
    return WidthTable(**entries(tree, _WIDTHS), **grouped)


MAPS: Kinds[LevelMaps | WidthTable] = Kinds(
    "calibration map",
    {
        "level maps": Kind(LevelMaps, _pack_levels, _unpack_levels),
        "width table": Kind(WidthTable, _pack_table, _unpack_table),
    },
)
