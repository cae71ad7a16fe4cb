"""Scores of a source estimate, and of its intervals, against a known truth.

All take plain arrays, with positions in metres. Where a map of activity is wanted, the array's
first axis runs over locations, and the norm is taken over any others (orientations, times).
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = [
    "average_absolute_deviation",
    "coverage_curve",
    "earth_movers_distance",
    "interval_score",
    "localization_error",
    "roc_auc",
]


def localization_error(
    estimate: ArrayLike,
    positions: ArrayLike,
    true_positions: ArrayLike,
    *,
    min_separation: float = 0.02,
) -> NDArray[np.float64]:
    """Measure the distance from each true source to the peak that is matched to it.

    The strongest peaks, as many as there are sources, are paired with the sources so that the
    total distance is least. A strong false peak therefore displaces a weak true one.

    Parameters
    ----------
    estimate : array-like, shape (n_locations, ...)
        The estimated activity.
    positions : array-like, shape (n_locations, 3)
        The estimate's locations (m).
    true_positions : array-like, shape (n_sources, 3) or (3,)
        The centres of the true sources (m), in the same coordinate frame.
    min_separation : float
        A peak is a location with nothing stronger within this distance (m). It should exceed the
        spacing of the locations.

    Returns
    -------
    errors : ndarray, shape (n_sources,)
        The distances (m), in the order of ``true_positions``. If there are too few peaks, a source
        left over gets its distance to the nearest one. An estimate of all zeros scores infinity.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    strength = _strength(estimate, "estimate")
    points = _positions(positions, "positions", len(strength))
    centers = _positions(np.atleast_2d(true_positions), "true_positions")
    if not min_separation >= 0:
        raise ValueError(f"min_separation must not be negative, got {min_separation}.")

    peaks = _strongest_peaks(strength, points, len(centers), min_separation)
    if not peaks:
        return np.full(len(centers), np.inf)
    distances = cdist(centers, points[peaks])
    errors = distances.min(axis=1)
    sources, matches = linear_sum_assignment(distances)
    errors[sources] = distances[sources, matches]
    return errors


def roc_auc(estimate: ArrayLike, truth: ArrayLike) -> float:
    """Compute the area under the ROC curve for telling active locations from silent ones.

    Parameters
    ----------
    estimate : array-like, shape (n_locations, ...)
        The estimated activity.
    truth : array-like, shape (n_locations, ...)
        The true activity, or a mask. A location is active unless it is exactly zero.

    Returns
    -------
    auc : float
        The chance that an active location has a stronger estimate than a silent one, with ties
        counted as half: 1 is perfect and 0.5 is chance.
    """
    strength = _strength(estimate, "estimate")
    active = _strength(truth, "truth") > 0
    if len(active) != len(strength):
        raise ValueError(f"estimate has {len(strength)} locations, but truth has {len(active)}.")
    if active.all() or not active.any():
        raise ValueError(
            "truth must have both active and silent locations, "
            f"but {active.sum()} of {len(active)} are active."
        )
    silent = np.sort(strength[~active])
    weaker = [np.searchsorted(silent, strength[active], side) for side in ("left", "right")]
    return float(np.mean(weaker) / len(silent))


def earth_movers_distance(
    estimate: ArrayLike,
    truth: ArrayLike,
    positions: ArrayLike,
    true_positions: ArrayLike | None = None,
) -> float:
    """Measure how far the estimated activity must be moved, on average, to match the truth.

    Both maps are scaled to a total of one, so their units do not matter. This needs the ``emd``
    extra, and memory for a distance between each pair of non-zero locations.

    Parameters
    ----------
    estimate : array-like, shape (n_locations, ...)
        The estimated activity.
    truth : array-like, shape (n_true_locations, ...)
        The true activity.
    positions : array-like, shape (n_locations, 3)
        The estimate's locations (m).
    true_positions : array-like, shape (n_true_locations, 3) | None
        The truth's locations (m), if they differ from the estimate's.

    Returns
    -------
    distance : float
        The cost of the best transport plan (m), along straight lines.
    """
    try:
        import ot
    except ImportError as error:
        raise ImportError(
            "earth_movers_distance needs POT. Install it with: pip install 'mne-reml[emd]'"
        ) from error
    from scipy.spatial.distance import cdist

    mass, points = _unit_mass(estimate, positions, "estimate")
    true_mass, true_points = _unit_mass(
        truth, positions if true_positions is None else true_positions, "truth"
    )
    # POT's default limit on iterations stops short of the optimum on whole-brain maps.
    return float(ot.emd2(mass, true_mass, cdist(points, true_points), numItermax=100_000_000))


