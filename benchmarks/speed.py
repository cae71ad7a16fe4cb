"""Time every public call beside MNE's nearest equivalent; see docs/speed.md.

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/speed.py
    python benchmarks/speed.py --only cores

The first counts CPU time. The second counts wall-clock time, so it needs two idle cores and runs
only when it is named. Both use the template head, and need the ``test`` extra and Linux or macOS.
"""

import argparse
import time
import warnings

import matplotlib
import mne
import speed_calls
import speed_processes
import speed_targets
from threadpoolctl import threadpool_limits

PARTS = {
    "usual": speed_targets.usual,
    "engine": speed_targets.engine,
    "cold": speed_targets.cold_start,
    "gamma-map": speed_targets.against_gamma_map,
    "large": speed_targets.large,
    "scaling": speed_targets.scaling,
    "groups": speed_targets.groups,
    "calls": speed_calls.by_size,
    "other-calls": speed_calls.at_one_size,
    "processes": speed_processes.commands,
    "cores": speed_processes.cores,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    default = [name for name in PARTS if name != "cores"]
    parser.add_argument("--only", nargs="+", choices=PARTS, default=default, help="parts to run")
    names = parser.parse_args().only
    matplotlib.use("Agg")
    mne.set_log_level("error")
    warnings.simplefilter("ignore", RuntimeWarning)
    for name in names:
        start = time.perf_counter()
        with threadpool_limits(1):
            tables = PARTS[name]()
        print(f"## {name} ({time.perf_counter() - start:.0f} s)\n\n{tables}\n", flush=True)


if __name__ == "__main__":
    main()
