"""A stand-in for the user's cache folder, where that cannot be written."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path


@cache
def scratch_folder() -> Path:
    """Return a private folder that lasts as long as this process."""
    folder = tempfile.mkdtemp(prefix="mne_reml-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
