"""Logs with a known answer: each user draws from two genres, three parts to one."""

import csv
import json

import numpy as np

GENRES = {
    "football": "goal striker league penalty goalkeeper referee",
    "baking": "bread oven flour cake pastry dough",
    "astronomy": "planet telescope galaxy orbit comet nebula",
    "banking": "loan interest mortgage savings credit deposit",
    "gardening": "roses compost seedlings pruning lawn tulips",
    "jazz": "saxophone trumpet swing bebop quartet piano",
}
PER_GENRE = 60
ITEMS = [f"{genre}-{number}" for genre in GENRES for number in range(PER_GENRE)]
HEAVY_SHARE = 0.75
START = 1_700_000_000
SMALL_HIEREC = [
    f"--set={change}" for change in ("dim=32", "word_dim=16", "heads=2", "attention=8", "learning_rate=0.01")
]


def genre_of(item):
    return item.partition("-")[0]


def tastes_of(user):
    """The heavy genre and the light one."""
    names, number = list(GENRES), int(user)
    return names[number % 6], names[(number + 1 + number // 6 % 5) % 6]


def title_of(item):
    genre, _, number = item.partition("-")
    words = np.random.default_rng(int(number)).choice(GENRES[genre].split(), 3, replace=False)
    return " ".join(words).capitalize()


def events(users=300, length=28):
    random = np.random.default_rng(0)
    for user in range(users):
        genres = random.choice(tastes_of(user), length, p=[HEAVY_SHARE, 1 - HEAVY_SHARE])
        numbers = random.permutation(PER_GENRE)[:length]
        times = START + np.sort(random.integers(60 * 86_400, size=length))
        for genre, number, time in zip(genres, numbers, times, strict=True):
            yield str(user), f"{genre}-{number}", int(time)


def vectors(items=ITEMS):
    genres = [list(GENRES).index(genre_of(item)) for item in items]
    noise = np.random.default_rng(len(items)).normal(0, 0.15, (len(items), 12))
    return (np.eye(12)[genres] + noise).astype(np.float32)


def write_csv(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_log(path, rows=None):
    return write_csv(path, ["user", "item", "time"], events() if rows is None else rows)


def write_items(path, items=ITEMS):
    rows = [(item, title_of(item), genre_of(item), title_of(item).split()[0]) for item in items]
    return write_csv(path, ["item", "title", "category", "subcategory"], rows)


def write_vectors(path, items=ITEMS):
    np.savez(path, ids=np.array(items), vectors=vectors(items))
    return path


def news_line(item):
    entities = json.dumps([{"Label": "?", "WikidataId": f"Q{list(GENRES).index(genre_of(item))}"}])
    return "\t".join([item, genre_of(item), title_of(item).split()[0], title_of(item), "", "", entities, "[]"])


def write_mind(folder, items=ITEMS, shown=None, users=150):
    """Each user has a history of their own genres, and clicks one such item among five of others."""
    random, lines = np.random.default_rng(len(items)), []
    for user in range(users):
        own = [[item for item in pool if genre_of(item) in tastes_of(user)] for pool in (items, shown or items)]
        others = [item for item in shown or items if genre_of(item) not in tastes_of(user)]
        history = " ".join(random.choice(own[0], 8, replace=False))
        for hour in (1, 2):
            candidates = [f"{random.choice(own[1])}-1", *(f"{i}-0" for i in random.choice(others, 5, replace=False))]
            time = f"11/{hour + 11}/2019 {hour}:{user % 60:02}:46 PM"
            lines.append(f"{len(lines) + 1}\tU{user}\t{time}\t{history}\t{' '.join(random.permutation(candidates))}")
    folder.mkdir()
    (folder / "behaviors.tsv").write_text("\n".join(lines) + "\n")
    (folder / "news.tsv").write_text(
        "".join(news_line(item) + "\n" for item in dict.fromkeys([*items, *(shown or [])]))
    )
    return folder
