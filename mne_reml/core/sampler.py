"""The compiled Markov chain over configurations of patches.

A configuration is an integer array (max_sources, 2) of candidates and energy levels, and
a count. The time courses are integrated out, so its likelihood is closed form: with A the
whitened fields scaled by their prior SD and R Rᵀ = I + AᵀA, the log Bayes factor against
no patch is ½‖R⁻¹AᵀY‖² − N ln|R|. One more patch adds only rows to R, so trying a
candidate costs the same however many locations there are.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

_STEPS_PER_REFINEMENT = 12
_MOVES_PER_SWEEP = 8


class Likelihood(NamedTuple):
    """The data, the candidates and room to work in."""

    data: np.ndarray  # (n_columns, m) float32, whitened
    n_samples: int  # that the columns stand for
    deviations: np.ndarray  # (n_levels,) prior SD of a patch's field at each level
    raw_fields: np.ndarray  # (n_candidates, d, m) float32
    whitener: np.ndarray  # (m, m) float32, applied from the right
    fields: np.ndarray  # whitened and normalised when first visited
    norms: np.ndarray  # (n_candidates,) what each was divided by; 0 before that
    active: np.ndarray  # (max_sources * d, m) float32, the rows of Aᵀ
    cholesky: np.ndarray  # R
    solved: np.ndarray  # R⁻¹AᵀY


class Moves(NamedTuple):
    """The prior over configurations, and what proposals are drawn from."""

    log_counts: np.ndarray  # (max_sources + 1,) prior of the number of patches
    priors: np.ndarray  # (1 + n_hints, n_candidates)
    concentration: np.ndarray  # Dirichlet prior of the shares of those rows
    n_extents: int
    neighbour_starts: np.ndarray
    neighbours: np.ndarray
    proposal: np.ndarray  # (n_locations,) where new patches are tried
    cumulative: np.ndarray  # its cumulative sum


@njit(cache=True, fastmath=True)
def whiten_candidate(model: Likelihood, candidate: int) -> None:
    """Fill in one candidate's whitened, normalised fields. A fit visits few of them."""
    fields = model.fields[candidate]
    np.dot(model.raw_fields[candidate], model.whitener, fields)
    norm = 1e-60
    for value in fields.ravel():
        norm += float(value) ** 2
    model.norms[candidate] = np.sqrt(norm)
    fields *= np.float32(1 / np.sqrt(norm))


@njit(cache=True, fastmath=True, inline="always")
def _dot(left: np.ndarray, i: int, right: np.ndarray, j: int) -> float:
    total = np.float32(0.0)
    for at in range(left.shape[1]):
        total += left[i, at] * right[j, at]
    return float(total)


@njit(cache=True, fastmath=True, error_model="numpy")
def place(model: Likelihood, slot: int, candidate: int, level: int) -> float:
    """Put a patch in a slot; return its log Bayes factor given the earlier slots."""
    if model.norms[candidate] == 0:
        whiten_candidate(model, candidate)
    fields, active, cholesky, solved = model.fields, model.active, model.cholesky, model.solved
    data, deviation = model.data, np.float32(model.deviations[level])
    explained, volume = 0.0, 1.0
    for axis in range(fields.shape[1]):
        row = slot * fields.shape[1] + axis
        for at in range(fields.shape[2]):
            active[row, at] = deviation * fields[candidate, axis, at]
        pivot = 1.0 + _dot(active, row, active, row)
        for column in range(row):
            value = _dot(active, row, active, column)
            for at in range(column):
                value -= cholesky[row, at] * cholesky[column, at]
            value *= cholesky[column, column]
            cholesky[row, column] = value
            pivot -= value * value
        pivot = max(pivot, 1.0)
        volume *= pivot
        inverse = cholesky[row, row] = 1 / np.sqrt(pivot)  # kept inverted, to multiply by
        for sample in range(len(data)):
            value = _dot(active, row, data, sample)
            for at in range(row):
                value -= cholesky[row, at] * solved[sample, at]
            solved[sample, row] = value * inverse
            explained += (value * inverse) ** 2
    return 0.5 * (explained - model.n_samples * np.log(volume))


