"""Reading a store beside a log."""

from collections.abc import Iterator, Sequence
from itertools import chain, compress

import numpy as np

from retrieval.errors import StoreError
from retrieval.kernels import DAY
from retrieval.model.catalogue import EventTypes, Guests, Ids, StoreRead
from retrieval.model.catalogue.event_types import RETURN
from retrieval.store.backend import Change, Event, Versions, merged, pages, wall_clock
from retrieval.store.changing import handed_over_at, texts_of
from retrieval.store.hidden import read_hidden
from retrieval.store.opening import open_backend
from retrieval.store.recording import UNDATED
from retrieval.store.rows import VECTOR, numbers_in
from retrieval.tables.table import Table
from training.data.kept import Earlier, Kept, packed
from training.data.returns import is_among, is_negative

_AT_ONCE = 200_000
_EVENT = 'number, "user", item, time, type, quantity, key, arrived'


class Stored:
    """The store at `location`, together with what the `earlier` runs keep of it."""

    def __init__(self, location: str, earlier: Earlier) -> None:
        self._store = open_backend(location)
        self._hidden = read_hidden(self._store)
        self._read_at = wall_clock()
        self.notes: list[str] = []
        self._inherited = self._inheritance(earlier)
        self._pages: list[bytes] = []
        updates = {update.key: update for update in self._inherited.updates}
        # The store's new items come after those that the earlier run had.
        offset = max((update.first for update in updates.values()), default=0)
        for update in self._store.changes(Versions(), ["item"]).changes:
            held = updates.get(update.key)
            first = update.first + offset if held is None else held.first
            updates[update.key] = merged(held or update, update)._replace(first=first)
        self.updates = list(updates.values())

    @property
    def kept(self) -> Kept:
        """For the run, once `merge_into` has been called."""
        return Kept(self._read_at, self._pages, self.updates)

    @property
    def read(self) -> StoreRead:
        """For the bundle, likewise."""
        return StoreRead(self._read_at, run_keeps_some=bool(self._pages or self.updates))

    @property
    def forgotten(self) -> list[str]:
        """The users of whom a run must hold nothing."""
        return self._hidden.all_of("forgotten")

    def merge_into(self, table: Table, timed: bool, types: EventTypes) -> None:
        """Add the events that the log lacks to the table `judged`, rule out forgotten users, and join guests."""
        table.db.execute("ALTER TABLE judged ADD COLUMN guest TEXT")
        if not self._hidden.versions.id:
            self.notes.append(f"Nothing has been written to the store at {self._store.name} yet.")
            return
        self._load(table, types)
        self._rule_out_forgotten(table)
        self._join_guests(table)
        total = table.value("SELECT count(*) FROM stored")
        _drop_those_in_log(table, timed, types)
        rows = table.db.execute(f"SELECT {_EVENT} FROM stored ORDER BY place")
        while page := rows.fetchmany(_AT_ONCE):
            self._pages.append(packed(page))
        latest = max(wall_clock(), table.value("SELECT coalesce(max(time), 0) FROM judged WHERE fault ISNULL")) + DAY
        added = table.value(
            f"""INSERT INTO judged BY NAME
                SELECT place + (SELECT max(place) + 1 FROM judged) AS place, log_user AS "user", log_item AS item,
                       meaning AS type, quantity, guest, {"time" if timed else "NULL"} AS time,
                       CASE WHEN {timed} AND time > {latest} THEN 'dated in the future' END AS fault
                FROM stored"""
        )
        if not table.value("SELECT count(*) FROM judged WHERE fault ISNULL"):
            raise StoreError(f"Every user of the log is forgotten in {self._store.name}, so there is nothing to learn.")
        others = f"its other {total - added:,} are in the log"
        self.notes.append(f"{added:,} of the rows are from the store at {self._store.name}; {others}.")

    def _inheritance(self, earlier: Earlier) -> Kept:
        """Until a store is pruned, it has everything itself."""
        nothing = Kept(0, [], [])
        handed_over = handed_over_at(self._store)
        if handed_over is None:
            return nothing
        kept = earlier.kept(since=handed_over)
        if kept is None and handed_over:
            lacking = f"Events or items were pruned from {self._store.name} that only the run of the last fit has."
            if earlier.must_be_whole:
                raise StoreError(
                    f"{lacking} Name that run with --from, or as --out to fit afresh in its place. "
                    "If it is lost, run `retrieval-client store restore` to go on without them."
                )
            self.notes.append(f"{lacking} They are left out here.")
        return kept or nothing

    def _load(self, table: Table, types: EventTypes) -> None:
        """Make the table `stored`. `meaning` is the type that an event counts as, and `log_…` are the log's ids."""
        db = table.db
        db.execute(
            """CREATE TABLE sent (number BIGINT, "user" TEXT, item TEXT, time BIGINT, type TEXT, quantity DOUBLE,
                                  key TEXT, arrived BIGINT, meaning TEXT);
               SET pandas_analyze_sample = 0"""
        )
        for events in chain(self._inherited.events(), pages(self._store, _AT_ONCE)):
            events = [event for event in events if event.arrived > self._hidden.forgotten_at(event.user)]
            if events:
                db.register("part", _columns(events, types)).execute("INSERT INTO sent BY NAME FROM part")
        # The earlier run and the store have the same event until it is pruned.
        db.execute(
            f"""CREATE TABLE stored AS
                SELECT rowid AS place, * REPLACE (nullif(meaning, '') AS meaning), "user" AS log_user, item AS log_item,
                       NULL::TEXT AS guest
                FROM sent
                QUALIFY row_number() OVER (PARTITION BY key, if(key ^@ '{UNDATED}', time, 0) ORDER BY rowid) = 1;
                DROP TABLE sent"""
        )
        # The store's ids are plain, and the log's may not be.
        db.execute(r"CREATE MACRO plain(id) AS regexp_replace(id, '^(-?[0-9]+)\.0+$', '\1')")
        for role in ("user", "item"):
            spelled = f"""SELECT DISTINCT "{role}" AS spelling FROM judged WHERE "{role}" LIKE '%.%0'"""
            db.execute(f"""UPDATE stored SET log_{role} = spelling FROM ({spelled}) WHERE "{role}" = plain(spelling)""")

    def _rule_out_forgotten(self, table: Table) -> None:
        forgotten = self._hidden.all_of("forgotten")
        if forgotten:
            table.db.register("forgotten", {"id": np.array(forgotten, object)})
            table.db.execute(
                """UPDATE judged SET fault = 'forgotten user'
                   WHERE fault ISNULL AND plain("user") IN (FROM forgotten)"""
            )

    def _join_guests(self, table: Table) -> None:
        """Give merged guests' rows, in the log and in the store, their account's id, as the log spells it.

        The column `guest` keeps the id that they had.
        """
        guests = [guest for guest in self._hidden.all_of("merged") if self._hidden.id_in_fit(guest) != guest]
        if not guests:
            return
        accounts = [self._hidden.id_in_fit(guest) for guest in guests]
        table.db.register("merged", {"guest": np.array(guests, object), "account": np.array(accounts, object)})
        table.db.execute(
            """CREATE TABLE accounts AS
               SELECT guest, coalesce(min(spelling), account) AS id
               FROM merged LEFT JOIN (SELECT DISTINCT "user" AS spelling FROM judged) ON plain(spelling) = account
               GROUP BY guest, account;
               UPDATE judged SET "user" = accounts.id, guest = accounts.guest
               FROM accounts WHERE plain("user") = accounts.guest;
               UPDATE stored SET log_user = accounts.id, guest = accounts.guest
               FROM accounts WHERE "user" = accounts.guest"""
        )


