"""Recording events, and telling a new one from one that is sent again.

Each event has a key, which is a digest of what identifies it:

- an event with an id is identified by that id alone;
- one with a time, by its user, item, time, type and quantity;
- one with neither has the key of its user and item, under which the store keeps that pair's `_Undated`.

A key outlasts an event that is pruned or forgotten, so that a retry does not bring it back. The key of an event that
was dated before it arrived goes with it, though. That event's time shows that it is from before a `forget`, or that the
bundle has it.

An event's *action* is its type, or `return` if its quantity is negative. A *call* is the events that are sent together.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import msgspec
from msgspec import Struct

from retrieval.store.backend import NEVER, Assumed, Backend, Event, Versions, wall_clock

Outcome: TypeAlias = Literal["recorded", "repeated", "forgotten"]

# The first letter of a key says what tells its event from others.
DATED = "d"
UNDATED = "u"
_BY_ID = "i"


class Sent(NamedTuple):
    """An event as a caller gives it, once it has been checked. `time` is in epoch milliseconds."""

    user: str
    item: str
    time: int | None = None
    type: str = ""
    quantity: float | None = None
    id: str | None = None

    @property
    def is_undated(self) -> bool:
        """Whether the event has neither a time nor an id to tell it from another like it."""
        return self.time is None and self.id is None

    @property
    def action(self) -> str:
        """The event's type, or `return` if its quantity is negative."""
        return "return" if (self.quantity or 0) < 0 else self.type

    @property
    def units(self) -> float:
        """The event's quantity, which is 1 if it has none."""
        return 1.0 if self.quantity is None else self.quantity


class Receipt(Struct, frozen=True):
    """What became of the events that were sent."""

    recorded: int
    """How many of the events were new, and have been stored."""
    repeated: int
    """How many of the events the store had already."""
    forgotten: int
    """How many of the events were left out, since they are from before their user was forgotten."""


def receipt_for(outcomes: Sequence[Outcome]) -> Receipt:
    """The outcomes of a call, counted."""
    return Receipt(outcomes.count("recorded"), outcomes.count("repeated"), outcomes.count("forgotten"))


class _Undated(Struct, array_like=True):
    """What is known of the undated events of one user on one item."""

    time: int = 0
    """The time of the last undated event. The next gets a later one, so that their order holds in every copy."""
    action: str | None = None
    """The action of the last undated event. None if an event with another action has come since."""
    units: list[float] = []
    """The quantities with which that action was sent."""
    call: str = ""
    """A digest of the last call's undated events, if it had several, so that a retry of them all is recognised."""
    lives: dict[str, int] = {}
    """For each action, when its user had last been forgotten at the time that it was recorded, or `NEVER`."""


_UNDATED = msgspec.json.Decoder(_Undated)


class Judgement(NamedTuple):
    """The outcome of each event of a call, and the new events and keys that are to be written."""

    outcomes: list[Outcome]
    events: list[Event]
    keys: dict[str, str]


def record(store: Backend, events: Sequence[Sent]) -> tuple[list[Outcome], Versions | None]:
    """Write the new ones among these events, all or none.

    Returns what became of each, and the store's versions if anything was written.
    """
    keys = list(map(key_of, events))
    pairs = list(map(pair_key, events))
    users = list({event.user for event in events})
    while True:
        values = store.values_of(list({*keys, *pairs}))
        marks = store.changes_to("forgotten", users)
        forgotten = {user: marks[user].time if user in marks else NEVER for user in users}
        judgement = Judge(values, forgotten, wall_clock()).judge(events, keys, pairs)
        if not judgement.events:
            return judgement.outcomes, None
        # The write goes through only if these keys, and the times of forgetting, are still as they were read.
        assumed = Assumed({key: values.get(key, "") for key in judgement.keys}, forgotten)
        versions = store.append(judgement.events, judgement.keys, assumed)
        if versions is not None:  # Otherwise another writer came between, and the events are judged again.
            return judgement.outcomes, versions


