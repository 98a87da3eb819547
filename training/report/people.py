"""A sample of users: what each did, how their interests rose and fell, and what they are recommended."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from retrieval.answer import Answer
from retrieval.engine import Engine
from retrieval.errors import DataError
from retrieval.kernels import directions, window_events
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Histories
from retrieval.model.catalogue.event_types import RETURN
from retrieval.model.spec import Spec
from retrieval.pipeline.cluster import USER
from retrieval.pipeline.history import History
from retrieval.pipeline.weigh import InterestBatch
from retrieval.query import Query

_USERS = 100
_EVENTS = 150
_MOMENTS = 24
_TOPICS = 8


class Strand(Struct):
    """What has one colour: an interest of MIP's, or a topic of HieRec's. `weights` has one for each moment."""

    name: str
    interests: list[int]
    """Positions in the answer's."""
    weights: list[float] = []


class Event(Struct, array_like=True):
    item: int
    time: int | None
    strand: int
    in_window: bool
    type: str
    """It is empty in a log without types."""


class Aside(Struct):
    """An event that is no part of the history: a return, a dislike, or what one of those took back."""

    item: int
    time: int | None
    type: str


class Person(Struct):
    """Items are catalogue rows."""

    user: str
    length: int
    had: list[int]
    """Every item of the history, for the search."""
    events: list[Event]
    """The newest, oldest first."""
    asides: list[Aside]
    """Those since the first of the `events`, oldest first."""
    moments: list[int]
    """The events after which the model was asked. The last is the newest."""
    strands: list[Strand]
    answer: Answer


class Sample(Struct):
    people: list[Person]
    items: dict[int, tuple[str, str | None]]
    """The id and title of each row that any of them had."""


def sample_people(engine: Engine, wanted: Sequence[str] = ()) -> Sample:
    """The `wanted` users, and then others at random, among those with three events or more where there are such."""
    histories = engine.bundle.histories
    catalogue = engine.bundle.catalogue
    lengths = histories.accepted().lengths()
    wanted_rows = histories.users.find(list(wanted))
    for user, row in zip(wanted, wanted_rows, strict=True):
        if row < 0 or not lengths[row]:
            raise DataError(f"--user {user!r:.60} has no history in this run.")
    eligible = np.flatnonzero(lengths >= min(3, lengths.max()))
    sampled_rows = np.sort(np.random.default_rng(0).permutation(eligible)[:_USERS])
    users = dict.fromkeys(histories.users.take(np.append(wanted_rows, sampled_rows)))
    people = [_person(engine, user) for user in users]

    had_rows = [row for person in people for row in person.had]
    aside_rows = [aside.item for person in people for aside in person.asides]
    rows = np.unique(had_rows + aside_rows)
    names = zip(catalogue.ids.take(rows), catalogue.titles.take(rows), strict=True)
    return Sample(people, dict(zip(rows.tolist(), names, strict=True)))


def _person(engine: Engine, user: str) -> Person:
    bundle = engine.bundle
    query = Query(user=user)
    _, (history,) = engine.look_up([query])
    answer = engine.answer(query)
    items = history.items
    first = max(len(items) - _EVENTS, 0)
    moments = _moments(history.times[first:], bundle.histories.timed)
    ends = first + moments + 1
    pasts = (History(query, items[:end], history.times[:end], history.types[:end]) for end in ends)
    interests = next(engine.batches(pasts)).interests

    read = _read(bundle.spec, len(items))
    if bundle.spec.hierarchical:
        strands, labels = _topics(bundle, items, answer)
    else:
        strands = [Strand(own.name, [place]) for place, own in enumerate(answer.interests) if own.kind == "interest"]
        members = interests.clusters.membership[interests.span(len(moments) - 1), -len(read) :]
        labels = _labels(bundle, items, read, members)
    windows = [labels[_read(bundle.spec, end)] for end in ends]
    for strand, weights in zip(strands, _weights(interests, windows, len(strands)).T, strict=True):
        strand.weights = weights.round(4).tolist()

    type_names = bundle.histories.meanings.names
    events = []
    for place in range(first, len(items)):
        time = int(history.times[place]) if bundle.histories.timed else None
        type_name = type_names[history.types[place]]
        events.append(Event(int(items[place]), time, int(labels[place]), place in read, type_name))
    asides = _asides(bundle.histories, user, items)
    if first and bundle.histories.timed:
        asides = [aside for aside in asides if (aside.time or 0) >= history.times[first]]
    return Person(user, len(items), np.unique(items).tolist(), events, asides, moments.tolist(), strands, answer)


