"""A fitted calibration, and its file."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._io import storage
from .._io.maps import MAPS
from .._io.targets import PathLike, atomic
from .._io.trees import Tree, attributes, entries, optional
from ..core.posterior.levels import LevelMaps
from ..core.posterior.width_table import WidthTable

_COVERAGE = ("levels", "before", "after", "n_simulations")
_RELIABILITY = ("before", "after", "exists")


@dataclass(frozen=True, eq=False)
class Coverage:
    """Achieved coverage in one stratum, on simulations that the map was not fitted to.

    Attributes
    ----------
    levels : ndarray, shape (n_levels,)
        The nominal levels.
    before, after : ndarray, shape (n_levels,)
        The coverage of the raw and of the calibrated intervals.
    n_simulations : int
        How many simulations had a value in the stratum.
    """

    levels: np.ndarray
    before: np.ndarray
    after: np.ndarray
    n_simulations: int

    @property
    def aad_before(self) -> float:
        """The raw intervals' average absolute deviation from nominal coverage."""
        return float(np.abs(self.before - self.levels).mean())

    @property
    def aad_after(self) -> float:
        """The calibrated intervals' average absolute deviation from nominal coverage."""
        return float(np.abs(self.after - self.levels).mean())


@dataclass(frozen=True, eq=False)
class Reliability:
    """The sources that were found in simulations, each scored by a map fitted without it.

    Attributes
    ----------
    before, after : ndarray, shape (n_sources,)
        The raw and the calibrated probability that each exists.
    exists : ndarray of bool, shape (n_sources,)
        Whether a true source lay within 1 cm of its 95% region. A true one counts only once.
    """

    before: np.ndarray
    after: np.ndarray
    exists: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """Maps from nominal levels to widths, fitted to simulations.

    Attributes
    ----------
    description : dict
        What it was calibrated on.
    coverage : dict of Coverage
        Cross-validated coverage by stratum. The keys are ``"regions"``, ``"moments"``, and
        ``"vertices"`` or ``"labels"``, then ``", averaged"`` for means over time, then
        ``", prominent"`` (at least half the peak), ``", faint"``, ``", low SNR"`` or
        ``", high SNR"``. A key with none of the last four is pooled over all values.
    model : dict
        The channels, sources and priors that it was made for. Other models refuse it.
    reliability : Reliability or None
        How often sources of each probability existed. None if the simulations scored no source,
        and in files of version 1.
    """

    maps: LevelMaps | WidthTable
    description: dict[str, Any]
    coverage: dict[str, Coverage]
    model: dict[str, Any] = field(default_factory=dict)
    reliability: Reliability | None = None

    def save(self, fname: PathLike, *, overwrite: bool = False) -> None:
        """Write an HDF5 file that :func:`mne_reml.read_calibration` reads.

        Parameters
        ----------
        fname : path-like
            The file, by convention ending in ``-cal.h5``.
        overwrite : bool
            Whether an existing file may be replaced.
        """
        with atomic(fname, overwrite) as scratch:
            storage.write(scratch, "calibration", pack_calibration(self))

    def __repr__(self) -> str:
        """Tabulate the coverage at 95% before and after."""
        about = ", ".join(f"{key}: {value}" for key, value in self.description.items())
        lines = [f"<Calibration | {about}>", f"{'held-out coverage at 95%':<34}before  after"]
        for name, row in self.coverage.items():
            before, after = (np.interp(0.95, row.levels, c) for c in (row.before, row.after))
            lines.append(f"{name:<34}{before:6.3f} {after:6.3f}")
        return "\n".join(lines)


def pack_calibration(calibration: Calibration) -> Tree:
    """Return the tree that a file holds of a calibration."""
    rows = calibration.coverage.items()
    return {
        "maps": MAPS.pack(calibration.maps),
        "description": json.dumps(calibration.description, default=np.generic.item),
        "model": np.array([json.dumps(calibration.model)], object),
        "coverage": [attributes(row, _COVERAGE) | {"stratum": name} for name, row in rows],
        "reliability": optional(lambda x: attributes(x, _RELIABILITY), calibration.reliability),
    }


def unpack_calibration(tree: Tree) -> Calibration:
    """Undo :func:`pack_calibration`."""
    coverage = {row["stratum"]: Coverage(**entries(row, _COVERAGE)) for row in tree["coverage"]}
    about, model = json.loads(tree["description"]), json.loads(tree.get("model", ["{}"])[0])
    sources = optional(lambda x: Reliability(**entries(x, _RELIABILITY)), tree.get("reliability"))
    return Calibration(MAPS.unpack(tree["maps"]), about, coverage, model, sources)


def read_calibration(fname: PathLike) -> Calibration:
    """Read a calibration.

    Parameters
    ----------
    fname : path-like
        A file from :meth:`Calibration.save`.

    Returns
    -------
    Calibration
        To pass as ``calibration=``.
    """
    return storage.read(fname, "calibration", unpack_calibration)
