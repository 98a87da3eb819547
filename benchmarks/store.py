"""What a large store costs a query, each as a ratio within one run: python -m benchmarks.store --help"""

import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from time import thread_time
from typing import Annotated

import numpy as np
from typer import Option

from benchmarks.commands import command
from benchmarks.tables import print_markdown
from retrieval import Recommender, Store
from retrieval.engine import Engine
from retrieval.index import ExactIndex
from retrieval.live import open_live
from retrieval.model.catalogue import Catalogue, Ids, Texts
from retrieval.model.formats import load_bundle
from retrieval.query import make_query
from retrieval.recommender import open_engine
from retrieval.support.console import make_app, run_app
from tests import stores

app = make_app(__doc__)
InRedis = Annotated[bool, Option("--redis", help="In Redis, and not SQLite.")]
Case = tuple[Callable[[int], object], Callable[[int], object]]
"""What is done first, and what is timed. Each takes the number of the turn."""


@contextmanager
def empty_store(in_redis: bool) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        if not in_redis:
            yield str(Path(folder, "store.sqlite"))
            return
        with stores.Redis(Path(folder), "--appendonly", "no", socket=True) as server:
            yield f"unix://{server.folder}/s"


def nothing(turn: int) -> None:
    pass


def compare(cases: Mapping[str, Case], most: Mapping[str, float], turns: int = 200) -> None:
    """CPU time, each against the first. The cases take turns, so that a busy spell on the machine slows them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for turn in range(turns):
        for name, (prepare, work) in cases.items():
            prepare(turn)
            start = thread_time()
            work(turn)
            seconds[name].append(thread_time() - start)
    plain, *_ = (medians := {name: median(own) for name, own in seconds.items()}).values()
    rows = ([name, f"{own * 1000:.2f}", f"{own / plain:.2f}"] for name, own in medians.items())
    print_markdown(["Query", "p50, CPU ms", "Ratio"], rows)
    sys.exit(int(any(medians[name] > bound * plain for name, bound in most.items())))


@app.command()
def crowding(bundle: Path, redis: InRedis = False) -> None:
    """One user has 200,000 events, and 100,000 items are withdrawn, a tenth of the catalogue among them."""
    loaded = load_bundle(bundle, searchable=False)
    items, users, end = loaded.catalogue.ids.take(), loaded.histories.users.take(), loaded.counts.clock.end
    with empty_store(redis) as location:
        store, ask = Store(location), Recommender.load(bundle, device="cpu", store=location).recommend
        for start in range(0, 200_000, 10_000):
            store.record_many(("heavy", items[n * 7 % len(items)], end + n) for n in range(start, start + 10_000))
        store.withdraw([*items[::10], *(f"gone-{number}" for number in range(100_000))][:100_000])

        def usual(turn: int) -> object:
            return ask(users[turn % len(users)])

        def heavy(turn: int) -> object:
            return ask("heavy")

        cases: dict[str, Case] = {
            "Ordinary": (nothing, usual),
            "For the user": (nothing, heavy),
            "… after one more event": (lambda turn: store.record("heavy", items[turn], end + 10**6), heavy),
            "After one more withdrawal": (lambda turn: store.withdraw([items[turn * 10 + 1]]), usual),
        }
        compare(cases, dict.fromkeys(list(cases)[1:], 3.0), min(200, len(items) // 20))


@app.command()
def catalogue(bundle: Path, size: int = 1_000_000, redis: InRedis = False) -> None:
    """A tenth of the items has changed, and a hundredth more are new. A smaller bundle is filled up with near copies.

    Those are searched exactly, since a graph of them takes long to build.
    """
    plain, random = open_engine(bundle, "cpu"), np.random.default_rng(0)
    if (spare := size - len(own := plain.bundle.catalogue)) > 0:
        rows = np.append(np.arange(len(own)), random.integers(len(own), size=spare))
        vectors = plain.bundle.index.vectors[rows] * random.uniform(0.5, 1, (size, 1)).astype(np.float32)
        ids, popularity = Ids.of([*own.ids.take(), *map("copy-{}".format, range(spare))]), plain.bundle.popularity[rows]
        large = Catalogue(ids, Texts.of(own.titles.take(rows)))
        plain = replace(
            plain, bundle=replace(plain.bundle, catalogue=large, index=ExactIndex(vectors), popularity=popularity)
        )
    items, users = plain.bundle.catalogue.ids.take(), plain.bundle.histories.users.take()
    prices = {"price": Texts.of(map(str, random.integers(1000, size=len(items))))}
    plain = replace(plain, bundle=replace(plain.bundle, catalogue=replace(plain.bundle.catalogue, attributes=prices)))
    with empty_store(redis) as location:
        store, live = Store(location), replace(plain, live=open_live(plain.bundle, location))
        store.update_items({"item": item, "price": number % 1000} for number, item in enumerate(items[::10]))
        titles = plain.bundle.catalogue.titles.take(np.arange(len(items) // 100))
        store.update_items({"item": f"new-{n}", "title": title, "price": n % 1000} for n, title in enumerate(titles))
        # Those who are asked for keep their histories. With more events they would have more interests to search for.
        users, early_adopters = users[::2], users[1::2]
        store.record_many((early_adopters[n % len(early_adopters)], f"new-{n}") for n in range(len(titles)))

        def asking(engine: Engine) -> Callable[[int], object]:
            return lambda turn: engine.answer(make_query(users[turn % len(users)], filter={"price": {"<": 700}}))

        cases: dict[str, Case] = {
            "No store": (nothing, asking(plain)),
            "With the changes": (nothing, asking(live)),
            "After one more price": (lambda n: store.update_items([{"item": items[n], "price": 900}]), asking(live)),
            "After one more item": (
                lambda n: store.update_items([{"item": f"more-{n}", "title": titles[n]}]),
                asking(live),
            ),
        }
        compare(cases, dict(zip(list(cases)[1:], (1.5, 3.0, 3.0), strict=True)), min(100, len(titles)))


@app.command()
def start_up(bundle: Path) -> None:
    """A new process's first answer, on a million events and on ten million. BUNDLE was fitted with --trending."""
    loaded, seconds = load_bundle(bundle, searchable=False), {}
    items = loaded.catalogue.ids.take()
    with empty_store(False) as location:
        Store(location).withdraw([])
        for first, last in ((1, 10**6), (10**6 + 1, 10**7)):
            with closing(sqlite3.connect(location)) as db, db:  # Through `Store` this would take minutes.
                db.execute("CREATE TEMP TABLE items (id)").executemany("INSERT INTO items VALUES (?)", zip(items))
                db.execute(
                    """WITH RECURSIVE numbers(n) AS (SELECT ? UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
                       INSERT INTO events
                       SELECT n, printf('u%07d', n / 20), id, ?3 + 100 * n, '', NULL, 'd' || n, ?3 + 100 * n
                       FROM numbers CROSS JOIN items ON items.rowid = n * 7919 % ? + 1""",
                    (first, last, loaded.counts.clock.end, len(items)),
                )
                db.execute("UPDATE state SET events = ?", (last,))
            ask = "query", "--user", "u0000001", "-k", 1, "--bundle", bundle, "--store", location
            seconds[last] = min(command("retrieval-client", *ask).core_seconds for _ in range(2))
    print_markdown(
        ["Events", "First answer, CPU seconds"], ([f"{count:,}", f"{own:.1f}"] for count, own in seconds.items())
    )
    sys.exit(int(seconds[10**7] > 3 * seconds[10**6]))


if __name__ == "__main__":
    run_app(app)
