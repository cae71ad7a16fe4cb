"""Project and whiten the sensors."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import mne
import numpy as np
from mne.utils import logger, warn

from .._utils.logs import log_level
from .._utils.summaries import counted
from ..core.noise.rank import CLIFF, what_was_lost
from .channels import examples, removed_directions

type Rank = None | str | dict[str, int]

_USUAL_RATE = 500.0  # Hz; within a factor of two of most recordings'
_SHRINKAGE = 0.1  # towards the diagonal; the default of mne.cov.regularize


@dataclass(frozen=True, eq=False)
class Sensors:
    """The used channels and their whitening.

    Attributes
    ----------
    info : mne.Info
        Those channels.
    removed : ndarray, shape (n_channels, k)
        An orthonormal basis of what the projectors remove.
    whitener : ndarray, shape (n_modes, n_channels)
        Projects and whitens.
    colorer : ndarray, shape (n_channels, n_modes)
        Undoes the whitening.
    scales : ndarray, shape (n_channels,)
        The typical noise SD of each channel's type.
    n_independent : float
        Roughly how many independent samples the covariance rests on; inf if it is exact.
    is_thin : bool
        Whether that is fewer than there are channels.
    rebuilt : list of str
        The channels that the covariance shows to be interpolated or dead. The whitener skips them.
    gains : dict of float
        By sensor type, the typical field of a dipole of 1 A·m.
    """

    info: mne.Info
    removed: np.ndarray
    whitener: np.ndarray
    colorer: np.ndarray
    scales: np.ndarray
    n_independent: float
    is_thin: bool
    rebuilt: list[str]
    gains: dict[str, float] = field(default_factory=dict)

    @classmethod
    def build(
        cls,
        info: mne.Info,
        noise_cov: mne.Covariance | None,
        rank: Rank,
        gram: np.ndarray,
        is_cleaned: bool = False,
    ) -> Self:
        """Whiten the channels of ``info``, whose lead field has the Gram matrix ``gram``.

        Without a covariance, the sensor types are only brought to a like scale. If the lead field
        ``is_cleaned`` as the data were, there is no need to guess what the covariance has lost.
        """
        if not (rank is None or isinstance(rank, dict) or rank in ("info", "full")):
            raise ValueError(f'rank must be None, "info", "full" or a dict, got {rank!r}.')
        if isinstance(rank, dict) and not set(rank) <= {"meg", "mag", "grad", "eeg"}:
            raise ValueError(f'The keys of rank are "meg", "mag", "grad" and "eeg", got {rank}.')
        if isinstance(rank, dict) and not all(n >= 1 and n == int(n) for n in rank.values()):
            raise ValueError(f"Each rank must be a positive whole number, got {rank}.")
        with log_level("error"):
            cov = mne.make_ad_hoc_cov(info) if noise_cov is None else noise_cov
        matrix = covariance_matrix(cov, info.ch_names, "noise_cov")
        kinds, scales = np.array(info.get_channel_types()), np.zeros(len(matrix))
        for kind in set(kinds):
            scales[kinds == kind] = np.sqrt(matrix.diagonal()[kinds == kind].mean())
        if not scales.all():
            raise ValueError(f"noise_cov is zero for all {kinds[scales.argmin()]} channels.")
        removed = removed_directions([*info["projs"], *(cov["projs"] or ())], info)
        projector = np.eye(len(matrix)) - removed @ removed.T
        matrix = projector @ matrix @ projector
        is_thin = cov.data.ndim == 2 and 1 < cov["nfree"] < len(matrix) / _independent_share(info)
        if is_thin and cov.get("method", "empirical") == "empirical":
            matrix = _regularised(matrix, projector, scales, cov["nfree"])
        blocks, rebuilt = [], []
        for name, group in (("meg", kinds != "eeg"), ("eeg", kinds == "eeg")):
            if not group.any():
                continue
            block = _whiten(matrix[np.ix_(group, group)], scales[group]) @ projector[group]
            # SSS, or a stated rank, leaves so few dimensions that nothing can be made up for.
            if not (is_cleaned or isinstance(rank, dict) or (name == "meg" and has_sss(info))):
                block, channels = _blind_to_lost(block, projector[group], matrix, gram, scales)
                rebuilt += [info.ch_names[i] for i in channels]
            if name == "meg" and isinstance(rank, dict):
                rank = _joined_meg(rank, matrix, scales, len(block), info)
            kept = _kept_rank(rank, name, len(block), info)
            if cov.data.ndim == 1 and kept < len(block):
                # A diagonal does not know the data's subspace; SSS keeps about the one
                # that the lead field reaches.
                block = np.linalg.eigh(block @ gram @ block.T)[1].T[::-1] @ block
            logger.info(f"    {name.upper()}: rank {kept} of {group.sum()} channels")
            blocks.append(block[:kept])
        whitener = np.vstack(blocks)
        if len(blocks) > 1:  # MEG and EEG noise are correlated too
            joint = whitener @ matrix @ whitener.T
            whitener = _whiten(joint, np.ones(len(whitener))) @ whitener
        estimated = cov.data.ndim == 2 and cov["nfree"] > len(whitener)
        n_independent = cov["nfree"] * _independent_share(info) if estimated else np.inf
        return cls(
            info, removed, whitener, matrix @ whitener.T, scales, n_independent, is_thin, rebuilt
        )

    @cached_property
    def kinds(self) -> np.ndarray:
        """The type of each channel, shape (n_channels,); MNE is slow to tell."""
        return np.array(self.info.get_channel_types())

    def rotated(self, modes: np.ndarray) -> Sensors:
        """Express the whitened space in orthonormal modes, shape (n_modes, k)."""
        return replace(self, whitener=modes.T @ self.whitener, colorer=self.colorer @ modes)

    def without(self, directions: np.ndarray) -> tuple[Sensors, np.ndarray]:
        """Make the whitener blind to directions (n_channels, k); return the kept modes too."""
        sizes = np.linalg.norm(directions / self.scales[:, None], axis=0)
        modes, seen, _ = np.linalg.svd(self.whitener @ directions / sizes)
        typical = np.median(np.linalg.norm(self.whitener * self.scales, axis=0))
        modes = modes[:, np.count_nonzero(seen > 1e-6 * typical) :]
        return self.rotated(modes), modes


def _regularised(
    matrix: np.ndarray, projector: np.ndarray, scales: np.ndarray, n_samples: int
) -> np.ndarray:
    """Fill the gaps in a covariance that has fewer independent samples than channels.

    It is silent in directions that its samples happened to miss. Those that a cleaning took out
    stay silent: there the spectrum ends in a cliff, long before the samples run out.
    """
    values, vectors = np.linalg.eigh(matrix / scales / scales[:, None])
    rank = np.count_nonzero(_are_kept(values[::-1]))
    if rank < min(len(matrix), n_samples / 2) and values[-rank] > CLIFF * values[-rank - 1]:
        if np.sum(projector.diagonal()) > rank + 1 / 2:
            projector = scales[:, None] * vectors[:, -rank:] @ vectors[:, -rank:].T / scales
    return (1 - _SHRINKAGE) * matrix + _SHRINKAGE * projector * matrix.diagonal() @ projector.T


def _are_kept(values: np.ndarray) -> np.ndarray:
    """Return a mask of the falling eigenvalues that are not zero."""
    # The tolerance outlasts a save in float32. It is not tied to the very largest values,
    # which interference can raise by orders of magnitude.
    return values > max(1e-6 * values[min(3, len(values) // 10)], 1e-13 * values[0])


def _independent_share(info: mne.Info) -> float:
    """Return the share of a covariance's samples that are independent.

    Noise has about half as many as its bandwidth allows. A covariance does not record its sampling
    rate, and the response's does not tell it: that is often decimated afterwards.
    """
    is_filtered = info["lowpass"] < info["sfreq"] / 2
    return min(info["lowpass"] / _USUAL_RATE, 0.5) if is_filtered else 0.5


def _whiten(matrix: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return whitening rows for the range of a covariance, loudest first."""
    values, vectors = np.linalg.eigh(matrix / scales / scales[:, None])
    values, vectors = values[::-1], vectors[:, ::-1]
    kept = _are_kept(values)
    return (vectors[:, kept] / np.sqrt(values[kept])).T / scales


