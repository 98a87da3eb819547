"""Finding the items with the largest inner product."""
