"""Inference under the focal prior: steps of a search, several chains, and the evidence."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from ..reml.leadfield import LeadField
from . import sampler
from .dictionary import Dictionary

# A patch's expected energy, in noise units, is at least five standard deviations: anything
# fainter could be neither found nor ruled out. It is also within this range of the response's.
LEAST_ENERGY, _ENERGY_RANGE = 25.0, 32.0
_N_ENERGIES = 8  # which double from one to the next
_N_LEADS, _N_CLOSE = 6, 40  # of a scan's best places: to start a patch from, and to propose
_ODDS_OF_ONE_MORE = 0.5
_LEEWAY = 5.0  # nats; about 150 places, extents and levels fit a patch equally well
_QUICK_DRAWS = 384
_STUCK = 10.0  # nats below the best chain


@dataclass(frozen=True)
class FocalSettings:
    """The options of :class:`mne_reml.priors.Focal` that the sampler reads."""

    max_sources: int = 10
    n_chains: int = 4
    n_draws: int = 1024


@dataclass(frozen=True)
class Draws:
    """Configurations drawn from the posterior, chain after chain.

    Attributes
    ----------
    members : ndarray of int, shape (n_draws, k)
        The patches of each draw, as indices into ``candidates``; -1 in empty slots.
    deviations : ndarray, shape (n_draws, k * d)
        The prior SD of each of their currents over all temporal modes, in A·m; zero in empty slots.
    candidates : ndarray of int, shape (n_unique,)
        The candidates that occur.
    trust : ndarray, shape (n_hints,)
        The posterior mean share of each hint in the prior over places.
    restarted : ndarray of bool, shape (n_chains,)
        The chains that were stuck after burn-in, and went on from the best one.
    """

    members: np.ndarray
    deviations: np.ndarray
    candidates: np.ndarray
    trust: np.ndarray
    restarted: np.ndarray


class FocalProblem:
    """Patches in data of shape (M, n_columns, m): a few temporal modes, whitened by the noise.

    ``whitener`` (m, m) maps the dictionary's fields to that space. ``variances`` (M,) are the
    response's energy in each mode. Everything else is independent, with ``precisions`` (M, m).
    ``n_samples`` is how many samples the columns stand for, if they were compressed.
    """

    def __init__(
        self,
        dictionary: Dictionary,
        settings: FocalSettings,
        whitener: np.ndarray,
        data: np.ndarray,
        variances: np.ndarray,
        precisions: np.ndarray,
        n_samples: int | None = None,
    ) -> None:
        self.dictionary, self.settings, self.whitener = dictionary, settings, whitener
        n_modes, n_columns, size = data.shape
        n_samples = n_samples or n_columns
        n_candidates, n_fields, _ = dictionary.fields.shape
        n_slots = settings.max_sources + 1  # the last shows whether more are wanted
        self._unit = float(np.abs(whitener).max())  # keeps the matrix in float32's range
        self.total = float(variances.sum())
        least = max(LEAST_ENERGY / n_samples, self.total / _ENERGY_RANGE)
        self._energies = least * 2.0 ** np.arange(_N_ENERGIES)
        # Pages that no candidate reaches are never touched, and cost nothing.
        self.likelihood = sampler.Likelihood(
            np.ascontiguousarray(data * precisions[:, None], np.float32),
            np.ascontiguousarray(precisions, np.float32),
            variances / self.total,
            n_samples,
            np.sqrt(self._energies),
            dictionary.tightenings,
            dictionary.fields,
            np.ascontiguousarray(whitener / self._unit, np.float32),
            np.zeros(n_candidates + 1, np.int32),
            np.empty((n_candidates + 1, n_fields, size), np.float32),
            np.empty((n_candidates + 1, n_modes, n_fields, n_fields + n_columns), np.float32),
            np.empty(n_candidates + 1),
            np.zeros((2, n_slots), np.int64),
            np.zeros((n_slots + 1, n_modes * n_fields, size), np.float32),
            np.zeros(n_slots * n_fields),
            np.zeros((n_modes, n_slots * n_fields, n_slots * n_fields)),
            np.zeros((n_modes, n_columns, n_slots * n_fields)),
        )
        self._n_tightenings = dictionary.tightenings.shape[1]
        self._n_levels = _N_ENERGIES * self._n_tightenings
        log_counts = np.log(_ODDS_OF_ONE_MORE) * np.arange(settings.max_sources + 1)
        self.log_counts = log_counts - np.logaddexp.reduce(log_counts)
        # All hints together weigh as much as no hint.
        n_hints = len(dictionary.priors) - 1
        self._concentration = np.r_[1.0, np.full(n_hints, 1 / max(n_hints, 1))]
        self._shares = self._concentration / self._concentration.sum()
        self._prior = self._shares @ dictionary.priors
        self._location_prior = self._prior.reshape(-1, len(dictionary.extents)).sum(axis=1)
        self._cell_prior = np.bincount(
            dictionary.nearest_searched, self._location_prior, len(dictionary.searched)
        )

    def best_addition(self, patches: np.ndarray) -> tuple[np.ndarray, float]:
        """Return patches (k + 1, 2) with the best further one, and the log odds of any further."""
        log_odds, level = self._scan(patches)
        # The scan is coarse and knows one extent, so several of its best are looked at closely.
        leads = self.dictionary.searched[np.argsort(-log_odds)[:_N_LEADS]]
        tried = _pairs(np.concatenate([self._near(lead) for lead in leads]), level)
        grown = np.vstack([patches, tried[self._scores(patches, tried).argmax()]])
        return grown, float(np.logaddexp.reduce(log_odds) + np.log(_ODDS_OF_ONE_MORE))

    def settle(self, patches: np.ndarray) -> np.ndarray:
        """Move patches (k, 2) uphill, one after another, until none gains."""
        patches, levels = patches.copy(), np.arange(self._n_levels)
        waiting = len(patches)
        for _ in range(20 * len(patches)):
            if not waiting:
                break
            (candidate, level), others = patches[-1], patches[:-1]
            tried = np.vstack([_pairs(candidate, levels), _pairs(self._near(candidate), level)])
            scores = self._scores(others, tried)
            if scores.max() > scores[level] + 0.1:
                patches[-1], waiting = tried[scores.argmax()], len(patches)
            else:
                patches, waiting = np.roll(patches, 1, axis=0), waiting - 1
        return patches

    def log_bayes_factor(self, patches: np.ndarray) -> float:
        """Return the log-likelihood of patches (k, 2) over that of none."""
        return sampler.log_bayes_factor(self.likelihood, patches, len(patches))

    def log_support(self, patches: np.ndarray) -> float:
        """Approximate the log odds against no patch from one good configuration (k, 2)."""
        score = self.log_bayes_factor(patches)
        peak = self._log_posterior(patches[None], np.array([score]))[0] - self.log_counts[0]
        return float(peak + math.lgamma(len(patches) + 1) + _LEEWAY * len(patches))

    def factors(self, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the patches' fields (k, d, m) at unit energy, and their energies (k,)."""
        model = self.likelihood
        self.log_bayes_factor(patches)  # which whitens them
        energies = self._energies[patches[:, 1] // self._n_tightenings]
        scales = self._deviations(patches) / np.sqrt(energies)[:, None]
        return scales[:, :, None] * model.fields[model.entries[patches[:, 0]]], energies

    def displacements(self, patches: np.ndarray, lead: LeadField) -> np.ndarray:
        """Return a factor (k, m) of how the patches' fields change when each moves by a metre."""
        model = self.likelihood
        self.log_bayes_factor(patches)  # which whitens them
        norms = model.norms[model.entries[patches[:, 0]]] * self._unit
        scales = self._deviations(patches) / norms[:, None]
        each = zip(patches[:, 0], scales, strict=True)
        return (
            np.vstack([self.dictionary.displacements(*pair, lead) for pair in each])
            @ self.whitener.T
        )

    def at_energies(self, patches: np.ndarray, energies: np.ndarray) -> np.ndarray:
        """Give patches (k, 2) the levels nearest to some energies (k,)."""
        steps = np.round(np.log2(np.maximum(energies / self._energies[0], 1)))
        levels = np.minimum(steps, _N_ENERGIES - 1).astype(int) * self._n_tightenings
        return np.c_[patches[:, 0], levels + patches[:, 1] % self._n_tightenings]

    def sample(
        self, found: np.ndarray, rng: np.random.Generator, quick: bool = False, effort: int = 1
    ) -> Draws:
        """Run one chain from the patches of a search, and anneal the others from nothing.

        A ``quick`` run is for one of many simulations, whose Monte Carlo errors average out.
        With more ``effort`` the chains go that many times as far between draws.
        """
        proposal, settings = self._informed(found), self.settings
        if quick:
            settings = replace(settings, n_chains=1, n_draws=min(settings.n_draws, _QUICK_DRAWS))
        moves = self._moves(proposal)
        per_chain = -(-settings.n_draws // settings.n_chains)
        thinning = effort * (1 + len(found) // 2)  # a sweep refines two of the patches
        n_burn = 48 * thinning
        cooling = np.r_[np.geomspace(self._hottest(found, 30.0), 1, 2 * n_burn), np.ones(n_burn)]
        ends, scores, seen, streams = [], [], [], rng.spawn(settings.n_chains)
        for chain, stream in enumerate(streams):
            start, betas = (found[:0], cooling) if chain else (found, np.ones(n_burn))
            visited, score, _ = self._run(moves, start, betas, stream)
            seen.append(_occupied(np.vstack([*visited[-n_burn:]])))
            ends.append(_occupied(visited[-1]))
            scores.append(self._log_posterior(visited, score)[-n_burn // 2 :].mean())
        # Each chain now also tries whatever any has found.
        moves = self._moves(proposal, np.vstack(seen))
        stuck = np.array(scores) < max(scores) - _STUCK
        starts = [ends[np.argmax(scores)] if stuck[i] else end for i, end in enumerate(ends)]
        betas = np.ones(per_chain * thinning)
        runs = [self._run(moves, x, betas, own) for x, own in zip(starts, streams, strict=True)]
        patches = np.concatenate([visited[thinning - 1 :: thinning] for visited, _, _ in runs])
        patches = patches[:, : max(1, (patches[:, :, 0] >= 0).sum(axis=1).max())]
        used, model = patches[:, :, 0] >= 0, self.likelihood
        candidates = np.unique(patches[used, 0])
        norms = np.where(used, model.norms[model.entries[patches[:, :, 0]]], np.inf) * self._unit
        return Draws(
            np.where(used, np.searchsorted(candidates, patches[:, :, 0]), -1),
            (self._deviations(patches) / norms[:, :, None]).reshape(len(patches), -1),
            candidates,
            np.mean([shares.mean(axis=0) for _, _, shares in runs], axis=0)[1:],
            stuck,
        )

    def log_evidence(
        self, found: np.ndarray, rng: np.random.Generator, n_runs: int = 16, n_sweeps: int = 3000
    ) -> tuple[float, float]:
        """Return the log Bayes factor against no patch, over the whole prior, and its error.

        This is annealed importance sampling (Neal 2001).
        """
        moves = self._moves(self._informed(found))
        betas = np.r_[0.0, np.geomspace(self._hottest(found, 0.05), 1, n_sweeps)]
        log_weights = np.empty(n_runs)
        for i in range(n_runs):
            shares = rng.dirichlet(self._concentration) + 1e-300
            count = rng.choice(len(self.log_counts), p=np.exp(self.log_counts))
            start = np.c_[
                rng.choice(len(self._prior), count, p=shares @ self.dictionary.priors),
                rng.integers(self._n_levels, size=count),
            ]
            scores = sampler.run(self.likelihood, moves, shares, start, betas[:-1], rng)[1]
            log_weights[i] = np.diff(betas) @ scores
        # With few effective runs, the jackknife shows an error that the delta method hides.
        without = [np.logaddexp.reduce(np.delete(log_weights, i)) for i in range(n_runs)]
        error = np.std(without) * np.sqrt(n_runs - 1)
        return float(np.logaddexp.reduce(log_weights) - np.log(n_runs)), float(error)

    def _run(
        self, moves: sampler.Moves, start: np.ndarray, betas: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return sampler.run(self.likelihood, moves, self._shares.copy(), start, betas, rng)

    def _near(self, candidate: int) -> np.ndarray:
        """Return the candidates of every extent at a candidate's location and its neighbours."""
        neighbours, n_extents = self.dictionary.neighbours, len(self.dictionary.extents)
        centre = candidate // n_extents
        near = neighbours.indices[neighbours.indptr[centre] : neighbours.indptr[centre + 1]]
        return (np.append(centre, near)[:, None] * n_extents + np.arange(n_extents)).ravel()

    def _scores(self, patches: np.ndarray, tried: np.ndarray) -> np.ndarray:
        """Return the log posterior of each tried patch (n, 2) beside others, up to a constant."""
        prior = np.log(self._prior[tried[:, 0]] + 1e-300)
        return sampler.scan(self.likelihood, patches, tried) + prior

    def _deviations(self, patches: np.ndarray) -> np.ndarray:
        """Return the prior SD (..., d) of the unit fields of patches (..., 2)."""
        model = self.likelihood
        energy, tightness = np.divmod(patches[..., 1], self._n_tightenings)
        deviations = np.repeat(model.deviations[energy][..., None], model.fields.shape[1], -1)
        deviations[..., 1:] *= model.tightenings[patches[..., 0], tightness, None]
        return deviations

    def _log_posterior(self, visited: np.ndarray, scores: np.ndarray) -> np.ndarray:
        used = visited[:, :, 0] >= 0
        each = np.log(np.where(used, self._prior[visited[:, :, 0]] / self._n_levels, 1.0))
        return scores + each.sum(axis=1) + self.log_counts[used.sum(axis=1)]

    def _hottest(self, found: np.ndarray, nats: float) -> float:
        """Return the power of the likelihood at which the found patches are worth ``nats``."""
        score = self.log_bayes_factor(found)
        return nats / max(score, 100.0)

    def _scan(self, patches: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the log odds of one more patch near each searched place, and its level."""
        energy = np.array([self.total / (len(patches) + 1)])
        level = int(self.at_energies(np.zeros((1, 2), int), energy)[0, 1])
        scores = sampler.scan(self.likelihood, patches, _pairs(self.dictionary.searched, level))
        return scores + np.log(self._cell_prior + 1e-300), level

    def _informed(self, found: np.ndarray) -> np.ndarray:
        """Weigh candidates (n_candidates,) that could replace a found patch, or join them."""
        rests = [np.delete(found, i, axis=0) for i in range(len(found))]
        if len(found) < self.settings.max_sources:
            rests.append(found)
        cells = np.repeat(self.dictionary.nearest_searched, len(self.dictionary.extents))
        proposal = self._prior / 4
        for i, rest in enumerate(rests):
            log_odds, level = self._scan(rest)
            # Flattened, since the other patches will not stay where they are.
            spread = log_odds.max() - np.quantile(log_odds, 0.98)
            shares = softmax(log_odds / max(1.0, spread / 4))
            proposal += (shares / (self._cell_prior + 1e-300))[cells] * self._prior / len(rests)
            close = np.flatnonzero(np.isin(cells, np.argsort(-log_odds)[:_N_CLOSE]))
            if i < len(found):
                close, level = np.union1d(close, self._near(found[i, 0])), found[i, 1]
            proposal[close] += (
                2 * softmax(0.7 * self._scores(rest, _pairs(close, level))) / len(rests)
            )
        return proposal / proposal.sum()

    def _moves(self, proposal: np.ndarray, seen: np.ndarray | None = None) -> sampler.Moves:
        """Return moves that propose candidates so, and also from among patches (n, 2)."""
        candidates, levels = proposal + 1e-12, np.full(self._n_levels, 1 / self._n_levels)
        if seen is not None and len(seen):
            candidates += np.bincount(seen[:, 0], minlength=len(candidates)) / (2 * len(seen))
            levels += 2 * np.bincount(seen[:, 1], minlength=len(levels)) / len(seen)
        return sampler.Moves(
            self.log_counts,
            self.dictionary.priors,
            self._concentration,
            len(self.dictionary.extents),
            self._n_levels,
            self._n_tightenings,
            self.dictionary.neighbours.indptr.astype(np.int32, copy=False),
            self.dictionary.neighbours.indices.astype(np.int32, copy=False),
            np.r_[0, np.cumsum(candidates / candidates.sum())],
            np.r_[0, np.cumsum(levels / levels.sum())],
        )


def _occupied(slots: np.ndarray) -> np.ndarray:
    return slots[slots[:, 0] >= 0]


def _pairs(candidates: np.ndarray | int, levels: np.ndarray | int) -> np.ndarray:
    pairs = np.empty((max(np.size(candidates), np.size(levels)), 2), np.int64)
    pairs[:, 0], pairs[:, 1] = candidates, levels
    return pairs
