"""Everything that models of one subject and sensor array can share."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import mne
import numpy as np
from mne.utils import logger
from scipy import sparse

from .._utils.limits import check_limit
from ..adapters.averages import read_averages
from ..adapters.channels import usable_info
from ..adapters.cleaning import Cleaning, CleaningOperator, IcaComponents
from ..adapters.epochs import read_trials, trial_noise
from ..adapters.evoked import Recording, Response, check_response, time_window, whiten_averages
from ..adapters.forward import Loose, read_forward, read_space, without_directions
from ..adapters.noise import (
    NoisePriors,
    baseline_noise,
    further_noise,
    name_noise_priors,
    noise_shapes,
    type_scales,
)
from ..adapters.screening import Flaws, Screen
from ..adapters.sensors import Rank, Sensors
from ..adapters.window import ALL_FREQUENCIES, Band
from ..core.focal.dictionary import Dictionary
from ..core.focal.field_error import Channels
from ..core.noise.baseline import Baseline
from ..core.noise.epoch import Epoch
from ..core.noise.observation import Layout
from ..core.noise.trials import TrialNoise
from ..core.posterior.parcels import Parcels, cut_parcels
from ..core.reml.components import SourceCovariance
from ..core.reml.leadfield import SourceComponent
from ..priors import Context, Focal, Prior
from ..priors.resolve import hint_maps, prior_covariances, prior_support, unique_name
from .model import DIFFUSE, FocalPart, Model
from .noise import NoiseModel
from .stationary import StationaryModel

type Components = dict[str, SourceComponent]

# Priors derived from data are kept for one recording and its two halves.
_RECENT_SAMPLES = 3
_RECENT_FLAWS = 2  # each holds a lead field
_RESERVED = ("focal", DIFFUSE, "baseline", "baseline samples", "trials", "sensor noise")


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
    stationary: bool = False


class Workspace:
    """The whitened lead field and noise components, and each prior's costly products."""

    def __init__(self, info: mne.Info, fwd: mne.Forward, options: WorkspaceOptions) -> None:
        noise_cov, cleaning = options.noise_cov, options.cleaning
        check_types(info, fwd, noise_cov)
        named_noise = name_noise_priors(options.noise_priors)
        self.has_covariance, self.stationary = noise_cov is not None, bool(options.stationary)
        if noise_cov is None:  # the scales are then white noise already
            named_noise.pop("white", None)
        self.space = read_space(fwd)
        used = usable_info(info, fwd, noise_cov)
        operator, modelled = None, fwd["sol"]["row_names"]
        if cleaning is not None:
            operator = CleaningOperator.measure(cleaning, info, used.ch_names, modelled, noise_cov)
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
        logger.info(f"    {len(self.space)} source locations, {len(used.ch_names)} channels")
        self.context = Context(fwd, self.space, self.lead, self.anatomy)
        self._named_noise, self._whole, self._key = named_noise, self, b""
        self._narrower: dict[bytes, Workspace] = {}
        self._parcels: dict[tuple[int, ...], tuple[np.ndarray, Parcels]] = {}
        is_measured = noise_cov is not None and noise_cov.data.ndim == 2
        unmarked = IcaComponents.of(cleaning, used.ch_names, noise_cov)
        self.screen = Screen(self.sensors, self.lead, is_measured, unmarked)
        self._set_up()

    def without(self, flaws: Flaws) -> Workspace:
        """Return the workspace that is blind to bad channels and lost dimensions."""
        whole, key = self._whole, flaws.directions.tobytes()
        if not key:
            return whole
        if key == self._key:
            return self
        if (narrower := whole._narrower.get(key)) is None:
            narrower = copy.copy(whole)
            sensors, lead = without_directions(whole.sensors, whole.lead, flaws.directions)
            narrower.sensors, narrower.lead, narrower._key = sensors, lead, key
            narrower.context, narrower._narrower = replace(whole.context, lead=lead), {}
            narrower._set_up()
            whole._narrower = dict([*whole._narrower.items(), (key, narrower)][-_RECENT_FLAWS:])
        return narrower

    def _set_up(self) -> None:
        """Build what follows from the sensors and the lead field."""
        self._scales = type_scales(self.sensors)
        self._noise = dict(self._scales)
        for name, component in further_noise(self.sensors, self._named_noise).items():
            self._noise[unique_name(name, self._noise)] = component
        sensors, kinds = self.sensors, self.sensors.kinds
        self.channels = Channels(sensors.whitener, sensors.colorer, kinds)
        self._noise_model = NoiseModel(
            sensors, self.lead, self._noise, len(self._scales), self.has_covariance
        )
        self._lasting = _Shelf(self.context)
        self._recent: list[_Shelf] = []
        self._dictionaries: dict[Focal, tuple[Dictionary, list[str]]] = {}

    def parcels(self, counts: tuple[int, ...]) -> tuple[np.ndarray, Parcels]:
        """Return calibration's stand-ins for labels: each location's parcels, and their means."""
        if counts not in self._parcels:
            owners = cut_parcels(counts, self.lead.positions, self.anatomy.graph)
            normals = None if self.lead.vector else self.space.normals
            self._parcels[counts] = owners, Parcels.of(owners, normals)
        return self._parcels[counts]

    def prepare(self, priors: Sequence[Prior]) -> None:
        """Build what does not depend on the data, so that a faulty prior fails early."""
        for prior in sorted(priors, key=lambda prior: isinstance(prior, Focal)):
            if isinstance(prior, Focal):
                self.dictionary(prior)
            if not prior.uses_data:
                self.components(prior)
        self.model([prior for prior in priors if not prior.uses_data])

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

    def model(self, priors: Sequence[Prior], samples: np.ndarray | None = None) -> Model:
        """Assemble the priors. Those that use data read ``samples`` (n_modes, N)."""
        sources: Components = {}
        focal, masks = None, []
        for prior in priors:
            if isinstance(prior, Focal):
                (background,) = self.components(prior).values()
                dictionary = self.dictionary(prior)[0]
                focal = FocalPart(dictionary, prior.settings, background, self.channels, self.lead)
                continue
            for name, component in self.components(prior, samples).items():
                sources[unique_name(name, {*self._noise, *sources, *_RESERVED})] = component
            shelf = self._shelf(samples if prior.uses_data else None)
            mask = shelf.supports.get(prior, partial(prior_support, prior, shelf.context))
            masks += [] if mask is None else [mask]
        check_limit("components", len(self._noise) + len(sources))
        if masks:
            confine = partial(
                self._confined, mask=np.all(masks, axis=0), shelf=self._shelf(samples)
            )
            sources = confine(sources)
            if focal and (within := confine({DIFFUSE: focal.background}).get(DIFFUSE)):
                focal = replace(focal, background=within)
        return Model(self.lead, sources, focal)

    def stationary_model(
        self, priors: Sequence[Prior], samples: np.ndarray | None, baseline: Baseline | None = None
    ) -> StationaryModel:
        """Assemble the priors and the noise's components; ``baseline`` shows noise."""
        model = self.model(priors, samples)
        sources = model.sources or ({DIFFUSE: model.focal.background} if model.focal else {})
        noise = self._noise | baseline_noise(baseline)
        return StationaryModel(
            self.lead, sources, model.focal, noise=noise, scales=(*self._scales,), baseline=baseline
        )

    def read(
        self, response: Response, tmin: float | None, tmax: float | None, stationary: bool = False
    ) -> Recording:
        """Check and whiten a response."""
        check_response(response)
        return self.read_together([response], tmin, tmax, stationary=stationary)

    def read_together(
        self,
        responses: Sequence[Response],
        tmin: float | None,
        tmax: float | None,
        band: Band = ALL_FREQUENCIES,
        stationary: bool = False,
    ) -> Recording:
        """Whiten responses that have the same times, to be fitted under one prior."""
        window = time_window(responses[0].times, responses[0].info["sfreq"], tmin, tmax)
        n_outputs = len(self.space) * self.lead.readout.shape[1]
        check_limit("output values (sources × samples)", n_outputs * (window.stop - window.start))
        averages, conditions = read_averages(responses, self.screen, window)
        own = self.without(averages.flaws)
        recording, white, layout = whiten_averages(
            averages, own.sensors, window, band, not self.has_covariance
        )
        if stationary or self.stationary or band != ALL_FREQUENCIES:
            return own._completed(recording)
        trials = trial_noise(conditions, averages.naves, white, layout, own.sensors)
        return own._observed(recording, white, layout, trials)

    def simulated(self, data: np.ndarray, n_baseline: int, stationary: bool) -> Recording:
        """Describe a baseline and a window (n_modes, n_times) whose noise is white in time."""
        n_times = data.shape[1]
        baseline = Baseline(data[:, :n_baseline]) if n_baseline else None
        times = np.arange(n_times - n_baseline, dtype=float)
        recording = Recording([Epoch.white(data[:, n_baseline:])], times, baseline, 1.0, [], None)
        if stationary:
            return self._completed(recording)
        quiet = slice(0, n_baseline) if n_baseline else None
        layout = Layout(slice(n_baseline, n_times), quiet, True, np.zeros(n_times, bool))
        return self._observed(recording, data[None], layout, None)

    def read_trials(
        self,
        inst: mne.BaseEpochs | mne.io.BaseRaw,
        tmin: float | None,
        tmax: float | None,
        band: Band,
    ) -> Recording:
        """Whiten single trials, and reduce them to a bounded number of samples."""

        def sensors(flaws: Flaws) -> Sensors:
            return self.without(flaws).sensors

        needs_baseline = not self.has_covariance
        recording = read_trials(inst, self.screen, sensors, tmin, tmax, band, needs_baseline)
        return self.without(recording.flaws)._completed(recording)

    def _observed(
        self, recording: Recording, white: np.ndarray, layout: Layout, trials: TrialNoise | None
    ) -> Recording:
        """Measure the noise of whole averages (n_epochs, n_modes, n_times)."""
        naves = np.array([epoch.nave for epoch in recording.epochs])
        observation, noise = self._noise_model.measure(white, naves, layout, trials)
        if trials is not None:
            negated = partial(trials.negated, observation, noise, layout.window)
            recording = replace(recording, negated=negated)
        return replace(recording, observation=observation, noise=noise)

    def _completed(self, recording: Recording) -> Recording:
        """Let a baseline stand in for the covariance of a stationary model, if none is given."""
        if self.has_covariance or recording.baseline is None:
            return recording
        samples, spectrum = recording.baseline.samples, self.lead.spectrum
        shapes = noise_shapes(self.sensors, spectrum, samples @ samples.T / samples.shape[1])
        baseline = recording.baseline.with_covariance([np.ones(len(spectrum)), *shapes.values()])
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
