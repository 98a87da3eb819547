"""How `deploy` finds a server on this machine, and speaks to its model control.

*Model control* is Triton's HTTP API for loading and unloading models. Each running server has a private folder, its
*home*, which is named after its gRPC port. The *ensemble* is the model that clients call.
"""

import http.client
import json
import secrets
import shutil
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from retrieval.errors import ServerError
from retrieval.support.files import cache_folder
from retrieval.support.wire import ENSEMBLE
from triton_repo.repository import Layout
from triton_repo.server import LOOPBACK

# The files in a home: the server's `Control`, the lock that it holds for as long as it runs, and the lock that lets one
# deployment through at a time.
_FILE = "control.json"
_SERVER_LOCK = "lock"
_DEPLOY_LOCK = "deploy.lock"
# How long a request to Triton may take. One that loads a model returns only when that is warm.
_LOAD_SECONDS = 3600


class Control(msgspec.Struct, frozen=True):
    """A server's model control: its HTTP address, the key that unlocks it, and how the server was started."""

    host: str
    port: int
    key: str
    layout: Layout = Layout()
    """How the server divides a query among its models, which a deployed bundle must follow."""
    flagged_bundle: str = ""
    """The server's `--bundle`, as an absolute path."""

    def ask(self, path: str, body: object = None) -> Any:
        """Request this `path` under `/v2/`, and return Triton's decoded reply. With a `body`, it is a POST."""
        method = "GET" if body is None else "POST"
        text = None if body is None else json.dumps(body)
        with closing(http.client.HTTPConnection(self.host, self.port, timeout=_LOAD_SECONDS)) as connection:
            try:
                connection.request(method, f"/v2/{path}", text, {"key": self.key})
                response = connection.getresponse()
                reply = json.loads(response.read() or "{}")
            except (OSError, http.client.HTTPException, ValueError) as error:
                raise ServerError(f"Triton at {self.host}:{self.port} does not answer ({error}). Start it.") from None
        if response.status != 200:
            raise ServerError(f"Triton says: {reply.get('error', response.reason).rstrip('.'):.400}.")
        return reply

    def serving(self) -> str:
        """The id of the bundle behind the ensemble."""
        return self.ask(f"models/{ENSEMBLE}/config")["parameters"]["bundle"]["string_value"]

    def loaded(self) -> set[str]:
        """Return the names of the models that are loaded, or are being loaded or unloaded."""
        models = self.ask("repository/index", {})
        return {model["name"] for model in models if model.get("state") not in (None, "UNAVAILABLE")}


def home_of(grpc_port: int) -> Path:
    """A server's own folder. The host's name keeps machines that share a home apart."""
    return cache_folder() / f"server-{socket.gethostname()}-{grpc_port}"


@contextmanager
def own_home(grpc_port: int) -> Iterator[Path]:
    """Lock the folder of the server on this port while the block lasts. It starts empty, and is private to the user."""
    home = home_of(grpc_port)
    home.mkdir(0o700, parents=True, exist_ok=True)
    lock = FileLock(home / _SERVER_LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ServerError(f"Port {grpc_port} is in use by another retrieval-server. Change --grpc-port.") from None
    try:
        home.chmod(0o700)
        # A server that was killed has left these.
        (home / _FILE).unlink(missing_ok=True)
        for folder in filter(Path.is_dir, home.iterdir()):
            shutil.rmtree(folder)
        yield home
    finally:
        shutil.rmtree(home, ignore_errors=True)
        lock.release()


def ports_serving(bundle: Path) -> list[int]:
    """The gRPC ports of this user's running servers that take deployments, and have `bundle` as their `--bundle`."""
    ports = []
    for file in cache_folder().glob(f"server-*/{_FILE}"):
        port = file.parent.name.rpartition("-")[2]
        # The folder may be that of another machine which shares this cache.
        if not port.isdecimal() or file.parent != home_of(int(port)):
            continue
        with suppress(FileNotFoundError):  # The server has just stopped.
            control = msgspec.json.decode(file.read_bytes(), type=Control)
            if control.flagged_bundle == str(bundle.resolve()) and _is_running(file.parent):
                ports.append(int(port))
    return sorted(ports)


def _is_running(home: Path) -> bool:
    """Whether a server holds the folder `home`. One that was killed has left its files, but not its lock."""
    try:
        with FileLock(home / _SERVER_LOCK, blocking=False):
            return False
    except Timeout:
        return True


def new_control(host: str, port: int, layout: Layout, flagged_bundle: Path) -> Control:
    """Return the model control of a server that is about to start, with a fresh key.

    Args:
        host: The address that its HTTP listens on.
        port: Its HTTP port.
        layout: How its steps are arranged.
        flagged_bundle: Its `--bundle`.
    """
    reachable_host = LOOPBACK if host == "0.0.0.0" else host
    return Control(
        host=reachable_host,
        port=port,
        key=secrets.token_hex(16),
        layout=layout,
        flagged_bundle=str(flagged_bundle.resolve()),
    )


def publish(control: Control, home: Path) -> None:
    """Write a server's `control` into its folder `home`, where `deploy` looks for it."""
    (home / _FILE).write_bytes(msgspec.json.encode(control))


@contextmanager
def controlling(home: Path) -> Iterator[Control]:
    """Yield the model control of the server whose folder is `home`. Other callers wait until the block ends."""
    if not (home / _FILE).is_file():
        raise ServerError(
            f"No retrieval-server of yours takes deployments on port {home.name.rpartition('-')[2]} of this machine. "
            "Start one without --no-deploy and wait until it is ready, or check --grpc-port."
        )
    with FileLock(home / _DEPLOY_LOCK):
        yield msgspec.json.decode((home / _FILE).read_bytes(), type=Control)
