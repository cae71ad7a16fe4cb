"""Known sources, seen through any forward model."""

from .fields import ForwardError

__all__ = ["ForwardError"]
