"""What filters and the store cost, each against a plain query: python -m benchmarks.costs --help"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.commands import fit_and_export
from benchmarks.generated import large_log, write_table
from benchmarks.tables import print_markdown
from benchmarks.timing import in_turns
from retrieval import Recommender, Store
from retrieval.model.formats import load_bundle
from retrieval.support.console import make_app, run_app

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
    users = load_bundle(bundle, searchable=False).histories.users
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
    users, items = some_users(bundle), load_bundle(bundle, searchable=False).catalogue.ids.take()
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        Store(location := Path(folder, "store.sqlite")).withdraw(random.choice(items, 100))
        Store(location).record_many((user, item) for user in users for item in random.choice(items, events))
        places = {"No store": "none", "SQLite": location}
        asks = {name: Recommender.load(bundle, device="cpu", store=own).recommend for name, own in places.items()}
        compare("The store", asks, users, 1.25)


if __name__ == "__main__":
    run_app(app)
