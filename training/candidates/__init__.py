"""A table for training a ranker: the candidates that users would have been served, and what they then chose."""
