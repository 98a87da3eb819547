"""Plumbing that the packages share, and that knows nothing of recommending."""
