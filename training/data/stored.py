"""Reading a store beside a log.

A store is *pruned* of the events that the bundles have. The run then holds the only copy of those that its log lacks,
and the next fit *inherits* them from it.

The SQL works on two tables. `judged` has a row for each of the log's, with its `place` in the file, its `user`, `item`,
`time` and `type`, and a `fault` that says why it is no event. To *rule out* a row is to give it a fault. `stored` has
the store's events until they are added to `judged`.
"""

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
    """A store's events and item updates, together with those that earlier runs keep of it.

    Args:
        location: The store's file or URL.
        earlier: The runs before this fit.
    """

    def __init__(self, location: str, earlier: Earlier) -> None:
        self._store = open_backend(location)
        self._hidden = read_hidden(self._store)  # The store's marks, of which this reads forgotten users and merges.
        self._read_at = wall_clock()
        self.notes: list[str] = []
        self._inherited = self._inheritance(earlier)
        self._pages: list[bytes] = []  # The stored events that the log lacks, packed for the run to keep.
        # Empty `Versions` ask for every item update since the store's start.
        self.updates = _merged_updates(self._inherited.updates, self._store.changes(Versions(), ["item"]).changes)

    @property
    def kept(self) -> Kept:
        """What the run is to keep of the store. It is complete once `merge_into` has been called."""
        return Kept(self._read_at, self._pages, self.updates)

    @property
    def read(self) -> StoreRead:
        """What the bundle notes of this reading of the store. It is complete once `merge_into` has been called."""
        return StoreRead(self._read_at, run_keeps_some=bool(self._pages or self.updates))

    @property
    def forgotten(self) -> list[str]:
        """The users of whom a run must hold nothing."""
        return self._hidden.all_of("forgotten")

    def merge_into(self, table: Table, timed: bool, types: EventTypes) -> None:
        """Add the events that the log lacks to the table `judged`, rule out forgotten users, and join guests.

        Args:
            table: The log, whose rows have been judged.
            timed: Whether the log has times. If not, the store's events lose theirs.
            types: The log's event types, as one of which each stored event counts.
        """
        table.db.execute("ALTER TABLE judged ADD COLUMN guest TEXT")
        if not self._hidden.versions.id:  # A store gets its id with its first write.
            self.notes.append(f"Nothing has been written to the store at {self._store.name} yet.")
            return
        self._load(table, types)
        _spell_ids_as_in_log(table)
        self._rule_out_forgotten(table)
        self._join_guests(table)
        stored_count = table.value("SELECT count(*) FROM stored")
        _drop_those_in_log(table, timed, types)
        self._pages += _packed_pages(table)
        added_count = _append_to_log(table, timed)
        if not table.value("SELECT count(*) FROM judged WHERE fault ISNULL"):
            raise StoreError(f"Every user of the log is forgotten in {self._store.name}, so there is nothing to learn.")
        others = f"its other {stored_count - added_count:,} are in the log"
        self.notes.append(f"{added_count:,} of the rows are from the store at {self._store.name}; {others}.")

    def _inheritance(self, earlier: Earlier) -> Kept:
        """Return the events and updates that an earlier run keeps for the store. None are needed until it is pruned."""
        nothing = Kept(0, [], [])
        # None if the store was never pruned, and 0 if no run has the only copy of what was. Otherwise it is the time at
        # which the fit of that run read the store.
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
        """Make the table `stored` of the store's events and the inherited ones, without those of forgotten users.

        Its column `meaning` is the type that an event counts as. `log_user` and `log_item` will hold the ids as the log
        spells them.
        """
        db = table.db
        db.execute(
            """CREATE TABLE sent (number BIGINT, "user" TEXT, item TEXT, time BIGINT, type TEXT, quantity DOUBLE,
                                  key TEXT, arrived BIGINT, meaning TEXT);
               SET pandas_analyze_sample = 0"""
        )
        for page in chain(self._inherited.events(), pages(self._store, _AT_ONCE)):
            events = [event for event in page if event.arrived > self._hidden.forgotten_at(event.user)]
            if events:
                db.register("part", _columns(events, types)).execute("INSERT INTO sent BY NAME FROM part")
        # The earlier run and the store have the same event until it is pruned, so only the first of each `key` is kept.
        # Events that were sent without a time, whose keys start with `UNDATED`, must also have the same time.
        db.execute(
            f"""CREATE TABLE stored AS
                SELECT rowid AS place, * REPLACE (nullif(meaning, '') AS meaning), "user" AS log_user, item AS log_item,
                       NULL::TEXT AS guest
                FROM sent
                QUALIFY row_number() OVER (PARTITION BY key, if(key ^@ '{UNDATED}', time, 0) ORDER BY rowid) = 1;
                DROP TABLE sent"""
        )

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
    """Rule out the rejections whose type is not among the log's `types`, and the user's earlier events on their items.

    The model cannot learn from a type that it does not know, so such a rejection only takes back what came before it.
    """
    table.db.execute(
        f"""UPDATE judged SET fault = 'rejected' WHERE fault ISNULL AND NOT {is_among(types.names)};
            UPDATE judged SET fault = 'rejected' FROM (FROM judged WHERE fault = 'rejected') AS later
            WHERE judged.fault ISNULL AND judged."user" = later."user" AND judged.item = later.item
              AND (coalesce(judged.time, 0), judged.place) < (coalesce(later.time, 0), later.place)"""
    )


