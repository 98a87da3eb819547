"""The recall of Polyrec and of its peers, over the whole catalogue of logs that are split by user.

    python -m benchmarks.recall LOG [LOG ...]

Every model is fitted on a log's past with one thread, and is scored on each user's held-out items. The classic peers
are tuned on validation events first. Polyrec is fitted with three seeds, and the first is also scored with each of
its parts changed.

Two of these commands can run side by side, with different logs or different values of `--only`.
"""

from dataclasses import replace
from functools import partial
from statistics import mean
from typing import Annotated

import numpy as np
from typer import BadParameter, Option

from benchmarks.commands import ONE_THREAD, run_command
from benchmarks.logs import Log, LogPaths
from benchmarks.peers.roster import PEERS, TRAINING_SECONDS, fit_peer, tune
from benchmarks.results import ResultFlags, Results, Row
from benchmarks.tables import print_markdown
from retrieval.model.plan import NETWORK_ALONE
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.support.console import grouped, make_app, run_app
from training.evaluation.baselines import popular_lists
from training.evaluation.metrics import served_lists

POLYREC = "Polyrec"
_POPULARITY = "popularity"
_RECOMMENDERS = (POLYREC, *PEERS, _POPULARITY)
_SEEDS = (0, 1, 2)
_QUERY_VARIANTS = {
    "one interest": Query(interests=1),
    "equal weights": Query(weights="equal"),
    "decayed weights": Query(weights="decay"),
    "order `score`": Query(order="score"),
}
_NETWORK_VARIANT = "the network alone"
_COLUMNS = {
    "Recall@50": ("recall", ".3f"),
    "Recall@10": ("recall@10", ".3f"),
    "nDCG@50": ("ndcg", ".3f"),
    "Coverage": ("coverage", ".2f"),
    "Seconds to fit": ("seconds", ".0f"),
    "Epochs": ("epochs", ".0f"),
}
"""For each heading, the field of the results that it shows, and its format."""

app = make_app(__doc__)


@app.command()
@grouped
def main(
    paths: LogPaths,
    result_flags: ResultFlags,
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Fit only this recommender. May be repeated.")
    ] = None,
    seed: Annotated[
        list[int] | None, Option(help="Fit Polyrec with this seed. May be repeated.", show_default="0, 1, 2")
    ] = None,
    limit: Annotated[int, Option(metavar="SECONDS", help="Stop a neural peer's training here.")] = TRAINING_SECONDS,
) -> None:
    """Fit Polyrec and its peers on each log, and compare their recall."""
    unknown = set(only or ()) - set(_RECOMMENDERS)
    if unknown:
        raise BadParameter(f"{', '.join(unknown)} is none of: {', '.join(_RECOMMENDERS)}.")
    results = result_flags.open("recall")
    logs = [Log.open(path) for path in paths]
    for log in logs:
        for name in only or _RECOMMENDERS:
            _measure(results, log, name, limit, seeds=seed or list(_SEEDS))
    for log in logs:
        _print_recommenders(results, log, limit)
    _print_variants(results, logs)


def _measure(results: Results, log: Log, name: str, limit: int, seeds: list[int]) -> None:
    """Add one recommender's rows to the `results`, unless they are there."""
    key = log.key | {"recommender": name}
    if name in PEERS:
        results.once(key | {"limit": limit}, partial(_peer_rows, log, name, limit))
    elif name == _POPULARITY:
        results.once(key, partial(_popularity_rows, log))
    else:
        for seed in seeds:
            results.once(key | {"seed": seed}, partial(_polyrec_rows, log, seed, refit=results.again))


def _peer_rows(log: Log, name: str, limit: int) -> list[Row]:
    peer = PEERS[name]
    settings = tune(peer, log.split, limit)
    reply = fit_peer(peer, settings, log.split, limit, model=log.folder(name) / "model.pickle")
    epochs = None if reply["epochs"] is None else round(reply["epochs"], 1)
    fitting = {"seconds": round(reply["seconds"], 1), "epochs": epochs, "settings": settings}
    return [log.figures(np.array(reply["lists"])) | fitting]


def _popularity_rows(log: Log) -> list[Row]:
    lists = popular_lists(log.split.past, len(log.catalogue), log.split.users, Query().k)
    return [log.figures(lists)]


def _polyrec_rows(log: Log, seed: int, refit: bool) -> list[Row]:
    """Run the commands as a user would, and score the bundle as it is served. Seed 0 also gets the variants' rows."""
    folder = log.folder(f"{POLYREC}, seed {seed}")
    run = folder / "run"
    bundle = folder / "bundle"
    seconds_file = folder / "seconds"
    if refit or not seconds_file.exists():
        flags = ["--holdout", "user", "--seed", seed, "--out", run]
        if log.items is not None:
            flags += ["--items", log.items]
        cost = run_command("retrieval-train", "fit", log.train, *flags, environment=ONE_THREAD)
        seconds_file.write_text(f"{cost.cpu_seconds:.1f}")
    run_command("retrieval-export", "--run", run, "--out", bundle, environment=ONE_THREAD)

    engine = open_engine(bundle, "cpu")
    users = log.split.users
    rows: list[Row] = [log.figures(served_lists(engine, users, Query())) | {"seconds": float(seconds_file.read_text())}]
    if seed == 0:
        lists = {variant: served_lists(engine, users, query) for variant, query in _QUERY_VARIANTS.items()}
        network_alone = replace(engine, bundle=engine.bundle.with_gains(NETWORK_ALONE))
        lists[_NETWORK_VARIANT] = served_lists(network_alone, users, Query())
        rows += [log.figures(items) | {"variant": variant} for variant, items in lists.items()]
    return rows


def _print_recommenders(results: Results, log: Log, limit: int) -> None:
    """Print a row for each recommender that has been measured on the `log`. Polyrec's is the mean of its seeds."""
    table = []
    for name in _RECOMMENDERS:
        rows = results.rows(**log.key, recommender=name)
        rows = [row for row in rows if "variant" not in row and row.get("limit", limit) == limit]
        if rows:
            cells = [_mean_cell(rows, field, number_format) for field, number_format in _COLUMNS.values()]
            table.append([name, *cells])
    print_markdown([log.name, *_COLUMNS], table)


def _print_variants(results: Results, logs: list[Log]) -> None:
    """Print the recall of Polyrec's seed 0 and of its variants, with a column for each log."""
    table = []
    for variant in (None, *_QUERY_VARIANTS, _NETWORK_VARIANT):
        cells = [variant or POLYREC]
        for log in logs:
            rows = results.rows(**log.key, recommender=POLYREC, seed=0)
            rows = [row for row in rows if row.get("variant") == variant]
            cells.append(_mean_cell(rows, "recall", ".3f"))
        table.append(cells)
    print_markdown(["Recall@50, seed 0", *(log.name for log in logs)], table)


def _mean_cell(rows: list[Row], field: str, number_format: str) -> str:
    """Format the mean of a `field` over the `rows` that have it. If none has, the cell is empty."""
    values = [row[field] for row in rows if row.get(field) is not None]
    return format(mean(values), number_format) if values else ""


if __name__ == "__main__":
    run_app(app)
