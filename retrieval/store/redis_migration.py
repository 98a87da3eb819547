"""Bringing a store in Redis from format 1 or 2 to format 3, in steps that any process can take up.

The set `polyrec:unmigrated` has the users whose events are still in the old format. Format 1 kept `53.0` apart from
`53`, so all the *spellings* of one id are migrated together.
"""

from collections import defaultdict
from typing import Any

import msgspec

from retrieval.store import redis_scripts
from retrieval.store.backend import Change
from retrieval.store.changing import NAMES, names_in
from retrieval.store.migrations import OldEvent, plain_marks, upgraded_events, upgraded_update
from retrieval.store.redis_client import run_script
from retrieval.support.plain import plain_id

_USERS_AT_ONCE = 200


def migrate(client: Any) -> None:
    """Bring the store to format 3: its changes in one step, and then the events of a few users at a time."""
    _migrate_changes(client)
    forgotten = {mark.key: mark.time for mark in _changes(client, "forgotten")}
    spellings = defaultdict(list)
    for user in set(client.sscan_iter("polyrec:unmigrated", count=10_000)):
        spellings[plain_id(user)].append(user)
    users = sorted(spellings)
    # Even without users there is one step, since the last step is what ends the migration.
    for start in range(0, max(len(users), 1), _USERS_AT_ONCE):
        some = [spelling for user in users[start : start + _USERS_AT_ONCE] for spelling in spellings[user]]
        _migrate_users(client, some, forgotten)


def _migrate_changes(client: Any) -> None:
    """Begin the migration: rewrite format 1's marks and format 2's updates, and list all users as unmigrated."""
    forgotten = [(user, int(time)) for user, time in client.hgetall("polyrec:forgotten").items()]
    marks = plain_marks(client.smembers("polyrec:withdrawn"), forgotten)
    updates = list(map(upgraded_update, _changes(client, "item")))
    run_script(client, redis_scripts.BEGIN_MIGRATION, changes=marks + updates, names_key=NAMES, names=names_in(updates))


def _migrate_users(client: Any, users: list[str], forgotten: dict[str, int]) -> None:
    """Rewrite the events of these `users`. `forgotten` says when users were forgotten, by their plain ids.

    An old user's hash has an entry for each event. Its name is a JSON array that ends with the time as it was sent, or
    null. Its value is an array of the event's number, user, item, time and type.
    """
    pipeline = client.pipeline(transaction=False)
    for user in users:
        pipeline.hgetall(f"polyrec:user:{user}")
    old_events = []
    for by_identity in pipeline.execute():
        for identity, text in by_identity.items():
            _, _, time_as_sent = msgspec.json.decode(identity)
            old_events.append(OldEvent._make([*msgspec.json.decode(text), time_as_sent is not None]))
    events, keys = upgraded_events(old_events, forgotten)
    rows = [(event.user, event.number, msgspec.json.encode(event).decode()) for event in events]
    run_script(client, redis_scripts.MIGRATE_USERS, users=users, events=rows, keys=keys)


def _changes(client: Any, kind: str) -> list[Change]:
    return [msgspec.json.decode(text, type=Change) for text in client.hvals(f"polyrec:change:{kind}")]
