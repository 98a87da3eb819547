"""`retrieval-client record`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from client.commands.store_flags import StoreFlags, warn
from retrieval import Receipt
from retrieval.errors import DataError
from retrieval.store.rows import MAX_AT_ONCE
from retrieval.store.verbs import Store, event_types_of
from retrieval.support.console import Json, counted, grouped, print_json, say
from retrieval.tables import name_of
from retrieval.tables.flags import RecordFlags

if TYPE_CHECKING:
    from retrieval.model.catalogue import EventTypes
    from retrieval.tables.events import EventRow

_MOST_WARNINGS_OF_TYPES = 5


@grouped
def record(
    file: Annotated[
        str | None,
        Argument(
            metavar="[FILE]",
            help="A table of events, in any form that a log may have. Leave it out to add one event with --user and "
            "--item.",
        ),
    ] = None,
    *,
    user: Annotated[str | None, Option(metavar="ID", help="The id of the user, when you add one event.")] = None,
    item: Annotated[str | None, Option(metavar="ID", help="The id of the item, when you add one event.")] = None,
    time: Annotated[
        str | None,
        Option(
            "--time",
            metavar="TIME",
            help="When a single event happened, as an ISO date or epoch seconds or milliseconds.",
            show_default="now",
        ),
    ] = None,
    event_type: Annotated[
        str | None,
        Option(
            "--type",
            metavar="TYPE",
            help="The type of the event, such as view or hide. If a file has no types, all its events get it.",
            show_default="the type that the model predicts",
        ),
    ] = None,
    event_id: Annotated[
        str | None,
        Option("--id", metavar="ID", help="Your own id for a single event. It counts once, however often it is sent."),
    ] = None,
    store_flags: StoreFlags,
    reading: RecordFlags,
    as_json: Json = False,
) -> None:
    """Add one event, or a file of them, to the store.

    The next query reflects them, and sending them twice changes nothing.

    For one event, --quantity is a number and not a column.
    """
    from retrieval.tables.events import EventRow

    store = store_flags.open()
    describes_one_event = any(value is not None for value in (user, item, time, event_id))
    if file is None and user is not None and item is not None:
        quantity = _parse_quantity(reading.quantity)
        events = [EventRow(user, item, time, event_type, quantity, event_id)]
        receipt = store.record(user, item, time=time, type=event_type, quantity=quantity, id=event_id)
    elif file is not None and not describes_one_event:
        events = _read_file(file, reading, event_type, event_types_of(store))
        receipt = store.record_many(events)
    else:
        raise DataError("Give either a FILE of events, or one event with --user ID and --item ID.")

    if as_json:
        print_json(receipt)
    else:
        say(_summary(receipt, store))
    items = [event.item for event in events]
    store_flags.warn_of_unknown_items(items, "Their events count once the items are added.")
    _warn_of_unknown_types(events, event_types_of(store), has_bundle=store_flags.folder is not None)


def _parse_quantity(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return float(text)
    except ValueError:
        raise DataError(f"For one event, --quantity is a number such as 2 or -1, and not {text!r:.40}.") from None


def _read_file(
    file: str, reading: RecordFlags, event_type: str | None, known_types: "EventTypes | None"
) -> "list[EventRow]":
    """Read the events in a `file`. If there is an `event_type`, they all get it, and the file must give none."""
    from retrieval.tables.events import read_events

    # The model's `known_types` make the file's rows get their types as the log's did, which --type overrides.
    events = read_events(file, MAX_AT_ONCE, reading, None if event_type else known_types)
    if event_type and any(event.type for event in events.rows):
        raise DataError(f"{name_of(file)} gives each event's type. Leave --type out.")
    if events.left_out:
        counts = [f"{count:,} ({reason})" for reason, count in events.left_out.items()]
        say(f"Left out {', '.join(counts)}", stderr=True)
    if event_type:
        return [event._replace(type=event_type) for event in events.rows]
    return events.rows


def _summary(receipt: Receipt, store: Store) -> str:
    parts = [f"Recorded {counted(receipt.recorded, 'event')} in {store}"]
    if receipt.repeated:
        parts.append(f"{receipt.repeated:,} there already")
    if receipt.forgotten:
        parts.append(f"{receipt.forgotten:,} left out, from before a user was forgotten")
    return "; ".join(parts)


def _warn_of_unknown_types(events: "list[EventRow]", known_types: "EventTypes | None", *, has_bundle: bool) -> None:
    from retrieval.model.catalogue import UNTYPED

    if known_types is None and not has_bundle:
        return  # Nothing here tells which types the model knows.
    known_types = known_types or UNTYPED
    names = {(event.type or "").lower() for event in events}
    unknown_names = sorted(name for name in names if not known_types.knows(name))
    for name in unknown_names[:_MOST_WARNINGS_OF_TYPES]:
        warn(known_types.note_on(name))
