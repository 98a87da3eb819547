"""How well a shop's first-time customers are served, and how many buyers an item's audience holds.

    python -m benchmarks.guests_and_audiences LOG --users USERS

USERS is a table of each customer's country. A model is fitted with `--repeats --trending` on all but the log's last
thirty days, and is scored on those. Guests are scored by recall@50, with their country and without it. For audiences,
there are five draws of 100 items from the 1,000 best-selling ones, and 100 users are asked for each item.
"""

from collections import defaultdict
from pathlib import Path
from statistics import mean
from typing import Annotated

import numpy as np
from typer import Option

from benchmarks.tables import print_markdown
from retrieval import Recommender
from retrieval.kernels import DAY
from retrieval.model.catalogue import Histories
from retrieval.model.clock import end_of
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.support.console import grouped, make_app, run_app
from training.data.dataset import Dataset
from training.data.loading import only_items
from training.data.source import Source
from training.data.splits import split_at
from training.evaluation.metrics import hits_of
from training.evaluation.rules import tuned_rules
from training.recipe import Recipe

_DAYS = 30
_BEST_SELLERS = 1000
_ITEMS = 100
_AUDIENCE = 100
_DRAWS = 5

app = make_app(__doc__)


@app.command()
@grouped
def main(
    source: Source,
    bundle: Annotated[Path | None, Option(help="Use this bundle of the earlier days, and fit none.")] = None,
) -> None:
    """Compare lists for guests and audiences for items with simple rules, on a shop's last thirty days."""
    recipe = Recipe(repeats=True, trending=True)
    data, _ = recipe.load(source)
    is_later = data.histories.times >= end_of(data.histories.times) - _DAYS * DAY
    if bundle is None:
        past, _ = only_items(data, data.histories.select(~is_later))
        engine = recipe.fit(past).engine()
    else:
        engine = open_engine(bundle)
    recommender = Recommender(engine)
    _score_guests(recommender, data, is_later, recipe)
    _score_audiences(recommender, data, is_later)


def _score_guests(recommender: Recommender, data: Dataset, is_later: np.ndarray, recipe: Recipe) -> None:
    """Print the recall for users who first come in the later days. Given an id, the model knows their country."""
    split = split_at(data.histories, is_later, recipe.aims)
    guests = split.only(np.flatnonzero(split.past.lengths()[split.users] == 0))

    def lists_for(users: list[str] | list[None]) -> np.ndarray:
        lists = []
        for user in users:
            items = [recommendation.item for recommendation in recommender.recommend(user).items]
            lists.append(data.catalogue.ids.find(items))
        return np.array(lists)

    rule = tuned_rules(guests, Query().k, recipe.aims)["trending"]
    lists = {
        "Polyrec, with their attributes": lists_for(data.histories.users.take(guests.users)),
        "Polyrec, without": lists_for([None] * len(guests.users)),
        "Trending, tuned on these very users": rule.lists(guests, Query().k, recipe.repeats),
    }
    table = [[name, f"{hits_of(items, guests.wanted).recall.mean():.4f}"] for name, items in lists.items()]
    print_markdown([f"{len(guests.users):,} guests", "Recall@50"], table)


def _score_audiences(recommender: Recommender, data: Dataset, is_later: np.ndarray) -> None:
    """Print how many of an item's audience bought it in the later days, as a mean over the drawn items."""
    past = data.histories.select(~is_later)
    later = data.histories.select(is_later)
    best_sellers = np.argsort(-np.bincount(past.items), kind="stable")[:_BEST_SELLERS]
    random = np.random.default_rng(0)
    rows = np.concatenate([random.choice(best_sellers, _ITEMS, replace=False) for _ in range(_DRAWS)])

    buyers_found = defaultdict(list)
    for row, item in zip(rows, data.catalogue.ids.take(rows), strict=True):
        buyers = later.owners()[later.items == row]
        members = recommender.audience([item], k=_AUDIENCE).users
        audiences = {
            "Polyrec": past.users.find([member.user for member in members]),
            "Bought it most often, then the most active lately": _audience_by_rule(past, row),
        }
        for name, users in audiences.items():
            buyers_found[name].append(int(np.isin(users, buyers).sum()))
    print_markdown(
        ["Audience", f"Buyers among {_AUDIENCE} users"],
        ([name, f"{mean(counts):.2f}"] for name, counts in buyers_found.items()),
    )


def _audience_by_rule(past: Histories, row: int) -> np.ndarray:
    """Return the users who bought the item at `row` most often, and after them the most active lately."""
    owners = past.owners()
    purchases = np.bincount(owners[past.items == row], minlength=len(past))
    recent_events = np.bincount(owners[past.times >= past.times.max() - _DAYS * DAY], minlength=len(past))
    return np.lexsort((-recent_events, -purchases))[:_AUDIENCE]


if __name__ == "__main__":
    run_app(app)
