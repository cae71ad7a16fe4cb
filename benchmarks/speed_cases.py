"""The inputs of the speed benchmark, all on the template head."""

from dataclasses import dataclass
from functools import cache, cached_property

import mne
import numpy as np
from mne import minimum_norm

import mne_reml
from mne_reml.simulation import Patches, Simulator

LAMBDA2 = 1 / 9
NAVE = 100
SEED = 8000


@cache
def template(sensors, spacing):
    head = mne_reml.datasets.template_head(sensors, spacing)
    if sensors == "neuromag":  # as in MNE's sample recording, which leaves 305 channels
        head.info["bads"] = ["MEG 2443"]
    return head


@dataclass
class Case:
    """A head, a response of some patches on it, and what both packages build from them."""

    sensors: str | tuple[str, str]
    spacing: str | float
    n_times: int = 120
    n_sources: int = 2
    seed: int = 0

    def __post_init__(self):
        self.evoked = self.simulator(np.random.default_rng([SEED, self.seed])).evoked

    def __str__(self):
        n_channels = len(self.head.info.ch_names) - len(self.head.info["bads"])
        return f"{n_channels} × {self.fwd['nsource']:,} × {self.n_times:,}"

    @property
    def head(self):
        return template(self.sensors, self.spacing)

    @property
    def fwd(self):
        return self.head.fwd

    @property
    def is_surface(self):
        return self.fwd["src"].kind == "surface"

    @cached_property
    def simulator(self):
        """A quarter of the samples are baseline, and the noise is correlated in time."""
        first, sfreq = -(self.n_times // 4), self.head.info["sfreq"]
        return Simulator(
            self.head.info,
            self.fwd,
            Patches(self.n_sources),
            noise=self.head.noise_cov,
            iir_filter=[1, -0.6],
            nave=NAVE,
            tmin=first / sfreq,
            tmax=(first + self.n_times - 1) / sfreq,
            forward_error=mne_reml.ForwardError(),
        )

    def epochs(self, count):
        """Return trials of the response in noise."""
        evoked = self.evoked
        noise = np.random.default_rng(SEED).standard_normal((count, *evoked.data.shape))
        noise = np.linalg.cholesky(self.head.noise_cov.data) @ noise
        return mne.EpochsArray(evoked.data + noise, evoked.info, tmin=evoked.tmin)

    def raw(self, n_times):
        trials = self.epochs(-(-n_times // self.n_times)).get_data()
        return mne.io.RawArray(np.hstack(list(trials))[:, :n_times], self.evoked.info)

    def labels(self, count):
        """Return labels of the locations within 15 mm of random ones."""
        rng, labels = np.random.default_rng(SEED), []
        for i in range(count):
            side = i % len(self.fwd["src"])
            part = self.fwd["src"][side]
            points = part["rr"][part["vertno"]]
            inside = np.linalg.norm(points - rng.choice(points), axis=1) < 0.015
            labels.append(mne.Label(part["vertno"][inside], hemi=("lh", "rh")[side], name=str(i)))
        return labels

    def make_model(self, priors=None, **options):
        head = self.head
        return mne_reml.make_inverse_model(
            head.info, head.fwd, priors, noise_cov=head.noise_cov, **options
        )

    def invert(self, priors=None, **options):
        """Go from nothing to an estimate."""
        return mne_reml.apply_inverse(
            self.evoked, self.fwd, priors, noise_cov=self.head.noise_cov, **options
        )

    @cached_property
    def model(self):
        return self.make_model()

    @cached_property
    def calibrated_model(self):
        """It has a brief calibration, whose intervals cost what those of a full one do."""
        return self.make_model(calibration=self.calibrate())

    def calibrate(self):
        return mne_reml.calibrate(self.model, self.evoked, n_simulations=10)

    def estimate(self):
        return self.model.apply(self.evoked)

    def calibrated_estimate(self):
        return self.calibrated_model.apply(self.evoked)

    def make_operator(self):
        head = self.head
        return minimum_norm.make_inverse_operator(head.info, head.fwd, head.noise_cov)

    @cached_property
    def operator(self):
        return self.make_operator()

    @property
    def mne_options(self):
        """Ask MNE for the components that mne_reml returns."""
        return {"lambda2": LAMBDA2, "pick_ori": "normal" if self.is_surface else "vector"}

    def dspm(self, operator=None):
        operator = self.operator if operator is None else operator
        return minimum_norm.apply_inverse(self.evoked, operator, method="dSPM", **self.mne_options)

    def cold_dspm(self):
        return self.dspm(self.make_operator())
