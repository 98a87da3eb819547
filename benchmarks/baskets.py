"""Finding the rest of a basket: python -m benchmarks.baskets LOG FOLDER

Each user's last basket is held out, and a model is fitted on the rest, once, into the folder. A query is told of one
item of the basket, or of half of it, and finds items that are new to the user.
The gains of `about` were chosen on the other half of the users.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import typer

from benchmarks.commands import fit_and_export
from benchmarks.held_out import write_log
from benchmarks.tables import print_markdown
from retrieval import Recommendation, Recommender
from retrieval.model.bundle import Bundle
from retrieval.model.formats import load_bundle
from training.data.loading import load_dataset
from training.data.source import Source

K = 20
Case = tuple[str, list[str]]


def held_baskets(log: Path, folder: Path, steps: int) -> list[Case]:
    data = load_dataset(Source(log))[0]
    histories, owners = data.histories, data.histories.owners()
    newest, oldest = histories.times[histories.offsets[1:] - 1], histories.times[histories.offsets[:-1]]
    last = (histories.times == newest[owners]) & (newest > oldest)[owners]
    if not (folder / "bundle").exists():
        folder.mkdir(parents=True, exist_ok=True)
        fit_and_export(
            folder, write_log(folder / "past.csv", data.catalogue, histories.select(~last)), f"--set=steps={steps}"
        )
    held, known = (
        histories.select(histories.firsts() & last),
        np.bincount(histories.items[~last], minlength=len(data.catalogue)) > 0,
    )
    random, cases = np.random.default_rng(0), []
    for number, user in enumerate(histories.users.take()):
        if len(items := random.permutation(held[number][0][known[held[number][0]]])) >= 4:
            cases.append((user, data.catalogue.ids.take(items)))
    return cases


def ways(recommender: Recommender, bundle: Bundle) -> dict[str, Callable[[str, list[str]], list[Recommendation]]]:
    ids, histories = bundle.catalogue.ids, bundle.histories

    def similar(user: str, given: list[str]) -> list[Recommendation]:
        had = ids.take(histories[histories.users.row(user)][0])
        found = [own for item in given for own in recommender.similar(item, k=K, exclude=[*given, *had])]
        return list({own.item: own for own in sorted(found, key=lambda own: -own.score)}.values())[:K]

    return {
        "`about`": lambda user, given: recommender.recommend(user, k=K, about=given).items,
        "`similar`": similar,
        "The plain list": lambda user, given: recommender.recommend(user, k=K, exclude=given).items,
    }


def recalls(way: Callable[[str, list[str]], list[Recommendation]], cases: list[Case]) -> Iterator[float]:
    for size in (lambda items: 1, lambda items: len(items) // 2):
        found = [
            len({own.item for own in way(user, items[: size(items)])} & set(items[size(items) :]))
            / len(items[size(items) :])
            for user, items in cases
        ]
        yield float(np.mean(found))


def main(log: Path, folder: Path, steps: int = 800) -> None:
    cases = held_baskets(log, folder, steps)[1::2]
    rows = ways(Recommender.load(folder / "bundle", store="none"), load_bundle(folder / "bundle")).items()
    header = [f"Recall@{K}, {len(cases):,} baskets", "Given one item", "Given half"]
    print_markdown(header, ([name, *(f"{own:.3f}" for own in recalls(way, cases))] for name, way in rows))


if __name__ == "__main__":
    typer.run(main)
