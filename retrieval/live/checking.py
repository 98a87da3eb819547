"""Checking updates of items against the bundle that will serve them.

An update comes as the caller's `rows`, which are dictionaries with an item's id under `item`. Each item's fields then
become a `Row`: its title, its attributes under the catalogue's own names, and its vector as text.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from retrieval.errors import DataError
from retrieval.live.naming import Naming, Row
from retrieval.live.placing import Placer
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import EventTypes
from retrieval.model.catalogue.values import fits
from retrieval.model.formats import load_bundle
from retrieval.store.backend import Versions
from retrieval.store.rows import VECTOR, checked_id, checked_items, numbers_in
from retrieval.store.verbs import FolderStore


class BundleStore(FolderStore):
    """The store at `location`, for a writer that has the `bundle`. It refuses items that the bundle cannot use.

    `folder` is where the user keeps the bundle. `point_out` is called with notes on what may be a mistake in an update,
    and `after_write` after each write of events or items.
    """

    def __init__(
        self,
        location: str,
        bundle: Bundle,
        folder: Path | None = None,
        point_out: Callable[[list[str]], None] = lambda notes: None,
        after_write: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(location, folder)
        self._bundle = bundle
        self._point_out = point_out
        self._after_write = after_write

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy loads the bundle again if its folder is known, and so goes on checking items."""
        if self._bundle_folder is None:
            return super().__reduce__()
        return _reopen, (self._location, self._bundle_folder.absolute())

    def _event_types(self) -> EventTypes | None:
        return self._bundle.histories.event_types

    def _checked(self, rows: list[Any]) -> dict[str, dict[str, str]]:
        """The text of each field, by item, once these `rows` have passed the store's checks and the bundle's."""
        items = checked_items(rows)
        catalogue = self._bundle.catalogue
        naming = Naming(catalogue)
        named = {item: naming.row(texts) for item, texts in items.items()}
        unknown = catalogue.ids.find(list(named)) < 0
        new = {item: row for (item, row), is_new in zip(named.items(), unknown, strict=True) if is_new}
        _refuse_misfits(self._bundle, named, rows)
        _refuse_vectors(self._bundle, new, rows)
        self._point_out(self._notes(named, new))
        return items

    def _wrote(self, versions: Versions) -> None:
        super()._wrote(versions)
        self._after_write()

    def _notes(self, named: Mapping[str, Row], new: Mapping[str, Row]) -> list[str]:
        """Notes on what may be a mistake in an update. `named` has all its items, and `new` those the bundle lacks."""
        attributes = self._bundle.catalogue.attributes
        notes = []
        names = dict.fromkeys(name for row in named.values() for name in row.attributes if name not in attributes)
        if names:
            notes.append(
                f"New attributes: {', '.join(names):.200}. The bundle has {', '.join(attributes) or 'none':.200}."
            )
        if new:
            notes.append(f"New to the bundle: {len(new):,} of the items, such as {next(iter(new))!r:.40}.")
        placer = Placer(self._bundle)
        doubtful = [item for item, row in new.items() if not placer.is_an_item(row)]
        if doubtful:
            notes.append(
                f"{len(doubtful):,} of those, such as {doubtful[0]!r:.40}, may be mistyped ids. "
                "Unless an earlier update has described them, they are not recommended until they have a title, a "
                "category, a vector or an event."
            )
        return notes


def _reopen(location: str, folder: Path) -> BundleStore:
    return BundleStore(location, load_bundle(folder, searchable=False), folder)


def _refuse_misfits(bundle: Bundle, named: Mapping[str, Row], rows: Sequence[Mapping[str, Any]]) -> None:
    """Raise if a value does not fit its attribute's form, such as a word in a column of numbers.

    `named` has the fields of each updated item. The caller's `rows` serve only to say where the fault is.
    """
    catalogue = bundle.catalogue
    for item, row in named.items():
        for name, text in row.attributes.items():
            if not fits(catalogue.searchable.form(name), text):
                # An attribute gets its form from the catalogue's values, so it has one to show.
                example = next(filter(None, catalogue.attribute(name)))
                problem = f"is {text!r:.40}, and the catalogue's are written like {example!r:.40}"
                raise _refusal(rows, item, name, problem)


def _refuse_vectors(bundle: Bundle, new: Mapping[str, Row], rows: Sequence[Mapping[str, Any]]) -> None:
    """Raise if the model was fitted on vectors that the user gave, and a `new` item's vector has another length."""
    intake = bundle.intake
    if intake is None or intake.features != "given":
        return
    for item, row in new.items():
        if row.vector and len(numbers_in(row.vector)) != intake.width:
            raise _refusal(rows, item, VECTOR, f"is not {intake.width} numbers")


def _refusal(rows: Sequence[Mapping[str, Any]], item: str, name: str, problem: str) -> DataError:
    """The error for the field `name` of an `item`. It points at the last of the `rows` that gives it that field."""
    numbers = [number for number, row in enumerate(rows, 1) if checked_id("item", row["item"]) == item]
    with_field = [number for number in numbers if name in rows[number - 1]]
    number = max(with_field or numbers)  # A row may spell the field's name otherwise.
    message = f"Row {number:,}: `{name}` of item {item!r:.40} {problem}. Nothing was changed."
    return DataError(message, field=name, row=number)
