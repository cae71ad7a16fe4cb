"""The compiled Markov chain over configurations of patches.

A configuration is an integer array (max_sources, 2) of candidates and levels, and a count. A
level sets a patch's energy and how closely its current follows the normal. The time courses are
integrated out, so the likelihood is closed form. In one temporal mode, let P be the precision of
all but the patches, A the fields scaled by their prior SD, and R Rᵀ = I + AᵀPA. The log Bayes
factor against no patch is then ½‖R⁻¹AᵀPY‖² − N ln|R|, and the modes add up. One more patch adds
only rows to R, so trying a candidate costs the same however many locations there are.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.compiled import compiled

_STEPS_PER_REFINEMENT = 12
_MOVES_PER_SWEEP = 4
_JUMPS = 0.5  # the share of a patch's steps that go anywhere, and not to a neighbour
_fast = compiled(fastmath=True, error_model="numpy")
_inlined = compiled(fastmath=True, error_model="numpy", inline="always")


class Likelihood(NamedTuple):
    """The data, the candidates and room to work in.

    A fit visits few candidates, so each is whitened when it is first tried.
    """

    data: np.ndarray  # (M, n_columns, m) float32, times the precisions
    precisions: np.ndarray  # (M, m) float32, of all but the patches in each temporal mode
    shares: np.ndarray  # (M,) of a patch's energy
    n_samples: int  # that the columns stand for
    deviations: np.ndarray  # (n_energies,) prior SD of a patch's field
    tightenings: np.ndarray  # (n_candidates, n_tightenings) factors on that of its slack
    raw_fields: np.ndarray  # (n_candidates, d, m) float32
    whitener: np.ndarray  # (m, m) float32
    entries: np.ndarray  # (n_candidates + 1,) each one's row below, or 0; last, the rows in use
    fields: np.ndarray  # (n_candidates + 1, d, m) float32, whitened, of unit norm
    products: np.ndarray  # (n_candidates + 1, M, d, d + n_columns) with themselves and the data
    norms: np.ndarray  # (n_candidates + 1,) what the fields were divided by
    slots: np.ndarray  # (2, max_sources) the row of the patch in each slot; that in `weighted`
    weighted: np.ndarray  # (max_sources + 1, M * d, m) float32, its fields times the precisions
    scales: np.ndarray  # (max_sources * d,) the prior SD of each of their fields
    cholesky: np.ndarray  # R in each mode
    solved: np.ndarray  # R⁻¹AᵀPY in each mode


class Moves(NamedTuple):
    """The prior over configurations, and what proposals are drawn from."""

    log_counts: np.ndarray  # (max_sources + 1,) prior of the number of patches
    priors: np.ndarray  # (1 + n_hints, n_candidates)
    concentration: np.ndarray  # Dirichlet prior of the shares of those rows
    n_extents: int
    n_levels: int
    n_tightenings: int  # level = energy * n_tightenings + tightness
    neighbour_starts: np.ndarray
    neighbours: np.ndarray
    # The cumulative probabilities, from zero, with which candidates and levels are tried anew.
    candidates: np.ndarray
    levels: np.ndarray


@_inlined
def _dots(fields: np.ndarray, entry: int, vectors: np.ndarray, i: int, j: int) -> tuple:
    """Multiply one or three fields by ``vectors[i, j]``, which is read only once."""
    x = y = z = np.float32(0.0)
    if fields.shape[1] == 1:
        for at in range(np.uint64(fields.shape[2])):
            x += fields[entry, 0, at] * vectors[i, j, at]
    else:
        for at in range(np.uint64(fields.shape[2])):
            x += fields[entry, 0, at] * vectors[i, j, at]
            y += fields[entry, 1, at] * vectors[i, j, at]
            z += fields[entry, 2, at] * vectors[i, j, at]
    return x, y, z


@_fast
def _weigh(
    fields: np.ndarray, entry: int, precisions: np.ndarray, weighted: np.ndarray, slot: int
) -> None:
    _, n_fields, size = fields.shape
    for mode in range(len(precisions)):
        for axis in range(n_fields):
            row = mode * n_fields + axis
            for at in range(np.uint64(size)):
                weighted[slot, row, at] = fields[entry, axis, at] * precisions[mode, at]


@_fast
def _enter(model: Likelihood, candidate: int) -> int:
    """Whiten and normalise a candidate's fields; return their row."""
    raw, fields, products, data = model.raw_fields, model.fields, model.products, model.data
    whitener, weighted = model.whitener[None], model.weighted
    _, n_fields, size = raw.shape
    model.entries[-1] += 1
    entry = model.entries[candidate] = model.entries[-1]
    norm, spare = 1e-60, len(weighted) - 1
    for at in range(size):
        values = _dots(raw, candidate, whitener, 0, at)
        for axis in range(n_fields):
            fields[entry, axis, at] = values[axis]
            norm += float(values[axis]) ** 2
    norm = model.norms[entry] = np.sqrt(norm)
    for axis in range(n_fields):
        for at in range(np.uint64(size)):
            fields[entry, axis, at] *= np.float32(1 / norm)
    _weigh(fields, entry, model.precisions, weighted, spare)
    for mode in range(len(data)):
        for column in range(products.shape[3]):
            if column < n_fields:
                values = _dots(fields, entry, weighted, spare, mode * n_fields + column)
            else:
                values = _dots(fields, entry, data, mode, column - n_fields)
            for axis in range(n_fields):
                products[entry, mode, axis, column] = values[axis]
    return entry


