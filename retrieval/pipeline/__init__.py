"""The steps of a query, one to a file. `retrieval.engine` runs them in order."""
