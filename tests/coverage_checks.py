"""Coverage checks that prove their own power: half or double the width must fail each."""

import numpy as np

FACTORS = (0.5, 1, 2)


def held(bounds, mean, truth):
    """Tell which truths lie in intervals scaled about the mean; shape (len(FACTORS), n_values)."""
    lower, upper = (np.ravel(bound - mean) * np.c_[list(FACTORS)] for bound in bounds)
    error = np.ravel(truth - mean)
    return (lower <= error) & (error <= upper)


def assert_coverage(cases, expected, tolerance):
    """Check the share held, over a list of results from ``held``."""
    half, actual, double = np.hstack(cases).mean(axis=1)
    assert abs(actual - expected) <= tolerance, f"coverage {actual:.3f}, not {expected}"
    assert half < expected - tolerance, f"half the width would pass, with {half:.3f}"
    assert double > expected + tolerance, f"double the width would pass, with {double:.3f}"
