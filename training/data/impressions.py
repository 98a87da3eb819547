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
    """A second set of impressions, and the dataset with its new items, on which there are no events."""
    behaviors = find_behaviors(test)
    if behaviors is None or data.impressions is None:
        raise DataError("--test and LOG must each be MIND's folder, zip or behaviors.tsv. For other logs, use --cut.")
    if (news := beside(behaviors, NEWS)) is not None and data.features is None:
        listed = news_items(news, source.encoding, data.catalogue.taxonomy is not None).catalogue
        new = listed.subset(data.catalogue.unknown_in(listed))
        data = replace(data, catalogue=data.catalogue.followed_by(new))
    return data, read_labelled(behaviors, data.catalogue, source.encoding)


def read_labelled(behaviors: File, catalogue: Catalogue, encoding: str) -> Labelled:
    shown = read_behaviors(behaviors, catalogue.ids, encoding)
    if shown.clicks is None:
        raise DataError(f"{behaviors} has no labels such as N1-1, so it is a test set. Use `retrieval-client rank`.")
    in_history, candidate = shown.histories.values >= 0, shown.candidates.values >= 0
    notes = [
        f"Skipped {np.sum(~known):,} ids in {where} that the items file lacks."
        for where, known in {"histories": in_history, "lists of candidates": candidate}.items()
        if not known.all()
    ]
    kept = shown.histories.where(in_history), shown.candidates.where(candidate), shown.clicks.where(candidate)
    return Labelled(Impressions(shown.ids, shown.users, shown.times, *kept), notes)


def with_impressions(data: Dataset, impressions: Impressions) -> Dataset:
    return replace(data, impressions=impressions, histories=histories_of(impressions))


def histories_of(shown: Impressions) -> Histories:
    """The history of each user's last impression, and then their clicks that it lacks. MIND gives no times."""
    assert shown.clicks is not None
    names, users = np.unique(shown.users, return_inverse=True)
    in_time = np.argsort(shown.times, kind="stable")
    last = np.zeros(len(names), int)
    np.maximum.at(last, users[in_time], np.arange(len(shown)))
    is_last = np.isin(np.arange(len(shown)), in_time[last])
    past, clicked = shown.histories.only(is_last), shown.candidates.where(shown.clicks.values)
    by_time = np.argsort(shown.times[clicked.owners()], kind="stable")
    owners = np.append(users[is_last][past.owners()], users[clicked.owners()][by_time])
    items = np.append(past.values, clicked.values[by_time])
    keep = np.arange(len(items)) < len(past.values)
    keep[np.unique(owners << 32 | items, return_index=True)[1]] = True
    order = np.flatnonzero(keep)[np.argsort(owners[keep], kind="stable")]
    return Histories.of(Ids.of(names), owners[order], items[order], np.full(len(order), NO_TIME))


def labels(shown: Impressions) -> Lists:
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
    if (news := beside(behaviors, NEWS)) is None:
        raise DataError(f"There is no {NEWS} beside {behaviors}. Put it there, or give --items FILE.")
    return news_items(news, source.encoding, topics)
