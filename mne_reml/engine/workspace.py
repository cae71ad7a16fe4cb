"""Everything that models of one subject and sensor array can share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import mne
import numpy as np
from mne.utils import logger
from scipy import sparse

from .._utils.limits import check_limit
from ..adapters.channels import usable_info
from ..adapters.cleaning import Cleaning, CleaningOperator
from ..adapters.epochs import read_trials
from ..adapters.evoked import Recording, check_evoked, read_evokeds, time_window
from ..adapters.forward import Loose, read_forward, read_space
from ..adapters.noise import (
    NoisePriors,
    baseline_noise,
    further_noise,
    name_noise_priors,
    noise_shapes,
    type_scales,
)
from ..adapters.sensors import Rank, has_sss
from ..adapters.window import ALL_FREQUENCIES, Band
from ..core.focal.dictionary import Dictionary
from ..core.noise.baseline import Baseline
from ..core.posterior.widths import Parcels
from ..core.reml.components import SourceCovariance
from ..core.reml.leadfield import SourceComponent
from ..priors import Context, Focal, Prior
from ..priors.resolve import hint_maps, prior_covariances, prior_support, unique_name
from .solver import Solver

type Components = dict[str, SourceComponent]

# Priors derived from data are kept for one recording and its two halves.
_RECENT_SAMPLES = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class WorkspaceOptions:
    """How sensors and sources are modelled, as documented in :func:`apply_inverse`."""

    noise_cov: mne.Covariance | None = None
    noise_priors: NoisePriors = None
    loose: Loose = "auto"
    depth: float | None = 0.8
    pick_ori: str = "auto"
    rank: Rank = None
    cleaning: Cleaning = None


class Workspace:
    """The whitened lead field and noise components, and each prior's costly products."""

    def __init__(self, info: mne.Info, fwd: mne.Forward, options: WorkspaceOptions) -> None:
        noise_cov, cleaning = options.noise_cov, options.cleaning
        check_types(info, fwd, noise_cov)
        named_noise = name_noise_priors(options.noise_priors)
        self.has_covariance = noise_cov is not None
        if noise_cov is None:  # the scales are then white noise already
            named_noise.pop("white", None)
        self.space = read_space(fwd)
        used = usable_info(info, fwd, noise_cov)
        operator, modelled = None, fwd["sol"]["row_names"]
        if cleaning is not None:
            operator = CleaningOperator.measure(cleaning, info, used.ch_names, modelled)
        self.sensors, self.lead, self.anatomy = read_forward(
            fwd,
            used,
            noise_cov,
            loose=options.loose,
            depth=options.depth,
            pick_ori=options.pick_ori,
            rank=options.rank,
            cleaning=operator,
        )
        lacking = set(self.sensors.silent) - ({"meg"} if has_sss(used) else set())
        if lacking and cleaning is None:
            logger.warning(
                "The noise covariance lacks dimensions that no projector accounts for. After ICA, "
                "pass cleaning=ica, and mark interpolated channels as bad: otherwise what they "
                "did to the fields can pass for further sources."
            )
        logger.info(f"    {len(self.space)} source locations, {len(used.ch_names)} channels")
        self.context = Context(fwd, self.space, self.lead, self.anatomy)
        self._scales = type_scales(self.sensors)
        self._noise = dict(self._scales)
        for name, component in further_noise(self.sensors, named_noise).items():
            self._noise[unique_name(name, self._noise)] = component
        self._lasting = _Shelf(self.context)
        self._recent: list[_Shelf] = []
        self._dictionaries: dict[Focal, tuple[Dictionary, list[str]]] = {}
        self._parcels: dict[tuple[int, ...], Parcels] = {}

    def parcels(self, counts: tuple[int, ...]) -> Parcels:
        """Return the stand-ins for labels on which calibration measures coverage."""
        if counts not in self._parcels:
            normals = None if self.lead.vector else self.space.normals
            self._parcels[counts] = Parcels.build(
                counts, self.lead.positions, normals, self.anatomy.graph
            )
        return self._parcels[counts]

    def prepare(self, priors: Sequence[Prior | Focal]) -> None:
        """Build what does not depend on the data, so that a faulty prior fails early."""
        for prior in sorted(priors, key=lambda prior: isinstance(prior, Focal)):
            if isinstance(prior, Focal):
                self.dictionary(prior)
            elif not prior.uses_data:
                self.components(prior)

    def components(self, prior: Prior, samples: np.ndarray | None = None) -> Components:
        """Return a distributed prior's components; ``samples`` (n_modes, N) if it uses data."""
        shelf = self._shelf(samples if prior.uses_data else None)
        return shelf.components.get(prior, lambda: self._project(prior, shelf.context))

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
        baseline: Baseline | None = None,
    ) -> Solver:
        """Assemble a model. Priors that use data read ``samples``; ``baseline`` shows noise."""
        noise = self._noise | baseline_noise(baseline)
        n_independent = self.sensors.n_independent
        solver = Solver(self.lead, noise, tuple(self._scales), {}, baseline, n_independent)
        sources: Components = {}
        masks = []
        for prior in priors:
            if isinstance(prior, Focal):
                dictionary = self.dictionary(prior)[0]
                solver = replace(solver, dictionary=dictionary, settings=prior.settings)
                continue
            for name, component in self.components(prior, samples).items():
                sources[unique_name(name, {*noise, *sources, Focal.name})] = component
            shelf = self._shelf(samples if prior.uses_data else None)
            mask = shelf.supports.get(prior, partial(prior_support, prior, shelf.context))
            masks += [] if mask is None else [mask]
        check_limit("components", len(noise) + len(sources))
        if masks:
            sources = self._confined(sources, np.all(masks, axis=0), self._shelf(samples))
        return replace(solver, sources=sources)

    def read(self, evoked: mne.Evoked, tmin: float | None, tmax: float | None) -> Recording:
        """Check and whiten a response."""
        check_evoked(evoked)
        return self.read_together([evoked], tmin, tmax)

    def read_together(
        self,
        evokeds: Sequence[mne.Evoked],
        tmin: float | None,
        tmax: float | None,
        band: Band = ALL_FREQUENCIES,
    ) -> Recording:
        """Whiten responses that have the same times, to be fitted under one prior."""
        window = time_window(evokeds[0].times, evokeds[0].info["sfreq"], tmin, tmax)
        n_outputs = len(self.space) * self.lead.readout.shape[1]
        check_limit("output values (sources × samples)", n_outputs * (window.stop - window.start))
        return self._completed(
            read_evokeds(evokeds, self.sensors, window, band, not self.has_covariance)
        )

    def read_trials(
        self,
        inst: mne.BaseEpochs | mne.io.BaseRaw,
        tmin: float | None,
        tmax: float | None,
        band: Band,
    ) -> Recording:
        """Whiten single trials, and reduce them to a bounded number of samples."""
        return self._completed(
            read_trials(inst, self.sensors, tmin, tmax, band, not self.has_covariance)
        )

    def with_covariance(self, baseline: Baseline) -> Baseline:
        """Let a baseline stand in for the covariance, if none is given."""
        if self.has_covariance:
            return baseline
        shapes = noise_shapes(self.sensors, self.lead.spectrum, baseline.samples)
        return baseline.with_covariance(shapes)

    def _completed(self, recording: Recording) -> Recording:
        baseline = recording.baseline and self.with_covariance(recording.baseline)
        return replace(recording, baseline=baseline)

    def _shelf(self, samples: np.ndarray | None) -> _Shelf:
        """Return what has been built from these samples, or from none."""
        if samples is None:
            return self._lasting
        for shelf in self._recent:
            if np.array_equal(shelf.context.samples, samples):  # type: ignore[arg-type]
                return shelf
        # A read-only copy, so that neither the caller nor a prior can alter the key.
        frozen = samples.copy()
        frozen.flags.writeable = False
        shelf = _Shelf(replace(self.context, samples=frozen))
        self._recent = [shelf, *self._recent][:_RECENT_SAMPLES]
        return shelf

    def _project(self, prior: Prior, context: Context) -> Components:
        components = {
            name: SourceComponent(covariance, self.lead)
            for name, covariance in prior_covariances(prior, context).items()
        }
        for name, component in components.items():
            if not component.power > 1e-20 * self.lead.spectrum.sum():
                raise ValueError(f"The sensors see none of the sources of prior {name!r}.")
        return components

    def _confined(self, sources: Components, mask: np.ndarray, shelf: _Shelf) -> Components:
        """Zero the variance outside a mask; a component wholly outside it is left out."""

        def confine(whole: SourceCovariance) -> SourceComponent | None:
            keep = sparse.diags_array(mask.astype(float)).tocsr()
            matrix = keep @ whole.matrix if whole.factored else keep @ whole.matrix @ keep
            if not matrix.nnz:
                return None
            return SourceComponent(SourceCovariance(matrix, whole.factored), self.lead)

        built = shelf.confined.setdefault(mask.tobytes(), _Memo())
        parts = {n: built.get(s, partial(confine, s.covariance)) for n, s in sources.items()}
        return {name: part for name, part in parts.items() if part is not None}


class _Memo[T]:
    """Values by the identity of their key: a user's prior, say a dataclass, may not hash."""

    def __init__(self) -> None:
        self._pairs: list[tuple[object, T]] = []

    def get(self, key: object, build: Callable[[], T]) -> T:
        for known, value in self._pairs:
            if known is key:
                return value
        value = build()
        self._pairs.append((key, value))
        return value


@dataclass
class _Shelf:
    """What the priors have built from one context."""

    context: Context
    components: _Memo[Components] = field(default_factory=_Memo)
    supports: _Memo[np.ndarray | None] = field(default_factory=_Memo)
    confined: dict[bytes, _Memo[SourceComponent | None]] = field(default_factory=dict)


def check_types(info: mne.Info, fwd: mne.Forward, noise_cov: mne.Covariance | None) -> None:
    """Refuse inputs that are not MNE's objects."""
    _check_type(info, mne.Info, "info")
    _check_type(fwd, mne.Forward, "fwd")
    if noise_cov is not None:
        _check_type(noise_cov, mne.Covariance, "noise_cov")


def _check_type(value: object, expected: type, name: str) -> None:
    if not isinstance(value, expected):
        raise TypeError(f"{name} must be an mne.{expected.__name__}, got {type(value).__name__}.")