@njit(cache=True)
def log_bayes_factor(model: Likelihood, patches: np.ndarray, count: int) -> float:
    """Score the first ``count`` patches against none, leaving them in their slots."""
    total = 0.0
    for slot in range(count):
        total += place(model, slot, patches[slot, 0], patches[slot, 1])
    return total


@njit(cache=True)
def scan(
    model: Likelihood, patches: np.ndarray, count: int, candidates: np.ndarray, level: int
) -> np.ndarray:
    """Return each candidate's log Bayes factor as one more patch."""
    log_bayes_factor(model, patches, count)
    scores = np.empty(len(candidates))
    for i, candidate in enumerate(candidates):
        scores[i] = place(model, count, candidate, level)
    return scores


@njit(cache=True, inline="always")
def _below(rng: np.random.Generator, bound: int) -> int:
    return int(rng.random() * bound)


@njit(cache=True, inline="always")
def _prior(priors: np.ndarray, shares: np.ndarray, candidate: int) -> float:
    total = 0.0
    for hint in range(len(shares)):
        total += shares[hint] * priors[hint, candidate]
    return total


@njit(cache=True, inline="always")
def _propose(moves: Moves, rng: np.random.Generator) -> int:
    location = min(np.searchsorted(moves.cumulative, rng.random()), len(moves.proposal) - 1)
    return location * moves.n_extents + _below(rng, moves.n_extents)


