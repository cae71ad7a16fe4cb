"""MNE's sample recording."""

from dataclasses import dataclass
from pathlib import Path

import mne

from .._utils.logs import log_level


@dataclass(frozen=True, eq=False)
class SampleData:
    """MNE's sample recording: responses to tones and checkerboards, in MEG and EEG.

    Attributes
    ----------
    evokeds : dict of str to mne.Evoked
        The baseline-corrected averages by condition: ``"Left Auditory"``, ``"Right Auditory"``,
        ``"Left visual"`` and ``"Right visual"``.
    fwd : mne.Forward
        The MEG and EEG forward model, with free orientations, on an oct6 source space.
    noise_cov : mne.Covariance
        The noise in a single trial.
    subject : str
        The name of the FreeSurfer subject.
    subjects_dir : pathlib.Path
        The folder that holds the subject.
    """

    evokeds: dict[str, mne.Evoked]
    fwd: mne.Forward
    noise_cov: mne.Covariance
    subject: str
    subjects_dir: Path


def sample_data(
    path: str | Path | None = None,
    *,
    download: bool = True,
    verbose: bool | str | int | None = None,
) -> SampleData:
    """Load the evoked responses of MNE's sample dataset, with what an inverse needs.

    Parameters
    ----------
    path : path-like | None
        The folder that holds, or will hold, ``MNE-sample-data``. By default MNE chooses it, as in
        :func:`mne.datasets.sample.data_path`. MNE's stored configuration is not changed.
    download : bool
        Whether to download the dataset, which is over a gigabyte, if it is not there.
    verbose : bool | str | int | None
        The logging level, as in :func:`mne.verbose`.

    Returns
    -------
    data : SampleData
        The evoked responses, forward model, noise covariance and anatomy.
    """
    with log_level(verbose):
        return _load(path, download)


def _load(path: str | Path | None, download: bool) -> SampleData:
    root = mne.datasets.sample.data_path(path, update_path=False, download=download)
    if root == Path(""):  # MNE's answer when the dataset is absent
        place = "MNE's data folder" if path is None else path
        raise FileNotFoundError(
            f"There is no MNE-sample-data in {place}. Pass download=True to fetch it, or use "
            "template_head(), which needs no download."
        )
    folder = root / "MEG" / "sample"
    evokeds = mne.read_evokeds(folder / "sample_audvis-ave.fif", baseline=(None, 0))
    return SampleData(
        evokeds={evoked.comment: evoked for evoked in evokeds},
        fwd=mne.read_forward_solution(folder / "sample_audvis-meg-eeg-oct-6-fwd.fif"),
        noise_cov=mne.read_cov(folder / "sample_audvis-cov.fif"),
        subject="sample",
        subjects_dir=root / "subjects",
    )
