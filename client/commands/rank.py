"""Ordering each impression's candidates, in MIND's submission format."""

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
from retrieval.tables.mind import NEWS, beside, find_behaviors


@dataclass(frozen=True)
class Ranking:
    engine: Engine
    impressions: Impressions
    new_items: int

    def notes(self) -> Iterator[str]:
        if self.new_items:
            yield f"{self.new_items:,} items are new to the bundle, and were scored by their text."
        if skipped := np.sum(self.impressions.histories.values < 0):
            yield f"Skipped {skipped:,} unknown ids in histories."
        if unknown := np.sum(self.impressions.candidates.values < 0):
            yield f"{unknown:,} candidates are unknown, and rank last. A model of text finds them in {NEWS}."

    def write(self, out: Path, advance: Advance) -> None:
        """A line for each impression: its id, and the rank of each candidate in the order given."""
        impressions = self.impressions
        cases = ((History.of(impressions.history(n)), impressions.candidates[n]) for n in range(len(impressions)))
        with writing(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            for done, (name, scores) in enumerate(zip(impressions.ids, self.engine.scores(cases), strict=True), 1):
                ranks = np.argsort(-scores, kind="stable").argsort() + 1
                file.write(f"{name} [{','.join(map(str, ranks))}]\n")
                advance(done, len(impressions))


def open_ranking(bundle: Path, behaviors: Path, device: Device, encoding: str, advance: Advance) -> Ranking:
    """The impressions, and the bundle with whatever is new in the news file beside them."""
    file = behaviors if behaviors.is_file() and behaviors.suffix.lower() != ".zip" else find_behaviors(behaviors)
    if file is None:
        raise DataError(f"There is no behaviors.tsv at {behaviors}. Check the path.")
    engine = open_engine(bundle, device)
    known, news = engine.bundle, beside(file, NEWS)
    if news is not None and known.intake is not None and known.intake.features != "given":
        listed = news_items(news, encoding, known.spec.hierarchical).catalogue
        new = listed.subset(known.catalogue.unknown_in(listed))
        engine = replace(engine, bundle=extended(known, bundle, new, advance=advance))
    catalogue = engine.bundle.catalogue
    impressions = read_behaviors(file, catalogue.ids, encoding)
    if (impressions.candidates.values < 0).all():
        raise DataError(
            f"No candidate in {file} is known to {bundle}. New ones need a model of text, and {NEWS} beside the file."
        )
    return Ranking(engine, impressions, len(catalogue) - len(known.catalogue))
