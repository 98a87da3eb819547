"""Applying a log's returns. One that leaves its user some of the item is left out, and any other is a rejection.

The SQL changes `judged`, which has a row for each of the log's, with its `place` in the file, its `user`, `item`,
`time`, `type` and `quantity`. A row is left out, or *ruled out*, by giving it a `fault`.
"""

from collections.abc import Iterable

import numpy as np

from retrieval.kernels import NO_TIME
from retrieval.model.catalogue import REJECTIONS, EventTypes, Purchases
from retrieval.model.catalogue.event_types import RETURN, RETURNING
from retrieval.tables.sql import literals
from retrieval.tables.table import Table

PARTIAL = "partial return"


def is_among(names: Iterable[str]) -> str:
    """Return SQL for whether a row's type is one of these `names`. In a log without types, a row's type is empty."""
    return f"list_contains([{literals(names)}]::TEXT[], coalesce(type, ''))"


def is_negative(types: EventTypes) -> str:
    """Return SQL for whether a row's type is negative: one of the log's negatives, or a usual name that it lacks."""
    unknown = [name for name in REJECTIONS if name not in types.names]
    return is_among([*types.names[types.first_negative :], *unknown])


def type_returns(table: Table, negatives: Iterable[str]) -> None:
    """Give the type `return` to each row of `judged` with a negative quantity, unless it has one of the `negatives`."""
    table.db.execute(f"UPDATE judged SET type = '{RETURN}' WHERE quantity < 0 AND NOT {is_among(negatives)}")


def settle_returns(table: Table, types: EventTypes) -> None:
    """Rule the partial returns out of `judged`, and make the table `moves` of the units bought and returned.

    A target buys its quantity, or else 1. A negative quantity returns that many. A negative type that names a return
    takes back its quantity, or without one everything, which is written `-inf`. `EventTypes.units_of` does the same.
    """
    table.db.execute(
        f"""CREATE TABLE moves AS
            SELECT place, "user", item, time,
                   CASE WHEN {is_among(types.names[: types.targets])} THEN coalesce(quantity, 1)
                        WHEN quantity < 0 THEN quantity
                        WHEN {is_negative(types)} AND regexp_matches(type, '{RETURNING}')
                            THEN coalesce(-abs(nullif(quantity, 0)), '-inf'::DOUBLE)
                   END AS units
            FROM judged WHERE fault ISNULL AND units != 0 AND (SELECT count(quantity) > 0 FROM judged)"""
    )
    in_order = 'PARTITION BY "user", item ORDER BY time, units < 0, place'
    table.db.execute(
        f"""WITH returned AS (FROM moves SEMI JOIN (FROM moves WHERE units < 0) USING ("user", item)),
                 -- A return of everything is one of as much as was ever bought.
                 finite AS (SELECT *, if(isfinite(units), units,
                                         -sum(greatest(units, 0)) OVER (PARTITION BY "user", item)) AS step
                            FROM returned),
                 sums AS (SELECT *, round(sum(step) OVER ({in_order}), 6) AS total FROM finite),
                 -- A return of what was bought before the log began is no debt on later purchases.
                 lefts AS (SELECT place, units, total - least(0, min(total) OVER ({in_order})) AS kept FROM sums)
            UPDATE judged SET fault = '{PARTIAL}'
            WHERE place IN (SELECT place FROM lefts WHERE units < 0 AND kept > 0)"""
    )


def purchases_of(table: Table) -> Purchases | None:
    """Return the rows of `moves`, numbered by the tables `users` and `items`, or None if no event had a quantity."""
    columns = table.db.execute(
        f"""SELECT users.number AS users, items.number AS items, coalesce(time, ({NO_TIME})::BIGINT) AS times, units
            FROM moves JOIN users ON users.id = "user" JOIN items ON items.id = item ORDER BY 1, 3, place"""
    ).fetchnumpy()
    if not len(columns["units"]):
        return None
    return Purchases._make(np.asarray(columns[name]) for name in Purchases._fields)
