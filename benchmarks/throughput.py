"""Recall against time, for many users at once: python -m benchmarks.throughput LOG BUNDLE

It times `recommend_many` beside implicit's batched iALS and item-kNN, each on one thread, and draws all the logs that
have been measured. Run it on a quiet machine.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from threadpoolctl import threadpool_limits
from typer import Argument

from benchmarks.commands import ROOT
from benchmarks.logs import Log
from benchmarks.peers.environment import in_peers
from benchmarks.peers.roster import PEERS, fit_peer
from benchmarks.recall import LIMIT, POLYREC
from benchmarks.results import Kept, Results, Row
from benchmarks.tables import print_markdown
from benchmarks.timing import in_turns
from retrieval import Recommender
from retrieval.query import Query
from retrieval.support.console import grouped, make_app, run_app
from training.evaluation.metrics import stack_lists

_BATCHED_PEERS = ("iALS", "item-kNN")
_CHART = ROOT / "docs" / "throughput.png"

app = make_app(__doc__)


@app.command()
@grouped
def main(
    path: Annotated[Path, Argument(metavar="LOG", help="As `benchmarks.recall` takes it.")],
    bundle: Annotated[Path, Argument(help="A model of its training events.")],
    kept: Kept,
) -> None:
    """A peer has the settings that `benchmarks.recall` has tuned for this log, and otherwise its own defaults."""
    log = Log.open(path)
    results = kept.results("throughput")
    results.once(log.key | {"recommender": POLYREC}, partial(_own_rows, log, bundle))
    for name in _BATCHED_PEERS:
        results.once(log.key | {"recommender": name}, partial(_peer_rows, log, name, kept.results("recall")))
    rows = results.rows()
    print_markdown(
        ["Log", "Recommender", "Recall@50", "Milliseconds for each user"],
        ([row["log"], row["recommender"], f"{row['recall']:.3f}", f"{row['milliseconds']:.2f}"] for row in rows),
    )
    in_peers("draw", rows=rows, out=_CHART)


def _own_rows(log: Log, bundle: Path) -> Iterator[Row]:
    recommender = Recommender.load(bundle, device="cpu", store="none")
    users = log.split.past.users.take(log.split.users)
    with threadpool_limits(1):
        timed = in_turns({POLYREC: lambda _: recommender.recommend_many(users)}, rounds=3, calls=1)
    table = recommender.recommend_many(users).columns
    rows = log.catalogue.ids.find(table["item"].tolist())
    list_starts = np.flatnonzero(table["rank"] == 1)
    lists = stack_lists(np.split(rows, list_starts[1:]), len(users), Query().k)
    yield _row(log, lists, timed[POLYREC].p50)


def _peer_rows(log: Log, name: str, recall: Results) -> Iterator[Row]:
    tuned = recall.rows(**log.key, recommender=name)
    settings = tuned[0]["settings"] if tuned else PEERS[name].settings
    reply = fit_peer(PEERS[name], settings, log.split, LIMIT)
    yield _row(log, np.array(reply["lists"]), 1000 * reply["listing_seconds"]) | {"settings": settings}


def _row(log: Log, lists: np.ndarray, milliseconds: float) -> Row:
    """Of `lists` that took so many `milliseconds` in all."""
    return {"recall": log.figures(lists)["recall"], "milliseconds": round(milliseconds / len(lists), 3)}


if __name__ == "__main__":
    run_app(app)