def take_back_rejected(table: Table, types: EventTypes) -> None:
    """A rejection of a type that the log lacks cannot be learned from, and only takes back what came before it."""
    table.db.execute(
        f"""UPDATE judged SET fault = 'rejected' WHERE fault ISNULL AND NOT {is_among(types.names)};
            UPDATE judged SET fault = 'rejected' FROM (FROM judged WHERE fault = 'rejected') AS later
            WHERE judged.fault ISNULL AND judged."user" = later."user" AND judged.item = later.item
              AND (coalesce(judged.time, 0), judged.place) < (coalesce(later.time, 0), later.place)"""
    )


def guests_of(table: Table) -> Guests | None:
    """The guest of each event of `judged`, in the order of the histories. None if none had one."""
    names = table.db.execute("SELECT DISTINCT guest FROM judged WHERE fault ISNULL AND guest NOTNULL ORDER BY 1")
    ids = [name for (name,) in names.fetchall()]
    if not ids:
        return None
    table.db.register("guests", {"id": np.array(ids, object), "number": np.arange(len(ids), dtype=np.int32)})
    events = table.db.execute(
        """SELECT coalesce(guests.number, -1) AS guest_row
           FROM judged JOIN users ON users.id = "user" LEFT JOIN guests ON guests.id = guest
           WHERE fault ISNULL ORDER BY users.number, time, place"""
    ).fetchnumpy()
    return Guests(Ids.of(ids), np.asarray(events["guest_row"]))


def with_stored_vectors(ids: Ids, vectors: np.ndarray, updates: Sequence[Change]) -> tuple[Ids, np.ndarray]:
    """The `ids` and `vectors` of a file, and then those of the store's `updates` for the items that the file lacks."""
    lacking = compress(updates, ids.find([update.key for update in updates]) < 0)
    stored = {update.key: numbers_in(texts_of(update).get(VECTOR)) for update in lacking}
    stored = {item: vector for item, vector in stored.items() if len(vector) == vectors.shape[1]}
    if not stored:
        return ids, vectors
    return Ids.of([*ids.take(), *stored]), np.vstack([vectors, np.array(list(stored.values()), vectors.dtype)])


def _drop_those_in_log(table: Table, timed: bool, types: EventTypes) -> None:
    """Without times, only the order tells a liking after a rejection from the log's own, so such pairs stay whole."""
    if timed:
        same = "abs(judged.time - stored.time) < 1000"
    else:
        typed = "SELECT log_user, log_item, meaning AS type FROM stored"
        same = f"(log_user, log_item) NOT IN (SELECT (log_user, log_item) FROM ({typed}) WHERE {is_negative(types)})"
    table.db.execute(
        f"""DELETE FROM stored WHERE place IN (
                SELECT stored.place FROM stored JOIN judged ON judged."user" = log_user AND judged.item = log_item
                WHERE fault ISNULL AND judged.type IS NOT DISTINCT FROM meaning AND {same})"""
    )


def _columns(events: Sequence[Event], types: EventTypes) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    kinds = (int, object, object, int, object, float, object, int)
    for name, kind, values in zip(Event._fields, kinds, zip(*events, strict=True), strict=True):
        columns[name] = np.array(values, kind)
    columns["meaning"] = np.array(list(_meanings(events, types)), object)
    return columns


def _meanings(events: Sequence[Event], types: EventTypes) -> Iterator[str]:
    """The name of the type that each event counts as."""
    for event in events:
        code = types.code_of(event.type, event.quantity)
        if code < len(types.names):
            yield types.names[code]
        else:
            yield RETURN if (event.quantity or 0) < 0 else event.type
