"""What a refresh each night gains over a shop's last 14 days, and whether it loses any event.

    python -m benchmarks.nightly online_retail.csv.gz FOLDER

A model is fitted on the earlier invoices. Two HTTP services then start from it, and only one is refreshed. Before each
invoice, both are asked for its customer's list, and then both are sent its lines. The log stays as it was, so the
later events reach a refit through the store alone. On one night the log's items are shuffled, and the refresh must
reject that. At the end, the served histories are compared with the whole log.

The command exits with status 1 if the histories differ, or if refreshing gains nothing.
"""

import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from typer import Argument, Exit, Option

from benchmarks.commands import run_command
from benchmarks.tables import print_markdown
from retrieval.model.catalogue import Catalogue, Histories
from retrieval.model.formats import load_bundle
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.support.console import make_app, run_app
from tests.commands import program
from tests.service import Service, serving
from tests.stores import stored
from training.data.loading import load_dataset
from training.data.source import Source
from training.evaluation.metrics import paired

_DAYS = 14
_K = 50

app = make_app(__doc__)


def fit_once(log: Path, folder: Path) -> None:
    """Fit and export the model that both services start from, unless `folder` has it already."""
    if not (folder / "bundle").exists():
        flags = ["--quantity=Quantity", "--repeats", "--trending", "--out", folder / "run"]
        run_command("retrieval-train", "fit", log, *flags)
        run_command("retrieval-export", "--run", folder / "run", "--out", folder / "bundle")


def replay(lines: pd.DataFrame, services: dict[str, Service]) -> list[dict]:
    """Send one day's invoices to the `services` in order, asking for each customer's list first.

    Returns:
        For each invoice that buys anything, its `customer`, and each service's recall of its items by name.
    """
    recalls = []
    for (_, _, customer), invoice in lines.groupby(["InvoiceDate", "InvoiceNo", "CustomerID"]):
        bought = set(invoice.StockCode[invoice.Quantity > 0])
        if bought:
            recall = {"customer": customer}
            for name, service in services.items():
                listed = {item["item"] for item in service.post("recommend", user=customer, k=_K)["items"]}
                recall[name] = len(listed & bought) / len(bought)
            recalls.append(recall)
        events = [
            {
                "user": customer,
                "item": line.StockCode,
                "time": line.InvoiceDate.isoformat(),
                "quantity": line.Quantity,
                "id": f"line-{line.Index}",
            }
            for line in invoice.itertuples()
        ]
        for service in services.values():
            assert service.post("events", events=events)["recorded"] == len(events)
    return recalls


@contextmanager
def damaged(log: Path) -> Iterator[None]:
    """Shuffle the items of the `log` for as long as the block lasts."""
    original = log.read_bytes()
    lines = pd.read_csv(log, dtype=str)
    lines["StockCode"] = np.random.default_rng(0).permutation(lines.StockCode)
    try:
        lines.to_csv(log, index=False)
        yield
    finally:
        log.write_bytes(original)


def refresh(home: Path, service: Service) -> dict:
    """Run `retrieval-train refresh` as cron would, and wait until the `service` answers from the bundle that it names.

    Returns:
        The command's JSON, with its `exit` status and the `seconds` that it took.
    """
    start = time.monotonic()
    command = [program("retrieval-train"), "refresh", home, "--json"]
    process = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    result = json.loads(process.stdout) | {"exit": process.returncode, "seconds": time.monotonic() - start}
    print(result, file=sys.stderr)
    service.wait_for(lambda: service.post("recommend")["bundle"] == result["bundle"])
    return result


def refresh_from_damaged(log: Path, home: Path, service: Service) -> dict:
    """Refresh while the `log` is damaged, and check that the old bundle stays. Returns what `refresh` does."""
    bundle_before = load_bundle(home / "bundle").id
    with damaged(log):
        night = refresh(home, service)
    assert night["status"] == "rejected" and night["exit"] == 3, night
    assert night["bundle"] == bundle_before
    return night


