"""Recall against time, when lists are made for many users at once.

    python -m benchmarks.throughput LOG BUNDLE

It times `recommend_many` beside implicit's batched iALS and item-kNN, each on one thread. A peer has the settings
that `benchmarks.recall` has tuned for this log, or else its untuned ones. It then draws every log that has been
measured into docs/throughput.png. Run it on a quiet machine.
"""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from threadpoolctl import threadpool_limits
from typer import Argument

from benchmarks.commands import ROOT
from benchmarks.logs import Log
from benchmarks.peers.environment import run_job
from benchmarks.peers.roster import PEERS, TRAINING_SECONDS, fit_peer
from benchmarks.recall import POLYREC
from benchmarks.results import ResultFlags, Results, Row
from benchmarks.tables import print_markdown
from benchmarks.timing import time_in_turns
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
    path: Annotated[Path, Argument(metavar="LOG", help="A log, or a folder that holds train.csv and test.csv.")],
    bundle: Annotated[Path, Argument(help="A bundle that was fitted on the log's training events.")],
    result_flags: ResultFlags,
) -> None:
    """Time lists for every user of a log, from Polyrec and from implicit, and redraw the manual's chart."""
    log = Log.open(path)
    results = result_flags.open("throughput")
    results.once(log.key | {"recommender": POLYREC}, partial(_polyrec_rows, log, bundle))
    for name in _BATCHED_PEERS:
        results.once(log.key | {"recommender": name}, partial(_peer_rows, log, name, result_flags.open("recall")))
    rows = results.rows()
    table = [[row["log"], row["recommender"], f"{row['recall']:.3f}", f"{row['milliseconds']:.2f}"] for row in rows]
    print_markdown(["Log", "Recommender", "Recall@50", "Milliseconds for each user"], table)
    run_job("draw_throughput", rows=rows, out=_CHART)


def _polyrec_rows(log: Log, bundle: Path) -> list[Row]:
    recommender = Recommender.load(bundle, device="cpu", store="none")
    users = log.split.past.users.take(log.split.users)
    with threadpool_limits(1):
        timings = time_in_turns({POLYREC: lambda _: recommender.recommend_many(users)}, rounds=3, calls=1)
    columns = recommender.recommend_many(users).columns
    item_rows = log.catalogue.ids.find(columns["item"].tolist())
    list_starts = np.flatnonzero(columns["rank"] == 1)
    lists = stack_lists(np.split(item_rows, list_starts[1:]), len(users), Query().k)
    return [_row(log, lists, total_milliseconds=timings[POLYREC].p50)]


def _peer_rows(log: Log, name: str, recall_results: Results) -> list[Row]:
    tuned = recall_results.rows(**log.key, recommender=name)
    settings = tuned[0]["settings"] if tuned else PEERS[name].settings
    reply = fit_peer(PEERS[name], settings, log.split, TRAINING_SECONDS)
    row = _row(log, np.array(reply["lists"]), total_milliseconds=1000 * reply["listing_seconds"])
    return [row | {"settings": settings}]


def _row(log: Log, lists: np.ndarray, total_milliseconds: float) -> Row:
    return {"recall": log.figures(lists)["recall"], "milliseconds": round(total_milliseconds / len(lists), 3)}


if __name__ == "__main__":
    run_app(app)
