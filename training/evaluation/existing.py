"""Scoring bundles, and another system's recommendations, on the events of a log that came after them.

The log and each bundle number their users and items in their own way. So all are first renumbered by the union of
their ids, and every history and list here is in those shared numbers.

A `Split` has the users' `past`, the `users` who are scored, and the held-out items that each of them `wanted`.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from retrieval.engine import Engine
from retrieval.errors import DataError
from retrieval.kernels import NO_TIME
from retrieval.model.catalogue import Catalogue, EventTypes, Histories, Ids, Texts
from retrieval.model.catalogue.event_types import UNTYPED
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.tables import Place, name_of
from training.data.dataset import Dataset
from training.data.source import iso_time
from training.data.splits import Split, split_at
from training.evaluation import baselines
from training.evaluation.figures import Evaluation
from training.evaluation.lists_file import read_lists
from training.evaluation.metrics import served_lists
from training.evaluation.protocols import choose_cut, compare_lists
from training.evaluation.rules import rule_lists
from training.listening import Listener
from training.settings import Aims
from training.trial import Trial


def compare(data: Dataset, trial: Trial, repeats: bool, encoding: str, listener: Listener) -> Evaluation:
    """Score bundles and a table of recommendations, beside the baselines, on events that no bundle has learned from.

    Each bundle is served with its own histories, and with the log's events between those and the held-out ones.

    Args:
        data: The later log.
        trial: The bundles, the table, the length of the lists, and any cut.
        repeats: Whether users' own items count as targets. They also do if any bundle recommends them.
        encoding: The encoding of the table, if it is text.
        listener: Is warned of events and users that cannot be scored.

    Returns:
        The figures. The verdict is on the first bundle, or on the table if there is no bundle.
    """
    engines = _open_engines(trial.bundle or [])
    bundles = [engine.bundle for engine in engines.values()]
    catalogues = [data.catalogue, *(bundle.catalogue for bundle in bundles)]
    users = _union([data.histories.users, *(bundle.histories.users for bundle in bundles)])
    items = _union([catalogue.ids for catalogue in catalogues])
    log = _renumbered(data.histories, data.catalogue, users, items)
    learned = {}  # By each bundle's name, the events that it has learned from.
    for name, engine in engines.items():
        learned[name] = _renumbered(engine.bundle.histories, engine.bundle.catalogue, users, items)

    is_unseen_by = {name: _is_after(log, histories) for name, histories in learned.items()}
    cut = None if trial.cut is None else choose_cut(log.times, trial.cut, way_out="Leave --cut out.")
    is_future = _choose_future(log, list(is_unseen_by.values()), cut, listener)
    aims = Aims(repeats=repeats or any(bundle.plan.repeats for bundle in bundles))
    split = _split(log, list(learned.values()), is_future, aims)

    lists = {}
    for name, engine in engines.items():
        since_its_fit = log.select(is_unseen_by[name] & ~is_future)
        past, _ = _joined([learned[name], since_its_fit], learned[name].event_types)
        lists[name] = _bundle_lists(engine, past, items, split.users, trial.k)
    if trial.recommendations is not None:
        name = name_of(trial.recommendations, "recommendations")
        lists[name], items = read_lists(trial.recommendations, encoding, users.take(split.users), items, trial.k)
        without_list = int(np.sum(lists[name][:, 0] < 0))  # An empty list is padding from its first place on.
        if without_list:
            listener.warn(
                f"{without_list:,} of the {len(split.users):,} users have no list in {name}, and find nothing."
            )
    rivals = list(lists)[1:]  # The first is the one that is judged. If it is alone, its rivals are the baselines.

    catalogue = _with_attributes(items, catalogues)
    lists |= _baseline_lists(split, catalogue, trial.k, aims)
    return compare_lists(
        lists,
        split,
        catalogue,
        protocol="time",
        cut=None if cut is None else iso_time(cut),
        known_items=np.unique(split.past.items) if engines else np.arange(len(items)),
        item_count=len(items),
        rivals=rivals,
    )


def _open_engines(folders: Sequence[Place]) -> dict[str, Engine]:
    engines = {str(folder): open_engine(Path(folder)) for folder in folders}
    if len(engines) < len(folders):
        raise DataError("One bundle is given twice. Give --bundle the new one, and then the one to beat.")
    return engines


def _union(id_sets: Sequence[Ids]) -> Ids:
    """Return each id once, in the order in which they first come."""
    all_ids = []
    for ids in id_sets:
        all_ids += ids.take()
    return Ids.of(list(dict.fromkeys(all_ids)))


def _renumbered(histories: Histories, catalogue: Catalogue, users: Ids, items: Ids) -> Histories:
    """Return `histories` on the items of a `catalogue` by the rows of the shared `users` and `items`."""
    owners = users.find(histories.users.take())[histories.owners()]
    rows = items.find(catalogue.ids.take())[histories.items]
    order = np.argsort(owners, kind="stable")
    return Histories.of(
        users,
        owners=owners[order],
        items=rows[order],
        times=histories.times[order],
        types=histories.types[order],
        event_types=histories.event_types,
    )


def _is_after(log: Histories, learned: Histories) -> np.ndarray:
    """Return a mask of the log's events that follow their user's last in `learned`, or without times, are not in it."""
    if not (log.timed and learned.timed):
        return ~np.isin(log.pairs(), learned.pairs())
    last_times = np.full(len(log), learned.times.min() - 1)
    np.maximum.at(last_times, learned.owners(), learned.times)
    return log.times > last_times[log.owners()]


def _choose_future(log: Histories, unseen_masks: list[np.ndarray], cut: int | None, listener: Listener) -> np.ndarray:
    """Return a mask of the events to hold out: those that every bundle's mask has as unseen, from any `cut` on."""
    is_unseen = np.ones(len(log.items), bool)
    for mask in unseen_masks:
        is_unseen &= mask
    if cut is None:
        return is_unseen
    is_after_cut = log.times >= cut
    learned_count = int(np.sum(is_after_cut & ~is_unseen))
    if learned_count:
        listener.warn(f"{learned_count:,} events after the cut are not scored, as a bundle has learned from them.")
    return is_unseen & is_after_cut


