"""What a large SQLite store costs a query, and a process that starts on it.

    python -m benchmarks.store crowding BUNDLE
    python -m benchmarks.store catalogue BUNDLE
    python -m benchmarks.store start-up BUNDLE

Each command fills a temporary store, and compares CPU times within one run. It exits with status 1 if a ratio is
above its bound.
"""

import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from time import thread_time
from typing import Annotated

import numpy as np
from typer import Argument, Exit, Option

from benchmarks.commands import run_command
from benchmarks.tables import print_markdown
from benchmarks.timing import Work, cycling
from retrieval import Recommender, Store
from retrieval.engine import Engine
from retrieval.index import ExactIndex
from retrieval.live import open_live
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Catalogue, Ids, Texts
from retrieval.model.formats import load_bundle
from retrieval.query import make_query
from retrieval.recommender import open_engine
from retrieval.support.console import make_app, run_app

_HEAVY_USER_EVENTS = 200_000
_EVENTS_IN_WRITE = 10_000
_WITHDRAWALS = 100_000
_PRICES = 1000
_SMALL_STORE = 1_000_000
_LARGE_STORE = 10_000_000

# Each user gets 20 events, 100 ms apart. A prime stride spreads them over the items.
_INSERT_EVENTS = """
WITH RECURSIVE numbers(n) AS (SELECT :first UNION ALL SELECT n + 1 FROM numbers WHERE n < :last)
INSERT INTO events (number, user, item, time, type, quantity, key, arrived)
SELECT n, printf('u%07d', n / 20), id, :start + 100 * n, '', NULL, 'd' || n, :start + 100 * n
FROM numbers CROSS JOIN items ON items.rowid = n * 7919 % :item_count + 1
"""

app = make_app(__doc__)


@dataclass(frozen=True)
class Case:
    """One row of a comparison."""

    query: Work
    """What is timed."""
    before: Work | None = None
    """A write that is made before each query, and is not timed."""
    bound: float = 3.0
    """The most that the query may take, as a multiple of the first case's."""