@njit(cache=True, error_model="numpy")
def _perturb(
    moves: Moves, shares: np.ndarray, candidate: int, level: int, rng: np.random.Generator
) -> tuple[int, int, float]:
    """Change one patch; the last value is the ratio of priors and of proposals."""
    location, extent = divmod(candidate, moves.n_extents)
    starts, kind, ratio = moves.neighbour_starts, rng.random(), 1.0
    degree = starts[location + 1] - starts[location]
    if kind < 0.1:
        new = _propose(moves, rng)
        ratio = moves.proposal[location] / moves.proposal[new // moves.n_extents]
    else:
        if kind < 0.75 and degree:
            location = moves.neighbours[starts[location] + _below(rng, degree)]
            ratio = degree / (starts[location + 1] - starts[location])
        if kind > 0.4:
            extent = _below(rng, moves.n_extents)
        new = location * moves.n_extents + extent
    if kind < 0.1 or kind > 0.65:
        level += _below(rng, 3) - 1
    ratio *= _prior(moves.priors, shares, new) / _prior(moves.priors, shares, candidate)
    return new, level, ratio


@njit(cache=True)
def _move_to_end(patches: np.ndarray, count: int, rng: np.random.Generator) -> None:
    chosen = _below(rng, count)
    for column in range(2):
        last = patches[count - 1, column]
        patches[count - 1, column] = patches[chosen, column]
        patches[chosen, column] = last


@njit(cache=True)
def _refine(
    model: Likelihood,
    moves: Moves,
    shares: np.ndarray,
    patches: np.ndarray,
    count: int,
    beta: float,
    rng: np.random.Generator,
) -> float:
    """Take several steps with one patch, so that the others are factorised once."""
    _move_to_end(patches, count, rng)
    last = count - 1
    others = log_bayes_factor(model, patches, last)
    current = place(model, last, patches[last, 0], patches[last, 1])
    for _ in range(_STEPS_PER_REFINEMENT):
        candidate, level, ratio = _perturb(moves, shares, patches[last, 0], patches[last, 1], rng)
        if ratio > 0 and 0 <= level < len(model.deviations):
            trial = place(model, last, candidate, level)
            if rng.random() < ratio * np.exp(beta * (trial - current)):
                patches[last, 0], patches[last, 1], current = candidate, level, trial
    return others + current


@njit(cache=True, error_model="numpy")
def _restructure(
    moves: Moves,
    shares: np.ndarray,
    patches: np.ndarray,
    count: int,
    n_levels: int,
    rng: np.random.Generator,
) -> tuple[int, float]:
    """Add or remove a patch, or neither, and move some of the others, in place.

    A birth that moves another patch is a split, a death that does is a merge, and with
    neither a pair shifts together. Returns the new count and the ratio of priors and proposals.
    """
    change, ratio = _below(rng, 3) - 1, 1.0
    new_count, staying = count + change, min(count, count + change)
    if not 0 <= new_count < len(moves.log_counts):
        return count, 0.0
    if change == 1:
        patches[count, 0], patches[count, 1] = _propose(moves, rng), _below(rng, n_levels)
    elif change == -1:
        _move_to_end(patches, count, rng)
    if change:
        candidate = patches[staying, 0]
        odds = _prior(moves.priors, shares, candidate) * moves.n_extents
        odds /= moves.proposal[candidate // moves.n_extents]
        ratio = odds**change * np.exp(moves.log_counts[new_count] - moves.log_counts[count])
    for moved in range(min(_below(rng, 2) if change else 2, staying)):
        _move_to_end(patches, staying - moved, rng)
        slot = staying - moved - 1
        candidate, level, odds = _perturb(moves, shares, patches[slot, 0], patches[slot, 1], rng)
        if odds == 0 or not 0 <= level < n_levels:
            return count, 0.0
        patches[slot, 0], patches[slot, 1] = candidate, level
        ratio *= odds
    return new_count, ratio


@njit(cache=True)
def _resample_shares(
    moves: Moves, shares: np.ndarray, patches: np.ndarray, count: int, rng: np.random.Generator
) -> None:
    """Credit each patch to a hint or to none, then draw how far each hint is trusted."""
    credits = moves.concentration.copy()
    for slot in range(count):
        remaining = rng.random() * _prior(moves.priors, shares, patches[slot, 0])
        for hint in range(len(shares)):
            remaining -= shares[hint] * moves.priors[hint, patches[slot, 0]]
            if remaining <= 0:
                credits[hint] += 1
                break
    for hint in range(len(shares)):
        shares[hint] = rng.standard_gamma(credits[hint]) + 1e-300
    shares /= shares.sum()


@njit(cache=True)
def run(
    model: Likelihood,
    moves: Moves,
    shares: np.ndarray,
    start: np.ndarray,
    betas: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Make one sweep at each power ``beta`` of the likelihood, from patches (count, 2).

    Returns, after each sweep, the patches (-1 in empty slots), their log Bayes factor and
    the shares of the hints, which are also updated in place.
    """
    count, n_slots = len(start), len(moves.log_counts) - 1
    patches, trial = np.zeros((n_slots, 2), np.int64), np.zeros((n_slots, 2), np.int64)
    for slot in range(count):
        patches[slot, 0], patches[slot, 1] = start[slot, 0], start[slot, 1]
    visited = np.full((len(betas), n_slots, 2), -1, np.int64)
    scores, trust = np.empty(len(betas)), np.empty((len(betas), len(shares)))
    current = log_bayes_factor(model, patches, count)
    for sweep, beta in enumerate(betas):
        for _ in range(_MOVES_PER_SWEEP):
            if rng.random() < 0.5:
                if count:
                    current = _refine(model, moves, shares, patches, count, beta, rng)
                continue
            for slot in range(count):
                trial[slot, 0], trial[slot, 1] = patches[slot, 0], patches[slot, 1]
            new_count, ratio = _restructure(moves, shares, trial, count, len(model.deviations), rng)
            if ratio > 0:
                score = log_bayes_factor(model, trial, new_count)
                if rng.random() < ratio * np.exp(beta * (score - current)):
                    patches, trial, count, current = trial, patches, new_count, score
        if len(shares) > 1:
            _resample_shares(moves, shares, patches, count, rng)
        for slot in range(count):
            visited[sweep, slot, 0], visited[sweep, slot, 1] = patches[slot, 0], patches[slot, 1]
        for hint in range(len(shares)):
            trust[sweep, hint] = shares[hint]
        scores[sweep] = current
    return visited, scores, trust
