"""The commands that write to the store."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from client.commands.flags import DEFAULT_BUNDLE
from retrieval import Receipt
from retrieval.errors import DataError
from retrieval.query import plain_id
from retrieval.store.opening import USUAL_STORE, locate, open_backend
from retrieval.store.rows import MAX_AT_ONCE
from retrieval.store.verbs import FolderStore, Store, event_types_of
from retrieval.support.console import Json, counted, grouped, print_json, say, split_list
from retrieval.tables import name_of
from retrieval.tables.flags import RecordFlags

if TYPE_CHECKING:
    from retrieval.model.catalogue import EventTypes
    from retrieval.tables.events import EventRow


@dataclass(frozen=True)
class Target:
    store: Annotated[
        str | None, Option("--store", metavar="STORE", help="A SQLite file or a Redis URL.", show_default=USUAL_STORE)
    ] = None
    bundle: Annotated[
        Path | None, Option(metavar="DIR", help="The bundle being served.", show_default=str(DEFAULT_BUNDLE))
    ] = None

    def location(self) -> str:
        """Of the store to write to."""
        if self.bundle is not None and self.folder is None:
            raise DataError(f"There is no bundle at {self.bundle}. Check the path, or name the store with --store.")
        return locate(self.store, self.bundle or DEFAULT_BUNDLE)

    def open(self) -> Store:
        """The store to write to."""
        return Store(self.location()) if self.folder is None else FolderStore(self.location(), self.folder)

    def unknown(self, role: str, ids: Iterable[str]) -> list[str] | None:
        """Those of these `items` or `users` that the bundle lacks. None without a bundle."""
        from retrieval.model.formats import load_ids

        if self.folder is None:
            return None
        distinct = list(dict.fromkeys(ids))
        rows = load_ids(self.folder, role).find(distinct)
        return [name for name, row in zip(distinct, rows, strict=True) if row < 0]

    def note_unknown(self, items: Iterable[str], consequence: str) -> None:
        """Point out the ids that neither the bundle nor the store has. They may be new, or mistyped."""
        unknown = self.unknown("items", items)
        if not unknown:
            return
        added = open_backend(self.location()).changes_to("item", list(map(plain_id, unknown)))
        unknown = [item for item in unknown if plain_id(item) not in added]
        if unknown:
            lacks = f"{self.folder} lacks {counted(len(unknown), 'item')} of these, such as {unknown[0]!r:.40}."
            point_out(f"{lacks} {consequence}")

    @property
    def folder(self) -> Path | None:
        """The bundle to check ids against. A store that was named need not be the default bundle's."""
        folder = self.bundle or (DEFAULT_BUNDLE if self.store is None else None)
        return folder if folder is not None and (folder / "manifest.json").is_file() else None


def point_out(line: str) -> None:
    """Say something that may be a slip."""
    say(line, style="yellow", stderr=True)


@grouped
def record(
    file: Annotated[str | None, Argument(metavar="[FILE]", help="A table of events, read as a log is.")] = None,
    *,
    user: Annotated[str | None, Option(metavar="ID", help="For one event.")] = None,
    item: Annotated[str | None, Option(metavar="ID", help="For one event.")] = None,
    time: Annotated[str | None, Option("--time", metavar="TIME", help="For one event.", show_default="now")] = None,
    kind: Annotated[
        str | None, Option("--type", metavar="TYPE", help="Such as view, or hide.", show_default="the target")
    ] = None,
    event_id: Annotated[str | None, Option("--id", metavar="ID", help="For one event. An id counts once.")] = None,
    target: Target,
    flags: RecordFlags,
    as_json: Json = False,
) -> None:
    """Add one event, or a file of them. The next query reflects them, and sending them twice changes nothing.

    For one event, --quantity is a number.
    """
    from retrieval.model.catalogue import UNTYPED
    from retrieval.tables.events import EventRow

    store = target.open()
    if file is None and user is not None and item is not None:
        events = [EventRow(user, item, time, kind, _number(flags.quantity), event_id)]
        receipt = store.record(user, item, time, kind, events[0].quantity, event_id)
    elif file is not None and (user, item, time, event_id) == (None, None, None, None):
        events = _read(file, flags, kind, event_types_of(store))
        receipt = store.record_many(events)
    else:
        raise DataError("Give either a FILE of events, or one event with --user ID and --item ID.")
    if as_json:
        print_json(receipt)
    else:
        say(_account(receipt, store))
    target.note_unknown((event.item for event in events), "Their events count once the items are added.")
    types = event_types_of(store)
    if types is not None or target.folder is not None:
        types = types or UNTYPED
        names = {(event.type or "").lower() for event in events}
        for name in sorted(name for name in names if not types.knows(name))[:5]:
            point_out(types.note_on(name))


