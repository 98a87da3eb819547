"""What columns are usually called, and choosing one by its name.

Names are compared in their *plain* form, without case, spaces or punctuation.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from retrieval.errors import DataError


@dataclass(frozen=True)
class Role:
    """What a column can hold, such as the user, and the names that such a column has.

    `tiers` holds plain names, likeliest first. Two columns of one tier cannot be told apart.
    """

    name: str
    tiers: tuple[frozenset[str], ...]
    endings: tuple[str, ...] = ()
    """A plain name with one of these endings suits the role, if no column is in any tier."""

    @property
    def flag(self) -> str:
        """The flag that chooses this role's column."""
        return f"--{self.name}-column"

    def matches(self, columns: Sequence[str]) -> list[str]:
        """Those of these `columns` that are in the likeliest tier that has any, or else have one of the `endings`."""
        for tier in self.tiers:
            in_tier = [column for column in columns if plain(column) in tier]
            if in_tier:
                return in_tier
        return [column for column in columns if plain(column).endswith(self.endings)]

    def fits(self, column: str) -> bool:
        """Whether the name of a `column` suits this role."""
        return bool(self.matches([column]))


def _names(stems: str, suffixes: str = "") -> frozenset[str]:
    """Each of the words in `stems`, followed by each of those in `suffixes`."""
    return frozenset(map("".join, product(stems.split(), suffixes.split() or [""])))


_USERS = "user customer cust client member visitor household reviewer reader buyer shopper account person player"
_ITEMS = "item product movie film article news book song track video sku stock content game business"
_KEYS = "id key no number code idx uuid"

USER = Role(
    "user",
    (_names(_USERS, _KEYS) | {"uid"}, _names(_USERS), _names(_USERS, "name"), _names("session sessionid")),
    ("userid", "customerid", "visitorid"),
)
# `stock` alone is left out of the second tier: `stock_code` names an item, and `stock` does not.
ITEM = Role(
    "item",
    (_names(_ITEMS, _KEYS) | {"iid", "parentasin"}, _names(_ITEMS.replace("stock ", "") + " asin isbn")),
    ("itemid", "productid", "articleid"),
)
ITEM_LIST = Role(
    "item", (_names(_ITEMS, "ids idlist idseq list seq sequence"), _names("item product article sku", "s"))
)
"""For a column that holds all the items of a basket or a history."""
TIME = Role("time", (_names("timestamp ts datetime eventtime unixtime unixreviewtime"), _names("time date")))
TITLE = Role("title", (_names("title headline") | _names(_ITEMS, "title name"), _names("name"), _names("description")))
TOPIC = Role(
    "topic",
    (
        _names("topic category genre genres section"),
        _names("department categories topics maincategory"),
        _names(_ITEMS, "category") | _names("topic category genre section", "name"),
        _names("topic category genre section", _KEYS),
    ),
)
SUBTOPIC = Role("subtopic", (_names("subtopic subcategory subgenre subsection"),))

EVENT = Role(
    "event",
    (
        _names("event action behavior behaviour interaction", "type name kind") | _names("activity feedback", "type"),
        _names("event action behavior behaviour interaction verb"),
    ),
)

# A pattern for the plain name of a column of quantities.
QUANTITY = re.compile(
    r"(order|ordered|item|lineitem|sales|line)?(quantity|qty|units|amount|count|menge)(ordered|sold)?"
)

# The plain names that show a row to be a header.
_KNOWN = frozenset({"id"}).union(*(tier for role in (USER, ITEM, TIME, TITLE, TOPIC) for tier in role.tiers))


def plain(name: str) -> str:
    """A `name` as names are compared: `Customer ID` and RecBole's `customer_id:token` are both `customerid`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())


def is_known(name: str) -> bool:
    """Whether a column's `name` is a usual one, and so shows that its row is a header."""
    return plain(name) in _KNOWN


def named(columns: Sequence[str], value: str, flag: str) -> str:
    """Return the one of these `columns` that the `value` of a `flag` names, by name or by number."""
    if value in columns:
        return value
    alike = [column for column in columns if plain(column) == plain(value)]
    if len(alike) == 1:
        return alike[0]
    if value.isdecimal() and 1 <= int(value) <= len(columns):
        return columns[int(value) - 1]
    raise DataError(f"{flag} {value} names no one column. Give a number from 1, or one of: {listed(columns)}.")


def choose(role: Role, columns: Sequence[str]) -> str | None:
    """The one of these `columns` whose name suits a `role`, if any does. It is an error if two suit it equally."""
    matches = role.matches(columns)
    if len(matches) > 1:
        raise DataError(f"Any of {listed(matches)} could be the {role.name} column. Choose with {role.flag}.")
    return matches[0] if matches else None


def listed(columns: Sequence[str]) -> str:
    """The names of the first 20 of these `columns`, between commas, for a message."""
    return ", ".join(f"{column:.40}" for column in columns[:20]) + (", …" if len(columns) > 20 else "")
