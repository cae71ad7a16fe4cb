"""Localisation error and coverage on the template head, beside MNE's solvers on the same cases.

    python benchmarks/accuracy.py [meg] [eeg] [--rough] [--write]

docs/benchmarks.md defines the cases and the figures.
"""

import argparse
from collections import defaultdict

import mne
import numpy as np
from accuracy_cases import NO_SOURCE, make_simulator, true_heads
from markdown_tables import table, write_rows
from mne.inverse_sparse import gamma_map
from mne.minimum_norm import apply_inverse, make_inverse_operator, prepare_inverse_operator
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from tqdm import tqdm

import mne_reml
from mne_reml.metrics import interval_score, localization_error

# gamma_map takes four times as long on a 306-channel helmet.
SENSORS = {"meg": "ctf151", "eeg": "biosemi64"}
SOLVERS = ("mne_reml", "`gamma_map`", "sLORETA", "dSPM")
LAMBDA2S = (81, 9, 1, 1 / 9, 1 / 81)
LEVELS = (0.95, 0.5)
SURE = 0.9  # the probability from which a region counts as a claim
GHOST_DISTANCE = 0.02  # m
WORST_ERROR = 100  # mm; what a solver that finds nothing is charged


class Peers:
    """MNE's solvers, each with every setting that it may choose from."""

    def __init__(self, head, nave, alphas):
        self.head, self.alphas = head, alphas
        operator = make_inverse_operator(head.info, head.fwd, head.noise_cov)
        self.operators = {
            (method, lambda2): prepare_inverse_operator(operator, nave, lambda2, method)
            for method in ("sLORETA", "dSPM")
            for lambda2 in LAMBDA2S
        }

    def currents(self, evoked):
        """Yield each (solver, setting) with its estimate after time zero."""
        evoked = evoked.copy().crop(0)
        for alpha in self.alphas:
            yield ("`gamma_map`", f"`alpha` {alpha:g}"), self._gamma_map(evoked, alpha)
        for (method, lambda2), operator in self.operators.items():
            stc = apply_inverse(evoked, operator, lambda2, method, prepared=True)
            yield (method, f"`lambda2` {lambda2:.2g}"), stc.data

    def _gamma_map(self, evoked, alpha):
        fwd = self.head.fwd
        try:
            stc = gamma_map(evoked, fwd, self.head.noise_cov, alpha, loose=0)
        except Exception as error:  # how MNE reports that it found nothing
            if "No active dipoles" not in str(error):
                raise
            return np.zeros(fwd["nsource"])
        return stc.expand([part["vertno"] for part in fwd["src"]]).data


def sure_regions(stc, level):
    return [region for region in stc.credible_regions(level) if region.probability >= SURE]


def score_regions(stc, centres, positions):
    """Yield each figure's name with its values in one response."""
    nearest = positions[cdist(centres, positions).argmin(axis=1)]
    for level in LEVELS:
        regions = sure_regions(stc, level)
        holds = np.reshape(
            [cdist(nearest, region.positions).min(axis=1) < 1e-6 for region in regions],
            (len(regions), len(centres)),
        )
        yield ("region", level), holds.any(axis=1)
        yield ("recall", level), holds.any(axis=0)
        yield ("radius", level), [1e3 * region.radius for region in regions]
    # One source a centre, so that the pieces of a split source count as ghosts.
    peaks = np.reshape([region.peak_position for region in regions], (-1, 3))
    is_near = cdist(peaks, centres) <= GHOST_DISTANCE
    yield "ghosts", [len(peaks) - is_near[linear_sum_assignment(is_near, maximize=True)].sum()]


def score_intervals(kind, estimate, truth, n_rows):
    """Yield the figures of the strongest rows, each at its peak: that is where a user looks."""
    size = np.abs(estimate.data)
    rows = np.argsort(-size.max(axis=1))[:n_rows]
    peaks = rows, size[rows].argmax(axis=1)
    true = truth[peaks]
    for level in LEVELS:
        lower, upper = (
            (bound if isinstance(bound, np.ndarray) else bound.data)[peaks]
            for bound in estimate.credible_interval(level)
        )
        yield (kind, level), (lower <= true) & (true <= upper)
        yield (kind, level, "score"), [interval_score(true, lower, upper, level)]
        yield (kind, level, "score of zero"), [interval_score(true, 0 * true, 0 * true, level)]


