"""Check the ``priors`` argument, and what each prior returns."""

from collections.abc import Container, Sequence
from typing import Any

import mne
import numpy as np
from scipy import sparse

from .._utils.limits import check_limit
from ..adapters.space import AnyLabel
from ..core.reml.components import LowRank, SourceCovariance
from .base import Context, Covariance, Prior
from .beamformer import Beamformer
from .focal import Focal
from .identity import Identity
from .location import Location
from .prelocalization import Prelocalization
from .smoothness import Smoothness

type PriorLike = Prior | str | AnyLabel
type Priors = Sequence[PriorLike] | PriorLike | None

_LANCZOS_STEPS = 40
_NEGATIVE_SLACK = 2e-3  # of the largest variance; a kernel cut off in its tail falls this short

# Shared instances, so that models which name the same prior share what is built for it.
NAMED: dict[str, Prior] = {
    "identity": Identity(),
    "smoothness": Smoothness(),
    "prelocalization": Prelocalization(),
    "beamformer": Beamformer(),
    "focal": Focal(),
}


def resolve_priors(priors: Priors) -> list[Prior]:
    """Turn names and labels into priors; None is a focal prior over a distributed background."""
    if priors is None:
        priors = ["focal", "identity"]
    listed = list(priors) if isinstance(priors, list | tuple) else [priors]
    if not listed:
        raise ValueError("priors is empty. Pass None for the default, or name at least one.")
    check_limit("components", len(listed))
    resolved = [_resolve(prior) for prior in listed]
    if sum(isinstance(prior, Focal) for prior in resolved) > 1:
        raise ValueError("Give one Focal prior; it takes several hints as Focal(prefer=[...]).")
    return resolved


def _resolve(prior: Any) -> Prior:
    if isinstance(prior, mne.Covariance):
        raise TypeError(
            "The third argument is priors, not the noise covariance. Call "
            "apply_inverse(evoked, fwd, noise_cov=cov)."
        )
    if isinstance(prior, str):
        if prior.lower() not in NAMED:
            raise ValueError(f"Unknown prior {prior!r}; the names are {', '.join(NAMED)}.")
        return NAMED[prior.lower()]
    if isinstance(prior, AnyLabel):
        return Location(prior)
    if not isinstance(prior, Prior):
        raise TypeError(
            "A prior is a name, an mne.Label or an instance such as Smoothness(), got "
            f"{prior!r:.80}. Wrap a mask or map in Location(...)."
        )
    return prior


def unique_name(name: str, taken: Container[str]) -> str:
    """Append a number to a name that is taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name} {number}"
    return candidate


def prior_covariances(prior: Prior, context: Context) -> dict[str, SourceCovariance]:
    """Return a prior's checked covariances by name, each with a largest variance of one."""
    given = prior.covariance(context)
    if isinstance(given, dict):
        named = {f"{prior.name} {key}": value for key, value in given.items()}
    else:
        named = {prior.name: given}
    check_limit("components", len(named))
    return {name: _checked(value, name, len(context.space)) for name, value in named.items()}


def prior_support(prior: Prior, context: Context) -> np.ndarray | None:
    """Return the checked mask (n_locations,) to which a prior confines its model, if any."""
    given = prior.support(context)
    if given is None:
        return None
    mask = np.asarray(given)
    if mask.shape != (len(context.space),) or mask.dtype != bool or not mask.any():
        raise ValueError(
            f"The support of prior {prior.name!r} must be a boolean mask of shape "
            f"({len(context.space)},) with a true value, got {mask.dtype} of shape {mask.shape}."
        )
    return mask


def hint_maps(focal: Focal, context: Context) -> dict[str, np.ndarray]:
    """Return the maps (n_locations,) of a focal prior's hints by name."""
    hints = [] if focal.prefer is None else focal.prefer
    if not isinstance(hints, list | tuple) or (hints and np.isscalar(hints[0])):
        hints = [hints]
    maps: dict[str, np.ndarray] = {}
    for hint in hints:
        prior = hint if isinstance(hint, Prior) else Location(hint)
        if prior.uses_data:
            raise ValueError(f"{prior!r} comes from the data, so it cannot be a hint about them.")
        for name, covariance in prior_covariances(prior, context).items():
            maps[unique_name(name, maps)] = covariance.diagonal()
    check_limit("components", len(maps))
    return maps


def _checked(given: Covariance, name: str, n_locations: int) -> SourceCovariance:
    def refuse(cause: str) -> ValueError:
        return ValueError(f"Prior {name!r} is not a covariance: {cause}.")

    factored = isinstance(given, LowRank)
    values = given.factor if isinstance(given, LowRank) else given
    shape = np.shape(values)
    valid = ((n_locations, *shape[-1:]),) if factored else ((n_locations,), (n_locations,) * 2)
    if shape not in valid or 0 in shape:
        raise refuse(f"it has shape {shape}, and the forward has {n_locations} locations")
    if np.iscomplexobj(values):
        raise refuse("it is complex")
    if len(shape) == 1:
        values = sparse.diags_array(np.asarray(values, float))
    matrix = sparse.csr_array(values, dtype=float)
    if not np.isfinite(matrix.data).all():
        raise refuse("it has NaN or infinite values")
    covariance = SourceCovariance(matrix, factored)
    variances = covariance.diagonal()
    largest = variances.max()
    if variances.min() < 0 or largest == 0:
        raise refuse("its variances must be non-negative, and not all zero")
    if not factored and not covariance.is_diagonal():
        if abs(matrix - matrix.T).max() > 1e-6 * largest:
            raise refuse("it is not symmetric")
        if _has_negative_eigenvalue(matrix / largest):
            raise refuse("it has negative eigenvalues")
    return SourceCovariance(matrix / (np.sqrt(largest) if factored else largest), factored)


def _has_negative_eigenvalue(matrix: sparse.csr_array) -> bool:
    """Look in a small Krylov subspace, where a clearly negative eigenvalue shows early.

    ARPACK would wait for convergence, which a dense spectrum does not grant.
    """
    size = matrix.shape[0]
    basis, images = np.zeros((2, min(_LANCZOS_STEPS, size), size))
    vector = np.cos(np.arange(size) ** 2.0)
    for step in range(len(basis)):
        for _ in range(2):  # once is not enough after cancellation
            vector = vector - (basis @ vector) @ basis
        if np.linalg.norm(vector) < 1e-8:
            break
        basis[step] = vector / np.linalg.norm(vector)
        vector = images[step] = matrix @ basis[step]
    return bool(np.linalg.eigvalsh(basis @ images.T)[0] < -_NEGATIVE_SLACK)
