"""The Python steps of a query: lookup, clustering and retrieval."""