def _blind_to_lost(
    whitener: np.ndarray,
    projector: np.ndarray,
    matrix: np.ndarray,
    gram: np.ndarray,
    scales: np.ndarray,
) -> tuple[np.ndarray, list[int]]:
    """Make a whitener blind to what its covariance has lost; name the channels, if it was those.

    The lead field then fares as the data did. ``projector`` holds the rows of these channels.
    """
    size = round(np.sum(projector**2))
    if not size / 2 <= len(whitener) < size:
        return whitener, []
    plain = np.linalg.svd(projector * scales, full_matrices=False)[2][:size] / scales
    plain = np.linalg.eigh(plain @ gram @ plain.T)[1].T[::-1] @ plain
    values, vectors = np.linalg.eigh(plain @ matrix @ plain.T)
    n_lost = size - len(whitener)
    if values[n_lost] < CLIFF * values[n_lost - 1]:  # only faint beside very loud noise
        return whitener, []
    sums = vectors[:, :n_lost].T @ plain
    directions, channels = what_was_lost(sums, [plain], matrix @ whitener.T)
    if not channels:
        logger.warning(
            f"The noise covariance lacks {counted(len(sums), 'dimension')} that no projector "
            "accounts for. The fields that were removed must be guessed, which can add sources. "
            "After ICA, pass cleaning=ica."
        )
    return whitener - whitener @ directions @ np.linalg.solve(sums @ directions, sums), channels


