"""One fit of a band's covariance: noise, ongoing activity in lobes, and patches."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ..core.focal.modes import TemporalModes
from ..core.focal.search import Search
from ..core.posterior.mixture import PatchMixture
from ..core.posterior.sources import Source
from ..core.posterior.unseen import even_normals
from ..core.reml.components import ComponentStack
from ..core.rhythm.contrast import CHANGE, LOBE, NOISE, SOURCE, Contrast
from ..core.rhythm.factors import FLOOR, fit_factors, fit_levels
from ..core.rhythm.ongoing import UNEVEN, Lobes, Outstanding
from ..core.rhythm.patches import N_DRAWS, Oscillators, draw_amplitudes
from ..core.rhythm.scan import Scan
from ..core.rhythm.scatter import Scatter
from ..priors import Prior
from .inference import Focus, focus_of
from .model import FocalPart
from .timing import normalised
from .workspace import Workspace

# The SD of the log power that the same field can come from, since neighbouring currents add or
# cancel, and may lie in folds that the locations do not show.
_FOLDS = 0.5
# Ongoing activity is lumpy, so its loudest fields exceed what an even error would make of it.
_LUMPS = 2.0


class RhythmModel:
    """What fits of rhythms in one workspace share."""

    def __init__(self, workspace: Workspace, priors: Sequence[Prior]) -> None:
        self.workspace, lead = workspace, workspace.lead
        model = workspace.stationary_model([p for p in priors if not p.uses_data], None)
        self.focal, self.size = model.focal, lead.n_leading
        maps = [q.covariance.diagonal() for q in model.sources.values()] or [
            np.ones(len(lead.gain))
        ]
        self.lobes = Lobes.build(lead, np.mean([own / own.mean() for own in maps], axis=0))
        # The other would take a smooth field for an error of the covariance.
        kept = [own for name, own in model.noise.items() if name != "covariance error"]
        dense = (ComponentStack([own], len(lead.spectrum)).combine(np.ones(1)) for own in kept)
        self._noise = [own[: self.size, : self.size] for own in dense]

    def noise(self, scatter: Scatter) -> np.ndarray:
        """Return the noise's components (k, m, m), each of unit trace."""
        whitener, shapes = self.workspace.sensors.whitener[: self.size], list(self._noise)
        if scatter.n_samples > 2 * self.size and self.size == len(self.workspace.lead.spectrum):
            # Muscles and poor contacts make what the other channels do not predict.
            ridge = FLOOR * scatter.covariance.trace() * np.eye(self.size)
            inverse = np.sum(whitener * np.linalg.solve(scatter.covariance + ridge, whitener), 0)
            seen = inverse > 1e-9 * np.median(inverse)
            shapes.append(whitener[:, seen] / inverse[seen] @ whitener[:, seen].T)
        return np.array([own / own.trace() for own in shapes])


