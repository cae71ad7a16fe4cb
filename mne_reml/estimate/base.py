"""What an estimate with uncertainty can do."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Self

import mne
import numpy as np
from mne.utils import warn
from scipy import sparse

from .._io import storage
from .._io.targets import PathLike, atomic, names_folder
from .._io.trees import Tree
from .._utils.logs import log_level
from .._utils.seeds import RandomState
from .._utils.summaries import Summarized, counted, time_span
from ..adapters.evoked import time_window
from ..adapters.space import PlainEstimate, Space
from ..calibration.record import Calibration
from .carrying import data_checksum
from .fit import Fit
from .labels import LabelTimeCourses, label_weights
from .regions import Region, centre_chances, credible_regions
from .reporting import Reportable
from .stored import Stored, pack_estimate


class UncertainEstimate(Reportable, Summarized):
    """The methods that all estimate classes add to MNE's. ``data`` is the posterior mean in A·m."""

    @property
    def fit(self) -> Fit:
        """The weights, the evidence and the diagnostics."""
        if self._fit is None:
            raise AttributeError("This estimate is not the result of one fit, so it has no report.")
        return self._fit

    @property
    def variance(self) -> np.ndarray:
        """The model's own posterior variance in (A·m)², shaped like ``data``."""
        return self._required_state()[0].variance().reshape(self.data.shape)

    @property
    def calibration(self) -> Calibration | None:
        """What the intervals are calibrated on. The first access may run the simulations."""
        return self._required_state()[0].calibration()

    def standard_deviation(self) -> PlainEstimate:
        """Return the model's posterior SD in A·m, as a plain MNE estimate."""
        return self._plain(np.sqrt(self.variance))

    def credible_interval(
        self, level: float = 0.95, *, calibrated: bool = True
    ) -> tuple[PlainEstimate, PlainEstimate]:
        """Return the bounds that hold each current with probability ``level``.

        The first calibrated interval of a model runs its simulations, which takes seconds.

        Parameters
        ----------
        level : float
            Between 0 and 1. Intervals are nested across levels, and hold the mean.
        calibrated : bool
            If False, return the model's own intervals.

        Returns
        -------
        lower, upper : source estimate
            Plain MNE estimates, in A·m.
        """
        lower, upper = self._required_state()[0].interval(level, calibrated)
        return self._plain(lower), self._plain(upper)

    def draws(
        self, n_draws: int = 20, *, calibrated: bool = True, random_state: RandomState = 0
    ) -> Iterator[PlainEstimate]:
        """Yield currents that could be the true ones, each drawn jointly over places and times.

        Parameters
        ----------
        n_draws : int
            How many.
        calibrated : bool
            If False, draw from the model's own posterior.
        random_state : int, generator or None
            Seeds the draws.

        Returns
        -------
        iterator of source estimates
            Plain MNE estimates in A·m, made one by one. Their quantiles are the bounds of
            :meth:`credible_interval`.
        """
        (uncertainty, space), timing = self._required_state(), (self.tmin, self.tstep)
        batches = uncertainty.draws(n_draws, calibrated, random_state)
        return (space.plain_estimate(draw.copy(), *timing) for batch in batches for draw in batch)

    def credible_regions(self, level: float = 0.95, *, calibrated: bool = True) -> list[Region]:
        """Return a region for the centre of each source that a focal prior found.

        Parameters
        ----------
        level : float
            The probability that a region holds its source's centre, if the source exists.
        calibrated : bool
            If False, return the highest-density sets of the draws, with no forward error.

        Returns
        -------
        list of Region
            Strongest first, unlikely ones included: see ``probability``. Empty if none was found.
        """
        return credible_regions(self._required_state()[0], self.times.copy(), level, calibrated)

    def probability_map(self) -> PlainEstimate:
        """Return the chance that a focal source covers each location, in the fitted window.

        Returns
        -------
        source estimate
            A plain scalar MNE estimate with one time sample. For a group, it is the chance that a
            shared source has its centre there.
        """
        uncertainty, space = self._required_state()
        if uncertainty.is_group and uncertainty.sources is not None:
            return space.plain_estimate(centre_chances(uncertainty), self.tmin, self.tstep)
        marginals = uncertainty.with_view(times=uncertainty.view.times[:1]).marginals
        if uncertainty.sources is None and not len(marginals.touched):
            raise ValueError('A probability map needs a focal prior: add "focal" to the priors.')
        chance = np.zeros(len(marginals.mean))
        chance[marginals.touched] = marginals.share
        if uncertainty.sources:
            # The draws assume a response; a source's probability also holds the chance of one.
            source = uncertainty.sources[0]
            chance *= min(source.probability / source.parts.any(axis=1).mean(), 1.0)
        by_location = chance.reshape(len(space), -1).max(axis=1, keepdims=True)
        return space.plain_estimate(by_location, self.tmin, self.tstep)

    def label_time_course(
        self,
        labels: Any,
        mode: str = "auto",
        *,
        src: mne.SourceSpaces | None = None,
        allow_empty: bool = False,
    ) -> LabelTimeCourses:
        """Average the currents in labels, with the uncertainty of those averages.

        Parameters
        ----------
        labels : mne.Label, list of mne.Label, or dict
            A dict maps names to labels or to masks of shape (n_locations,); masks serve
            for volumes.
        mode : {"auto", "mean_flip", "mean"}
            MNE's linear modes. ``"auto"`` is ``"mean_flip"`` for the normal component on a
            surface, and ``"mean"`` otherwise.
        src : mne.SourceSpaces, optional
            Gives the normals for ``"mean_flip"``. Needed only after a morph.
        allow_empty : bool
            Whether a label with no source gives zeros rather than an error.

        Returns
        -------
        LabelTimeCourses
            With ``data``, bands, draws, and intervals on what is derived from them.
        """
        uncertainty, space = self._required_state()
        modes = ("mean_flip", "mean") if self.data.ndim == 2 and space.n_surfaces else ("mean",)
        if mode != "auto" and mode not in modes:
            raise ValueError(
                f"mode must be one of {modes} for this estimate, got {mode!r}. Other modes are "
                "not linear; stc.extract_label_time_course gives them without uncertainty."
            )
        mode = modes[0] if mode == "auto" else mode
        names, weights = label_weights(labels, space, mode, allow_empty, src)
        data = (weights @ self.data.reshape(len(space), -1)).reshape(-1, *self.data.shape[1:])
        mapped = uncertainty.mapped(weights, self._n_components)
        subjects = [own["name"] for own in (self.record or {}).get("subjects", ())]
        times = self.times.copy()
        return LabelTimeCourses(names, times, data, mapped, uncertainty, weights, subjects)

    def time_average(self, tmin: float | None = None, tmax: float | None = None) -> Self:
        """Average over a window, allowing for the correlation between its samples.

        Parameters
        ----------
        tmin, tmax : float, optional
            In seconds, both included. None is the first or last sample.

        Returns
        -------
        source estimate
            A new one with one time sample, at the window's middle.
        """
        uncertainty, space = self._required_state()
        window = time_window(self.times, 1 / self.tstep, tmin, tmax)
        times, weights = self.times[window], np.zeros(len(self.times))
        weights[window] = 1 / len(times)
        data, vertices = self.data @ weights[:, None], copy.deepcopy(self.vertices)
        cls: Any = type(self)
        average = cls(data, vertices, times.mean(), self.tstep * len(times), self.subject)
        average._fit = self._fit
        return average._attach((uncertainty.summed(weights), space))

    def morph(self, source_morph: mne.SourceMorph) -> Self:
        """Morph the estimate and its uncertainty; ``source_morph.apply`` keeps only the mean.

        Parameters
        ----------
        source_morph : mne.SourceMorph
            From ``mne.compute_source_morph(fwd["src"], ...)``. For a volume, its matrix is
            needed; call its ``compute_vol_morph_mat()`` first to pay for that only once.

        Returns
        -------
        source estimate
            A new one, on the other subject.
        """
        uncertainty, space = self._required_state()
        source_morph, rows = ready_morph(source_morph, space)
        morphed = self._like(source_morph.apply(self._plain(self.data)))
        morphed._fit = self._fit
        target = Space(copy.deepcopy(morphed.vertices), space.n_surfaces, morphed.subject)
        mapped = uncertainty.mapped(rows, self._n_components)
        return morphed._attach((mapped, target))

    def save(
        self,
        fname: PathLike,
        ftype: str = "auto",
        *,
        overwrite: bool = False,
        verbose: bool | str | int | None = None,
    ) -> None:
        """Write the estimate with its posterior, calibration and evidence to one HDF5 file.

        Whichever of those is not yet known is computed first. ``mne.read_source_estimate``
        reads the mean from the file, and :func:`mne_reml.read_source_estimate` all of it.

        Parameters
        ----------
        fname : path-like
            ``-stc.h5`` is added unless the name ends in ``.h5``.
        ftype : {"auto", "h5", "stc", "w"}
            The last two are MNE's formats, which hold the mean only.
        overwrite : bool
            Whether an existing file may be replaced.
        verbose : bool, str or int, optional
            As in MNE.
        """

        def tree() -> Tree:
            return pack_estimate(Stored(self._state(), self._fit, data_checksum(self.data)))

        save_with(tree, self._plain(self.data), fname, ftype, overwrite, verbose)

    def _summary(self) -> dict[str, str]:
        state, whose = self._state(), f" of {self.subject}" if self.subject else ""
        summary = {
            "Sources": counted(len(self.data), "location") + whose,
            "Times": time_span(self.times),
            "Peak": f"peak {1e9 * np.abs(self.data).max(initial=0):.3g} nA·m",
            "Uncertainty": state[0].describe() if state else "no uncertainty",
        }
        if self._fit is not None and not self._fit.converged:
            summary["Fit"] = "not converged"
        return summary