def histories_match(home: Path, whole_log: Path) -> bool:
    """Print how the histories that are served from `home` differ from the `whole_log`, and return whether they match.

    The log is read as a fit reads it, so a partial return is no event, and a rejected item is in no history.
    """
    data, _ = load_dataset(Source(str(whole_log), quantity="Quantity"))
    expected = count_events(data.histories.accepted(), data.catalogue)
    store = str(home / "store.sqlite")
    users = data.histories.users.take()
    snapshot, histories = open_engine(home / "bundle", store=store).look_up([Query(user=user) for user in users])
    served = Counter[tuple[str, str, int]]()
    for user, history in zip(users, histories, strict=True):
        items = snapshot.bundle.catalogue.ids.take(history.items)
        served.update((user, item, moment) for item, moment in zip(items, history.times.tolist(), strict=True))
    lost = (expected - served).total()
    added = (served - expected).total()
    print(
        f"Of {expected.total():,} events, the served histories lack {lost:,} and add {added:,}. "
        f"The store has {len(stored(store)):,}."
    )
    return served == expected


def count_events(histories: Histories, catalogue: Catalogue) -> Counter[tuple[str, str, int]]:
    """Count how often each user, item and time occur together."""
    users = histories.users.take(histories.owners())
    items = catalogue.ids.take(histories.items)
    return Counter(zip(users, items, histories.times.tolist(), strict=True))


def refreshing_gains(recalls: list[dict]) -> bool:
    """Print both services' recall by customer, and return whether the refreshed one leads."""
    by_customer = pd.DataFrame(recalls).groupby("customer").mean()
    lead = paired((by_customer.refreshed - by_customer.never).to_numpy())
    print(
        f"Recall@{_K} over {len(recalls):,} invoices of {len(by_customer):,} customers: "
        f"{by_customer.refreshed.mean():.4f} refreshed, {by_customer.never.mean():.4f} never, lead {lead.in_words('+')}"
    )
    return lead.value > 0


def day_row(day: pd.Timestamp, line_count: int, recalls: list[dict], night: dict) -> list[str]:
    """Return the table's row for one `day` and the `night` after it."""
    cells = [f"{day:%d %b}", f"{line_count:,}"]
    for service in ("refreshed", "never"):
        of_service = [recall[service] for recall in recalls]
        cells.append(f"{np.mean(of_service):.3f}" if of_service else "")
    return [*cells, night["status"], f"{night['pruned_events']:,}", f"{night['seconds']:.0f}"]


@app.command()
def main(
    log: Annotated[Path, Argument(help="The online retail log, with its own columns.")],
    folder: Annotated[Path, Argument(help="Where the models are kept. A first one that is already there is used.")],
    nights: Annotated[int, Option(help="Replay only this many of the 14 days.")] = _DAYS,
    damaged_night: Annotated[int, Option(help="Shuffle the log's items on this night, counting from 1.")] = 6,
) -> None:
    """Replay a shop's last days against a service that is refreshed each night, and one that never is."""
    lines = pd.read_csv(log, dtype={"CustomerID": str, "StockCode": str}, parse_dates=["InvoiceDate"])
    lines = lines.dropna(subset="CustomerID")
    dates = lines.InvoiceDate.dt.normalize()
    days = pd.date_range(end=dates.max(), periods=_DAYS)[:nights]
    folder.mkdir(parents=True, exist_ok=True)
    orders = folder / "orders.csv"
    lines[dates < days[0]].to_csv(orders, index=False)
    fit_once(orders, folder / "first")
    for name in ("refreshed", "never"):
        shutil.rmtree(folder / name, ignore_errors=True)
        shutil.copytree(folder / "first", folder / name)

    home = folder / "refreshed"
    rows = []
    recalls = []
    with serving("--bundle", home / "bundle") as refreshed, serving("--bundle", folder / "never/bundle") as never:
        for number, day in enumerate(days, 1):
            todays_lines = lines[dates == day]
            todays_recalls = replay(todays_lines, {"refreshed": refreshed, "never": never})
            if number == damaged_night:
                night = refresh_from_damaged(orders, home, refreshed)
            else:
                night = refresh(home, refreshed)
            rows.append(day_row(day, len(todays_lines), todays_recalls, night))
            recalls += todays_recalls

    header = ["Day", "Lines", f"Recall@{_K}, refreshed", "Never refreshed", "That night", "Pruned", "Seconds"]
    print_markdown(header, rows)
    gains = refreshing_gains(recalls)
    lines[dates <= days[-1]].to_csv(folder / "whole.csv", index=False)
    matches = histories_match(home, folder / "whole.csv")
    if not (gains and matches):
        raise Exit(1)


if __name__ == "__main__":
    run_app(app)
