"""Known sources, seen through any forward model."""

from .activity import Distributed, Patches
from .fields import ForwardError
from .protocols import mattout_protocol, poster_protocol
from .simulator import Simulation, Simulator

__all__ = [
    "Distributed",
    "ForwardError",
    "Patches",
    "Simulation",
    "Simulator",
    "mattout_protocol",
    "poster_protocol",
]
