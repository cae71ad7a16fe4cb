"""The figures that have a target."""

import time
from functools import partial

import numpy as np
from mne.inverse_sparse import gamma_map
from speed_cases import SEED, Case
from speed_measure import Call, cpu_seconds, duration, exhaust, measure, number, ratio_table, table

import mne_reml

MEG, EEG = ("neuromag", "ico4"), ("mgh60", "ico4")
LARGE = ("neuromag", "ico5")
N_RESPONSES = 6


def engine():
    rng, size, rows = np.random.default_rng(SEED), 300, []
    gain = rng.standard_normal((size, 2000)) / np.arange(1, size + 1)[:, None] ** 0.7
    for count, most in ((5, 8), (40, 30)):
        # White noise, and the fields of groups of sources, of which every third is active.
        groups = np.array_split(gain, count - 1, axis=1)
        components = np.array([np.eye(size), *(group @ group.T for group in groups)])
        weights = np.r_[1.0, rng.uniform(0.5, 2, count - 1) * (np.arange(count - 1) % 3 == 0)]
        covariance = np.tensordot(weights, components, 1)
        data = np.linalg.cholesky(covariance) @ rng.standard_normal((size, 20))
        fit, inverse = measure(
            partial(mne_reml.fit_reml, data, components),
            partial(np.linalg.inv, covariance),
            budget=2,
        )
        name = f"`fit_reml`, {size} × 20, {count} components"
        rows.append((name, fit.seconds, "`numpy.linalg.inv`", inverse.seconds, most))
    return ratio_table(rows)


def cold_start():
    rows = []
    for case, most in ((Case(*MEG), 0.5), (Case(*EEG), 1)):
        own, other = measure(partial(_cold_variance, case), case.cold_dspm, budget=3)
        name = f"Identity with variances, from nothing, {case}"
        rows.append((name, own.seconds, "`make_inverse_operator` and dSPM", other.seconds, most))
    return ratio_table(rows)


def against_gamma_map():
    """Average over responses of one to three patches, since both solvers' times depend on them."""
    rows, peer_of_meg = [], None
    for layout, alpha, most in ((MEG, 0.06, 1 / 40), (EEG, 0.05, 1 / 5)):
        cases = [Case(*layout, n_sources=1 + i % 3, seed=i) for i in range(N_RESPONSES)]
        first = cases[1]
        first.estimate().credible_interval(calibrated=False)  # loads the compiled code
        times = []
        for case in cases:
            calls = partial(first.model.apply, case.evoked), partial(_gamma_map, case, alpha)
            times.append([cpu_seconds(call) for call in calls])
        own, peer = np.mean(times, axis=0)
        peer_of_meg = peer_of_meg or peer
        start = time.process_time()
        model = first.make_model()
        model.apply(first.evoked).credible_interval()
        interval = time.process_time() - start
        rows += [
            (f"`model.apply`, {first}", own, "`gamma_map`", peer, most),
            (f"First calibrated interval, {first}", interval, "`gamma_map` on MEG", peer_of_meg, 1),
            _further_interval("default priors", first, model),
            _further_interval("Identity", first, first.make_model("identity")),
        ]
    return ratio_table(rows)


