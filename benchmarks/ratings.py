"""What to do with low ratings: nothing, mark them as neutral, or leave them out.

    python -m benchmarks.ratings ratings.csv

The file has MovieLens's columns. One split has too few well-rated films to tell the ways apart, so each history is cut
back ten times, by a fifth or by ten films at most. A model is fitted at each cut, and is scored by its recall@50 of
the held-out films that were rated 4 or more. Every film that was rated before is excluded from the lists. No two cuts
share a held-out film or a seed.
"""

import tempfile
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from typer import Argument, Option

import polyrec
from benchmarks.results import ResultFlags, Results, Row
from benchmarks.tables import print_markdown
from retrieval.support.console import grouped, make_app, run_app

_BASELINE = "no flag"
_WAYS: dict[str, dict[str, Any]] = {
    _BASELINE: {},
    "--neutral": {"neutral": "rating < 4"},
    "--where": {"where": ["rating >= 4"]},
}
"""The keywords of `polyrec.fit` for each way to treat low ratings."""
_CUTS = 10
_LIKED = 4
_Z95 = 1.96

app = make_app(__doc__)


@app.command()
@grouped
def main(
    path: Annotated[Path, Argument(metavar="RATINGS", help="A CSV file of userId, movieId, rating and timestamp.")],
    result_flags: ResultFlags,
    way: Annotated[list[str] | None, Option(help=f"Fit only one of: {', '.join(_WAYS)}. May be repeated.")] = None,
    cut: Annotated[
        list[int] | None, Option(min=0, max=_CUTS - 1, help="Fit only this cut, of which 0 is the latest.")
    ] = None,
    steps: Annotated[int, Option(help="Train each model for at most this many steps.")] = 800,
) -> None:
    """Compare the ways to treat low ratings, by recall@50 of the films rated 4 or more."""
    shuffled = pd.read_csv(path).sample(frac=1, random_state=0)  # Ratings that share a time get a random order.
    ratings = shuffled.sort_values(["userId", "timestamp"], kind="stable")
    results = result_flags.open("ratings")
    for number, name in product(cut or range(_CUTS), way or _WAYS):
        key = {"way": name, "cut": number, "steps": steps}
        results.once(key, partial(_fit_and_score, ratings, way=name, cut=number, steps=steps))

    liked_counts = _liked_counts(ratings)
    baseline = _recalls(results, _BASELINE, steps)
    rows = [[name, *_compare(_recalls(results, name, steps), baseline, liked_counts)] for name in _WAYS]
    print_markdown(["", "Films found", "Against no flag", "For the mean user", "Cuts won"], rows)


def _split_at_cut(ratings: pd.DataFrame, cut: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the ratings before a `cut`, and the liked ones among those that it holds out."""
    past = ratings
    for _ in range(cut + 1):
        by_user = past.groupby("userId")
        held_out_count = (by_user.rating.transform("size") // 5).clip(1, 10)
        is_held_out = by_user.cumcount(ascending=False) < held_out_count
        held_out = past[is_held_out]
        past = past[~is_held_out]
    return past, held_out[held_out.rating >= _LIKED]


def _fit_and_score(ratings: pd.DataFrame, way: str, cut: int, steps: int) -> list[Row]:
    """Return one row, with each user's recall. That is None for a user who liked no held-out film."""
    past, liked = _split_at_cut(ratings, cut)
    seen = past.groupby("userId").movieId.apply(list)
    recalls = dict.fromkeys(ratings.userId.unique())
    with tempfile.TemporaryDirectory() as out, warnings.catch_warnings(action="ignore"):
        model = polyrec.fit(
            past, out=out, holdout="user", seed=cut, settings={"steps": steps}, store="none", **_WAYS[way]
        )
        for user, wanted in liked.groupby("userId").movieId:
            answer = model.recommend(user, exclude=seen[user])
            listed = [int(recommendation.item) for recommendation in answer.items]
            recalls[user] = round(wanted.isin(listed).mean(), 3)
    return [{"recalls": list(recalls.values())}]


def _recalls(results: Results, way: str, steps: int) -> pd.DataFrame:
    """`[users, cuts]`: the recalls of one `way`, at the cuts that have been fitted."""
    return pd.DataFrame({row["cut"]: row["recalls"] for row in results.rows(way=way, steps=steps)}, dtype=float)


def _liked_counts(ratings: pd.DataFrame) -> pd.DataFrame:
    """`[users, cuts]`: how many liked films are held out, with the users in the order of `_recalls`."""
    counts = {}
    for cut in range(_CUTS):
        _, liked = _split_at_cut(ratings, cut)
        counts[cut] = liked.userId.value_counts()
    return pd.DataFrame(counts).reindex(ratings.userId.unique()).reset_index(drop=True)


def _compare(recalls: pd.DataFrame, baseline: pd.DataFrame, liked_counts: pd.DataFrame) -> list[str]:
    """Return one way's cells of the table. Each argument is `[users, cuts]`.

    One user's films rise and fall together, so both intervals are over users.
    """
    leads = (recalls - baseline).dropna(axis=1, how="all")
    films = liked_counts[leads.columns].sum(axis=1)
    share_found = (recalls * liked_counts).sum().sum() / films.sum()

    films_gained = (leads * liked_counts).sum(axis=1)
    pooled_lead = films_gained.sum() / films.sum()
    residuals = films_gained - pooled_lead * films
    pooled_error = (residuals**2).sum() ** 0.5 / films.sum()

    user_leads = leads.mean(axis=1)
    cuts_won = (leads.mean() > 0).sum()
    return [
        f"{share_found:.3f}",
        f"{pooled_lead:+.3f} ±{_Z95 * pooled_error:.3f}",
        f"{user_leads.mean():+.3f} ±{_Z95 * user_leads.sem():.3f}",
        f"{cuts_won} of {len(leads.columns)}",
    ]


if __name__ == "__main__":
    run_app(app)
