"""What filters and the store add to the time of a query.

    python -m benchmarks.costs filters FOLDER
    python -m benchmarks.costs store BUNDLE

Each case is timed in turns with a plain query, on one thread, for up to 1,000 of the bundle's users. The command
exits with status 1 if a case takes more than its bound. Run it on a quiet machine.
"""

import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from threadpoolctl import threadpool_limits
from typer import Argument, Exit, Option

from benchmarks.commands import fit_and_export
from benchmarks.generated import large_log, write_table
from benchmarks.tables import print_markdown
from benchmarks.timing import cycling, time_in_turns
from retrieval import Recommender, Store
from retrieval.model.formats import load_bundle
from retrieval.support.console import make_app, run_app

_USERS = 1000
_EVENTS_PER_ITEM = 20
_WITHDRAWN_ITEMS = 100

app = make_app(__doc__)


@app.command()
def filters(
    folder: Annotated[Path, Argument(help="Where the model is kept. One that is already there is used.")],
    items: Annotated[int, Option(help="The number of items in the generated log.")] = 68_000,
) -> None:
    """Time filters that 1%, 20% and 50% of the items pass, on a generated log with random prices from 0 to 99."""
    bundle = folder / "bundle"
    if not bundle.exists():
        folder.mkdir(parents=True, exist_ok=True)
        prices = np.random.default_rng(0).permutation(items) % 100
        items_file = write_table(folder / "items.csv", item=np.arange(items), price=prices)
        log = large_log(folder / "log.parquet", item_count=items, event_count=_EVENTS_PER_ITEM * items)
        fit_and_export(folder, log, "--items", items_file, "--set=steps=400")
    recommender = Recommender.load(bundle, device="cpu", store="none")
    cases: dict[str, Callable[[str], object]] = {"No filter": recommender.recommend}
    for percent in (1, 20, 50):
        cases[f"{percent}% eligible"] = partial(recommender.recommend, filter={"price": {"<": percent}})
    _compare("Filters", cases, _sample_users(bundle), bound=3)


@app.command()
def store(
    bundle: Annotated[Path, Argument(help="The bundle to query.")],
    events: Annotated[int, Option(help="The number of events that the store holds for each user.")] = 5,
) -> None:
    """Time a query with a SQLite store in which every user has some events, and 100 items are withdrawn."""
    users = _sample_users(bundle)
    items = load_bundle(bundle, searchable=False).catalogue.ids.take()
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        location = Path(scratch, "store.sqlite")
        writer = Store(location)
        writer.withdraw(random.choice(items, _WITHDRAWN_ITEMS))
        writer.record_many((user, item) for user in users for item in random.choice(items, events))
        cases = {
            "No store": Recommender.load(bundle, device="cpu", store="none").recommend,
            "SQLite": Recommender.load(bundle, device="cpu", store=location).recommend,
        }
        _compare("The store", cases, users, bound=1.25)


def _sample_users(bundle: Path) -> list[str]:
    users = load_bundle(bundle, searchable=False).histories.users
    return users.take(np.random.default_rng(0).permutation(len(users))[:_USERS])


def _compare(title: str, cases: Mapping[str, Callable[[str], object]], users: list[str], bound: float) -> None:
    """Print each case's median time as a multiple of the first one's, and fail if any is above the `bound`."""
    with threadpool_limits(1):
        timings = time_in_turns({name: cycling(recommend, users) for name, recommend in cases.items()})
    plain = next(iter(timings.values())).p50
    rows = [[name, f"{timing.p50:.2f}", f"{timing.p50 / plain:.2f}"] for name, timing in timings.items()]
    print_markdown([title, "p50, ms", f"Ratio (at most {bound})"], rows)
    if any(timing.p50 > bound * plain for timing in timings.values()):
        raise Exit(1)


if __name__ == "__main__":
    run_app(app)
