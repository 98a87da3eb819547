"""How well HieRec ranks each user's held-out items against 100 sampled ones.

    python -m benchmarks.sampled_ranking LOG ITEMS

One model learns from the log, and another from 4,000 impressions alone, which are made up from it. Both are compared
with the baselines by AUC. The other items are sampled evenly, and then by popularity, so that being popular no longer
gives a held-out item away.
"""

import json
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from typer import Argument

from benchmarks.commands import fit_and_export, run_command
from benchmarks.files import write_csv, write_log
from benchmarks.tables import print_markdown
from retrieval.model.catalogue import Catalogue, Histories
from retrieval.support.console import make_app, run_app
from training.data.dataset import Dataset
from training.data.source import Source
from training.data.splits import Split, latest_events, split_at
from training.evaluation import baselines
from training.evaluation.metrics import auc, mean_of
from training.recipe import TEXT_MODEL, Recipe

_TRAINING_IMPRESSIONS = 4000
_TRAINING_NEGATIVES = 20
_TEST_NEGATIVES = 100

app = make_app(__doc__)


class Impression(NamedTuple):
    """What one user was shown. The user and the items are rows."""

    user: int
    history: np.ndarray
    clicked: np.ndarray
    negatives: np.ndarray

    def candidates(self) -> np.ndarray:
        """Return every item that was shown. The clicks come last, so that a tie never counts in their favour."""
        return np.append(self.negatives, self.clicked)


@dataclass(frozen=True)
class Sampler:
    """Makes up impressions, whose negatives are drawn by `weights` `[items]` from outside the user's `histories`."""

    histories: Histories
    weights: np.ndarray
    random: np.random.Generator

    def test_impressions(self, split: Split) -> list[Impression]:
        """Return one impression for each user of the `split`, in which the held-out items are clicked."""
        return [
            Impression(user, split.past[user][0], wanted, self._negatives(user, _TEST_NEGATIVES))
            for user, wanted in zip(split.users, split.wanted, strict=True)
        ]

    def training_impressions(self, past: Histories) -> list[Impression]:
        """Return impressions at random points of the `past`, in each of which the user's next item is clicked."""
        impressions = []
        for user in self.random.choice(np.flatnonzero(past.lengths() > 1), _TRAINING_IMPRESSIONS):
            items = past[user][0]
            cut = self.random.integers(1, len(items))
            negatives = self._negatives(user, _TRAINING_NEGATIVES)
            impressions.append(Impression(user, history=items[:cut], clicked=items[cut : cut + 1], negatives=negatives))
        return impressions

    def _negatives(self, user: int, count: int) -> np.ndarray:
        weights = self.weights.copy()
        weights[self.histories[user][0]] = 0
        return self.random.choice(len(weights), count, replace=False, p=weights / weights.sum())


@app.command()
def main(
    log: Annotated[Path, Argument(help="The log of events.")],
    items: Annotated[Path, Argument(help="A table of the items' titles and topics.")],
) -> None:
    """Compare HieRec with the baselines at ranking held-out items against sampled ones."""
    data = _load(Source(log, items))
    split = split_at(data.histories, latest_events(data.histories))
    catalogue = data.catalogue
    random = np.random.default_rng(0)
    samplers = {
        "Sampled evenly": Sampler(data.histories, np.ones(len(catalogue)), random),
        "Sampled by popularity": Sampler(data.histories, split.past.popularity(len(catalogue)).astype(float), random),
    }
    columns = []
    with tempfile.TemporaryDirectory() as scratch:
        log_file = write_log(Path(scratch, "log.csv"), catalogue, split.past)
        items_file = _write_items(Path(scratch, "items.csv"), catalogue)
        from_log = fit_and_export(Path(scratch, "log"), log_file, "--items", items_file, "--model", "hierec")
        for name, sampler in samplers.items():
            columns.append(_measure(data, split, sampler, from_log, folder=Path(scratch, name)))
    rows = []
    for name in columns[0]:
        rows.append([name, *(column[name] for column in columns)])
    print_markdown(["AUC", *samplers], rows)


