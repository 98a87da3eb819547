"""The time that a query, a page and a whole batch take, in process and from the servers.

    python -m benchmarks.speed figures BUNDLE
    python -m benchmarks.speed rows BUNDLE [BUNDLE ...]
    python -m benchmarks.speed triton BUNDLE

The queries are for the bundle's own users. Each case is timed in turns with what it is compared with, so the ratios
hold better than the times do. `figures` and `triton` need Triton. Run them on a quiet machine.
"""

import os
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Annotated, NamedTuple

import numpy as np
from sklearn.cluster import AgglomerativeClustering
from threadpoolctl import threadpool_limits
from typer import Argument

from benchmarks import server_cpu
from benchmarks.floor import floor_of
from benchmarks.tables import print_markdown
from benchmarks.timing import cycling, time_in_turns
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

_USERS_FOR_PAGES = 256
_USERS_IN_BATCH = 12_000
_CHANGED_ITEMS = 100_000
_TRITON_LAYOUTS = {"One step": [], "Five steps": ["--layout=split"]}
_TRITON_CALLERS = 16
_QUERIES_UNDER_LOAD = 1500

BundlePath = Annotated[Path, Argument(help="The bundle to query.")]

app = make_app(__doc__)


class Figure(NamedTuple):
    """The time of one case, beside that of the `reference` that it is compared with."""

    name: str
    milliseconds: float
    reference: str
    reference_milliseconds: float

    def cells(self) -> list[str]:
        """Return its row of the table."""
        ratio = self.milliseconds / self.reference_milliseconds
        return [
            self.name,
            f"{self.milliseconds:,.2f}",
            self.reference,
            f"{self.reference_milliseconds:,.2f}",
            f"{ratio:.2f}",
        ]


@app.command()
def figures(bundle: BundlePath) -> None:
    """Measure every figure of speed for one bundle, each against something that is timed in turns with it."""
    engine = open_engine(bundle, "cpu")
    users = [query.user for query in sample_queries(engine, Query()) if query.user is not None]
    with threadpool_limits(1):
        measured = _one_query(engine, users)
        measured += _many_users(engine, users)
        if engine.bundle.catalogue.attributes:
            measured.append(_page_rules(engine, users))
        measured.append(_changed_items(bundle, users))
    measured.append(_batch_on_two_cores(bundle, engine.users()[:_USERS_IN_BATCH]))
    measured.append(_many_callers("HTTP", server_cpu.over_http(bundle, users)))
    measured.append(_many_callers("Triton", server_cpu.on_triton(bundle, users)))
    measured.append(_whole_process(bundle, users[0]))
    print_markdown([str(bundle), "ms", "Against", "ms", "Ratio"], [figure.cells() for figure in measured])


def _one_query(engine: Engine, users: list[str]) -> list[Figure]:
    floors = [floor_of(engine, [Query(user)]) for user in users]
    points = np.random.default_rng(0).normal(size=(50, 32))
    works = {
        "query": cycling(Recommender(engine).recommend, users),
        "floor": cycling(lambda floor: floor(), floors),
        "ward": lambda _: AgglomerativeClustering(n_clusters=5).fit(points),
    }
    timings = time_in_turns(works)
    return [
        Figure("A query", timings["query"].p50, "scikit-learn's Ward on 50 × 32", timings["ward"].p50),
        Figure("A query", timings["query"].p50, "its floor", timings["floor"].p50),
    ]


def _many_users(engine: Engine, users: list[str]) -> list[Figure]:
    recommender = Recommender(engine)
    floors = [floor_of(engine, queries) for queries in batched(map(Query, users))]
    works = {
        "plain": lambda _: recommender.recommend_many(users),
        "explained": lambda _: recommender.recommend_many(users, titles=True, reasons=True),
        "floor": lambda _: [floor() for floor in floors],
    }
    timings = time_in_turns(works, rounds=5, calls=1)
    per_user = {name: timing.p50 / len(users) for name, timing in timings.items()}
    return [
        Figure("A user of `recommend_many`", per_user["plain"], "its floor", per_user["floor"]),
        Figure("… with titles and reasons", per_user["explained"], "its floor", per_user["floor"]),
    ]


def _page_rules(engine: Engine, users: list[str]) -> Figure:
    """Time a query with all seven rules, which go by the items' first attribute."""
    recommender = Recommender(engine)
    attribute = next(iter(engine.bundle.catalogue.attributes))
    first, second, *_ = recommender.recommend(show=[attribute]).items
    boosted_value, _, _ = (first.attributes[attribute] or "").partition("|")
    with_rules = partial(
        recommender.recommend,
        about=[first.item],
        boost=[{"filter": {attribute: boosted_value}, "by": 2}],
        pin={second.item: 12},
        max_per={attribute: 5},
        max_repeats=0.3,
        offset=10,
        show=[attribute],
    )
    works = {"plain": cycling(recommender.recommend, users), "rules": cycling(with_rules, users)}
    timings = time_in_turns(works, rounds=8)
    return Figure("All seven page rules", timings["rules"].p50, "a plain query", timings["plain"].p50)


