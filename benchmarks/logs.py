"""A benchmark's log: a past to fit on, and each user's held-out items."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.commands import WORK
from benchmarks.held_out import write_log
from benchmarks.results import digest
from retrieval.model.catalogue import Catalogue
from training.data.dataset import Dataset
from training.data.loading import load_dataset
from training.data.source import Source
from training.data.splits import Split, latest_events, split_at
from training.evaluation.metrics import coverage_of, hits_of, mean_of


@dataclass(frozen=True)
class Log:
    name: str
    train: Path
    catalogue: Catalogue
    split: Split
    items: Path | None = None

    @classmethod
    def open(cls, path: Path) -> "Log":
        """A folder with `train.csv` or `train.parquet` and `test.csv`, or any log, which is split here.

        `test.csv` has the columns `user` and `item`. A folder's `items.csv` is given to Polyrec.
        """
        if (path / "test.csv").exists():
            name = path.resolve().name
            (train,) = path.glob("train.*")
            with (path / "test.csv").open(newline="", encoding="utf-8") as file:
                held = [(row["user"], row["item"]) for row in csv.DictReader(file)]
        else:
            name = path.name.partition(".")[0]
            train, held = _split(load_dataset(Source(path))[0], WORK / name)
        data, wanted = load_dataset(Source(train))[0], defaultdict(list)
        users, items = zip(*held, strict=True)
        for user, item in zip(data.histories.users.find(users), data.catalogue.ids.find(items), strict=True):
            if user >= 0 and item >= 0:
                wanted[user].append(item)
        asked = np.array(sorted(wanted))
        split, file = Split(data.histories, asked, [np.unique(wanted[u]) for u in asked]), path / "items.csv"
        return cls(name, train, data.catalogue, split, file if file.exists() else None)

    @property
    def key(self) -> dict[str, str]:
        """What results are kept under."""
        arrays = self.split.past.items, self.split.past.times, self.split.users, *self.split.wanted
        return {"log": self.name, "digest": digest(*arrays)}

    def folder(self, name: str) -> Path:
        """Where a fitted model of this log is kept."""
        folder = WORK / f"{self.name}-{self.key['digest']}" / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def figures(self, lists: np.ndarray) -> dict[str, float]:
        """`margin` is half of recall's 95% interval over users."""
        hits = hits_of(lists, self.split.wanted)
        recall, coverage = mean_of(hits.recall), coverage_of(lists, len(self.catalogue)).value
        figures = {"recall": recall.value, "margin": recall.high - recall.value, "ndcg": hits.ndcg.mean()}
        figures["recall@10"] = hits_of(lists[:, :10], self.split.wanted).recall.mean()
        return {name: round(float(value), 4) for name, value in (figures | {"coverage": coverage}).items()}


def _split(data: Dataset, folder: Path) -> tuple[Path, list[tuple[str, str]]]:
    firsts = data.histories.select(data.histories.firsts())
    split = split_at(firsts, latest_events(firsts))
    users = firsts.users.take(split.users)
    held = [
        (user, item) for user, own in zip(users, split.wanted, strict=True) for item in data.catalogue.ids.take(own)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    return write_log(folder / "train.csv", data.catalogue, split.past), held
