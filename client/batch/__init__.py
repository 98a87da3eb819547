"""Recommendations for many users, as one file."""
