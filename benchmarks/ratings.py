"""What to do with low ratings: `python -m benchmarks.ratings ratings.csv`, for a file with MovieLens's columns."""

import tempfile
import warnings
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from typer import Option

import polyrec
from benchmarks.results import Kept
from retrieval.console import grouped, make_app, print_table, run_app

WAYS = {
    "no flag": {},
    "--neutral": {"neutral": "rating < 4"},
    "--where": {"where": ["rating >= 4"]},
    "--dislike": {"dislike": "rating < 3"},
}
app = make_app()


@app.command()
@grouped
def main(
    ratings: Path,
    kept: Kept,
    way: Annotated[list[str] | None, Option(help="By default, all.")] = None,
    seed: Annotated[list[int] | None, Option(show_default="0 to 5")] = None,
    steps: int = 800,
) -> None:
    """Recall@50 of the films rated 4 or more among each user's last fifth. Every film rated before is excluded."""
    rows = pd.read_csv(ratings).sample(frac=1, random_state=0).sort_values(["userId", "timestamp"], kind="stable")
    users = rows.groupby("userId")
    held = users.cumcount(ascending=False) < (users.rating.transform("size") // 5).clip(1, 10)
    past, wanted = rows[~held], rows[held & (rows.rating >= 4)].groupby("userId").movieId
    seen, results = past.groupby("userId").movieId.apply(list), kept.results("ratings")

    def recalls(name: str, number: int) -> list[dict[str, list[float]]]:
        with tempfile.TemporaryDirectory() as out, warnings.catch_warnings(action="ignore"):
            model = polyrec.fit(past, out=out, seed=number, settings={"steps": steps}, store="none", **WAYS[name])
            lists = ([int(own.item) for own in model.recommend(user, exclude=seen[user]).items] for user, _ in wanted)
            return [
                {"recalls": [round(own.isin(items).mean(), 3) for (_, own), items in zip(wanted, lists, strict=True)]}
            ]

    for number in seed or range(6):
        for name in way or WAYS:
            results.once({"way": name, "seed": number, "steps": steps}, lambda: recalls(name, number))  # noqa: B023
    table = []
    for name in WAYS:
        if found := [row["recalls"] for row in results.rows(way=name, steps=steps)]:
            own = np.mean(found, axis=0)
            gaps = own - np.mean([row["recalls"] for row in results.rows(way="no flag", steps=steps)] or [own], axis=0)
            margin = 1.96 * gaps.std(ddof=1) / np.sqrt(len(gaps))
            seeds = ", ".join(f"{np.mean(each):.3f}" for each in found)
            table.append([name, seeds, f"{own.mean():.3f}", f"{gaps.mean():+.3f} ±{margin:.3f}"])
    print_table(["", "Each seed", "Recall@50", "Against no flag"], table)


if __name__ == "__main__":
    run_app(app)