def _split(log: Histories, learned: list[Histories], is_future: np.ndarray, aims: Aims) -> Split:
    """Hold out the log's future. The past is the rest of the log, and all that the bundles have `learned`."""
    past_parts = [*learned, log.select(~is_future)]
    past_count = sum(len(part.items) for part in past_parts)
    all_events, places = _joined([*past_parts, log.select(is_future)], log.event_types)
    split = split_at(all_events, places >= past_count, aims)
    if len(split.users) < 2:  # A confidence interval takes two users.
        raise DataError(
            "The log has too few events that are later than the bundles and new to their user. Give a later log."
        )
    return split


def _joined(parts: Sequence[Histories], event_types: EventTypes | None) -> tuple[Histories, np.ndarray]:
    """Join histories of the same users, so that each user's events of one part follow those of the part before.

    Returns:
        The histories, with these `event_types`, and `[events]`: the place that each had in the parts end to end.
    """
    owners = np.concatenate([part.owners() for part in parts])
    items = np.concatenate([part.items for part in parts])
    types = np.concatenate([_type_codes(part, event_types) for part in parts])
    times = np.concatenate([part.times for part in parts]) if parts[0].timed else np.full(len(items), NO_TIME)
    order = np.argsort(owners, kind="stable")
    histories = Histories.of(
        parts[0].users,
        owners=owners[order],
        items=items[order],
        times=times[order],
        types=types[order],
        event_types=event_types,
    )
    return histories, order


def _type_codes(histories: Histories, event_types: EventTypes | None) -> np.ndarray:
    """Return each event's code among other `event_types`. A type that those lack counts as it would when recorded."""
    meanings = event_types or UNTYPED
    new_codes = [meanings.code_of(name) for name in histories.meanings.names]
    return np.array(new_codes, np.int8)[histories.types]


def _bundle_lists(engine: Engine, past: Histories, items: Ids, users: np.ndarray, k: int) -> np.ndarray:
    """Return the lists `[users, k]` that an `engine` serves after this `past`. Both are in rows of `items`."""
    bundle_ids = engine.bundle.catalogue.ids
    bundle_rows = bundle_ids.find(items.take())
    past = past.select(bundle_rows[past.items] >= 0)
    past = replace(past, items=bundle_rows[past.items].astype(np.int32))
    engine = replace(engine, bundle=replace(engine.bundle, histories=past))
    shared_rows = np.append(items.find(bundle_ids.take()), -1)  # The padding, -1, stays as it is.
    return shared_rows[served_lists(engine, users, Query(k=k))]


def _baseline_lists(split: Split, catalogue: Catalogue, k: int, aims: Aims) -> dict[str, np.ndarray]:
    """Return the lists of the baselines and of the simple rules, by name. Without a past, there are none."""
    if not len(split.past.items):
        return {}
    lists = {}
    for name, scorer in baselines.scorers(split.past, Dataset(catalogue, split.past), quick=True):
        lists[name] = baselines.baseline_lists(scorer, split.past, split.users, k, aims.repeats)
    return lists | rule_lists(split, k, aims)


def _with_attributes(items: Ids, catalogues: Sequence[Catalogue]) -> Catalogue:
    """Return a catalogue of these `items`, with the attributes of the first of the `catalogues` that has any."""
    described = next((catalogue for catalogue in catalogues if catalogue.attributes), catalogues[0])
    rows = described.ids.find(items.take())
    attributes = {}
    for name, texts in described.attributes.items():
        values = texts.take(rows.clip(0))
        attributes[name] = Texts.of(value if row >= 0 else None for value, row in zip(values, rows, strict=True))
    return Catalogue(items, Texts.of([None] * len(items)), attributes)
