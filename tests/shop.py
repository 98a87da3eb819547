"""A shop with a known answer, over the planted items.

Each user buys from their heavy genre, and only looks at their light one. They buy one staple every week. They hide
one item. OLD_HIT sells in the first half of the log, and NEW_HIT in its last days, to half of the users of
every taste.
"""

import numpy as np

from tests.planted import ITEMS, PER_GENRE, START, genre_of, tastes_of, title_of, write_csv

DAY, DAYS = 86_400, 70
END = START + DAYS * DAY
OLD_HIT, NEW_HIT = "jazz-58", "jazz-59"
FLAGS = ["--event", "action", "--target", "buy", "--negative", "hide"]


def staple_of(user):
    return f"{tastes_of(user)[0]}-{int(user) % 50}"


def hidden_by(user):
    return f"{tastes_of(user)[0]}-{(int(user) + 1) % 50}"


def events(users=240):
    random = np.random.default_rng(0)
    for user in range(users):
        heavy, light = tastes_of(user)
        days = [(staple_of(user), day, "buy") for day in np.arange(random.uniform(0, 7), DAYS, 7)]
        numbers = (user + 2 + random.permutation(48)[:10]) % 50
        days += [(f"{heavy}-{number}", random.uniform(0, DAYS), "buy") for number in numbers]
        days += [(f"{light}-{number}", random.uniform(0, DAYS), "view") for number in random.permutation(58)[:12]]
        days += [(hidden_by(user), 3, "view"), (hidden_by(user), 4, "hide")]
        days += [(OLD_HIT, random.uniform(0, 30), "buy")] * (user % 3 > 0)
        days += [(NEW_HIT, random.uniform(DAYS - 12, DAYS), "buy")] * (user // 30 % 2)
        yield from ((str(user), item, int(START + day * DAY), action) for item, day, action in days)


def price_of(item):
    return int(item.partition("-")[2]) % PER_GENRE + 0.5


def write(folder):
    rows = [(i, title_of(i), genre_of(i), price_of(i), "yes" if price_of(i) % 2 > 1 else "no") for i in ITEMS]
    items = write_csv(folder / "products.csv", ["item", "title", "category", "price", "in stock"], rows)
    return write_csv(folder / "shop.csv", ["user", "item", "time", "action"], events()), items