def save_with(
    tree: Callable[[], Tree],
    plain: PlainEstimate,
    fname: PathLike,
    ftype: str,
    overwrite: bool,
    verbose: bool | str | int | None,
) -> None:
    """Write a plain estimate as MNE does, and beside it a tree, if the format has room for one."""
    name = str(fname)
    if ftype == "auto":
        ftype = next((kind for kind in ("stc", "w") if name.endswith(f".{kind}")), "h5")
    if ftype != "h5":
        warn(f"A .{ftype} file holds the mean only. Save as .h5 to keep the uncertainty.")
        with log_level(verbose):
            plain.save(fname, ftype, overwrite=overwrite)
        return
    with atomic(h5_name(name), overwrite) as scratch, log_level(verbose):
        with log_level("error"):
            plain.save(scratch, "h5")
        storage.write(scratch, "source estimate", tree())


def ready_morph(morph: mne.SourceMorph, space: Space) -> tuple[mne.SourceMorph, sparse.csr_array]:
    """Check a morph of these locations; return one that has its matrices, and those joined."""
    if not isinstance(morph, mne.SourceMorph):
        raise TypeError("Pass the mne.SourceMorph from mne.compute_source_morph(fwd['src']).")
    if morph.kind not in (space.kind, "mixed"):
        raise ValueError(f"A {space.kind} estimate cannot take a {morph.kind} morph.")
    blocks = [morph.morph_mat] if space.n_surfaces else []
    if space.kind != "surface":
        if morph.vol_morph_mat is None:
            morph = copy.copy(morph).compute_vol_morph_mat()
        blocks.append(morph.vol_morph_mat)
    return morph, sparse.csr_array(sparse.block_diag(blocks))


def h5_name(fname: PathLike) -> str:
    """Complete a file name as MNE does. A folder's stays as it is, to be refused."""
    return str(fname) if str(fname).endswith(".h5") or names_folder(fname) else f"{fname}-stc.h5"
