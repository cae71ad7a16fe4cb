"""Read a saved estimate."""

from pathlib import Path

from .._io import storage
from ..adapters.space import Space
from ..calibration.record import RECORDS as CALIBRATION_RECORDS
from ..core.noise.temporal import TemporalCovariance
from ..core.posterior.combined import GroupMean, ModelAverage, View
from ..core.posterior.joint import Background, Posterior, Timeline
from ..core.posterior.mixture import PatchMixture
from ..core.posterior.sources import Source
from ..core.reml.components import SourceCovariance
from .base import h5_name
from .carrying import data_checksum
from .classes import CLASSES, Estimate
from .fit import Fit
from .uncertainty import Uncertainty

# The names and fields of these classes are the file format. Changing one needs a migration.
_RECORDS = (
    *CALIBRATION_RECORDS,
    *(Background, Fit, GroupMean, ModelAverage, PatchMixture, Posterior, Source),
    *(SourceCovariance, Space, TemporalCovariance, Timeline, Uncertainty, View),
)


def read_source_estimate(fname: storage.PathLike) -> Estimate:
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
    content = storage.read(path, "source estimate", _RECORDS)
    # Not mne.read_source_estimate, which would prefer .stc files of the same name.
    mean = read_hdf5(path, title="mnepython")
    estimate = CLASSES[mean.pop("src_type"), mean["data"].ndim == 3](**mean)
    if data_checksum(estimate.data) != content["checksum"]:
        raise ValueError(f"{path} is damaged: the mean has changed. Copy or write it again.")
    estimate._fit = content["fit"]
    return estimate._attach(content["state"])
