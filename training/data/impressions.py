"""From MIND's files to a dataset.

MIND is Microsoft's dataset of news. Its file `behaviors.tsv` has a line for each impression: the user, the time, their
history, and the *candidates* that they were shown, each labelled as clicked or not.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from retrieval.errors import DataError
from retrieval.kernels import NO_TIME
from retrieval.model.catalogue import Catalogue, Histories, Ids, Lists
from retrieval.tables.behaviors import Impressions, read_behaviors
from retrieval.tables.files import File
from retrieval.tables.items import ItemsFile, news_items, read_items
from retrieval.tables.mind import NEWS, beside, find_behaviors
from training.data.dataset import Dataset
from training.data.source import Reading, Source, iso_time

# The flags that apply only to a log of events.
_FOR_LOGS = (
    "user_column",
    "item_column",
    "time_column",
    "time_format",
    "where",
    "neutral",
    "dislike",
    "quantity",
    "event",
    "target",
    "negative",
    "store",
)


@dataclass(frozen=True)
class Labelled:
    """Impressions without the ids that the catalogue lacks, and an account of those."""

    impressions: Impressions
    notes: list[str]


def read_mind(source: Source, behaviors: File, topics: bool) -> tuple[Dataset, Reading]:
    """Read a dataset from MIND's files.

    Args:
        source: The flags, of which those for logs of events are refused.
        behaviors: The file of impressions.
        topics: Whether to read the items' topics.

    Returns:
        The dataset, and the account of what was read.
    """
    for flag in _FOR_LOGS:
        if getattr(source, flag) is not None:
            raise DataError(f"--{flag.replace('_', '-')} has no meaning for MIND's files. Leave it out.")
    items = _items(source, behaviors, topics)
    labelled = read_labelled(behaviors, items.catalogue, source.encoding)
    data = Dataset(items.catalogue, histories_of(labelled.impressions), impressions=labelled.impressions)
    events = len(data.histories.items)
    if not events:
        raise DataError(f"No history or click in {behaviors} is of a known item. Check that the news file is its own.")
    reading = Reading(
        users=len(data.histories),
        items=len(data.catalogue),
        events=events,
        impressions=len(labelled.impressions),
        rows=len(labelled.impressions),
        left_out={},
        format="MIND's impressions",
        files=1,
        columns={},
        time_format="of impressions",
        first_time=iso_time(labelled.impressions.times.min()),
        last_time=iso_time(labelled.impressions.times.max()),
        notes=items.notes + labelled.notes,
    )
    return data, reading


def with_test_set(data: Dataset, source: Source, test: Path) -> tuple[Dataset, Labelled]:
    """Read a separate set of impressions to evaluate on.

    Args:
        data: The training set.
        source: How the training set was read.
        test: MIND's folder, zip or behaviors.tsv.

    Returns:
        The dataset with the test set's new items added, and the test set's impressions.
    """
    behaviors = find_behaviors(test)
    if behaviors is None or data.impressions is None:
        raise DataError("--test and LOG must each be MIND's folder, zip or behaviors.tsv. For other logs, use --cut.")
    news = beside(behaviors, NEWS)
    if news is not None and data.features is None:
        test_items = news_items(news, source.encoding, data.catalogue.taxonomy is not None).catalogue
        new_items = test_items.subset(data.catalogue.unknown_in(test_items))
        data = replace(data, catalogue=data.catalogue.followed_by(new_items))
    return data, read_labelled(behaviors, data.catalogue, source.encoding)


def read_labelled(behaviors: File, catalogue: Catalogue, encoding: str) -> Labelled:
    """Read the impressions in the file `behaviors`, leaving out the items that the `catalogue` lacks."""
    shown = read_behaviors(behaviors, catalogue.ids, encoding)
    if shown.clicks is None:
        raise DataError(f"{behaviors} has no labels such as N1-1, so it is a test set. Use `retrieval-client rank`.")
    is_known_past = shown.histories.values >= 0
    is_known_candidate = shown.candidates.values >= 0
    notes = []
    for where, is_known in (("histories", is_known_past), ("lists of candidates", is_known_candidate)):
        if not is_known.all():
            notes.append(f"Skipped {np.sum(~is_known):,} ids in {where} that the items file lacks.")
    kept = replace(
        shown,
        histories=shown.histories.where(is_known_past),
        candidates=shown.candidates.where(is_known_candidate),
        clicks=shown.clicks.where(is_known_candidate),
    )
    return Labelled(kept, notes)


def with_impressions(data: Dataset, impressions: Impressions) -> Dataset:
    """Return the `data` with these `impressions` in place of its own, and with the histories that they show."""
    return replace(data, impressions=impressions, histories=histories_of(impressions))


def histories_of(shown: Impressions) -> Histories:
    """Return the users' histories that the impressions imply. They have no times, since MIND gives none.

    A user's is the history of their last impression, and then those of their clicks that it lacks.
    """
    user_ids, users = np.unique(shown.users, return_inverse=True)
    is_last = _last_of_each_user(shown, users, len(user_ids))
    past = shown.histories.only(is_last)
    past_owners = users[is_last][past.owners()]

    clicked = shown.candidates.where(labels(shown).values)
    by_time = np.argsort(shown.times[clicked.owners()], kind="stable")
    click_owners = users[clicked.owners()][by_time]

    owners = np.append(past_owners, click_owners)
    items = np.append(past.values, clicked.values[by_time])
    pairs = owners << 32 | items  # One number for each user and item.
    _, first_of_each_pair = np.unique(pairs, return_index=True)
    # The histories come first in `items`, and are kept whole. A click is kept only if it is the first of its pair.
    is_kept = np.arange(len(items)) < len(past.values)
    is_kept[first_of_each_pair] = True
    order = np.flatnonzero(is_kept)[np.argsort(owners[is_kept], kind="stable")]
    return Histories.of(Ids.of(user_ids), owners[order], items[order], np.full(len(order), NO_TIME))


def _last_of_each_user(shown: Impressions, users: np.ndarray, user_count: int) -> np.ndarray:
    """Return a mask of each user's newest impression. `users` `[impressions]` has their numbers."""
    by_time = np.argsort(shown.times, kind="stable")
    last_places = np.zeros(user_count, int)
    np.maximum.at(last_places, users[by_time], np.arange(len(shown)))
    return np.isin(np.arange(len(shown)), by_time[last_places])


def labels(shown: Impressions) -> Lists:
    """Return, for each impression, whether each of its candidates was clicked."""
    assert shown.clicks is not None
    return shown.clicks


def contested(shown: Impressions) -> np.ndarray:
    """Return a mask of the impressions with both a click and an item passed over. The others say nothing of order."""
    clicks = labels(shown)
    counts = np.diff(clicks.where(clicks.values).offsets)
    return (counts > 0) & (counts < np.diff(clicks.offsets))


def latest(shown: Impressions, count: int) -> np.ndarray:
    """Return a mask of the `count` newest impressions."""
    return np.argsort(shown.times, kind="stable").argsort() >= len(shown) - count


def _items(source: Source, behaviors: File, topics: bool) -> ItemsFile:
    if source.items is not None:
        return read_items(source.items, source.encoding, source.item_columns(), topics=topics)
    news = beside(behaviors, NEWS)
    if news is None:
        raise DataError(f"There is no {NEWS} beside {behaviors}. Put it there, or give --items FILE.")
    return news_items(news, source.encoding, topics)
