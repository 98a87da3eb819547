"""From a log to a run."""
