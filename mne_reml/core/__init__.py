"""The numerical methods, on arrays only."""
