"""How well items are found when they were hidden from training and came through the store.

    python -m benchmarks.live_items SPLIT [--items FILE]

A random tenth of the items is left out of a fit. They are added with `update_items`, and then each is given five of
its own training events, at random. Both states are compared with a model that was trained on every item. Recall@50
is over the whole catalogue.
"""

import csv
import random
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Annotated, NamedTuple

from typer import Argument, Option

from benchmarks.commands import WORK, fit_and_export
from benchmarks.files import write_csv
from benchmarks.tables import print_markdown
from retrieval import Recommender, Store
from retrieval.support.console import make_app, run_app

_K = 50
_HIDDEN_SHARE = 0.1
_EVENTS_PER_ITEM = 5

app = make_app(__doc__)


class Event(NamedTuple):
    """One row of a log, as text."""

    user: str
    item: str
    time: str


class Figures(NamedTuple):
    """The recall of the hidden items and of the others, and the share of the lists that hidden items take."""

    hidden_recall: float
    other_recall: float
    share_of_slots: float


@dataclass(frozen=True)
class Scorer:
    """Scores the lists of some `users`, with the items that each has `seen` and is `wanted` to find."""

    users: list[str]
    seen: dict[str, set[str]]
    wanted: dict[str, set[str]]
    hidden: set[str]

    def figures(self, recommender: Recommender) -> Figures:
        """Ask the `recommender` for every user's list. Each recall is over the users who want any such item."""
        hidden_recalls = []
        other_recalls = []
        shares = []
        for user in self.users:
            answer = recommender.recommend(user, k=_K, exclude=self.seen[user])
            listed = {recommendation.item for recommendation in answer.items}
            wanted_hidden = self.wanted[user] & self.hidden
            wanted_others = self.wanted[user] - self.hidden
            if wanted_hidden:
                hidden_recalls.append(len(listed & wanted_hidden) / len(wanted_hidden))
            if wanted_others:
                other_recalls.append(len(listed & wanted_others) / len(wanted_others))
            shares.append(len(listed & self.hidden) / _K)
        return Figures(mean(hidden_recalls), mean(other_recalls), mean(shares))


@app.command()
def main(
    split: Annotated[Path, Argument(help="A folder with train.csv and test.csv, each of user, item and time.")],
    items: Annotated[Path | None, Option(help="A CSV file of titles and attributes, with the id first.")] = None,
    work: Annotated[Path, Option(help="Keep the fitted models in this folder.")] = WORK / "live-items",
) -> None:
    """Measure recall@50 of a tenth of the items when they are trained on, only added, and added with five events."""
    draw = random.Random(0)
    train = _read_events(split / "train.csv")
    all_items = sorted({event.item for event in train})
    hidden = {item for item in all_items if draw.random() < _HIDDEN_SHARE}
    visible_events = [event for event in train if event.item not in hidden]

    wanted = _items_by_user(_read_events(split / "test.csv"))
    users = sorted(wanted.keys() & {event.user for event in visible_events})
    scorer = Scorer(users, seen=_items_by_user(train), wanted=wanted, hidden=hidden)

    folder = work / (split.name if items is None else f"{split.name}-items")
    whole_bundle = _fit_once(folder / "whole", train, items)
    partial_bundle = _fit_once(folder / "partial", visible_events, items)

    trained = scorer.figures(Recommender.load(whole_bundle, store="none"))
    figures = {"Trained on": trained}
    with tempfile.TemporaryDirectory() as scratch:
        location = Path(scratch, "store")
        store = Store(location)
        recommender = Recommender.load(partial_bundle, store=location)
        store.update_items(_descriptions(hidden, items))
        figures["Added"] = scorer.figures(recommender)
        store.record_many(_sample_events(draw, train, hidden))
        figures["Added, with five events"] = scorer.figures(recommender)

    rows = []
    for name, (hidden_recall, other_recall, slots) in figures.items():
        of_trained = hidden_recall / trained.hidden_recall
        rows.append([name, f"{hidden_recall:.3f}", f"{of_trained:.0%}", f"{other_recall:.3f}", f"{slots:.0%}"])
    header = ["Hidden items", "Their recall@50", "Share of trained", "The others' recall@50", "Their share of slots"]
    print_markdown(header, rows)


def _read_rows(path: Path) -> list[list[str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def _read_events(path: Path) -> list[Event]:
    _, *rows = _read_rows(path)
    return [Event(user, item, time) for user, item, time, *_ in rows]


def _items_by_user(events: list[Event]) -> dict[str, set[str]]:
    items = defaultdict(set)
    for event in events:
        items[event.user].add(event.item)
    return items


def _fit_once(folder: Path, events: list[Event], items: Path | None) -> Path:
    """Return the bundle in `folder`, first fitting it on the `events` if it is not there."""
    bundle = folder / "bundle"
    if not bundle.exists():
        folder.mkdir(parents=True, exist_ok=True)
        log = write_csv(folder / "log.csv", Event._fields, events)
        item_flags = [] if items is None else ["--items", items]
        fit_and_export(folder, log, *item_flags)
    return bundle


def _descriptions(hidden: set[str], items: Path | None) -> list[dict[str, str]]:
    """Return the `hidden` items as `update_items` takes them: their rows of the `items` file, or else their ids."""
    if items is None:
        return [{"item": item} for item in sorted(hidden)]
    header, *rows = _read_rows(items)
    fields = ["item", *header[1:]]
    return [dict(zip(fields, row, strict=True)) for row in rows if row[0] in hidden]


def _sample_events(draw: random.Random, events: list[Event], items: set[str]) -> list[Event]:
    """Draw five of the `events` for each of the `items`, or all of them where it has fewer."""
    events_by_item = defaultdict(list)
    for event in draw.sample(events, len(events)):
        events_by_item[event.item].append(event)
    sample = []
    for item in sorted(items):
        sample += events_by_item[item][:_EVENTS_PER_ITEM]
    return sample


if __name__ == "__main__":
    run_app(app)
