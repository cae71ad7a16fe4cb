"""The mean over subjects."""

from collections.abc import Sequence

import numpy as np

from .._utils.lazy import Lazy
from .._utils.parallel import one_thread
from ..adapters.space import Space
from ..core.posterior.combined import View
from ..core.posterior.group import GroupMean
from ..core.posterior.population import SharedSource
from ..core.posterior.unseen import Unseen
from ..estimate.base import UncertainEstimate
from ..estimate.classes import Estimate, make_estimate
from ..estimate.fit import Fit
from ..estimate.uncertainty import Uncertainty


def group_mean(stcs: Sequence[Estimate]) -> Estimate:
    """Estimate the mean of the population that the subjects come from.

    Its variance is the spread of the subjects' means plus their mean posterior variance, over
    their number. Intervals are Student's. They also hold the bias that all subjects share, such as
    a prior's blur, unless ``calibrated=False``. :func:`apply_group` gives regions too.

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
        is_alike = type(stc) is type(first) and stc.subject == first.subject
        if not is_alike or not states[i][1].has_vertices_of(states[0][1]):
            raise ValueError(
                f"Estimate {i} has other sources than the first. Bring all to one subject with "
                "stc.morph(source_morph)."
            )
        if stc.times.shape != first.times.shape or not np.allclose(
            stc.times, first.times, rtol=0, atol=first.tstep / 10
        ):
            raise ValueError(f"Estimate {i} has other times than the first; crop them alike.")
    uncertainties, timing = [state[0] for state in states], (first.tmin, first.tstep)
    return regress(uncertainties, np.ones((len(stcs), 1)), states[0][1], timing)


def regress(
    subjects: list[Uncertainty],
    design: np.ndarray,
    space: Space,
    timing: tuple[float, float],
    sources: list[SharedSource] | None = None,
    fit: Fit | None = None,
) -> Estimate:
    """Estimate the last coefficient of a design (n_subjects, p), on common locations."""
    # About half the variance of a head's gain is the model's, such as the skull's conductivity.
    gains = [getattr(subject.view.base, "unseen", Unseen()).gain for subject in subjects]
    group = GroupMean(
        [subject.view for subject in subjects], design, float(np.mean(gains) / 2**0.5)
    )
    first = subjects[0]
    lender = None if isinstance(first.view.base, GroupMean) else first
    uncertainty = Uncertainty(
        View.of(group), space, Lazy.known(None), 0.0, sources, first.averaged, lender
    )
    with one_thread():
        return make_estimate(group.mean(), space, *timing, uncertainty, fit)
