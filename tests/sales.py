"""A tiny shop whose log has quantities and ratings, for the tests of what an event means and of upkeep."""

import shutil

import numpy as np

import polyrec
from tests.planted import START, write_csv

DAY, DAYS = 86_400, 60
END = START + DAYS * DAY
ITEMS = [f"{category}-{number}" for category in ("jazz", "baking") for number in range(30)]
COLUMNS = ["user", "item", "time", "quantity", "stars"]
FLAGS = {"quantity": "quantity", "dislike": "stars < 2", "repeats": True, "trending": True}


def rows():
    """`bulk` has bought five of jazz-1 and given one back."""
    random = np.random.default_rng(0)
    yield from [
        ("bulk", "jazz-1", START, 5, 5),
        ("bulk", "jazz-1", START + DAY, -1, 5),
        ("bulk", "jazz-2", START, 1, 5),
    ]
    for user in range(80):
        for day in np.sort(random.uniform(0, DAYS, 25)):
            yield f"u{user}", ITEMS[user % 2 * 30 + round(random.normal(day / 2, 4)) % 30], int(START + day * DAY), 1, 5


def write_items(folder, prices=None):
    items = [(item, item.title(), item.partition("-")[0], (prices or {}).get(item, 10)) for item in ITEMS]
    return write_csv(folder / "items.csv", ["item", "title", "category", "price"], items)


def fit(folder, out="artifacts", **more):
    settings = {"steps": 5, "dim": 8, "window": 8, "batch": 16}
    flags = FLAGS | {"items": folder / "items.csv", "features": "category", "settings": settings} | more
    return polyrec.fit(folder / "events.csv", out=folder / out, **flags)


def write(folder):
    write_csv(folder / "events.csv", COLUMNS, rows())
    write_items(folder)
    fit(folder)
    shutil.rmtree(folder / "artifacts/triton")


def history(recommender, user=None, events=(), **options):
    """The items that an answer rests on."""
    return {item for own in recommender.recommend(user, events, **options).interests for item in own.history}


def offered(recommender, user=None, events=(), **options):
    return {own.item for own in recommender.recommend(user, events, k=1000, **options).items}
