"""Find the samples whose mean was subtracted, where their record has gone stale."""

import numpy as np

_EXACT = 1e-6  # of the data's power; a mean that is zero but for single precision
_CLEARLY_LESS = 0.05  # in power; one mean of noise is not that far below another by chance


def subtracted_samples(data: np.ndarray, first: int, last: int) -> tuple[int, int]:
    """Return the first and last sample of the baseline of data (n_epochs, n_modes, n_times).

    The record says ``first`` to ``last``, which may lie outside the data. But ``shift_time``
    moves the times and not the record, so a span of that length with a zero mean overrules it.
    """
    n_times, length = data.shape[2], last - first + 1
    rows = data.reshape(-1, n_times)
    stated = rows[:, max(first, 0) : max(last + 1, 0)]
    stated_power = np.mean(stated.mean(axis=1) ** 2) if stated.size else np.inf
    # Off the sampling grid, the same interval can hold one sample more or fewer.
    sizes = range(max(length - 1, 2), min(length + 1, n_times) + 1)
    if not sizes or (stated.size and stated_power <= _EXACT * np.mean(stated**2)):
        return first, last
    sums = np.pad(np.cumsum(rows, axis=1), ((0, 0), (1, 0)))
    powers = {n: np.mean((sums[:, n:] - sums[:, :-n]) ** 2, axis=0) / n**2 for n in sizes}
    size = min(sizes, key=lambda n: powers[n].min())
    start = int(powers[size].argmin())
    # After filtering or decimation no mean is exactly zero, so it is held against that of noise.
    if stated.size:
        usual = stated_power * stated.shape[1] / size  # a mean of fewer samples is noisier
    else:
        if_white = rows[:, start : start + size].var(axis=1).mean() / size
        usual = min(max(np.quantile(powers[size], 0.25), _EXACT * if_white), if_white)
    is_zero = powers[size][start] < _CLEARLY_LESS * usual
    return (start, start + size - 1) if is_zero else (first, last)
