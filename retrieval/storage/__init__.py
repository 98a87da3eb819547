"""What runs and bundles hold, and how it lies on disk."""
