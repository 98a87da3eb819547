"""Polyrec against its peers, over the whole catalogue: python -m benchmarks.recall LOG [LOG ...]

Every fit has one thread. Two of these commands, with different logs or `--only`, can run side by side.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Annotated

import numpy as np
from typer import Argument, BadParameter, Option

from benchmarks.commands import ONE_THREAD, command
from benchmarks.logs import Log
from benchmarks.peers.roster import PEERS, fit_peer, tuned
from benchmarks.results import Kept, Results, Row
from benchmarks.tables import print_markdown
from retrieval.model.plan import NETWORK_ALONE
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.support.console import grouped, make_app, run_app
from training.evaluation.baselines import popular_lists
from training.evaluation.metrics import served_lists

POLYREC, POPULARITY = "Polyrec", "popularity"
QUERIES = {
    "one interest": Query(interests=1),
    "equal weights": Query(weights="equal"),
    "decayed weights": Query(weights="decay"),
    "order `score`": Query(order="score"),
}
NO_SIGNALS = "the network alone"
SEEDS = (0, 1, 2)


def peer_rows(log: Log, name: str, seconds: float) -> Iterator[Row]:
    settings = tuned(PEERS[name], log.split, seconds)
    reply = fit_peer(PEERS[name], settings, log.split, seconds, log.folder(name) / "model.pickle")
    cost = {"seconds": round(reply["seconds"], 1), "epochs": reply["epochs"] and round(reply["epochs"], 1)}
    yield log.figures(np.array(reply["lists"])) | cost | {"settings": settings}


def popular_rows(log: Log) -> Iterator[Row]:
    yield log.figures(popular_lists(log.split.past, len(log.catalogue), log.split.users, Query().k))


def own_rows(log: Log, seed: int, again: bool) -> Iterator[Row]:
    """The commands as a user runs them, and then the bundle as it is served."""
    folder, items = log.folder(f"{POLYREC}, seed {seed}"), ["--items", log.items] if log.items else []
    fit = ["fit", log.train, *items, "--holdout", "user", "--seed", seed, "--out", folder / "run"]
    cost = folder / "seconds"
    if again or not cost.exists():
        cost.write_text(f"{command('retrieval-train', *fit, environment=ONE_THREAD).core_seconds:.1f}")
    command("retrieval-export", "--run", folder / "run", "--out", folder / "bundle", environment=ONE_THREAD)
    engine, users = open_engine(folder / "bundle", "cpu"), log.split.users
    yield log.figures(served_lists(engine, users, Query())) | {"seconds": float(cost.read_text())}
    if seed == 0:
        for variant, query in QUERIES.items():
            yield log.figures(served_lists(engine, users, query)) | {"variant": variant}
        alone = replace(engine, bundle=engine.bundle.with_gains(NETWORK_ALONE))
        yield log.figures(served_lists(alone, users, Query())) | {"variant": NO_SIGNALS}


def measure(results: Results, log: Log, name: str, limit: int, seeds: list[int]) -> None:
    key = log.key | {"recommender": name}
    if name in PEERS:
        results.once(key | {"limit": limit}, partial(peer_rows, log, name, limit))
    elif name == POPULARITY:
        results.once(key, partial(popular_rows, log))
    else:
        for seed in seeds:
            results.once(key | {"seed": seed}, partial(own_rows, log, seed, results.again))


def finished(results: Results, log: Log, name: str, limit: int) -> list[Row]:
    rows = results.rows(**log.key, recommender=name)
    return [row for row in rows if "variant" not in row and row.get("limit", limit) == limit]


def _cell(rows: list[Row], figure: str, form: str = ".3f") -> str:
    values = [row[figure] for row in rows if row.get(figure) is not None]
    return format(mean(values), form) if values else ""


def show(results: Results, logs: list[Log], limit: int) -> None:
    columns = {"recall": ".3f", "recall@10": ".3f", "ndcg": ".3f", "coverage": ".2f", "seconds": ".0f", "epochs": ".0f"}
    for log in logs:
        found = {name: finished(results, log, name, limit) for name in (POLYREC, *PEERS, POPULARITY)}
        print_markdown(
            [log.name, "Recall@50", "Recall@10", "nDCG@50", "Coverage", "Seconds to fit", "Epochs"],
            ([name, *(_cell(rows, *column) for column in columns.items())] for name, rows in found.items() if rows),
        )
    firsts = [results.rows(**log.key, recommender=POLYREC, seed=0) for log in logs]
    print_markdown(
        ["Recall@50, seed 0", *(log.name for log in logs)],
        (
            [name or POLYREC, *(_cell([r for r in rows if r.get("variant") == name], "recall") for rows in firsts)]
            for name in (None, *QUERIES, NO_SIGNALS)
        ),
    )


app = make_app(__doc__)
Logs = Annotated[list[Path], Argument(help="Logs, or folders that hold train.csv and test.csv.")]
Limit = Annotated[int, Option(metavar="SECONDS", help="For each neural peer's training.")]
LIMIT = 300


@app.command()
@grouped
def main(
    logs: Logs,
    kept: Kept,
    only: Annotated[list[str] | None, Option(metavar="NAME", help="Fit only this. May be repeated.")] = None,
    seed: Annotated[list[int] | None, Option(help="Polyrec's. May be repeated.", show_default="0, 1, 2")] = None,
    limit: Limit = LIMIT,
) -> None:
    names = [POLYREC, *PEERS, POPULARITY]
    if unknown := set(only or ()) - set(names):
        raise BadParameter(f"{', '.join(unknown)} is none of: {', '.join(names)}.")
    results, opened = kept.results("recall"), [Log.open(path) for path in logs]
    for log in opened:
        for name in only or names:
            measure(results, log, name, limit, seed or list(SEEDS))
    show(results, opened, limit)


if __name__ == "__main__":
    run_app(app)
