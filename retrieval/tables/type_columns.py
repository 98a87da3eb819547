"""Which column holds the events' types, where a table has several that might, such as `event` and `type`.

`EVENT` has the usual names of such a column, in `tiers` of which the first is the likeliest. A table's `extras` are its
nested fields, such as `context.type`, and the columns that come from folders' names.
"""

import re
from collections.abc import Collection, Sequence

from retrieval.tables.names import EVENT, plain
from retrieval.tables.table import Table

# A column with one of these names may hold the event's type, or may describe the item.
_VAGUE_NAMES = ("type", "kind", "subtype")
# A pattern found in the name of something that a user does. `pv` is a page view.
_ACTION = re.compile(
    r"click|view|purchas|buy|bought|cart|basket|order|like|rat(e|ing)|play|watch|listen|read|wish|fav|share|impression"
    r"|return|refund|hide|skip|checkout|transaction|search|download|bookmark|^pv$"
)


def may_hold_types(column: str) -> bool:
    """Whether the name of a `column` allows that it holds event types."""
    return EVENT.fits(column) or plain(column.rpartition(".")[2]) in _VAGUE_NAMES


def holds_actions(table: Table, column: str, known: Collection[str] = ()) -> bool:
    """Whether most cells of a `column` of a `table` say what someone did, or are among the `known` types."""
    cells = [cell.lower() for cell in table.sample[column]]
    actions = {cell for cell in set(cells) if cell in known or _ACTION.search(cell)}
    return 2 * sum(cell in actions for cell in cells) > len(cells)


def likeliest_type_columns(table: Table, columns: Sequence[str], known: Collection[str] = ()) -> list[str]:
    """Those of these `columns` of a `table` that are likeliest to hold its event types. Several cannot be told apart.

    The values count before the name, since some trackers write `interaction` or `track` under `event` on every row.
    `known` holds the types of a model that the events are for.
    """
    likelihoods = {}
    for column in filter(may_hold_types, columns):
        has_actions = holds_actions(table, column, known)
        is_plain = column not in table.extras
        if has_actions or EVENT.fits(column) or (is_plain and plain(column) == "type"):
            varies = len({cell.lower() for cell in table.sample[column]}) > 1
            has_likeliest_name = plain(column) in EVENT.tiers[0]
            # Tuples compare from the left, so each piece of evidence outweighs all those after it.
            likelihoods[column] = (has_actions, varies, is_plain, EVENT.fits(column), has_likeliest_name)
    best = max(likelihoods.values(), default=None)
    return [column for column, likelihood in likelihoods.items() if likelihood == best]
