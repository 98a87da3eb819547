"""The flags that say where a query runs, and single flags that several commands share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from typer import Option

from retrieval.answer import Answer, HomePage, Recommendations
from retrieval.errors import ServerError
from retrieval.query import Device, Query, RowsQuery
from retrieval.store.opening import NO_STORE, USUAL_STORE, locate

if TYPE_CHECKING:
    from client.paths import Ensemble

DEFAULT_BUNDLE = Path("artifacts/bundle")

# The three paths that a query can take: without Triton, wholly in Triton, or with only the networks in Triton.
IN_PROCESS = "in process"
ENSEMBLE = "ensemble"
STEPS = "steps"

DEVICE_HELP = "Where the networks run in this process. `auto` uses CUDA where it works, and the CPU elsewhere."
STORE_HELP = "The store of live events, item changes and withdrawals: a SQLite file, a Redis URL or `none`."

BundleFolder = Annotated[Path, Option(metavar="DIR", help="The folder of the bundle to read.")]
StoreToRead = Annotated[str | None, Option("--store", metavar="STORE", help=STORE_HELP, show_default=USUAL_STORE)]
Encoding = Annotated[str, Option(metavar="NAME", help="The character encoding of the text files, such as latin-1.")]


class Responder(Protocol):
    """What answers queries, on any of the three paths."""

    @property
    def where(self) -> str:
        """Where its queries run, in words for the terminal."""

    def users(self) -> list[str] | None:
        """Every user's id, or None if only a server has the bundle."""

    def answer(self, query: Query, done: Callable[[str], None] | None = None) -> Answer:
        """Answer one query. `done` is called with the name of each step that can be seen to end."""

    def rows(self, query: RowsQuery) -> HomePage:
        """Make one home page."""

    def table(self, users: Iterable[str | int], template: Query, titles: bool = False) -> Recommendations:
        """Answer the query `template` for each of the `users`, as one table that may have a column of `titles`."""


def place_flag(summary: str, *names: str, **settings: Any) -> Any:
    """A flag that `--help` lists under "Where the query runs". The other arguments are those of Typer's `Option`."""
    return Option(*names, help=summary, rich_help_panel="Where the query runs", **settings)


@dataclass(frozen=True)
class Place:
    """The flags that say where a query runs, and what it reads."""

    bundle: Annotated[
        Path | None,
        place_flag(
            "The folder of the bundle to answer from. If it is given with --triton, only the networks run in the "
            "server, and the other steps run here.",
            metavar="DIR",
            show_default=str(DEFAULT_BUNDLE),
        ),
    ] = None
    triton: Annotated[
        str | None,
        place_flag(
            "Send queries to the Triton server at this gRPC address, such as localhost:8001.", metavar="HOST:PORT"
        ),
    ] = None
    store: Annotated[str | None, place_flag(STORE_HELP, "--store", metavar="STORE", show_default=USUAL_STORE)] = None
    device: Annotated[Device, place_flag(DEVICE_HELP)] = "auto"
    timeout: Annotated[float, place_flag("How long a query may wait for Triton.", metavar="SECONDS")] = 5.0
    tls: Annotated[
        bool, place_flag("Connect to Triton with TLS, and trust the system's certificate authorities.", "--tls")
    ] = False
    tls_ca: Annotated[
        Path | None,
        place_flag("Connect to Triton with TLS, and trust the certificate authority in this PEM file.", metavar="FILE"),
    ] = None

    def __post_init__(self) -> None:
        if self.triton is None and self._uses_tls:
            raise ServerError("TLS is for a server. Add --triton HOST:PORT.")
        self._check_store_flag()

    @property
    def location(self) -> str:
        """The store that this process reads."""
        if self.folder is None:
            return NO_STORE
        return locate(self.store, self.folder)

    @property
    def folder(self) -> Path | None:
        """The bundle that this process reads. With --triton alone there is none."""
        if self.bundle is None and self.triton is None:
            return DEFAULT_BUNDLE
        return self.bundle

    @property
    def paths(self) -> list[str]:
        """Every path that these flags allow."""
        if self.triton is None:
            return [IN_PROCESS]
        if self.bundle is None:
            return [ENSEMBLE]
        return [IN_PROCESS, ENSEMBLE, STEPS]

    @property
    def chosen_path(self) -> str:
        """The path that a query takes with these flags."""
        return self.paths[-1]

    def open(self, path: str | None = None) -> Responder:
        """Open what answers queries on one of the `paths`, by default the chosen one."""
        path = path or self.chosen_path
        folder = self.bundle or DEFAULT_BUNDLE
        if path == IN_PROCESS:
            from retrieval.recommender import open_engine

            return open_engine(folder, self.device, self.location)
        if path == ENSEMBLE:
            return self.server()
        from client.paths import Steps

        return Steps(self.server(), folder, self.location)

    def server(self) -> "Ensemble":
        """Make a new connection to the server that --triton names."""
        from client.connection import Endpoint, Tls
        from client.paths import Ensemble

        tls = Tls(ca=self.tls_ca) if self._uses_tls else None
        return Ensemble(Endpoint(self.triton or "", self.timeout, tls))

    @property
    def _uses_tls(self) -> bool:
        return self.tls or self.tls_ca is not None

    def _check_store_flag(self) -> None:
        if self.store is not None and self.folder is None:
            raise ServerError("With --triton alone, the server reads the store. Give --store to retrieval-server.")
