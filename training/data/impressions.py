"""From MIND's files to a dataset."""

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
    """The dataset of a `source` whose log is MIND's file `behaviors`, with the items' `topics` or without."""
    for flag in _FOR_LOGS:
        if getattr(source, flag) is not None:
            raise DataError(f"--{flag.replace('_', '-')} has no meaning for MIND's files. Leave it out.")
    items = _items(source, behaviors, topics)
    read = read_labelled(behaviors, items.catalogue, source.encoding)
    data = Dataset(items.catalogue, histories_of(read.impressions), impressions=read.impressions)
    events = len(data.histories.items)
    if not events:
        raise DataError(f"No history or click in {behaviors} is of a known item. Check that the news file is its own.")
    reading = Reading(
        users=len(data.histories),
        items=len(data.catalogue),
        events=events,
        impressions=len(read.impressions),
        rows=len(read.impressions),
        left_out={},
        format="MIND's impressions",
        files=1,
        columns={},
        time_format="of impressions",
        first_time=iso_time(read.impressions.times.min()),
        last_time=iso_time(read.impressions.times.max()),
        notes=items.notes + read.notes,
    )
    return data, reading


def with_test_set(data: Dataset, source: Source, test: Path) -> tuple[Dataset, Labelled]:
    """The impressions at `test`, read as the `source` was, and the `data` with the items that are new in them."""
    behaviors = find_behaviors(test)
    if behaviors is None or data.impressions is None:
        raise DataError("--test and LOG must each be MIND's folder, zip or behaviors.tsv. For other logs, use --cut.")
    news = beside(behaviors, NEWS)
    if news is not None and data.features is None:
        listed = news_items(news, source.encoding, data.catalogue.taxonomy is not None).catalogue
        new = listed.subset(data.catalogue.unknown_in(listed))
        data = replace(data, catalogue=data.catalogue.followed_by(new))
    return data, read_labelled(behaviors, data.catalogue, source.encoding)


def read_labelled(behaviors: File, catalogue: Catalogue, encoding: str) -> Labelled:
    """The impressions of the file `behaviors`, in this `encoding`, without the items that the `catalogue` lacks."""
    shown = read_behaviors(behaviors, catalogue.ids, encoding)
    if shown.clicks is None:
        raise DataError(f"{behaviors} has no labels such as N1-1, so it is a test set. Use `retrieval-client rank`.")
    is_known_past = shown.histories.values >= 0
    is_known_candidate = shown.candidates.values >= 0
    notes = [
        f"Skipped {np.sum(~known):,} ids in {where} that the items file lacks."
        for where, known in {"histories": is_known_past, "lists of candidates": is_known_candidate}.items()
        if not known.all()
    ]
    kept = replace(
        shown,
        histories=shown.histories.where(is_known_past),
        candidates=shown.candidates.where(is_known_candidate),
        clicks=shown.clicks.where(is_known_candidate),
    )
    return Labelled(kept, notes)


def with_impressions(data: Dataset, impressions: Impressions) -> Dataset:
    """The `data` with these `impressions` in place of its own, and with the histories that they show."""
    return replace(data, impressions=impressions, histories=histories_of(impressions))


def histories_of(shown: Impressions) -> Histories:
    """The history of each user's last impression, and then their clicks that it lacks. MIND gives no times."""
    assert shown.clicks is not None
    names, users = np.unique(shown.users, return_inverse=True)
    in_time = np.argsort(shown.times, kind="stable")
    last = np.zeros(len(names), int)
    np.maximum.at(last, users[in_time], np.arange(len(shown)))
    is_last = np.isin(np.arange(len(shown)), in_time[last])
    past = shown.histories.only(is_last)
    clicked = shown.candidates.where(shown.clicks.values)

    by_time = np.argsort(shown.times[clicked.owners()], kind="stable")
    owners = np.append(users[is_last][past.owners()], users[clicked.owners()][by_time])
    items = np.append(past.values, clicked.values[by_time])
    _, first_of_each_pair = np.unique(owners << 32 | items, return_index=True)
    keep = np.arange(len(items)) < len(past.values)
    keep[first_of_each_pair] = True
    order = np.flatnonzero(keep)[np.argsort(owners[keep], kind="stable")]
    return Histories.of(Ids.of(names), owners[order], items[order], np.full(len(order), NO_TIME))


def labels(shown: Impressions) -> Lists:
    """Whether each candidate of the impressions that were `shown` was clicked."""
    assert shown.clicks is not None
    return shown.clicks


def contested(shown: Impressions) -> np.ndarray:
    """Which impressions hold both a click and an item that was passed over. The others say nothing of order."""
    clicks = labels(shown)
    counts = np.diff(clicks.where(clicks.values).offsets)
    return (counts > 0) & (counts < np.diff(clicks.offsets))


def latest(shown: Impressions, count: int) -> np.ndarray:
    """A mask of the newest impressions."""
    return np.argsort(shown.times, kind="stable").argsort() >= len(shown) - count


def _items(source: Source, behaviors: File, topics: bool) -> ItemsFile:
    if source.items is not None:
        return read_items(source.items, source.encoding, source.item_columns(), topics=topics)
    news = beside(behaviors, NEWS)
    if news is None:
        raise DataError(f"There is no {NEWS} beside {behaviors}. Put it there, or give --items FILE.")
    return news_items(news, source.encoding, topics)
