"""The flags that say which store a command writes to, and which bundle its ids are checked against."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from client.commands.flags import DEFAULT_BUNDLE
from retrieval.errors import DataError
from retrieval.store.opening import USUAL_STORE, locate, open_backend
from retrieval.store.verbs import FolderStore, Store
from retrieval.support.console import counted, say
from retrieval.support.plain import plain_id


@dataclass(frozen=True)
class StoreFlags:
    """The store that a command works on, and the bundle that it is served with."""

    store: Annotated[
        str | None,
        Option(
            "--store",
            metavar="STORE",
            help="The store to work on: a SQLite file or a Redis URL.",
            show_default=USUAL_STORE,
        ),
    ] = None
    bundle: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The folder of the bundle that is served with the store.",
            show_default=str(DEFAULT_BUNDLE),
        ),
    ] = None

    @property
    def folder(self) -> Path | None:
        """The bundle to check ids against, if there is one."""
        if self.bundle is None and self.store is not None:
            return None  # A store that was named need not be the default bundle's.
        folder = self.bundle or DEFAULT_BUNDLE
        return folder if (folder / "manifest.json").is_file() else None

    def location(self) -> str:
        """The path or the URL of the store."""
        if self.bundle is not None and self.folder is None:
            raise DataError(f"There is no bundle at {self.bundle}. Check the path, or name the store with --store.")
        return locate(self.store, self.bundle or DEFAULT_BUNDLE)

    def open(self) -> Store:
        """Open the store for writing."""
        if self.folder is None:
            return Store(self.location())
        return FolderStore(self.location(), self.folder)

    def warn_of_unknown_items(self, items: Iterable[str], consequence: str) -> None:
        """Warn if neither the bundle nor the store has some of these `items`. They may be new, or mistyped.

        The warning ends in the sentence `consequence`. Without a bundle, nothing is checked.
        """
        if self.folder is None:
            return
        not_in_bundle = ids_not_in(self.folder, "items", items)
        if not not_in_bundle:
            return
        backend = open_backend(self.location())
        # An item that was added through the store has an update there, under the plain form of its id: 53 for 53.0.
        in_store = backend.changes_to("item", [plain_id(item) for item in not_in_bundle])
        unknown = [item for item in not_in_bundle if plain_id(item) not in in_store]
        if unknown:
            problem = f"{self.folder} lacks {counted(len(unknown), 'item')} of these, such as {unknown[0]!r:.40}."
            warn(f"{problem} {consequence}")


def ids_not_in(bundle: Path, role: str, ids: Iterable[str]) -> list[str]:
    """The distinct `ids` that the bundle in this folder lacks. `role` is `items` or `users`."""
    from retrieval.model.formats import load_ids

    distinct_ids = list(dict.fromkeys(ids))
    rows = load_ids(bundle, role).find(distinct_ids)
    return [name for name, row in zip(distinct_ids, rows, strict=True) if row < 0]


def warn(line: str) -> None:
    """Print a `line` on stderr about something that may be a slip."""
    say(line, style="yellow", stderr=True)
