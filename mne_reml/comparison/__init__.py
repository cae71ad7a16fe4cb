"""Evidence between models of one response."""
