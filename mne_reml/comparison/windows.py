"""The time windows in which models are compared."""

from collections.abc import Sequence

import numpy as np

from ..adapters.evoked import Response, check_response, time_window

type Windows = float | Sequence[tuple[float, float]]


def checked_windows(evoked: Response, windows: Windows) -> list[tuple[float, float]]:
    """Return the (tmin, tmax) of each window in seconds, once all fit the response."""
    check_response(evoked)
    times, sfreq = evoked.times, evoked.info["sfreq"]
    try:
        given = np.asarray(windows, float)
    except TypeError, ValueError:
        given = np.zeros(0)  # refused below
    if given.ndim == 0:
        after = times[times > -0.5 / sfreq]
        if not 0.5 < given * sfreq < len(after) + 0.5:
            raise ValueError(
                f"A window length must lie between one sample and the {len(after) / sfreq:.4g} s "
                f"from time zero on, got {windows!r}. Times are in seconds."
            )
        length = round(float(given) * sfreq)
        pieces = np.split(after, length * np.arange(1, len(after) // length))
        return [(float(piece[0]), float(piece[-1])) for piece in pieces]
    if given.shape[1:] != (2,) or not given.size or not np.isfinite(given).all():
        raise ValueError(f"windows must be a length or a list of (tmin, tmax), got {windows!r}.")
    for tmin, tmax in given:
        time_window(times, sfreq, tmin, tmax)
    return [(tmin, tmax) for tmin, tmax in given.tolist()]
