"""Invert two halves of real trials apart, and see how much of one holds in the other.

    python benchmarks/split_half.py s1-epo.fif s2-epo.fif --fwd s1-fwd.fif s2-fwd.fif
    python benchmarks/split_half.py *-epo.fif --subjects-dir DIR --subject NAME --trans FILE \\
        --bem FILE
    python benchmarks/split_half.py *-epo.fif    # on the template head

Trials go to the halves in turn, within each event code. A half's noise covariance is that of its
own trials less their average; with --trials, mne_reml gets the trials and no covariance.

Predicted   The share of the other half's response that a field predicts: 1 is all of it, 0 is no
            better than silence. It is corrected for that half's noise, so it can pass 1 by chance.
            Beside mne_reml are MNE's minimum norm (lambda2 = 1/9) and the half's plain average.
Sure        Sources with a probability of 0.9 or more, in both halves together.
Repeat      Those that pair with a sure source of the other half within 20 mm.
False       Averages with half the trials negated, and so no response, that have a sure source.
Seed        With another random_state: the change in the currents, relative to their norm, and the
            sure sources that stay within 20 mm.
Log BF      fit.response_log_bf: the least of the halves, and the most with no response.

The last row has the median of each share, the sum of each count, and the extremes of the log BF.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import mne
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import mne_reml

SURE = 0.9
SAME_PLACE = 0.02  # m
FEWEST_TRIALS = 8  # so that a half's negated average still has two trials of each sign
PREDICTORS = ("mne_reml", "minimum norm", "average")


@dataclass
class Scores:
    """One row of the table."""

    n_trials: int
    predicted: np.ndarray  # one share for each of PREDICTORS
    n_sure: int
    n_repeated: int
    false_alarms: list[bool]
    seed_change: float
    n_kept: int
    response_log_bfs: list[float]
    null_log_bfs: list[float]

    def cells(self):
        shares = ["–" if np.isnan(share) else f"{share:.2f}" for share in self.predicted]
        return {
            "Trials": self.n_trials,
            **{f"Predicted, {name}": text for name, text in zip(PREDICTORS, shares, strict=True)},
            "Sure": self.n_sure,
            "Repeat": self.n_repeated,
            "False alarms": f"{sum(self.false_alarms)} of {len(self.false_alarms)}",
            "Seed, change": f"{self.seed_change:.0%}",
            "Seed, sure that stay": self.n_kept,
            "Log BF, response": f"{min(self.response_log_bfs):.1f}",
            "Log BF, none": f"{max(self.null_log_bfs):.1f}",
        }


def summarize(rows):
    with_response = [row.predicted for row in rows if not np.isnan(row.predicted).any()]
    return Scores(
        n_trials=sum(row.n_trials for row in rows),
        predicted=np.median(with_response or [rows[0].predicted], axis=0),
        n_sure=sum(row.n_sure for row in rows),
        n_repeated=sum(row.n_repeated for row in rows),
        false_alarms=[alarm for row in rows for alarm in row.false_alarms],
        seed_change=np.median([row.seed_change for row in rows]),
        n_kept=sum(row.n_kept for row in rows),
        response_log_bfs=[value for row in rows for value in row.response_log_bfs],
        null_log_bfs=[value for row in rows for value in row.null_log_bfs],
    )


def read_trials(path, options):
    """Return the good MEG and EEG channels of the trials, cleaned as the options ask."""
    epochs = mne.read_epochs(path)
    epochs.pick(mne.pick_types(epochs.info, meg=True, eeg=True, ref_meg=False))
    if options.lowpass:
        epochs.filter(None, options.lowpass)
    if options.baseline:
        epochs.apply_baseline(tuple(options.baseline))
    if "eeg" in epochs:
        if options.reject:
            epochs.drop_bad({"eeg": 1e-6 * options.reject})
        if len(epochs):
            epochs.set_eeg_reference(projection=True)
    if len(epochs) < FEWEST_TRIALS:
        raise SystemExit(f"{path} has {len(epochs)} usable trials; {FEWEST_TRIALS} are needed.")
    return epochs.apply_proj()


def forward_maker(options):
    """Return a function from a recording's number and info to its forward model."""
    if options.fwd:
        return lambda number, info: mne.read_forward_solution(
            options.fwd[number % len(options.fwd)]
        )
    if not options.bem:
        return lambda number, info: mne_reml.datasets.template_head(info, options.spacing).fwd
    src = mne.setup_source_space(
        options.subject, options.spacing, subjects_dir=options.subjects_dir, add_dist="patch"
    )
    try:
        bem = mne.read_bem_solution(options.bem)
    except RuntimeError:  # the file has only the surfaces
        bem = mne.make_bem_solution(mne.read_bem_surfaces(options.bem))
    return lambda number, info: mne.make_forward_solution(info, options.trans, src, bem)


