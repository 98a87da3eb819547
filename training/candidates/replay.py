"""Making the lists of each moment as a site would have: from a model, and a store that has the events since.

A *moment* is a past time at which users' lists are made. A candidate's *label* is 1 if its user chose it within the
horizon after that moment.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from retrieval.answer import Recommendations
from retrieval.engine import Engine
from retrieval.errors import DataError
from retrieval.live import open_live
from retrieval.model.catalogue import Catalogue
from retrieval.model.catalogue.events import Purchases
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.store.verbs import Store
from training.candidates.flags import Sampling
from training.candidates.moments import Moments, moments_of
from training.data.dataset import Dataset
from training.data.loading import only_items
from training.data.source import Source, iso_time
from training.library import load
from training.listening import LOGGED, Listener
from training.recipe import Recipe

_ROWS_AT_ONCE = 200_000
_WRITTEN_AT_ONCE = 100_000


def candidate_parts(
    source: Source, recipe: Recipe, sampling: Sampling, listener: Listener = LOGGED
) -> Iterator[Recommendations]:
    """Yield the table a part at a time, moment after moment.

    Args:
        source: The whole log, with the events that give the labels.
        recipe: How to fit a model, if the `sampling` names no bundle.
        sampling: When the lists are made, for whom, and how long they are.
        listener: It hears of the reading, the fit and the progress.
    """
    if sampling.bundle is not None and recipe != Recipe():
        raise DataError("--bundle is served as it is, with no fit. Leave out the model's flags.")
    data = load(source, recipe, listener)
    moments = moments_of(data.histories, sampling)
    if sampling.bundle is None:
        engine = _fitted_until(data, moments.times[0], source, recipe, listener)
    else:
        engine = _opened(sampling.bundle, moments.times[0])

    with tempfile.TemporaryDirectory(prefix="polyrec-") as scratch:
        location = str(Path(scratch, "store.sqlite"))
        store = Store(location)
        engine = replace(engine, live=open_live(engine.bundle, location))
        recorded_until = engine.bundle.counts.clock.end if sampling.bundle else moments.times[0]
        for moment in moments.times:
            _record(store, engine, data, after=recorded_until, until=moment)
            recorded_until = moment
            yield from _labelled_lists(engine, data, moment, moments, sampling.k, listener)


def _fitted_until(data: Dataset, moment: int, source: Source, recipe: Recipe, listener: Listener) -> Engine:
    """A model that knows no event after this `moment`, nor any item that had no event by then."""
    past, _ = only_items(data, data.histories.select(data.histories.times <= moment))
    purchases = past.histories.purchases
    if purchases is not None:
        earlier = Purchases(*(column[purchases.times <= moment] for column in purchases))
        past = replace(past, histories=replace(past.histories, purchases=earlier))
    return recipe.fit(recipe.with_features(past, source, listener), listener=listener).engine()


def _opened(folder: Path, moment: int) -> Engine:
    """Open the bundle in a `folder`, and refuse it if it may have seen any event after the first `moment`."""
    engine = open_engine(folder)
    if not engine.bundle.histories.timed:
        raise DataError(f"{folder} was fitted without times, so it may have seen the events that give the labels.")
    end = engine.bundle.counts.clock.end
    if end > moment:
        raise DataError(
            f"{folder} has seen events until {iso_time(end)}, after the moment {iso_time(moment)}, and its scores "
            "would give the labels away. Give a later --at, or leave out --bundle to fit on the earlier events."
        )
    return engine


def _record(store: Store, engine: Engine, data: Dataset, after: int, until: int) -> None:
    """Write to the `store` the log's events between two times, and their items if the `engine` lacks them."""
    histories = data.histories
    catalogue = data.catalogue
    (events,) = ((histories.times > after) & (histories.times <= until)).nonzero()
    events = events[histories.times[events].argsort(kind="stable")]

    rows = np.unique(histories.items[events])
    rows = rows[engine.snapshot().bundle.catalogue.ids.find(catalogue.ids.take(rows)) < 0]
    if len(rows):
        store.update_items(_item_records(catalogue, rows))

    owners = histories.owners()
    for start in range(0, len(events), _WRITTEN_AT_ONCE):
        chunk = events[start : start + _WRITTEN_AT_ONCE]
        users = histories.users.take(owners[chunk])
        items = catalogue.ids.take(histories.items[chunk])
        times = histories.times[chunk].astype("datetime64[ms]").astype(str).tolist()
        # In a log without types, the one type has an empty name, which the store takes as None.
        types = [histories.meanings.names[code] or None for code in histories.types[chunk].tolist()]
        store.record_many(zip(users, items, times, types, strict=True))


def _item_records(catalogue: Catalogue, rows: np.ndarray) -> Iterator[dict[str, str | None]]:
    """Yield the id, title and attributes of the item at each of these `rows`, as the store takes them."""
    columns = {name: texts.take(rows) for name, texts in catalogue.attributes.items()}
    columns["item"] = [*catalogue.ids.take(rows)]
    columns["title"] = catalogue.titles.take(rows)
    for place in range(len(rows)):
        yield {name: cells[place] for name, cells in columns.items()}


def _labelled_lists(
    engine: Engine, data: Dataset, moment: int, moments: Moments, k: int, listener: Listener
) -> Iterator[Recommendations]:
    """Yield the candidates of the users who were active before one `moment`, with their labels."""
    histories = data.histories
    is_recent = (histories.times <= moment) & (histories.times > moment - moments.active)
    users = histories.users.take(np.unique(histories.owners()[is_recent]))
    until_horizon = histories.select(histories.times <= moment + moments.horizon)
    chosen = until_horizon.pairs()[until_horizon.is_target() & (until_horizon.times > moment)]

    time = np.datetime64(moment, "ms")
    template = Query(k=k, signals=True, now=str(time))
    users_at_once = max(_ROWS_AT_ONCE // k, 1)
    with listener.advancing(f"Candidates at {iso_time(moment)}") as advance:
        for start in range(0, len(users), users_at_once):
            lists = engine.table(users[start : start + users_at_once], template)
            is_chosen = np.isin(_pairs_of(lists, data), chosen)
            columns = {"moment": np.full(len(lists), time), **lists.columns, "label": is_chosen.astype(np.int8)}
            advance(min(start + users_at_once, len(users)), len(users))
            yield replace(lists, columns=columns)


def _pairs_of(lists: Recommendations, data: Dataset) -> np.ndarray:
    """Return each row's user and item as one number, as `Histories.pairs` does. It is -1 if the log lacks the item."""
    users = data.histories.users.find(lists.columns["user"].tolist())
    items = data.catalogue.ids.find(lists.columns["item"].tolist())
    # An unknown item's row is -1, which has every bit set, so the whole pair is then -1.
    return users.astype(np.int64) << 32 | items
