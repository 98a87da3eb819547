"""How often an interest's name is true of its items.

    python -m benchmarks.names BUNDLE [BUNDLE ...]

It asks for a list of 20 and a page of four rows of ten, for each of 300 users. Whether an item has the trait that
its interest is named for is read from the item's own title and attributes.
"""

import statistics
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument

from benchmarks.tables import print_markdown
from retrieval import NamePart, Recommendation, Recommender
from retrieval.recommender import open_engine
from retrieval.support.console import make_app, run_app

_USERS = 300
_LENGTH = 20

app = make_app(__doc__)


@app.command()
def main(bundles: Annotated[list[Path], Argument(help="The bundles to query.")]) -> None:
    """Count the items that are listed under a trait's name, and those of them that have the trait."""
    header = ["Bundle", "Items under a trait's name", "Of those, with the trait", "Rows of a page", "Named for a trait"]
    print_markdown(header, map(_measure, bundles))


def _measure(bundle: Path) -> list[str]:
    """Return one bundle's row of the table."""
    engine = open_engine(bundle)
    recommender = Recommender(engine)
    users = np.random.default_rng(0).permutation(engine.users())[:_USERS].tolist()
    attributes = list(engine.bundle.catalogue.attributes)
    item_count = 0
    name_is_true = []
    for user in users:
        answer = recommender.recommend(user, k=_LENGTH, show=attributes, include_seen=False)
        item_count += len(answer.items)
        for item in answer.items:
            traits = [part for part in answer.interests[item.interest].name_parts if part.attribute]
            if traits:
                name_is_true.append(all(_has_trait(item, part) for part in traits))
    rows = [row for user in users for row in recommender.rows(user).rows]
    figures = [
        len(name_is_true) / item_count,
        statistics.mean(name_is_true or [0]),
        len(rows) / len(users),
        statistics.mean(row.kind == "interest" for row in rows),
    ]
    return [str(bundle), *(f"{figure:.2f}" for figure in figures)]


def _has_trait(item: Recommendation, part: NamePart) -> bool:
    """Whether the item's own text holds one `part` of a name.

    A decade is looked for by its first three digits. A range of numbers is never found, so it counts as false.
    """
    text = item.attributes.get(part.attribute or "", item.title) or ""
    value = (part.value or "").casefold()
    is_decade = value[:4].isdigit() and value.endswith("0s")
    if is_decade:
        value = value[:3]
    return value in " ".join(text.casefold().split())


if __name__ == "__main__":
    run_app(app)
