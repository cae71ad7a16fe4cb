"""Threads, compilation, summaries and limits."""
