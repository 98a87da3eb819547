"""`retrieval-client`."""

from polyrec_launch.shadowing import exit_if_shadowed

exit_if_shadowed("retrieval", "client")

from client.cli import app, main

__all__ = ["app", "main"]
