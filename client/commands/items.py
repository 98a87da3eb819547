"""The commands that change items in the store: `update-items`, `withdraw` and `restore`."""

from typing import Annotated

from typer import Argument, Option

from client.commands.flags import Encoding
from client.commands.store_flags import StoreFlags, warn
from retrieval.errors import DataError
from retrieval.store.rows import MAX_AT_ONCE
from retrieval.support.console import Json, counted, grouped, print_json, say, split_list

Items = Annotated[
    list[str] | None, Argument(metavar="[ITEM]...", help="The ids of the items, separated by spaces or commas.")
]
ItemsFile = Annotated[
    str | None,
    Option("--items", metavar="FILE", help="Read the items' ids from this file, which has one on each line."),
]


@grouped
def update_items(
    file: Annotated[
        str,
        Argument(metavar="FILE", help="A table with a column of item ids, and columns of new titles or attributes."),
    ],
    *,
    item_column: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that holds the item ids, by name or by number from 1.")
    ] = None,
    clear_empty: Annotated[
        bool, Option("--clear-empty", help="Let an empty cell remove the item's value. Otherwise that value stays.")
    ] = False,
    encoding: Encoding = "utf-8",
    store_flags: StoreFlags,
    as_json: Json = False,
) -> None:
    """Change items' titles and attributes in the store, and add new items to it.

    The next query reflects the changes. If any row is refused, nothing is written.
    """
    from retrieval.live import BundleStore
    from retrieval.model.formats import load_bundle
    from retrieval.tables.updates import read_updates

    warnings: list[str] = []
    if store_flags.folder is None:
        warnings.append("No id or value was checked. For that, name the served bundle with --bundle.")
        store = store_flags.open()
        fitted_item_column = None
    else:
        bundle = load_bundle(store_flags.folder, searchable=False)
        # This store checks the updates against the bundle, and adds its notes on likely mistakes to `warnings`.
        store = BundleStore(store_flags.location(), bundle, store_flags.folder, warnings.extend)
        fitted_item_column = bundle.catalogue.columns.item
    rows = read_updates(file, MAX_AT_ONCE, encoding, column=item_column, hint=fitted_item_column, clear=clear_empty)
    updated = store.update_items(rows)

    if as_json:
        print_json({"updated": updated})
    else:
        line = f"Updated {counted(updated, 'item')} in {store}"
        if updated < len(rows):
            line += f"; {len(rows) - updated:,} were so already"
        say(line)
    for warning in warnings:
        warn(warning)


@grouped
def withdraw(items: Items = None, *, file: ItemsFile = None, store_flags: StoreFlags, as_json: Json = False) -> None:
    """Take items out of every answer, until they are restored."""
    ids = _distinct_ids(items, file)
    store = store_flags.open()
    withdrawn = store.withdraw(ids)

    if as_json:
        print_json({"withdrawn": withdrawn})
    else:
        line = f"Withdrew {counted(withdrawn, 'item')} in {store}"
        if withdrawn < len(ids):
            line += f"; {len(ids) - withdrawn:,} withdrawn already"
        say(line)
    store_flags.warn_of_unknown_items(ids, "They stay withdrawn in a bundle that has them.")
    if store_flags.folder is None:
        warn("There is no bundle here to check the ids against. Name one with --bundle.")


@grouped
def restore(items: Items = None, *, file: ItemsFile = None, store_flags: StoreFlags, as_json: Json = False) -> None:
    """Let withdrawn items be recommended again."""
    ids = _distinct_ids(items, file)
    store = store_flags.open()
    restored = store.restore(ids)

    if as_json:
        print_json({"restored": restored})
    else:
        line = f"Restored {counted(restored, 'item')} in {store}"
        if restored < len(ids):
            line += f"; {len(ids) - restored:,} had not been withdrawn"
        say(line)


def _distinct_ids(items: list[str] | None, file: str | None) -> list[str]:
    """The ids on the command line, and then those in the `file`."""
    from retrieval.tables.id_lists import read_ids
    from retrieval.tables.names import ITEM

    ids = split_list(items)
    if file is not None:
        ids += read_ids(file, ITEM)
    if not ids:
        raise DataError("Name the items, or give --items FILE.")
    return list(dict.fromkeys(ids))
