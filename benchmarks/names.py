"""How often an interest's name is true of its items: python -m benchmarks.names BUNDLE [BUNDLE ...]"""

import statistics
from pathlib import Path

import numpy as np

from benchmarks.tables import print_markdown
from retrieval import NamePart, Recommendation, Recommender
from retrieval.recommender import open_engine
from retrieval.support.console import make_app, run_app

_USERS = 300
_LENGTH = 20

app = make_app(__doc__)


@app.command()
def main(bundles: list[Path]) -> None:
    """For lists of 20 and pages of four rows of ten, of 300 users. Truth is read from the items' own texts."""
    header = ["Bundle", "Items under a trait's name", "Of those, with the trait", "Rows of a page", "Named for a trait"]
    print_markdown(header, map(_measured, bundles))


def _measured(bundle: Path) -> list[str]:
    engine = open_engine(bundle)
    recommender = Recommender(engine)
    users = np.random.default_rng(0).permutation(engine.users())[:_USERS].tolist()
    attributes = list(engine.bundle.catalogue.attributes)
    item_count = 0
    truths = []
    for user in users:
        answer = recommender.recommend(user, k=_LENGTH, show=attributes, include_seen=False)
        item_count += len(answer.items)
        for item in answer.items:
            traits = [part for part in answer.interests[item.interest].name_parts if part.attribute]
            if traits:
                truths.append(all(_has(item, part) for part in traits))
    rows = [row for user in users for row in recommender.rows(user).rows]
    named = statistics.mean(row.kind == "interest" for row in rows)
    figures = [len(truths) / item_count, statistics.mean(truths or [0]), len(rows) / len(users), named]
    return [str(bundle), *(f"{figure:.2f}" for figure in figures)]


def _has(item: Recommendation, part: NamePart) -> bool:
    """A decade is looked for by its first three digits. A range of numbers is never found, so it counts as false."""
    text = item.attributes.get(part.attribute or "", item.title) or ""
    value = (part.value or "").casefold()
    is_decade = value[:4].isdigit() and value.endswith("0s")
    return (value[:3] if is_decade else value) in " ".join(text.casefold().split())


if __name__ == "__main__":
    run_app(app)