class RhythmFit:
    """The posterior of the power in one covariance, which is also the prior for its parts.

    Attributes
    ----------
    components : ndarray, shape (J, m, m)
        The fitted covariance of each noise component, lobe and source, in that order.
    kinds : ndarray of int, shape (J,)
        Which of those each is.
    focus : Focus or None
        With a focal prior.
    found : list of Oscillators
        The patches behind the sources.
    n_samples : float
        The worth of the data, given how well an even background fits them.
    """

    def __init__(
        self, model: RhythmModel, scatter: Scatter, flanks: Scatter | None, seed: int
    ) -> None:
        self.model, self.seed = model, seed
        rng, covariance, lobes = np.random.default_rng(seed), scatter.covariance, model.lobes
        brain, noise = lobes.components.sum(axis=0), model.noise(scatter)
        shapes = np.concatenate([noise / 100, lobes.components / brain.trace()])
        most = model.focal.settings.max_sources if model.focal else 0
        groups = np.minimum(np.arange(len(shapes)) - len(noise), 0)
        if flanks is None:
            split = beside = Outstanding.find(shapes, groups, scatter, most, _LUMPS)
        else:
            # Other frequencies show the background in finer detail than the lobes can. What is
            # far louder there is a source of its own, and must not hide itself.
            beside = Outstanding.find(shapes, groups, flanks, most, 2 * _LUMPS)
            fine = flanks.covariance - beside.excess()
            both = np.concatenate([shapes, fine[None] / fine.trace()])
            split = Outstanding.find(both, np.r_[groups, 1], scatter, most)
        self.n_samples, self.focus = min(split.n_samples, beside.n_samples), None
        self.found: list[Oscillators] = []
        if model.focal and len(split.fields):
            covariance = covariance - self._seek_patches(model.focal, split, rng)
        elif model.focal:
            self.focus = Focus([], np.zeros(0), 0.0, True, False, None)
        counts = [len(noise), len(lobes.components), len(self.sources)]
        self.kinds = np.repeat([NOISE, LOBE, SOURCE], counts)
        levels = np.exp(fit_levels(shapes, groups, covariance, self.n_samples))
        shapes *= levels[:, None, None]
        factors = fit_factors(shapes, covariance, self.n_samples, UNEVEN)
        sources = [own.covariances() for own in self.found]
        self.components = np.concatenate([factors.scaled(shapes), *sources])
        self._weights = (levels * np.exp(factors.logs))[len(noise) :] / brain.trace()
        self._doubt = factors.draw(N_DRAWS, rng)[:, len(noise) :]

    @property
    def sources(self) -> list[Source]:
        """The focal sources, if any."""
        return [source for own in self.found for source in own.sources]

    @property
    def variances(self) -> np.ndarray:
        """The ongoing activity's fitted variance at each location, in (A·m)²."""
        return self._weights @ self.model.lobes.variances

    @property
    def places(self) -> np.ndarray:
        """The centre of each lobe and source, in metres, shape (n_lobes + n_sources, 3)."""
        shares, points = self.model.lobes.variances, self.model.workspace.lead.positions
        centres = [own.mass @ points[own.centres] for own in self.sources]
        return np.vstack([shares @ points / shares.sum(axis=1)[:, None], *centres])

    def _seek_patches(
        self, focal: FocalPart, split: Outstanding, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw patches for the outstanding fields; return the covariance (m, m) they take away.

        Each field is sought as a temporal mode of an evoked response is, so sources may be
        coherent, and the fields' error does not shrink with the length of the recording.
        """
        scales, size, lead = np.sqrt(split.precisions), self.model.size, focal.lead
        white, count = split.fields.T * scales, len(scales)
        energies = np.maximum(np.sum(white**2, axis=0) - size, np.sqrt(2 * size))
        modes = TemporalModes(np.eye(count), np.ones(count), energies)
        whitener = np.pad(split.whitener, ((0, 0), (0, len(lead.spectrum) - size)))
        background = {"ongoing": normalised(split.ongoing, split.whitener)[0]}
        search = Search(
            focal.dictionary, focal.settings, white[None], modes, whitener, background,
            focal.channels, lead,
        )  # fmt: skip
        found = search.run(np.ones(1))[0]
        problem, rest = found.problem, found.rest
        draws, data = problem.sample(found.patches, rng), white.T @ rest.axes
        residual, mixture, means = data, None, None
        # A source's true field lies among the outstanding ones, whatever the forward's error.
        colorer = np.linalg.solve(
            split.whitener, np.linalg.pinv(split.fields) @ split.fields @ rest.axes
        )
        if len(draws.candidates):
            mixture = PatchMixture.build(draws, focal.dictionary, lead, problem.whitener)
            means, drawn = draw_amplitudes(mixture, problem, data, rng)
            residual = data - mixture.averaged(means).T @ mixture.fields.reshape(-1, size)
        self.focus = focus = focus_of(lead, search, found, draws, mixture, means)
        if mixture and focus.move and focus.sources:
            self.found = [Oscillators(mixture, drawn / scales, colorer, focus.sources, focus.move)]
        # The part of the residual that is shaped like sources is left to the lobes.
        solved = residual * problem.likelihood.precisions * energies[:, None] @ rest.axes.T
        shape = ComponentStack([*background.values()], size)
        broad = rest.weights[0] * shape.products(solved)[0] / scales[:, None]
        kept = np.linalg.solve(split.whitener, broad.T)
        return split.excess() - kept @ kept.T

    def parts(self, unseen: tuple[float, float, float] | None) -> Parts:
        """Return the draws of each lobe's and each source's power.

        ``unseen`` is the head's error in gain, place (m) and direction (radians), if it counts.
        """
        lobes, lead = self.model.lobes, self.model.workspace.lead
        read = np.sum((lead.readout @ lobes.axes) ** 2, axis=(1, 2))
        shapes = sparse.csr_array(self._weights[:, None] * lobes.variances * read)
        rng = np.random.default_rng([self.seed, 1])
        scatter = _lognormal(UNEVEN, (N_DRAWS, len(read)), rng)
        gains, powers, moments = np.ones(N_DRAWS), [], [np.zeros((0, N_DRAWS))]
        if unseen is not None:
            gains = np.exp(np.hypot(2 * unseen[0], _FOLDS) * even_normals(N_DRAWS, rng))
            scatter *= _lognormal(_FOLDS, (N_DRAWS, 1), rng)
        for own in self.found:
            powers += own.powers(unseen and own.move(*unseen[1:], self.seed), len(read))
            moments.append(own.moments())
        return Parts(shapes, self._doubt, scatter, powers, np.vstack(moments), gains)

    def factors(self, scatter: Scatter) -> np.ndarray:
        """Draw the factors (N_DRAWS, n_lobes + n_sources) that suit another covariance."""
        covariance, count = scatter.covariance, min(scatter.n_samples, self.n_samples)
        levels = np.exp(
            fit_levels(self.components, np.minimum(self.kinds, LOBE), covariance, count)
        )
        deviations = np.where(self.kinds == SOURCE, 2, 1) * UNEVEN
        fit = fit_factors(levels[:, None, None] * self.components, covariance, count, deviations)
        drawn = levels * np.exp(fit.logs) * fit.draw(N_DRAWS, np.random.default_rng([self.seed, 2]))
        return drawn[:, self.kinds != NOISE]

    def contrast(self, pair: tuple[Scatter, Scatter]) -> tuple[RhythmFit, np.ndarray, float]:
        """Compare two conditions.

        Returns this fit, with any further sources that show only in their difference; both
        conditions' factors, shape (2, N_DRAWS, n_lobes + n_sources); and the log Bayes factor.
        """
        fit, rng = self, np.random.default_rng([self.seed, 3])
        contrast = Contrast.fit(self.components, self.kinds, self.places, pair, self.n_samples)
        if (focal := self.model.focal) and min(len(own.blocks) for own in pair) > 1:
            seen = Scatter.pooled(pair, np.full(2, 0.5))
            trust = seen.n_samples / (seen.n_samples + self.model.size)
            pooled = trust * seen.covariance + (1 - trust) * self.components.sum(axis=0)
            scan = Scan(focal.dictionary, pair, pooled)
            log_bf = float(np.logaddexp(contrast.log_bf, scan.log_bf) - np.log(2))
            known = self.components[self.kinds == SOURCE].sum(axis=0)
            new = [
                Oscillators.of_change(change, focal.dictionary, focal.lead)
                for change in scan.changes(max(contrast.log_bf, 0), N_DRAWS, rng)
                if change.filter @ known @ change.filter < 0.5  # else a known source makes most
            ]
            if new:
                fit = copy.copy(self)
                fit.found = [*self.found, *new]
                fit.components = np.concatenate([self.components, *(x.covariances() for x in new)])
                fit.kinds = np.r_[self.kinds, [CHANGE] * len(new)]
                contrast = Contrast.fit(fit.components, fit.kinds, fit.places, pair, self.n_samples)
            contrast = replace(contrast, log_bf=log_bf)
        ratios = contrast.draw(N_DRAWS, rng)
        factors = np.exp(contrast.levels + np.multiply.outer([0.5, -0.5], ratios))
        return fit, factors[:, :, fit.kinds != NOISE], contrast.log_bf


@dataclass(frozen=True, eq=False)
class Parts:
    """Draws of the power, in parts that other conditions rescale.

    Attributes
    ----------
    lobes : sparse array, shape (n_lobes, n_locations)
        The fitted power of each, in (A·m)².
    doubt, scatter : ndarray, shapes (n_draws, n_lobes) and (n_draws, n_locations)
        Factors on a lobe, and on a location within the lobes.
    sources : list of sparse array, shape (n_draws, n_locations)
        The power of each.
    moments : ndarray, shape (n_sources, n_draws)
        The mean square of each one's net moment; zero in draws that lack it.
    gains : ndarray, shape (n_draws,)
        A factor on everything.
    """

    lobes: sparse.csr_array
    doubt: np.ndarray
    scatter: np.ndarray
    sources: list[sparse.csr_array]
    moments: np.ndarray
    gains: np.ndarray

    def power(self, factors: np.ndarray) -> np.ndarray:
        """Return draws (n_draws, n_locations), given factors (n_draws or 1, n_parts)."""
        n_lobes = self.doubt.shape[1]
        total = (self.doubt * factors[:, :n_lobes]) @ self.lobes * self.scatter
        for source, factor in zip(self.sources, factors.T[n_lobes:], strict=True):
            own = source.tocoo()
            total[own.row, own.col] += own.data * np.broadcast_to(factor, len(total))[own.row]
        return self.gains[:, None] * total

    def by_part(self, rows: sparse.csr_array) -> np.ndarray:
        """Return each part's power in sums (n_rows, n_locations), (n_draws, n_rows, n_parts)."""
        each = zip(self.lobes.toarray(), self.doubt.T, strict=True)
        lobes = [
            self.scatter[:, own > 0] @ (rows * own).tocsc()[:, own > 0].T * doubt[:, None]
            for own, doubt in each
        ]
        sources = [(own @ rows.T).toarray() for own in self.sources]
        return self.gains[:, None, None] * np.stack([*lobes, *sources], axis=2)

    def source_power(self, factors: np.ndarray) -> np.ndarray:
        """Return draws (n_draws, n_sources) of the sources' moments, given the same factors."""
        return self.gains[:, None] * self.moments.T * factors[:, self.doubt.shape[1] :]


def _lognormal(deviation: float, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Draw factors whose mean over the first axis is one."""
    values = np.exp(deviation * rng.standard_normal(shape, np.float32))
    return values / values.mean(axis=0)
