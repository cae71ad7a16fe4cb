"""Sources and label time courses as tables."""

from typing import TYPE_CHECKING

import numpy as np
from mne.transforms import apply_trans

from .._io.targets import PathLike
from .atlas import Atlas, hemisphere, mri_to_mni, namer, subjects_folder
from .regions import Region

if TYPE_CHECKING:
    from pandas import DataFrame

_WITH_BOUNDS = ("peak_latency", "peak_moment", "extent")
_SOURCE_COLUMNS = (
    dict(hemisphere="str", label="str", vertex=int)
    | dict.fromkeys(("mni_x_mm", "mni_y_mm", "mni_z_mm", "probability", "radius"), float)
    | dict(n_locations=int)
    | {name + end: float for name in _WITH_BOUNDS for end in ("", "_lower", "_upper")}
)


def source_table(
    regions: list[Region],
    subject: str | None,
    atlas: Atlas,
    subjects_dir: PathLike | None,
    tmin: float | None,
    tmax: float | None,
) -> DataFrame:
    """Return one row a region, with intervals at the region's own level."""
    from pandas import DataFrame

    folder, rows = subjects_folder(subjects_dir), []
    name, to_mni = namer(atlas, subject, folder), mri_to_mni(subject, folder)
    for region in regions:
        mni = 1e3 * apply_trans(to_mni, region.peak_position)
        place = hemisphere(region, mni), name(region), region.peak[1], *mni
        latency = region.peak_latency(region.level, tmin=tmin, tmax=tmax)
        moment = region.peak_amplitude(region.level, tmin=tmin, tmax=tmax)
        size = region.probability, region.radius, region.size
        rows.append((*place, *size, *latency, *moment, *region.extent_interval(region.level)))
    # An empty table has the same types, so that those of many subjects concatenate.
    return DataFrame(rows, columns=list(_SOURCE_COLUMNS)).astype(_SOURCE_COLUMNS)


def courses_table(names: list[str], times: np.ndarray, values: dict[str, np.ndarray]) -> DataFrame:
    """Return one row for each entry of arrays (n_labels, n_times) or (n_labels, 3, n_times)."""
    from pandas import DataFrame

    shape = next(iter(values.values())).shape
    axes = {"label": names} | ({"component": [*"xyz"]} if len(shape) == 3 else {})
    indices = np.indices(shape).reshape(len(shape), -1)
    keys = {key: np.array(axes[key], object)[at] for key, at in zip(axes, indices, strict=False)}
    columns = {name: array.ravel() for name, array in values.items()}
    return DataFrame(keys | {"time": times[indices[-1]]} | columns)
