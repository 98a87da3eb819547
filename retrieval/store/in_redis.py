"""A store in Redis, which several servers can share. `Backend` says what each method does.

Events and changes are kept as JSON in sorted sets, with their numbers as the scores. This file reads them, and every
write to them is a Lua script in `redis_scripts`, which also lists the keys. A *stamp* is a random token that each write
of changes draws, by which a reader tells that the store still has the writes that it read.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any, TypeAlias

import msgspec
import redis

from retrieval.store import redis_scripts
from retrieval.store.backend import (
    BEFORE_ALL,
    FORMAT,
    NO_LIMIT,
    PAGE,
    Assumed,
    Change,
    Changes,
    Event,
    Kind,
    Versions,
    check_format,
)
from retrieval.store.redis_client import client_for, explaining, public_name, run_script
from retrieval.store.redis_migration import migrate
from retrieval.support.files import cache_folder

Command: TypeAlias = tuple[object, ...]

# In seconds. A query does not wait long for a Redis that hangs.
_QUERY_WAITS = 0.25
_OTHERS_WAIT = 60
_EVENTS = msgspec.json.Decoder(list[Event])
_CHANGES = msgspec.json.Decoder(list[Change])
# The command that goes before every read. It gives the store's format, whether a migration is under way, and then the
# five fields of `Versions`, whose `changes` is called `marks` here.
_STATE = "HMGET", "polyrec:versions", "format", "migrating", "id", "marks", "events", "stamp", "era"


class RedisBackend:
    """A `Backend` that keeps its data in Redis. The protocol explains its methods."""

    def __init__(self, url: str) -> None:
        self.name = public_name(url)
        self.journal = cache_folder() / f"store-{hashlib.sha256(self.name.encode()).hexdigest()[:16]}-known"
        # Two clients that differ only in how long they wait for an answer.
        self._hasty = client_for(url, _QUERY_WAITS)
        self._patient = client_for(url, _OTHERS_WAIT)

    def look(self, users: Sequence[str] = (), after: Sequence[int] = ()) -> tuple[Versions, list[list[Event]]]:
        starts = zip_longest(users, after, fillvalue=0)
        commands = [_range(f"polyrec:history:{user}", number, PAGE) for user, number in starts]
        is_for_one_query = len(users) < 2  # A batch of users may need longer than a query waits.
        versions, texts_of_users = self._read(commands, hasty=is_for_one_query)
        return versions, [_EVENTS.decode(_array(texts)) for texts in texts_of_users]

    def changes(self, since: Versions, kinds: Collection[Kind], limit: int = NO_LIMIT) -> Changes:
        whole = not since.stamp
        if whole:
            self.look()  # Finds a Redis that hangs, without the long wait that a large answer needs.
        after = BEFORE_ALL if whole else since.changes
        commands = [_range(f"polyrec:changes:{kind}", after, limit) for kind in kinds]
        versions, (stamp, *texts_of_kinds) = self._read([("HGET", "polyrec:stamps", since.changes), *commands])
        # The store has been restored or rolled back, or `since` is too old. Its changes are then read from the start.
        if not whole and stamp != since.stamp:
            return self.changes(Versions(), kinds, limit)
        return Changes(versions, whole, _CHANGES.decode(_array(chain.from_iterable(texts_of_kinds))))

    def changes_to(self, kind: Kind, keys: Sequence[str]) -> dict[str, Change]:
        texts = self._from_hash(f"polyrec:change:{kind}", keys)
        return dict(zip(texts, _CHANGES.decode(_array(texts.values())), strict=True))

    def events_after(self, number: int, limit: int) -> list[Event]:
        _, (texts,) = self._read([_range("polyrec:events", number, limit)])
        return _EVENTS.decode(_array(texts))

    def events_at(self, numbers: Sequence[int]) -> list[Event]:
        _, texts = self._read([("ZRANGEBYSCORE", "polyrec:events", number, number) for number in numbers])
        return _EVENTS.decode(_array(chain.from_iterable(texts)))

    def values_of(self, keys: Sequence[str]) -> dict[str, str]:
        return self._from_hash("polyrec:keys", keys)

    def all_keys(self) -> Iterator[dict[str, str]]:
        self.look()  # Checks the store's format, and migrates an earlier one.
        cursor = None
        while cursor != 0:
            with explaining(self.name, "read"):
                cursor, values = self._patient.hscan("polyrec:keys", cursor or 0, count=PAGE)
            yield values

    def users(self) -> list[str]:
        self.look()  # Checks the store's format, and migrates an earlier one.
        with explaining(self.name, "read"):
            return sorted(set(self._patient.sscan_iter("polyrec:users", count=PAGE)))

    def risks(self) -> list[str] | None:
        info = {}
        syncing = "always"
        with explaining(self.name, "read"):
            # Hosted services and ACLs close these two commands, and nothing but this check needs them.
            with suppress(redis.ResponseError):
                info = self._patient.info()
            with suppress(redis.ResponseError):
                syncing = self._patient.config_get("appendfsync").get("appendfsync", syncing)
        if not info:
            return None
        risks = []
        if not info.get("aof_enabled"):
            risks.append("a restart loses writes (set appendonly yes)")
        elif syncing != "always":
            risks.append("a power cut loses the last writes (set appendfsync always)")
        policy = info.get("maxmemory_policy", "")
        if policy.startswith("allkeys"):
            risks.append(f"{policy} drops keys when memory is full (set maxmemory-policy noeviction)")
        if info.get("role") == "slave":
            risks.append("it is a replica, which refuses writes (name the primary)")
        return risks

    def append(self, events: Sequence[Event], keys: Mapping[str, str], assumed: Assumed) -> Versions | None:
        # The script gives each event its number, so it gets the JSON from the second field on.
        rows = [(event.user, msgspec.json.encode(event[1:]).decode().removeprefix("[")) for event in events]
        state = self._write(
            redis_scripts.APPEND, events=rows, keys=keys, assumed_keys=assumed.keys, assumed_forgotten=assumed.forgotten
        )
        return _versions(state) if state else None

    def change(self, changes: Sequence[Change]) -> tuple[Versions, int]:
        # Withdrawing and forgetting must work even when Redis has no memory left.
        only_marks = all(change.kind != "item" for change in changes)
        state, erased = self._write(redis_scripts.CHANGE, changes=changes, even_when_full=only_marks)
        return _versions(state), erased

    def erase(self, events: Sequence[Event], time: int) -> None:
        self._write(redis_scripts.ERASE, events=events, time=time)

    def drop_items(self, items: Sequence[Change]) -> None:
        self._write(redis_scripts.DROP_ITEMS, times={update.key: update.time for update in items})

    def drop_keys(self, erased_before: int) -> int:
        return self._write(redis_scripts.DROP_KEYS, before=erased_before)

    def prepare_restore(self) -> None:
        return None

    def begin_era(self, time: int) -> Versions:
        return _versions(self._write(redis_scripts.BEGIN_ERA, time=time))

    def event_types(self) -> str | None:
        _, (text,) = self._read([("GET", "polyrec:types")], hasty=True)
        return text

    def set_event_types(self, text: str) -> None:
        with explaining(self.name, "write to"):
            self._hasty.set("polyrec:types", text)

    def _from_hash(self, name: str, keys: Sequence[str]) -> dict[str, str]:
        """The value of each of these keys in the Redis hash `name`, for those keys that it has."""
        commands: list[Command] = [("HMGET", name, *keys[start : start + PAGE]) for start in range(0, len(keys), PAGE)]
        _, pages = self._read(commands)
        values = zip(keys, chain.from_iterable(pages), strict=True)
        return {key: value for key, value in values if value is not None}

    def _read(self, commands: Sequence[Command], *, hasty: bool = False) -> tuple[Versions, list[Any]]:
        """The versions and the answers to these commands, in one round trip. A `hasty` read times out quickly."""
        with explaining(self.name, "read"):
            return self._ask(self._hasty if hasty else self._patient, commands)

    def _ask(self, client: Any, commands: Sequence[Command]) -> tuple[Versions, list[Any]]:
        """Send these commands, and return the versions and their answers. An earlier format is migrated first."""
        while True:
            pipeline = client.pipeline(transaction=False)
            for command in (_STATE, *commands):
                pipeline.execute_command(*command)
            (written_in, migrating, *state), *answers = pipeline.execute()
            version = int(written_in or FORMAT)
            check_format(self.name, version)
            if version == FORMAT and not migrating:
                return _versions(state), answers
            migrate(self._patient)

    def _write(self, script: str, **arguments: object) -> Any:
        """Run one of `redis_scripts`, once the store's format has been checked, and return its result."""
        with explaining(self.name, "write to", " Send it again: doing so twice changes nothing."):
            try:
                self._ask(self._patient, [])
                return run_script(self._patient, script, **arguments)
            except redis.ReadOnlyError:
                # After a failover the address leads to the new primary, and open connections to the old one.
                for client in (self._hasty, self._patient):
                    client.connection_pool.disconnect(inuse_connections=False)
                self._ask(self._patient, [])
                return run_script(self._patient, script, **arguments)


def _range(name: str, after: object, limit: int) -> Command:
    """The command for the first `limit` members of a sorted set whose numbers are greater than `after`."""
    return "ZRANGEBYSCORE", name, f"({after}", "+inf", "LIMIT", 0, limit  # The bracket leaves out `after` itself.


def _versions(state: Sequence[str | None]) -> Versions:
    identity, changes, events, stamp, era = state
    return Versions(identity or "", int(changes or 0), int(events or 0), stamp or "", int(era or 0))


def _array(texts: Iterable[str]) -> str:
    """These JSON texts as one JSON array, which is decoded in one call."""
    return f"[{','.join(texts)}]"
