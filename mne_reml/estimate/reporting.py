"""What goes from an estimate into a paper."""

import json
from typing import TYPE_CHECKING, Any

from .._io.targets import PathLike
from .atlas import Atlas
from .carrying import CarriesUncertainty
from .methods import methods_paragraph
from .tables import source_table

if TYPE_CHECKING:
    from pandas import DataFrame


class Reportable(CarriesUncertainty):
    """A mixin with an estimate's table of sources, its record and its methods."""

    @property
    def record(self) -> dict[str, Any] | None:
        """The versions, settings, window, channels and seed of the fit, as a new plain dict.

        A group's holds each subject's. It is None if the estimate is not the result of one fit or
        of :func:`apply_group`, or its file has no record.
        """
        return json.loads(self._fit.record) if self._fit and self._fit.record else None

    def methods_paragraph(self) -> str:
        """Describe the fit in words, for a paper. This may run the calibration.

        Returns
        -------
        str
            Plain text. It does not know how the data were recorded and filtered, nor of any
            cropping or scaling of the estimate.
        """
        uncertainty, record = self._required_state()[0], self.record
        if record is None or self._fit is None:
            raise ValueError(
                "This estimate has no record: it is not the result of one fit, or was saved by "
                "version 0.1."
            )
        return methods_paragraph(record, self._fit, uncertainty, self.subject)

    def source_table(
        self,
        level: float = 0.95,
        *,
        atlas: Atlas = "auto",
        subjects_dir: PathLike | None = None,
        tmin: float | None = None,
        tmax: float | None = None,
    ) -> DataFrame:
        """Tabulate the sources that a focal prior found, in the order of ``credible_regions``.

        Parameters
        ----------
        level : float
            Of the regions and intervals, which hold given that the source exists.
        atlas : str, list of mne.Label, or None
            What names the peaks: an annotation such as ``"aparc.a2009s"``, a segmentation such as
            ``"aseg"`` for a volume, or labels. ``"auto"`` is ``"aparc"`` on the cortex and
            ``"aparc+aseg"`` in a volume, if the subject has them.
        subjects_dir : path-like, optional
            Holds the atlas and the subject's transform to MNI. By default ``SUBJECTS_DIR``.
        tmin, tmax : float, optional
            Where to look for each source's peak in time, in seconds.

        Returns
        -------
        pandas.DataFrame
            One row a source, unlikely ones included. The likeliest centre has a ``hemisphere``,
            ``label``, ``vertex``, ``mni_x_mm``, ``mni_y_mm`` and ``mni_z_mm``; what is unknown is
            NaN. Then come ``probability``; the region's ``radius`` (m) and ``n_locations``; and
            ``peak_latency`` (s), ``peak_moment`` (A·m) and the source's own ``extent`` (m), each
            with ``_lower`` and ``_upper``. A group's also has ``n_subjects``, which show it.
        """
        regions = self.credible_regions(level)  # type: ignore[attr-defined]
        is_group = self._required_state()[0].is_group
        return source_table(regions, self.subject, atlas, subjects_dir, tmin, tmax, is_group)
