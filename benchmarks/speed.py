"""What a query and a whole batch cost, in process and on Triton: python -m benchmarks.speed --help

Run it on a quiet machine.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np
from sklearn.cluster import AgglomerativeClustering
from threadpoolctl import threadpool_limits

from benchmarks import callers
from benchmarks.floor import floor_of
from benchmarks.tables import print_markdown
from benchmarks.timing import in_turns
from client.batch.job import Job
from client.commands.bench import sample_queries, under_load
from client.commands.flags import Place
from client.connection import Endpoint
from client.paths import Ensemble
from retrieval import Recommender, Store
from retrieval.engine import Engine
from retrieval.query import Query, RowsQuery
from retrieval.recommender import open_engine
from retrieval.support.console import make_app, run_app
from retrieval.support.progress import unwatched
from retrieval.support.wire import batched
from tests.commands import program
from tests.servers import started

_USERS_AT_ONCE = 256
_USERS_IN_BATCH = 12_000
_CALLERS = 16
_CHANGED_ITEMS = 100_000

app = make_app(__doc__)


class Figure(NamedTuple):
    """So many `milliseconds`, beside those of what it is measured against."""

    name: str
    milliseconds: float
    against: str
    their_milliseconds: float


@app.command()
def figures(bundle: Path) -> None:
    """Every figure of speed for one bundle, each against something that is timed in turns with it."""
    engine = open_engine(bundle, "cpu")
    users = [query.user for query in sample_queries(engine, Query()) if query.user is not None]
    with threadpool_limits(1):
        found = [*_queries(engine, users), *_many(engine, users), *_rules(engine, users), _changes(bundle, users)]
    found.append(_on_two_cores(bundle, engine.users()[:_USERS_IN_BATCH]))
    for name, measure in {"HTTP": callers.over_http, "Triton": callers.on_triton}.items():
        lone, crowded = measure(bundle, users).values()
        found.append(Figure(f"{name}'s CPU for a query, with 32 callers", crowded, "one caller", lone))
    found.append(_whole_process(bundle, users[0]))
    print_markdown(
        [str(bundle), "ms", "Against", "ms", "Ratio"],
        ([name, f"{own:,.2f}", other, f"{theirs:,.2f}", f"{own / theirs:.2f}"] for name, own, other, theirs in found),
    )


def _queries(engine: Engine, users: list[str]) -> Iterator[Figure]:
    recommender = Recommender(engine)
    floors = [floor_of(engine, [Query(user)]) for user in users]
    points = np.random.default_rng(0).normal(size=(50, 32))
    timed = in_turns(
        {
            "query": lambda turn: recommender.recommend(users[turn % len(users)]),
            "floor": lambda turn: floors[turn % len(users)](),
            "ward": lambda _: AgglomerativeClustering(5).fit(points),
        }
    )
    yield Figure("A query", timed["query"].p50, "scikit-learn's Ward on 50 × 32", timed["ward"].p50)
    yield Figure("A query", timed["query"].p50, "its floor", timed["floor"].p50)


def _many(engine: Engine, users: list[str]) -> Iterator[Figure]:
    recommender = Recommender(engine)
    floors = [floor_of(engine, some) for some in batched(map(Query, users))]
    works = {
        "plain": lambda _: recommender.recommend_many(users),
        "explained": lambda _: recommender.recommend_many(users, titles=True, reasons=True),
        "floor": lambda _: [floor() for floor in floors],
    }
    each = {name: timed.p50 / len(users) for name, timed in in_turns(works, rounds=5, calls=1).items()}
    yield Figure("A user of `recommend_many`", each["plain"], "its floor", each["floor"])
    yield Figure("… with titles and reasons", each["explained"], "its floor", each["floor"])


def _rules(engine: Engine, users: list[str]) -> Iterator[Figure]:
    """The rules go by the items' first attribute, so a bundle without any has no such figure."""
    recommender = Recommender(engine)
    for attribute in list(engine.bundle.catalogue.attributes)[:1]:
        first, second, *_ = recommender.recommend(show=[attribute]).items
        rules = {
            "about": [first.item],
            "boost": [{"filter": {attribute: (first.attributes[attribute] or "").partition("|")[0]}, "by": 2}],
            "pin": {second.item: 12},
            "max_per": {attribute: 5},
            "max_repeats": 0.3,
            "offset": 10,
            "show": [attribute],
        }
        timed = in_turns(
            {
                "plain": lambda turn: recommender.recommend(users[turn % len(users)]),
                "rules": lambda turn, rules=rules: recommender.recommend(users[turn % len(users)], **rules),
            },
            rounds=8,
        )
        yield Figure("All seven page rules", timed["rules"].p50, "a plain query", timed["plain"].p50)


