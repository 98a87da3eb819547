"""What one heavy caller costs the others of the HTTP service: python -m benchmarks.neighbours BUNDLE"""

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
from typing import Annotated, Any

import numpy as np
from typer import Exit, Option

from benchmarks.tables import print_markdown
from client.service.bodies import MAX_BODY, MAX_ROWS
from retrieval.model.bundle import Bundle
from retrieval.model.formats import load_bundle
from retrieval.query import MAX_HISTORY, MAX_INTERESTS, MAX_K, MAX_RULES
from retrieval.support.console import make_app, run_app
from tests.service import WRITE, serving

app = make_app()
MOST_TIMES_USUAL = 5
MANY_CONNECTIONS = 16
HEADERS = {"Authorization": f"Bearer {WRITE}"}
# The light caller rests between its queries, so that they meet the heavy requests at every stage.
REST_SECONDS = 0.001
# So many different bodies are sent in turn. Writes that repeated one another would change nothing.
VARIANTS = 8


def heavy_requests(bundle: Bundle) -> dict[str, tuple[str, Callable[[], dict[str, Any]]]]:
    """By name, a route and a function that draws a body for it. Writes come last, since they change the store."""
    draw = random.Random(0)
    items = bundle.catalogue.ids.take()
    user = bundle.histories.users.take(slice(1))[0]
    attribute = next(iter(bundle.catalogue.attributes))
    values = [value for value in bundle.catalogue.attribute(attribute) if value]
    ids_in_a_body = int(0.97 * MAX_BODY / np.mean([len(json.dumps(item)) + 1 for item in items]))

    def some(count: int) -> list[str]:
        return draw.choices(items, k=min(count, 1_000_000))

    def history() -> list[list[Any]]:
        return [[item, "2020-01-01T10:00"] for item in some(MAX_HISTORY)]

    def rules(count: int) -> dict[str, Any]:
        boosts = [{"filter": {attribute: draw.choice(values)}, "by": 10 ** draw.randint(-6, 6)} for _ in range(count)]
        return {"boost": boosts, "max_per": dict.fromkeys(list(bundle.catalogue.attributes)[:count], 1)}

    def events() -> list[dict[str, Any]]:
        return [{"user": f"visitor-{draw.getrandbits(20)}", "item": item} for item in some(MAX_ROWS)]

    def updates() -> list[dict[str, Any]]:
        return [{"item": item, "units_left": draw.randrange(1000)} for item in some(MAX_ROWS)]

    return {
        "k of 10,000": ("recommend", lambda: {"user": user, "k": MAX_K, "show": [attribute]}),
        "4 MiB of allow": ("recommend", lambda: {"user": user, "allow": some(ids_in_a_body)}),
        "4 MiB of exclude": ("recommend", lambda: {"user": user, "exclude": some(ids_in_a_body)}),
        "History of 10,000": ("recommend", lambda: {"history": history(), "interests": MAX_INTERESTS}),
        "Spectral clustering": ("recommend", lambda: {"history": some(200), "clustering": "spectral"}),
        "k-means clustering": ("recommend", lambda: {"history": some(200), "clustering": "kmeans"}),
        "Ten boosts, and caps": ("recommend", lambda: {"user": user, "k": 1000, **rules(MAX_RULES)}),
        "The most that a worker keeps": ("recommend", lambda: {"user": user, "k": 130, **rules(1)}),
        "Rank of 10,000": ("rank", lambda: {"user": user, "candidates": some(MAX_ROWS)}),
        "10,000 similar": ("similar", lambda: {"item": draw.choice(items), "k": MAX_K}),
        "Search without a match": ("search", lambda: {"text": f"e a {draw.getrandbits(64)}", "k": 100}),
        "10,000 events": ("events", lambda: {"events": events()}),
        "10,000 items": ("items", lambda: {"items": updates()}),
    }


def post(connection: HTTPConnection, route: str, body: bytes) -> int:
    """The status, once the whole reply has been read."""
    connection.request("POST", f"/v1/{route}", body, HEADERS)
    reply = connection.getresponse()
    reply.read()
    return reply.status


def call_heavily(port: int, route: str, bodies: list[bytes], connections: int, pipe: Connection) -> None:
    """Send the bodies back to back on each connection until a word comes on `pipe`, and send back the statuses."""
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
    """In a process of its own, so that it shares no lock with the light caller. Its statuses are counted at the end."""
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
    """The milliseconds that each plain query took."""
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
            time.sleep(REST_SECONDS)
    return milliseconds


@app.command()
def main(
    bundle: Path,
    seconds: Annotated[float, Option(help="Of each measurement.")] = 2.5,
    only: Annotated[str, Option(help="Measure the requests whose names hold this text.")] = "",
) -> None:
    """A plain query's p99 beside each heaviest request, as a multiple of its p99 alone. The bundle needs an attribute.

    One worker serves it with a SQLite store. The p99 alone is taken between the others, and pooled.
    """
    opened = load_bundle(bundle)
    users = opened.histories.users.take(slice(500))
    requests = {name: request for name, request in heavy_requests(opened).items() if only in name}
    alone: list[float] = []
    beside: dict[str, list[float]] = {name: [] for name in requests}
    answered = Counter[str]()
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving("--bundle", bundle, "--store", Path(scratch, "store.sqlite")) as service,
    ):
        service.post("events", events=[{"user": "someone", "item": opened.catalogue.ids.take(slice(1))[0]}])
        call_lightly(service.port, users, seconds=1)
        for name, (route, draw_body) in requests.items():
            bodies = [json.dumps(draw_body(), separators=(",", ":")).encode() for _ in range(VARIANTS)]
            alone += call_lightly(service.port, users, seconds / 2)
            for connections in (1, MANY_CONNECTIONS):
                with heavy_caller(service.port, route, bodies, connections) as statuses:
                    beside[name].append(np.percentile(call_lightly(service.port, users, seconds), 99))
                assert set(statuses) == {200}, (name, statuses)
                answered[name] += statuses.total()
    usual = np.percentile(alone, 99)
    print(f"Alone, a plain query takes {np.median(alone):.2f} ms, and {usual:.2f} ms at p99.")
    print_markdown(
        ["Beside", "On 1 connection", f"On {MANY_CONNECTIONS}", "Heavy requests answered"],
        ([name, *(f"{p99 / usual:.1f}" for p99 in beside[name]), f"{answered[name]:,}"] for name in requests),
    )
    raise Exit(int(max(map(max, beside.values())) > MOST_TIMES_USUAL * usual))


if __name__ == "__main__":
    run_app(app)
