"""Priors on the currents, and the interface for writing your own."""

from ..core.reml.components import LowRank
from .base import Context, Prior
from .beamformer import Beamformer
from .fmri import FMRI
from .focal import Focal
from .identity import Identity
from .location import Location
from .prelocalization import Prelocalization
from .smoothness import Smoothness

__all__ = [
    "FMRI",
    "Beamformer",
    "Context",
    "Focal",
    "Identity",
    "Location",
    "LowRank",
    "Prelocalization",
    "Prior",
    "Smoothness",
]
