"""What filters, the store and `batch` cost, each against a plain query: python -m benchmarks.costs --help"""

import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.commands import command, fit_and_export
from benchmarks.generated import large_log, write_table
from benchmarks.tables import print_markdown
from benchmarks.timing import in_turns
from retrieval import Recommender, Store
from retrieval.console import make_app, run_app
from retrieval.recommender import open_pipeline
from retrieval.storage.bundle import Bundle

app = make_app(__doc__)


def compare(title: str, asks: dict, users: list[str], most: float) -> None:
    """Each way to ask against the first."""
    works = {name: lambda number, ask=ask: ask(users[number % len(users)]) for name, ask in asks.items()}
    with threadpool_limits(1):
        p50 = {name: timed.p50 for name, timed in in_turns(works).items()}
    plain = next(iter(p50.values()))
    print_markdown(
        [title, "p50, ms", f"Ratio (at most {most})"], ([n, f"{v:.2f}", f"{v / plain:.2f}"] for n, v in p50.items())
    )
    sys.exit(int(max(p50.values()) > most * plain))


def some_users(bundle: Path) -> list[str]:
    users = Bundle.load(bundle, searchable=False).histories.users
    return users.take(np.random.default_rng(0).permutation(len(users))[:1000])


@app.command()
def filters(folder: Path, items: int = 68_000) -> None:
    """On a generated log, whose bundle is kept in the folder. Each item has a random price from 0 to 99."""
    if not (folder / "bundle").exists():
        folder.mkdir(parents=True, exist_ok=True)
        prices = np.random.default_rng(0).permutation(items) % 100
        table = write_table(folder / "items.csv", item=np.arange(items), price=prices)
        fit_and_export(
            folder, large_log(folder / "log.parquet", items, 20 * items), "--items", table, "--set=steps=400"
        )
    recommender = Recommender.load(folder / "bundle", device="cpu", store="none")
    asks = {"No filter": recommender.recommend}
    for share in (1, 20, 50):
        asks[f"{share}% eligible"] = lambda user, most=share: recommender.recommend(user, filter={"price": {"<": most}})
    compare("Filters", asks, some_users(folder / "bundle"), 3)


@app.command()
def store(bundle: Path, events: int = 5) -> None:
    """With a SQLite store in which 100 items are withdrawn, and every user has some events."""
    users, items = some_users(bundle), Bundle.load(bundle, searchable=False).catalogue.ids.take()
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        Store(location := Path(folder, "store.sqlite")).withdraw(random.choice(items, 100))
        Store(location).record_many((user, item) for user in users for item in random.choice(items, events))
        places = {"No store": "none", "SQLite": location}
        asks = {name: Recommender.load(bundle, device="cpu", store=own).recommend for name, own in places.items()}
        compare("The store", asks, users, 1.25)


@app.command()
def batch(bundle: Path) -> None:
    """The whole command on every core, start-up and the file included, against a warm loop on one."""
    users, recommender = open_pipeline(bundle).users(), Recommender.load(bundle, device="cpu", store="none")
    with threadpool_limits(1):
        recommender.recommend(users[0])
        start = perf_counter()
        for user in users:
            recommender.recommend(user)
        loop = len(users) / (perf_counter() - start)
    with tempfile.TemporaryDirectory() as folder:
        cost = command(
            "retrieval-client", "batch", "--bundle", bundle, "--store=none", "--out", Path(folder, "recs.csv")
        )
    rates = {"A loop over `recommend`": loop, "`batch`": len(users) / cost.seconds}
    print_markdown(
        [f"{len(users):,} users", "Users a second", "Ratio (at least 2)"],
        ([name, f"{rate:,.0f}", f"{rate / loop:.2f}"] for name, rate in rates.items()),
    )
    sys.exit(int(rates["`batch`"] < 2 * loop))


if __name__ == "__main__":
    run_app(app)
