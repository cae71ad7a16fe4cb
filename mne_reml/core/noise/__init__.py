"""The noise in time, and what a baseline shows of it in space."""