@_fast
def place(model: Likelihood, slot: int, candidate: int, level: int) -> float:
    """Put a patch in a slot; return its log Bayes factor given the earlier slots."""
    entry = model.entries[candidate] or _enter(model, candidate)
    fields, products, slots, weighted = model.fields, model.products, model.slots, model.weighted
    cholesky, solved, n_fields = model.cholesky, model.solved, fields.shape[1]
    slots[0, slot], scales, first = entry, model.scales, slot * n_fields
    energy, tightness = level // model.tightenings.shape[1], level % model.tightenings.shape[1]
    scales[first] = model.deviations[energy]
    for axis in range(1, n_fields):
        scales[first + axis] = scales[first] * model.tightenings[candidate, tightness]
    for other in range(slot):
        if slots[1, other] != slots[0, other]:
            slots[1, other] = slots[0, other]
            _weigh(fields, slots[0, other], model.precisions, weighted, other)
    explained, volume, log_volume = 0.0, 1.0, 0.0
    for mode in range(len(cholesky)):
        share = model.shares[mode]
        for other in range(slot):
            for j in range(n_fields):
                values = _dots(fields, entry, weighted, other, mode * n_fields + j)
                column = other * n_fields + j
                for axis in range(n_fields):
                    scale = share * scales[first + axis] * scales[column]
                    cholesky[mode, first + axis, column] = scale * values[axis]
        for axis in range(n_fields):
            row, deviation = first + axis, scales[first + axis]
            for j in range(axis):
                scale = share * deviation * scales[first + j]
                cholesky[mode, row, first + j] = scale * products[entry, mode, axis, j]
            pivot = 1.0 + share * deviation**2 * products[entry, mode, axis, axis]
            for column in range(np.uint64(row)):
                value = cholesky[mode, row, column]
                for at in range(column):
                    value -= cholesky[mode, row, at] * cholesky[mode, column, at]
                value *= cholesky[mode, column, column]
                cholesky[mode, row, column] = value
                pivot -= value * value
            pivot = max(pivot, 1.0)
            volume *= pivot
            inverse = cholesky[mode, row, row] = 1 / np.sqrt(pivot)  # inverted, to multiply by
            for sample in range(solved.shape[1]):
                value = deviation * products[entry, mode, axis, n_fields + sample]
                for at in range(np.uint64(row)):
                    value -= cholesky[mode, row, at] * solved[mode, sample, at]
                solved[mode, sample, row] = value * inverse
                explained += share * (value * inverse) ** 2
        if volume > 1e200:
            volume, log_volume = 1.0, log_volume + np.log(volume)
    return 0.5 * (explained - model.n_samples * (log_volume + np.log(volume)))


@_fast
def log_bayes_factor(model: Likelihood, patches: np.ndarray, count: int) -> float:
    """Score the first ``count`` patches against none, leaving them in their slots."""
    total = 0.0
    for slot in range(count):
        total += place(model, slot, patches[slot, 0], patches[slot, 1])
    return total


