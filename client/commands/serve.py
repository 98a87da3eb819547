"""`retrieval-client serve`, and its flags."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from client.commands.flags import DEFAULT_BUNDLE, Place
from retrieval.errors import ServerError, StoreError
from retrieval.store.opening import VARIABLE, locate, open_backend
from retrieval.support.console import grouped


@dataclass(frozen=True)
class Behind(Place):
    """What stands behind the service. Unlike a query, it has a store of its own to write to, even with Triton."""

    bundle: Annotated[
        Path | None,
        Option(
            help="Watched for a new one. With --triton, it answers only similar, rank and search.",
            metavar="DIR",
            show_default=str(DEFAULT_BUNDLE),
            rich_help_panel="Where the query runs",
        ),
    ] = None

    def __post_init__(self) -> None:
        # A query's checks, but for that of the store.
        Place(self.bundle, self.triton, tls=self.tls, tls_ca=self.tls_ca)

    @property
    def location(self) -> str:
        """The store to read and to write to."""
        return locate(self.store, self.bundle or DEFAULT_BUNDLE)

    def check_store(self) -> None:
        """Refuse to take writes without a store, or with a guess at one, which Triton might never read."""
        if not (self.folder or self.store or os.environ.get(VARIABLE) or DEFAULT_BUNDLE.exists()):
            raise StoreError("Writes must go to the store that Triton reads. Name it with --store.")
        open_backend(self.location)


@dataclass(frozen=True)
class Listening:
    """How the service takes its callers."""

    host: Annotated[str, Option(help="Any but loopback needs a read key.", metavar="ADDRESS")] = "127.0.0.1"
    port: Annotated[int, Option(min=0, max=65_535, help="0 takes a free one.")] = 8080
    workers: Annotated[
        int, Option(min=1, max=256, help="Each can use one core, and has a helper process for heavy requests.")
    ] = 1
    max_pending: Annotated[
        int, Option(min=1, help="Requests of one kind that a worker holds before it answers 503.")
    ] = 128
    cors_origin: Annotated[
        list[str] | None, Option(metavar="ORIGIN", help="A site whose pages may call the service. May be repeated.")
    ] = None
    log_requests: Annotated[bool, Option("--log-requests", help="Log every request, with its user's id.")] = False

    def __post_init__(self) -> None:
        for origin in self.cors_origin or []:
            if not re.fullmatch(r"https?://[a-z0-9.:\[\]-]+", origin):
                raise ServerError(
                    f"--cors-origin {origin!r:.60} is not an origin. Write it as a browser sends it, in lower case "
                    "and without a path: https://shop.example."
                )


@grouped
def serve(behind: Behind, listening: Listening) -> None:
    """Answer queries and take events over HTTP. Keys come from $POLYREC_READ_KEY and $POLYREC_WRITE_KEY."""
    # Each worker is to use one core. The libraries read these as they load.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    from client.service.access import Keys
    from client.service.server import run
    from client.service.settings import Settings

    keys = Keys.of_environment()
    if keys.write:
        behind.check_store()
    settings = Settings(
        bundle=behind.folder,
        store=behind.location,
        device=behind.device,
        connect_to_triton=None if behind.triton is None else behind.server,
        keys=keys,
        host=listening.host,
        port=listening.port,
        workers=listening.workers,
        max_pending=listening.max_pending,
        cors_origins=listening.cors_origin or [],
        log_requests=listening.log_requests,
    )
    run(settings)