def _changes(bundle: Path, users: list[str]) -> Figure:
    plain = Recommender.load(bundle, device="cpu", store="none")
    items = plain.item_vectors()[0][:_CHANGED_ITEMS]
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store.sqlite")
        Store(store).update_items({"item": item, "stock": number % 100} for number, item in enumerate(items))
        changed = Recommender(open_engine(bundle, "cpu", str(store), original=Path(folder)))
        timed = in_turns(
            {
                "plain": lambda turn: plain.recommend(users[turn % len(users)]),
                "changed": lambda turn: changed.recommend(users[turn % len(users)]),
            },
            rounds=8,
        )
    return Figure(f"With {len(items):,} changed items in a store", timed["changed"].p50, "no store", timed["plain"].p50)


def _on_two_cores(bundle: Path, users: list[str]) -> Figure:
    """The whole of `batch` but for Python's start, with opening the bundle and writing the file."""
    cores = sorted(os.sched_getaffinity(0))
    milliseconds: dict[int, list[float]] = {1: [], 2: []}
    with tempfile.TemporaryDirectory() as folder:
        asked = Path(folder, "users.csv")
        asked.write_text("\n".join(["user", *users]))
        for _ in range(3):
            for count, rounds in milliseconds.items():
                os.sched_setaffinity(0, cores[:count])
                job = Job(Place(bundle, store="none", device="cpu"), Query(), workers=count)
                start = perf_counter()
                job.run(str(asked), str(Path(folder, "lists.parquet")), unwatched)
                rounds.append(1000 * (perf_counter() - start))
        os.sched_setaffinity(0, cores)
    name = f"`batch` for {len(users):,} users, on one core"
    return Figure(name, median(milliseconds[1]), "on two", median(milliseconds[2]))


def _whole_process(bundle: Path, user: str) -> Figure:
    commands = {
        "query": [program("retrieval-client"), "query", "--bundle", bundle, "--store", "none", "--user", user],
        "imports": [program("python"), "-c", "import numba, onnxruntime, typer"],
    }
    works = {
        name: lambda _, command=command: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        for name, command in commands.items()
    }
    timed = in_turns(works, rounds=5, calls=1)
    return Figure("`retrieval-client query`", timed["query"].p50, "importing its libraries", timed["imports"].p50)


@app.command()
def rows(bundles: list[Path]) -> None:
    """For each bundle, a page of four rows of ten against a list of 40, for its users and for a stranger."""
    lines = [_rows(bundle, strangers) for bundle in bundles for strangers in (False, True)]
    print_markdown(["Bundle", "For", "A list, ms", "A page, ms", "Times the list"], lines)


def _rows(bundle: Path, strangers: bool) -> list[str]:
    engine = open_engine(bundle)
    users = [None] if strangers else engine.users()[:_USERS_AT_ONCE]
    timings = in_turns(
        {
            "list": lambda turn: engine.answer(Query(users[turn % len(users)], k=40)),
            "page": lambda turn: engine.rows(RowsQuery(users[turn % len(users)], rows=4, per_row=10)),
        }
    )
    plain = timings["list"].p50
    page = timings["page"].p50
    return [
        str(bundle),
        "A stranger" if strangers else "Its users",
        f"{plain:.2f}",
        f"{page:.2f}",
        f"{page / plain:.1f}",
    ]


@app.command()
def triton(bundle: Path) -> None:
    """The server with one worker, in one step and in five, asked by one client in turns."""
    queries = sample_queries(open_engine(bundle), Query())
    servers = {}
    with ExitStack() as stack:
        for name, flags in {"One step": [], "Five steps": ["--layout=split"]}.items():
            _, port, _ = stack.enter_context(started(bundle, *flags))
            servers[name] = Ensemble(Endpoint(f"127.0.0.1:{port}", 60, None))
        works = {name: lambda n, s=server: s.answer(queries[n % len(queries)]) for name, server in servers.items()}
        timings = in_turns(works, rounds=8)
        rows = []
        for name, server in servers.items():
            rates = [under_load(server, (queries * 3)[:1500], _CALLERS).per_second for _ in range(3)]
            rows.append([name, f"{timings[name].p50:.2f}", f"{np.median(rates):,.0f}"])
    print_markdown(["", "p50, ms", f"Queries a second, {_CALLERS} callers"], rows)


if __name__ == "__main__":
    run_app(app)
