"""`retrieval-client update-items`."""

from typing import Annotated

from typer import Argument, Option

from client.commands.live import Target, point_out
from retrieval.store.rows import MAX_AT_ONCE
from retrieval.support.console import Json, counted, grouped, print_json, say


@grouped
def update_items(
    file: Annotated[str, Argument(metavar="FILE", help="A table of ids, with titles or any attributes.")],
    *,
    item_column: Annotated[str | None, Option(metavar="COLUMN", help="By name, or by number from 1.")] = None,
    clear_empty: Annotated[
        bool, Option("--clear-empty", help="An empty cell takes a value away, and does not leave it as it is.")
    ] = False,
    encoding: Annotated[str, Option(metavar="NAME", help="Of a text file.")] = "utf-8",
    target: Target,
    as_json: Json = False,
) -> None:
    """Change items' titles and attributes, and add items, all or none. The next query reflects them."""
    from retrieval.live import BundleStore
    from retrieval.model.formats import load_bundle
    from retrieval.tables.updates import read_updates

    bundle = target.folder and load_bundle(target.folder, searchable=False)
    notes = [] if bundle else ["No id or value was checked. For that, name the served bundle with --bundle."]
    store = BundleStore(target.location(), bundle, target.folder, notes.extend) if bundle else target.open()
    hint = bundle.catalogue.columns.item if bundle else None
    rows = read_updates(file, MAX_AT_ONCE, encoding, column=item_column, hint=hint, clear=clear_empty)
    count = store.update_items(rows)
    others = f"; {len(rows) - count:,} were so already" * (count < len(rows))
    print_json({"updated": count}) if as_json else say(f"Updated {counted(count, 'item')} in {store}{others}")
    for note in notes:
        point_out(note)
