"""The HDF5 files of estimates and calibrations.

Everything lies in the group ``mne_reml``. Its attributes give the format's version and the kind
of content, and the rest is a tree of named arrays. Readers pass over names that they do not know.
"""

from collections.abc import Callable
from pathlib import Path

from . import version1
from .targets import PathLike
from .trees import Tree, UnknownKindError, read_tree, write_tree

VERSION = 2
_GROUP = "mne_reml"
# HDF5's structures of this release have checksums, which guard the attributes too.
_HDF5_RELEASE = ("v110", "v110")
_DAMAGE = (OSError, LookupError, TypeError, ValueError, AttributeError, RuntimeError)


class _RefusedError(ValueError):
    """A sound file that is not what was asked for."""


def write(path: Path, kind: str, tree: Tree) -> None:
    """Add a tree to a file, as content of the given kind."""
    import h5py

    with h5py.File(path, "a", libver=_HDF5_RELEASE) as file:
        write_tree(file.create_group(_GROUP), tree | {"version": VERSION, "kind": kind})


def read[T](fname: PathLike, kind: str, unpack: Callable[[Tree], T]) -> T:
    """Read a file of any version as a tree of the present one, and return ``unpack(tree)``."""
    path = Path(fname).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist.")
    try:
        return unpack(_current_tree(path, kind))
    except PermissionError:
        raise
    except _RefusedError as error:
        raise ValueError(f"{path} {error}") from None
    except UnknownKindError as error:
        raise ValueError(f"{path} holds {error}, which is new. Upgrade mne_reml.") from None
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is truncated, damaged or not HDF5 ({error}). Copy or write it again."
        ) from error


def _current_tree(path: Path, kind: str) -> Tree:
    import h5py

    with h5py.File(path, "r") as file:
        if _GROUP not in file:
            raise _RefusedError(
                f"holds no mne_reml {kind}. Plain estimates are read with mne.read_source_estimate."
            )
        group = file[_GROUP]
        if (version := group.attrs["version"]) > VERSION:
            raise _RefusedError(
                f"has format version {version}, and this mne_reml reads up to {VERSION}. "
                "Upgrade mne_reml."
            )
        if (found := group.attrs["kind"]) != kind:
            reader = f"mne_reml.read_{found.replace(' ', '_')}"
            raise _RefusedError(f"holds a {found}, not a {kind}. Read it with {reader}.")
        tree = read_tree(group)
    return version1.migrate(tree) if version == 1 else tree
