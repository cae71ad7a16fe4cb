"""One fit, from whitened arrays to a posterior and its evidence."""
