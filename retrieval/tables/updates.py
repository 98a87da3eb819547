"""A file of changes to items. Unlike an items file, it may have no bad row at all."""

from retrieval.errors import DataError
from retrieval.tables import Rows, is_frame
from retrieval.tables.ids import NEVER_A_VALUE, id_expression
from retrieval.tables.items import cell_expression, id_column
from retrieval.tables.mind import find_news, read_news
from retrieval.tables.names import named, plain
from retrieval.tables.tables import as_path, open_table


def read_updates(
    rows: Rows,
    limit: int,
    encoding: str = "utf-8",
    *,
    column: str | None = None,
    hint: str | None = None,
    clear: bool = False,
) -> list[dict[str, str | None]]:
    """Rows for `Store.update_items`. `column` holds the ids, or else `hint` may. With `clear`, empty cells count."""
    if not is_frame(rows) and (news := find_news(as_path(rows), encoding)):
        catalogue, _ = read_news(news, encoding)
        names = ["item", "title", *catalogue.attributes]
        columns = [texts.take() for texts in (catalogue.titles, *catalogue.attributes.values())]
        found = list(zip(catalogue.ids.take(), *columns, strict=True))
    else:
        names, found = _table(rows, limit, encoding, column, hint)
    return [{name: cell for name, cell in zip(names, row, strict=True) if clear or cell} for row in found]


def _table(
    given: Rows, limit: int, encoding: str, column: str | None, hint: str | None
) -> tuple[list[str], list[tuple[str | None, ...]]]:
    with open_table(given, encoding, list(filter(None, [column or hint]))) as table:
        path = table.path
        if not table.header:
            raise DataError(f"{path} has no header. Add a line that names its columns, such as item,title,price.")
        item = named(table.columns, column, "--item-column") if column else id_column(table, hint)
        if clashing := [name for name in table.columns if name != item and plain(name) == "item"]:
            raise DataError(f"The ids of {path} are in {item}, so no other column may be named {clashing[0]}.")
        if table.load(table.columns, limit + 1) > limit:
            raise DataError(f"{path} has over {limit:,} rows, which is the most for one call. Split it.")
        if table.malformed:
            raise DataError(f"The fields of {table.first_malformed} do not match the rest. Nothing was changed.")
        others = [name for name in table.columns if name not in (item, *table.nested)]
        cells = "".join(
            f", if({table.key(name)} IN {NEVER_A_VALUE}, NULL, {cell_expression(table, name)})" for name in others
        )
        found = table.db.execute(f"SELECT {id_expression(table, item)}{cells} FROM cells ORDER BY rowid").fetchall()
    rows: dict[str, tuple[str | None, ...]] = {}
    for number, row in enumerate(found, 1):
        if not any(row) or list(row[1:]) == others != []:  # An empty line, or the header again.
            continue
        if number == len(found) and plain(row[0] or "") in ("total", "totals", "grandtotal", "sum"):
            raise DataError(f"The last row of {path} is a total, and no item. Remove it. Nothing was changed.")
        if row[0] is None or rows.setdefault(row[0], row) != row:
            fault = "has no id" if row[0] is None else f"differs from an earlier row of item {row[0]!r:.40}"
            raise DataError(f"Row {number:,} after the header of {path} {fault}. Nothing was changed.")
    return ["item", *others], list(rows.values())