def _joined_meg(
    rank: dict[str, int], matrix: np.ndarray, scales: np.ndarray, joint: int, info: mne.Info
) -> dict[str, int]:
    """Add the rank of all MEG that follows from those of its types; it has ``joint`` at most."""
    kinds = np.array(info.get_channel_types())
    masks = {kind: kinds == kind for kind in ("mag", "grad") if kind in kinds}
    if "meg" in rank or not masks.keys() & rank.keys():
        return rank
    own = {kind: len(_whiten(matrix[np.ix_(at, at)], scales[at])) for kind, at in masks.items()}
    # SSS rebuilds both types from the same components. The covariance shows it without a record.
    if has_sss(info) or joint <= max(own.values()):
        return rank | {"meg": max(rank[kind] for kind in own if kind in rank)}
    return rank | {"meg": sum(rank.get(kind, n) for kind, n in own.items())}


def _kept_rank(rank: Rank, name: str, estimated: int, info: mne.Info) -> int:
    """Cap the rank that the spectrum shows by the user's, or by the SSS record's."""
    if isinstance(rank, dict) and name in rank:
        if rank[name] > estimated:
            raise ValueError(
                f"rank asks for {rank[name]} {name.upper()} dimensions, but the projected "
                f"covariance has {estimated}. Pass rank=None to estimate it."
            )
        return int(rank[name])
    n_channels = len(mne.pick_types(info, **{name: True}, ref_meg=False, exclude=[]))
    if estimated < n_channels / 8:
        warn(
            f"The {name.upper()} noise covariance has rank {estimated} for {n_channels} channels. "
            "It may come from too few samples, or hold a channel that should be marked bad."
        )
    if name == "meg" and rank != "full" and has_sss(info):
        with log_level("error"):
            recorded = mne.compute_rank(mne.make_ad_hoc_cov(info), "info", info=info, proj=False)
        return min(estimated, int(sum(n for key, n in recorded.items() if key != "eeg")))
    return estimated


def has_sss(info: mne.Info) -> bool:
    """Tell whether the MEG was Maxwell-filtered."""
    return any(step.get("max_info", {}).get("sss_info") for step in info["proc_history"])


def covariance_matrix(cov: mne.Covariance, names: list[str], what: str) -> np.ndarray:
    """Return a checked covariance between the named channels, shape (n, n)."""
    index = {name: i for i, name in enumerate(cov.ch_names)}
    present = np.array([name in index for name in names])
    if not present.any():
        raise ValueError(f"{what} has {examples(index)}; the data have {examples(names)}.")
    order = [index[name] for name in names if name in index]
    matrix = np.zeros((len(names),) * 2)
    matrix[np.ix_(present, present)] = (
        np.diag(cov.data[order]) if cov.data.ndim == 1 else cov.data[np.ix_(order, order)]
    )
    faulty = ~np.isfinite(matrix.diagonal()) | (matrix.diagonal() < 0)
    if faulty.any() or not np.isfinite(matrix).all():
        raise ValueError(
            f"{what} has NaN, infinite or negative variances "
            f"({examples(np.array(names)[faulty].tolist())}). Mark such channels as bad."
        )
    if not matrix.any():
        raise ValueError(f"{what} is zero for the channels that are used.")
    sd = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf))
    correlation = matrix / sd / sd[:, None]
    try:
        np.linalg.cholesky(correlation + 1e-3 * np.eye(len(names)))
    except np.linalg.LinAlgError:
        raise ValueError(f"{what} is not a covariance: it has negative eigenvalues.") from None
    return (matrix + matrix.T) / 2
