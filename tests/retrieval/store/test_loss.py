"""A store that comes back empty, older or damaged, and backing one up, restoring it and pruning it."""

import shutil
import time

import pytest
import redis

from retrieval import Recommender, Store
from tests import planted, stores
from tests.commands import attempt, refusal, run
from tests.servers import ids
from tests.stores import stored, stored_items


def command(backing, *words):
    return run("retrieval-client", "store", *words, "--store", backing.location)


def save(backing):
    """Returns a way to put the store back as it is now, as a restart from an old snapshot does."""
    if isinstance(backing, stores.Sqlite):
        files = {
            file: file.read_bytes() for file in backing.path.parent.glob("store.sqlite*") if "known" not in file.name
        }

        def put_back():
            for file in files:
                file.rename(file.with_name(f"old-{file.name}"))  # So that the new one has another inode.
                file.write_bytes(files[file])

        return put_back
    client = redis.Redis.from_url(backing.location)
    keys = {key: client.dump(key) for key in client.scan_iter()}
    return lambda: (client.flushall(), [client.restore(key, 0, value) for key, value in keys.items()])


def test_a_redis_with_its_default_settings_is_killed(bundle, recommender, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first = ids(recommender.recommend("7"))[0]
    with stores.Redis(tmp_path, "--appendonly", "no", "--maxmemory-policy", "allkeys-lru") as server:
        running, flags = (
            Recommender.load(bundle, store=server.location),
            ["--bundle", bundle, "--store", server.location],
        )
        assert not running.recommend("8").fallback
        Store(server.location).forget("8")
        Store(server.location).withdraw([first])
        found = attempt("retrieval-client", "doctor", *flags).out
        assert all(words in found for words in ("FAILED  durability", "appendonly yes", "noeviction", "answered with"))
        server.stop()
        server.start()
        for _ in ("as it came back", "after another write"):
            for live in (running, Recommender.load(bundle, store=server.location)):
                answer = live.recommend("7")
                assert (live.recommend("8").fallback, first in ids(answer), answer.degraded) == (True, False, True)
                assert "has lost writes" in answer.notes[-1]
            Store(server.location).withdraw(["polka-1"])
        assert "has lost writes" in attempt("retrieval-client", "doctor", *flags).out
        assert "1 withdrawn item, 1 forgotten user" in command(server, "restore").out
        assert not running.recommend("7").degraded
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
        elsewhere = Recommender.load(bundle, store=server.location)
        assert (elsewhere.recommend("8").fallback, first in ids(elsewhere.recommend("7"))) == (True, False)


def test_an_older_store_brings_back_no_one_and_nothing(bundle, backing, files):
    live = Recommender.load(bundle, store=backing.location)
    live.store.record_many([("secret", "jazz-1"), ("other", "jazz-1")])
    put_back = save(backing)
    live.store.forget("secret")
    live.store.withdraw(["jazz-2", "jazz-3"])
    put_back()
    for item in ("a", "b", "c"):  # The store uses the lost writes' numbers again.
        Store(backing.location).withdraw([item])
    Store(backing.location).restore(["jazz-3"])
    for own in (live, Recommender.load(bundle, store=backing.location)):
        answer = own.recommend("other", allow=["jazz-2", "jazz-3"])
        assert (own.recommend("secret").fallback, answer.fallback, answer.degraded) == (True, False, True)
        assert ids(answer) == ["jazz-3"]
    assert "has lost writes" in refusal("retrieval-train", "inspect", files / "log.csv", "--store", backing.location)
    command(backing, "restore")
    assert (live.recommend("other").degraded, [event[0] for event in stored(backing.location)]) == (False, ["other"])


def test_lost_events_alone_are_noticed(bundle, backing):
    live = Recommender.load(bundle, store=backing.location)
    live.store.record("u", "jazz-1")
    put_back = save(backing)
    live.store.record("u", "jazz-2")
    assert not live.recommend("u").degraded
    put_back()
    assert live.recommend("u").degraded
    Store(backing.location).record_many([("u", "jazz-3"), ("u", "jazz-4")])
    assert live.recommend("u").degraded


@pytest.mark.parametrize("asked_between", [False, True])
def test_an_event_that_takes_a_lost_ones_number_is_served(bundle, backing, asked_between):
    def agrees():
        return live.recommend("u").items == Recommender.load(bundle, store=backing.location).recommend("u").items

    live = Recommender.load(bundle, store=backing.location)
    live.store.record_many(("u", f"jazz-{number}", planted.START + number) for number in range(40))
    put_back = save(backing)
    live.store.record_many([("u", "baking-1"), ("u", "baking-2")])
    assert agrees()
    put_back()
    Store(backing.location).record("u", "banking-1")
    assert not asked_between or agrees()
    command(backing, "restore")
    assert agrees()


@pytest.mark.parametrize("replace", [False, True])
def test_a_restore_never_brings_back_a_forgotten_user(bundle, backing, tmp_path, replace):
    store, copy = Store(backing.location), tmp_path / "backups/copy"
    store.forget("early")
    store.record_many([("early", "jazz-1"), ("late", "jazz-1"), ("late", "jazz-2", "2087-01-01"), ("u", "jazz-3", 5)])
    store.update_items([{"item": "a", "price": 1, "size": "s"}])
    store.withdraw(["jazz-4", "jazz-5"])
    before = [event for event in stored(backing.location) if event[0] != "late"]
    assert command(backing, "backup", copy, "--json").json == {"events": 4, "items": 1, "withdrawn": 2, "forgotten": 1}
    assert [file.name for file in copy.parent.iterdir()] == ["copy"]
    store.forget("late")
    store.restore(["jazz-4"])
    backing.wreck()
    command(backing, "restore", copy)
    assert (stored(backing.location), stored_items(backing.location)) == (before, {"a": {"price": "1", "size": "s"}})
    store.record("since", "jazz-1", 7)
    store.update_items([{"item": "a", "price": 2}])
    command(backing, "restore", copy, *["--replace"] * replace)
    assert stored(backing.location) == before + [("since", "jazz-1", 7000, "")] * (not replace)
    assert stored_items(backing.location)["a"]["price"] == ("1" if replace else "2")
    assert store.record("early", "jazz-1").repeated == 1
    answer = Recommender.load(bundle, store=backing.location).recommend("late", allow=["jazz-4", "jazz-5"])
    assert (answer.fallback, answer.degraded, ids(answer)) == (True, False, ["jazz-4"])


def test_no_other_file_is_taken_for_a_backup(tmp_path):
    backing, notes = stores.Sqlite(tmp_path), tmp_path / "notes.txt"
    flags = ["--store", backing.location]
    assert "nothing to back up" in refusal("retrieval-client", "store", "backup", tmp_path / "copy", *flags)
    Store(backing.location).record_many((user, "a") for user in range(2000))
    notes.write_text("mine")
    for verb in ("backup", "restore"):
        for file in (notes, backing.path):
            assert "backup" in refusal("retrieval-client", "store", verb, file, *flags)
    command(backing, "backup", tmp_path / "copy")
    assert "not a" in refusal("retrieval-client", "store", "restore", tmp_path / "copy", "--store", notes)
    (tmp_path / "copy").write_bytes((tmp_path / "copy").read_bytes()[:50_000])
    assert "damaged" in refusal("retrieval-client", "store", "restore", tmp_path / "copy", "--replace", *flags)
    assert (notes.read_text(), len(stored(backing.location))) == ("mine", 2000)


def test_a_store_of_release_0_1_serves_as_a_backup_and_stays_as_it_was(backing, tmp_path):
    copy = shutil.copyfile(stores.FIRST_RELEASE / "store.sqlite", tmp_path / "copy")
    done = command(backing, "restore", copy, "--json")
    assert done.json == {"events": 2, "items": 0, "withdrawn": 2, "forgotten": 1}
    assert "no record of the store" in done.err
    assert copy.read_bytes() == (stores.FIRST_RELEASE / "store.sqlite").read_bytes()


def test_pruning(bundle, backing):
    live, now = Recommender.load(bundle, store=backing.location), time.time()
    held = [event for event in planted.events(users=8) if str(event[0]) == "7"]
    live.store.record_many(
        [*held, ("u", "jazz-1", now - 86_400 * 40), ("u", "jazz-2", now), ("u", "jazz-3", 5, "hide")]
    )
    before = live.recommend("7")
    assert "Say what" in refusal("retrieval-client", "store", "prune", "--store", backing.location)
    assert command(backing, "prune", "--in-bundle", "--bundle", bundle, "--json").json["events"] == len(held)
    assert (live.recommend("7"), len(stored(backing.location))) == (before, 3)
    assert "Removed 1 event" in command(backing, "prune", "--older-than", "30d").out
    assert [event[1] for event in stored(backing.location)] == ["jazz-3", "jazz-2"]
