"""How well a query finds the rest of a basket.

    python -m benchmarks.baskets LOG FOLDER

Each user's last basket is held out, and a model is fitted on the rest. A query is given one item of the basket, or
half of it, and is scored by its recall@20 of the others. Only items that are new to the user count.

Every second user is scored, because the gains of `about` were chosen on the other half.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from typer import Argument, Option

from benchmarks.commands import fit_and_export
from benchmarks.files import write_log
from benchmarks.tables import print_markdown
from retrieval import Recommendation, Recommender
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Histories
from retrieval.model.formats import load_bundle
from retrieval.support.console import make_app, run_app
from training.data.dataset import Dataset
from training.data.loading import load_dataset
from training.data.source import Source

_K = 20
_FEWEST_ITEMS = 4

Method: TypeAlias = Callable[[str, list[str]], list[Recommendation]]
"""Makes a list for a user, from the items that are in their basket so far."""

app = make_app(__doc__)


class Basket(NamedTuple):
    """The ids of a user, and of the items in their last basket in a random order."""

    user: str
    items: list[str]


@app.command()
def main(
    log: Annotated[Path, Argument(help="A log in which the events of a basket share one time.")],
    folder: Annotated[Path, Argument(help="Where the model is kept. One that is already there is used.")],
    steps: Annotated[int, Option(help="Train for at most this many steps.")] = 800,
) -> None:
    """Compare `about`, `similar` and the plain list at finding the rest of each user's last basket."""
    data, _ = load_dataset(Source(log))
    is_held_out = _in_last_basket(data.histories)
    bundle = folder / "bundle"
    if not bundle.exists():
        folder.mkdir(parents=True, exist_ok=True)
        past = write_log(folder / "past.csv", data.catalogue, data.histories.select(~is_held_out))
        fit_and_export(folder, past, f"--set=steps={steps}")
    baskets = _baskets(data, is_held_out)[1::2]

    recommender = Recommender.load(bundle, store="none")
    methods: dict[str, Method] = {
        "`about`": lambda user, items: recommender.recommend(user, k=_K, about=items).items,
        "`similar`": partial(_similar_to_any, recommender, load_bundle(bundle)),
        "The plain list": lambda user, items: recommender.recommend(user, k=_K, exclude=items).items,
    }
    rows = []
    for name, method in methods.items():
        from_one = mean(_recall(method, basket, shown=1) for basket in baskets)
        from_half = mean(_recall(method, basket, shown=len(basket.items) // 2) for basket in baskets)
        rows.append([name, f"{from_one:.3f}", f"{from_half:.3f}"])
    print_markdown([f"Recall@{_K}, {len(baskets):,} baskets", "Given one item", "Given half"], rows)


def _in_last_basket(histories: Histories) -> np.ndarray:
    """`[events]`: whether each event is in its user's last basket. A user's only basket does not count."""
    owners = histories.owners()
    first_times = histories.times[histories.offsets[:-1]]
    last_times = histories.times[histories.offsets[1:] - 1]
    has_earlier_basket = last_times > first_times
    return (histories.times == last_times[owners]) & has_earlier_basket[owners]


def _baskets(data: Dataset, is_held_out: np.ndarray) -> list[Basket]:
    """Return the held-out baskets, with only the items that are new to their user and that the model knows."""
    histories = data.histories
    new_events = histories.select(histories.firsts() & is_held_out)
    is_known = np.bincount(histories.items[~is_held_out], minlength=len(data.catalogue)) > 0
    random = np.random.default_rng(0)
    baskets = []
    for user_row, user in enumerate(histories.users.take()):
        rows = new_events[user_row][0]
        rows = random.permutation(rows[is_known[rows]])
        if len(rows) >= _FEWEST_ITEMS:
            baskets.append(Basket(user, data.catalogue.ids.take(rows)))
    return baskets


def _similar_to_any(recommender: Recommender, bundle: Bundle, user: str, items: list[str]) -> list[Recommendation]:
    """Merge the lists of `similar` for each of the `items` by score, without what the `user` has had."""
    history = bundle.histories[bundle.histories.users.row(user)][0]
    excluded = items + bundle.catalogue.ids.take(history)
    candidates = []
    for item in items:
        candidates += recommender.similar(item, k=_K, exclude=excluded)
    best_by_item: dict[str, Recommendation] = {}
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        best_by_item.setdefault(candidate.item, candidate)
    return list(best_by_item.values())[:_K]


def _recall(method: Method, basket: Basket, shown: int) -> float:
    """Give `method` the first `shown` items of the `basket`, and return the share of the others that it finds."""
    listed = {recommendation.item for recommendation in method(basket.user, basket.items[:shown])}
    wanted = set(basket.items[shown:])
    return len(listed & wanted) / len(wanted)


if __name__ == "__main__":
    run_app(app)
