"""The HDF5 format of estimates and calibrations.

Everything lies in the group ``mne_reml``. Its attributes give the format's version and the
kind of content. Its dataset ``manifest`` is JSON that describes a tree of records and
refers to the numbered arrays beside it. Only listed record types are ever constructed.
"""

import dataclasses
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from .._utils.lazy import Lazy

VERSION = 1
type PathLike = str | os.PathLike[str]
_GROUP = "mne_reml"
_CHECKED_BYTES = 4096  # below which a checksum's index would outweigh the array
_SPARSE = {"csr": sparse.csr_array, "csc": sparse.csc_array}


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


def write(path: Path, kind: str, content: Any) -> None:
    """Add a tree of dataclasses, containers and arrays to a file."""
    import h5py

    arrays: dict[int, tuple[str, np.ndarray]] = {}
    manifest = json.dumps(_encode(content, arrays))
    with h5py.File(path, "a") as file:
        group = file.create_group(_GROUP)
        group.attrs.update(version=VERSION, kind=kind)
        group["manifest"] = manifest
        for name, array in arrays.values():
            # The checksum turns a damaged copy into an error.
            group.create_dataset(name, data=array, fletcher32=array.nbytes >= _CHECKED_BYTES)


def read(fname: PathLike, kind: str, types: Sequence[type]) -> Any:
    """Read what :func:`write` wrote, constructing only ``types``."""
    import h5py

    path = Path(fname).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist.")
    try:
        with h5py.File(path, "r") as file:
            if _GROUP not in file:
                raise ValueError(
                    f"{path} holds no mne_reml {kind}. Plain estimates are read with "
                    "mne.read_source_estimate."
                )
            group = file[_GROUP]
            if group.attrs["version"] > VERSION:
                raise ValueError(
                    f"{path} has format version {group.attrs['version']}, and this mne_reml reads "
                    f"up to {VERSION}. Upgrade mne_reml."
                )
            if (found := group.attrs["kind"]) != kind:
                reader = f"mne_reml.read_{found.replace(' ', '_')}"
                raise ValueError(f"{path} holds a {found}, not a {kind}. Read it with {reader}.")
            manifest = json.loads(group["manifest"][()])
            return _decode(manifest, group, {cls.__name__: cls for cls in types})
    except PermissionError:
        raise
    except (OSError, KeyError, TypeError, UnicodeError, json.JSONDecodeError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not HDF5 ({error}). Copy or write it again."
        ) from error


def _encode(value: Any, arrays: dict[int, tuple[str, np.ndarray]]) -> Any:
    if isinstance(value, np.ndarray):  # by identity, so shared arrays are stored once
        return {"array": arrays.setdefault(id(value), (str(len(arrays)), value))[0]}
    if sparse.issparse(value):
        parts = [value.data, value.indices, value.indptr]
        return {"sparse": value.format, "parts": _encode(parts, arrays), "shape": value.shape}
    if isinstance(value, Lazy):
        return {"lazy": _encode(value(), arrays)}
    if dataclasses.is_dataclass(value):
        names = [
            field.name for field in dataclasses.fields(value) if not field.metadata.get("skip")
        ]
        fields = {name: _encode(getattr(value, name), arrays) for name in names}
        return {"record": type(value).__name__, "fields": fields}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(node: Any, group: Any, types: dict[str, type]) -> Any:
    def each(items: dict[str, Any]) -> dict[str, Any]:
        return {key: _decode(item, group, types) for key, item in items.items()}

    if isinstance(node, list):
        return [_decode(item, group, types) for item in node]
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return group[node["array"]][()]
    if "sparse" in node:
        parts = tuple(_decode(node["parts"], group, types))
        matrix = _SPARSE[node["sparse"]](parts, shape=tuple(node["shape"]))
        matrix.check_format(full_check=True)
        return matrix
    if "lazy" in node:
        return Lazy.known(_decode(node["lazy"], group, types))
    return each(node["dict"]) if "dict" in node else types[node["record"]](**each(node["fields"]))
