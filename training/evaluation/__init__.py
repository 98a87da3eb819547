"""Fitting on the past and scoring the future."""
