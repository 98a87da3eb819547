"""What one heavy caller costs the other callers of the HTTP service.

    python -m benchmarks.heavy_caller BUNDLE

One worker serves the bundle, which needs an attribute, with a SQLite store. A light caller sends plain queries a
millisecond apart. Another process sends one kind of the heaviest legal requests back to back, on one connection and
then on 16. Each figure is the plain queries' p99 as a multiple of their p99 alone, which is measured between the
cases and pooled. The command exits with status 1 if any figure is above 5.
"""

import json
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Event, Thread
from typing import Annotated, Any, NamedTuple

import numpy as np
from typer import Argument, Exit, Option

from benchmarks.tables import print_markdown
from client.service.bodies import MAX_BODY, MAX_ROWS
from retrieval.model.bundle import Bundle
from retrieval.model.formats import load_bundle
from retrieval.query import MAX_HISTORY, MAX_INTERESTS, MAX_K, MAX_RULES
from retrieval.support.console import make_app, run_app
from tests.service import WRITE, serving

_MOST_TIMES_USUAL = 5
_MANY_CONNECTIONS = 16
_HEADERS = {"Authorization": f"Bearer {WRITE}"}
# The light caller rests between its queries, so that they meet the heavy requests at every stage.
_REST_SECONDS = 0.001
# This many different bodies are sent in turn. Writes that repeated one another would change nothing.
_VARIANTS = 8

app = make_app(__doc__)


class Request(NamedTuple):
    """One kind of heavy request: its route, and a function that draws a body for it."""

    route: str
    draw_body: Callable[[], dict[str, Any]]


def heavy_requests(bundle: Bundle) -> dict[str, Request]:
    """Return the heaviest legal requests to a `bundle`, by name. Writes come last, since they change the store."""
    draw = random.Random(0)
    items = bundle.catalogue.ids.take()
    user = bundle.histories.users.take(slice(1))[0]
    attribute = next(iter(bundle.catalogue.attributes))
    values = [value for value in bundle.catalogue.attribute(attribute) if value]
    bytes_per_id = np.mean([len(json.dumps(item)) + 1 for item in items])
    ids_in_a_body = int(0.97 * MAX_BODY / bytes_per_id)

    def draw_items(count: int) -> list[str]:
        return draw.choices(items, k=min(count, 1_000_000))

    def history() -> list[list[Any]]:
        return [[item, "2020-01-01T10:00"] for item in draw_items(MAX_HISTORY)]

    def rules(count: int) -> dict[str, Any]:
        boosts = [{"filter": {attribute: draw.choice(values)}, "by": 10 ** draw.randint(-6, 6)} for _ in range(count)]
        return {"boost": boosts, "max_per": dict.fromkeys(list(bundle.catalogue.attributes)[:count], 1)}

    def events() -> list[dict[str, Any]]:
        return [{"user": f"visitor-{draw.getrandbits(20)}", "item": item} for item in draw_items(MAX_ROWS)]

    def updates() -> list[dict[str, Any]]:
        return [{"item": item, "units_left": draw.randrange(1000)} for item in draw_items(MAX_ROWS)]

    return {
        "k of 10,000": Request("recommend", lambda: {"user": user, "k": MAX_K, "show": [attribute]}),
        "4 MiB of allow": Request("recommend", lambda: {"user": user, "allow": draw_items(ids_in_a_body)}),
        "4 MiB of exclude": Request("recommend", lambda: {"user": user, "exclude": draw_items(ids_in_a_body)}),
        "History of 10,000": Request("recommend", lambda: {"history": history(), "interests": MAX_INTERESTS}),
        "Spectral clustering": Request("recommend", lambda: {"history": draw_items(200), "clustering": "spectral"}),
        "k-means clustering": Request("recommend", lambda: {"history": draw_items(200), "clustering": "kmeans"}),
        "Ten boosts, and caps": Request("recommend", lambda: {"user": user, "k": 1000, **rules(MAX_RULES)}),
        "The most that a worker keeps": Request("recommend", lambda: {"user": user, "k": 130, **rules(1)}),
        "Rank of 10,000": Request("rank", lambda: {"user": user, "candidates": draw_items(MAX_ROWS)}),
        "10,000 similar": Request("similar", lambda: {"item": draw.choice(items), "k": MAX_K}),
        "Search without a match": Request("search", lambda: {"text": f"e a {draw.getrandbits(64)}", "k": 100}),
        "10,000 events": Request("events", lambda: {"events": events()}),
        "10,000 items": Request("items", lambda: {"items": updates()}),
    }


