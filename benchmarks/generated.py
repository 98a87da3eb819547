"""Generated logs: one of news, and one of any size. They show that a mechanism works, and not how well."""

from pathlib import Path

import duckdb
import numpy as np

# Times here are in seconds.
_START = 1_700_000_000
_HOUR = 3600
_DAY = 86_400

_MOST_CLICKS_IN_VISIT = 8
_SECONDS_BETWEEN_CLICKS = 40
_SLICES_IN_DAY = 144

_EVENTS_PER_USER = 50
_ITEMS_PER_INTEREST = 500
_INTEREST_SHARES = (0.6, 0.3, 0.1)
"""How a user's events are shared among their three interests."""


def write_table(path: Path, **columns: np.ndarray) -> Path:
    """Write the `columns` as Parquet or CSV, according to the ending of `path`, and return it."""
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        db.register("generated", columns)
        db.execute("COPY generated TO ?", [str(path)])
    return path


def news_log(path: Path, clicks: int = 500_000, days: int = 10, topics: int = 12, seed: int = 0) -> Path:
    """Write the log of a news site, and return its `path`.

    Articles fade within hours. Six visits in ten are a reader's only one, and every reader has favourite topics.

    Args:
        path: A Parquet or CSV file.
        clicks: About how many events the log has.
        days: How long the log lasts.
        topics: How many topics there are. With one, all readers have the same taste.
        seed: The same seed gives the same log.
    """
    random = np.random.default_rng(seed)

    article_count = clicks // 80
    published = np.sort(random.uniform(-_DAY / 2, days * _DAY, article_count))
    appeals = random.lognormal(0, 1, article_count)
    half_lives = random.lognormal(np.log(2 * _HOUR), 0.5, article_count)
    article_topics = random.integers(topics, size=article_count)

    visit_count = clicks // 2
    is_by_regular = random.random(visit_count) < 0.4
    regulars = random.integers(visit_count // 20, size=visit_count)
    passers_by = visit_count + np.arange(visit_count)
    readers = np.where(is_by_regular, regulars, passers_by)
    tastes = random.dirichlet(np.full(topics, 0.5), 2 * visit_count).astype(np.float32)  # [readers, topics]
    visit_starts = np.sort(random.uniform(0, days * _DAY, visit_count))
    visit_lengths = random.geometric(0.5, visit_count).clip(max=_MOST_CLICKS_IN_VISIT)

    users = []
    items = []
    times = []
    # The visits in one slice of time all see the articles as they were at its start.
    for visits in np.array_split(np.arange(visit_count), days * _SLICES_IN_DAY):
        ages = visit_starts[visits[0]] - published
        live = np.flatnonzero((ages > 0) & (ages < 1.5 * _DAY))
        fading = np.exp2(-ages[live] / half_lives[live])
        warming = 1 - np.exp(-ages[live] / 600)
        liking = tastes[readers[visits]][:, article_topics[live]] + 0.01  # [visits, live articles]
        weights = appeals[live] * fading * warming * liking
        # Dividing by exponential noise and taking the largest is a weighted draw without replacement.
        ranked = np.argsort(-weights / random.exponential(size=weights.shape))
        visit, place = np.nonzero(np.arange(_MOST_CLICKS_IN_VISIT) < visit_lengths[visits, None])
        users.append(readers[visits][visit])
        items.append(live[ranked[visit, place]])
        times.append(visit_starts[visits][visit] + _SECONDS_BETWEEN_CLICKS * place)
    return write_table(
        path, user=np.concatenate(users), item=np.concatenate(items), time=_START + np.concatenate(times).astype(int)
    )


def large_log(path: Path, item_count: int, event_count: int) -> Path:
    """Write a year's log of any size, and return its `path`.

    The items fall into planted interests, of which each user has three. Popularity follows Zipf's law, among the
    interests and within each. Every item has an event, so the catalogue has exactly `item_count` items.
    """
    random = np.random.default_rng(0)
    user_count = event_count // _EVENTS_PER_USER
    interest_count = item_count // _ITEMS_PER_INTEREST
    user_interests = _zipf(random, interest_count, size=(user_count, len(_INTEREST_SHARES)), power=0.5)

    users = random.integers(user_count, size=event_count)
    interests = user_interests[users, random.choice(len(_INTEREST_SHARES), event_count, p=_INTEREST_SHARES)]
    items = interests * _ITEMS_PER_INTEREST + _zipf(random, _ITEMS_PER_INTEREST, size=event_count, power=1.0)

    # The first events are replaced by one for each item.
    items[:item_count] = np.arange(item_count)
    item_interests = np.arange(item_count) // _ITEMS_PER_INTEREST
    users[:item_count] = _draw_users_with(random, item_interests, user_interests, interest_count)

    times = _START + random.integers(365 * _DAY, size=event_count)
    return write_table(path, user=users, item=items, time=times)


def _zipf(random: np.random.Generator, count: int, size: int | tuple[int, int], power: float) -> np.ndarray:
    """Draw numbers below `count`, the n-th of them with a chance in proportion to 1 / n ** `power`."""
    chances = 1 / np.arange(1, count + 1) ** power
    return random.choice(count, size, p=chances / chances.sum())


def _draw_users_with(
    random: np.random.Generator, interests: np.ndarray, user_interests: np.ndarray, interest_count: int
) -> np.ndarray:
    """For each of the `interests`, draw a user who has it among their `user_interests` `[users, 3]`."""
    slots = user_interests.ravel()
    slots_by_interest = np.argsort(slots, kind="stable")
    starts = slots[slots_by_interest].searchsorted(np.arange(interest_count))
    sizes = np.bincount(slots, minlength=interest_count)
    # An interest that nobody has gets a user of the one beside it.
    places = starts[interests] + random.integers(sizes[interests].clip(min=1))
    return slots_by_interest[places.clip(max=len(slots) - 1)] // user_interests.shape[1]
