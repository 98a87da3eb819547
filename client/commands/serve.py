"""`retrieval-client serve`, and its flags."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from client.commands.flags import DEFAULT_BUNDLE, Place, place_flag
from retrieval.errors import ServerError, StoreError
from retrieval.store.opening import VARIABLE, locate, open_backend
from retrieval.support.console import grouped


@dataclass(frozen=True)
class ServicePlace(Place):
    """Where the service's queries run. Unlike a command's query, it has a store to write to, even with Triton."""

    bundle: Annotated[
        Path | None,
        place_flag(
            "The folder of the bundle to serve. The service switches to each new bundle that appears there. With "
            "--triton, it answers only the routes that Triton lacks: similar, rank, search, attributes and audience.",
            metavar="DIR",
            show_default=str(DEFAULT_BUNDLE),
        ),
    ] = None

    @property
    def location(self) -> str:
        """The store to read and to write to."""
        return locate(self.store, self.bundle or DEFAULT_BUNDLE)

    def check_can_write(self) -> None:
        """Refuse to take writes without a store, or with a guess at one, which Triton might never read."""
        is_named = self.store or os.environ.get(VARIABLE)
        is_beside_bundle = self.folder or DEFAULT_BUNDLE.exists()
        if not is_named and not is_beside_bundle:
            raise StoreError("Writes must go to the store that Triton reads. Name it with --store.")
        open_backend(self.location)

    def _check_store_flag(self) -> None:
        """Allow --store with --triton alone, unlike other commands, since the service's writes go there."""


@dataclass(frozen=True)
class HttpFlags:
    """How the service takes its callers."""

    host: Annotated[
        str,
        Option(help="The address to listen on. Any but a loopback address needs $POLYREC_READ_KEY.", metavar="ADDRESS"),
    ] = "127.0.0.1"
    port: Annotated[int, Option(min=0, max=65_535, help="The port to listen on. With 0, a free one is taken.")] = 8080
    workers: Annotated[
        int,
        Option(
            min=1,
            max=256,
            help="How many worker processes to run. Each uses one core, and has a helper process for heavy requests.",
        ),
    ] = 1
    max_pending: Annotated[
        int, Option(min=1, help="How many requests of about the same cost a worker holds before it answers 503.")
    ] = 128
    cors_origin: Annotated[
        list[str] | None,
        Option(
            metavar="ORIGIN",
            help="Let the pages of this site, such as https://shop.example, call the service from a browser. Repeat "
            "the flag for further sites.",
        ),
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
def serve(place: ServicePlace, http: HttpFlags) -> None:
    """Answer queries and take events over HTTP.

    Callers' keys come from $POLYREC_READ_KEY and $POLYREC_WRITE_KEY. Without a write key, writes are off.
    """
    # Each worker is to use one core. The libraries read these as they load.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    from client.service.access import Keys
    from client.service.server import run
    from client.service.settings import Settings

    keys = Keys.of_environment()
    if keys.write:
        place.check_can_write()
    settings = Settings(
        bundle=place.folder,
        store=place.location,
        device=place.device,
        connect_to_triton=None if place.triton is None else place.server,
        keys=keys,
        host=http.host,
        port=http.port,
        workers=http.workers,
        max_pending=http.max_pending,
        cors_origins=http.cors_origin or [],
        log_requests=http.log_requests,
    )
    run(settings)
