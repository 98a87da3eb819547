"""Forgotten stays forgotten, and hidden stays hidden."""

import os
import shutil
from pathlib import Path

import pytest

import polyrec
from retrieval import PolyrecError, Receipt, Recommender, Store
from retrieval.live.user_events import LATEST
from tests import sales
from tests.commands import run
from tests.sales import DAY, END, history, offered


def test_a_link_and_its_bundle_share_a_store_which_stays_when_the_link_is_repointed(folder):
    shutil.copytree("artifacts/bundle", "next/bundle")
    Path("current").symlink_to("artifacts/bundle")
    served = Recommender.load("current")
    run("retrieval-client", "forget", "u1", "--bundle", "artifacts/bundle")
    assert not history(served, "u1")
    Path("current").unlink(), Path("current").symlink_to("next/bundle")
    assert not history(Recommender.load("current"), "u1")


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_bundle_that_has_left_its_store_finds_it_and_so_does_the_next_in_its_place(folder, move):
    unserved = shutil.copytree("artifacts/bundle", "unserved")
    Store().forget("u1")
    Path("live").mkdir()
    move("artifacts/bundle", "live/bundle")
    assert not history(Recommender.load("live/bundle"), "u1")
    shutil.rmtree("live/bundle"), shutil.move(unserved, "live/bundle")
    assert not history(Recommender.load("live/bundle"), "u1")
    assert history(Recommender.load("live/bundle", store="none"), "u1")
    for file in Path("artifacts").glob("store.sqlite*"):  # To start afresh.
        file.unlink()
    assert history(Recommender.load("live/bundle"), "u1")


def test_a_bundle_on_another_machine_asks_for_its_store(folder, monkeypatch):
    Store().forget("u1")
    shutil.move("artifacts/bundle", "shipped"), shutil.rmtree("artifacts")
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    with pytest.raises(PolyrecError, match=r"has been served with the store at .*--store none"):
        Recommender.load("shipped")


@pytest.mark.parametrize("backing", ["redis"], indirect=True)
def test_a_bundle_that_was_served_with_redis_does_not_go_silently_without(folder, backing, caplog):
    url = backing.location.replace("//", "//default:secret@")
    served = polyrec.load(store=url)
    Store(url).record("ada", "jazz-1"), served.recommend()
    assert not history(polyrec.load(), "ada") and "has been served with" in caplog.text
    Store(url).forget("u1"), served.recommend()
    with pytest.raises(PolyrecError, match="has been served with the store at redis://127"):
        polyrec.load()
    assert b"secret" not in Path("artifacts/bundle/.store").read_bytes()


def test_no_retry_brings_a_forgotten_user_back_even_after_a_prune_or_a_restore(folder, backing):
    served = polyrec.load(store=backing.location)
    events = [
        *[("ada", "jazz-1", None, "view"), ("ada", "jazz-1", None, "buy")],
        *[("ada", "jazz-2", END), ("ada", "jazz-3", "2087-01-01"), ("ada", "jazz-4", None, None, None, "e1")],
    ]
    for event in events:
        served.store.record(*event)
    served.store.forget("ada")
    run("retrieval-client", "store", "prune", "--older-than=1s", "--store", backing.location)
    run("retrieval-client", "store", "backup", "copy", "--store", backing.location)
    run("retrieval-client", "store", "restore", "copy", "--store", "restored")
    for store in (served.store, Store("restored")):
        assert [store.record(*event) for event in events] == [Receipt(0, 0, 1)] * len(events)
    served.store.record("ada", "jazz-5")
    assert history(served, "ada") == {"jazz-5"}


def test_a_rejection_holds_with_include_seen_and_after_any_number_of_events(folder, backing):
    served = polyrec.load(store=backing.location)
    served.store.record_many(
        [("ada", "jazz-0", END, "hide"), ("ada", "jazz-1", END, "hide"), ("ada", "jazz-1", END + 1)]
    )
    served.store.record_many(("ada", sales.ITEMS[2 + n % 20], END + 9 + n) for n in range(3 * LATEST))
    served.store.record_many(("ada", "baking-0", END + DAY + n, "dislike") for n in range(2 * LATEST))
    for recommender in (served, polyrec.load(store=backing.location)):
        assert set(sales.ITEMS) - offered(recommender, "ada", include_seen=True) == {"jazz-0", "baking-0"}
    assert "jazz-0" not in offered(served, "ada", pin={"jazz-0": 1}, include_seen=True)


def test_replicas_agree_whenever_each_started(folder, backing):
    def lists(recommender):
        answers = [recommender.recommend(user, k=10).items for user in ("u1", "u2", "fan-1", None)]
        return [[own.item for own in items] for items in answers], [own.score for items in answers for own in items]

    early, store = polyrec.load(store=backing.location), Store(backing.location)
    steps = [
        lambda: store.record_many((f"fan-{n}", "new", END + n) for n in range(60)),
        lambda: store.update_items([{"item": "new", "title": "New", "category": "jazz"}, {"item": "other"}]),
        lambda: store.record_many([("u3", "other", END + DAY), *(("ada", item, END) for item in sales.ITEMS[::3])]),
        lambda: store.record_many((f"late-{n}", "baking-7") for n in range(30)),
        lambda: (store.forget("ada"), store.forget("u3")),
        lambda: run("retrieval-client", "store", "prune", "--older-than=90d", "--store", backing.location),
    ]
    before = lists(early)
    for step in steps:
        step()
        (items, scores), (late_items, late_scores) = lists(early), lists(polyrec.load(store=backing.location))
        assert (items, scores) == (late_items, pytest.approx(late_scores, abs=1e-4))
        assert (items, scores) != before or step is steps[0]
        before = items, scores


def test_the_files_of_a_store_are_their_owners_alone(folder, backing):
    mask = os.umask(0o022)
    try:
        served = polyrec.load(store=backing.location)
        served.store.record("ada", "jazz-1"), served.store.forget("u1"), served.recommend()
        run("retrieval-client", "store", "backup", "store-backup", "--store", backing.location)
    finally:
        os.umask(mask)
    modes = {file.name: file.stat().st_mode & 0o77 for file in folder.glob("store*")}
    assert len(modes) >= 2 and not any(modes.values()), modes
