"""What needs a process of its own: imports, compilation, the command line, threads and workers."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import mne
import numpy as np
from speed_cases import Case
from speed_measure import duration, number, ratio_table, table
from speed_targets import MEG

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
ONE_THREAD = dict.fromkeys(THREAD_VARIABLES, "1")
FILES = ("s-ave.fif", "s-fwd.fif", "--cov", "s-cov.fif")

# A child's peak memory starts from its parent's, so a small process stands between.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
"""
COMMAND = "import sys; from mne_reml.cli import main; sys.exit(main())"
READ = """
import mne
mne.set_log_level("error")
evoked, cov = mne.read_evokeds("s-ave.fif", 0), mne.read_cov("s-cov.fif")
fwd = mne.read_forward_solution("s-fwd.fif")
"""
DSPM = f"""{READ}
operator = mne.minimum_norm.make_inverse_operator(evoked.info, fwd, cov)
mne.minimum_norm.apply_inverse(evoked, operator).save("dspm", "h5", overwrite=True)
"""
RAW_INTERVAL = f"""{READ}
import mne_reml
mne_reml.apply_inverse(evoked, fwd, noise_cov=cov, calibration=None).credible_interval()
"""
WALL_CLOCK = f"""{READ}
import sys, time, timeit
import mne_reml
def invert(priors=None, n_jobs=None):
    return mne_reml.apply_inverse(evoked, fwd, priors, noise_cov=cov, n_jobs=n_jobs)
stc = invert()
stc.credible_interval(calibrated=False)
for statement in sys.argv[2:]:
    print(*timeit.repeat(statement, number=1, repeat=int(sys.argv[1]), globals=globals()))
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: list[str]


def python(folder, script, *arguments, environment=ONE_THREAD):
    """Run a script in a new interpreter, and return its CPU time, peak memory and lines."""
    inherited = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
    done = subprocess.run(
        [sys.executable, "-c", LAUNCHER, sys.executable, "-c", script, *arguments],
        cwd=folder,
        env=inherited | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    *output, usage = done.stdout.splitlines()
    return Run(*map(float, usage.split()), output)


def commands():
    case = Case(*MEG)
    with tempfile.TemporaryDirectory() as folder:
        _write_inputs(case, Path(folder))
        imports = (
            "import mne_reml",
            "from mne_reml import apply_inverse",
            "from mne import SourceEstimate",
        )
        rounds = [[python(folder, line).seconds for line in imports] for _ in range(5)]
        package, solver, peer = np.median(rounds, axis=0)
        against = f"`{imports[2]}`", peer
        ratios = [
            (f"`{imports[0]}`", package, *against, 1.3),
            (f"`{imports[1]}`", solver, *against, None),
        ]

        # The first of these processes finds an empty cache.
        environment = ONE_THREAD | {"NUMBA_CACHE_DIR": str(Path(folder) / "numba")}

        def run(script, *arguments):
            return python(folder, script, *arguments, environment=environment)

        def compiled():
            return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*.nbc")}

        runs = {"MNE: read, operator, dSPM, save": run(DSPM)}
        runs["Read, invert, raw interval: first process ever"] = run(RAW_INTERVAL)
        at_first = compiled()
        runs["The same, next process"] = run(RAW_INTERVAL)
        fit = "fit", *FILES, "--overwrite", "-o", "s-stc.h5"
        for name, arguments in {
            "fit --calibration none": (*fit, "--calibration", "none"),
            "fit": fit,
            "compare": ("compare", *FILES, "--prior", "identity", "smoothness", "focal"),
            "demo": ("demo",),
        }.items():
            runs[f"`mne-reml {name}`"] = run(COMMAND, *arguments)
        later = sorted(path.name.split("-")[0] for path, _ in compiled().items() - at_first.items())
    peer = next(iter(runs.values())).seconds
    rows = [
        (name, duration(done.seconds), number(done.seconds / peer), number(done.megabytes))
        for name, done in runs.items()
    ]
    return "\n\n".join(
        [
            ratio_table(ratios),
            table((f"Whole process, {case}", "Time", "Ratio", "Peak resident MB"), rows),
            f"The first process compiled {len(at_first)} functions. The later ones added: {later}.",
        ]
    )


def cores():
    """Time by the wall clock, so nothing else may be running."""
    statements = {
        "Default priors, from nothing": "invert()",
        "Identity with variances, from nothing": "invert('identity').variance",
        "Smoothness, from nothing": "invert('smoothness')",
        "Raw interval": "stc.copy().crop().credible_interval(calibrated=False)",
    }
    with tempfile.TemporaryDirectory() as folder:
        _write_inputs(Case(*MEG), Path(folder))

        def clock(repeats, *lines, environment):
            run = python(folder, WALL_CLOCK, str(repeats), *lines, environment=environment)
            return [np.array(line.split(), float) for line in run.output]

        default, single = (clock(9, *statements.values(), environment=e) for e in ({}, ONE_THREAD))
        calibrate = "invert(n_jobs={}).calibration".format
        one, two = clock(2, calibrate(1), calibrate(2), environment={})
    rows = [
        (f"{name}, default threads", np.median(own), "One thread", np.median(other), None)
        for name, own, other in zip(statements, default, single, strict=True)
    ]
    # joblib keeps its workers, so only the first call starts them.
    against = "One worker", np.median(one), round(1 / 1.7, 2)
    rows.append(("Calibration, two new workers", two[0], *against))
    rows.append(("Calibration, two running workers", two[1], *against))
    return ratio_table(rows)


def _write_inputs(case, folder):
    case.evoked.save(folder / "s-ave.fif")
    case.head.noise_cov.save(folder / "s-cov.fif")
    mne.write_forward_solution(folder / "s-fwd.fif", case.fwd)