def _changed_items(bundle: Path, users: list[str]) -> Figure:
    without_store = Recommender.load(bundle, device="cpu", store="none")
    all_items, _ = without_store.item_vectors()
    items = all_items[:_CHANGED_ITEMS]
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "store.sqlite")
        Store(store).update_items({"item": item, "stock": number % 100} for number, item in enumerate(items))
        with_store = Recommender(open_engine(bundle, "cpu", str(store), original=Path(scratch)))
        works = {"plain": cycling(without_store.recommend, users), "changed": cycling(with_store.recommend, users)}
        timings = time_in_turns(works, rounds=8)
    name = f"With {len(items):,} changed items in a store"
    return Figure(name, timings["changed"].p50, "no store", timings["plain"].p50)


def _batch_on_two_cores(bundle: Path, users: list[str]) -> Figure:
    """Time all of `batch` but Python's start, including opening the bundle and writing the file."""
    cores = sorted(os.sched_getaffinity(0))
    milliseconds: dict[int, list[float]] = {1: [], 2: []}
    with tempfile.TemporaryDirectory() as scratch:
        users_file = Path(scratch, "users.csv")
        users_file.write_text("\n".join(["user", *users]))
        for _ in range(3):
            for core_count, rounds in milliseconds.items():
                os.sched_setaffinity(0, cores[:core_count])
                job = Job(Place(bundle, store="none", device="cpu"), Query(), workers=core_count)
                start = perf_counter()
                job.run(str(users_file), str(Path(scratch, "lists.parquet")), unwatched)
                rounds.append(1000 * (perf_counter() - start))
        os.sched_setaffinity(0, cores)
    name = f"`batch` for {len(users):,} users, on one core"
    return Figure(name, median(milliseconds[1]), "on two", median(milliseconds[2]))


def _many_callers(server: str, cpu: server_cpu.CpuTimes) -> Figure:
    name = f"{server}'s CPU for a query, with {server_cpu.MANY_CALLERS} callers"
    return Figure(name, cpu.with_many_callers, "one caller", cpu.with_one_caller)


def _whole_process(bundle: Path, user: str) -> Figure:
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    query = [program("retrieval-client"), "query", "--bundle", bundle, "--store", "none", "--user", user]
    imports = [program("python"), "-c", "import numba, onnxruntime, typer"]
    timings = time_in_turns({"query": lambda _: run(query), "imports": lambda _: run(imports)}, rounds=5, calls=1)
    return Figure("`retrieval-client query`", timings["query"].p50, "importing its libraries", timings["imports"].p50)


@app.command()
def rows(bundles: Annotated[list[Path], Argument(help="The bundles to query.")]) -> None:
    """Time a page of four rows of ten against a list of 40, for each bundle's users and for a stranger."""
    table = []
    for bundle in bundles:
        engine = open_engine(bundle)
        table.append([str(bundle), "Its users", *_page_against_list(engine, engine.users()[:_USERS_FOR_PAGES])])
        table.append([str(bundle), "A stranger", *_page_against_list(engine, [None])])
    print_markdown(["Bundle", "For", "A list, ms", "A page, ms", "Times the list"], table)


def _page_against_list(engine: Engine, users: list[str] | list[None]) -> list[str]:
    works = {
        "list": cycling(lambda user: engine.answer(Query(user, k=40)), users),
        "page": cycling(lambda user: engine.rows(RowsQuery(user, rows=4, per_row=10)), users),
    }
    timings = time_in_turns(works)
    plain = timings["list"].p50
    page = timings["page"].p50
    return [f"{plain:.2f}", f"{page:.2f}", f"{page / plain:.1f}"]


@app.command()
def triton(bundle: BundlePath) -> None:
    """Time Triton with one worker, in one step and in five, for one caller and under the load of 16."""
    queries = sample_queries(open_engine(bundle), Query())
    load = (queries * 3)[:_QUERIES_UNDER_LOAD]
    table = []
    with ExitStack() as stack:
        servers = {}
        for layout, flags in _TRITON_LAYOUTS.items():
            _, port, _ = stack.enter_context(started(bundle, *flags))
            servers[layout] = Ensemble(Endpoint(f"127.0.0.1:{port}", timeout=60, tls=None))
        works = {layout: cycling(server.answer, queries) for layout, server in servers.items()}
        timings = time_in_turns(works, rounds=8)
        for layout, server in servers.items():
            rates = [under_load(server, load, _TRITON_CALLERS).per_second for _ in range(3)]
            table.append([layout, f"{timings[layout].p50:.2f}", f"{median(rates):,.0f}"])
    print_markdown(["", "p50, ms", f"Queries a second, {_TRITON_CALLERS} callers"], table)


if __name__ == "__main__":
    run_app(app)
