"""The package as it is installed, even where nothing can be written."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mne_reml

QUANTILE = """
from mne_reml.core.posterior.marginals import _below
assert _below(0.0, 0.0, 1.0)[0] == 0.5
"""
WHOLE = """
import os, pathlib, mne_reml
head = mne_reml.datasets.template_head("biosemi16", "ico2")
# MNE's own loops, which insist on a cache, have been given one.
assert any(pathlib.Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*.nbi"))
evoked = mne_reml.simulation.Simulator(head.info, head.fwd, noise=head.noise_cov)(0).evoked
stc = mne_reml.apply_inverse(evoked, head.fwd, "smoothness", calibration=None)
assert stc.credible_interval()[1].data.any()
"""
NO_TEMPORARY_FOLDER = "import os, tempfile; tempfile.tempdir = os.environ['HOME']"


@pytest.fixture
def run_copy(tmp_path):
    """Return a function that runs a script on a copy of the package, with no home folder."""
    package, home, temporary = tmp_path / "mne_reml", tmp_path / "home", tmp_path / "temporary"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(mne_reml.__file__).parent, package, ignore=ignored)
    temporary.mkdir()
    # A file in a folder's place stops an administrator too, which permissions would not.
    home.touch()
    env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    env |= {"HOME": str(home), "XDG_CACHE_HOME": str(home), "TMPDIR": str(temporary)}

    def run(script, *, read_only):
        for module in package.rglob("__init__.py") if read_only else ():
            (module.parent / "__pycache__").touch()
        script += f"import mne_reml; assert mne_reml.__path__ == [{str(package)!r}]"
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, check=True)
        assert not list(temporary.iterdir())
        return list(package.rglob("*.nbi"))

    return run


@pytest.mark.skipif(sys.platform == "win32", reason="HOME does not decide the cache folder")
@pytest.mark.parametrize("script", [WHOLE, NO_TEMPORARY_FOLDER + QUANTILE], ids=["whole", "bare"])
def test_it_runs_read_only_with_no_cache_folder(run_copy, script):
    run_copy(script, read_only=True)


def test_compiled_loops_are_kept_where_that_is_possible(run_copy):
    assert run_copy(QUANTILE, read_only=False)


def test_public_annotations_can_be_evaluated():
    for name in mne_reml.__all__:
        member = getattr(mne_reml, name)
        for function in vars(member).values() if inspect.isclass(member) else [member]:
            is_ours = inspect.isfunction(function) and function.__module__.startswith("mne_reml")
            if is_ours and not function.__name__.startswith("_"):
                assert "return" in inspect.get_annotations(function), function
