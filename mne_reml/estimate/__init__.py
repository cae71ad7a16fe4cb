"""Source estimates that carry their uncertainty."""
