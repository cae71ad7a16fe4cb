"""The focal sampler on a problem that is small enough to enumerate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from mne_reml.core.focal import problem as focal
from mne_reml.core.focal.dictionary import Dictionary
from mne_reml.core.focal.geometry import neighbour_graph
from mne_reml.core.focal.problem import FocalProblem, FocalSettings
from mne_reml.core.reml.leadfield import LeadField

N_LOCATIONS, N_MODES, N_COLUMNS = 24, 7, 2
# The response's energy in each temporal mode, and a patch's in all of them.
VARIANCES = np.array([14.0, 5.0, 1.0])
ENERGIES = np.array([12.5, 25.0, 50.0])


@pytest.fixture(autouse=True)
def few_levels(monkeypatch):
    monkeypatch.setattr(focal, "_N_ENERGIES", len(ENERGIES))


class Toy:
    """Up to two patches on a line, with every state's covariance written out."""

    def __init__(self, loose, hinted):
        rng = np.random.default_rng(0)
        positions = np.outer(np.cumsum(rng.uniform(0.003, 0.008, N_LOCATIONS)), [1, 0, 0])
        gain = np.cumsum(rng.standard_normal((N_LOCATIONS, 3, N_MODES)), axis=0)
        each, normals = np.ones(N_LOCATIONS), np.tile([0, 0, 1.0], (N_LOCATIONS, 1))
        lead = LeadField(gain, np.ones(N_MODES), positions, normals, loose * each, each, False)
        hints = [1.0 * (np.arange(N_LOCATIONS) < 6)] * hinted
        graph = neighbour_graph(positions, 2)
        self.dictionary = dictionary = Dictionary.build(lead, graph, (0.0, 0.008), hints)
        self.whitener = np.triu(0.2 * rng.standard_normal((N_MODES, N_MODES))) + np.eye(N_MODES)
        fields = dictionary.fields @ self.whitener.T
        fields /= np.linalg.norm(fields, axis=(1, 2), keepdims=True)
        slack = loose ** np.arange(-1.0, 3) if loose else np.ones(1)
        variances = np.c_[np.ones(len(slack)), slack, slack][:, : fields.shape[1]]
        one = np.einsum("e,td,cdi,cdj->cetij", ENERGIES, variances, fields, fields)
        one = one.reshape(-1, N_MODES, N_MODES)
        n_levels = len(one) // len(fields)
        priors = np.repeat(dictionary.priors, n_levels, axis=1) / n_levels
        # The first two moments of a flat Dirichlet over no hint and the hint.
        pairs = (1 + np.eye(2)) / 6 if hinted else np.ones((1, 1))
        first, second = np.triu_indices(len(one))
        both = (priors.T @ pairs @ priors)[first, second] * np.where(first == second, 1, 2)
        self.prior = np.r_[4, 2 * priors.mean(axis=0), both] / 7
        self.patches = np.r_[0 * one[:1], one, one[first] + one[second]]
        self.precisions = 1 / (1 + np.outer(VARIANCES, np.geomspace(0.3, 0.003, N_MODES)))
        at = np.arange(len(one)) // (2 * n_levels)
        self.places = np.r_[[[-1, -1]], np.c_[at, 0 * at - 1], np.c_[at[first], at[second]]]

    def covariances(self, states=slice(None)):
        """Yield the states' covariances in one temporal mode after another."""
        for share, precisions in zip(VARIANCES / VARIANCES.sum(), self.precisions, strict=True):
            yield share * self.patches[states] + np.diag(1 / precisions)

    def draw(self, rng, state):
        root = np.linalg.cholesky(list(self.covariances(state)))
        return root @ rng.standard_normal((len(VARIANCES), N_MODES, N_COLUMNS))

    def enumerate(self, data):
        """Return each state's posterior, and the log Bayes factor against no patch."""
        logs = np.zeros(len(self.prior))
        for covariances, own in zip(self.covariances(), data, strict=True):
            logs -= np.sum(np.linalg.solve(covariances, own[None]) * own, axis=(1, 2)) / 2
            logs -= N_COLUMNS / 2 * np.linalg.slogdet(covariances)[1]
        logs += np.log(self.prior) - logs[0]
        return special.softmax(logs), special.logsumexp(logs)

    def problem(self, data, n_draws=512):
        settings, columns = FocalSettings(2, 4, n_draws), data.swapaxes(1, 2)
        return FocalProblem(
            self.dictionary, settings, self.whitener, columns, VARIANCES, self.precisions
        )

    def sample(self, data, rng, n_draws):
        """Return the locations (n_draws, k) of each draw's patches; -1 in empty slots."""
        problem = self.problem(data, n_draws)
        draws = problem.sample(greedy(problem), rng)
        return np.r_[draws.candidates // 2, -1][draws.members]


def greedy(problem):
    patches = np.zeros((0, 2), np.int64)
    for _ in range(problem.settings.max_sources):
        grown, log_odds = problem.best_addition(patches)
        if log_odds > 0:
            patches = problem.settle(grown)
    return patches


@pytest.mark.parametrize("loose, hinted", [(0.0, False), (0.0, True), (0.3, False)])
def test_draws_and_evidence_match_enumeration(loose, hinted):
    toy, rng = Toy(loose, hinted), np.random.default_rng(1)
    for state in [0, 40, *rng.integers(len(toy.prior), size=2)]:
        data = toy.draw(rng, state)
        exact, log_evidence = toy.enumerate(data)
        places = toy.sample(data, rng, 40_000)
        counts = np.bincount((places >= 0).sum(axis=1), minlength=3) / len(places)
        assert_allclose(counts, np.bincount((toy.places >= 0).sum(axis=1), exact), atol=0.015)
        visits = np.bincount(places.ravel() + 1, minlength=N_LOCATIONS + 1) / len(places)
        expected = np.bincount(toy.places.ravel() + 1, np.repeat(exact, 2))
        assert_allclose(visits[1:], expected[1:], atol=0.02)
        problem = toy.problem(data)
        estimate, error = problem.log_evidence(greedy(problem), rng)
        assert error < 0.1 and estimate == pytest.approx(log_evidence, abs=0.15)


def test_ranks_of_a_truth_from_the_prior_are_uniform():
    toy, rng, ranks = Toy(0.3, True), np.random.default_rng(2), []
    for state in rng.choice(len(toy.prior), 600, p=toy.prior):
        drawn, true = toy.sample(toy.draw(rng, state), rng, 256), toy.places[state]
        for statistic in (lambda at: np.sum(at >= 0, axis=-1), lambda at: np.max(at, axis=-1)):
            below, tied = (
                np.mean(f(statistic(drawn), statistic(true))) for f in (np.less, np.equal)
            )
            ranks.append(below + rng.random() * tied)
    for own in (ranks[::2], ranks[1::2]):
        assert stats.kstest(own, "uniform").pvalue > 0.01