def usual():
    """What each step costs, in seconds and in estimates of one to three patches."""
    columns = {}
    for layout in (MEG, EEG):
        cases = [Case(*layout, n_sources=1 + i % 3, seed=i) for i in range(N_RESPONSES)]
        crowded = [Case(*layout, n_sources=7, seed=i) for i in range(N_RESPONSES // 2)]
        first, labels = cases[1], cases[1].labels(68)
        first.calibrated_estimate().credible_interval()  # loads the compiled code
        model, bare = first.make_model(), mne_reml.make_inverse_model(first.head.info, first.fwd)
        bare.apply(first.evoked)

        def mean(run, prepare=lambda evoked: evoked, cases=cases):
            return np.mean([cpu_seconds(Call(run, partial(prepare, x.evoked))) for x in cases])

        def interval(evoked, model=model):
            return model.apply(evoked).credible_interval()

        def courses(evoked, model=model, labels=labels):
            return model.apply(evoked).label_time_course(labels)

        seconds = {
            "The first interval, with its calibration": mean(interval, cases=[first]),
            "An estimate": mean(model.apply),
            "An estimate of seven patches": mean(model.apply, cases=crowded),
            "An estimate without a covariance": mean(bare.apply),
            "A further estimate with all its intervals": mean(interval),
            "1,000 draws of 68 labels": mean(lambda own: own.draws(1000), courses),
            "A simultaneous band on them": mean(
                lambda own: own.credible_interval(simultaneous=True), courses
            ),
            "Building a model": cpu_seconds(first.make_model),
            "MNE's operator and dSPM": cpu_seconds(first.cold_dspm),
        }
        unit = seconds["An estimate"]
        columns[str(first)] = [f"{duration(x)} ({number(x / unit)})" for x in seconds.values()]
    return table(("Step", *columns), zip(seconds, *columns.values(), strict=True))


def groups():
    """Fit 20 subjects and 200, and ask for the population's raw label bands."""
    case, rows = Case("biosemi32", "ico2", 60, n_sources=1), []
    evokeds = [case.simulator(seed).evoked for seed in range(200)]

    def run(count):
        group = mne_reml.apply_group(evokeds[:count], case.fwd, case.head.noise_cov)
        group.mean.label_time_course(case.labels(10)).credible_interval(calibrated=False)

    run(2)
    for count in (20, 200):
        (cost,) = measure(partial(run, count))
        rows.append((f"{count} of {case}", duration(cost.seconds), number(cost.megabytes)))
    return table(("Subjects", "Time", "Peak MB"), rows)


def large():
    case = Case(*LARGE)
    identity, smoothness, default = measure(
        partial(_cold_variance, case, loose=1.0),
        partial(case.make_model, "smoothness", loose=1.0),
        partial(_cold_variance, case, None, loose=1.0, pick_ori="vector"),
        budget=5,
    )
    name = f"Building Smoothness, {case}, free"
    peak = [
        (f"Default priors with variances, {case}, free, vector", number(default.megabytes), "1,000")
    ]
    return "\n\n".join(
        [
            ratio_table([(name, smoothness.seconds, "Identity from nothing", identity.seconds, 3)]),
            table(("Call", "Peak MB", "Target"), peak),
        ]
    )


def scaling():
    """Compare each call with itself on more input."""
    base = Case("biosemi128", "ico3", 1000)
    short, wide = Case("biosemi128", "ico3"), Case("biosemi128", "ico5")
    long = Case("biosemi128", "ico3", 10_000)
    kernel, rows = short.model.make_kernel(short.evoked), []

    def whole(case, priors):
        return lambda: case.invert(priors).credible_interval(calibrated=False)

    def of_labels(count):
        labels = wide.labels(count)
        return Call(lambda stc: stc.label_time_course(labels).variance, wide.estimate)

    def of_epochs(count, call):
        return partial(call, short.epochs(count))

    pairs = []
    for name, priors in (
        ("default priors", None),
        ("Identity", "identity"),
        ("Smoothness", "smoothness"),
    ):
        more_sources = wide.fwd["nsource"] / short.fwd["nsource"]
        pairs += [
            (f"Locations, {name}", more_sources, whole(short, priors), whole(wide, priors)),
            (f"Samples, {name}", 10, whole(base, priors), whole(long, priors)),
        ]
    pairs.append(("Labels, with variances", 10, of_labels(50), of_labels(500)))
    for name, call in (
        ("`make_kernel`", short.model.make_kernel),
        ("`apply_epochs`", lambda epochs: exhaust(kernel.apply_epochs(epochs))),
    ):
        pairs.append((f"Epochs, {name}", 10, of_epochs(30, call), of_epochs(300, call)))
    for name, factor, *calls in pairs:
        less, more = measure(*calls, budget=1)
        growth = factor, more.seconds / less.seconds, more.megabytes / less.megabytes
        rows.append((name, *map(number, growth)))
    return table(("More of", "Input ×", "Time ×", "Memory ×"), rows)


def _cold_variance(case, priors="identity", **options):
    return case.invert(priors, **options).variance


def _further_interval(name, case, model):
    """Time all intervals of one more estimate, on a model that has run its calibration."""
    estimate = partial(model.apply, case.evoked)
    estimate().credible_interval()
    own, other = measure(Call(lambda stc: stc.credible_interval(), estimate), estimate, budget=1)
    return f"Further interval, {name}, {case}", own.seconds, "`model.apply`", other.seconds, 1


def _gamma_map(case, alpha):
    try:
        gamma_map(case.evoked, case.fwd, case.head.noise_cov, alpha, loose=0)
    except Exception as error:  # how MNE reports, after all its work, that it found nothing
        if "No active dipoles" not in str(error):
            raise
