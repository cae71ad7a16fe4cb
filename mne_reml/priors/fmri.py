"""A prior from an fMRI statistical map."""

from pathlib import Path
from typing import Any, Literal

import mne
import numpy as np

from ..adapters.fmri import fmri_clusters
from .base import Context, Covariance, Prior
from .location import Location


class FMRI(Prior):
    """The clusters of a thresholded statistical map, each with a weight of its own.

    A cluster that the MEG or EEG does not support gets a weight near zero. Give it beside a
    prior that covers the whole brain, as in ``["identity", FMRI(...)]``, since fMRI may miss a
    source. In ``Focal(prefer=FMRI(...))`` each cluster is a hint with a trust of its own.

    The weights are named ``"fmri 1"``, ``"fmri 2"``, ... from the largest cluster down.

    Parameters
    ----------
    image : path-like or nibabel image
        One volume, such as a NIfTI file of z or t values.
    threshold : float
        The magnitude that a voxel must exceed, in the map's units.
    space : {"mni", "subject"}
        What the image's affine leads to: MNI coordinates, or the scanner coordinates of the
        subject's anatomical MRI.
    min_size : int
        The fewest voxels in a cluster.
    tail : {1, -1, 0}
        Take values above ``threshold``, below ``-threshold``, or both.
    max_clusters : int
        The most clusters with their own weight. Smaller ones share one, ``"fmri rest"``.
    subject : str, optional
        The FreeSurfer subject, if the source space does not name the right one.
    subjects_dir : path-like, optional
        Where the subject's MRI and Talairach transform are. fsaverage needs neither.
    name : str, optional
        Replaces ``"fmri"`` in the names of the weights.
    """

    def __init__(
        self,
        image: Any,
        threshold: float,
        *,
        space: Literal["mni", "subject"] = "mni",
        min_size: int = 1,
        tail: Literal[-1, 0, 1] = 1,
        max_clusters: int = 16,
        subject: str | None = None,
        subjects_dir: str | Path | None = None,
        name: str | None = None,
    ) -> None:
        if not (isinstance(max_clusters, int | np.integer) and max_clusters > 0):
            raise ValueError(f"max_clusters must be a positive integer, got {max_clusters!r}.")
        self.image, self.threshold, self.space = image, threshold, space
        self.min_size, self.tail, self.max_clusters = min_size, tail, max_clusters
        self.subject, self.subjects_dir, self.name = subject, subjects_dir, name

    def covariance(self, context: Context) -> dict[str, Covariance]:
        """Return each cluster's variances, shape (n_locations,)."""
        return dict(self._maps(context.fwd))

    def split(self, fwd: mne.Forward) -> list[Location]:
        """Return the clusters as separate priors, to look at or to leave out one by one.

        Parameters
        ----------
        fwd : mne.Forward
            The forward model.

        Returns
        -------
        list of Location
            Named like the weights. Each one's ``where`` is its map, shape (n_locations,).
        """
        maps = self._maps(fwd)
        return [Location(where, name=f"{self.name} {key}") for key, where in maps.items()]

    def _maps(self, fwd: mne.Forward) -> dict[str, np.ndarray]:
        clusters = fmri_clusters(
            self.image,
            fwd,
            threshold=self.threshold,
            space=self.space,
            min_size=self.min_size,
            tail=self.tail,
            subject=self.subject,
            subjects_dir=self.subjects_dir,
        )
        maps = {str(i + 1): cluster for i, cluster in enumerate(clusters[: self.max_clusters])}
        if rest := clusters[self.max_clusters :]:
            maps["rest"] = np.max(rest, axis=0)
        return maps
