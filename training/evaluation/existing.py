"""Scoring bundles, and another system's recommendations, on the events of a log that came after them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from retrieval.errors import DataError
from retrieval.kernels import NO_TIME
from retrieval.model.catalogue import Catalogue, EventTypes, Histories, Ids, Texts
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.tables import Rows, name_of
from retrieval.tables.columns import choose_columns
from retrieval.tables.flags import LogFlags
from retrieval.tables.ids import id_expression
from retrieval.tables.names import plain
from retrieval.tables.numbers import number_expression
from retrieval.tables.tables import open_table
from training.data.dataset import Dataset
from training.data.source import iso_time
from training.data.splits import split_at
from training.evaluation import baselines
from training.evaluation.figures import Evaluation
from training.evaluation.metrics import served_lists
from training.evaluation.protocols import chosen_cut, scored
from training.evaluation.rules import rule_lists
from training.listening import Listener
from training.settings import Aims
from training.trial import Trial

_ORDERS = {"rank": "", "position": "", "score": "DESC", "prediction": "DESC"}


def compare(data: Dataset, trial: Trial, repeats: bool, encoding: str, listener: Listener) -> Evaluation:
    """Each bundle knows its own histories, and the log's events between them and the held-out ones."""
    engines = {str(folder): open_engine(Path(folder)) for folder in trial.bundle or []}
    if len(engines) < len(trial.bundle or []):
        raise DataError("One bundle is given twice. Give --bundle the new one, and then the one to beat.")
    logs = [data, *(Dataset(own.bundle.catalogue, own.bundle.histories) for own in engines.values())]
    users, items = _union([own.histories.users for own in logs]), _union([own.catalogue.ids for own in logs])
    log, *learned = (_renumbered(own, users, items) for own in logs)
    unseen = [_after(log, own) for own in learned]
    future = np.logical_and.reduce([np.ones(len(log.items), bool), *unseen])
    cut = None if trial.cut is None else chosen_cut(log.times, trial.cut, "Leave --cut out.")
    if cut is not None:
        if early := int(np.sum(~future & (log.times >= cut))):
            listener.warn(f"{early:,} events after the cut are not scored, as a bundle has learned from them.")
        future &= log.times >= cut
    aims = Aims(repeats or any(own.bundle.plan.repeats for own in engines.values()))
    past = [*learned, log.select(~future)]
    whole, places = _joined([*past, log.select(future)], log.event_types)
    split = split_at(whole, places >= sum(len(own.items) for own in past), aims)
    if len(split.users) < 2:
        raise DataError(
            "The log has too few events that are later than the bundles and new to their user. Give a later log."
        )
    lists = {}
    for (name, engine), own, new in zip(engines.items(), learned, unseen, strict=True):
        known, _ = _joined([own, log.select(new & ~future)], own.event_types)
        rows = engine.bundle.catalogue.ids.find(items.take())
        known = known.select(rows[known.items] >= 0)
        bundle = replace(engine.bundle, histories=replace(known, items=rows[known.items].astype(np.int32)))
        numbers = np.append(items.find(bundle.catalogue.ids.take()), -1)
        lists[name] = numbers[served_lists(replace(engine, bundle=bundle), split.users, Query(k=trial.k))]
    if trial.recommendations is not None:
        name = name_of(trial.recommendations, "recommendations")
        lists[name], items = _read_lists(trial.recommendations, encoding, users.take(split.users), items, trial.k)
        if absent := int(np.sum(lists[name][:, 0] < 0)):
            listener.warn(f"{absent:,} of the {len(split.users):,} users have no list in {name}, and find nothing.")
    rivals = list(lists)[1:]
    everything = Dataset(_described(items, [own.catalogue for own in logs]), split.past)
    if len(split.past.items):
        for name, scorer in baselines.scorers(split.past, everything, quick=True):
            lists[name] = baselines.baseline_lists(scorer, split.past, split.users, trial.k, aims.repeats)
        lists |= rule_lists(split, trial.k, aims)
    existing = np.unique(split.past.items) if engines else np.arange(len(items))
    moment = None if cut is None else iso_time(cut)
    return scored("time", lists, split, existing, moment, rivals, len(items), everything.catalogue)


def _union(parts: Sequence[Ids]) -> Ids:
    return Ids.of(list(dict.fromkeys(name for ids in parts for name in ids.take())))


