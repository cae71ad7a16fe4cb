"""The options that the entry points share, as one object."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from .._io.targets import PathLike
from ..calibration.record import Calibration, read_calibration
from ..engine.workspace import WorkspaceOptions
from ..simulation.fields import ForwardError

type CalibrationChoice = Calibration | PathLike | None
type RandomState = int | np.random.Generator | np.random.RandomState | None
type Verbose = bool | str | int | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Options(WorkspaceOptions):
    """All that defines a model beside its priors, as documented in :func:`apply_inverse`."""

    calibration: CalibrationChoice = "auto"
    forward_error: ForwardError | None = None
    random_state: RandomState = 0
    n_jobs: int | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Gather the options from an entry point's ``locals()``, which must hold every one."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})


DEFAULTS = Options()


def as_seed(random_state: RandomState) -> int:
    """Reduce any source of randomness to one integer."""
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise ValueError(
        f"random_state must be a non-negative integer, a generator or None, got {random_state!r}."
    )


def checked_calibration(calibration: CalibrationChoice) -> Calibration | str | None:
    """Return ``"auto"``, None or a calibration, reading it if it is a file."""
    if calibration is None or isinstance(calibration, Calibration):
        return calibration
    if isinstance(calibration, str) and calibration == "auto":
        return calibration
    if not str(calibration).endswith((".h5", ".hdf5")) and not Path(str(calibration)).is_file():
        raise ValueError(
            f'calibration must be "auto", None, a Calibration or its .h5 file, got {calibration!r}.'
        )
    return read_calibration(calibration)
