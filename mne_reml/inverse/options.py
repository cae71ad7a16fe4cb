"""The options that the entry points share, as one object."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from .._io.targets import PathLike
from .._utils.seeds import RandomState
from ..calibration.record import Calibration, read_calibration
from ..engine.workspace import WorkspaceOptions
from ..simulation.fields import ForwardError

type CalibrationChoice = Calibration | PathLike | None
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
