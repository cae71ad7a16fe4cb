"""Rhythms as a model of covariances: ongoing activity, what stands out of it, and contrasts."""
