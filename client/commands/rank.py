"""Ordering each impression's candidates, in MIND's submission format.

MIND is a public data set of news. Its `behaviors.tsv` has the impressions, and its `news.tsv` the articles. An id that
the bundle does not know has the row -1.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from retrieval.building.new_items import extended
from retrieval.engine import Engine
from retrieval.errors import DataError
from retrieval.pipeline.history import History
from retrieval.query import Device
from retrieval.recommender import open_engine
from retrieval.support.files import writing
from retrieval.support.progress import Advance
from retrieval.tables.behaviors import Impressions, read_behaviors
from retrieval.tables.items import news_items
from retrieval.tables.mind import NEWS, File, beside, find_behaviors


@dataclass(frozen=True)
class Ranking:
    """The `impressions` to rank, and the `engine` that scores them. Its bundle has gained so many `new_items`."""

    engine: Engine
    impressions: Impressions
    new_items: int

    def notes(self) -> Iterator[str]:
        """A sentence for each kind of item that the bundle did not have."""
        if self.new_items:
            yield f"{self.new_items:,} items are new to the bundle, and were scored by their text."
        unknown_in_histories = np.sum(self.impressions.histories.values < 0)
        if unknown_in_histories:
            yield f"Skipped {unknown_in_histories:,} unknown ids in histories."
        unknown_candidates = np.sum(self.impressions.candidates.values < 0)
        if unknown_candidates:
            yield f"{unknown_candidates:,} candidates are unknown, and rank last. A model of text finds them in {NEWS}."

    def write(self, out: Path, advance: Advance) -> None:
        """Write a line to `out` for each impression: its id, and the rank of each candidate in the order given.

        `advance` is told how many impressions are done.
        """
        total = len(self.impressions)
        with writing(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            for number, scores in enumerate(self.engine.scores(self._cases())):
                best_first = np.argsort(-scores, kind="stable")
                ranks = best_first.argsort() + 1
                file.write(f"{self.impressions.ids[number]} [{','.join(map(str, ranks))}]\n")
                advance(number + 1, total)

    def _cases(self) -> Iterator[tuple[History, np.ndarray]]:
        """Each impression's history, and the rows of its candidates."""
        for number in range(len(self.impressions)):
            yield History.of(self.impressions.history(number)), self.impressions.candidates[number]


def open_ranking(folder: Path, behaviors: Path, *, device: Device, encoding: str, advance: Advance) -> Ranking:
    """Read some impressions, and open a bundle with whatever is new in the news file beside them.

    Args:
        folder: The folder of the bundle, which is not changed.
        behaviors: MIND's behaviors.tsv, or its folder or zip file.
        device: Where the networks run.
        encoding: The character encoding of MIND's files.
        advance: It is told how many of the new items have been added.
    """
    file = _behaviors_file(behaviors)
    engine = open_engine(folder, device)
    original = engine.bundle
    news_file = beside(file, NEWS)
    # `intake` is how a bundle takes in new items. One that needs a `given` vector for each cannot use the news file.
    reads_text = original.intake is not None and original.intake.features != "given"
    if news_file is not None and reads_text:
        articles = news_items(news_file, encoding, original.spec.hierarchical).catalogue
        new_articles = articles.subset(original.catalogue.unknown_in(articles))
        engine = replace(engine, bundle=extended(original, folder, new_articles, advance=advance))
    catalogue = engine.bundle.catalogue
    impressions = read_behaviors(file, catalogue.ids, encoding)
    if (impressions.candidates.values < 0).all():
        raise DataError(
            f"No candidate in {file} is known to {folder}. New ones need a model of text, and {NEWS} beside the file."
        )
    return Ranking(engine, impressions, new_items=len(catalogue) - len(original.catalogue))


def _behaviors_file(path: Path) -> File:
    if path.is_file() and path.suffix.lower() != ".zip":
        return path
    file = find_behaviors(path)
    if file is None:
        raise DataError(f"There is no behaviors.tsv at {path}. Check the path.")
    return file
