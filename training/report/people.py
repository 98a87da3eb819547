"""A sample of users: what each did, how their interests rose and fell, and what they are recommended.

A *strand* is what has one colour on the page. A *moment* is an event after which the model is asked for the user's
interests. The *window* is the events of a history that the network reads.
"""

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

_USERS = 100  # The size of the sample.
# Of each user, the page shows this many of the newest events, and the interests' weights at this many moments.
_EVENTS = 150
_MOMENTS = 24
# HieRec's lighter topics share one colour.
_TOPICS = 8


class Strand(Struct):
    """What has one colour: an interest of MIP's, or a topic of HieRec's. `weights` has one for each moment."""

    name: str
    interests: list[int]
    """The positions of its interests in the answer's `interests`."""
    weights: list[float] = []


class Event(Struct, array_like=True):
    """One event on a user's timeline. `in_window` says whether the network reads it."""

    item: int
    time: int | None
    strand: int
    """The place of its strand in `Person.strands`."""
    in_window: bool
    type: str
    """It is empty in a log without types."""


class Aside(Struct):
    """An event that is no part of the history: a return, a dislike, or what one of those took back."""

    item: int
    time: int | None
    type: str


class Person(Struct):
    """One user, as the page shows them. Items are given as rows of the catalogue."""

    user: str
    length: int
    """How many events their history has."""
    had: list[int]
    """Every item of the history, for the search."""
    events: list[Event]
    """The user's newest events, oldest first."""
    asides: list[Aside]
    """The asides since the first of the `events`, oldest first."""
    moments: list[int]
    """The places in `events` after which the model was asked. The last is the newest."""
    strands: list[Strand]
    answer: Answer
    """What they are recommended now."""


class Sample(Struct):
    """The users that the page shows."""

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
    first_shown = max(len(items) - _EVENTS, 0)
    moments = _moments(history.times[first_shown:], bundle.histories.timed)

    # The model is asked once for each moment, with the history as it stood then.
    lengths = first_shown + moments + 1
    pasts = (History(query, items[:length], history.times[:length], history.types[:length]) for length in lengths)
    interests = next(engine.batches(pasts)).interests

    window = _window_places(bundle.spec, len(items))
    if bundle.spec.hierarchical:
        strands, strand_of_event = _topic_strands(bundle, items, answer)
    else:
        # `[interests, events of the window]` at the last moment. Windows are padded on the left, which is cut off.
        latest_members = interests.clusters.membership[interests.span(len(moments) - 1), -len(window) :]
        strands = _interest_strands(answer)
        strand_of_event = _interest_of_events(bundle, items, window, latest_members)
    strands_in_windows = [strand_of_event[_window_places(bundle.spec, length)] for length in lengths]
    weights = _strand_weights(interests, strands_in_windows, len(strands))
    for strand, strand_weights in zip(strands, weights.T, strict=True):
        strand.weights = strand_weights.round(4).tolist()

    type_names = bundle.histories.meanings.names
    events = []
    for place in range(first_shown, len(items)):
        time = int(history.times[place]) if bundle.histories.timed else None
        type_name = type_names[history.types[place]]
        events.append(Event(int(items[place]), time, int(strand_of_event[place]), place in window, type_name))
    asides = _asides(bundle.histories, user, items)
    if first_shown and bundle.histories.timed:
        asides = [aside for aside in asides if (aside.time or 0) >= history.times[first_shown]]
    return Person(user, len(items), np.unique(items).tolist(), events, asides, moments.tolist(), strands, answer)


def _asides(histories: Histories, user: str, had: np.ndarray) -> list[Aside]:
    """Return the events of one `user` that are no part of their history, whose items are `had`."""
    row = histories.users.row(user)
    items, times, types = histories.events(row)
    is_aside = (types >= histories.meanings.first_negative) | ~np.isin(items, had)
    type_names = [histories.meanings.names[code] for code in types[is_aside]]
    events = list(zip(items[is_aside].tolist(), times[is_aside].tolist(), type_names, strict=True))

    purchases = histories.purchases
    if purchases is not None:
        known = {(item, time) for item, time, _ in events}
        # A partial return is no event, so it is found only among the purchases, as negative units.
        is_return = (purchases.users == row) & (purchases.units < 0)
        returns = zip(purchases.items[is_return].tolist(), purchases.times[is_return].tolist(), strict=True)
        events += [(item, time, f"partial {RETURN}") for item, time in returns if (item, time) not in known]
    events.sort(key=lambda event: event[1])
    return [Aside(item, time if histories.timed else None, name) for item, time, name in events[-_EVENTS:]]


