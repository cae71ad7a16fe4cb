"""What a rerun of ``mne-reml group`` need not do again."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from .console import one_line
from .outputs import check_outputs


def digest(*values: Any) -> str:
    """Return a key that changes when any of some plain values does."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(name: str | Path | None) -> str | None:
    """Return a key of a file's content; a name that is no file stands for itself."""
    if name is None or not (path := Path(name).expanduser()).is_file():
        return None if name is None else str(name)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_survey(path: Path) -> Any:
    """Return a subject's first pass, or None if it is absent or damaged."""
    import numpy as np

    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), path.open("rb") as file:
        arrays = np.load(file, allow_pickle=False)
        return arrays["factors"], arrays["courses"]
    return None


def keep_survey(subject: Any, path: Path, traceback: bool) -> str | None:
    """Run a subject's first pass and write it at once, in a worker too. Return any fault."""
    import numpy as np

    from .._io.targets import atomic

    try:
        factors, courses = subject.survey()
    except Exception as error:  # whatever it is, the other subjects go on
        if traceback:
            raise
        return one_line(error).removeprefix(f"Subject {subject.name}: ")
    with atomic(path, overwrite=True) as scratch, scratch.open("wb") as file:
        np.savez(file, factors=factors, courses=courses)
    return None


class Ledger:
    """The outputs in a folder, each with the settings and the inputs that it was made from."""

    def __init__(self, path: Path, settings: str) -> None:
        self._path, self._settings = path, settings
        self._entries: dict[str, list[str | None]] = {}
        with suppress(OSError, ValueError, TypeError):
            self._entries = {k: list(v) for k, v in dict(json.loads(path.read_bytes())).items()}

    def check(self, outputs: Sequence[str], overwrite: bool, inputs: Sequence[str]) -> None:
        """Refuse to replace a file, unless these settings made it and nobody has changed it."""
        check_outputs([*outputs, str(self._path)], True, inputs)
        check_outputs([name for name in outputs if not self._inputs_of(name)], overwrite, inputs)

    def is_current(self, name: str, inputs: str) -> bool:
        """Tell whether a file is what these inputs give."""
        return self._inputs_of(name) == [inputs]

    def note(self, name: str, inputs: str) -> None:
        """Remember a file that was just written."""
        from .._io.targets import atomic

        self._entries[Path(name).name] = [self._settings, file_digest(name), inputs]
        with atomic(self._path, overwrite=True) as scratch:
            scratch.write_text(json.dumps(self._entries, indent=1), "utf-8")

    def _inputs_of(self, name: str) -> list[str | None]:
        entry = self._entries.get(Path(name).name, [])
        return entry[2:] if entry and entry[:2] == [self._settings, file_digest(name)] else []
