"""Guests and audiences, on a shop's log: python -m benchmarks.shop_jobs --help

The model is `fit --repeats --trending` on all but the last thirty days, and is scored on those.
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
    bundle: Annotated[Path | None, Option(help="That model, if it has been fitted already.")] = None,
) -> None:
    """Give --users a table of each customer's country."""
    recipe = Recipe(repeats=True, trending=True)
    data = recipe.load(source)[0]
    is_later = data.histories.times >= end_of(data.histories.times) - _DAYS * DAY
    past, _ = only_items(data, data.histories.select(~is_later))
    recommender = Recommender(recipe.fit(past).engine() if bundle is None else open_engine(bundle))
    _guests(recommender, data, is_later, recipe)
    _audiences(recommender, data, is_later)


def _guests(recommender: Recommender, data: Dataset, is_later: np.ndarray, recipe: Recipe) -> None:
    """The users who first come in those days. With their ids, the users file gives their attributes."""
    split = split_at(data.histories, is_later, recipe.aims)
    guests = split.only(np.flatnonzero(split.past.lengths()[split.users] == 0))

    def lists_for(users: list[str] | list[None]) -> np.ndarray:
        answers = (recommender.recommend(user) for user in users)
        return np.array([data.catalogue.ids.find([item.item for item in answer.items]) for answer in answers])

    rule = tuned_rules(guests, Query().k, recipe.aims)["trending"]
    lists = {
        "Polyrec, with their attributes": lists_for(data.histories.users.take(guests.users)),
        "Polyrec, without": lists_for([None] * len(guests.users)),
        "Trending, tuned on these very users": rule.lists(guests, Query().k, recipe.repeats),
    }
    print_markdown(
        [f"{len(guests.users):,} guests", "Recall@50"],
        ([name, f"{hits_of(own, guests.wanted).recall.mean():.4f}"] for name, own in lists.items()),
    )


def _audiences(recommender: Recommender, data: Dataset, is_later: np.ndarray) -> None:
    """The buyers among each item's audience, as a mean over several draws of items."""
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
            "Bought it most often, then the most active lately": _by_rule(past, row),
        }
        for name, users in audiences.items():
            buyers_found[name].append(int(np.isin(users, buyers).sum()))
    print_markdown(
        ["Audience", f"Buyers among {_AUDIENCE} users"],
        ([name, f"{mean(counts):.2f}"] for name, counts in buyers_found.items()),
    )


def _by_rule(past: Histories, row: int) -> np.ndarray:
    owners = past.owners()
    purchases = np.bincount(owners[past.items == row], minlength=len(past))
    lately = np.bincount(owners[past.times >= past.times.max() - _DAYS * DAY], minlength=len(past))
    return np.lexsort((-lately, -purchases))[:_AUDIENCE]


if __name__ == "__main__":
    run_app(app)
