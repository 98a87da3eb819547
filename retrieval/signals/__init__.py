"""What is counted from the log, beside what the networks learn from it."""
