"""Checking an installation, a bundle, a store and a server.

A `Place` holds the flags that name them. Its *paths* are the ways in which those let a query run: in process, wholly in
Triton, or with only the networks in Triton.
"""

import platform
from collections.abc import Callable, Iterable, Iterator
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
from retrieval.support.console import counted, say


class Finding(Struct, frozen=True):
    """The outcome of one check. `detail` says what was found, or why the check failed."""

    check: str
    ok: bool
    detail: str


def examine(place: Place) -> Iterator[Finding]:
    """Check each part that `place` names. If they are all in order, try a query on each of its paths."""
    yield _run_check("install", _check_install)

    parts: dict[str, Finding] = {}
    if place.folder is not None:
        parts["bundle"] = _run_check("bundle", partial(_check_bundle, place.folder))
        parts["store"] = _run_check("store", lambda: _check_store(place.location))
    if place.triton is not None:
        parts["server"] = _run_check("server", partial(_check_server, place))
    yield from parts.values()

    uses_redis = "://" in place.location
    if uses_redis and parts["store"].ok:
        yield _run_check("durability", partial(_check_durability, place.location))

    if all(finding.ok for finding in parts.values()):
        answers: list[Answer] = []
        for path in place.paths:
            yield _run_check(path, partial(_check_query, place, path, answers))


def show_findings(findings: Iterable[Finding]) -> None:
    """Print a line for each finding, in red if its check failed."""
    for finding in findings:
        verdict = "ok" if finding.ok else "FAILED"
        style = None if finding.ok else "red"
        say(f"{verdict:<8}{finding.check:<12}{finding.detail}", style=style)


def _run_check(name: str, check: Callable[[], str]) -> Finding:
    """Run a `check`, which passes by returning what it has found, and fails by raising an error."""
    try:
        return Finding(name, ok=True, detail=check())
    except PolyrecError as error:
        return Finding(name, ok=False, detail=str(error))


def _check_install() -> str:
    import onnxruntime

    from retrieval.model.networks import gpu_present

    facts = [
        f"polyrec {version('polyrec')}",
        f"Python {platform.python_version()}",
        f"ONNX Runtime {onnxruntime.__version__}",
        "a GPU is present" if gpu_present() else "no GPU",
    ]
    return ", ".join(facts)


def _check_bundle(folder: Path) -> str:
    from retrieval.index import GraphIndex
    from retrieval.model.formats import load_bundle

    bundle = load_bundle(folder)
    search = f"hnswlib at ef {bundle.index.breadth.ef}" if isinstance(bundle.index, GraphIndex) else "exact search"
    return (
        f"{bundle.id}: {bundle.spec.model} ({bundle.spec.preset}), {len(bundle.catalogue):,} items, "
        f"{len(bundle.histories):,} users, {search}; every checksum matches"
    )


def _check_store(location: str) -> str:
    if location == NO_STORE:
        return describe(location)
    backend = open_backend(location)
    # This reads the store's withdrawn items and forgotten users, and its counters in `versions`.
    hidden = read_hidden(backend)
    if not hidden.versions.id:  # Nothing has been written to it yet.
        return describe(location)
    item_updates = backend.changes(Versions(), ["item"]).changes  # All of them, from the store's start.
    counts = [
        counted(hidden.versions.events, "event"),
        counted(len(hidden.all_of("withdrawn")), "withdrawn item"),
        counted(len(hidden.all_of("forgotten")), "forgotten user"),
        counted(len(item_updates), "updated item"),
    ]
    return f"{backend.name} has taken {', '.join(counts)}"


def _check_durability(location: str) -> str:
    backend = open_backend(location)
    risks = backend.risks()
    if risks is None:
        return "not checked, as this Redis user may not run INFO. Redis needs appendonly yes and appendfsync always"
    if risks:
        raise StoreError(f"In the Redis at {backend.name}, {'; '.join(risks)}.")
    return "Redis logs every write to disk, and evicts nothing"


def _check_server(place: Place) -> str:
    server = place.server()
    bundle_id = server.bundle_id(server.endpoint.deadline())
    with server.endpoint.translating_errors():
        release = server.triton.get_server_metadata(client_timeout=place.timeout).version
    return f"Triton {release} at {place.triton} holds bundle {bundle_id}"


def _check_query(place: Place, path: str, answers: list[Answer]) -> str:
    """Ask on this `path` about a history of popular items. The answer joins `answers`, and must match their first."""
    engine = place.open(path)
    popular = engine.answer(Query(k=5))
    answer = engine.answer(Query(history=[item.item for item in popular.items], k=10, include_seen=True))
    answers.append(answer)
    first = answers[0]
    if answer.degraded:
        raise StoreError(answer.notes[-1])  # The last note of a degraded answer says why it is.
    if answer.bundle != first.bundle:
        raise ServerError(f"The server holds bundle {answer.bundle}, not {first.bundle}. Serve this one.")
    if {item.item for item in answer.items} != {item.item for item in first.items}:
        raise ServerError("The answer differs from the one in process. Give both one store, or export again.")
    detail = f"answered with {len(answer.items)} items ({engine.where})"
    if len(answers) > 1:
        detail += ", the same ones"
    return detail
