"""Querying a Triton server: `Client("localhost:8001").recommend(user="42", k=50)`."""

from typing import TYPE_CHECKING

from polyrec_launch.shadowing import raise_if_shadowed

raise_if_shadowed("retrieval")

if TYPE_CHECKING:
    from client.connection import Tls
    from client.remote import AsyncClient, Client

__all__ = ["AsyncClient", "Client", "Tls"]


def __getattr__(name: str) -> object:
    # gRPC is slow to load, and a query in process has no use for it.
    if name in __all__:
        from client import remote

        return getattr(remote, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
