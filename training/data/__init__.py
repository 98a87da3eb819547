"""Logs, as training holds them."""
