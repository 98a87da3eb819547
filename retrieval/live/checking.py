"""Holding writes against the bundle that will serve them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from retrieval.bundle import Bundle
from retrieval.errors import DataError
from retrieval.live.items import Naming
from retrieval.store.rows import VECTOR, checked_id, limited, numbers_in
from retrieval.store.verbs import Store


class BundleStore(Store):
    """It reads a table of events as the bundle's fit did, and refuses items that the bundle cannot use."""

    def __init__(self, location: str, bundle: Bundle, point_out: Callable[[list[str]], None] = lambda _: None) -> None:
        super().__init__(location)
        self._bundle, self._types, self._point_out = bundle, bundle.histories.event_types, point_out

    def _checked(self, rows: Iterable[Any]) -> dict[str, dict[str, str]]:
        given: Any = rows if isinstance(rows, Mapping) else list(limited("rows", rows))
        items = super()._checked(given)
        self._point_out(_check_updates(self._bundle, items, given))
        return items


def _check_updates(bundle: Bundle, items: dict[str, dict[str, str]], given: Sequence[Mapping[str, Any]]) -> list[str]:
    """Refuse what the bundle cannot use. Returns what may be a slip."""

    def refusal(item: str, name: str, problem: str) -> DataError:
        number = max(n for n, row in enumerate(given, 1) if checked_id("item", row["item"]) == item)
        return DataError(f"Row {number:,}: `{name}` of item {item!r:.40} {problem}. Nothing was changed.", field=name, row=number)

    catalogue, intake, naming = bundle.catalogue, bundle.intake, Naming(bundle.catalogue)
    rows = {item: naming.row(fields) for item, fields in items.items()}
    names, notes = dict.fromkeys(name for row in rows.values() for name in row.attributes), []
    for name in filter(catalogue.attributes.__contains__, names):
        values = {row.attributes.get(name): item for item, row in rows.items()}
        for text in catalogue.searchable.misfits(name, values)[:1]:
            example = next(filter(None, catalogue.attribute(name)))
            raise refusal(values[text], name, f"is {text!r:.40}, and the catalogue's are written like {example!r:.40}")
    if unknown := [name for name in names if name not in catalogue.attributes]:
        known = ", ".join(catalogue.attributes) or "none"
        notes.append(f"New attributes: {', '.join(unknown):.200}. The bundle has {known:.200}.")
    new = [item for item, row in zip(rows, catalogue.ids.find(list(rows)), strict=True) if row < 0]
    by_vector = intake is not None and intake.features == "given"
    for item in new:
        if intake and by_vector and rows[item].vector and len(numbers_in(rows[item].vector)) != intake.width:
            raise refusal(item, VECTOR, f"is not {intake.width} numbers")
    if new:
        waiting = intake is None or (by_vector and not any(rows[item].vector for item in new))
        notes.append(
            f"New to the bundle: {len(new):,} of the items, such as {new[0]!r:.40}."
            + " The model cannot place them by these columns, so they are recommended once they have events." * waiting
        )
    return notes