def _described(items: Ids, catalogues: Sequence[Catalogue]) -> Catalogue:
    """With the attributes of the first catalogue that has any."""
    source = next((own for own in catalogues if own.attributes), catalogues[0])
    rows = source.ids.find(items.take())
    attributes = {
        name: Texts.of(text if row >= 0 else None for text, row in zip(texts.take(rows.clip(0)), rows, strict=True))
        for name, texts in source.attributes.items()
    }
    return Catalogue(items, Texts.of([None] * len(items)), attributes)


def _renumbered(data: Dataset, users: Ids, items: Ids) -> Histories:
    own = data.histories
    owners, rows = users.find(own.users.take())[own.owners()], items.find(data.catalogue.ids.take())[own.items]
    order = np.argsort(owners, kind="stable")
    return Histories.of(users, owners[order], rows[order], own.times[order], own.types[order], own.event_types)


def _after(log: Histories, learned: Histories) -> np.ndarray:
    """Which events are later than their user's last in `learned`. Without times, which are not among its own."""
    if not (log.timed and learned.timed):
        return ~np.isin(log.pairs(), learned.pairs())
    lasts = np.full(len(log), learned.times.min() - 1)
    np.maximum.at(lasts, learned.owners(), learned.times)
    return log.times > lasts[log.owners()]


def _joined(parts: Sequence[Histories], known: EventTypes | None) -> tuple[Histories, np.ndarray]:
    """Each user's events of one part after another, with `known` types, and the place that each had among all."""
    owners = np.concatenate([own.owners() for own in parts])
    order = np.argsort(owners, kind="stable")
    times = [own.times if parts[0].timed else np.full(len(own.times), NO_TIME) for own in parts]
    arrays = [own.items for own in parts], times, [_codes(own.event_types, known)[own.types] for own in parts]
    items, moments, types = (np.concatenate(own)[order] for own in arrays)
    return Histories.of(parts[0].users, owners[order], items, moments, types, known), order


def _codes(own: EventTypes | None, known: EventTypes | None) -> np.ndarray:
    """A type that `known` lacks is its first target."""
    names = known.names if known else ()
    return np.array([names.index(name) if name in names else 0 for name in (own.names if own else [""])], np.int8)


def _read_lists(rows: Rows, encoding: str, users: list[str], items: Ids, k: int) -> tuple[np.ndarray, Ids]:
    """These users' best k, by a column of ranks or scores or else in the order of the rows, and `items` with theirs."""
    with open_table(rows, encoding) as table:
        columns = choose_columns(table, LogFlags(time_column="none"))
        by = next((name for order in _ORDERS for name in table.columns if plain(name) == order), None)
        table.load([columns.user, columns.item, *filter(None, [by])])
        if table.malformed:
            raise DataError(f"The fields of {table.first_malformed} do not match the rest. Export the file again.")
        user, item = id_expression(table, columns.user), id_expression(table, columns.item)
        if stray := table.value(f"SELECT min({item}) FROM cells WHERE {user} ISNULL"):
            raise DataError(f"A row of {table.name} has the item {stray!r:.40} and no user. Give every row its user.")
        order = ""
        if by is not None:
            number = number_expression(table, by)
            if word := table.value(f"SELECT min({table.key(by)}) FROM cells WHERE coalesce(isnan({number}), true)"):
                raise DataError(f"Column {by} of {table.name} holds {word!r:.40}. Write its numbers as 1234.5.")
            order = f"{number} {_ORDERS[plain(by)]}, "
        found = table.db.execute(
            f"""SELECT "user", item, row_number() OVER (PARTITION BY "user" ORDER BY place) - 1 AS rank FROM (
                    SELECT "user", item, min(place) AS place FROM (
                        SELECT {user} AS "user", {item} AS item,
                               row_number() OVER (ORDER BY {order} rowid) AS place FROM cells)
                    WHERE "user" NOTNULL AND item NOTNULL GROUP BY ALL) QUALIFY rank < {k}"""
        ).fetchnumpy()
    owners, names = Ids.of(users).find(list(found["user"])), list(found["item"])
    for role, known in {"user": owners, "item": items.find(names)}.items():
        if not (known >= 0).any():
            raise DataError(f"No {role} of {table.name} is in the log. Write ids the same way in both.")
    items, lists = _union([items, Ids.of(list(dict.fromkeys(names)))]), np.full((len(users), k), -1)
    lists[owners[owners >= 0], found["rank"][owners >= 0]] = items.find(names)[owners >= 0]
    return lists, items
