"""A shop's last days, with a refresh each night: python -m benchmarks.nightly online_retail.csv.gz FOLDER

A model is fitted on the earlier invoices, once, into the folder. Two HTTP services then start from it, and only one is
refreshed. Before each invoice, both are asked for its customer's list, and then both are sent its lines. The log stays
as it was, so the later events reach a refit through the store alone. On one night the log's items are shuffled.
"""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.commands import command
from benchmarks.tables import print_markdown
from retrieval.model.catalogue import Histories
from retrieval.model.formats import load_bundle
from retrieval.query import Query
from retrieval.recommender import open_engine
from tests.commands import program
from tests.service import Service, serving
from tests.stores import stored
from training.data.loading import load_dataset
from training.data.source import Source
from training.evaluation.metrics import paired

DAYS = 14
K = 50


def fit_first(log: Path, folder: Path) -> None:
    if not (folder / "bundle").exists():
        command(
            "retrieval-train", "fit", log, "--quantity=Quantity", "--repeats", "--trending", "--out", folder / "run"
        )
        command("retrieval-export", "--run", folder / "run", "--out", folder / "bundle")


def replay(lines: pd.DataFrame, services: dict[str, Service]) -> list[dict]:
    """Send one day's invoices in order. Returns each purchase's customer, with each service's recall of its items."""
    recalls = []
    for (_, _, customer), invoice in lines.groupby(["InvoiceDate", "InvoiceNo", "CustomerID"]):
        bought = set(invoice.StockCode[invoice.Quantity > 0])
        if bought:
            recall = {"customer": customer}
            for name, service in services.items():
                listed = {item["item"] for item in service.post("recommend", user=customer, k=K)["items"]}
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
    """The log with its items shuffled, for as long as the block lasts."""
    whole = log.read_bytes()
    lines = pd.read_csv(log, dtype=str)
    lines["StockCode"] = np.random.default_rng(0).permutation(lines.StockCode)
    try:
        lines.to_csv(log, index=False)
        yield
    finally:
        log.write_bytes(whole)


def refresh(home: Path, service: Service) -> dict:
    """Run the command as cron would, and wait until the service answers from the bundle that it names."""
    start = time.monotonic()
    done = subprocess.run([program("retrieval-train"), "refresh", home, "--json"], stdout=subprocess.PIPE, check=False)
    result = json.loads(done.stdout) | {"exit": done.returncode, "seconds": time.monotonic() - start}
    print(result, file=sys.stderr)
    service.wait_for(lambda: service.post("recommend")["bundle"] == result["bundle"])
    return result


def count_wrong_events(home: Path, whole_log: Path) -> tuple[int, int, int]:
    """How many events the whole log has, how many of them the served histories lack, and how many they add.

    The log is read as a fit reads it, so a partial return is no event, and a rejected item is in no history.
    """
    data, _ = load_dataset(Source(str(whole_log), quantity="Quantity"))
    expected = events_of(data.histories.accepted(), data.catalogue.ids.take())
    engine = open_engine(home / "bundle", store=str(home / "store.sqlite"))
    users = data.histories.users.take()
    snapshot, histories = engine.look_up([Query(user=user) for user in users])
    served = [
        (user, item, moment)
        for user, history in zip(users, histories, strict=True)
        for item, moment in zip(snapshot.bundle.catalogue.ids.take(history.items), history.times.tolist(), strict=True)
    ]
    surplus = pd.Series(served).value_counts().sub(pd.Series(expected).value_counts(), fill_value=0)
    return len(expected), int(-surplus[surplus < 0].sum()), int(surplus[surplus > 0].sum())


def events_of(histories: Histories, item_ids: list[str]) -> list[tuple[str, str, int]]:
    users = histories.users.take(histories.owners())
    return list(zip(users, (item_ids[row] for row in histories.items), histories.times.tolist(), strict=True))


def night_row(day: pd.Timestamp, line_count: int, recalls: list[dict], night: dict) -> list[str]:
    means = ["", ""]
    if recalls:
        means = [f"{np.mean([recall[name] for recall in recalls]):.3f}" for name in ("refreshed", "never")]
    outcome = [night["status"], f"{night['pruned_events']:,}", f"{night['seconds']:.0f}"]
    return [f"{day:%d %b}", f"{line_count:,}", *means, *outcome]


def main(log: Path, folder: Path, nights: int = DAYS, damaged_night: int = 6) -> None:
    lines = pd.read_csv(log, dtype={"CustomerID": str, "StockCode": str}, parse_dates=["InvoiceDate"])
    lines = lines.dropna(subset="CustomerID")
    dates = lines.InvoiceDate.dt.normalize()
    days = pd.date_range(end=dates.max(), periods=DAYS)[:nights]
    folder.mkdir(parents=True, exist_ok=True)
    orders = folder / "orders.csv"
    lines[dates < days[0]].to_csv(orders, index=False)
    fit_first(orders, folder / "first")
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
                bundle_before = load_bundle(home / "bundle").id
                with damaged(orders):
                    night = refresh(home, refreshed)
                assert (night["status"], night["exit"], night["bundle"]) == ("rejected", 3, bundle_before)
            else:
                night = refresh(home, refreshed)
            rows.append(night_row(day, len(todays_lines), todays_recalls, night))
            recalls += todays_recalls

    print_markdown(
        ["Day", "Lines", f"Recall@{K}, refreshed", "Never refreshed", "That night", "Pruned", "Seconds"], rows
    )
    by_customer = pd.DataFrame(recalls).groupby("customer").mean()
    lead = paired((by_customer.refreshed - by_customer.never).to_numpy())
    print(
        f"Recall@{K} over {len(recalls):,} invoices of {len(by_customer):,} customers: "
        f"{by_customer.refreshed.mean():.4f} refreshed, {by_customer.never.mean():.4f} never, lead {lead.in_words('+')}"
    )
    lines[dates <= days[-1]].to_csv(folder / "whole.csv", index=False)
    total, lost, added = count_wrong_events(home, folder / "whole.csv")
    in_store = len(stored(str(home / "store.sqlite")))
    print(f"Of {total:,} events, the served histories lack {lost:,} and add {added:,}. The store has {in_store:,}.")
    raise typer.Exit(1 if lost or added or lead.value <= 0 else 0)


if __name__ == "__main__":
    typer.run(main)
