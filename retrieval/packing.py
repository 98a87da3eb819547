"""The files of a fit that was given no `out`, packed so that a pickled recommender can take them along.

They lie in a temporary folder, which is gone by the time that the pickle is read.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from retrieval.store.backups import back_up, restore
from retrieval.store.opening import open_backend
from retrieval.store.pairing import STORE_FILE
from retrieval.support.files import STORE_NOTE

_BACKUP = "backup.sqlite"


@dataclass(frozen=True)
class Packed:
    """A fit's files in memory. `pack` makes one."""

    files: dict[str, bytes]
    """The run, the bundle and any backup of the store, by their paths within the folder."""
    outside_store: str | None
    """The location of the store, unless that was within the folder."""

    def unpack(self, home: Path) -> str:
        """Write the files into the folder `home`, and return the location of their store."""
        for name, content in self.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_bytes(content)
        if self.outside_store is not None:
            return self.outside_store
        store = str(home / STORE_FILE)
        if _BACKUP in self.files:
            restore(open_backend(store), home / _BACKUP)
        return store


def pack(home: Path, store: str) -> Packed:
    """Read the fit in the folder `home`, which is served with the `store` at this location, into memory."""
    files = {}
    for file in [*(home / "run").rglob("*"), *(home / "bundle").rglob("*")]:
        # That note names the bundle's store, which may be elsewhere once the files are unpacked.
        if file.is_file() and file.name != STORE_NOTE:
            files[file.relative_to(home).as_posix()] = file.read_bytes()
    if not Path(store).is_relative_to(home):
        return Packed(files, outside_store=store)
    backend = open_backend(store)
    versions, _ = backend.look()
    if versions.id:  # Something has been written to it.
        with tempfile.TemporaryDirectory(prefix="polyrec-") as scratch:
            back_up(backend, Path(scratch, _BACKUP))
            files[_BACKUP] = Path(scratch, _BACKUP).read_bytes()
    return Packed(files, outside_store=None)
