"""The simulated responses of accuracy.py, and the wrong heads behind its --rough."""

import mne
import numpy as np

from mne_reml import ForwardError
from mne_reml.simulation import Patches, Simulator

SOURCES = Patches((1, 3), amplitude=(30e-9, 100e-9), min_distance=0.03)
NO_SOURCE = Patches(amplitude=0.0)

# Sizes of errors are root mean squares.
ROUGH_COREGISTRATION = ForwardError(shift=0.005, rotation=3.0, amplitude=0.1)
ELECTRODE_ERROR = 0.005  # m
MEG_CONDUCTOR_ERROR = 0.008  # m, of the sphere's centre
# One rough head for each of these multiples of the skull's conductivity.
SKULL_FACTORS = np.geomspace(0.5, 2, 10)

# The conductor of template_head, which the rough heads depart from.
SPHERE_CENTRE = np.array([-0.0011, 0.0121, 0.0424])
SCALP_RADIUS = 0.097
RELATIVE_RADII = (0.90, 0.92, 0.97, 1.0)
CONDUCTIVITIES = np.array([0.33, 1.0, 0.004, 0.33])  # S/m: brain, CSF, skull, scalp


def make_simulator(head, sources, fwd=None, forward_error=None):
    return Simulator(
        head.info,
        head.fwd if fwd is None else fwd,
        sources,
        noise=head.noise_cov,
        iir_filter=[1, -0.8],
        nave=100,
        tmin=-0.2,
        tmax=0.4,
        forward_error=forward_error,
    )


def true_heads(head, rough):
    """Return the simulators that take turns. No solver is told how they differ from `head`."""
    if not rough:
        return [make_simulator(head, SOURCES, forward_error=ForwardError())]
    rng = np.random.default_rng(0)
    return [
        make_simulator(head, SOURCES, rough_forward(head, factor, rng), ROUGH_COREGISTRATION)
        for factor in SKULL_FACTORS
    ]


def rough_forward(head, skull_factor, rng):
    """Compute fields with errors of kinds that the calibration does not simulate."""
    info = head.info.copy()
    if "eeg" in info.get_channel_types():
        for index in mne.pick_types(info, eeg=True):
            position = info["chs"][index]["loc"][:3]
            # Two of the step's three components are left once it is back on the scalp.
            moved = position - SPHERE_CENTRE + rng.normal(0, ELECTRODE_ERROR / np.sqrt(2), 3)
            position[:] = SPHERE_CENTRE + SCALP_RADIUS * moved / np.linalg.norm(moved)
        conductor = mne.make_sphere_model(
            SPHERE_CENTRE,
            SCALP_RADIUS,
            relative_radii=RELATIVE_RADII,
            sigmas=CONDUCTIVITIES * [1, 1, skull_factor, 1],
        )
    else:
        centre = SPHERE_CENTRE + rng.normal(0, MEG_CONDUCTOR_ERROR / np.sqrt(3), 3)
        conductor = mne.make_sphere_model(centre, head_radius=None)
    # The sources are in the head frame already, so the transform is only recorded.
    fwd = mne.make_forward_solution(info, None, head.fwd["src"], conductor)
    for record in (fwd["mri_head_t"], fwd["info"]["mri_head_t"]):
        record["trans"] = head.fwd["mri_head_t"]["trans"].copy()
    if fwd["nsource"] != head.fwd["nsource"]:
        raise RuntimeError("The template's cortex does not fit in the rough head's conductor.")
    return fwd
