"""Write a paper's methods paragraph from an estimate's record."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from .._utils.summaries import counted
from ..calibration.record import Calibration
from ..core.posterior.combined import ModelAverage
from .fit import Fit
from .uncertainty import Uncertainty

_SENSORS = {"mag": "magnetometer", "grad": "gradiometer", "eeg": "EEG channel"}
_PLACES = {"surface": "on the cortex", "volume": "in the brain", "mixed": "in and on the brain"}
_PRIORS = {
    "Identity": "a minimum-norm prior",
    "Smoothness": "a smoothness prior",
    "Prelocalization": "a prior from multivariate source prelocalization",
    "Beamformer": "a beamformer prior",
}


def methods_paragraph(
    record: dict[str, Any], fit: Fit, uncertainty: Uncertainty, subject: str | None
) -> str:
    """Describe the fit, and whether the estimate was since morphed to ``subject``."""
    is_average = isinstance(uncertainty.view.base, ModelAverage)
    sentences = [*_data(record, fit), *_head(record), *_model(record, is_average)]
    sentences += _intervals(record, uncertainty.calibration())
    if record["sources"]["subject"] not in (None, subject) and subject:
        sentences.append(f"The estimate and its uncertainty were morphed to {subject}.")
    sentences.append(f"The random seed was {record['seed']}.")
    return " ".join(sentences)


def _data(record: dict[str, Any], fit: Fit) -> Iterator[str]:
    versions, (tmin, tmax), naves = record["versions"], record["window"], record["nave"]
    counts = Counter(record["channels"].values())
    sensors = _joined(counted(n, _SENSORS.get(kind, kind)) for kind, n in sorted(counts.items()))
    yield (
        f"Sources were estimated with mne_reml {versions['mne_reml']} and MNE-Python "
        f"{versions['mne']}, from {sensors} (rank {fit.rank}), between {1e3 * tmin:z.0f} and "
        f"{1e3 * tmax:z.0f} ms at {record['sfreq']:.5g} Hz."
    )
    trials = _joined(f"{nave:.4g}" for nave in naves)
    if len(naves) == 1:
        yield f"The response was the average of {trials} trial{'s' * (naves[0] != 1)}."
    else:
        weights = _joined(f"{weight:g}" for weight in record["contrast"])
        yield (
            f"{len(naves)} conditions, of {trials} trials, were fitted under one prior, and "
            f"weighted by {weights} in this estimate."
        )
    if fit.bad_channels:
        yield f"The fit set aside {_joined(fit.bad_channels)} as faulty or interpolated."
    if record["settings"]["cleaning"]:
        yield "The linear cleaning of the data was also applied to the forward model."
    origins = ["the given covariance"] * record["settings"]["noise_cov"]
    origins += ["the trials' differences from their average"] * record["noise_from_trials"]
    yield f"The noise was estimated from {_joined(origins) or 'the averaged data'}."


def _head(record: dict[str, Any]) -> Iterator[str]:
    sources, settings = record["sources"], record["settings"]
    if sources["template"]:
        yield "The head was a three-layer boundary-element model of the fsaverage template."
    loose = _joined(
        {0: "fixed", 1: "free"}.get(value, f"loose ({value:g})") for value in settings["loose"]
    )
    depth = f"depth weighting of {settings['depth']:g}" if settings["depth"] else ""
    yield (
        f"There were {sources['count']:,} sources {_PLACES[sources['kind']]}, with {loose} "
        f"orientations and {depth or 'no depth weighting'}."
    )


def _model(record: dict[str, Any], is_average: bool) -> Iterator[str]:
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


def _intervals(record: dict[str, Any], calibration: Calibration | None) -> Iterator[str]:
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


def _joined(items: Iterable[str]) -> str:
    words = list(items)
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
