"""How `--repeats` and `--trending` compare with the simple rules that they replace.

    python -m benchmarks.shops_and_news shop LOG --where "Quantity > 0" --days 30
    python -m benchmarks.shops_and_news news

Each log is cut in time. A model is fitted on what came before, and is scored by recall@50 of what came after. Unlike
in `evaluate`, the rules are tuned on the very events that they are scored on, so no tuning of them does better.
"""

import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from benchmarks.generated import news_log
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

_HOUR = DAY // 24
_DAYS_SCORED = 30

app = make_app(__doc__)


@app.command()
@grouped
def shop(
    source: Source,
    days: Annotated[int, Option(help="Cut the log this many days before its end.")] = _DAYS_SCORED,
) -> None:
    """Fit a shop's log with `--repeats --trending`, and score it on the thirty days after the cut."""
    recipe = Recipe(repeats=True, trending=True)
    data, _ = recipe.load(source)
    cut = end_of(data.histories.times) - days * DAY
    histories = data.histories.select(data.histories.times <= cut + _DAYS_SCORED * DAY)
    split = split_at(histories, histories.times >= cut, recipe.aims)
    _compare_with_rules(f"{days} days before the end", split, _fit_and_list(data, split, recipe), recipe)


@app.command()
def news(
    clicks: Annotated[int, Option(help="About how many events the generated log has.")] = 560_000,
    seed: Annotated[int, Option(help="The seed of the generated log.")] = 0,
) -> None:
    """Fit a generated news log with `--trending`, and score it on the hour after the cut and on its last tenth."""
    recipe = Recipe(trending=True)
    with tempfile.TemporaryDirectory() as scratch:
        log = news_log(Path(scratch, "news.parquet"), clicks, seed=seed)
        data, _ = recipe.load(Source(log))
    histories = data.histories
    cut = last_stretch(histories.times)
    assert cut is not None
    last_tenth = split_at(histories, histories.times >= cut)
    lists = _fit_and_list(data, last_tenth, recipe)

    until_next_hour = histories.select(histories.times < cut + _HOUR)
    next_hour = split_at(until_next_hour, until_next_hour.times >= cut)
    lists_of_next_hour = lists[last_tenth.users.searchsorted(next_hour.users)]
    _compare_with_rules("The next hour", next_hour, lists_of_next_hour, recipe)
    _compare_with_rules("The last tenth", last_tenth, lists, recipe)


def _fit_and_list(data: Dataset, split: Split, recipe: Recipe) -> np.ndarray:
    """Fit on the `split`'s past, and return its users' lists `[users, k]` as rows of the whole catalogue."""
    past, catalogue_rows = only_items(data, split.past)
    start = time.monotonic()
    engine = recipe.fit(past).engine()
    print(f"{len(past.histories.items):,} events fitted in {time.monotonic() - start:.0f} s\n")
    lists = served_lists(engine, split.users, Query())
    return np.where(lists >= 0, catalogue_rows[lists], -1)


def _compare_with_rules(title: str, split: Split, model_lists: np.ndarray, recipe: Recipe) -> None:
    """Print the figures of the `model_lists` and of the tuned rules, in all and for each kind of item and user."""
    k = Query().k
    lists = {"Polyrec": model_lists}
    for name, rule in tuned_rules(split, k, recipe.aims).items():
        lists[name] = rule.lists(split, k, recipe.repeats)
    parts = parts_of(lists, split)
    rows = []
    for name, items in lists.items():
        hits = hits_of(items, split.wanted)
        figures = [hits.recall.mean(), hits.ndcg.mean()]
        figures += [part.recall[name].value for part in parts.values()]
        rows.append([name, *(f"{figure:.4f}" for figure in figures)])
    part_headings = [f"{name} ({part.users:,} users)" for name, part in parts.items()]
    print_markdown([title, "Recall@50", "nDCG@50", *part_headings], rows)


if __name__ == "__main__":
    run_app(app)
