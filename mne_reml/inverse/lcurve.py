"""The classical baseline: a weighted minimum norm, regularised by the L-curve."""

from collections.abc import Sequence

import mne
import numpy as np
from mne.utils import logger
from numpy.typing import ArrayLike

from .._utils.logs import log_level
from .._utils.parallel import one_thread
from ..adapters.cleaning import Cleaning
from ..adapters.evoked import Recording, check_evoked
from ..adapters.forward import Loose
from ..adapters.sensors import Rank
from ..adapters.space import PlainEstimate
from ..core.noise.epoch import whitened_samples
from ..core.reml.components import ComponentStack
from ..core.reml.lcurve import BETAS, LCurve, solve_at_corner
from ..engine.workspace import Workspace, WorkspaceOptions
from ..priors import Focal, Prior
from ..priors.resolve import Priors, resolve_priors
from .options import Verbose


def apply_lcurve(
    evoked: mne.Evoked,
    fwd: mne.Forward,
    priors: Priors = "identity",
    *,
    noise_cov: mne.Covariance | None = None,
    loose: Loose = "auto",
    depth: float | None = 0.8,
    pick_ori: str = "auto",
    rank: Rank = None,
    cleaning: Cleaning = None,
    tmin: float | None = None,
    tmax: float | None = None,
    betas: ArrayLike | None = None,
    verbose: Verbose = None,
) -> tuple[PlainEstimate, LCurve]:
    """Compute the weighted minimum norm that Mattout et al. (2006) compare ReML with.

    Parameters
    ----------
    evoked : mne.Evoked
        The response.
    fwd : mne.Forward
        The forward model.
    priors : prior, name, label or list
        Distributed priors. The L-curve sets only one weight, so several components are added
        up, each with a largest variance of one.
    noise_cov : mne.Covariance, optional
        Whitens the data; its scale does not matter. By default the noise is white.
    loose, depth, pick_ori, rank, cleaning, tmin, tmax
        As in :func:`apply_inverse`.
    betas : array, shape (n_betas,), optional
        The regularisations to try; see :class:`LCurve`. By default the paper's thirty.
    verbose : bool, str or int, optional
        As in MNE.

    Returns
    -------
    stc : source estimate
        A plain MNE estimate in A·m, with no uncertainty.
    curve : LCurve
        The curve and its corner.
    """
    check_evoked(evoked)
    resolved = resolve_priors(priors)
    if any(isinstance(prior, Focal) for prior in resolved):
        raise ValueError('The L-curve needs distributed priors, such as "identity", not "focal".')
    grid = np.array(BETAS if betas is None else betas, float)
    if grid.ndim != 1 or not grid.size or not (np.isfinite(grid) & (grid > 0)).all():
        raise ValueError(f"betas must be a list of positive, finite numbers, got {betas!r}.")
    with log_level(verbose), one_thread():
        options = WorkspaceOptions(
            noise_cov=noise_cov,
            noise_priors=(),
            loose=loose,
            depth=depth,
            pick_ori=pick_ori,
            rank=rank,
            cleaning=cleaning,
            stationary=True,
        )
        workspace = Workspace(evoked.info, fwd, options)
        recording = workspace.read(evoked, tmin, tmax)
        mean, curve = minimum_norm(workspace, resolved, recording, grid)
        if len(grid) > 2 and (
            curve.curvatures.max() <= 0 or curve.beta in (grid.min(), grid.max())
        ):
            logger.warning(
                f"The L-curve has no corner among the betas, so beta={curve.beta:g} is arbitrary. "
                "Try other betas, or apply_inverse, which needs no corner."
            )
    start, step = float(recording.times[0]), 1 / evoked.info["sfreq"]
    return workspace.space.plain_estimate(mean, start, step), curve


def minimum_norm(
    workspace: Workspace,
    priors: Sequence[Prior],
    recording: Recording,
    betas: np.ndarray = BETAS,
) -> tuple[np.ndarray, LCurve]:
    """Return the currents (n_outputs, n_times) at the corner, in A·m, and the curve."""
    data, workspace = recording.epochs[0].data, workspace.without(recording.flaws)
    sources = workspace.model(priors, whitened_samples(recording.epochs)).sources.values()
    if not sources:
        raise ValueError("The priors allow no current anywhere within their support.")
    stack = ComponentStack([source.sensor for source in sources], len(data))
    solved, curve = solve_at_corner(stack.combine(np.ones(len(sources))), data, betas)
    return np.sum([source.cross() @ solved for source in sources], axis=0), curve
