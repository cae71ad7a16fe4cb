"""Read averages or trials, and choose conditions among them."""

import argparse
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import mne

type Response = mne.Evoked | mne.BaseEpochs


def read_averages_or_trials(path: Path) -> list[mne.Evoked] | mne.BaseEpochs:
    """Read a file by what it holds, whatever its name."""
    kind = mne.what(path)
    if kind == "raw":
        raise ValueError(
            "it is a continuous recording. Cut it into epochs first, or use mne-reml power."
        )
    return mne.read_epochs(path) if kind == "epochs" else mne.read_evokeds(path)


def choose_responses(
    content: list[mne.Evoked] | mne.BaseEpochs,
    conditions: Sequence[str | None],
    args: argparse.Namespace,
) -> list[Response]:
    """Return each condition with the channels and the baseline that were asked for.

    None stands for a file's only average, or for all of its trials.
    """
    choose = _average if isinstance(content, list) else _trials
    chosen = [choose(content, condition) for condition in conditions]
    for (one, first), (other, second) in combinations(zip(conditions, chosen, strict=True), 2):
        if first is second or (
            isinstance(first, mne.BaseEpochs) and {*first.selection} & {*second.selection}
        ):
            raise ValueError(f"The conditions {one!r} and {other!r} share trials.")
    return [prepare(response, args) for response in chosen]


def prepare(response: Response | mne.io.BaseRaw, args: argparse.Namespace) -> Response:
    """Give data the channels, the montage and the baseline that were asked for, in place."""
    if args.channels:
        # Compensated MEG is right only with its reference channels.
        needs_references = args.channels != "eeg" and "ref_meg" in response
        response.pick([args.channels, *(["ref_meg"] if needs_references else [])])
    if args.montage:
        response.set_montage(_montage(args.montage), match_case=False, on_missing="warn")
    if args.baseline:
        response.apply_baseline(tuple(args.baseline), verbose="warning")
    return response


def _montage(name: str) -> mne.channels.DigMontage:
    if name in mne.channels.get_builtin_montages():
        return mne.channels.make_standard_montage(name)
    raise ValueError(f"--montage must be one of {', '.join(mne.channels.get_builtin_montages())}.")


def _average(evokeds: list[mne.Evoked], condition: str | None) -> mne.Evoked:
    # A file may hold each average's standard error under the same name.
    averages = [evoked for evoked in evokeds if evoked.kind == "average"] or evokeds
    matches = [evoked for evoked in averages if condition in (None, evoked.comment)]
    if not matches:
        matches = [evoked for i, evoked in enumerate(averages) if str(i) == condition]
    if len(matches) != 1:
        choices = ", ".join(f"{i} {evoked.comment!r}" for i, evoked in enumerate(averages))
        raise ValueError(f"Choose one response with --condition, by index or name: {choices}.")
    return matches[0]


def _trials(epochs: mne.BaseEpochs, condition: str | None) -> mne.BaseEpochs:
    if condition is None:
        return epochs
    # Not any string, which MNE would go on to evaluate as a query of the metadata.
    tags = set(condition.split("/"))
    if any(tags <= set(name.split("/")) for name in epochs.event_id) and len(epochs[condition]):
        return epochs[condition]
    choices = ", ".join(map(repr, epochs.event_id))
    raise ValueError(f"No trial is of the condition {condition!r}. The events are {choices}.")
