"""`retrieval-client store`: backing up, restoring and pruning."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from client.commands.live import Target
from retrieval.errors import DataError
from retrieval.query import duration
from retrieval.store.opening import open_backend
from retrieval.store.pairing import bundle_beside
from retrieval.support.console import Json, counted, grouped, make_app, print_json, say

if TYPE_CHECKING:
    from retrieval.store.backups import Moved

app = make_app("Back up, restore or prune the store.")


@app.command()
@grouped
def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="Where to write it.")], target: Target, as_json: Json = False
) -> None:
    """Copy the store into one file, while it is in use."""
    from retrieval.store.backups import back_up

    moved = back_up(store := open_backend(target.location()), file)
    print_json(moved) if as_json else say(f"Wrote {file} from {store.name}: {_account(moved)}")


@app.command()
@grouped
def restore(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="A backup, of either kind of store.")] = None,
    *,
    replace: Annotated[bool, Option("--replace", help="First remove the store's own events and items.")] = False,
    target: Target,
    as_json: Json = False,
) -> None:
    """Put back what the store lacks, from a backup and from what this machine knows to be hidden."""
    from retrieval.store import backups

    if replace and file is None:
        raise DataError("--replace needs a backup to put in the store's place. Name its FILE.")
    store = open_backend(target.location())
    blind = not store.journal.exists() and not store.look()[0].id
    moved, aside = backups.restore(store, file, replace=replace)
    print_json(moved) if as_json else say(f"Put back into {store.name}: {_account(moved)}")
    if aside:
        say(f"The store was damaged, and is now at {aside}. It holds users' events, so remove it.", stderr=True)
    if blind:
        unknown = "This machine has no record of the store. Forget again any user who was forgotten after the backup"
        say(f"{unknown}, or run `store restore` on a machine that served from it.", style="yellow", stderr=True)


@app.command()
@grouped
def prune(
    *,
    in_bundle: Annotated[
        bool, Option("--in-bundle", help="Remove the events and updates of items that --bundle has.")
    ] = False,
    older_than: Annotated[
        str | None, Option(metavar="DURATION", help="Remove the events dated over 90d, 12w, … ago.")
    ] = None,
    target: Target,
    as_json: Json = False,
) -> None:
    """Remove events that are no longer needed. Withdrawals, forgotten users and rejections stay."""
    from retrieval.live import prune
    from retrieval.model.formats import load_bundle
    from retrieval.model.formats.generations import kept_bundles

    age = None if older_than is None else duration(older_than)
    if older_than is not None and age is None:
        raise DataError(f"--older-than {older_than!r:.40} is not a duration such as 90d or 12w.")
    if not in_bundle and age is None:
        raise DataError("Say what to remove: --in-bundle, --older-than DURATION, or both.")
    store = open_backend(target.location())
    folder = target.folder or bundle_beside(target.location())
    if in_bundle and folder is None:
        raise DataError("--in-bundle needs the bundle being served. Name it with --bundle.")
    bundle = None if folder is None else load_bundle(folder, searchable=False)
    kept = [] if folder is None else kept_bundles(folder.parent)
    moved = prune(store, bundle, in_bundle=in_bundle, older_than=age, kept=kept)
    removed = f"{counted(moved.events, 'event')} and the updates of {counted(moved.items, 'item')}"
    line = f"Removed {removed} from {store.name}"
    print_json({"events": moved.events, "items": moved.items}) if as_json else say(line)


def _account(moved: "Moved") -> str:
    nouns = "event", "updated item", "withdrawn item", "forgotten user"
    return ", ".join(map(counted, (moved.events, moved.items, moved.withdrawn, moved.forgotten), nouns))
