"""Example data: a template head that needs no download, and MNE's sample recording."""

from .sample import SampleData, sample_data
from .template import Head, template_head

__all__ = ["Head", "SampleData", "sample_data", "template_head"]
