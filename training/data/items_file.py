"""When an items file was written, which decides between it and the store's updates."""

import hashlib
from dataclasses import replace

from msgspec import structs

from retrieval.model.catalogue import Catalogue, ItemColumns
from retrieval.store.backend import wall_clock
from retrieval.tables import Rows, local_path


def dated(catalogue: Catalogue, items: Rows, earlier: ItemColumns | None) -> Catalogue:
    """Return the `catalogue` that was read from the table `items`, with when that was written and its digest.

    If the items are the same as the `earlier` run's, they keep that run's date, even if the file was written again.
    A table that is not a local file has no date of its own. It is dated now if it differs from the earlier run's, and
    otherwise counts as older than any update.
    """
    digest = _digest(catalogue)
    path = local_path(items)
    if earlier is not None and earlier.digest == digest:
        written = earlier.written
    elif path is not None and path.is_file():
        written = min(path.stat().st_mtime_ns // 1_000_000, wall_clock())
    elif earlier is not None and earlier.digest:
        written = wall_clock()
    else:
        written = 0
    return replace(catalogue, columns=structs.replace(catalogue.columns, written=written, digest=digest))


def _digest(catalogue: Catalogue) -> str:
    digest = hashlib.sha256(catalogue.ids.values.tobytes())
    for name, texts in [("", catalogue.titles), *catalogue.attributes.items()]:
        digest.update(name.encode())
        digest.update(texts.offsets.tobytes())
        digest.update(texts.data.tobytes())
    return digest.hexdigest()[:16]
