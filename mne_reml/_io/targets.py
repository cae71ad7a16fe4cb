"""Write files without ever leaving half of one."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

type PathLike = str | os.PathLike[str]


def names_folder(fname: PathLike) -> bool:
    """Tell whether a name can only be a folder's, as ``out/`` is, be there one or not."""
    return os.path.basename(fname) in ("", ".", "..", "~")


def check_target(fname: PathLike, overwrite: bool) -> Path:
    """Refuse, before any work, a file that cannot or may not be written."""
    path = Path(fname).expanduser()
    if names_folder(fname) or path.is_dir():
        raise IsADirectoryError(f"{os.fspath(fname) or path} is a folder; name a file.")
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
        if path.exists():
            _inherit_access(path, scratch)
        os.replace(scratch, path)


def _inherit_access(old: Path, new: Path) -> None:
    """Let the same people read a file as read the one that it replaces."""
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if new.stat().st_gid != status.st_gid:
        try:
            os.chown(new, -1, status.st_gid)
        except OSError:  # not a member; the rights must not pass to another group
            mode &= ~stat.S_IRWXG
    with suppress(OSError):  # some network drives have no modes
        new.chmod(mode)
