"""Fit one subject of a group: alone, and under the prior that the others give it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import mne
import numpy as np

from .._utils.lazy import Lazy
from .._utils.logs import log_level
from .._utils.parallel import one_thread
from ..adapters.evoked import Recording, Response
from ..engine.workspace import Workspace
from ..inverse.fit_report import faults_of
from ..inverse.joint import JointFit
from ..inverse.model import InverseModel
from ..inverse.options import Options
from ..priors import Focal, Identity
from .record import record_member

type Survey = tuple[np.ndarray, np.ndarray]

MOST_COURSES = 3  # that a subject lends the others, or borrows
_CLEAR_ENERGY = 64.0  # in noise units; about where a source becomes sure


@dataclass(frozen=True, eq=False)
class Subject:
    """All that defines one subject's fit. It holds no model, so a group of many stays small.

    ``hint`` (n_locations,) and ``courses`` (k, n_times) are where and when the others have sources.
    """

    name: str | int
    responses: Mapping[Any, Response]
    fwd: mne.Forward
    options: Options
    window: tuple[float | None, float | None]
    hint: np.ndarray | None = None
    courses: np.ndarray | None = None

    def survey(self) -> Survey:
        """Fit the subject alone; return where and when its data suggest sources.

        The first is how much likelier the data are with a patch at each location, (n_locations,):
        the posterior's expected number of patches there over the prior's. The second are the
        field's main time courses (k, n_times), whose squares sum to one if the response is clear.
        """
        model, recording = self._read()
        inference = model._infer(recording)
        fields = np.vstack([posterior.field() for posterior in inference.posteriors])
        _, sizes, courses = np.linalg.svd(fields, full_matrices=False)
        posteriors: Any = inference.posteriors
        energy = np.sum([posterior.modal_field() ** 2 for posterior in posteriors])
        sizes *= np.sqrt(energy / (energy + _CLEAR_ENERGY)) / max(np.linalg.norm(sizes), 1e-300)
        courses = (sizes[:, None] * courses)[:MOST_COURSES]
        patches, focus, focal = inference.posteriors[0].patches, inference.focus, model.priors[0]
        assert focus is not None and isinstance(focal, Focal)
        dictionary = model._workspace.without(recording.flaws).dictionary(focal)[0]
        size = len(model._workspace.space)
        if patches is None:
            return np.zeros(size), courses
        drawn = patches.centres[patches.members[patches.members >= 0]]
        counts = np.bincount(drawn, minlength=size) / len(patches.members)
        prior = np.bincount(dictionary.centres, dictionary.priors[0], size)
        # The more patches there are, the more the prior expects of a further one.
        prior = np.maximum(prior, 0.1 / size) * max(1, (counts.sum() + 1) / 2)
        return focus.probability * counts / prior, courses

    def fit(self) -> tuple[JointFit, list[str]]:
        """Return the fit, less what would keep its model alive, and what is wrong with it."""
        joint = self._fit()
        faults = [f"Subject {self.name}: {text}" for text in faults_of(joint.inference, joint.fit)]
        if (moved := joint.inference.posteriors[0].unseen.moved) is not None:
            moved()
        inference = joint.inference
        unset: Any = Lazy.known(None)
        focus = inference.focus and inference.focus._replace(move=None)
        light: Any = dict(focus=focus, log_evidence=None, response_log_bf=None)
        fit = replace(joint.fit, evidence=unset, response=None)
        inference = replace(inference, **light)
        return replace(joint, inference=inference, fit=fit, calibration=unset), faults

    def completed(self, joint: JointFit, n_subjects: int) -> JointFit:
        """Give a fit back its evidence and calibration, each made by fitting again if asked for."""
        response = partial(self._again, "inference.response_log_bf")
        given, calibration = self.options.calibration, Lazy(partial(self._again, "calibration"))
        if not isinstance(given, str):
            calibration = Lazy.known(given)
        fit = replace(
            joint.fit, evidence=Lazy(partial(self._again, "fit.evidence")), response=Lazy(response)
        )
        fit = replace(fit, record=record_member(fit.record, self.name, n_subjects))
        return replace(
            joint,
            inference=replace(joint.inference, response_log_bf=response),
            fit=fit,
            calibration=calibration,
        )

    def _again(self, name: str, *arguments: Any) -> Any:
        with one_thread(), log_level("error"):
            joint = self._fit()
        return attrgetter(name)(joint)(*arguments)

    def _fit(self) -> JointFit:
        model, recording = self._read()
        # The group warns instead: once, by name, and not from a worker, where it would be lost.
        with log_level("error"):
            return model._fit_jointly(recording, None)

    def _read(self) -> tuple[InverseModel, Recording]:
        with self.in_errors(), log_level("warning"):
            model = self.model()
            recording = model._workspace.read_together([*self.responses.values()], *self.window)
            return model, replace(recording, courses=self.courses)

    def model(self) -> InverseModel:
        """Build the subject's model."""
        workspace = Workspace(next(iter(self.responses.values())).info, self.fwd, self.options)
        return InverseModel(workspace, [Focal(self.hint), Identity()], self.options)

    @contextmanager
    def in_errors(self) -> Iterator[None]:
        """Name the subject in any error of its input."""
        try:
            yield
        except (TypeError, ValueError) as error:
            raise type(error)(f"Subject {self.name}: {error}") from error
