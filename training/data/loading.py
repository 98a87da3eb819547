"""Joining a log with its items file and its item vectors."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from retrieval.errors import DataError
from retrieval.live import updated
from retrieval.model.catalogue import Catalogue, Histories, Ids, ItemColumns, Texts
from retrieval.store.backend import Change
from retrieval.store.opening import NO_STORE
from retrieval.tables import is_frame, name_of
from retrieval.tables.items import read_items
from retrieval.tables.mind import find_behaviors
from retrieval.tables.tables import as_path
from retrieval.tables.vectors import read_vectors, vectors_for
from training.data.dataset import Dataset
from training.data.habits import measure_habits
from training.data.impressions import read_mind
from training.data.items_file import dated
from training.data.kept import NO_EARLIER, Earlier
from training.data.log import read_log
from training.data.source import Reading, Source, iso_time
from training.data.stored import Stored, with_stored_vectors


def load_dataset(
    source: Source, *, topics: bool = False, by_text: bool = False, earlier: Earlier = NO_EARLIER
) -> tuple[Dataset, Reading]:
    """The log and the items of a `source`, with its store and what the `earlier` runs keep of that.

    For a model that needs `topics`, or knows items `by_text`, events on undescribed items are left out.
    """
    stored = None if source.store is None or source.store == NO_STORE else Stored(source.store, earlier)
    updates = [] if stored is None else stored.updates
    if not is_frame(source.log) and (behaviors := find_behaviors(as_path(source.log))):
        data, reading = read_mind(source, behaviors, topics)
    else:
        if topics and source.items is None:
            raise DataError("Topics come from an items file, with a title and a category for each item. Add --items.")
        catalogue, histories, reading = read_log(source, stored)
        columns = ItemColumns(reading.columns["item"], reading.columns["title"])
        data = Dataset(replace(catalogue, columns=columns), histories)
        if source.items is not None:
            data = _described(data, source, reading, topics, by_text, updates, earlier)
    if stored is None:  # What the earlier run keeps may be the only copy, so it is handed on.
        data = replace(data, kept=earlier.kept())
    else:
        data = replace(data, histories=replace(data.histories, store_read=stored.read), kept=stored.kept)
        reading.notes += stored.notes
    if updates:
        data = replace(data, catalogue=updated(data.catalogue, updates, adding=False))
        reading.notes.append(f"The store has updates of {len(updates):,} items, which go over an older items file.")
    if source.item_vectors is not None:
        given = read_vectors(source.item_vectors, source.encoding, data.catalogue.columns.item)
        given = with_stored_vectors(*given, updates)
        data = replace(data, features=vectors_for(data.catalogue.ids, *given, source.item_vectors))
    _summarise(data, reading)
    return replace(data, reading=reading), reading


def only_items(data: Dataset, histories: Histories) -> tuple[Dataset, np.ndarray]:
    """The dataset with these histories and only the items in them, and the rows that those had before."""
    rows, items = np.unique(histories.items, return_inverse=True)
    features = None if data.features is None else data.features[rows]
    purchases = histories.purchases
    if purchases is not None:
        new_rows = np.full(len(data.catalogue), -1, np.int32)
        new_rows[rows] = np.arange(len(rows))
        purchases = purchases._replace(items=np.where(purchases.items >= 0, new_rows[purchases.items], -1))
    histories = replace(histories, items=items.astype(np.int32), purchases=purchases)
    return replace(data, catalogue=data.catalogue.subset(rows), histories=histories, features=features), rows


def _described(
    data: Dataset,
    source: Source,
    reading: Reading,
    topics: bool,
    by_text: bool,
    updates: list[Change],
    earlier: Earlier,
) -> Dataset:
    assert source.items is not None
    name = name_of(source.items, "the frame of items")
    names = structs.replace(source.item_columns(), item=reading.columns["item"])
    items = read_items(source.items, source.encoding, names, topics=topics)
    described = dated(items.catalogue, source.items, earlier.item_columns())
    if updates:
        described = updated(described, updates, adding=True)
    ids = data.catalogue.ids
    missing = described.ids.find(ids.take()) < 0
    if missing.all():
        raise DataError(
            f"No id in {name} is in the log: it has {described.ids.take(slice(1))[0]}, "
            f"and the log has {ids.take(slice(1))[0]}. Write ids the same way in both."
        )
    reading.notes += items.notes
    if missing.any():
        reading.notes.append(f"{missing.sum():,} of the log's items are not in {name}.")
    if by_text and not topics:
        missing &= np.diff(data.catalogue.titles.offsets) == 0
    if (topics or by_text) and missing.any():
        skipped = missing[data.histories.items]
        reading.left_out["item not in the items file"] = int(skipped.sum())
        data, _ = only_items(data, data.histories.select(~skipped))
    reading.columns["title"] = described.columns.title or reading.columns["title"]
    return replace(data, catalogue=_joined(data.catalogue, described))


def _joined(catalogue: Catalogue, described: Catalogue) -> Catalogue:
    """The log's items, with what the items file says of them."""
    lacking = described.unknown_in(catalogue)
    blank = Catalogue(Ids.of(catalogue.ids.take(lacking)), Texts.of([None] * len(lacking)))
    whole = described.followed_by(blank) if len(lacking) else described
    joined = whole.subset(whole.ids.find(catalogue.ids.take()))
    titles = [given or own for given, own in zip(joined.titles.take(), catalogue.titles.take(), strict=True)]
    return replace(joined, titles=Texts.of(titles))


def _summarise(data: Dataset, reading: Reading) -> None:
    catalogue, histories = data.catalogue, data.histories
    if histories.timed:
        reading.first_time, reading.last_time = iso_time(histories.times.min()), iso_time(histories.times.max())
    reading.items, reading.events = len(catalogue), len(histories.items)
    reading.median_history = data.profile().typical_history
    measure_habits(histories, len(catalogue), reading)
    if (known := histories.event_types) is not None:
        counts = np.bincount(histories.types, minlength=len(known.names))
        reading.event_types = dict(zip(known.names, counts.tolist(), strict=True))
    reading.titles = int(np.count_nonzero(np.diff(catalogue.titles.offsets)))
    reading.attributes = list(catalogue.attributes)
    reading.vector_width = None if data.features is None else data.features.shape[1]
    if (taxonomy := catalogue.taxonomy) is not None:
        reading.columns |= {"topic": catalogue.columns.topic, "subtopic": catalogue.columns.subtopic}
        reading.topics = len(taxonomy.topic_names)
        reading.subtopics = len(taxonomy.subtopic_names) * taxonomy.has_subtopics
