"""Covariance components and their weights, and other ways to choose between models."""
