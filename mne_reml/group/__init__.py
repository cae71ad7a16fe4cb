"""What several subjects have in common."""
