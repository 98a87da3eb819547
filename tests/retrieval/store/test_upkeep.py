"""Refitting, pruning and restoring lose nothing."""

import os
import time
from itertools import permutations

import pandas as pd
import pytest

import polyrec
from retrieval import PolyrecError, Store
from tests import planted, sales
from tests.commands import refusal, run
from tests.sales import END, history, offered
from tests.stores import stored, stored_items
from training.data.kept import Earlier
from training.data.loading import load_dataset
from training.data.source import Source

STORE = "artifacts/store.sqlite"


def prune(*flags):
    return run("retrieval-client", "store", "prune", *flags, "--json").json


def price(recommender, item):
    return recommender.recommend(allow=[item], show=["price"]).items[0].attributes["price"]


def price_in_fit(folder, items, item):
    data = load_dataset(Source("events.csv", items, store=STORE), earlier=Earlier([folder / "artifacts/run"]))[0]
    return data.catalogue.attribute("price")[data.catalogue.ids.row(item)]


def test_night_after_night_from_the_same_log_keeps_every_event_and_item(folder):
    store = polyrec.load().store
    store.update_items([{"item": "new", "title": "Bebop piano", "category": "jazz"}, {"item": "jazz-1", "price": 11}])
    store.record_many([("ada", "new", END), ("ada", "jazz-1"), ("gone", "jazz-1", END)])
    sales.fit(folder, store=STORE, earlier="artifacts")
    assert prune("--in-bundle") == {"events": 3, "items": 2}
    assert (stored(STORE), stored_items(STORE), store.record("ada", "jazz-1").repeated) == ([], {}, 1)

    store.record("ada", "jazz-2", END + 60), store.forget("gone")
    sales.fit(folder, store=STORE, earlier="artifacts")
    assert prune("--older-than", "90d", "--store", STORE)["events"] == 1
    with pytest.raises(PolyrecError, match="--from"):
        sales.fit(folder, "elsewhere", store=STORE)

    sales.fit(folder, store=STORE)  # Afresh, in the place of the run that has them.
    alone = polyrec.load(store="none")
    assert (history(alone, "ada"), history(alone, "gone")) == ({"new", "jazz-1", "jazz-2"}, set())
    assert (alone.recommend(allow=["new"]).items[0].title, price(alone, "jazz-1")) == ("Bebop piano", "11")
    assert b"gone" not in b"".join(file.read_bytes() for file in (folder / "artifacts/run").glob("stored*"))
    run("retrieval-client", "store", "restore")
    assert load_dataset(Source("events.csv", store=STORE), earlier=Earlier(must_be_whole=True))[1].events > 0


def test_a_newer_items_file_goes_over_an_update_and_the_same_file_again_does_not(folder):
    store = polyrec.load().store
    store.update_items([{"item": "jazz-1", "price": 11, "colour": "red"}])
    time.sleep(0.02)
    frame = pd.read_csv(sales.write_items(folder))
    assert price_in_fit(folder, "items.csv", "jazz-1") == price_in_fit(folder, frame, "jazz-1") == "11"
    frame = pd.read_csv(sales.write_items(folder, {"jazz-1": 12}))
    assert price_in_fit(folder, "items.csv", "jazz-1") == price_in_fit(folder, frame, "jazz-1") == "12"

    served = sales.fit(folder, earlier="artifacts")  # Without the store.
    assert (price(served, "jazz-1"), offered(served, filter={"colour": "red"})) == ("12", {"jazz-1"})
    store.update_items([{"item": "jazz-1", "price": 11}])
    assert price(served, "jazz-1") == "11"
    os.utime(sales.write_items(folder, {"jazz-1": 13}), (0, 0))
    assert price_in_fit(folder, "items.csv", "jazz-1") == "11"


def test_backups_in_any_order_give_the_newest_values(backing, tmp_path):
    store = Store(backing.location)
    days = [
        lambda: (store.update_items([{"item": "a", "price": 1, "size": "s"}]), store.withdraw(["a", "b"])),
        lambda: (store.update_items([{"item": "a", "price": 2}]), store.record("u", "a", type="hide")),
        lambda: (store.update_items([{"item": "a", "size": None}]), store.restore(["a"]), store.record("u", "a")),
    ]
    for number, day in enumerate(days):
        day()
        run("retrieval-client", "store", "backup", tmp_path / f"{number}", "--store", backing.location)
    for order in permutations("012"):
        new = str(tmp_path / "".join(order))
        for name in order:
            run("retrieval-client", "store", "restore", tmp_path / name, "--store", new)
        assert stored_items(new) == {"a": {"price": "2", "size": ""}}
        assert sorted(stored(new)) == sorted(stored(backing.location))
        assert Store(new).restore(["a", "b"]) == 1
    for name in "10":
        run("retrieval-client", "store", "restore", tmp_path / name, "--store", backing.location)
    assert (stored_items(backing.location), len(stored(backing.location))) == ({"a": {"price": "2", "size": ""}}, 2)


def test_pruning_changes_nothing_of_what_is_hidden(folder, backing):
    served = polyrec.load(store=backing.location)
    served.store.record_many(
        [
            ("bulk", "jazz-2", END, "return"),
            *[("ada", "jazz-1", END, "hide"), ("ada", "jazz-1", END + 60)],
            *[("ada", "jazz-2", END, None, 3), ("ada", "jazz-2", END + 60, None, -1)],
            ("ada", "jazz-3", END),
        ]
    )
    assert prune("--older-than", "90d", "--store", backing.location)["events"] == 1
    assert ("jazz-2" in offered(served, "bulk"), history(served, "ada")) == (False, {"jazz-1", "jazz-2"})


def test_pruning_asks_for_the_bundle_where_only_that_can_tell_a_rejection(tmp_path):
    Store(tmp_path / "store").record("u", "a", planted.START, "skip")
    assert "--bundle" in refusal("retrieval-client", "store", "prune", "--older-than=1d", "--store", tmp_path / "store")
    assert len(stored(str(tmp_path / "store"))) == 1