@_fast
def scan(model: Likelihood, patches: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """Return the log Bayes factor of each patch in ``tried`` (n, 2), beside patches (k, 2)."""
    log_bayes_factor(model, patches, len(patches))
    scores = np.empty(len(tried))
    for i in range(len(tried)):
        scores[i] = place(model, len(patches), tried[i, 0], tried[i, 1])
    return scores


@_fast
def _below(rng: np.random.Generator, bound: int) -> int:
    return int(rng.random() * bound)


@_fast
def _prior(priors: np.ndarray, shares: np.ndarray, candidate: int) -> float:
    total = 0.0
    for hint in range(len(shares)):
        total += shares[hint] * priors[hint, candidate]
    return total


@_fast
def _propose(cumulative: np.ndarray, rng: np.random.Generator) -> int:
    target, low, high = rng.random() * cumulative[-1], 0, len(cumulative) - 2
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if cumulative[middle + 1] < target else (low, middle)
    return low


@_inlined
def _chance(cumulative: np.ndarray, at: int) -> float:
    return cumulative[at + 1] - cumulative[at]


@_fast
def _perturb(
    moves: Moves, shares: np.ndarray, candidate: int, level: int, rng: np.random.Generator
) -> tuple[int, int, float]:
    """Change one patch; the last value is the ratio of priors and of proposals."""
    location, extent = candidate // moves.n_extents, candidate % moves.n_extents
    starts, kind, ratio = moves.neighbour_starts, rng.random(), 1.0
    degree = starts[location + 1] - starts[location]
    if kind < _JUMPS:
        new = _propose(moves.candidates, rng)
        ratio = _chance(moves.candidates, candidate) / _chance(moves.candidates, new)
    else:
        if kind < 0.85 and degree:
            location = moves.neighbours[starts[location] + _below(rng, degree)]
            ratio = degree / (starts[location + 1] - starts[location])
        if kind > 0.65:
            extent = _below(rng, moves.n_extents)
        new = location * moves.n_extents + extent
    if kind < _JUMPS / 2:
        before, level = level, _propose(moves.levels, rng)
        ratio *= _chance(moves.levels, before) / _chance(moves.levels, level)
    elif kind > 0.8:
        level += _below(rng, 2 * moves.n_tightenings + 1) - moves.n_tightenings
    if not 0 <= level < moves.n_levels:
        return candidate, level, 0.0
    ratio *= _prior(moves.priors, shares, new) / _prior(moves.priors, shares, candidate)
    return new, level, ratio


@_fast
def _move_to_end(patches: np.ndarray, count: int, rng: np.random.Generator) -> None:
    chosen = _below(rng, count)
    for column in range(2):
        last = patches[count - 1, column]
        patches[count - 1, column] = patches[chosen, column]
        patches[chosen, column] = last


@_fast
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
        if ratio > 0:
            trial = place(model, last, candidate, level)
            if rng.random() < ratio * np.exp(beta * (trial - current)):
                patches[last, 0], patches[last, 1], current = candidate, level, trial
    return others + current


@_fast
def _restructure(
    moves: Moves, shares: np.ndarray, patches: np.ndarray, count: int, rng: np.random.Generator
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
        patches[count, 0] = _propose(moves.candidates, rng)
        patches[count, 1] = _propose(moves.levels, rng)
    elif change == -1:
        _move_to_end(patches, count, rng)
    if change:
        candidate = patches[staying, 0]
        odds = _prior(moves.priors, shares, candidate) / _chance(moves.candidates, candidate)
        odds /= moves.n_levels * _chance(moves.levels, patches[staying, 1])
        ratio = odds**change * np.exp(moves.log_counts[new_count] - moves.log_counts[count])
    for moved in range(min(_below(rng, 2) if change else 2, staying)):
        _move_to_end(patches, staying - moved, rng)
        slot = staying - moved - 1
        candidate, level, odds = _perturb(moves, shares, patches[slot, 0], patches[slot, 1], rng)
        if odds == 0:
            return count, 0.0
        patches[slot, 0], patches[slot, 1] = candidate, level
        ratio *= odds
    return new_count, ratio


@compiled()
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


@compiled()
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
            new_count, ratio = _restructure(moves, shares, trial, count, rng)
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
