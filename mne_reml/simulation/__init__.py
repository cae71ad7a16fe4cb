"""Known sources, seen through any forward model."""

from .activity import Distributed, Patches
from .fields import ForwardError
from .groups import GroupSimulation, GroupSimulator
from .protocols import mattout_protocol, poster_protocol
from .simulator import Simulation, Simulator

__all__ = [
    "Distributed",
    "ForwardError",
    "GroupSimulation",
    "GroupSimulator",
    "Patches",
    "Simulation",
    "Simulator",
    "mattout_protocol",
    "poster_protocol",
]
