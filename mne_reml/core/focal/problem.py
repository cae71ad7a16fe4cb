"""Inference under the focal prior: a search, several chains, and the evidence."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from . import sampler
from .dictionary import Dictionary

# A patch's expected energy over all samples, in noise units. The floor is five standard
# deviations: anything fainter could be neither found nor ruled out.
ENERGIES = 25.0 * 2.0 ** np.arange(20)
_ODDS_OF_ONE_MORE = 0.5
_LEEWAY = 5.0  # nats; about 150 places, extents and levels fit a patch equally well
_STUCK = 10.0  # nats below the best chain


@dataclass(frozen=True)
class FocalSettings:
    """The options of :class:`mne_reml.priors.Focal` that the sampler reads."""

    max_sources: int = 10
    n_chains: int = 4
    n_draws: int = 512


@dataclass(frozen=True)
class Draws:
    """Configurations drawn from the posterior, chain after chain.

    Attributes
    ----------
    members : ndarray of int, shape (n_draws, k)
        The patches of each draw, as indices into ``candidates``; -1 in empty slots.
    deviations : ndarray, shape (n_draws, k * d)
        The prior SD of each of their fields; zero in empty slots.
    candidates : ndarray of int, shape (n_unique,)
        The candidates that occur.
    fields : ndarray, shape (n_unique, d, m)
        Their whitened fields, of unit norm.
    norms : ndarray, shape (n_unique,)
        The norm that 1 A·m gives them.
    trust : ndarray, shape (n_hints,)
        The posterior mean share of each hint in the prior over places.
    restarted : ndarray of bool, shape (n_chains,)
        The chains that were stuck after burn-in, and went on from the best one.
    """

    members: np.ndarray
    deviations: np.ndarray
    candidates: np.ndarray
    fields: np.ndarray
    norms: np.ndarray
    trust: np.ndarray
    restarted: np.ndarray


class FocalProblem:
    """Patches in white noise, for whitened data of shape (m, n_columns).

    ``whitener``, upper triangular (m, m) or a number, maps the dictionary's fields to that
    space. ``n_samples`` is how many samples the columns stand for, if they were compressed.
    """

    def __init__(
        self,
        dictionary: Dictionary,
        settings: FocalSettings,
        whitener: np.ndarray | float,
        data: np.ndarray,
        n_samples: int | None = None,
    ) -> None:
        self.dictionary, self.settings = dictionary, settings
        n_samples = n_samples or data.shape[1]
        n_candidates, n_fields, n_modes = dictionary.fields.shape
        n_rows = settings.max_sources * n_fields
        self._unit = float(np.abs(whitener).max())  # keeps the matrix in float32's range
        matrix = whitener / self._unit if np.ndim(whitener) else np.zeros((0, 0))
        # Pages that no candidate reaches are never touched, and cost nothing.
        self.likelihood = sampler.Likelihood(
            np.ascontiguousarray(data.T, np.float32),
            n_samples,
            np.sqrt(ENERGIES / n_samples),
            dictionary.tightenings,
            dictionary.fields,
            np.ascontiguousarray(matrix, np.float32),
            np.zeros(n_candidates + 1, np.int32),
            np.empty((n_candidates + 1, n_fields, n_modes), np.float32),
            np.empty((n_candidates + 1, n_fields, n_fields + data.shape[1]), np.float32),
            np.empty(n_candidates + 1),
            np.zeros(settings.max_sources, np.int64),
            np.zeros(n_rows),
            np.zeros((n_rows, n_rows)),
            np.zeros((data.shape[1], n_rows)),
        )
        self._n_tightenings = dictionary.tightenings.shape[1]
        self._n_levels = len(ENERGIES) * self._n_tightenings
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

    def search(self, rng: np.random.Generator, start: np.ndarray | None = None) -> np.ndarray:
        """Add the best patch and let all settle, while that pays. Returns patches (k, 2)."""
        patches = np.zeros((0, 2), np.int64)
        moves = self._moves(self._location_prior)
        if start is not None and len(start):
            patches = self._settle(moves, self._relevel(start), rng)
        for _ in range(self.settings.max_sources):
            if len(patches) == self.settings.max_sources:
                break
            log_odds, level = self._scan(patches)
            # The scan is coarse, so a near miss may be a hit once it has settled.
            if np.logaddexp.reduce(log_odds) < 0:
                break
            grown = np.vstack([patches, [self.dictionary.searched[log_odds.argmax()], level]])
            before, patches = len(patches), self._settle(moves, grown, rng)
            if len(patches) <= before:
                break
        return patches

    def discount_misfit(self, found: np.ndarray) -> np.ndarray:
        """Take what the patches leave of each column as noise; return its variances (n_columns,).

        A column can be loud without any source in it, if the noise is not quite white. Some
        candidate will then match a little of it, and must be judged against the rest.
        """
        variances = np.maximum(self._misfit(found) / self.likelihood.data.shape[1], 1.0)
        self.discount(variances)
        return variances

    def discount(self, variances: np.ndarray) -> None:
        """Multiply the noise of each column by ``variances`` (n_columns,)."""
        model = self.likelihood
        model.data[:] /= np.sqrt(variances)[:, None]
        model.products[1 : model.entries[-1] + 1, :, -len(variances) :] /= np.sqrt(variances)

    def log_support(self, found: np.ndarray) -> float:
        """Approximate the log Bayes factor against no patch from one good configuration."""
        score = sampler.log_bayes_factor(self.likelihood, found, len(found))
        orders = math.lgamma(len(found) + 1)
        return (
            float(self._log_posterior(found[None], np.array([score]))[0])
            + orders
            + _LEEWAY * len(found)
        )

    def sample(self, found: np.ndarray, rng: np.random.Generator) -> Draws:
        """Run one chain from the patches of a search, and anneal the others from nothing."""
        moves, settings = self._informed_moves(found), self.settings
        per_chain = -(-settings.n_draws // settings.n_chains)
        thinning = max(1, len(found))  # a sweep is shared among the patches
        n_burn = 40 * thinning
        cooling = np.r_[np.geomspace(self._hottest(found, 30.0), 1, 2 * n_burn), np.ones(n_burn)]
        ends, scores, streams = [], [], rng.spawn(settings.n_chains)
        for chain, stream in enumerate(streams):
            start, betas = (found[:0], cooling) if chain else (found, np.ones(n_burn))
            visited, score, _ = self._run(moves, start, betas, stream)
            ends.append(_occupied(visited[-1]))
            scores.append(self._log_posterior(visited, score)[-n_burn // 2 :].mean())
        stuck = np.array(scores) < max(scores) - _STUCK
        starts = [ends[np.argmax(scores)] if stuck[i] else end for i, end in enumerate(ends)]
        betas = np.ones(per_chain * thinning)
        runs = [self._run(moves, x, betas, own) for x, own in zip(starts, streams, strict=True)]
        patches = np.concatenate([visited[thinning - 1 :: thinning] for visited, _, _ in runs])
        patches = patches[:, : max(1, (patches[:, :, 0] >= 0).sum(axis=1).max())]
        used, model = patches[:, :, 0] >= 0, self.likelihood
        candidates = np.unique(patches[used, 0])
        energy, tightness = np.divmod(patches[:, :, 1], self._n_tightenings)
        deviations = np.repeat(
            (used * model.deviations[energy])[:, :, None], model.fields.shape[1], 2
        )
        deviations[:, :, 1:] *= model.tightenings[patches[:, :, 0], tightness, None]
        return Draws(
            np.where(used, np.searchsorted(candidates, patches[:, :, 0]), -1),
            deviations.reshape(len(patches), -1),
            candidates,
            model.fields[model.entries[candidates]].astype(float),
            model.norms[model.entries[candidates]] * self._unit,
            np.mean([shares.mean(axis=0) for _, _, shares in runs], axis=0)[1:],
            stuck,
        )

    def log_evidence(
        self, found: np.ndarray, rng: np.random.Generator, n_runs: int = 16, n_sweeps: int = 1500
    ) -> tuple[float, float]:
        """Return the log Bayes factor against no patch, over the whole prior, and its error.

        This is annealed importance sampling (Neal 2001).
        """
        moves = self._informed_moves(found)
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

    def _settle(
        self, moves: sampler.Moves, patches: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        visited, scores, _ = self._run(moves, patches, np.ones(12 * len(patches)), rng)
        return _occupied(visited[self._log_posterior(visited, scores).argmax()])

    def _log_posterior(self, visited: np.ndarray, scores: np.ndarray) -> np.ndarray:
        used = visited[:, :, 0] >= 0
        each = np.log(np.where(used, self._prior[visited[:, :, 0]] / self._n_levels, 1.0))
        return scores + each.sum(axis=1) + self.log_counts[used.sum(axis=1)]

    def _hottest(self, found: np.ndarray, nats: float) -> float:
        """Return the power of the likelihood at which the found patches are worth ``nats``."""
        score = sampler.log_bayes_factor(self.likelihood, found, len(found))
        return nats / max(score, 100.0)

    def _level(self, energy: float) -> int:
        """Return the loosest level of about this energy."""
        return int(np.abs(np.log(ENERGIES / max(energy, 1.0))).argmin()) * self._n_tightenings

    def _relevel(self, patches: np.ndarray) -> np.ndarray:
        """Give patches from another whitening an equal share of the excess energy."""
        model = self.likelihood
        excess = np.sum(model.data**2, dtype=float) - model.data.shape[1] * model.n_samples
        return np.c_[patches[:, 0], np.full(len(patches), self._level(excess / len(patches)))]

    def _misfit(self, patches: np.ndarray) -> np.ndarray:
        """Return each column's energy once it is whitened against the patches too."""
        model = self.likelihood
        sampler.log_bayes_factor(model, patches, len(patches))
        explained = np.sum(model.solved[:, : len(patches) * model.fields.shape[1]] ** 2, axis=1)
        return np.sum(model.data**2, axis=1, dtype=float) - explained

    def _scan(self, patches: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the log odds of one more patch near each searched place, and its level."""
        model, count = self.likelihood, len(patches)
        level = self._level(self._misfit(patches).sum() - model.data.shape[1] * model.n_samples)
        scores = sampler.scan(model, patches, count, self.dictionary.searched, level)
        return scores + np.log(self._cell_prior + 1e-300), level

    def _informed_moves(self, found: np.ndarray) -> sampler.Moves:
        """Propose patches where one is missing from the search's result, or could replace one."""
        rests = [np.delete(found, i, axis=0) for i in range(len(found))]
        if len(found) < self.settings.max_sources:
            rests.append(found)
        cells = self._cell_prior.copy()
        for rest in rests:
            log_odds = self._scan(rest)[0]
            # Flattened, since the other patches will not stay where they are.
            spread = log_odds.max() - np.quantile(log_odds, 0.98)
            cells += 3 * softmax(log_odds / max(1.0, spread / 4)) / len(rests)
        ratio = cells / np.maximum(self._cell_prior, 1e-300)
        return self._moves(self._location_prior * ratio[self.dictionary.nearest_searched])

    def _moves(self, proposal: np.ndarray) -> sampler.Moves:
        proposal = proposal / proposal.sum() + 1e-300
        return sampler.Moves(
            self.log_counts,
            self.dictionary.priors,
            self._concentration,
            len(self.dictionary.extents),
            self._n_levels,
            self._n_tightenings,
            self.dictionary.neighbours.indptr.astype(np.int32, copy=False),
            self.dictionary.neighbours.indices.astype(np.int32, copy=False),
            proposal,
            np.cumsum(proposal),
        )


def _occupied(slots: np.ndarray) -> np.ndarray:
    return slots[slots[:, 0] >= 0]
