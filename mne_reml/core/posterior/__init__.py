"""Distributions of the currents, and the intervals and regions that they give."""
