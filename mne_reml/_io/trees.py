"""Trees of named arrays, in memory and in HDF5.

A dict is a group, an array a dataset, and a number or a string an attribute. None is left out.
A list or a sparse array is a group whose attribute ``container`` says which it is.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

type Tree = dict[str, Any]

_CHECKED_BYTES = 4096  # below which a checksum's index would outweigh the array
_SPARSE = {"csr": sparse.csr_array, "csc": sparse.csc_array}
_SPARSE_PARTS = ("data", "indices", "indptr")


class UnknownKindError(Exception):
    """Part of a file is of a kind that a later release added."""


def attributes(value: object, names: tuple[str, ...]) -> Tree:
    """Return the named attributes of an object."""
    return {name: getattr(value, name) for name in names}


def entries(tree: Tree, names: tuple[str, ...]) -> Tree:
    """Return the named entries of a tree, all of which must be there."""
    return {name: tree[name] for name in names}


def optional[A, B](convert: Callable[[A], B], value: A | None) -> B | None:
    """Convert a value that may be absent."""
    return None if value is None else convert(value)


def pack_numbers(numbers: Mapping[str, float]) -> Tree:
    """Store numbers in order, by names that may hold any character."""
    return {"names": np.array([*numbers], object), "values": np.array([*numbers.values()], float)}


def unpack_numbers(tree: Tree) -> dict[str, float]:
    """Undo :func:`pack_numbers`."""
    return dict(zip(tree["names"].tolist(), tree["values"].tolist(), strict=True))


def sparse_array(layout: str, parts: Tree) -> sparse.sparray:
    """Build a checked ``"csr"`` or ``"csc"`` array from its data, indices, indptr and shape."""
    arrays = tuple(parts[name] for name in _SPARSE_PARTS)
    matrix = _SPARSE[layout](arrays, shape=tuple(map(int, parts["shape"])))
    matrix.check_format(full_check=True)  # compiled loops trust the indices
    return matrix


def write_tree(root: Any, tree: Tree) -> None:
    """Fill an HDF5 group. An array that occurs twice is stored once, and linked."""
    import h5py

    # Holding each array keeps its id from being reused.
    written: dict[int, tuple[np.ndarray, str]] = {}

    def write(group: Any, name: str, value: Any) -> None:
        if isinstance(value, list):
            value = {"container": "list"} | {str(i): item for i, item in enumerate(value)}
        elif sparse.issparse(value):
            layout = {"container": value.format, "shape": np.array(value.shape)}
            value = attributes(value, _SPARSE_PARTS) | layout
        if isinstance(value, dict):
            child = group.create_group(name)
            for key, item in value.items():
                write(child, key, item)
        elif id(value) in written:
            group[name] = root.file[written[id(value)][1]]
        elif isinstance(value, np.ndarray):
            is_text = value.dtype == object
            checked = value.nbytes >= _CHECKED_BYTES and not is_text
            dtype = h5py.string_dtype() if is_text else None
            dataset = group.create_dataset(name, data=value, dtype=dtype, fletcher32=checked)
            written[id(value)] = value, dataset.name
        elif value is not None:
            group.attrs[name] = value.item() if isinstance(value, np.generic) else value

    for name, value in tree.items():
        write(root, name, value)


def read_tree(root: Any) -> Tree:
    """Read what :func:`write_tree` wrote. Linked arrays are shared again."""
    import h5py

    arrays: dict[h5py.Dataset, Any] = {}

    def read(node: Any) -> Any:
        if isinstance(node, h5py.Dataset):
            if node not in arrays:
                arrays[node] = (node.asstr() if h5py.check_string_dtype(node.dtype) else node)[()]
            return arrays[node]
        tree = {k: v.item() if isinstance(v, np.generic) else v for k, v in node.attrs.items()}
        tree |= {name: read(node[name]) for name in node}
        match tree.pop("container", None):
            case None:
                return tree
            case "list":
                return [tree[str(i)] for i in range(len(tree))]
            case layout:
                return sparse_array(layout, tree)

    return read(root)
