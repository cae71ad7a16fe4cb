"""Compare models over subjects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from ..comparison.results import Comparison
from ..core.reml import random_effects


def compare_group(
    log_evidence: Sequence[Comparison] | ArrayLike, *, prior_count: float = 1.0
) -> random_effects.GroupComparison:
    """Compare models over a group, treating each subject's model as a random effect.

    Parameters
    ----------
    log_evidence : list of Comparison, or array of shape (n_subjects, n_models)
        One table a subject, all with the same model names; or the log evidences themselves.
    prior_count : float
        The Dirichlet prior's parameter for every model. The default, 1, is flat.

    Returns
    -------
    GroupComparison
        Frequencies and protected exceedance probabilities, with the models in the order of
        the first table.
    """
    values: Any = [log_evidence] if isinstance(log_evidence, Comparison) else log_evidence
    if isinstance(values, list | tuple) and any(isinstance(row, Comparison) for row in values):
        if not all(isinstance(row, Comparison) for row in values):
            raise TypeError("Give a table for every subject, or numbers for every subject.")
        first = values[0]
        for i, table in enumerate(values):
            if (set(table.names), table.criterion) != (set(first.names), first.criterion):
                raise ValueError(
                    f"Table {i} has the {table.criterion} of {table.names}, but the first has "
                    f"the {first.criterion} of {first.names}."
                )
        values = [[table.log_evidence[name] for name in first.names] for table in values]
        result = random_effects.compare_group(values, prior_count=prior_count)
        return replace(result, names=tuple(first.names))
    return random_effects.compare_group(values, prior_count=prior_count)
