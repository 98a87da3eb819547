"""Items that come after training."""
