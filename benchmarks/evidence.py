"""Measure how fair and how fast the comparison of priors is, for docs/priors.md.

    python benchmarks/evidence.py meg
    python benchmarks/evidence.py eeg

Sources are patches finer than the solver's grid, seen through a misplaced head, in noise that is
coloured in space and time.
"""

import argparse
from functools import cache, partial
from time import process_time

import mne
import numpy as np
from scipy import signal

import mne_reml
from mne_reml.priors import Location
from mne_reml.simulation import Patches, Simulator

SENSORS = {"meg": "ctf151", "eeg": "biosemi64"}
WINS = 3.0  # nats
DISTANT = 0.04  # m from the source's centre to the label's nearest vertex
LOWPASS = 40.0  # Hz
N_TIMED = 5


class World:
    """The template head, with labels of 2 cm radius that cover its cortex."""

    def __init__(self, modality, sfreq=200.0):
        head = mne_reml.datasets.template_head(SENSORS[modality], "ico4")
        self.fwd, self.cov = head.fwd, head.noise_cov
        self.info = mne.Info(head.info, sfreq=sfreq, lowpass=LOWPASS)
        # A low-pass filter's poles, and one more for a falling spectrum.
        poles = signal.butter(4, LOWPASS, fs=sfreq)[1]
        simulator = partial(
            Simulator,
            self.info,
            self.fwd,
            noise=self.cov,
            iir_filter=np.convolve(poles, [1, -np.exp(-45 / sfreq)]),
            tmin=-0.2,
            tmax=0.4,
            forward_error=mne_reml.ForwardError(),
        )
        self.simulator = simulator(Patches(1, radius=(0.002, 0.012)), snr=(-15, -5))
        self._silent = simulator(Patches(amplitude=0))
        self.labels, left = [], self.simulator.positions
        while len(left):
            self.labels.append(head.label(1e3 * left[0], 20))
            gaps = np.linalg.norm(left[:, None] - self.labels[-1].pos, axis=2).min(axis=1)
            left = left[gaps > 1e-4]

    def case(self, seed):
        """Return a response to one source, and its centre (3,) in the MRI frame."""
        evoked, _, centres = self.simulator(seed)
        return evoked, centres[0]

    def noise(self, seed):
        """Return a response with no source in it."""
        return self._silent(seed).evoked


def choose_labels(world, centre, seed):
    """Return the indices of the label that holds a point, and of a random distant one."""
    gaps = np.array([np.linalg.norm(label.pos - centre, axis=1).min() for label in world.labels])
    return gaps.argmin(), np.random.default_rng(seed).choice(np.flatnonzero(gaps >= DISTANT))


def share(log_factors):
    return (
        f"wins {np.mean(np.array(log_factors) > WINS):4.0%}, median {np.median(log_factors):7.1f}"
    )


def location_models(world):
    """Return a function that compares identity with identity plus each of some labels."""
    models = {str(i): ["identity", label] for i, label in enumerate(world.labels)}
    every = mne_reml.make_model_set(
        world.info, world.fwd, {"alone": "identity"} | models, noise_cov=world.cov
    )

    def log_factors(evoked, indices):
        table = every.compare(evoked, names=["alone", *map(str, indices)])
        return [table.log_bayes_factor(str(i), "alone") for i in indices]

    return log_factors


def locations(make_world, seeds):
    world = make_world()
    log_factors, results = location_models(world), []
    for seed in seeds:
        evoked, centre = world.case(seed)
        results.append(log_factors(evoked, choose_labels(world, centre, seed)))
    names = "label with the source", "distant label"
    for name, column in zip(names, np.transpose(results), strict=True):
        print(f"identity + {name:<22} against identity: {share(column)}")


def decimation(make_world, seeds):
    world = make_world(sfreq=600.0)
    log_factors, changes = location_models(world), []
    for seed in seeds:
        evoked, centre = world.case(seed)
        holder = choose_labels(world, centre, seed)[:1]
        full, *fewer = (log_factors(evoked.copy().decimate(n), holder)[0] for n in (1, 3, 5))
        changes.append(np.abs(np.array(fewer) / full - 1))
    for rate, column in zip((200, 120), np.transpose(changes), strict=True):
        print(
            f"600 Hz decimated to {rate} Hz: the log BF changes by a median of "
            f"{np.median(column):.1%}, and by under 25% in {np.mean(column < 0.25):.0%}"
        )


def identity_draw(world, gain, whitener, seed, evoked_like):
    """Record currents that are independent between locations, as strong as the noise."""
    noise = world.noise(seed)
    # The fields of independent currents, drawn in as many dimensions as there are sensors.
    field = gain @ np.random.default_rng([seed, 1]).normal(size=(len(gain), len(noise.times) + 100))
    if evoked_like:
        field = signal.sosfiltfilt(
            signal.butter(4, 20, fs=noise.info["sfreq"], output="sos"), field
        )
    field = field[:, 50:-50] * (noise.times > 0 if evoked_like else 1)
    field *= np.linalg.norm(whitener @ noise.data) / np.linalg.norm(whitener @ field)
    noise.data += field
    return noise


def derived(make_world, seeds):
    world, names = make_world(), ("prelocalization", "beamformer")
    models = {"alone": "identity"} | {name: ["identity", name] for name in names}
    model_set = mne_reml.make_model_set(
        world.info, world.fwd, models, noise_cov=world.cov, loose=0, depth=None
    )
    fixed = mne.convert_forward_solution(world.fwd, force_fixed=True)["sol"]
    gain = fixed["data"][[fixed["row_names"].index(name) for name in world.info.ch_names]]
    gain = np.linalg.qr(gain.T.astype(float), mode="r").T
    whitener = mne.cov.compute_whitener(world.cov, world.info, pca=True)[0]
    draws = {
        "identity prior, white": lambda seed: identity_draw(world, gain, whitener, seed, False),
        "identity prior, slow, after 0": lambda seed: identity_draw(
            world, gain, whitener, seed, True
        ),
        "one focal source": lambda seed: world.case(seed)[0],
    }
    for kind, draw in draws.items():
        responses = list(map(draw, seeds))
        for criterion in ("evidence", "likelihood"):
            factors = []
            for evoked in responses:
                table = model_set.compare(evoked, criterion=criterion)
                factors.append([table.log_bayes_factor(name, "alone") for name in names])
            for name, column in zip(names, np.transpose(factors), strict=True):
                print(f"{kind:<30} {criterion:<10} + {name:<15} {share(column)}", flush=True)


def speed(make_world, seeds):
    world = make_world()

    def seconds(function, evoked, priors):
        start = process_time()
        function(evoked, world.fwd, priors, noise_cov=world.cov)
        return process_time() - start

    for second in ("identity", "prelocalization"):
        ratios = []
        for seed in seeds[:N_TIMED]:
            evoked, centre = world.case(seed)
            labels = [Location(world.labels[i]) for i in choose_labels(world, centre, seed)]
            given = evoked, ["smoothness", second, *labels]
            one = seconds(mne_reml.apply_inverse, *given)
            ratios.append(seconds(mne_reml.compare_priors, *given) / one)
        print(f"15 models of smoothness, {second} and two labels: {np.median(ratios):.1f} inverses")


STUDIES = {study.__name__: study for study in (locations, decimation, derived, speed)}


def main(world_class=World):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modality", choices=SENSORS)
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    arguments = parser.parse_args()
    mne.set_log_level("ERROR")
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.cases)
    make_world = cache(partial(world_class, arguments.modality))
    for name in arguments.studies:
        STUDIES[name](make_world, seeds)


if __name__ == "__main__":
    main()
