"""Pictures of estimates, their uncertainty and their fits."""

from .brain import plot_brain
from .calibration import plot_calibration, plot_reliability
from .charts import plot_evidence, plot_fit, plot_weights
from .courses import plot_time_courses
from .head import plot_head
from .report import add_to_report
from .spectra import plot_psd, plot_tfr
from .surface import plot_surface
from .volume import plot_volume

__all__ = [
    "add_to_report",
    "plot_brain",
    "plot_calibration",
    "plot_evidence",
    "plot_fit",
    "plot_head",
    "plot_psd",
    "plot_reliability",
    "plot_surface",
    "plot_tfr",
    "plot_time_courses",
    "plot_volume",
    "plot_weights",
]
