"""`retrieval-server`."""

from polyrec_launch.shadowing import exit_if_shadowed

exit_if_shadowed("retrieval", "triton_repo")

from triton_repo.cli import app, main

__all__ = ["app", "main"]
