"""The claims of the MIP paper, tested."""
