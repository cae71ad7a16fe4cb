"""What the components in a fit's report stand for, in plain words."""

_TYPES = {"eeg": "electrodes", "mag": "magnetometers", "grad": "gradiometers"}
_MEANINGS = {
    **{f"noise {kind}": f"the assumed noise of the {name}" for kind, name in _TYPES.items()},
    **{f"white {kind}": f"independent noise in the {name}" for kind, name in _TYPES.items()},
    "covariance error": "noise that the covariance's own samples missed",
    "trial noise": "how the trials differ from their average",
    "baseline": "noise as it is before and beside the response",
    "baseline samples": "the same, without smoothing",
    "channel noise": "each channel's own noise",
    "sensor noise": "the part of that which the other channels do not share",
    "rough brain noise": "ongoing activity with detailed fields",
    "plain brain noise": "ongoing activity all over the brain",
    "smooth brain noise": "ongoing activity with broad fields",
    "focal": "a few patches of current",
    "diffuse": "a weak response anywhere",
    "identity": "independent currents everywhere",
    "smoothness": "currents that are alike between neighbours",
    "prelocalization": "currents whose fields match the data",
    "beamformer": "currents where a beamformer finds power",
}


def meaning(name: str) -> str:
    """Describe a component of ``fit.weights``. One that the user named speaks for itself."""
    return _MEANINGS.get(name, "")
