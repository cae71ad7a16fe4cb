"""Write a paper's methods paragraph from an estimate's record."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from .._utils.summaries import counted
from ..calibration.record import Calibration
from ..core.posterior.combined import ModelAverage
from .fit import Fit
from .uncertainty import Uncertainty

type Record = dict[str, Any]

_SENSORS = {"mag": "magnetometer", "grad": "gradiometer", "eeg": "EEG channel"}
_PLACES = {"surface": "on the cortex", "volume": "in the brain", "mixed": "in and on the brain"}
_PRIORS = {
    "Identity": "a minimum-norm prior",
    "Smoothness": "a smoothness prior",
    "Prelocalization": "a prior from multivariate source prelocalization",
    "Beamformer": "a beamformer prior",
}


def methods_paragraph(
    record: Record, fit: Fit, uncertainty: Uncertainty, subject: str | None
) -> str:
    """Describe the fit, and whether the estimate was since morphed to ``subject``."""
    fits = record.get("subjects") or [record | {"rank": fit.rank}]
    is_average = isinstance(uncertainty.view.base, ModelAverage)
    sentences = [*_data(fits, fit.bad_channels), *_head(fits), *_model(fits[0], is_average)]
    if "group_size" in fits[0]:
        sentences.append(
            f"Each of {fits[0]['group_size']} subjects was fitted alone, and then again under a "
            "prior that preferred the places and times at which the others had sources."
        )
    if "subjects" in record:
        sentences += _group(record, (uncertainty.lender or uncertainty).calibration())
    else:
        sentences += _intervals(record, uncertainty.calibration())
    own = record.get("morphed_to") or fits[0]["sources"]["subject"]
    if own not in (None, subject) and subject:
        sentences.append(f"The estimate and its uncertainty were morphed to {subject}.")
    sentences.append(f"The random seed was {record['seed']}.")
    return " ".join(sentences)


def _data(fits: list[Record], bad_channels: list[str]) -> Iterator[str]:
    first = fits[0]
    versions, (tmin, tmax) = first["versions"], first["window"]
    counts = [Counter(own["channels"].values()) for own in fits]
    sensors = _joined(
        _counted([own[kind] for own in counts], _SENSORS.get(kind, kind))
        for kind in sorted(set().union(*counts))
    )
    yield (
        f"Sources were estimated with mne_reml {versions['mne_reml']} and MNE-Python "
        f"{versions['mne']}, from {sensors} (rank {_range(own['rank'] for own in fits)}), between "
        f"{1e3 * tmin:z.0f} and {1e3 * tmax:z.0f} ms at {first['sfreq']:.5g} Hz."
    )
    naves = [_range(each, ".4g") for each in zip(*(own["nave"] for own in fits), strict=True)]
    trials = _joined(naves)
    if len(naves) == 1:
        whose = "The" if len(fits) == 1 else "Each subject's"
        yield f"{whose} response was the average of {trials} trial{'s' * (trials != '1')}."
    else:
        weights = _joined(f"{weight:g}" for weight in first["contrast"])
        yield (
            f"{len(naves)} conditions, of {trials} trials, were fitted under one prior, and "
            f"weighted by {weights} in this estimate."
        )
    if bad_channels:
        yield f"The fit set aside {_joined(bad_channels)} as faulty or interpolated."
    if aside := [len(own["bad_channels"]) for own in fits if own.get("bad_channels")]:
        yield (
            f"In {counted(len(aside), 'subject')}, the fit set aside {_counted(aside, 'channel')} "
            "as faulty or interpolated."
        )
    for where in _where(own["settings"]["cleaning"] for own in fits):
        yield f"The linear cleaning of the data was also applied to the forward model{where}."
    origins = {
        "the given covariance": [own["settings"]["noise_cov"] for own in fits],
        "the trials' differences from their average": [own["noise_from_trials"] for own in fits],
    }
    origins["the averaged data"] = [not any(x) for x in zip(*origins.values(), strict=True)]
    used = _joined(name + where for name, holds in origins.items() for where in _where(holds))
    yield f"The noise was estimated from {used}."


def _head(fits: list[Record]) -> Iterator[str]:
    sources, settings = fits[0]["sources"], fits[0]["settings"]
    for where in _where(own["sources"]["template"] for own in fits):
        yield f"The head was a three-layer boundary-element model of the fsaverage template{where}."
    count = _range(own["sources"]["count"] for own in fits)
    loose = _joined(
        {0: "fixed", 1: "free"}.get(value, f"loose ({value:g})") for value in settings["loose"]
    )
    depth = f"depth weighting of {settings['depth']:g}" if settings["depth"] else ""
    yield (
        f"There were {count} sources {_PLACES[sources['kind']]}, with {loose} "
        f"orientations and {depth or 'no depth weighting'}."
    )


def _model(record: Record, is_average: bool) -> Iterator[str]:
    settings = record["settings"]
    if is_average:
        yield "Several models were averaged by their evidence; the likeliest is described here."
    priors = [*map(_prior, settings["priors"])]
    priors += [] if settings["stationary"] else ["a diffuse background"]
    yield f"The model had {_joined(priors) or 'no prior on the sources'}."
    if settings["weights"] is not None:
        yield "The variances were held at given values, the same at all times."
    else:
        when = "the same at all times" if settings["stationary"] else "varying over time"
        yield (
            f"The variances, {when}, were learned by restricted maximum likelihood (ReML; Mattout "
            "et al., 2006)."
        )


def _prior(prior: dict[str, Any]) -> str:
    if prior["class"] != "Focal":
        return _PRIORS.get(prior["class"], f"the prior “{prior['name']}”")
    radii = _joined(f"{1e3 * radius:g}" for radius in prior["extents"])
    return (
        f"a focal prior (up to {counted(prior['max_sources'], 'source')}, with radii of "
        f"{radii} mm; {prior['n_draws']:,} draws from {prior['n_chains']} Markov chains)"
    )


def _intervals(record: Record, calibration: Calibration | None) -> Iterator[str]:
    if calibration is None:
        yield "Credible intervals were the model's own, with no calibration."
        return
    error, count = record["settings"]["forward_error"], calibration.description.get("n_simulations")
    parts = [f"{1e3 * error['shift']:g} mm in position", f"{error['rotation']:g}° in rotation"]
    parts += [f"{100 * error['amplitude']:g}% in amplitude"]
    parts += [f"{error['orientation']:g}° in cortical orientation"] * bool(error["orientation"])
    yield (
        f"Credible intervals allowed for root-mean-square errors of the head model of "
        f"{_joined(parts)}, and were calibrated on {f'{count:,} ' if count else ''}simulated "
        "responses (after Huseynov et al.)."
    )


def _group(record: Record, calibration: Calibration | None) -> Iterator[str]:
    effect, count = record["effect"], len(record["subjects"])
    if record["morphed_to"]:
        yield f"The subjects' estimates were morphed to {record['morphed_to']}."
    if effect["kind"] == "mean":
        yield f"This estimate is the population's mean, from {count} subjects."
    elif effect["kind"] == "difference":
        first = round(sum(effect["values"]))
        yield f"This estimate is the mean of {first} subjects less that of {count - first} others."
    else:
        held = f", with {counted(len(effect['confounds']), 'confound')} held constant"
        yield f"This estimate is the slope on a covariate{held * bool(effect['confounds'])}."
    yield "Regions held the places that the subjects' sources scattered about."
    shared = "."
    if effect["kind"] == "mean":
        shared = ", and the bias that they shared, as judged " + (
            "from the model alone."
            if calibration is None
            else "by a calibration of the first subject's fit (after Huseynov et al.)."
        )
    yield (
        "Intervals were Student's, and held the spread between subjects and their own "
        f"uncertainty{shared}"
    )


def _where(holds: Iterable[Any]) -> list[str]:
    """Say in how many subjects something holds: in no words if in all, and not at all if none."""
    each = [*map(bool, holds)]
    return [""] if all(each) else [f" in {counted(sum(each), 'subject')}"] * any(each)


def _range(values: Iterable[float], spec: str = ",") -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(x, spec) for x in (ordered[0], ordered[-1])))


def _counted(counts: list[int], noun: str) -> str:
    return f"{_range(counts)} {noun}{'s' * (set(counts) != {1})}"


def _joined(items: Iterable[str]) -> str:
    words = list(items)
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
