"""Fit maps from nominal to achieved coverage, given a solver to run on simulations."""
