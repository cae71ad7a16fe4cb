"""Check the files that a command will write."""

from collections.abc import Sequence
from pathlib import Path


def check_outputs(outputs: Sequence[str | None], overwrite: bool, inputs: Sequence[str]) -> None:
    """Refuse, before any work, files that cannot or may not be written."""
    from tempfile import TemporaryFile

    from .._io.targets import check_target

    taken = [path for name in inputs if (path := Path(name).expanduser()).is_file()]
    for name in (name for name in outputs if name is not None):
        path = check_target(name, overwrite=True)
        if path.exists() and any(map(path.samefile, taken)):
            raise ValueError(f"{path} is also an input. Name another output.")
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Pass --overwrite to replace it.")
        try:
            TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise OSError(f"Cannot write in {path.parent}: {error.strerror}.") from error
