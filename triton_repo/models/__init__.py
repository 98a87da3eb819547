"""Files that are copied into a server, and run by its Python."""