def measure(sensors, rough, n_cases, alphas):
    """Return the errors by (solver, setting) and our other figures, as one entry a response."""
    head = mne_reml.datasets.template_head(sensors, "ico4")
    simulators, silence = true_heads(head, rough), make_simulator(head, NO_SOURCE)
    positions = silence.positions
    labels = [head.label(1e3 * point, 20) for point in positions[:: len(positions) // 100]]
    model = mne_reml.make_inverse_model(head.info, head.fwd, noise_cov=head.noise_cov)
    peers = Peers(head, silence(0).evoked.nave, alphas)

    errors, figures = defaultdict(list), defaultdict(list)
    for seed in tqdm(range(n_cases), sensors, leave=False, disable=None):
        evoked, truth, centres = simulators[seed % len(simulators)](seed)
        stc = model.apply(evoked)
        ours = ("mne_reml", "defaults"), stc.data[:, stc.times >= 0]
        for solver, currents in (ours, *peers.currents(evoked)):
            distances = 1e3 * localization_error(currents, positions, centres)
            errors[solver].append(np.minimum(distances, WORST_ERROR))
        true_courses = truth.extract_label_time_course(labels, head.fwd["src"], mode="mean_flip")
        for name, values in (
            *score_regions(stc, centres, positions),
            *score_intervals("vertex", stc, truth.data, 3),
            *score_intervals("label", stc.label_time_course(labels), true_courses, 2),
            ("false alarm", [bool(sure_regions(model.apply(silence(seed).evoked), 0.95))]),
        ):
            figures[name].append(values)
    return errors, figures


def mean(responses):
    values = np.concatenate(responses)
    return values.mean() if len(values) else np.nan


def mean_with_error(responses, digits, scale=1):
    """Format a mean ± its standard error. Responses are independent; values within one are not."""
    centre, count = mean(responses), sum(map(len, responses))
    if not count:
        return "–"
    deviations = [np.sum(np.subtract(values, centre)) for values in responses]
    error = np.linalg.norm(deviations) / count
    return f"{scale * centre:.{digits}f} ± {scale * error:.{digits}f}"


def percent(responses):
    return mean_with_error(responses, digits=0, scale=100)


def make_rows(errors, figures):
    """Return one row of each table, by the table's title."""
    best = {
        solver: min((key for key in errors if key[0] == solver), key=lambda key: mean(errors[key]))
        for solver in SOLVERS
    }
    radii = np.concatenate(figures["radius", 0.95])
    intervals = {}
    for kind in ("vertex", "label"):
        intervals |= {f"{kind.title()}, {p:.0%}": percent(figures[kind, p]) for p in LEVELS}
        score = mean(figures[kind, 0.95, "score"]) / mean(figures[kind, 0.95, "score of zero"])
        intervals[f"{kind.title()} score"] = f"{score:.2f}"
    return {
        "Mean peak error (mm)": {s: mean_with_error(errors[key], 1) for s, key in best.items()},
        "Median peak error (mm), and each peer's best setting": {
            f"Median, {solver}": f"{np.median(np.concatenate(errors[key])):.1f}"
            + ("" if solver == "mne_reml" else f" ({key[1]})")
            for solver, key in best.items()
        },
        "Regions": {
            **{f"Region, {p:.0%}": percent(figures["region", p]) for p in LEVELS},
            "Recall": percent(figures["recall", 0.95]),
            "Ghosts": mean_with_error(figures["ghosts"], 2),
            "Radius (mm)": f"{np.median(radii):.1f}" if len(radii) else "–",
            "False alarms": f"{np.sum(figures['false alarm'])} of {len(figures['false alarm'])}",
        },
        "Intervals": intervals,
        "Headline": {
            **{f"{s} (mm)": f"{mean(errors[key]):.1f}" for s, key in best.items()},
            "95% regions hold": f"{mean(figures['region', 0.95]):.0%}",
            "95% intervals hold": f"{mean(figures['vertex', 0.95]):.0%}",
        },
    }


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("modalities", nargs="*", choices=SENSORS, help="by default, both")
    add("--rough", action="store_true", help="with the errors of an ordinary lab's head model")
    add("--cases", type=int, default=60, help="responses, and as many of noise alone (60)")
    add("--alphas", type=float, nargs="+", default=[0.05], help="gamma_map gets the best (0.05)")
    add("--write", action="store_true", help="put the rows in the README and docs/benchmarks.md")
    arguments = parser.parse_args()
    if arguments.cases < 1:
        parser.error("--cases must be at least 1")
    if arguments.write and any(
        getattr(arguments, name) != parser.get_default(name) for name in ("cases", "alphas")
    ):
        parser.error("the pages describe the default --cases and --alphas, so --write needs them")
    return arguments


def main():
    arguments = parse_arguments()
    mne.set_log_level("error")
    tables = defaultdict(list)
    for modality in arguments.modalities or SENSORS:
        results = measure(SENSORS[modality], arguments.rough, arguments.cases, arguments.alphas)
        run = {"Sensors": modality.upper(), "Head": "rough" if arguments.rough else "good"}
        for title, row in make_rows(*results).items():
            tables[title].append(run | row)
    for title, rows in tables.items():
        print(f"{title}\n\n{table(rows)}\n")
    if arguments.write:
        for title, rows in tables.items():
            write_rows("README.md" if title == "Headline" else "docs/benchmarks.md", rows, n_keys=2)


if __name__ == "__main__":
    main()