def _moments(times: np.ndarray, timed: bool) -> np.ndarray:
    """Places that are evenly spread over the events. Those of one time, such as a basket, stay together."""
    is_last_of_basket = np.append(times[1:] != times[:-1], True)
    places = np.flatnonzero(is_last_of_basket) if timed else np.arange(len(times))
    evenly_spread = np.linspace(0, len(places) - 1, _MOMENTS).round().astype(int)
    return np.unique(places[evenly_spread])


def _window_places(spec: Spec, count: int) -> np.ndarray:
    """The places of the events that the network reads, in a history of `count` events."""
    # The offsets are those of a batch of one history. The slice drops a short one's padding, which is on the left.
    return window_events(np.array([0, count]), spec.window, spec.older)[0, -count:]


def _interest_strands(answer: Answer) -> list[Strand]:
    """One strand for each of MIP's interests."""
    interests = enumerate(answer.interests)
    return [Strand(interest.name, [place]) for place, interest in interests if interest.kind == "interest"]


def _interest_of_events(bundle: Bundle, items: np.ndarray, window: np.ndarray, members: np.ndarray) -> np.ndarray:
    """`[events]`: each event's interest today. An event outside the `window` goes to the nearest interest.

    `members` is `[interests, events of the window]`.
    """
    event_directions = directions(bundle.index.vectors.take(items, axis=0), bundle.spec.dim)
    interest_directions = directions(members @ event_directions[window], bundle.spec.dim)
    interest_of_event = (event_directions @ interest_directions.T).argmax(axis=1)
    interest_of_event[window] = members.argmax(axis=0)
    return interest_of_event


def _topic_strands(bundle: Bundle, items: np.ndarray, answer: Answer) -> tuple[list[Strand], np.ndarray]:
    """A strand for each of HieRec's heaviest topics, a last one for the others, and the strand of each event."""
    assert bundle.catalogue.taxonomy is not None
    topics = list(dict.fromkeys(interest.topic for interest in answer.interests if interest.kind == "topic"))[:_TOPICS]
    strand_of_topic = {topic: place for place, topic in enumerate(topics)}
    others = len(topics)
    strands = [Strand(topic or "No topic", []) for topic in topics]
    strands.append(Strand("Other topics", []))
    for place, interest in enumerate(answer.interests):
        if interest.kind == "user":
            strands[others].interests.append(place)
        elif interest.kind in ("topic", "subtopic"):
            strands[strand_of_topic.get(interest.topic, others)].interests.append(place)
    strand_of_event = [strand_of_topic.get(topic, others) for topic, _ in bundle.catalogue.taxonomy.take(items)]
    return strands, np.array(strand_of_event)


def _strand_weights(interests: InterestBatch, strands_in_windows: list[np.ndarray], strand_count: int) -> np.ndarray:
    """`[moments, strands]`. The interests of each moment pass their weights to the strands of their events."""
    weights = np.zeros((len(strands_in_windows), strand_count))
    one_hot = np.eye(strand_count)
    for moment, strand_of_event in enumerate(strands_in_windows):
        span = interests.span(moment)
        members = interests.clusters.membership[span, -len(strand_of_event) :]  # [interests, events]
        event_shares = members / members.sum(axis=1, keepdims=True)
        strand_shares = event_shares @ one_hot[strand_of_event]  # [interests, strands]
        if interests.tree is not None:  # HieRec's level of the whole user goes to the last strand.
            strand_shares[interests.tree.levels[span] == USER] = one_hot[-1]
        weights[moment] = interests.weights[span] @ strand_shares
    return weights
