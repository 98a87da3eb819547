"""Items that are hidden from training and come through the store: python -m benchmarks.live_items --help"""

import csv
import random
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

from benchmarks.commands import WORK, fit_and_export
from benchmarks.tables import print_markdown
from retrieval import Recommender, Store
from retrieval.support.console import make_app, run_app

K, EVENTS = 50, 5
app = make_app(__doc__)


def rows_of(path: Path) -> list[list[str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def by_user(events: list[list[str]]) -> dict[str, set[str]]:
    items = defaultdict(set)
    for user, item, *_ in events:
        items[user].add(item)
    return items


def fitted(folder: Path, rows: list[list[str]], items: Path | None) -> Path:
    if not (folder / "bundle").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "log.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        fit_and_export(folder, folder / "log.csv", *["--items", items] * (items is not None))
    return folder / "bundle"


@app.command()
def main(split: Path, items: Path | None = None, work: Path = WORK / "live-items") -> None:
    """SPLIT is a folder with train.csv and test.csv, whose columns are user, item and time. ITEMS starts with the id.

    A random tenth of the items is left out of a fit, added with `update_items`, and then given five of its own
    training events each, at random. Recall@50 is in the whole catalogue. Models are kept in WORK.
    """
    (header, *train), draw = rows_of(split / "train.csv"), random.Random(0)
    had, wanted = by_user(train), by_user(rows_of(split / "test.csv")[1:])
    hidden = {item for item in sorted({event[1] for event in train}) if draw.random() < 0.1}
    kept, work = [event for event in train if event[1] not in hidden], work / f"{split.name}{'-items' * bool(items)}"
    users = sorted(wanted.keys() & by_user(kept).keys())
    whole, partial = fitted(work / "whole", [header, *train], items), fitted(work / "partial", [header, *kept], items)

    def figures(recommender: Recommender) -> list[float]:
        lists = {
            user: {own.item for own in recommender.recommend(user, k=K, exclude=had[user]).items} for user in users
        }
        new, old = (
            mean(len(lists[user] & own) / len(own) for user in users if (own := pick(wanted[user], hidden)))
            for pick in (set.intersection, set.difference)
        )
        return [new, old, mean(len(own & hidden) / K for own in lists.values())]

    names, *described = rows_of(items) if items else [["item"], *([item] for item in hidden)]
    events = defaultdict(list)
    for event in draw.sample(train, len(train)):
        events[event[1]].append(tuple(event[:3]))
    found = {"Trained on": figures(Recommender.load(whole, store="none"))}
    with tempfile.TemporaryDirectory() as folder:
        store, live = Store(Path(folder, "store")), Recommender.load(partial, store=Path(folder, "store"))
        store.update_items(dict(zip(["item", *names[1:]], row, strict=True)) for row in described if row[0] in hidden)
        found["Added"] = figures(live)
        store.record_many(event for item in sorted(hidden) for event in events[item][:EVENTS])
        found["Added, with five events"] = figures(live)
    print_markdown(
        ["Hidden items", "Their recall@50", "Share of trained", "The others' recall@50", "Their share of slots"],
        (
            [name, f"{new:.3f}", f"{new / found['Trained on'][0]:.0%}", f"{old:.3f}", f"{slots:.0%}"]
            for name, (new, old, slots) in found.items()
        ),
    )


if __name__ == "__main__":
    run_app(app)
