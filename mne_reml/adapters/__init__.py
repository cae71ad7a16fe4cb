"""From MNE's objects to checked, whitened arrays."""
