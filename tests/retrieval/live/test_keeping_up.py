"""A server's queries wait for no large write, and its caches are bounded."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest

from retrieval import Recommender, Store
from retrieval.live import placing
from retrieval.live.follower import Follower
from retrieval.model.catalogue.item_sets import SETS
from retrieval.query import make_query
from retrieval.recommender import open_engine
from retrieval.support.caches import Cache
from tests import sales
from tests.commands import run
from tests.sales import END
from tests.servers import ids


@pytest.fixture
def server(folder):
    engine = open_engine(folder / "artifacts/bundle", store="store")
    engine.warm()
    return engine


@contextmanager
def others_held_up(monkeypatch):
    """Only this thread can catch up with the store, until the block ends and the others have finished."""
    advance, go, before = Follower.advance, threading.Event(), set(threading.enumerate())

    def held(*arguments, **keywords):
        assert threading.current_thread() is threading.main_thread() or go.wait(60)
        advance(*arguments, **keywords)

    monkeypatch.setattr(Follower, "advance", held)
    yield
    others = set(threading.enumerate()) - before
    go.set()
    for thread in others:
        thread.join()
    assert others


def test_a_large_write_is_taken_in_beside_the_queries_and_hiding_is_never_late(server, monkeypatch):
    store, asked = Store("store"), make_query("ada", allow=["new-0", "jazz-1", "jazz-2", "jazz-3"])
    store.update_items({"item": f"new-{number}", "title": "New", "category": "jazz"} for number in range(1000))
    monkeypatch.setattr("retrieval.live.keeping_up._IDLE_WAIT", 0)
    with others_held_up(monkeypatch):
        assert sorted(ids(server.answer(asked))) == ["jazz-1", "jazz-2", "jazz-3"]
        store.withdraw(["jazz-1"]), store.record("ada", "jazz-2", type="hide")
        assert ids(server.answer(asked)) == ["jazz-3"]
    assert sorted(ids(server.answer(asked))) == ["jazz-3", "new-0"]


def test_a_pruned_store_is_read_again_beside_the_queries(server, monkeypatch):
    store = Store("store")
    store.record_many((user, "baking-0", END) for user in range(200))
    assert ids(server.answer(make_query(k=1))) == ["baking-0"]
    run("retrieval-client", "store", "prune", "--older-than=1d", "--store=store")
    store.update_items([{"item": "jazz-1", "price": 1}])
    with others_held_up(monkeypatch):
        assert ids(server.answer(make_query(filter={"price": 1}))) == ["jazz-1"]
        assert server.answer(make_query("7")).fallback
    assert ids(server.answer(make_query(k=1))) != ["baking-0"]


def test_a_warm_server_has_nothing_to_learn_for_its_first_new_item(server, monkeypatch):
    for name in ("learn_maps", "Describer"):
        monkeypatch.setattr(placing, name, None)
    Store("store").update_items([{"item": "new", "title": "New", "category": "jazz"}])
    Store("store").record("u0", "new", END)
    answer = server.answer(make_query(allow=["new"]))
    assert (ids(answer), answer.degraded) == (["new"], False)


def test_a_writer_in_process_takes_in_its_own_write(folder, monkeypatch):
    recommender = Recommender.load(store="store")
    recommender.recommend()
    recommender.store.update_items({"item": f"new-{number}", "title": "New"} for number in range(1000))
    monkeypatch.setattr(Follower, "advance", None)
    answer = recommender.recommend(allow=["new-999"])
    assert (ids(answer), answer.degraded) == (["new-999"], False)


def test_a_cache_holds_no_more_than_its_bytes():
    cache = Cache(100_000, lambda array: array.nbytes)
    for key in range(50):
        cache.put(key, np.zeros(10_000, np.uint8))
    cache.put("huge", np.zeros(200_000, np.uint8))
    assert [key for key in (*range(50), "huge") if cache.get(key) is not None] == list(range(41, 50))


def test_a_long_filter_leaves_little_behind(folder):
    recommender = Recommender.load(store="none")
    before = SETS.bytes
    for turn in range(5):
        recommender.recommend(filter={"category": [f"{turn}-{number}" * 20 for number in range(5000)]})
    assert SETS.bytes - before < 10_000
    assert sales.offered(recommender, filter={"category": "jazz"}) == set(sales.ITEMS[:30])


def test_a_failed_reading_of_a_pruned_store_stays_a_fault_and_is_not_tried_at_once(server, monkeypatch):
    attempts = []

    def fail(keeping_up, need):
        attempts.append(keeping_up)
        raise ValueError("damaged")

    store = Store("store")
    store.record("ada", "baking-0", END)
    server.answer(make_query())
    run("retrieval-client", "store", "prune", "--older-than=1d", "--store=store")
    monkeypatch.setattr("retrieval.live.keeping_up.KeepingUp._start_again", fail)
    monkeypatch.setattr("retrieval.live.keeping_up._RETRY_AFTER", 3600)
    for price in range(3):
        store.update_items([{"item": "jazz-1", "price": price}])
        server.answer(make_query())
        for thread in threading.enumerate():
            if thread.daemon and "lambda" in thread.name:
                thread.join()
    assert server.answer(make_query()).degraded
    assert len(attempts) == 1