def post(connection: HTTPConnection, route: str, body: bytes) -> int:
    """Send a request, read the whole reply, and return its status."""
    connection.request("POST", f"/v1/{route}", body, _HEADERS)
    reply = connection.getresponse()
    reply.read()
    return reply.status


def call_heavily(port: int, route: str, bodies: list[bytes], connections: int, pipe: Connection) -> None:
    """Send the `bodies` back to back on each connection until a word comes on `pipe`, then send it the statuses."""
    stop = Event()
    statuses: list[int] = []

    def call(first: int) -> None:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for body in cycle(bodies[first:] + bodies[:first]):
                statuses.append(post(connection, route, body))
                if stop.is_set():
                    return

    threads = [Thread(target=call, args=[number % len(bodies)]) for number in range(connections)]
    for thread in threads:
        thread.start()
    pipe.recv()
    stop.set()
    for thread in threads:
        thread.join()
    pipe.send(statuses)


@contextmanager
def heavy_caller(port: int, route: str, bodies: list[bytes], connections: int) -> Iterator[Counter[int]]:
    """Call heavily for as long as the block lasts. The counter that it yields gets the statuses when the block ends.

    The caller has a process of its own, so that it shares no lock with the light caller.
    """
    statuses = Counter[int]()
    pipe, other_end = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=call_heavily, args=(port, route, bodies, connections, other_end), daemon=True
    )
    process.start()
    yield statuses
    pipe.send("stop")
    statuses.update(pipe.recv())
    process.join()


def call_lightly(port: int, users: list[str], seconds: float) -> list[float]:
    """Send plain queries for so many `seconds`, and return the milliseconds that each one took."""
    milliseconds = []
    until = time.perf_counter() + seconds
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        for user in cycle(users):
            start = time.perf_counter()
            if start > until:
                break
            status = post(connection, "recommend", json.dumps({"user": user, "k": 10}).encode())
            milliseconds.append(1000 * (time.perf_counter() - start))
            assert status == 200, status
            time.sleep(_REST_SECONDS)
    return milliseconds


@app.command()
def main(
    bundle: Annotated[Path, Argument(help="The bundle to serve. Its items need an attribute.")],
    seconds: Annotated[float, Option(help="How long each measurement lasts.")] = 2.5,
    only: Annotated[str, Option(help="Measure only the requests whose names hold this text.")] = "",
) -> None:
    """Measure a plain query's p99 beside each of the heaviest requests, as a multiple of its p99 alone."""
    loaded = load_bundle(bundle)
    users = loaded.histories.users.take(slice(500))
    first_item = loaded.catalogue.ids.take(slice(1))[0]
    requests = {name: request for name, request in heavy_requests(loaded).items() if only in name}
    milliseconds_alone: list[float] = []
    p99s_beside: dict[str, list[float]] = {name: [] for name in requests}
    answered = Counter[str]()
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving("--bundle", bundle, "--store", Path(scratch, "store.sqlite")) as service,
    ):
        service.post("events", events=[{"user": "someone", "item": first_item}])
        call_lightly(service.port, users, seconds=1)  # This warms the worker up.
        for name, request in requests.items():
            bodies = [json.dumps(request.draw_body(), separators=(",", ":")).encode() for _ in range(_VARIANTS)]
            milliseconds_alone += call_lightly(service.port, users, seconds / 2)
            for connections in (1, _MANY_CONNECTIONS):
                with heavy_caller(service.port, request.route, bodies, connections) as statuses:
                    milliseconds = call_lightly(service.port, users, seconds)
                assert set(statuses) == {200}, (name, statuses)
                p99s_beside[name].append(np.percentile(milliseconds, 99))
                answered[name] += statuses.total()

    p99_alone = np.percentile(milliseconds_alone, 99)
    print(f"Alone, a plain query takes {np.median(milliseconds_alone):.2f} ms, and {p99_alone:.2f} ms at p99.")
    rows = []
    for name, (on_one, on_many) in p99s_beside.items():
        rows.append([name, f"{on_one / p99_alone:.1f}", f"{on_many / p99_alone:.1f}", f"{answered[name]:,}"])
    print_markdown(["Beside", "On 1 connection", f"On {_MANY_CONNECTIONS}", "Heavy requests answered"], rows)
    if np.max(list(p99s_beside.values())) > _MOST_TIMES_USUAL * p99_alone:
        raise Exit(1)


if __name__ == "__main__":
    run_app(app)
