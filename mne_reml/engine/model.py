"""What a fit is given: the lead field, the noise and the priors, as whitened arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..core.focal.dictionary import Dictionary
from ..core.focal.field_error import Channels
from ..core.focal.modes import TemporalModes
from ..core.focal.problem import FocalSettings
from ..core.focal.search import Search
from ..core.reml.components import Component
from ..core.reml.leadfield import LeadField, SourceComponent

DIFFUSE = "diffuse"


class Weight(NamedTuple):
    """A component's weight and its standard error as reported, and its variance over the modes."""

    value: float
    error: float | None
    power: float


@dataclass(frozen=True, eq=False)
class FocalPart:
    """A focal prior: its candidates, its settings, and the currents that its background is from."""

    dictionary: Dictionary
    settings: FocalSettings
    background: SourceComponent
    channels: Channels
    lead: LeadField

    def search(
        self,
        white: np.ndarray,
        expected: np.ndarray,
        whitener: np.ndarray,
        background: Mapping[str, Component],
        given: np.ndarray | None = None,
    ) -> Search:
        """Prepare to seek patches in epochs (n_epochs, m, N), as :class:`Search` describes.

        ``expected`` (N,) is the signal's energy to expect in each sample, in noise units, and
        ``given`` (k, N) are time courses to expect.
        """
        modes = TemporalModes.select(white, expected, self.settings.max_sources, given)
        return Search(
            self.dictionary,
            self.settings,
            white,
            modes,
            whitener,
            background,
            self.channels,
            self.lead,
        )


@dataclass(frozen=True, eq=False)
class Model:
    """Distributed priors by name and perhaps a focal one, seen through a lead field."""

    lead: LeadField
    sources: Mapping[str, SourceComponent] = field(default_factory=dict)
    focal: FocalPart | None = None
