"""Joining a log with its items file and its item vectors.

A `Reading` is the account of what was read, which `inspect` prints. The functions here add to it as they go.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from retrieval.errors import DataError
from retrieval.live import updated
from retrieval.model.catalogue import Catalogue, Histories, Ids, ItemColumns, Texts
from retrieval.model.catalogue.people import People
from retrieval.store.opening import NO_STORE
from retrieval.tables import name_of
from retrieval.tables.items import read_items
from retrieval.tables.mind import find_behaviors
from retrieval.tables.users import read_users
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
    """Read a log, and join it with its items, vectors, users and store.

    Args:
        source: The tables, and how to read them.
        topics: Whether the model needs the items' topics. Events on items that have none are then left out.
        by_text: Whether the model knows items by their titles. Events on undescribed items are then left out.
        earlier: The runs before this one, which may keep events that were pruned from the store.

    Returns:
        The dataset, and the account of what was read.
    """
    tables = (source.log, source.items, source.item_vectors, source.users)
    if sum(isinstance(rows, str) and rows == "-" for rows in tables) > 1:
        raise DataError("Only one table can come from standard input. Name a file or a URL for the other.")
    stored = None if source.store is None or source.store == NO_STORE else Stored(source.store, earlier)
    updates = [] if stored is None else stored.updates

    # A log in MIND's format, a dataset of news, has a file of impressions called `behaviors.tsv`.
    behaviors = find_behaviors(source.log)
    if behaviors is not None:
        data, reading = read_mind(source, behaviors, topics)
    else:
        data, reading = _read_log_and_items(source, stored, earlier, topics=topics, by_text=by_text)

    if stored is None:  # What the earlier run keeps may be the only copy, so it is handed on.
        data = replace(data, kept=earlier.kept())
    else:
        data = replace(data, histories=replace(data.histories, store_read=stored.read), kept=stored.kept)
        reading.notes += stored.notes
    if updates:
        data = replace(data, catalogue=updated(data.catalogue, updates, adding=False))
        reading.notes.append(f"The store has updates of {len(updates):,} items, which go over an older items file.")
    if source.item_vectors is not None:
        ids, vectors = read_vectors(source.item_vectors, source.encoding, data.catalogue.columns.item)
        ids, vectors = with_stored_vectors(ids, vectors, updates)
        data = replace(data, features=vectors_for(data.catalogue.ids, ids, vectors, source.item_vectors))
    if source.users is not None:
        forgotten = [] if stored is None else stored.forgotten
        people = _read_people(source, data.histories, reading, forgotten)
        data = replace(data, histories=replace(data.histories, people=people))
    _summarise(data, reading)
    return replace(data, reading=reading, origin=source.origin()), reading


def only_items(data: Dataset, histories: Histories) -> tuple[Dataset, np.ndarray]:
    """Cut a dataset down to some `histories` and the items in them.

    Returns:
        The smaller dataset, and `[its items]`: the row that each had in `data`.
    """
    rows, items = np.unique(histories.items, return_inverse=True)
    features = None if data.features is None else data.features[rows]
    purchases = histories.purchases
    if purchases is not None:
        new_rows = np.full(len(data.catalogue), -1, np.int32)
        new_rows[rows] = np.arange(len(rows))
        purchases = purchases._replace(items=np.where(purchases.items >= 0, new_rows[purchases.items], -1))
    histories = replace(histories, items=items.astype(np.int32), purchases=purchases)
    return replace(data, catalogue=data.catalogue.subset(rows), histories=histories, features=features), rows


def _read_log_and_items(
    source: Source, stored: Stored | None, earlier: Earlier, *, topics: bool, by_text: bool
) -> tuple[Dataset, Reading]:
    """Read a log of events, and describe its items from the items file if there is one."""
    if topics and source.items is None:
        raise DataError("Topics come from an items file, with a title and a category for each item. Add --items.")
    catalogue, histories, reading = read_log(source, stored)
    columns = ItemColumns(item=reading.columns["item"], title=reading.columns["title"])
    data = Dataset(replace(catalogue, columns=columns), histories)
    if source.items is None:
        return data, reading

    described = _read_items(source, reading, topics, earlier)
    if stored is not None and stored.updates:
        described = updated(described, stored.updates, adding=True)
    _check_ids_match(data, described, source, reading)
    if topics or by_text:
        data = _without_undescribed(data, described, reading, titles_suffice=not topics)
    return replace(data, catalogue=_joined(data.catalogue, described)), reading


def _read_items(source: Source, reading: Reading, topics: bool, earlier: Earlier) -> Catalogue:
    """Read the source's items file, and add an account of it to the `reading`."""
    assert source.items is not None
    names = structs.replace(source.item_columns(), item=reading.columns["item"])
    items = read_items(source.items, source.encoding, names, topics=topics)
    reading.notes += items.notes
    reading.columns["title"] = items.catalogue.columns.title or reading.columns["title"]
    return dated(items.catalogue, source.items, earlier.item_columns())


