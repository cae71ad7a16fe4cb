"""The mean over subjects."""

from collections.abc import Sequence

import numpy as np

from .._utils.lazy import Lazy
from ..core.posterior.combined import GroupMean, View
from ..estimate.base import UncertainEstimate
from ..estimate.classes import Estimate, make_estimate
from ..estimate.uncertainty import Uncertainty


def group_mean(stcs: Sequence[Estimate]) -> Estimate:
    """Estimate the mean of the population that the subjects come from.

    Its variance is the spread of the subjects' means plus their mean posterior variance, over
    their number. Intervals are Student's. They cover the population's mean estimate: a bias
    that all subjects share, such as any prior's blur of a small source, is not in them.

    Parameters
    ----------
    stcs : list of source estimates
        Two or more, brought to one subject with ``stc.morph(source_morph)``.

    Returns
    -------
    source estimate
        With intervals, label time courses and time averages.
    """
    stcs = list(stcs)
    if len(stcs) < 2 or not all(isinstance(stc, UncertainEstimate) for stc in stcs):
        raise ValueError("group_mean needs at least two estimates from mne_reml.")
    first, states = stcs[0], [stc._required_state() for stc in stcs]
    for i, stc in enumerate(stcs):
        same_class = type(stc) is type(first) and len(stc.vertices) == len(first.vertices)
        same_vertices = same_class and all(
            map(np.array_equal, stc.vertices, first.vertices, strict=True)
        )
        if not same_vertices or stc.subject != first.subject:
            raise ValueError(
                f"Estimate {i} has other sources than the first. Bring all to one subject with "
                "stc.morph(source_morph)."
            )
        if stc.times.shape != first.times.shape or not np.allclose(
            stc.times, first.times, rtol=0, atol=first.tstep / 10
        ):
            raise ValueError(f"Estimate {i} has other times than the first; crop them alike.")
    group, space = GroupMean([state[0].view for state in states]), states[0][1]
    mean = sum(stc.data for stc in stcs) / len(stcs)
    uncertainty = Uncertainty(View.of(group), space, Lazy.known(None), 0.0)
    flat = np.reshape(mean, (-1, len(first.times)))
    return make_estimate(flat, space, first.tmin, first.tstep, uncertainty)