def _read(file: str, flags: RecordFlags, kind: str | None, known: "EventTypes | None") -> "list[EventRow]":
    """`kind` is the type of them all, if the file has none."""
    from retrieval.tables.events import read_events

    events = read_events(file, MAX_AT_ONCE, flags, None if kind else known)
    if kind and any(event.type for event in events.rows):
        raise DataError(f"{name_of(file)} gives each event's type. Leave --type out.")
    if events.left_out:
        say("Left out " + ", ".join(f"{count:,} ({why})" for why, count in events.left_out.items()), stderr=True)
    return [event._replace(type=kind) for event in events.rows] if kind else events.rows


def _number(quantity: str | None) -> float | None:
    try:
        return None if quantity is None else float(quantity)
    except ValueError:
        raise DataError(f"For one event, --quantity is a number such as 2 or -1, and not {quantity!r:.40}.") from None


def _account(receipt: Receipt, store: Store) -> str:
    parts = [f"Recorded {counted(receipt.recorded, 'event')} in {store}"]
    if receipt.repeated:
        parts.append(f"{receipt.repeated:,} there already")
    if receipt.forgotten:
        parts.append(f"{receipt.forgotten:,} left out, from before a user was forgotten")
    return "; ".join(parts)


Items = Annotated[list[str] | None, Argument(metavar="[ITEM]...", help="Ids, between spaces or commas.")]
ItemsFile = Annotated[str | None, Option("--items", metavar="FILE", help="Item ids, one on each line.")]


@grouped
def withdraw(items: Items = None, *, file: ItemsFile = None, target: Target, as_json: Json = False) -> None:
    """Take items out of every answer, until they are restored."""
    ids, store = _ids(items, file), target.open()
    count = store.withdraw(ids)
    others = f"; {len(ids) - count:,} withdrawn already" * (count < len(ids))
    print_json({"withdrawn": count}) if as_json else say(f"Withdrew {counted(count, 'item')} in {store}{others}")
    target.note_unknown(ids, "They stay withdrawn in a bundle that has them.")
    if target.folder is None:
        point_out("There is no bundle here to check the ids against. Name one with --bundle.")


@grouped
def restore(items: Items = None, *, file: ItemsFile = None, target: Target, as_json: Json = False) -> None:
    """Put withdrawn items back."""
    ids, store = _ids(items, file), target.open()
    count = store.restore(ids)
    others = f"; {len(ids) - count:,} had not been withdrawn" * (count < len(ids))
    print_json({"restored": count}) if as_json else say(f"Restored {counted(count, 'item')} in {store}{others}")


@grouped
def merge(
    source: Annotated[str, Argument(metavar="GUEST", help="The id that they had as a guest.")],
    into: Annotated[str, Argument(metavar="USER", help="The id that they have signed in with.")],
    target: Target,
    as_json: Json = False,
) -> None:
    """Join a guest's events to those of the user who has just signed in. It is safe to repeat."""
    store = target.open()
    merged = store.merge(source, into)
    if as_json:
        print_json({"merged": merged})
    elif merged:
        say(f"Merged guest {source} into user {into} in {store}")
    else:
        say(f"{source} and {into} are one user already in {store}")


@grouped
def forget(
    user: Annotated[str, Argument(metavar="USER", help="A user's id.")], target: Target, as_json: Json = False
) -> None:
    """Erase a user's stored events, and hide their history in every bundle."""
    store = target.open()
    count = store.forget(user)
    if not count and (unknown := target.unknown("users", [user])) != []:
        bundle = f"nor is there one in {target.folder}" if unknown else "and there is no --bundle to look in"
        point_out(f"The store had no user {user!r:.60}, {bundle}. Check the id.")
    if as_json:
        return print_json({"erased": count})
    say(f"Forgot user {user}: erased {counted(count, 'event')} from {store}")
    say("Their history in runs and bundles is hidden, and stays on disk until you replace those with `fit --store`.")


def _ids(items: list[str] | None, file: str | None) -> list[str]:
    from retrieval.tables.id_lists import read_ids
    from retrieval.tables.names import ITEM

    if not (ids := split_list(items) + ([] if file is None else read_ids(file, ITEM))):
        raise DataError("Name the items, or give --items FILE.")
    return list(dict.fromkeys(ids))
