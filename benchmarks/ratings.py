"""What to do with low ratings: `python -m benchmarks.ratings ratings.csv`, for a file with MovieLens's columns."""

import tempfile
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Option

import polyrec
from benchmarks.results import Kept
from retrieval.support.console import grouped, make_app, print_table, run_app

WAYS = {
    "no flag": {},
    "--neutral": {"neutral": "rating < 4"},
    "--where": {"where": ["rating >= 4"]},
    "--dislike": {"dislike": "rating < 3"},
}
CUTS = 10
app = make_app()


def cut_back(rows: pd.DataFrame, times: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Take off each user's last fifth, ten films at most, so many times. Returns the rest and the last that went."""
    for _ in range(times):
        users = rows.groupby("userId")
        last = users.cumcount(ascending=False) < (users.rating.transform("size") // 5).clip(1, 10)
        rows, held = rows[~last], rows[last]
    return rows, held


def recalls(rows: pd.DataFrame, way: str, cut: int, steps: int) -> list[dict[str, list[float | None]]]:
    """Each user's, or None for one who liked no held-out film."""
    past, held = cut_back(rows, cut + 1)
    seen, found = past.groupby("userId").movieId.apply(list), dict.fromkeys(rows.userId.unique())
    with tempfile.TemporaryDirectory() as out, warnings.catch_warnings(action="ignore"):
        model = polyrec.fit(
            past, out=out, holdout="user", seed=cut, settings={"steps": steps}, store="none", **WAYS[way]
        )
        for user, wanted in held[held.rating >= 4].groupby("userId").movieId:
            listed = [int(own.item) for own in model.recommend(user, exclude=seen[user]).items]
            found[user] = round(wanted.isin(listed).mean(), 3)
    return [{"recalls": list(found.values())}]


@app.command()
@grouped
def main(
    ratings: Path,
    kept: Kept,
    way: Annotated[list[str] | None, Option(help="By default, all.")] = None,
    cut: Annotated[
        list[int] | None, Option(min=0, max=CUTS - 1, help="0 is the latest.", show_default="0 to 9")
    ] = None,
    steps: int = 800,
) -> None:
    """Recall@50 of the films rated 4 or more, at several cuts of each history. Every film rated before is excluded.

    One cut has too few such films to tell the ways apart. No two cuts share a held-out film or a seed.
    """
    rows = pd.read_csv(ratings).sample(frac=1, random_state=0).sort_values(["userId", "timestamp"], kind="stable")
    results, table = kept.results("ratings"), []
    for number, name in product(cut or range(CUTS), way or WAYS):
        results.once({"way": name, "cut": number, "steps": steps}, partial(recalls, rows, name, number, steps))

    def by_cut(name: str) -> pd.DataFrame:
        return pd.DataFrame({row["cut"]: row["recalls"] for row in results.rows(way=name, steps=steps)}, dtype=float)

    helds = (cut_back(rows, number + 1)[1] for number in range(CUTS))
    liked = pd.concat([own[own.rating >= 4].userId.value_counts() for own in helds], axis=1, ignore_index=True)
    liked = liked.reindex(rows.userId.unique()).reset_index(drop=True)
    for name in WAYS:
        own, gaps = by_cut(name), (by_cut(name) - by_cut("no flag")).dropna(axis=1, how="all")
        wins = f"{(gaps.mean() > 0).sum()} of {gaps.shape[1]}"
        each, gained, films = gaps.mean(axis=1), (gaps * liked).sum(axis=1), liked[gaps.columns].sum(axis=1)
        pooled = gained.sum() / films.sum()
        # One user's films rise and fall together, so both intervals are over users.
        errors = ((gained - pooled * films) ** 2).sum() ** 0.5 / films.sum(), each.sem()
        leads = (f"{lead:+.3f} ±{1.96 * error:.3f}" for lead, error in zip((pooled, each.mean()), errors, strict=True))
        table.append([name, f"{(own * liked).sum().sum() / films.sum():.3f}", *leads, wins])
    print_table(["", "Films found", "Against no flag", "For the mean user", "Cuts won"], table)


if __name__ == "__main__":
    run_app(app)
