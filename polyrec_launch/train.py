"""`retrieval-train`."""

from polyrec_launch.shadowing import exit_if_shadowed

exit_if_shadowed("retrieval", "training")

from training.cli import app, main

__all__ = ["app", "main"]
