"""The compiled Markov chain over configurations of patches.

A configuration is an integer array (max_sources, 2) of candidates and levels, and a count. A
level sets a patch's energy and how closely its current follows the normal. The time courses are
integrated out, so the likelihood is closed form: with A the whitened fields scaled by their prior
SD and R Rᵀ = I + AᵀA, the log Bayes factor against no patch is ½‖R⁻¹AᵀY‖² − N ln|R|. One more
patch adds only rows to R, so trying a candidate costs the same however many locations there are.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.compiled import compiled

_STEPS_PER_REFINEMENT = 12
_MOVES_PER_SWEEP = 8
_fast = compiled(fastmath=True, error_model="numpy")


class Likelihood(NamedTuple):
    """The data, the candidates and room to work in.

    A fit visits few candidates, so each is whitened when it is first tried.
    """

    data: np.ndarray  # (n_columns, m) float32, whitened
    n_samples: int  # that the columns stand for
    deviations: np.ndarray  # (n_energies,) prior SD of a patch's field
    tightenings: np.ndarray  # (n_candidates, n_tightenings) factors on that of its slack
    raw_fields: np.ndarray  # (n_candidates, d, m) float32
    whitener: np.ndarray  # (m, m) float32, upper triangular; or (0, 0) for none
    entries: np.ndarray  # (n_candidates + 1,) each one's row below, or 0; last, the rows in use
    fields: np.ndarray  # (n_candidates + 1, d, m) float32, whitened, of unit norm
    products: np.ndarray  # (n_candidates + 1, d, d + n_columns) with themselves and the data
    norms: np.ndarray  # (n_candidates + 1,) what the fields were divided by
    slots: np.ndarray  # (max_sources,) the row of the patch in each slot
    scales: np.ndarray  # (max_sources * d,) the prior SD of each of their fields
    cholesky: np.ndarray  # R
    solved: np.ndarray  # R⁻¹AᵀY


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
    proposal: np.ndarray  # (n_locations,) where new patches are tried
    cumulative: np.ndarray  # its cumulative sum


@_fast
def _dots(fields: np.ndarray, entry: int, vector: np.ndarray, start: int) -> tuple:
    """Multiply one or three fields by a vector, from ``start`` on. It is read only once."""
    x = y = z = np.float32(0.0)
    if fields.shape[1] == 1:
        for at in range(np.uint64(start), np.uint64(len(vector))):
            x += fields[entry, 0, at] * vector[at]
    else:
        for at in range(np.uint64(start), np.uint64(len(vector))):
            x += fields[entry, 0, at] * vector[at]
            y += fields[entry, 1, at] * vector[at]
            z += fields[entry, 2, at] * vector[at]
    return x, y, z


@_fast
def _enter(model: Likelihood, candidate: int) -> int:
    """Whiten and normalise a candidate's fields; return their row."""
    raw, fields, whitener = model.raw_fields, model.fields, model.whitener
    _, n_fields, n_modes = raw.shape
    model.entries[-1] += 1
    entry = model.entries[candidate] = model.entries[-1]
    norm, values = 1e-60, (np.float32(0.0), np.float32(0.0), np.float32(0.0))
    for mode in range(n_modes):
        if len(whitener):
            values = _dots(raw, candidate, whitener[mode], mode - mode % 32)
        for axis in range(n_fields):
            value = values[axis] if len(whitener) else raw[candidate, axis, mode]
            fields[entry, axis, mode] = value
            norm += float(value) ** 2
    norm = model.norms[entry] = np.sqrt(norm)
    for axis in range(n_fields):
        for mode in range(n_modes):
            fields[entry, axis, mode] *= np.float32(1 / norm)
    for column in range(model.products.shape[2]):
        vector = fields[entry, column] if column < n_fields else model.data[column - n_fields]
        values = _dots(fields, entry, vector, 0)
        for axis in range(n_fields):
            model.products[entry, axis, column] = values[axis]
    return entry


@_fast
def place(model: Likelihood, slot: int, candidate: int, level: int) -> float:
    """Put a patch in a slot; return its log Bayes factor given the earlier slots."""
    entry = model.entries[candidate] or _enter(model, candidate)
    fields, products, slots = model.fields, model.products, model.slots
    cholesky, solved, n_fields = model.cholesky, model.solved, fields.shape[1]
    slots[slot], scales, first = entry, model.scales, slot * n_fields
    energy, tightness = divmod(level, model.tightenings.shape[1])
    scales[first] = model.deviations[energy]
    for axis in range(1, n_fields):
        scales[first + axis] = scales[first] * model.tightenings[candidate, tightness]
    for other in range(slot):
        for j in range(n_fields):
            values, column = _dots(fields, entry, fields[slots[other], j], 0), other * n_fields + j
            for axis in range(n_fields):
                cholesky[first + axis, column] = (
                    scales[first + axis] * scales[column] * values[axis]
                )
    explained, volume = 0.0, 1.0
    for axis in range(n_fields):
        row, deviation = first + axis, scales[first + axis]
        for j in range(axis):
            cholesky[row, first + j] = deviation * scales[first + j] * products[entry, axis, j]
        pivot = 1.0 + deviation**2 * products[entry, axis, axis]
        for column in range(np.uint64(row)):
            value = cholesky[row, column]
            for at in range(column):
                value -= cholesky[row, at] * cholesky[column, at]
            value *= cholesky[column, column]
            cholesky[row, column] = value
            pivot -= value * value
        pivot = max(pivot, 1.0)
        volume *= pivot
        inverse = cholesky[row, row] = 1 / np.sqrt(pivot)  # kept inverted, to multiply by
        for sample in range(len(solved)):
            value = deviation * products[entry, axis, n_fields + sample]
            for at in range(np.uint64(row)):
                value -= cholesky[row, at] * solved[sample, at]
            solved[sample, row] = value * inverse
            explained += (value * inverse) ** 2
    return 0.5 * (explained - model.n_samples * np.log(volume))


@_fast
def log_bayes_factor(model: Likelihood, patches: np.ndarray, count: int) -> float:
    """Score the first ``count`` patches against none, leaving them in their slots."""
    total = 0.0
    for slot in range(count):
        total += place(model, slot, patches[slot, 0], patches[slot, 1])
    return total


@compiled()
def scan(
    model: Likelihood, patches: np.ndarray, count: int, candidates: np.ndarray, level: int
) -> np.ndarray:
    """Return each candidate's log Bayes factor as one more patch."""
    log_bayes_factor(model, patches, count)
    scores = np.empty(len(candidates))
    for i, candidate in enumerate(candidates):
        scores[i] = place(model, count, candidate, level)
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
def _propose(moves: Moves, rng: np.random.Generator) -> int:
    target, location, above = rng.random(), 0, len(moves.proposal) - 1
    while location < above:
        middle = (location + above) // 2
        location, above = (
            (middle + 1, above) if moves.cumulative[middle] < target else (location, middle)
        )
    return location * moves.n_extents + _below(rng, moves.n_extents)


@_fast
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
        patches[count, 0], patches[count, 1] = _propose(moves, rng), _below(rng, moves.n_levels)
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
