"""A log's last events held out, and written again as the files that users bring."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from retrieval.model.catalogue import Catalogue, Histories
from training.data.dataset import Dataset
from training.data.source import Source
from training.data.splits import Split, latest_events, split_at
from training.recipe import TEXT_MODEL, Recipe

Impression = tuple[int, np.ndarray, np.ndarray, np.ndarray]
"""A user, their history, the clicked items and the others."""


def load(log: Path, items: Path | None) -> tuple[Dataset, Split]:
    """With its titles encoded, for the untrained baseline. An items file must have topics."""
    recipe, source = Recipe(model="mip" if items is None else "hierec", text_model=TEXT_MODEL), Source(log, items)
    data = recipe.with_features(recipe.load(source)[0], source)
    return data, split_at(data.histories, latest_events(data.histories))


def write_log(path: Path, catalogue: Catalogue, histories: Histories) -> Path:
    rows = zip(
        histories.users.take(histories.owners()), catalogue.ids.take(histories.items), histories.times, strict=True
    )
    return _write(path, ["user", "item", "time"], rows)


def write_items(path: Path, catalogue: Catalogue) -> Path:
    branches = catalogue.taxonomy.take() if catalogue.taxonomy else [(None, None)] * len(catalogue)
    rows = zip(catalogue.ids.take(), catalogue.titles.take(), *zip(*branches, strict=True), strict=True)
    return _write(path, ["item", "title", "topic", "subtopic"], rows)


def write_mind(folder: Path, catalogue: Catalogue, impressions: Iterable[Impression]) -> Path:
    folder.mkdir()
    ids = np.array(catalogue.ids.take(), object)
    with (folder / "news.tsv").open("w", encoding="utf-8") as file:
        for item, title, (topic, subtopic) in zip(ids, catalogue.titles.take(), catalogue.taxonomy.take(), strict=True):
            print(item, topic or "", subtopic or "", title or "", "", "", "[]", "[]", sep="\t", file=file)
    with (folder / "behaviors.tsv").open("w", encoding="utf-8") as file:
        for number, (user, history, clicked, others) in enumerate(impressions, 1):
            # The clicks come last, so that a tie never counts in their favour.
            shown = " ".join([*(ids[others] + "-0"), *(ids[clicked] + "-1")])
            print(number, f"U{user}", 1_500_000_000 + number, " ".join(ids[history]), shown, sep="\t", file=file)
    return folder


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path
