"""Write files without ever leaving half of one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

type PathLike = str | os.PathLike[str]


def check_target(fname: PathLike, overwrite: bool) -> Path:
    """Refuse, before any work, a file that cannot or may not be written."""
    path = Path(fname).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Pass overwrite=True to replace it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist.")
    return path


@contextmanager
def atomic(fname: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path that replaces the target only once it is complete."""
    path = check_target(fname, overwrite).resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        scratch = Path(folder) / "scratch-stc.h5"
        yield scratch
        with scratch.open("r+b") as file:  # or a power cut could leave an empty target
            os.fsync(file.fileno())
        os.replace(scratch, path)
