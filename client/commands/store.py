"""`retrieval-client store`: backing up, restoring and pruning."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from client.commands.store_flags import StoreFlags, warn
from retrieval.errors import DataError
from retrieval.store.opening import open_backend
from retrieval.store.pairing import bundle_beside
from retrieval.support.console import Json, counted, grouped, make_app, print_json, say
from retrieval.support.times import duration

if TYPE_CHECKING:
    from retrieval.store.backups import Moved

app = make_app("Back up, restore or prune the store.")


@app.command()
@grouped
def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="The file to write the backup to.")],
    store_flags: StoreFlags,
    as_json: Json = False,
) -> None:
    """Copy the store into one file. It can stay in use meanwhile."""
    from retrieval.store.backups import back_up

    store = open_backend(store_flags.location())
    copied = back_up(store, file)
    if as_json:
        print_json(copied)
    else:
        say(f"Wrote {file} from {store.name}: {_summary(copied)}")


@app.command()
@grouped
def restore(
    file: Annotated[
        Path | None,
        Argument(
            metavar="[FILE]",
            help="A file that `store backup` wrote, from SQLite or from Redis. Without it, only this machine's record "
            "of withdrawn items and forgotten users is put back.",
        ),
    ] = None,
    *,
    replace: Annotated[
        bool, Option("--replace", help="Remove the store's own events and item updates before the backup's are added.")
    ] = False,
    store_flags: StoreFlags,
    as_json: Json = False,
) -> None:
    """Put back what the store has lost.

    It adds what the store lacks from a backup, and from this machine's record of withdrawn items and forgotten users.
    """
    from retrieval.store import backups

    if replace and file is None:
        raise DataError("--replace needs a backup to put in the store's place. Name its FILE.")
    store = open_backend(store_flags.location())
    # The journal is this machine's own record of the store's withdrawn items and forgotten users.
    is_unknown_here = False
    if not store.journal.exists():
        versions, _ = store.look()
        is_unknown_here = not versions.id  # A store has no id until something is written to it.
    restored, damaged_file = backups.restore(store, file, replace=replace)

    if as_json:
        print_json(restored)
    else:
        say(f"Put back into {store.name}: {_summary(restored)}")
    if damaged_file:
        say(f"The store was damaged, and is now at {damaged_file}. It holds users' events, so remove it.", stderr=True)
    if is_unknown_here:
        warn(
            "This machine has no record of the store. Forget again any user who was forgotten after the backup, "
            "or run `store restore` on a machine that served from it."
        )


@app.command()
@grouped
def prune(
    *,
    in_bundle: Annotated[
        bool, Option("--in-bundle", help="Remove the events and item updates that the bundle was already fitted on.")
    ] = False,
    older_than: Annotated[
        str | None, Option(metavar="DURATION", help="Remove the events that are older than this, such as 90d or 12w.")
    ] = None,
    store_flags: StoreFlags,
    as_json: Json = False,
) -> None:
    """Remove events that are no longer needed from the store. Withdrawals, forgotten users and rejections stay."""
    from retrieval import live
    from retrieval.model.formats import load_bundle
    from retrieval.model.formats.generations import kept_bundles

    max_age = _parse_older_than(older_than)
    if not in_bundle and max_age is None:
        raise DataError("Say what to remove: --in-bundle, --older-than DURATION, or both.")
    location = store_flags.location()
    store = open_backend(location)
    folder = store_flags.folder or bundle_beside(location)
    if in_bundle and folder is None:
        raise DataError("--in-bundle needs the bundle being served. Name it with --bundle.")
    bundle = None if folder is None else load_bundle(folder, searchable=False)
    # A rollback may return to a bundle that `refresh` has kept, so --in-bundle spares what any of those lacks.
    kept = [] if folder is None else kept_bundles(folder.parent)
    removed = live.prune(store, bundle, in_bundle=in_bundle, older_than=max_age, kept=kept)

    if as_json:
        print_json({"events": removed.events, "items": removed.items})
    else:
        events = counted(removed.events, "event")
        items = counted(removed.items, "item")
        say(f"Removed {events} and the updates of {items} from {store.name}")


def _parse_older_than(text: str | None) -> int | None:
    """The duration in milliseconds, if one was given."""
    if text is None:
        return None
    milliseconds = duration(text)
    if milliseconds is None:
        raise DataError(f"--older-than {text!r:.40} is not a duration such as 90d or 12w.")
    return milliseconds


def _summary(moved: "Moved") -> str:
    counts = [
        counted(moved.events, "event"),
        counted(moved.items, "updated item"),
        counted(moved.withdrawn, "withdrawn item"),
        counted(moved.forgotten, "forgotten user"),
    ]
    return ", ".join(counts)
