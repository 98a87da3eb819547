"""Favourites and novelty, on a log that is small enough to work out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from retrieval.index import ExactIndex
from retrieval.kernels import DAY
from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import Catalogue, Histories, Ids, Texts
from retrieval.model.plan import Counting, Forecast, Gains
from retrieval.model.traits import Traits
from retrieval.pipeline.eligibility import Filter
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.signals.favourites import Favourites
from retrieval.signals.protocol import Arrivals, Wanted
from retrieval.text import Field, TraitEncoder

# Each item's author, and the days of its events. `ada` has the first event of the first three items.
ITEMS = {
    "a1": ("A", [0]),
    "a2": ("A", [2]),
    "b1": ("B", [4, 4, 4]),
    "a3": ("A", [3, 3, 3, 3]),
    "a4": ("A", [1, 1]),
    "b2": ("B", [5]),
    "c1": ("C", [1] * 7),
    "x": (None, [5]),
}
EVENTS = 20


@pytest.fixture(scope="module")
def engine(bundle):
    events = [(row, day) for row, (_, days) in enumerate(ITEMS.values()) for day in days]
    rows, days = np.array(events).T
    owners = np.append([0, 0, 0], np.arange(1, EVENTS - 2))
    histories = Histories.of(Ids.of(["ada", *map(str, owners[3:])]), owners, rows, days * DAY)
    authors = Texts.of([author for author, _ in ITEMS.values()])
    catalogue = Catalogue(Ids.of(ITEMS), Texts.of([None] * len(ITEMS)), {"author": authors})
    encoder = TraitEncoder([Field("author", "values", ["A", "B", "C"])])
    popularity = histories.popularity(len(ITEMS))
    opened = open_engine(bundle)
    # Nothing fades, so an item's demand is its share of the events.
    forecast = Forecast(half_life=1e9 * DAY, gains={"usual": 1.0}, pseudo_count=0)
    gains = Gains(
        usual={"favourites.author.chosen": 1, "novelty.since_last_event": 1, "affinity.undescribed": 1}, no_history={}
    )
    plan = structs.replace(opened.bundle.plan, trending=True, counting=Counting(forecast=forecast), gains=gains)
    small = replace(
        opened.bundle,
        plan=plan,
        catalogue=catalogue,
        histories=histories,
        popularity=popularity,
        index=ExactIndex(opened.bundle.index.vectors[: len(ITEMS)].copy()),
        traits=Traits.of(encoder, encoder.encode(catalogue), popularity),
        stored={},
        intake=None,
    )
    return replace(opened, bundle=small, live=None)


def values_of(engine, query, column):
    return {entry.item: entry.signals[column].value for entry in engine.answer(query).items}


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("favourites.author.chosen", [1, 1, 1, 0, 0]),
        ("favourites.author.events", np.log([3, 3, 2, 1, 1])),
        ("favourites.author.by_length", np.log([3, 3, 2, 1, 1]) * np.log(4)),
        ("favourites.author.visits", np.log([3, 3, 2, 1, 1])),
        ("favourites.author.newer", np.log([3, 1, 2, 1, 1])),
        ("novelty.since_last_event", [0, 0, 1, 0, 1]),
    ],
)
def test_values_by_hand(engine, column, expected):
    values = values_of(engine, Query("ada", signals=True), column)
    assert [values[item] for item in ("a3", "a4", "b2", "c1", "x")] == pytest.approx(expected, abs=1e-5)


def test_demand_is_that_for_all_of_an_authors_items(engine):
    values = values_of(engine, Query("ada", signals=True), "favourites.author.demand")
    assert np.exp([values["a3"] - values["b2"], values["c1"] - values["b2"]]) == pytest.approx([8 / 4, 7 / 4], rel=1e-3)


def test_affinity_by_age_is_the_lasting_one_times_the_log_of_the_age(engine):
    query = Query("ada", signals=True)
    lasting, by_age = (values_of(engine, query, f"affinity.author.{column}") for column in ("lasting", "by_age"))
    # The log ends on day 5, and a half-life is a billion days.
    for item, days in {"a3": 2, "a4": 4, "b2": 0, "c1": 4}.items():
        assert by_age[item] * 1e9 == pytest.approx(lasting[item] * days, rel=1e-4)


@pytest.mark.parametrize("column", ["favourites.author.newer", "novelty.since_last_event"])
def test_nothing_is_newer_than_an_event_without_a_time(engine, column):
    assert not any(values_of(engine, Query(history=["a1"], signals=True), column).values())


def proposed(engine, signal, query, depth):
    batch = engine.weigh(Snapshot.of(engine.bundle), engine.look_up([query])[1])
    eligible = Filter.of(batch.snapshot, batch.histories)
    pairs = signal.propose(batch, Wanted(eligible.sets[0], eligible.gate(0), np.array([depth]))).pairs
    return engine.bundle.catalogue.ids.take(pairs)


def test_it_proposes_the_eligible_items_of_the_users_authors_by_demand(engine):
    favourites = engine.bundle.signal(Favourites)
    assert proposed(engine, favourites, Query("ada"), depth=50) == ["a3", "a4", "b2"]
    assert proposed(engine, favourites, Query("ada", exclude=["a3"]), depth=50) == ["a4", "b2"]
    assert proposed(engine, favourites, Query("ada"), depth=1) == ["a3", "a4"]
    assert proposed(engine, favourites, Query(), depth=50) == []


def test_an_item_with_a_recorded_event_is_proposed_to_its_authors_readers(engine):
    rows = engine.bundle.catalogue.ids.find(["b2", "c1"]).astype(np.int64)
    times = np.full(2, 6 * DAY)
    favourites = engine.bundle.signal(Favourites).update(Arrivals(rows, times, times, 6 * DAY))
    assert proposed(engine, favourites, Query("ada"), depth=1) == ["a3", "a4", "b2"]
