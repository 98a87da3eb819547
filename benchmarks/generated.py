"""Generated logs of news, of a shop and of any size. They show that a mechanism works, and not how well."""

from pathlib import Path

import duckdb
import numpy as np

START = 1_700_000_000
HOUR, DAY = 3600, 86_400


def write_table(path: Path, **columns: np.ndarray) -> Path:
    """As Parquet or CSV, by the name's ending."""
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false").register("given", columns)
        db.execute("COPY given TO ?", [str(path)])
    return path


def news_log(path: Path, clicks: int = 500_000, days: int = 10, topics: int = 12, seed: int = 0) -> Path:
    """Articles fade within hours. Six visits in ten are a reader's only one, and every reader has favourite topics."""
    random = np.random.default_rng(seed)
    count, visits = clicks // 80, clicks // 2
    born = np.sort(random.uniform(-DAY / 2, days * DAY, count))
    appeal, life = random.lognormal(0, 1, count), random.lognormal(np.log(2 * HOUR), 0.5, count)
    topic = random.integers(topics, size=count)
    regular = random.random(visits) < 0.4
    readers = np.where(regular, random.integers(visits // 20, size=visits), visits + np.arange(visits))
    tastes = random.dirichlet(np.full(topics, 0.5), 2 * visits).astype(np.float32)
    began, lengths = np.sort(random.uniform(0, days * DAY, visits)), random.geometric(0.5, visits).clip(max=8)
    parts = []
    for some in np.array_split(np.arange(visits), days * 144):
        ages = began[some[0]] - born
        live = np.flatnonzero((ages > 0) & (ages < 1.5 * DAY))
        heat = appeal[live] * np.exp2(-ages[live] / life[live]) * (1 - np.exp(-ages[live] / 600))
        # The largest of these are draws without replacement.
        keys = heat * (tastes[readers[some]][:, topic[live]] + 0.01) / random.exponential(size=(len(some), len(live)))
        visit, place = (np.arange(8) < lengths[some, None]).nonzero()
        parts.append((readers[some][visit], live[np.argsort(-keys)[visit, place]], began[some][visit] + 40 * place))
    user, item, time = map(np.concatenate, zip(*parts, strict=True))
    return write_table(path, user=user, item=item, time=START + time.astype(int))


def shop_log(path: Path, users: int = 5000, aisles: int = 40, per_aisle: int = 50, seed: int = 0) -> Path:
    """Shoppers browse three aisles. They buy, some days later, a few of the items viewed and as many others there."""
    random = np.random.default_rng(seed)
    chances = 1 / np.arange(2, per_aisle + 2) ** 0.7
    owners = np.repeat(np.arange(users), random.geometric(1 / 30, users))
    own_aisles = random.integers(aisles, size=(users, 3))

    def draw(shoppers: np.ndarray) -> np.ndarray:
        aisle = own_aisles[shoppers, random.choice(3, len(shoppers), p=[0.6, 0.3, 0.1])]
        return aisle * per_aisle + random.choice(per_aisle, len(shoppers), p=chances / chances.sum())

    viewed, times = draw(owners), random.uniform(0, 90 * DAY, len(owners))
    carted = np.flatnonzero(random.random(len(owners)) < 0.12)
    bought, unseen = carted[random.random(len(carted)) < 0.4], random.choice(owners, len(owners) // 20)
    parts = {
        "view": (owners, viewed, times),
        "cart": (owners[carted], viewed[carted], times[carted] + 60),
        "buy": (
            np.append(owners[bought], unseen),
            np.append(viewed[bought], draw(unseen)),
            np.append(
                times[bought] + random.exponential(3 * DAY, len(bought)), random.uniform(0, 90 * DAY, len(unseen))
            ),
        ),
    }
    user, item, time = map(np.concatenate, zip(*parts.values(), strict=True))
    event, kept = np.repeat(list(parts), [len(own[0]) for own in parts.values()]).astype(object), time < 90 * DAY
    return write_table(path, user=user[kept], item=item[kept], event=event[kept], time=START + time[kept].astype(int))


def large_log(path: Path, items: int, events: int, per_user: int = 50, per_interest: int = 500) -> Path:
    """Each user has three of the planted interests. Popularity follows Zipf's law, among them and within each.

    Every item has one event at least, so that the catalogue has exactly this size.
    """
    random, users, interests = np.random.default_rng(0), events // per_user, items // per_interest

    def zipf(count: int, size: int | tuple[int, int], power: float) -> np.ndarray:
        chances = 1 / np.arange(1, count + 1) ** power
        return random.choice(count, size, p=chances / chances.sum())

    own, user = zipf(interests, (users, 3), 0.5), random.integers(users, size=events)
    item = own[user, random.choice(3, events, p=[0.6, 0.3, 0.1])] * per_interest + zipf(per_interest, events, 1.0)
    order = np.argsort(own.ravel(), kind="stable")
    starts, sizes = own.ravel()[order].searchsorted(np.arange(interests)), np.bincount(own.ravel(), minlength=interests)
    item[:items], theirs = np.arange(items), np.arange(items) // per_interest
    user[:items] = order[(starts[theirs] + random.integers(sizes[theirs].clip(1))).clip(max=own.size - 1)] // 3
    return write_table(path, user=user, item=item, time=START + random.integers(365 * DAY, size=events))
