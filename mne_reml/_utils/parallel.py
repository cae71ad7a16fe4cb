"""Run independent jobs through joblib, with progress and one result for any ``n_jobs``."""

import logging
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from mne.utils import logger


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_thread() -> Any:
    """Return a context in which BLAS uses one thread.

    On matrices this small, NumPy's and SciPy's thread pools slow each other severalfold.
    It also makes rounding, and so every draw, the same on any number of cores.
    """
    return _controller().limit(limits=1, user_api="blas")


class _Shared:
    """A function that looks large, so that joblib sends it to Dask's workers only once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __sizeof__(self) -> int:
        return 2**20


def _run_batch[T](function: Callable[..., T], batch: Sequence[tuple]) -> list[T]:
    with one_thread():
        return [function(*arguments) for arguments in batch]


def _is_watched() -> bool:
    """Tell whether standard error is a terminal or a notebook."""
    stream = sys.stderr
    return stream is not None and (stream.isatty() or "ipykernel" in type(stream).__module__)


def run_all[T](
    function: Callable[..., T], jobs: Sequence[tuple], n_jobs: int | None, label: str
) -> list[T]:
    """Return ``function(*arguments)`` for each job, in order, on joblib's current backend."""
    from joblib import Parallel, delayed, effective_n_jobs
    from joblib.parallel import get_active_backend
    from tqdm.auto import tqdm

    n_workers = effective_n_jobs(n_jobs)
    # Each batch ships the model to a worker, so there are few; interleaved, they are even.
    n_batches = len(jobs) if n_workers == 1 else min(len(jobs), 4 * n_workers)
    streams = get_active_backend()[0].supports_return_generator
    shared = _Shared(function)
    # Numba would compile everything again for read-only arrays, so they are copied on write.
    batches = Parallel(n_jobs, return_as="generator" if streams else "list", mmap_mode="c")(
        delayed(_run_batch)(shared, jobs[i::n_batches]) for i in range(n_batches)
    )
    results: list[Any] = [None] * len(jobs)
    # A log file would keep every redrawing of the bar.
    quiet = not (logger.isEnabledFor(logging.INFO) and _is_watched())
    with tqdm(total=len(jobs), desc=label, disable=quiet, delay=0.5, leave=False) as progress:
        for i, batch in enumerate(batches):
            results[i::n_batches] = batch
            progress.update(len(batch))
    return results
