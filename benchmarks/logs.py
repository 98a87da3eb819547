"""A log that is split by user: a past to fit on, and each user's held-out items."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument

from benchmarks.commands import WORK
from benchmarks.files import read_records, write_log
from benchmarks.results import digest
from retrieval.model.catalogue import Catalogue
from training.data.dataset import Dataset
from training.data.loading import load_dataset
from training.data.source import Source
from training.data.splits import Split, latest_events, split_at
from training.evaluation.metrics import coverage_of, hits_of, mean_of

LogPaths = Annotated[list[Path], Argument(metavar="LOG...", help="Logs, or folders that hold train.csv and test.csv.")]


@dataclass(frozen=True)
class Log:
    """One log on which every recommender is fitted and scored."""

    name: str
    train: Path
    """The file of the past's events."""
    catalogue: Catalogue
    split: Split
    items: Path | None
    """A table of titles and attributes, which only Polyrec reads."""

    @classmethod
    def open(cls, path: Path) -> "Log":
        """Open a folder that holds a split, or split a log.

        Args:
            path: Any log, or a folder with `train.csv` or `train.parquet`, `test.csv` and perhaps `items.csv`.
                `test.csv` has the columns `user` and `item`.
        """
        if (path / "test.csv").exists():
            name = path.resolve().name
            (train,) = path.glob("train.*")
            held_out = [(row["user"], row["item"]) for row in read_records(path / "test.csv")]
        else:
            name = path.name.partition(".")[0]
            train = WORK / name / "train.csv"
            held_out = _hold_out(path, train)
        data, _ = load_dataset(Source(train))
        items = path / "items.csv"
        return cls(name, train, data.catalogue, _split(data, held_out), items if items.exists() else None)

    @property
    def key(self) -> dict[str, str]:
        """The fields by which results on this log are looked up."""
        split = self.split
        return {"log": self.name, "digest": digest(split.past.items, split.past.times, split.users, *split.wanted)}

    def folder(self, recommender: str) -> Path:
        """Return the folder for a recommender's model of this log, making it if need be."""
        folder = WORK / f"{self.name}-{self.key['digest']}" / recommender
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def figures(self, lists: np.ndarray) -> dict[str, float]:
        """Score `lists` `[users, k]` against the held-out items. `margin` is half of recall's 95% interval."""
        hits = hits_of(lists, self.split.wanted)
        recall = mean_of(hits.recall)
        figures = {
            "recall": recall.value,
            "margin": recall.high - recall.value,
            "ndcg": hits.ndcg.mean(),
            "recall@10": hits_of(lists[:, :10], self.split.wanted).recall.mean(),
            "coverage": coverage_of(lists, len(self.catalogue)).value,
        }
        return {name: round(float(value), 4) for name, value in figures.items()}


def _hold_out(log: Path, train: Path) -> list[tuple[str, str]]:
    """Return each user's last items as pairs of ids, and write the rest of the `log` to `train`.

    Only a user's first event with each item counts.
    """
    data, _ = load_dataset(Source(log))
    first_events = data.histories.select(data.histories.firsts())
    split = split_at(first_events, latest_events(first_events))
    train.parent.mkdir(parents=True, exist_ok=True)
    write_log(train, data.catalogue, split.past)
    held_out = []
    for user, rows in zip(first_events.users.take(split.users), split.wanted, strict=True):
        held_out += [(user, item) for item in data.catalogue.ids.take(rows)]
    return held_out


def _split(past: Dataset, held_out: list[tuple[str, str]]) -> Split:
    """Group the `held_out` pairs by user, leaving out the users and items that the `past` lacks."""
    user_rows = past.histories.users.find([user for user, _ in held_out])
    item_rows = past.catalogue.ids.find([item for _, item in held_out])
    items_by_user = defaultdict(list)
    for user, item in zip(user_rows, item_rows, strict=True):
        if user >= 0 and item >= 0:
            items_by_user[user].append(item)
    users = np.array(sorted(items_by_user))
    return Split(past.histories, users, [np.unique(items_by_user[user]) for user in users])
