"""Sets of models to compare, each model a list of priors."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations

from .base import Prior
from .resolve import PriorLike, Priors, resolve_priors, unique_name

type Model = list[Prior]
type Models = Mapping[str, Priors] | Sequence[PriorLike] | Sequence[Sequence[PriorLike]]

_MAX_SUBSET_PRIORS = 10


def every_subset(priors: Sequence[PriorLike], *, keep: Priors = ()) -> dict[str, Model]:
    """Make one model of each subset of some priors.

    Parameters
    ----------
    priors : list
        At most ten priors, names or labels.
    keep : list, optional
        Priors that are in every model. They also make a model by themselves.

    Returns
    -------
    dict of list
        The models, smallest first, with names such as ``"identity + smoothness"``.
    """
    kept, varied = _named(keep, priors)
    if len(varied) > _MAX_SUBSET_PRIORS:
        raise ValueError(
            f"{len(varied)} priors have {2 ** len(varied) - 1:,} subsets. Give at most "
            f"{_MAX_SUBSET_PRIORS}, or use leave_one_out."
        )
    every = kept | varied
    sizes = range(0 if kept else 1, len(varied) + 1)
    subsets = [[*kept, *chosen] for size in sizes for chosen in combinations(varied, size)]
    return {" + ".join(names): [every[name] for name in names] for names in subsets}


def leave_one_out(priors: Sequence[PriorLike], *, keep: Priors = ()) -> dict[str, Model]:
    """Make the model with all of some priors, and one without each of them.

    Parameters
    ----------
    priors : list
        Priors, names or labels. For the clusters of an fMRI map, see :meth:`FMRI.split`.
    keep : list, optional
        Priors that are never left out.

    Returns
    -------
    dict of list
        The models, named ``"all"`` and like ``"without smoothness"``.
    """
    kept, varied = _named(keep, priors)
    every = kept | varied
    if len(every) < 2:
        raise ValueError("Leaving one prior out needs at least two.")
    reduced = {
        f"without {left_out}": [prior for name, prior in every.items() if name != left_out]
        for left_out in varied
    }
    return {"all": list(every.values())} | reduced


def resolve_models(models: Models) -> dict[str, Model]:
    """Check the ``models`` argument, and make equal priors one object so that it is built once."""
    named: dict[str, Model] = {}
    if isinstance(models, Mapping):
        if not all(isinstance(name, str) for name in models):
            raise TypeError(f"The names of models must be strings, got {list(models)!r}.")
        named = {name: resolve_priors(priors) for name, priors in models.items()}
    elif not isinstance(models, list | tuple):
        raise TypeError(
            'models must be a dict such as {"a": ["identity"], "b": ["smoothness"]}, or a list '
            f"of priors to try every subset of; got {type(models).__name__}."
        )
    elif any(isinstance(entry, list | tuple) for entry in models):
        for model in map(resolve_priors, models):
            named[unique_name(" + ".join(prior.name for prior in model), named)] = model
    elif models:
        named = every_subset(models)  # type: ignore[arg-type]
    if not named:
        raise ValueError("models is empty; give at least one.")
    shared: dict[Hashable, Prior] = {}
    return {
        name: [shared.setdefault(_fingerprint(prior), prior) for prior in model]
        for name, model in named.items()
    }


def _named(keep: Priors, priors: Sequence[PriorLike]) -> tuple[dict[str, Prior], dict[str, Prior]]:
    """Resolve both lists, under names that are unique across them."""
    nothing_kept = keep is None or (isinstance(keep, list | tuple) and not keep)
    kept: dict[str, Prior] = {}
    varied: dict[str, Prior] = {}
    for named, given in ((kept, keep), (varied, priors))[nothing_kept:]:
        for prior in resolve_priors(given):
            named[unique_name(prior.name, kept | varied)] = prior
    return kept, varied


def _fingerprint(prior: Prior) -> Hashable:
    """Tell this package's priors apart by their options; a user's may have hidden state."""
    if not type(prior).__module__.startswith(f"{__package__}."):
        return id(prior)
    return type(prior).__name__, _option_key(list(vars(prior).items()))


def _option_key(value: object) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(_option_key, value))
    return value if isinstance(value, Hashable) else ("object", id(value))
