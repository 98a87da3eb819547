"""Joining a log with its items file and its item vectors."""

import numpy as np

from retrieval.errors import DataError
from retrieval.reading.items import read_items
from retrieval.reading.vectors import read_vectors, vectors_for
from retrieval.storage.arrays import Texts
from retrieval.storage.catalogue import Catalogue
from training.data.dataset import Dataset
from training.data.log import read_log
from training.data.source import Reading, Source


def load_dataset(source: Source) -> tuple[Dataset, Reading]:
    catalogue, histories, reading = read_log(source)
    id_name, features = reading.columns["item"], None
    if source.items is not None:
        items = read_items(source.items, source.encoding, id_name)
        rows = items.catalogue.ids.find(catalogue.ids.take())
        if (rows < 0).all():
            raise DataError(
                f"No id in column {items.id_column} of {source.items} is in the log: it has "
                f"{items.catalogue.ids.take(slice(1))[0]}, and the log has {catalogue.ids.take(slice(1))[0]}. "
                "Write ids the same way in both."
            )
        catalogue = _described(catalogue, items.catalogue, rows)
        reading.columns["title"] = items.title_column or reading.columns["title"]
        reading.notes += items.notes
        if (rows < 0).any():
            reading.notes.append(f"{np.sum(rows < 0):,} of the log's items are not in {source.items}.")
    if source.item_vectors is not None:
        given = read_vectors(source.item_vectors, source.encoding, id_name)
        features = vectors_for(catalogue.ids, *given, source.item_vectors)
    data = Dataset(catalogue, histories, features)
    _summarise(data, reading)
    return data, reading


def iso_time(milliseconds: int) -> str:
    return f"{np.datetime64(int(milliseconds), 'ms').astype('datetime64[s]')}Z"


def _described(catalogue: Catalogue, described: Catalogue, rows: np.ndarray) -> Catalogue:
    def aligned(texts: Texts) -> list[str | None]:
        return [text if row >= 0 else None for text, row in zip(texts.take(rows.clip(0)), rows, strict=True)]

    titles = [given or own for given, own in zip(aligned(described.titles), catalogue.titles.take(), strict=True)]
    attributes = {name: Texts.of(aligned(texts)) for name, texts in described.attributes.items()}
    return Catalogue(catalogue.ids, Texts.of(titles), attributes)


def _summarise(data: Dataset, reading: Reading) -> None:
    if data.histories.timed:
        reading.first_time, reading.last_time = (
            iso_time(data.histories.times.min()),
            iso_time(data.histories.times.max()),
        )
    reading.median_history = data.profile().typical_history
    reading.titles = int(np.count_nonzero(np.diff(data.catalogue.titles.offsets)))
    reading.attributes = list(data.catalogue.attributes)
    reading.vector_width = None if data.features is None else data.features.shape[1]
