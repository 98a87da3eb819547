"""Checking an installation, a bundle, a store and a server."""

import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

from msgspec import Struct

from client.commands.flags import Place
from retrieval.answer import Answer
from retrieval.errors import PolyrecError, ServerError, StoreError
from retrieval.query import Query
from retrieval.store.backend import Versions
from retrieval.store.hidden import read_hidden
from retrieval.store.opening import NO_STORE, describe, open_backend
from retrieval.support.console import counted


class Finding(Struct, frozen=True):
    check: str
    ok: bool
    detail: str


def examine(place: Place) -> Iterator[Finding]:
    yield _finding("install", _install)
    ready = {}
    if (folder := place.folder) is not None:
        ready["bundle"] = _finding("bundle", lambda: _bundle(folder))
        ready["store"] = _finding("store", lambda: _store(place.location))
    if place.triton is not None:
        ready["server"] = _finding("server", lambda: _server(place))
    yield from ready.values()
    if "://" in place.location and ready["store"].ok:
        yield _finding("durability", lambda: _durability(place.location))
    if all(finding.ok for finding in ready.values()):
        answers: list[Answer] = []
        for path in place.paths:
            yield _finding(path, partial(_query, place, path, answers))


def _finding(check: str, look: Callable[[], str]) -> Finding:
    try:
        return Finding(check, True, look())
    except PolyrecError as error:
        return Finding(check, False, str(error))


def _install() -> str:
    import onnxruntime

    from retrieval.model.networks import gpu_present

    gpu = "a GPU is present" if gpu_present() else "no GPU"
    releases = {
        "polyrec": version("polyrec"),
        "Python": platform.python_version(),
        "ONNX Runtime": onnxruntime.__version__,
    }
    return ", ".join([*map(" ".join, releases.items()), gpu])


def _bundle(folder: Path) -> str:
    from retrieval.index import GraphIndex
    from retrieval.model.formats import load_bundle

    bundle = load_bundle(folder)
    search = f"hnswlib at ef {bundle.index.breadth.ef}" if isinstance(bundle.index, GraphIndex) else "exact search"
    return (
        f"{bundle.id}: {bundle.spec.model} ({bundle.spec.preset}), {len(bundle.catalogue):,} items, "
        f"{len(bundle.histories):,} users, {search}; every checksum matches"
    )


def _store(location: str) -> str:
    if location == NO_STORE:
        return describe(location)
    backend = open_backend(location)
    hidden = read_hidden(backend)
    if not hidden.versions.id:
        return describe(location)
    counts = [
        counted(hidden.versions.events, "event"),
        counted(len(hidden.all_of("withdrawn")), "withdrawn item"),
        counted(len(hidden.all_of("forgotten")), "forgotten user"),
        counted(len(backend.changes(Versions(), ["item"]).changes), "updated item"),
    ]
    return f"{backend.name} has taken {', '.join(counts)}"


def _durability(location: str) -> str:
    backend = open_backend(location)
    risks = backend.risks()
    if risks is None:
        return "not checked, as this Redis user may not run INFO. Redis needs appendonly yes and appendfsync always"
    if risks:
        raise StoreError(f"In the Redis at {backend.name}, {'; '.join(risks)}.")
    return "Redis logs every write to disk, and evicts nothing"


def _server(place: Place) -> str:
    server = place.server()
    held = server.bundle_id(server.endpoint.deadline())
    with server.endpoint.translating_errors():
        release = server.triton.get_server_metadata(client_timeout=place.timeout).version
    return f"Triton {release} at {place.triton} holds bundle {held}"


def _query(place: Place, path: str, earlier: list[Answer]) -> str:
    """Ask for a history of popular items, and compare with the paths that were asked before."""
    engine = place.open(path)
    popular = engine.answer(Query(k=5))
    answer = engine.answer(Query(history=[item.item for item in popular.items], k=10, include_seen=True))
    earlier.append(answer)
    if answer.degraded:
        raise StoreError(answer.notes[-1])
    if answer.bundle != earlier[0].bundle:
        raise ServerError(f"The server holds bundle {answer.bundle}, not {earlier[0].bundle}. Serve this one.")
    if {item.item for item in answer.items} != {item.item for item in earlier[0].items}:
        raise ServerError("The answer differs from the one in process. Give both one store, or export again.")
    return f"answered with {len(answer.items)} items ({engine.where})" + (", the same ones" * (len(earlier) > 1))
