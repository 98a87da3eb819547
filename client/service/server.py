"""Starting the service: its port, its scratch folder and its workers.

A *worker* is one process that serves the port. The workers share the *scratch folder*, which holds the copies of the
bundle that they serve, and the *tables*, which are shared memory for the counts of /metrics.
"""

import ipaddress
import os
import socket
import tempfile
from pathlib import Path

from client.service.access import READ_KEY
from client.service.bundle_copies import remove_scratch
from client.service.counts import make_tables
from client.service.dispatch import TABLES_PER_WORKER
from client.service.logs import start_logging
from client.service.settings import Settings
from client.service.supervisor import exit_on_sigterm, supervise
from client.service.worker import Worker
from retrieval.errors import ServerError


def run(settings: Settings) -> None:
    """Serve as `settings` say, until SIGTERM or SIGINT. A worker takes no connection before it is warm."""
    with _bind(settings) as port:
        exit_on_sigterm()
        start_logging()
        tables = make_tables(TABLES_PER_WORKER * settings.workers)
        scratch = Path(tempfile.mkdtemp(prefix="polyrec-serve-"))
        try:
            if settings.workers == 1:
                Worker(settings, scratch, tables, number=0).serve(port)
            else:
                supervise(settings, port, scratch, tables)
        finally:
            remove_scratch(scratch)


def _bind(settings: Settings) -> socket.socket:
    """Take the port. Without a read key, only a loopback address is allowed."""
    try:
        addresses = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(addresses)  # IPv4, where a name has both.
        if not settings.keys.read and not ipaddress.ip_address(address[0]).is_loopback:
            raise ServerError(
                f"An answer shows a user's history, so --host {settings.host} needs a key. Set ${READ_KEY}."
            )
        port = socket.socket(family, kind, protocol)
        if os.name == "posix":  # On Windows this would let two services take one port.
            port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port.bind(address)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "not a host name")
        raise ServerError(
            f"Cannot listen on {settings.host}:{settings.port} ({reason}). Choose another --host or --port."
        ) from None
    return port