def _asides(histories: Histories, user: str, had: np.ndarray) -> list[Aside]:
    """Those of one `user`, whose history has the items `had`."""
    row = histories.users.row(user)
    items, times, types = histories.events(row)
    is_aside = (types >= histories.meanings.liked) | ~np.isin(items, had)
    type_names = [histories.meanings.names[code] for code in types[is_aside]]
    events = list(zip(items[is_aside].tolist(), times[is_aside].tolist(), type_names, strict=True))

    purchases = histories.purchases
    if purchases is not None:
        known = {(item, time) for item, time, _ in events}
        is_return = (purchases.users == row) & (purchases.units < 0)
        returns = zip(purchases.items[is_return].tolist(), purchases.times[is_return].tolist(), strict=True)
        events += [(item, time, f"partial {RETURN}") for item, time in returns if (item, time) not in known]
    events.sort(key=lambda event: event[1])
    return [Aside(item, time if histories.timed else None, name) for item, time, name in events[-_EVENTS:]]


def _moments(times: np.ndarray, timed: bool) -> np.ndarray:
    """Places that are evenly spread over the events. Those of one time, such as a basket, stay together."""
    ends = np.flatnonzero(np.append(times[1:] != times[:-1], True)) if timed else np.arange(len(times))
    return np.unique(ends[np.linspace(0, len(ends) - 1, _MOMENTS).round().astype(int)])


def _read(spec: Spec, count: int) -> np.ndarray:
    """The events that the model reads, of a history of `count`."""
    return window_events(np.array([0, count]), spec.window, spec.older)[0, -count:]


def _labels(bundle: Bundle, items: np.ndarray, read: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Each event's interest today, from `members [interests, read]`. One that is not read goes to the nearest."""
    units = directions(bundle.index.vectors.take(items, axis=0), bundle.spec.dim)
    labels = (units @ directions(members @ units[read], bundle.spec.dim).T).argmax(axis=1)
    labels[read] = members.argmax(axis=0)
    return labels


def _topics(bundle: Bundle, items: np.ndarray, answer: Answer) -> tuple[list[Strand], np.ndarray]:
    """The heaviest topics, and last a strand for all the others."""
    assert bundle.catalogue.taxonomy is not None
    branches = {n: own for n, own in enumerate(answer.interests) if own.kind in ("topic", "subtopic", "user")}
    topics = list(dict.fromkeys(own.topic for own in branches.values() if own.kind == "topic"))[:_TOPICS]
    strands = [Strand(name, []) for name in (*(topic or "No topic" for topic in topics), "Other topics")]
    places = {topic: place for place, topic in enumerate(topics)}
    for number, own in branches.items():
        strands[-1 if own.kind == "user" else places.get(own.topic, -1)].interests.append(number)
    return strands, np.array([places.get(topic, len(topics)) for topic, _ in bundle.catalogue.taxonomy.take(items)])


def _weights(found: InterestBatch, windows: list[np.ndarray], count: int) -> np.ndarray:
    """`[moments, strands]`. The interests of each moment pass their weights to the strands of their events."""
    weights = np.zeros((len(windows), count))
    for row, labels in enumerate(windows):
        span = found.span(row)
        members = found.clusters.membership[span, -len(labels) :]
        shares = members / members.sum(axis=1, keepdims=True) @ np.eye(count)[labels]
        if found.tree is not None:
            shares[found.tree.levels[span] == USER] = np.eye(count)[-1]
        weights[row] = found.weights[span] @ shares
    return weights