@app.command()
def crowding(bundle: Annotated[Path, Argument(help="The bundle to query.")]) -> None:
    """Time queries where one user has 200,000 events, and 100,000 items are withdrawn.

    A tenth of the catalogue is among the withdrawn items. The rest of them are ids that it lacks.
    """
    loaded = load_bundle(bundle, searchable=False)
    items = loaded.catalogue.ids.take()
    log_end = loaded.counts.clock.end
    with _empty_store() as location:
        store = Store(location)
        recommender = Recommender.load(bundle, device="cpu", store=location)
        for first in range(0, _HEAVY_USER_EVENTS, _EVENTS_IN_WRITE):
            numbers = range(first, first + _EVENTS_IN_WRITE)
            store.record_many(("heavy", items[number * 7 % len(items)], log_end + number) for number in numbers)
        withdrawn = items[::10] + [f"gone-{number}" for number in range(_WITHDRAWALS)]
        store.withdraw(withdrawn[:_WITHDRAWALS])

        def record_one(turn: int) -> None:
            store.record("heavy", items[turn], log_end + 1_000_000)

        def withdraw_one(turn: int) -> None:
            store.withdraw([items[turn * 10 + 1]])

        ordinary_query = cycling(recommender.recommend, loaded.histories.users.take())
        heavy_query = cycling(recommender.recommend, ["heavy"])
        cases = {
            "Ordinary": Case(ordinary_query),
            "For the user": Case(heavy_query),
            "… after one more event": Case(heavy_query, before=record_one),
            "After one more withdrawal": Case(ordinary_query, before=withdraw_one),
        }
        _compare(cases, turns=min(200, len(items) // 20))


@app.command()
def catalogue(
    bundle: Annotated[Path, Argument(help="The bundle to query.")],
    size: Annotated[int, Option(help="Fill a smaller catalogue up to this many items with near copies.")] = 1_000_000,
) -> None:
    """Time filtered queries where a tenth of the items have changed their price, and a hundredth more are new.

    A catalogue that has been filled up is searched exactly, since a graph of it would take long to build.
    """
    random = np.random.default_rng(0)
    engine = open_engine(bundle, "cpu")
    large = _with_prices(_filled_up(engine.bundle, size, random), random)
    items = large.catalogue.ids.take()
    new_titles = large.catalogue.titles.take(np.arange(len(items) // 100))
    # Other users have the new items' events. With more events, a user would have more interests to search for.
    all_users = large.histories.users.take()
    asked_users = all_users[::2]
    early_adopters = all_users[1::2]
    with _empty_store() as location:
        store = Store(location)
        without_store = replace(engine, bundle=large)
        with_store = replace(without_store, live=open_live(large, location))
        store.update_items({"item": item, "price": number % _PRICES} for number, item in enumerate(items[::10]))
        store.update_items(
            {"item": f"new-{number}", "title": title, "price": number % _PRICES}
            for number, title in enumerate(new_titles)
        )
        store.record_many(
            (early_adopters[number % len(early_adopters)], f"new-{number}") for number in range(len(new_titles))
        )

        def change_one_price(turn: int) -> None:
            store.update_items([{"item": items[turn], "price": 900}])

        def add_one_item(turn: int) -> None:
            store.update_items([{"item": f"more-{turn}", "title": new_titles[turn]}])

        query_with_store = cycling(partial(_filtered_query, with_store), asked_users)
        cases = {
            "No store": Case(cycling(partial(_filtered_query, without_store), asked_users)),
            "With the changes": Case(query_with_store, bound=1.5),
            "After one more price": Case(query_with_store, before=change_one_price),
            "After one more item": Case(query_with_store, before=add_one_item),
        }
        _compare(cases, turns=min(100, len(new_titles)))


@app.command()
def start_up(bundle: Annotated[Path, Argument(help="A bundle that was fitted with --trending.")]) -> None:
    """Time a new process up to its first answer, on a store of a million events and on one of ten million."""
    loaded = load_bundle(bundle, searchable=False)
    with _empty_store() as location:
        Store(location).withdraw([])  # Any write makes the tables.
        _insert_events(location, loaded, first=1, last=_SMALL_STORE)
        on_small = _seconds_to_first_answer(bundle, location)
        _insert_events(location, loaded, first=_SMALL_STORE + 1, last=_LARGE_STORE)
        on_large = _seconds_to_first_answer(bundle, location)
    rows = [[f"{_SMALL_STORE:,}", f"{on_small:.1f}"], [f"{_LARGE_STORE:,}", f"{on_large:.1f}"]]
    print_markdown(["Events", "First answer, CPU seconds"], rows)
    if on_large > 3 * on_small:
        raise Exit(1)


@contextmanager
def _empty_store() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        yield str(Path(scratch, "store.sqlite"))


def _compare(cases: Mapping[str, Case], turns: int) -> None:
    """Print each case's median CPU time as a multiple of the first one's, and fail if any is above its bound.

    The cases take turns, so that a busy spell on the machine slows them alike.
    """
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for turn in range(turns):
        for name, case in cases.items():
            if case.before is not None:
                case.before(turn)
            start = thread_time()
            case.query(turn)
            seconds[name].append(thread_time() - start)
    medians = {name: 1000 * median(durations) for name, durations in seconds.items()}
    plain = next(iter(medians.values()))
    rows = [[name, f"{milliseconds:.2f}", f"{milliseconds / plain:.2f}"] for name, milliseconds in medians.items()]
    print_markdown(["Query", "p50, CPU ms", "Ratio"], rows)
    if any(medians[name] > case.bound * plain for name, case in cases.items()):
        raise Exit(1)


def _filled_up(bundle: Bundle, size: int, random: np.random.Generator) -> Bundle:
    """Return the `bundle` with `size` items at least, by copying items and shortening every vector at random."""
    item_count = len(bundle.catalogue)
    copy_count = size - item_count
    if copy_count <= 0:
        return bundle
    originals = np.append(np.arange(item_count), random.integers(item_count, size=copy_count))
    vectors = bundle.index.vectors[originals] * random.uniform(0.5, 1, (size, 1)).astype(np.float32)
    ids = bundle.catalogue.ids.take() + [f"copy-{number}" for number in range(copy_count)]
    titles = bundle.catalogue.titles.take(originals)
    return replace(
        bundle,
        catalogue=Catalogue(Ids.of(ids), Texts.of(titles)),
        index=ExactIndex(vectors),
        popularity=bundle.popularity[originals],
    )


def _with_prices(bundle: Bundle, random: np.random.Generator) -> Bundle:
    """Return the `bundle` with a random price as each item's only attribute."""
    prices = random.integers(_PRICES, size=len(bundle.catalogue))
    attributes = {"price": Texts.of(map(str, prices))}
    return replace(bundle, catalogue=replace(bundle.catalogue, attributes=attributes))


def _filtered_query(engine: Engine, user: str) -> None:
    engine.answer(make_query(user, filter={"price": {"<": 700}}))


def _insert_events(location: str, bundle: Bundle, first: int, last: int) -> None:
    """Add the events numbered `first` to `last` in plain SQL. Through `Store`, that would take minutes."""
    items = bundle.catalogue.ids.take()
    values = {"first": first, "last": last, "start": bundle.counts.clock.end, "item_count": len(items)}
    with closing(sqlite3.connect(location)) as db:
        db.execute("CREATE TEMP TABLE items (id)")
        db.executemany("INSERT INTO items VALUES (?)", [(item,) for item in items])
        db.execute(_INSERT_EVENTS, values)
        db.execute("UPDATE state SET events = ?", [last])
        db.commit()


def _seconds_to_first_answer(bundle: Path, location: str) -> float:
    """Return the CPU time of `retrieval-client query`, as the lesser of two runs."""
    arguments = ["query", "--user", "u0000001", "-k", 1, "--bundle", bundle, "--store", location]
    return min(run_command("retrieval-client", *arguments).cpu_seconds for _ in range(2))


if __name__ == "__main__":
    run_app(app)
