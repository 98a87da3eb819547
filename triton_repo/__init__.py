"""From a bundle to a Triton model repository, and a server for it."""