def by_event_code(epochs):
    return np.argsort(epochs.events[:, 2], kind="stable")


def split(epochs):
    """Deal the trials out in turn, so that the halves share conditions and slow changes."""
    order = by_event_code(epochs)
    return [epochs[np.sort(order[first::2])] for first in (0, 1)]


def without_response(epochs, rng):
    """Negate one trial of each neighbouring pair."""
    pairs = by_event_code(epochs)[: len(epochs) // 2 * 2].reshape(-1, 2)
    signs = np.zeros(len(epochs))
    signs[pairs] = rng.choice([-1, 1], (len(pairs), 1)) * [1, -1]
    # Left in, the response would still cancel in the average, but pass for noise in the trials.
    null = epochs[np.flatnonzero(signs)].subtract_evoked()
    return null.apply_function(
        lambda trials: trials * signs[signs != 0, None, None], channel_wise=False
    )


def noise_covariance(epochs):
    cov = mne.compute_covariance(epochs.copy().subtract_evoked(), method="oas")
    cov["data"] *= len(epochs) / (len(epochs) - 1)  # the average took one trial's worth of noise
    return cov


def invert(epochs, fwd, options, seed=0):
    common = dict(tmin=options.tmin, tmax=options.tmax, random_state=seed)
    common["calibration"] = None if options.uncalibrated else "auto"
    if options.trials:
        return mne_reml.apply_inverse(epochs, fwd, **common)
    cov = noise_covariance(epochs)
    return mne_reml.apply_inverse(epochs.average(), fwd, noise_cov=cov, **common)


def minimum_norm_field(epochs, fwd):
    evoked = epochs.average()
    operator = mne.minimum_norm.make_inverse_operator(evoked.info, fwd, noise_covariance(epochs))
    _, residual = mne.minimum_norm.apply_inverse(
        evoked, operator, 1 / 9, "MNE", return_residual=True
    )
    return mne.combine_evoked([evoked.pick(residual.ch_names), residual], [1, -1])


def predicted_shares(epochs, averages, fields):
    """Score pairs of fields, one from each half, against the other half's average.

    The halves' noises are independent. So for a field p from the half a, 2 p·b − p·p estimates
    the response's power less that of p's error, and a·b estimates the response's power.
    """
    # A fit may leave channels unused, and it covers only the window.
    every_field = [field for pair in fields for field in pair]
    names = [n for n in epochs.ch_names if all(n in field.ch_names for field in every_field)]
    times, is_eeg = every_field[0].times, np.equal(epochs.get_channel_types(names), "eeg")
    noise_levels = np.sqrt(epochs.get_data(names).var(axis=0).mean(axis=1, keepdims=True))

    def scaled(evoked):
        data = evoked.get_data(names)[:, evoked.time_as_index(times, use_rounding=True)]
        if is_eeg.any():
            data[is_eeg] -= data[is_eeg].mean(axis=0)
        return (data / noise_levels).ravel()

    first, second = map(scaled, averages)
    if (power := first @ second) <= 0:
        return np.full(len(fields), np.nan)
    gains = [
        [2 * p @ other - p @ p for p, other in zip(map(scaled, pair), (second, first), strict=True)]
        for pair in fields
    ]
    return np.mean(gains, axis=1) / power


def sure_places(stc):
    # Calibration sets a region's size and not its probability, so its cost is spared.
    regions = stc.credible_regions(calibrated=False)
    return np.reshape([r.peak_position for r in regions if r.probability >= SURE], (-1, 3))


def count_pairs(places, other_places):
    is_near = cdist(places, other_places) <= SAME_PLACE
    return int(is_near[linear_sum_assignment(is_near, maximize=True)].sum())


def relative_change(stc, other):
    size = max(np.linalg.norm(stc.data), np.linalg.norm(other.data))
    return np.linalg.norm(stc.data - other.data) / size if size else 0.0


def log_bfs(stcs):
    return [stc.fit.response_log_bf for stc in stcs]


def measure(epochs, fwd, options):
    halves, rng = split(epochs), np.random.default_rng(0)
    stcs = [invert(half, fwd, options) for half in halves]
    reseeded = [invert(half, fwd, options, seed=1) for half in halves]
    nulls = [
        invert(without_response(half, rng), fwd, options)
        for half in halves
        for _ in range(options.nulls)
    ]
    averages = [half.average() for half in halves]
    fields = [
        [stc.fit.predicted() for stc in stcs],
        [minimum_norm_field(half, fwd) for half in halves],
        averages,
    ]
    places = [sure_places(stc) for stc in stcs]
    return Scores(
        n_trials=len(epochs),
        predicted=predicted_shares(epochs, averages, fields),
        n_sure=sum(map(len, places)),
        n_repeated=2 * count_pairs(*places),
        false_alarms=[len(sure_places(null)) > 0 for null in nulls],
        seed_change=np.mean(list(map(relative_change, stcs, reseeded, strict=True))),
        n_kept=sum(map(count_pairs, places, map(sure_places, reseeded), strict=True)),
        response_log_bfs=log_bfs(stcs),
        null_log_bfs=log_bfs(nulls),
    )


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("epochs", nargs="+", type=Path, help="one Epochs file a recording")
    add("--fwd", nargs="+", type=Path, help="one forward model for all, or one a recording")
    add("--subjects-dir", type=Path, help="with the next three, builds the forward models")
    add("--subject")
    add("--trans", help='a file, or "fsaverage"')
    add("--bem", type=Path, help="a solution, or its surfaces")
    add("--spacing", default="ico4", help="of the sources that are built (ico4)")
    add("--lowpass", type=float, metavar="HZ", help="filter the trials first")
    add("--baseline", type=float, nargs=2, metavar=("START", "END"), help="correct for this, in s")
    add("--reject", type=float, metavar="MICROVOLTS", help="drop trials whose EEG spans more")
    add("--tmin", type=float, default=0.0, help="start of the window to fit and score, in s (0)")
    add("--tmax", type=float, help="its end")
    add("--nulls", type=int, default=2, help="averages with no response, for each half (2)")
    add("--trials", action="store_true", help="give mne_reml the Epochs and no covariance")
    add("--uncalibrated", action="store_true", help="take raw probabilities, which is far quicker")
    options = parser.parse_args()
    anatomy = [options.subjects_dir, options.subject, options.trans, options.bem]
    if any(anatomy) and (options.fwd or not all(anatomy)):
        parser.error("give --fwd, or all of --subjects-dir, --subject, --trans and --bem, or none")
    if options.fwd and len(options.fwd) not in (1, len(options.epochs)):
        parser.error("--fwd takes one file, or as many as there are Epochs files")
    if options.nulls < 1:
        parser.error("--nulls must be at least 1")
    for path in [*options.epochs, *(options.fwd or [options.bem])]:
        if path and not path.is_file():
            parser.error(f"there is no file {path}")
    return options


def print_row(cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main():
    options = parse_options()
    mne.set_log_level("error")
    make_forward, rows = forward_maker(options), []
    for number, path in enumerate(options.epochs):
        epochs = read_trials(path, options)
        rows.append(measure(epochs, make_forward(number, epochs.info), options))
        cells = rows[-1].cells()
        if number == 0:
            print_row(["Recording", *cells])
            print("|-" * (1 + len(cells)) + "|")
        print_row([path.name, *cells.values()])
    if len(rows) > 1:
        print_row(["All", *summarize(rows).cells().values()])


if __name__ == "__main__":
    main()
