"""A sample of users: what each did, how their interests rose and fell, and what they are recommended."""

import numpy as np
from msgspec import Struct

from retrieval.answer import Answer
from retrieval.engine import Engine
from retrieval.kernels import directions, window_events
from retrieval.model.bundle import Bundle
from retrieval.model.spec import Spec
from retrieval.pipeline.cluster import USER
from retrieval.pipeline.history import History
from retrieval.pipeline.weigh import InterestBatch
from retrieval.query import Query

_USERS = 100
_EVENTS = 150
_MOMENTS = 24
_TOPICS = 8
_FEWEST_TIMES = 4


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


class Person(Struct):
    """Items are catalogue rows."""

    user: str
    length: int
    had: list[int]
    """Every item of the history, for the search."""
    events: list[Event]
    """The newest, oldest first."""
    moments: list[int]
    """The events after which the model was asked. The last is the newest."""
    strands: list[Strand]
    answer: Answer


class Sample(Struct):
    people: list[Person]
    items: dict[int, tuple[str, str | None]]
    """The id and title of each row that any of them had."""


def sample_people(engine: Engine) -> Sample:
    """At random, among those with three events or more where there are such."""
    histories, catalogue = engine.bundle.histories, engine.bundle.catalogue
    lengths = histories.accepted().lengths()
    users = np.random.default_rng(0).permutation(np.flatnonzero(lengths >= min(3, lengths.max())))[:_USERS]
    people = [_person(engine, user) for user in histories.users.take(np.sort(users))]
    rows = np.unique(np.concatenate([person.had for person in people]))
    names = zip(catalogue.ids.take(rows), catalogue.titles.take(rows), strict=True)
    return Sample(people, dict(zip(rows.tolist(), names, strict=True)))


def _person(engine: Engine, user: str) -> Person:
    bundle, query = engine.bundle, Query(user=user)
    (history,), answer = engine.look_up([query])[1], engine.answer(query)
    items, count = history.items, len(history.items)
    first = max(count - _EVENTS, 0)
    moments = _moments(history.times[first:])
    pasts = (History(query, items[:n], history.times[:n], history.types[:n]) for n in first + moments + 1)
    found, read = next(engine.batches(pasts)).interests, _read(bundle.spec, count)
    if bundle.spec.hierarchical:
        strands, labels = _topics(bundle, items, answer)
    else:
        strands = [Strand(own.name, [n]) for n, own in enumerate(answer.interests) if own.kind == "interest"]
        labels = _labels(bundle, items, read, found.clusters.membership[found.span(len(moments) - 1), -len(read) :])
    windows = [labels[_read(bundle.spec, end)] for end in first + moments + 1]
    for strand, own in zip(strands, _weights(found, windows, len(strands)).T, strict=True):
        strand.weights = own.round(4).tolist()
    events = [
        Event(int(items[n]), int(history.times[n]) if bundle.histories.timed else None, int(labels[n]), n in read)
        for n in range(first, count)
    ]
    return Person(user, count, np.unique(items).tolist(), events, moments.tolist(), strands, answer)


def _moments(times: np.ndarray) -> np.ndarray:
    """Evenly spread over the events. Those of one time stay together, unless there are hardly any times."""
    ends = np.flatnonzero(np.append(times[1:] != times[:-1], True))
    options = ends if len(ends) >= _FEWEST_TIMES else np.arange(len(times))
    return np.unique(options[np.linspace(0, len(options) - 1, _MOMENTS).round().astype(int)])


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
