"""A query with an earlier `now` uses no later event."""

from dataclasses import replace

import pytest

import polyrec
from retrieval import Store
from retrieval.query import make_query
from retrieval.recommender import open_engine
from tests import sales
from tests.planted import START
from tests.sales import DAY, END, history, offered


def lists(recommender, now):
    return [recommender.recommend(user, k=20, now=now).items for user in ("u1", "ada", None)]


@pytest.mark.parametrize("now", [START + 20 * DAY, END + DAY])
def test_later_recorded_events_change_nothing(folder, now):
    served = polyrec.load()
    served.store.update_items([{"item": "new", "title": "New", "category": "jazz"}])
    served.store.record_many([("ada", "jazz-3", now - 60), ("u2", "new", now - 60)])
    before = lists(served, now)
    later = [(user, item, now + DAY) for user in ("ada", "u1", *range(40)) for item in ("new", "baking-9")]
    served.store.record_many([*later, ("u1", before[0][0].item, now + DAY, "hide")])
    assert lists(served, now) == lists(polyrec.load(), now) == before != lists(served, now + 2 * DAY)


@pytest.mark.parametrize("store", ["none", "store"])
def test_later_events_of_the_log_change_nothing(folder, store):
    """Against the same networks with a log that ends then."""
    now = START + 20 * DAY
    Store("store").withdraw([])
    engine = open_engine(folder / "artifacts/bundle", store=store)
    whole = engine.bundle.histories
    past = whole.select(whole.times <= now * 1000)
    then = replace(engine.bundle, histories=past, popularity=past.popularity(len(sales.ITEMS)), stored={})
    existing = {item for _, item, time, *_ in sales.rows() if time <= now}
    for user in ("u1", "u2", None):
        answer = engine.answer(make_query(user, now=now))
        expected = replace(engine, bundle=then, live=None).answer(make_query(user, now=now, allow=existing))
        assert (answer.items, "backtest" in answer.notes[0]) == (expected.items, True)


def test_a_history_ends_at_now(folder):
    served, now = polyrec.load(), START + 5 * DAY
    assert history(served, "u1", now=now) == {
        item for user, item, time, *_ in sales.rows() if user == "u1" and time <= now
    }
    assert history(served, None, [("jazz-1", now), ("jazz-2", now + 1), "jazz-3"], now=now) == {"jazz-1", "jazz-3"}
    assert served.recommend("u1", now=0).fallback
    served.store.forget("u1"), served.store.withdraw(["jazz-1"])
    assert (history(served, "u1", now=now), "jazz-1" in offered(served, now=now)) == (set(), False)
