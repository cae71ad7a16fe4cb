"""The axes and floors of new calibrations. Each calibration keeps those it was fitted with."""

import numpy as np

from ..core.posterior.widths import Axes, Floors

AXES = Axes(
    parcel_counts=(256, 64, 16),
    log_snrs=np.log([8.0, 20.0, 50.0, 125.0, 300.0]),
    prominences=np.array([0.001, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0]),
    nominal_z=np.linspace(0, 2.6, 27),  # up to 99%; simulations cannot vouch for more
)
FLOORS = Floors(
    # A patch's total is known better than how it is shared out.
    relative_errors=np.array([0.5, 0.3, 0.2, 0.15]),
    blur=0.001,
    blur_of_extent=0.15,  # a wide source errs more, since its shape is unknown
)