def guests_of(table: Table) -> Guests | None:
    """Return the guest id that each event of `judged` came with, in the histories' order. None if none had one."""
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
    """Add the store's vectors of the items that a file of vectors lacks.

    Args:
        ids: The file's items.
        vectors: `[items, width]`: the file's vectors.
        updates: The store's item updates. One without a vector of that width is passed over.

    Returns:
        The ids and the vectors, with the store's after the file's.
    """
    is_lacking = ids.find([update.key for update in updates]) < 0
    added = {}
    for update in compress(updates, is_lacking):
        vector = numbers_in(texts_of(update).get(VECTOR))
        if len(vector) == vectors.shape[1]:
            added[update.key] = vector
    if not added:
        return ids, vectors
    added_vectors = np.array(list(added.values()), vectors.dtype)
    return Ids.of([*ids.take(), *added]), np.vstack([vectors, added_vectors])


def _merged_updates(inherited: Sequence[Change], in_store: Sequence[Change]) -> list[Change]:
    """Return one update for each item. The store's new items come after those that the earlier run had."""
    updates = {update.key: update for update in inherited}
    # `first` is the number of the write that first updated an item, by which new items are put in order.
    offset = max((update.first for update in updates.values()), default=0)
    for update in in_store:
        older = updates.get(update.key)
        if older is None:
            # Merging an update with itself leaves each of its fields once, with its newest text.
            updates[update.key] = merged(update, update)._replace(first=update.first + offset)
        else:
            updates[update.key] = merged(older, update)._replace(first=older.first)
    return list(updates.values())


def _spell_ids_as_in_log(table: Table) -> None:
    """Give `stored` the log's spelling of ids, such as `12.0` for the store's `12`, and define `plain` in SQL."""
    db = table.db
    db.execute(r"CREATE MACRO plain(id) AS regexp_replace(id, '^(-?[0-9]+)\.0+$', '\1')")
    for role in ("user", "item"):
        spelled = f"""SELECT DISTINCT "{role}" AS spelling FROM judged WHERE "{role}" LIKE '%.%0'"""
        db.execute(f"""UPDATE stored SET log_{role} = spelling FROM ({spelled}) WHERE "{role}" = plain(spelling)""")


def _packed_pages(table: Table) -> Iterator[bytes]:
    """Yield the events of `stored` as `Kept.pages`."""
    rows = table.db.execute(f"SELECT {_EVENT} FROM stored ORDER BY place")
    while page := rows.fetchmany(_AT_ONCE):
        yield packed(page)


def _append_to_log(table: Table, timed: bool) -> int:
    """Add the rows of `stored` to the end of `judged`, and return how many they are."""
    end_of_log = table.value("SELECT coalesce(max(time), 0) FROM judged WHERE fault ISNULL")
    latest_allowed = max(wall_clock(), end_of_log) + DAY
    return table.value(
        f"""INSERT INTO judged BY NAME
            SELECT place + (SELECT max(place) + 1 FROM judged) AS place, log_user AS "user", log_item AS item,
                   meaning AS type, quantity, guest, {"time" if timed else "NULL"} AS time,
                   CASE WHEN {timed} AND time > {latest_allowed} THEN 'dated in the future' END AS fault
            FROM stored"""
    )


def _drop_those_in_log(table: Table, timed: bool, types: EventTypes) -> None:
    """Delete from `stored` the events that the log has too.

    In a log without times, a stored liking that follows a rejection looks just like the log's own liking of that item,
    and deleting it would leave the item rejected. So if one of a user's stored events on an item is negative, all stay.
    """
    if timed:
        is_same_event = "abs(judged.time - stored.time) < 1000"  # Within a second.
    else:
        typed = "SELECT log_user, log_item, meaning AS type FROM stored"
        rejected_pairs = f"SELECT (log_user, log_item) FROM ({typed}) WHERE {is_negative(types)}"
        is_same_event = f"(log_user, log_item) NOT IN ({rejected_pairs})"
    table.db.execute(
        f"""DELETE FROM stored WHERE place IN (
                SELECT stored.place FROM stored JOIN judged ON judged."user" = log_user AND judged.item = log_item
                WHERE fault ISNULL AND judged.type IS NOT DISTINCT FROM meaning AND {is_same_event})"""
    )


def _columns(events: Sequence[Event], types: EventTypes) -> dict[str, np.ndarray]:
    """Return the `events` as the columns of the table `sent`."""
    dtypes = (int, object, object, int, object, float, object, int)  # In the order of the fields in `_EVENT`.
    values_by_field = zip(*events, strict=True)
    columns: dict[str, np.ndarray] = {}
    for name, dtype, values in zip(Event._fields, dtypes, values_by_field, strict=True):
        columns[name] = np.array(values, dtype)
    columns["meaning"] = np.array(list(_meanings(events, types)), object)
    return columns


def _meanings(events: Sequence[Event], types: EventTypes) -> Iterator[str]:
    """The name of the type that each event counts as."""
    for event in events:
        code = types.code_of(event.type, event.quantity)
        if code < len(types.names):
            yield types.names[code]
        else:  # A rejection whose type the log lacks. `take_back_rejected` applies it.
            yield RETURN if (event.quantity or 0) < 0 else event.type
