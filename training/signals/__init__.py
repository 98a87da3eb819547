"""Counting neighbours, tastes and trends, and learning what each adds to the network."""
