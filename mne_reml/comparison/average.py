"""The average of several models, weighted by their probabilities."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.posterior.combined import ModelAverage, View
from ..estimate.classes import Estimate, make_estimate


def model_average(stcs: Sequence[Estimate], probabilities: np.ndarray) -> Estimate:
    """Mix fresh fits of the same data. The likeliest one lends its calibration and report."""
    best = stcs[int(np.argmax(probabilities))]
    kept = np.flatnonzero(probabilities > 1e-6 * probabilities.max()).tolist()
    if len(kept) == 1:
        return best.copy()
    weights = probabilities[kept] / probabilities[kept].sum()
    uncertainty, space = best._required_state()
    average = ModelAverage([stcs[i]._required_state()[0].view.base for i in kept], weights)
    mean = sum(weight * stcs[i].data for weight, i in zip(weights, kept, strict=True))
    mixed = replace(uncertainty, view=View.of(average), sources=None)
    flat = np.reshape(mean, (-1, len(best.times)))
    return make_estimate(flat, space, best.tmin, best.tstep, mixed, best._fit)