def _load(source: Source) -> Dataset:
    """Read the data with its titles encoded, which the untrained baseline needs."""
    recipe = Recipe(model="hierec", text_model=TEXT_MODEL)
    data, _ = recipe.load(source)
    return recipe.with_features(data, source)


def _measure(data: Dataset, split: Split, sampler: Sampler, from_log: Path, folder: Path) -> dict[str, str]:
    """Return each recommender's AUC as a cell of the table, for one way to sample.

    `from_log` is the bundle that has learned from the log. The other one is fitted here, in `folder`.
    """
    tests = sampler.test_impressions(split)
    test_folder = _write_mind(folder / "test", data.catalogue, tests)
    training_folder = _write_mind(folder / "train", data.catalogue, sampler.training_impressions(split.past))
    from_impressions = fit_and_export(folder, training_folder, "--model", "hierec")

    scores = {
        "HieRec, from the log": _scores_by_rank(from_log, test_folder),
        f"HieRec, from {_TRAINING_IMPRESSIONS:,} impressions": _scores_by_rank(from_impressions, test_folder),
    }
    for name, scorer in baselines.scorers(split.past, data):
        scores[name] = [scorer(test.history, test.candidates()) for test in tests]
    return {name: _auc_cell(by_impression) for name, by_impression in scores.items()}


def _scores_by_rank(bundle: Path, behaviors: Path) -> list[np.ndarray]:
    """Run `retrieval-client rank`, and return each impression's ranks negated, so that higher is better."""
    out = behaviors.with_name("ranks")
    run_command("retrieval-client", "rank", "--bundle", bundle, "--behaviors", behaviors, "--out", out)
    scores = []
    for line in out.read_text().splitlines():
        _, ranks = line.split()
        scores.append(-np.array(json.loads(ranks)))
    return scores


def _auc_cell(by_impression: list[np.ndarray]) -> str:
    aucs = [auc(positives=scores[_TEST_NEGATIVES:], negatives=scores[:_TEST_NEGATIVES]) for scores in by_impression]
    estimate = mean_of(np.array(aucs))
    return f"{estimate.value:.3f} ±{estimate.value - estimate.low:.3f}"


def _item_rows(catalogue: Catalogue) -> list[list[str]]:
    """Return each item's id, title, topic and subtopic."""
    assert catalogue.taxonomy is not None
    columns = zip(catalogue.ids.take(), catalogue.titles.take(), catalogue.taxonomy.take(), strict=True)
    return [[item, title or "", topic or "", subtopic or ""] for item, title, (topic, subtopic) in columns]


def _write_items(path: Path, catalogue: Catalogue) -> Path:
    return write_csv(path, ["item", "title", "topic", "subtopic"], _item_rows(catalogue))


def _write_mind(folder: Path, catalogue: Catalogue, impressions: Iterable[Impression]) -> Path:
    """Write the `impressions` in the format of the MIND data set, and return the `folder`."""
    folder.mkdir(parents=True)
    with (folder / "news.tsv").open("w", encoding="utf-8") as file:
        for item, title, topic, subtopic in _item_rows(catalogue):
            # No item has an abstract, a URL or entities.
            print(item, topic, subtopic, title, "", "", "[]", "[]", sep="\t", file=file)
    with (folder / "behaviors.tsv").open("w", encoding="utf-8") as file:
        for number, impression in enumerate(impressions, 1):
            history = catalogue.ids.take(impression.history)
            shown = [f"{item}-0" for item in catalogue.ids.take(impression.negatives)]
            shown += [f"{item}-1" for item in catalogue.ids.take(impression.clicked)]
            time = 1_500_000_000 + number
            print(number, f"U{impression.user}", time, " ".join(history), " ".join(shown), sep="\t", file=file)
    return folder


if __name__ == "__main__":
    run_app(app)