class Judge:
    """Decides which events of one call are new, which are retries, and which are from before a user was forgotten.

    `values` holds what the store has under their keys, `forgotten` when their users were last forgotten, and `now` the
    time of their arrival. A *pair* is the key of a user and an item. The value of any other key is the time at which
    the event's user had last been forgotten when the event was recorded.
    """

    def __init__(self, values: Mapping[str, str], forgotten: Mapping[str, int], now: int) -> None:
        self._values = values
        self._forgotten = forgotten
        self._now = now
        # What is to be written: the keys of the new events that have an id or a time, and the pairs that have changed.
        self._new_keys: dict[str, str] = {}
        self._changed_pairs: dict[str, _Undated] = {}

    def judge(self, events: Sequence[Sent], keys: Sequence[str], pairs: Sequence[str]) -> Judgement:
        """Decide on each of the `events`. `keys` and `pairs` have the `key_of` and the `pair_key` of each."""
        calls = _digests_by_pair(events, pairs)
        resent = {pair for pair, call in calls.items() if self._undated(pair).call == call}
        outcomes: list[Outcome] = []
        new_events = []
        for event, key, pair in zip(events, keys, pairs, strict=True):
            if event.is_undated:
                outcome = self._outcome_of_undated(event, pair, pair in resent)
            else:
                outcome = self._outcome_of_identified(event, key)
            outcomes.append(outcome)
            if outcome == "recorded":
                new_events.append(self.take(event, key, pair, calls.get(pair, "")))
        # Readers count trends in the order of arrival, and a file may be in any.
        new_events.sort(key=lambda event: event.time)
        return Judgement(outcomes, new_events, self.keys())

    def take(self, event: Sent, key: str, pair: str, call: str = "") -> Event:
        """Note a new event under its keys, and return it with its times, as it is to be stored.

        `call` is the digest of this call's undated events with the same `pair`, if there are several.
        """
        forgotten_at = self._forgotten.get(event.user, NEVER)
        # A new event must arrive after its user was forgotten, whatever the clocks say, or it would count as erased.
        arrived = max(self._now, forgotten_at + 1)
        time = arrived if event.time is None else event.time
        if event.is_undated:
            undated = self._undated(pair)
            time = max(time, undated.time + 1)
            units = undated.units if undated.action == event.action else []
            lives = undated.lives | {event.action: forgotten_at}
            self._changed_pairs[pair] = _Undated(time, event.action, [*units, event.units], call, lives)
        else:
            self._new_keys[key] = str(forgotten_at)
            if pair in self._values or pair in self._changed_pairs:
                self._end_repeats(event, pair)
        return Event(0, event.user, event.item, time, event.type, event.quantity, key, arrived)

    def keys(self) -> dict[str, str]:
        """The keys to set, for the events that were taken."""
        pairs = {pair: msgspec.json.encode(undated).decode() for pair, undated in self._changed_pairs.items()}
        return self._new_keys | pairs

    def _outcome_of_identified(self, event: Sent, key: str) -> Outcome:
        """What becomes of an event that has an id or a time."""
        forgotten_at = self._forgotten.get(event.user, NEVER)
        if forgotten_at != NEVER and event.time is not None and event.time < forgotten_at:
            return "forgotten"
        forgotten_at_then = self._new_keys.get(key) or self._values.get(key)
        if forgotten_at_then is None:
            return "recorded"
        # The store has had this event. If its user has been forgotten since then, it was erased, and must not return.
        return "forgotten" if int(forgotten_at_then) < forgotten_at else "repeated"

    def _outcome_of_undated(self, event: Sent, pair: str, resent: bool) -> Outcome:
        """What becomes of an undated event. `resent` says that this call repeats the last one for its `pair`."""
        forgotten_at = self._forgotten.get(event.user, NEVER)
        undated = self._undated(pair)
        # This action was recorded before the user was last forgotten, and nothing tells this event from a retry of it.
        if undated.lives.get(event.action, forgotten_at) < forgotten_at:
            return "forgotten"
        if resent or (undated.action == event.action and event.units in undated.units):
            return "repeated"
        return "recorded"

    def _end_repeats(self, event: Sent, pair: str) -> None:
        """If this event's action is not that of the pair's last undated event, let the next undated one be new."""
        undated = self._undated(pair)
        if undated.action not in (None, event.action):
            self._changed_pairs[pair] = _Undated(undated.time, lives=undated.lives)

    def _undated(self, pair: str) -> _Undated:
        """What is known of the undated events of a `pair`, with those that have been taken from this call."""
        if pair in self._changed_pairs:
            return self._changed_pairs[pair]
        return _UNDATED.decode(self._values.get(pair, "[]"))


def key_of(event: Sent) -> str:
    """The key that the store knows an event by."""
    if event.id is not None:
        return _BY_ID + _digest(event.id)
    if event.time is None:
        return pair_key(event)
    return DATED + _digest(f"{event.user}\0{event.item}\0{event.time}\0{event.type}\0{event.units}")


def pair_key(event: Sent) -> str:
    """The key of an event's user and item."""
    return UNDATED + _digest(f"{event.user}\0{event.item}")


def identity(event: Event) -> str:
    """A text that two copies of a stored event share, in whichever store or backup they are."""
    # The undated events of a pair share one key, but each has a time of its own.
    return f"{event.key}{event.time}" if event.key.startswith(UNDATED) else event.key


def _digests_by_pair(events: Iterable[Sent], pairs: Iterable[str]) -> dict[str, str]:
    """A digest of the undated events of each pair that has several."""
    by_pair = defaultdict(list)
    for event, pair in zip(events, pairs, strict=True):
        if event.is_undated:
            by_pair[pair].append((event.action, event.units))
    return {pair: _digest(str(sent)) for pair, sent in by_pair.items() if len(sent) > 1}


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()
