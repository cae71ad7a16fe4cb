"""Sources, label time courses and subjects as tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from mne.transforms import apply_trans

from .._io.targets import PathLike
from .atlas import Atlas, hemisphere, mri_to_mni, namer, peak_in_mri, subjects_folder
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
    is_group: bool = False,
) -> DataFrame:
    """Return one row a region, with intervals at the region's own level."""
    from pandas import DataFrame

    folder, rows = subjects_folder(subjects_dir), []
    name, to_mni = namer(atlas, subject, folder), mri_to_mni(subject, folder)
    for region in regions:
        mni = 1e3 * apply_trans(to_mni, peak_in_mri(region, subject, folder))
        place = hemisphere(region, mni), name(region), region.peak[1], *mni
        latency = region.peak_latency(region.level, tmin=tmin, tmax=tmax)
        moment = region.peak_amplitude(region.level, tmin=tmin, tmax=tmax)
        size = region.probability, region.radius, region.size
        rows.append((*place, *size, *latency, *moment, *region.extent_interval(region.level)))
    # An empty table has the same types, so that those of many subjects concatenate.
    table = DataFrame(rows, columns=list(_SOURCE_COLUMNS)).astype(_SOURCE_COLUMNS)
    if is_group:
        counts = np.array([region.n_subjects for region in regions], int)
        table.insert(table.columns.get_loc("probability") + 1, "n_subjects", counts)
    return table


def courses_table(
    names: list[str],
    times: np.ndarray,
    values: dict[str, np.ndarray],
    subjects: Sequence[str | int] = (),
) -> DataFrame:
    """Return one row for each entry of arrays ([n_subjects,] n_labels, [3,] n_times)."""
    from pandas import DataFrame, Index

    shape = next(iter(values.values())).shape
    axes: dict[str, Any] = ({"subject": subjects} if subjects else {}) | {"label": names}
    axes |= ({"component": [*"xyz"]} if len(shape) > len(axes) + 1 else {}) | {"time": times}
    indices = np.indices(shape).reshape(len(shape), -1)
    keys = {key: Index(axes[key])[at] for key, at in zip(axes, indices, strict=True)}
    return DataFrame(keys | {name: array.ravel() for name, array in values.items()})


def subjects_table(record: dict[str, Any]) -> DataFrame:
    """Return one row for each subject in a group's record."""
    from pandas import DataFrame

    kept = "bad_channels", "converged", "explained_variance", "field_error", "shows"
    return DataFrame(
        {"subject": own["name"], "n_trials": sum(own["nave"]), "n_channels": len(own["channels"])}
        | {key: own[key] for key in kept}
        for own in record["subjects"]
    )
