"""Find wild samples, and time courses that are not the brain's: offsets, drifts and hum."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

from .span import MAD, Residuals, Span

WILD = 8.0  # SDs; the tails of real noise reach about six
_RAISED = 2.0  # SDs; noise seldom stays above
BRIEF = 0.1  # of the samples; a channel that is wild for longer is bad throughout
_MOST_TRIED = 4  # channels; if so many are wild for a source's sake, the others are too
_LINE = 10.0  # times the power of the frequencies beside it
# Times the power of the noise at its loudest frequencies. The noise's own random walk holds a drift
# of less, and a hole in that walk would make what is left of it pass for a response.
_LOUD = 100.0
_PLATEAU = 9  # cosines; an offset and a drift, or a line, fill under half of them


def wild_times(span: Span, data: np.ndarray) -> np.ndarray:
    """Return a mask (n_times,) of the samples that are wild in most channels at once."""
    centred = data - np.median(data, axis=1, keepdims=True)
    sizes = np.median(np.abs(span.rough(centred)), axis=0)
    wild = np.zeros(len(sizes), bool)
    runs = ndimage.find_objects(ndimage.label(sizes > WILD * np.median(sizes))[0])
    for (run,) in runs:
        peak = run.start + sizes[run].argmax()
        field = centred[:, peak]
        wild[run] = span.is_rough(field) or (_is_sudden(sizes, peak) and not span.is_dipolar(field))
    return wild


def wild_values(residuals: Residuals) -> tuple[int, np.ndarray] | None:
    """Return the channel with the wildest value and a mask (n_times,) of its wild ones, if any."""
    values = residuals.values - np.median(residuals.values, axis=1, keepdims=True)
    sizes = np.abs(values)
    # Each is judged against its channel at other times, and the other channels at its time.
    own, others = np.median(sizes, axis=1, keepdims=True), np.median(sizes, axis=0)
    usual = np.maximum(own, others) / MAD
    wild = (sizes > WILD * usual) & (sizes == sizes.max(axis=0)) & (own > 0)
    peaks = np.max(sizes * wild, axis=1)
    for channel in np.argsort(-peaks)[: min(np.count_nonzero(peaks), _MOST_TRIED)]:
        peak = np.argmax(sizes[channel] * wild[channel])
        if _is_sudden(sizes[channel], peak):
            return int(channel), wild[channel]
        if residuals.is_fault(channel, values[channel] * wild[channel]):
            # A pop decays and a filtered spike rings, until they sink into the noise.
            flanks = ndimage.binary_dilation(sizes[channel] > _RAISED * usual[channel])
            return int(channel), ndimage.binary_propagation(wild[channel], mask=flanks)
    return None


def _is_sudden(sizes: np.ndarray, at: np.integer) -> bool:
    """Tell whether something comes and goes within a sample, as the brain's activity does not."""
    return bool(sizes[at] > WILD * np.sort(sizes[max(at - 1, 0) : at + 2])[-2])


def bridged(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return rows (n, n_times) with straight lines across the samples in a mask."""
    result, known = values.copy(), np.flatnonzero(~gaps)
    if gaps.any():
        result[:, gaps] = [np.interp(np.flatnonzero(gaps), known, row[known]) for row in values]
    return result


def rough_courses(spans: Sequence[Span], data: np.ndarray) -> np.ndarray:
    """Return the courses (k, n_times) that are far louder than the noise, in a rough field.

    The first span is white in the channels, and the last in the noise.
    """
    rough = spans[-1].rough(data)
    if data.shape[1] < 2 * _PLATEAU:
        return np.zeros((0, data.shape[1]))
    power = np.sum(fft.dct(rough, norm="ortho") ** 2, axis=0)
    level = np.median(np.lib.stride_tricks.sliding_window_view(power, _PLATEAU), axis=1).max()
    # The loudest of many courses is loud by chance too.
    chance = (1 + np.sqrt(power.sum() / max(level, 1e-300) / len(rough))) ** 2
    energies, maps = np.linalg.eigh(rough @ rough.T)
    loud = energies > max(_LOUD, 2 * chance) * level
    courses = (maps[:, loud] / np.sqrt(energies[loud])).T @ rough
    # What fills all frequencies is noise in a fixed direction, which the covariance can hold.
    shares = np.sort(fft.dct(courses, norm="ortho") ** 2)[:, -_PLATEAU:].sum(axis=1)
    courses = courses[shares > 1 / 2]
    return courses[[spans[0].is_rough(data @ course) for course in courses]]


def hum(
    span: Span, data: np.ndarray, frequencies: Sequence[float], baseline: np.ndarray
) -> np.ndarray:
    """Return sines and cosines (k, n_times) at those frequencies where the data have a line.

    Frequencies are in cycles a sample. Unlike a driven response, hum fills the ``baseline`` too,
    which is a mask (n_times,).
    """
    modes, n_times = span.rows @ data, data.shape[1]
    modes, lines = modes - modes.mean(axis=1, keepdims=True), [np.zeros((0, n_times))]
    steps, taper = np.array([0, -4, -3, 3, 4]), np.hanning(n_times)  # beyond the taper's main lobe
    for frequency in frequencies:
        if not steps.max() < frequency * n_times < n_times / 2:
            continue
        waves = np.exp(2j * np.pi * np.outer(frequency + steps / n_times, np.arange(n_times)))
        power = np.sum(np.abs(modes @ (waves * taper).T) ** 2, axis=0)
        line = np.array([waves[0].real, waves[0].imag])
        if power[0] <= _LINE * power[1:].max():
            continue
        if baseline.sum() * frequency >= 1:
            early, whole = (np.linalg.lstsq(line.T[at], modes.T[at])[0] for at in (baseline, ...))
            if np.sum(early * whole) < np.sum(whole**2) / 2:
                continue
        lines.append(line)
    return np.vstack(lines)


def course_filters(modes: np.ndarray, courses: np.ndarray) -> np.ndarray:
    """Return rows (k, n_times) that measure the courses where modes (n, n_times) are quiet.

    Plain least squares would take a part of the response with them.
    """
    weights = np.ones(modes.shape[1])
    for _ in range(4):
        filters = np.linalg.pinv((courses * weights).T) * weights
        power = np.mean((modes - modes @ filters.T @ courses) ** 2, axis=0)
        power = ndimage.uniform_filter1d(power, max(1, round(BRIEF * len(power))))
        weights = (np.maximum(power, np.median(power)) + 1e-300) ** -0.5
        weights /= weights.max()
    return filters
