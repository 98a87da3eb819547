"""Measurements behind the manual's figures. Run each from the repository's root, on a quiet machine."""
