"""How a service was asked to run. Each of its processes is given the same settings."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from client.service.access import Keys
from retrieval.query import Device

if TYPE_CHECKING:
    from client.paths import Ensemble


@dataclass(frozen=True)
class Settings:
    """The flags of `serve`, with the keys from its environment."""

    bundle: Path | None
    """The folder that is watched for bundles. None in front of Triton alone."""
    store: str
    """A SQLite file, a Redis URL or `none`."""
    device: Device
    connect_to_triton: "Callable[[], Ensemble] | None"
    """Each process calls it to make its own connection. None without Triton."""
    keys: Keys
    """The callers' keys for reading and for writing."""
    host: str
    port: int
    workers: int
    max_pending: int
    """How many requests of about the same cost a worker holds before it answers 503."""
    cors_origins: list[str]
    """The sites whose pages may call the service from a browser."""
    log_requests: bool
