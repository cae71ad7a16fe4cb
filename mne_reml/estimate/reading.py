"""Read a saved estimate."""

from pathlib import Path

from .._io import storage
from .._io.targets import PathLike
from .base import h5_name
from .carrying import data_checksum
from .classes import CLASSES, Estimate
from .stored import unpack_estimate


def read_source_estimate(fname: PathLike) -> Estimate:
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
    stored = storage.read(path, "source estimate", unpack_estimate)
    # Not mne.read_source_estimate, which would prefer .stc files of the same name.
    mean = read_hdf5(path, title="mnepython")
    estimate = CLASSES[mean.pop("src_type"), mean["data"].ndim == 3](**mean)
    if data_checksum(estimate.data) != stored.checksum:
        raise ValueError(f"{path} is damaged: the mean has changed. Copy or write it again.")
    estimate._fit = stored.fit
    return estimate._attach(stored.state)