def _read_people(source: Source, histories: Histories, reading: Reading, forgotten: list[str]) -> People:
    """Read the source's users file without the `forgotten` users, and add an account of it to the `reading`."""
    assert source.users is not None
    people, notes = read_users(source.users, source.encoding, reading.columns.get("user"))
    name = name_of(source.users, "the frame of users")
    users = histories.users.take()
    lacking = np.count_nonzero(people.ids.find(users) < 0)
    if lacking == len(users):
        example = people.ids.take(slice(1))[0]
        raise DataError(
            f"No id in {name} is in the log: it has {example}, and the log has {users[0]}. "
            "Write ids the same way in both."
        )
    if lacking:
        notes.append(f"{lacking:,} of the log's users are not in {name}.")
    reading.notes += notes
    reading.user_attributes = list(people.values)
    return people.without(forgotten)


def _check_ids_match(data: Dataset, described: Catalogue, source: Source, reading: Reading) -> None:
    """Refuse an items file that is not about the log's items, and note how many of them it lacks."""
    assert source.items is not None
    name = name_of(source.items, "the frame of items")
    items = data.catalogue.ids.take()
    is_described = described.ids.find(items) >= 0
    were_taken_in_order = reading.columns["user"] == "column1" and not source.user_column and not source.item_column
    # The columns are swapped if few of the log's items are in the items file, while nearly all of its users are, and
    # they make up most of that file.
    if were_taken_in_order and is_described.mean() < 0.5:
        are_users_described = described.ids.find(data.histories.users.take()) >= 0
        if are_users_described.mean() > 0.95 and 2 * are_users_described.sum() > len(described):
            raise DataError(
                f"The log has no header, and its first column holds the items of {name}. "
                "Add --user-column 2 --item-column 1."
            )
    if not is_described.any():
        raise DataError(
            f"No id in {name} is in the log: it has {described.ids.take(slice(1))[0]}, "
            f"and the log has {items[0]}. Write ids the same way in both."
        )
    if not is_described.all():
        reading.notes.append(f"{np.sum(~is_described):,} of the log's items are not in {name}.")


def _without_undescribed(data: Dataset, described: Catalogue, reading: Reading, titles_suffice: bool) -> Dataset:
    """Leave out the events on items that the items file lacks. If `titles_suffice`, a title in the log will do."""
    is_lacking = described.ids.find(data.catalogue.ids.take()) < 0
    if titles_suffice:
        is_lacking &= np.diff(data.catalogue.titles.offsets) == 0
    if not is_lacking.any():
        return data
    is_skipped = is_lacking[data.histories.items]
    reading.left_out["item not in the items file"] = int(is_skipped.sum())
    return only_items(data, data.histories.select(~is_skipped))[0]


def _joined(catalogue: Catalogue, described: Catalogue) -> Catalogue:
    """Return the log's `catalogue`, with the titles and attributes that its items have in `described`."""
    lacking = described.unknown_in(catalogue)
    blank = Catalogue(Ids.of(catalogue.ids.take(lacking)), Texts.of([None] * len(lacking)))
    whole = described.followed_by(blank) if len(lacking) else described
    joined = whole.subset(whole.ids.find(catalogue.ids.take()))
    titles = [in_file or in_log for in_file, in_log in zip(joined.titles.take(), catalogue.titles.take(), strict=True)]
    return replace(joined, titles=Texts.of(titles))


def _summarise(data: Dataset, reading: Reading) -> None:
    """Put the dataset's figures into the `reading`."""
    catalogue = data.catalogue
    histories = data.histories
    if histories.timed:
        reading.first_time = iso_time(histories.times.min())
        reading.last_time = iso_time(histories.times.max())
    reading.items = len(catalogue)
    reading.events = len(histories.items)
    reading.median_history = data.profile().typical_history
    measure_habits(histories, len(catalogue), reading)
    if histories.event_types is not None:
        names = histories.event_types.names
        counts = np.bincount(histories.types, minlength=len(names))
        reading.event_types = dict(zip(names, counts.tolist(), strict=True))
    reading.titles = int(np.count_nonzero(np.diff(catalogue.titles.offsets)))
    reading.attributes = list(catalogue.attributes)
    reading.vector_width = None if data.features is None else data.features.shape[1]
    taxonomy = catalogue.taxonomy
    if taxonomy is not None:
        reading.columns |= {"topic": catalogue.columns.topic, "subtopic": catalogue.columns.subtopic}
        reading.topics = len(taxonomy.topic_names)
        reading.subtopics = len(taxonomy.subtopic_names) if taxonomy.has_subtopics else 0
