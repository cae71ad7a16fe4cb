"""The entry points, and the model that they build and apply."""
