"""Repeats, trends and event types, against the rules that they replace: python -m benchmarks.shops_and_news --help

Unlike in `evaluate`, the rules are tuned on the very events that they are scored on, so no tuning does better.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from benchmarks.generated import HOUR, news_log, shop_log
from benchmarks.tables import print_markdown
from retrieval.kernels import DAY
from retrieval.model.clock import end_of
from retrieval.query import Query
from retrieval.support.console import grouped, make_app, run_app
from training.data.dataset import Dataset
from training.data.loading import only_items
from training.data.source import Source
from training.data.splits import Split, last_stretch, split_at
from training.evaluation.metrics import hits_of, served_lists
from training.evaluation.protocols import parts_of
from training.evaluation.rules import tuned_rules
from training.recipe import Recipe

app = make_app(__doc__)
Changes = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE")]


def model_lists(data: Dataset, split: Split, recipe: Recipe) -> np.ndarray:
    known, rows = only_items(data, split.past)
    start = time.monotonic()
    engine = recipe.fit(known).engine()
    print(f"{len(known.histories.items):,} events fitted in {time.monotonic() - start:.0f} s\n")
    return np.append(rows, -1)[served_lists(engine, split.users, Query())]


def compare(title: str, split: Split, lists: dict[str, np.ndarray], recipe: Recipe) -> None:
    rules = tuned_rules(split, Query().k, recipe.aims)
    lists = lists | {name: rule.lists(split, Query().k, recipe.repeats) for name, rule in rules.items()}
    parts, hits = parts_of(lists, split), {name: hits_of(own, split.wanted) for name, own in lists.items()}
    figures = {
        name: [own.recall.mean(), own.ndcg.mean(), *(part.recall[name].value for part in parts.values())]
        for name, own in hits.items()
    }
    print_markdown(
        [title, "Recall@50", "nDCG@50", *(f"{name} ({part.users:,} users)" for name, part in parts.items())],
        ([name, *(f"{value:.4f}" for value in values)] for name, values in figures.items()),
    )


@app.command()
@grouped
def shop(
    source: Source,
    days: Annotated[list[int] | None, Option(help="Cut this long before the end.", show_default="30, 90")] = None,
    changes: Changes = None,
) -> None:
    """`fit --repeats --trending` on a log, scored on the thirty days after each cut."""
    recipe = Recipe(repeats=True, trending=True, assignments=changes)
    data = recipe.load(source)[0]
    for before in days or (30, 90):
        cut = end_of(data.histories.times) - before * DAY
        histories = data.histories.select(data.histories.times <= cut + 30 * DAY)
        split = split_at(histories, histories.times >= cut, recipe.aims)
        compare(f"{before} days before the end", split, {"Polyrec": model_lists(data, split, recipe)}, recipe)


@app.command()
def news(clicks: int = 560_000, seed: int = 0, changes: Changes = None) -> None:
    """`fit --trending` on a generated log, scored on the hour after the cut, and on the whole last tenth."""
    recipe = Recipe(trending=True, assignments=changes)
    with tempfile.TemporaryDirectory() as folder:
        data = recipe.load(Source(news_log(Path(folder, "news.parquet"), clicks, seed=seed)))[0]
    histories, cut = data.histories, last_stretch(data.histories.times)
    whole = split_at(histories, histories.times >= cut)
    lists = model_lists(data, whole, recipe)
    soon = histories.select(histories.times < cut + 1000 * HOUR)
    hour = split_at(soon, soon.times >= cut)
    compare("The next hour", hour, {"Polyrec": lists[whole.users.searchsorted(hour.users)]}, recipe)
    compare("The last tenth", whole, {"Polyrec": lists}, recipe)


@app.command()
def views(changes: Changes = None) -> None:
    """Purchases found on a generated shop log, by a model of all events and by one of purchases alone."""
    recipe = Recipe(assignments=changes)
    with tempfile.TemporaryDirectory() as folder:
        data = recipe.load(Source(shop_log(Path(folder, "shop.parquet")), event="event", target=["buy"]))[0]
    histories = data.histories
    split = split_at(histories, histories.times >= last_stretch(histories.times))
    bought = split.past.select(split.past.is_target())
    alone = replace(split, past=replace(bought, event_types=None))
    lists = {"all events": model_lists(data, split, recipe), "purchases alone": model_lists(data, alone, recipe)}
    compare("Purchases", split, lists, recipe)


if __name__ == "__main__":
    run_app(app)
