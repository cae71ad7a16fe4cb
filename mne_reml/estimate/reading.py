"""Read a saved estimate."""

from pathlib import Path
from typing import Any

from .._io import storage
from .._io.targets import PathLike
from .._io.trees import Tree
from .base import h5_name
from .carrying import data_checksum
from .classes import CLASSES
from .power import POWER_CLASSES
from .power_state import StoredPower, unpack_power
from .stored import Stored, unpack_estimate


def read_source_estimate(fname: PathLike) -> Any:
    """Read an estimate with its intervals, regions, label courses and report.

    Parameters
    ----------
    fname : path-like
        The name that was given to ``stc.save``.

    Returns
    -------
    source estimate
        Of the class that was saved. It needs no forward model and runs no simulation.
    """
    from h5io import read_hdf5

    path = Path(h5_name(fname)).expanduser()
    stored = storage.read(path, "source estimate", _unpack)
    # Not mne.read_source_estimate, which would prefer .stc files of the same name.
    mean = read_hdf5(path, title="mnepython")
    if data_checksum(mean["data"]) != stored.checksum:
        raise ValueError(f"{path} is damaged: the mean has changed. Copy or write it again.")
    kind = mean.pop("src_type")
    if isinstance(stored, StoredPower):
        return POWER_CLASSES[kind](**mean)._attach(stored.state)
    estimate = CLASSES[kind, mean["data"].ndim == 3](**mean)
    estimate._fit = stored.fit
    return estimate._attach(stored.state)


def _unpack(tree: Tree) -> Stored | StoredPower:
    return unpack_power(tree) if "power" in tree else unpack_estimate(tree)
