"""Everything that models of one subject and sensor array can share."""

from collections.abc import Sequence
from dataclasses import replace

import mne
import numpy as np
from mne.utils import logger
from scipy import sparse

from .adapters import evoked as evoked_adapter
from .adapters.channels import usable_info
from .adapters.evoked import Recording
from .adapters.forward import Loose, read_forward, read_space
from .adapters.noise import (
    NoisePriors,
    baseline_noise,
    further_noise,
    name_noise_priors,
    type_scales,
)
from .adapters.sensors import Rank
from .core.components import SourceCovariance
from .core.leadfield import SourceComponent
from .core.limits import check_limit
from .core.patches import Dictionary
from .core.solver import Solver
from .priors import Context, Focal, Prior
from .priors.resolve import hint_maps, prior_covariances, unique_name

Components = dict[str, SourceComponent]


class Workspace:
    """The whitened lead field and noise components, and each prior's costly products."""

    def __init__(
        self,
        info: mne.Info,
        fwd: mne.Forward,
        *,
        noise_cov: mne.Covariance | None = None,
        noise_priors: NoisePriors = None,
        loose: Loose = "auto",
        depth: float | None = 0.8,
        pick_ori: str = "auto",
        rank: Rank = None,
    ) -> None:
        _check_type(info, mne.Info, "info")
        _check_type(fwd, mne.Forward, "fwd")
        if noise_cov is not None:
            _check_type(noise_cov, mne.Covariance, "noise_cov")
        named_noise = name_noise_priors(noise_priors)
        self.has_covariance = noise_cov is not None
        if noise_cov is None:  # the scales are then white noise already
            named_noise.pop("white", None)
        self.space = read_space(fwd)
        used = usable_info(info, fwd, noise_cov)
        self.sensors, self.lead, self.anatomy = read_forward(
            fwd, used, noise_cov, loose=loose, depth=depth, pick_ori=pick_ori, rank=rank
        )
        logger.info(f"    {len(self.space)} source locations, {len(used.ch_names)} channels")
        self.context = Context(fwd, self.space, self.lead, self.anatomy)
        self._scales = type_scales(self.sensors)
        self._noise = dict(self._scales)
        for name, component in further_noise(self.sensors, named_noise).items():
            self._noise[unique_name(name, self._noise)] = component
        self._components: dict[Prior, Components] = {}
        self._dictionaries: dict[Focal, tuple[Dictionary, list[str]]] = {}

    def prepare(self, priors: Sequence[Prior | Focal]) -> None:
        """Build what does not depend on the data, so that a faulty prior fails early."""
        for prior in sorted(priors, key=lambda prior: isinstance(prior, Focal)):
            if isinstance(prior, Focal):
                self.dictionary(prior)
            elif not prior.uses_data:
                self.components(prior)

    def components(self, prior: Prior, samples: np.ndarray | None = None) -> Components:
        """Return a distributed prior's components; ``samples`` (n_modes, N) if it uses data."""
        if prior in self._components:
            return self._components[prior]
        context = replace(self.context, samples=samples if prior.uses_data else None)
        components = {
            name: SourceComponent(covariance, self.lead)
            for name, covariance in prior_covariances(prior, context).items()
        }
        for name, component in components.items():
            if not component.power > 1e-20 * self.lead.spectrum.sum():
                raise ValueError(f"The sensors see none of the sources of prior {name!r}.")
        if not prior.uses_data:
            self._components[prior] = components
        return components

    def dictionary(self, focal: Focal) -> tuple[Dictionary, list[str]]:
        """Return a focal prior's candidates, and the names of its hints."""
        if focal not in self._dictionaries:
            hints = hint_maps(focal, self.context)
            built = Dictionary.build(
                self.lead, self.anatomy.graph, focal.extents, [*hints.values()]
            )
            self._dictionaries[focal] = built, list(hints)
        return self._dictionaries[focal]

    def solver(
        self,
        priors: Sequence[Prior | Focal],
        samples: np.ndarray | None = None,
        baseline: np.ndarray | None = None,
    ) -> Solver:
        """Assemble a model. Priors that use data read ``samples``; ``baseline`` adds noise."""
        noise = self._noise | ({} if baseline is None else baseline_noise(self.sensors, baseline))
        solver = Solver(self.lead, noise, tuple(self._scales), {})
        sources: Components = {}
        masks = []
        for prior in priors:
            if isinstance(prior, Focal):
                dictionary = self.dictionary(prior)[0]
                solver = replace(solver, dictionary=dictionary, settings=prior.settings)
                continue
            for name, component in self.components(prior, samples).items():
                sources[unique_name(name, {*noise, *sources, Focal.name})] = component
            mask = prior.support(replace(self.context, samples=samples))
            masks += [] if mask is None else [mask]
        check_limit("components", len(noise) + len(sources))
        if masks:
            sources = self._confined(sources, np.all(masks, axis=0))
        return replace(solver, sources=sources)

    def read(self, evoked: mne.Evoked, tmin: float | None, tmax: float | None) -> Recording:
        """Check and whiten a response."""
        evoked_adapter.check_evoked(evoked)
        picks = evoked_adapter.channel_picks(evoked.info, self.sensors)
        sfreq = evoked.info["sfreq"]
        window = evoked_adapter.time_window(evoked.times, sfreq, tmin, tmax)
        n_outputs = len(self.space) * self.lead.readout.shape[1]
        check_limit("output values (sources × samples)", n_outputs * (window.stop - window.start))
        data = evoked_adapter.whiten(evoked.data[picks], self.sensors)[None]
        return evoked_adapter.read_epochs(
            data, evoked.times, sfreq, evoked.baseline, evoked.nave, window, not self.has_covariance
        )

    def _confined(self, sources: Components, mask: np.ndarray) -> Components:
        """Zero the variance outside a mask; a component wholly outside it is left out."""
        keep, confined = sparse.diags_array(mask.astype(float)).tocsr(), {}
        for name, source in sources.items():
            whole = source.covariance
            matrix = keep @ whole.matrix if whole.factored else keep @ whole.matrix @ keep
            if matrix.nnz:
                confined[name] = SourceComponent(
                    SourceCovariance(matrix, whole.factored), self.lead
                )
        return confined


def _check_type(value: object, expected: type, name: str) -> None:
    if not isinstance(value, expected):
        raise TypeError(f"{name} must be an mne.{expected.__name__}, got {type(value).__name__}.")
