"""Check the files that a command will write, and write its tables."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def check_outputs(outputs: Sequence[str | None], overwrite: bool, inputs: Sequence[str]) -> None:
    """Refuse, before any work, files that cannot or may not be written."""
    from tempfile import TemporaryFile

    from .._io.targets import check_target

    taken = [path for name in inputs if (path := Path(name).expanduser()).is_file()]
    paths = [check_target(name, overwrite=True) for name in outputs if name is not None]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("Two outputs have the same name.")
    for path in paths:
        if path.exists() and any(map(path.samefile, taken)):
            raise ValueError(f"{path} is also an input. Name another output.")
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Pass --overwrite to replace it.")
        try:
            TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise OSError(f"Cannot write in {path.parent}: {error.strerror}.") from error


def write_table(rows: list[dict[str, Any]], columns: list[str], name: str, overwrite: bool) -> None:
    """Write rows as CSV."""
    from .._io.targets import atomic

    with (
        atomic(name, overwrite) as scratch,
        scratch.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({key: _as_cell(value) for key, value in row.items()} for row in rows)


def write_frames(frames: Sequence[tuple[str, Any]], key: str, name: str, overwrite: bool) -> None:
    """Write titled data frames as one CSV, with their titles in a first column."""
    rows = [{key: title} | row for title, frame in frames for row in frame.to_dict("records")]
    write_table(rows, [key, *frames[0][1].columns], name, overwrite)


def _as_cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula; leave NaN empty."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value if value == value else ""
