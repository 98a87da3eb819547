"""What a run keeps of the store, and what else a fit takes over from the run before it.

A fit may be given the same old log every night, while the store is pruned of what the last bundle has. So a run keeps
the store's events that its log lacked, and the store's updates of items, and the next fit reads them from there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from retrieval.model import formats
from retrieval.model.catalogue import ItemColumns
from retrieval.store.backend import Change, Event

_FILE = "stored.msgpack"


class Kept(Struct, frozen=True):
    """The events and the item updates that a run keeps of the store."""

    read_at: int
    """When the fit had read the store, in epoch milliseconds."""
    pages: list[bytes]
    """The store's events that the log lacked. Each page is a list of them, packed as MessagePack."""
    updates: list[Change]
    """One update for each item that was changed or added through the store."""

    def events(self) -> Iterator[list[Event]]:
        """Yield the events a page at a time, in the order of their arrival."""
        return (msgspec.msgpack.decode(page, type=list[Event]) for page in self.pages)

    def save(self, folder: Path) -> None:
        """Write the kept events and updates into the `folder` of a run that is being saved."""
        (folder / _FILE).write_bytes(msgspec.msgpack.encode(self))


def packed(events: Sequence[tuple]) -> bytes:
    """Pack rows that have the fields of an `Event` as one of `Kept.pages`."""
    return msgspec.msgpack.encode(events)


@dataclass(frozen=True)
class Earlier:
    """The runs that came before a fit: that of --from, and the one that it replaces."""

    folders: Sequence[Path] = ()
    """Their folders, the preferred one first. A folder need not exist."""
    must_be_whole: bool = False
    """Whether to refuse to go on without what was pruned from the store. A fit does, as it would lose that for good."""

    def kept(self, since: int = 0) -> Kept | None:
        """Return what is kept by the first run that read the store at the time `since` or later, or None."""
        for folder in self.folders:
            if (folder / _FILE).is_file():
                kept = msgspec.msgpack.decode((folder / _FILE).read_bytes(), type=Kept)
                if kept.read_at >= since:
                    return kept
        return None

    def item_columns(self) -> ItemColumns | None:
        """Return what the first run that exists knew of its items file, or None."""
        for folder in self.folders:
            if (folder / formats.MANIFEST).is_file():
                return formats.load_catalogue(folder).columns
        return None


NO_EARLIER = Earlier()