def coverage_curve(
    truth: ArrayLike, lower: ArrayLike, upper: ArrayLike, *, where: ArrayLike | None = None
) -> NDArray[np.float64]:
    """Compute the share of true values that the intervals hold, at each nominal level.

    Parameters
    ----------
    truth : array-like, any shape
        The true values.
    lower, upper : array-like, shape (n_levels, ...)
        The bounds: for each level, an array shaped like ``truth``. Bounds count as inside.
    where : array-like of bool | None
        The values to score, shaped like ``truth`` or like its leading axes. With focal sources
        nearly all locations are silent, and coverage pooled over them says little about the peaks.

    Returns
    -------
    coverage : ndarray, shape (n_levels,)
        The shares, from 0 to 1.
    """
    values = _finite(truth, "truth")
    low, high = _bounds(lower, upper)
    if low.ndim == 0 or low.shape[1:] != values.shape:
        raise ValueError(
            f"lower and upper must hold one array of truth's shape {values.shape} for each level, "
            f"got shape {low.shape}."
        )
    covered = (low <= values) & (values <= high)
    if where is not None:
        mask = np.asarray(where)
        if mask.dtype != bool or mask.shape != values.shape[: mask.ndim] or not mask.any():
            raise ValueError(
                f"where must be a boolean mask that selects some of truth, of shape {values.shape};"
                f" got {mask.dtype} of shape {mask.shape} with {np.count_nonzero(mask)} selected."
            )
        covered = covered[:, mask]
    return covered.reshape(len(covered), -1).mean(axis=1)


def average_absolute_deviation(levels: ArrayLike, coverage: ArrayLike) -> float:
    """Measure how far a coverage curve is from the diagonal.

    Parameters
    ----------
    levels : array-like, shape (n_levels,)
        The nominal levels, from 0 to 1.
    coverage : array-like, shape (n_levels,)
        The coverage achieved at each, as from :func:`coverage_curve`.

    Returns
    -------
    deviation : float
        The mean absolute difference; 0 for calibrated intervals.
    """
    nominal, achieved = _finite(levels, "levels"), _finite(coverage, "coverage")
    if nominal.shape != achieved.shape:
        raise ValueError(f"levels has shape {nominal.shape}, but coverage has {achieved.shape}.")
    for name, shares in (("levels", nominal), ("coverage", achieved)):
        if shares.min() < 0 or shares.max() > 1:
            raise ValueError(f"{name} must be from 0 to 1, got {shares.min()} to {shares.max()}.")
    return float(np.abs(achieved - nominal).mean())


def interval_score(truth: ArrayLike, lower: ArrayLike, upper: ArrayLike, level: float) -> float:
    """Score central intervals for width and misses together; lower is better.

    An interval costs its width, plus ``2 / (1 - level)`` times the distance by which it misses.
    The true quantiles have the least expected cost, so width alone cannot win.

    Parameters
    ----------
    truth : array-like, any shape
        The true values.
    lower, upper : array-like
        The bounds, shaped like ``truth``.
    level : float
        The intervals' nominal level, between 0 and 1.

    Returns
    -------
    score : float
        The mean cost, in the units of ``truth``.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level}.")
    values = _finite(truth, "truth")
    low, high = _bounds(lower, upper)
    if low.shape != values.shape:
        raise ValueError(f"truth has shape {values.shape}, but the bounds have {low.shape}.")
    miss = np.maximum(low - values, 0) + np.maximum(values - high, 0)
    return float(np.mean(high - low + 2 / (1 - level) * miss))


def _strongest_peaks(
    strength: NDArray[np.float64], points: NDArray[np.float64], count: int, separation: float
) -> list[int]:
    """Find up to ``count`` local maxima, strongest first."""
    from scipy.spatial import KDTree

    tree = KDTree(points)
    peaks: list[int] = []
    # Going down in strength, a location is a peak unless a neighbour came before it.
    seen = np.zeros(len(strength), dtype=bool)
    for index in np.argsort(-strength, kind="stable"):
        if len(peaks) == count or strength[index] == 0:
            break
        if not seen[tree.query_ball_point(points[index], separation)].any():
            peaks.append(int(index))
        seen[index] = True
    return peaks


def _unit_mass(
    activity: ArrayLike, positions: ArrayLike, name: str
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the share of the activity at each non-zero location, and those locations."""
    strength = _strength(activity, name)
    points = _positions(positions, f"The positions of {name}", len(strength))
    occupied = strength > 0
    if not occupied.any():
        raise ValueError(f"{name} is zero everywhere, so it has no mass to move.")
    return strength[occupied] / strength.sum(), points[occupied]


def _finite(values: ArrayLike, name: str) -> NDArray[np.float64]:
    array = np.asarray(values, dtype=float)
    if array.size == 0 or not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite and not empty.")
    return array


def _strength(activity: ArrayLike, name: str) -> NDArray[np.float64]:
    array = np.atleast_1d(_finite(activity, name))
    return np.linalg.norm(array.reshape(len(array), -1), axis=1)


def _positions(positions: ArrayLike, name: str, count: int | None = None) -> NDArray[np.float64]:
    points = _finite(positions, name)
    if points.shape[1:] != (3,) or count not in (None, len(points)):
        raise ValueError(f"{name} must have shape ({count or 'n'}, 3), got {points.shape}.")
    return points


def _bounds(lower: ArrayLike, upper: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Check interval bounds, which may be infinite, as they are at level 1."""
    low, high = np.asarray(lower, dtype=float), np.asarray(upper, dtype=float)
    if low.shape != high.shape:
        raise ValueError(f"lower has shape {low.shape}, but upper has {high.shape}.")
    if not (low <= high).all():
        raise ValueError("lower must not exceed upper, and neither may be NaN.")
    return low, high
