"""Measure the time and memory of calls, and write them as Markdown."""

import gc
import time
import tracemalloc
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_REPEATS = 15


class Call(NamedTuple):
    """``run(prepare())``, of which only ``run`` counts. It keeps a cache from serving a repeat."""

    run: Callable
    prepare: Callable


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cpu_seconds(call):
    """Return the CPU time of one run of a function or a Call."""
    run, arguments = _prepared(call)
    start = time.process_time()
    run(*arguments)
    return time.process_time() - start


def peak_megabytes(call):
    """Return the most memory that one run holds at once, beyond its inputs."""
    run, arguments = _prepared(call)
    tracemalloc.start()
    try:
        run(*arguments)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def measure(*calls, budget=0.2):
    """Return each call's Cost: the median over rounds that fill ``budget`` seconds.

    The calls take turns, so that a change in the machine's load leaves their ratio alone. Tracing
    memory slows a call, so it gets a run of its own, which also warms it up.
    """
    peaks = [peak_megabytes(call) for call in calls]
    rounds, end = [], time.process_time() + budget
    while not rounds or (time.process_time() < end and len(rounds) < MAX_REPEATS):
        rounds.append([cpu_seconds(call) for call in calls])
    gc.collect(1)
    return [Cost(*pair) for pair in zip(np.median(rounds, axis=0), peaks, strict=True)]


def exhaust(estimates):
    """Run a generator to its end, keeping nothing."""
    deque(estimates, maxlen=0)


def number(value, digits=2):
    """Write a number to some significant digits, without an exponent."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if rounded >= 10 ** (digits - 1) else f"{rounded:#.{digits}g}"


def duration(seconds):
    return f"{number(seconds)} s" if seconds >= 0.995 else f"{number(1e3 * seconds)} ms"


def table(header, rows):
    lines = ["| " + " | ".join(cells) + " |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|-" * len(header) + "|", *lines[1:]])


def ratio_table(rows):
    """Tabulate rows of (call, seconds, reference, its seconds, the highest ratio aimed at)."""
    return table(
        ("Call", "Time", "Against", "Time", "Ratio", "Target"),
        [
            (
                name,
                duration(own),
                against,
                duration(other),
                number(own / other),
                _goal(own / other, most),
            )
            for name, own, against, other, most in rows
        ],
    )


def _goal(ratio, most):
    return "" if most is None else f"{most:g}, {'met' if ratio <= most else '**missed**'}"


def _prepared(call):
    return (call.run, (call.prepare(),)) if isinstance(call, Call) else (call, ())
