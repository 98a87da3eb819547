"""What the backends promise when forked, full, demoted, crowded or from an earlier release."""

import json
import re
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from datetime import date
from threading import Barrier

import numpy as np
import pytest
import redis
import trustme

from retrieval import PolyrecError, Receipt, Recommender, Store
from retrieval.store.backend import MARKS, PAGE, Versions, events_of
from retrieval.store.hidden import read_hidden
from retrieval.store.opening import open_backend
from tests import stores
from tests.commands import run
from tests.servers import free_ports
from tests.stores import stored, stored_items

FORKING = """
import os, subprocess, sys
from retrieval import Store

store = Store(sys.argv[1])
store.record("parent", "a")
gone, here = os.pipe()
if os.fork():
    os._exit(0)
os.close(here), os.read(gone, 1)
store.record("child", "first")
visit = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('SELECT * FROM events'); db.close()"
subprocess.run([sys.executable, "-c", visit, sys.argv[1]])
store.record("child", "second")
os._exit(0)
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("retrieval.store.in_redis.cache_folder", lambda: tmp_path)
    with stores.Redis(tmp_path) as running, redis.Redis.from_url(running.location) as running.client:
        yield running


def test_a_child_that_outlives_its_parent_loses_no_event(tmp_path):
    subprocess.run([sys.executable, "-c", FORKING, tmp_path / "store"], capture_output=True, check=True)
    assert [item for _, item, *_ in stored(str(tmp_path / "store"))] == ["a", "first", "second"]


def test_only_what_is_new_is_read(backing):
    store, backend = Store(backing.location), open_backend(backing.location)
    store.withdraw(range(50))
    store.record_many(("heavy", number, number) for number in reversed(range(PAGE + 5)))
    store.record("light", "a")
    first = backend.changes(Versions(), MARKS)
    assert (first.whole, len(first.changes)) == (True, 50)
    store.withdraw([50])
    store.restore([4])
    later = backend.changes(first.versions, MARKS)
    assert (later.whole, [(own.key, own.value) for own in later.changes]) == (False, [("50", "1"), ("4", "")])
    heavy, nobody, light = backend.look(["heavy", "nobody", "light"])[1]
    assert (len(heavy), nobody, len(light)) == (PAGE, [], 1)
    heavy = events_of(backend, "heavy")
    assert [event.item for event in heavy] == list(map(str, range(PAGE + 5)))
    assert backend.look(["heavy"], [heavy[-3][0]])[1] == [heavy[-2:]]


def test_updates_of_items_lie_over_one_another(backing):
    store = Store(backing.location)
    first = {
        "item": 53.0,
        "title": 'A "b"/ü',
        "price": np.float32(9.99),
        "new": True,
        "tags": ["x", 2],
        "colour": "red",
    }
    assert store.update_items([first, {"item": "b"}, {"item": "53", "since": date(2024, 3, 1)}]) == 2
    assert store.update_items([{"item": 53, "colour": None, "new": float("nan")}, {"item": "b"}]) == 1
    fields = {"title": 'A "b"/ü', "price": "9.99", "tags": "x|2", "since": "2024-03-01", "colour": "", "new": ""}
    assert stored_items(backing.location) == {"53": fields, "b": {}}


@pytest.mark.parametrize(
    "bad",
    [
        {"price": 1},
        {"item": ""},
        "a",
        {"item": "a", "p": {"x": 1}},
        {"item": "a", "p": 10**400},
        {"item": "a", "": 1},
        {"item": "a", "p": "x" * 10_001},
        {"item": "a", "p": float("inf")},
        {"item": "a", "vector": [1, float("nan")]},
    ],
)
def test_one_bad_row_changes_nothing(tmp_path, bad):
    with pytest.raises(PolyrecError, match=r"^Row 2: .{,200} Nothing was changed"):
        Store(tmp_path / "store").update_items([{"item": "good"}, bad])
    assert not list(tmp_path.iterdir())


def test_a_store_of_format_1_opens_whole_and_its_ids_become_plain(backing):
    stores.thaw(stores.FIRST_RELEASE, backing)
    more = [(4, "53.0", "7.00", 5000, ""), (5, "60", "a", 1000, ""), (6, "60", "b", 9000, "")]
    if isinstance(backing, stores.Sqlite):
        with closing(sqlite3.connect(backing.path)) as db, db:
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?4)", more)
            db.executescript("UPDATE versions SET events = 6; INSERT INTO forgotten VALUES ('60.0', 2000)")
    else:
        with redis.Redis.from_url(backing.location) as client:
            for event in more:
                text = json.dumps(event, separators=(",", ":"))
                client.hset(f"polyrec:user:{event[1]}", f'["{event[2]}","",{event[3]}]', text)
                client.zadd("polyrec:events", {text: event[0]}), client.sadd("polyrec:users", event[1])
            client.hset("polyrec:versions", "events", 6), client.hset("polyrec:forgotten", "60.0", 2000)
    with ThreadPoolExecutor(3) as pool:
        seen = list(pool.map(stored, [backing.location] * 3))
    old = [("7", "baking-11", 1706048001000, "view"), ("new", "jazz-17", 1706048002000, "")]
    assert seen == [[*old, ("53", "7", 5000, ""), ("60", "b", 9000, "")]] * 3
    known = read_hidden(backend := open_backend(backing.location))
    assert (sorted(known.all_of("withdrawn")), sorted(known.all_of("forgotten"))) == (
        ["baking-5", "jazz-59"],
        ["60", "8"],
    )
    assert (known.loss(backend), sorted(backend.users())) == (None, ["53", "60", "7", "new"])
    assert [len(own) for own in backend.look(["7", "53", "53.0"])[1]] == [1, 1, 0]
    assert Store(backing.location).record_many([(53, 7, 5), (60, "a", 1), (53, 8)]) == Receipt(1, 1, 1)


def test_a_full_redis_still_forgets_and_withdraws(server):
    store = Store(server.location)
    store.record("u", "a")
    server.client.config_set("maxmemory", 1)
    with pytest.raises(PolyrecError, match="maxmemory"):
        store.record("u", "b")
    assert (store.forget("u"), store.withdraw(["a"]), stored(server.location)) == (1, 1, [])


def test_writes_follow_a_failover(tmp_path, monkeypatch):
    """The address is a link to one of two servers' sockets, as a DNS name would be."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    with stores.Redis(tmp_path / "old", socket=True) as old, stores.Redis(tmp_path / "new", socket=True) as new:
        (tmp_path / "at").symlink_to(old.folder / "s")
        store = Store(f"unix://{tmp_path}/at")
        store.record("u", "a")
        redis.Redis.from_url(old.location).replicaof("127.0.0.1", new.port)
        (tmp_path / "at").unlink()
        (tmp_path / "at").symlink_to(new.folder / "s")
        assert store.record("u", "b").recorded == 1
        assert [item for _, item, *_ in stored(new.location)] == ["b"]


def test_more_than_a_hundred_writers_at_once(server):
    store, ready = Store(server.location), Barrier(130, lambda: server.client.client_pause(300))

    def write(user):
        ready.wait()
        return store.record(user, "a").recorded

    with ThreadPoolExecutor(130) as pool:
        assert sum(pool.map(write, range(130))) == 130


def test_each_database_of_a_redis_is_a_store_of_its_own(server):
    one, two = (f"{server.location}?password=&db={number}" for number in (1, 2))
    Store(one).forget("u")
    Store(two).record("v", "a")
    known = read_hidden(open_backend(two))
    assert (known.all_of("forgotten"), str(Store(two))) == ([], f"{server.location}?db=2")


def test_a_store_of_format_2_opens_whole_and_still_knows_its_events(backing):
    stores.thaw(stores.FIRST_RELEASE.with_name("0.2"), backing)
    if isinstance(backing, stores.Sqlite):
        backing.path.chmod(0o644)
        with closing(sqlite3.connect(backing.path)) as db, db:
            db.executescript("INSERT INTO events VALUES (4, 'u', 'a', 5000, 'hide', ''); UPDATE state SET events = 4")
    else:
        with redis.Redis.from_url(backing.location) as client:
            text = '[4,"u","a",5000,"hide"]'
            client.hset("polyrec:user:u", '["a","hide",null]', text), client.sadd("polyrec:users", "u")
            client.zadd("polyrec:events", {text: 4}), client.hset("polyrec:versions", "events", 4)
    old = [("7", "baking-11", 1706048001000, "view"), ("new", "jazz-17", 1706048002000, ""), ("u", "a", 5000, "hide")]
    assert stored(backing.location) == old
    assert stored_items(backing.location) == {"jazz-11": {"category": "baking"}, "jazz-99": {"title": "Bebop piano"}}
    hidden = read_hidden(open_backend(backing.location))
    assert (sorted(hidden.all_of("withdrawn")), hidden.all_of("forgotten")) == (["baking-5", "jazz-59"], ["8"])
    store = Store(backing.location)
    assert store.record_many([old[0], old[1][:3], ("u", "a", None, "hide"), ("u", "b")]) == Receipt(1, 3, 0)
    assert store.update_items([{"item": "jazz-11", "price": 2}]) == 1
    assert stored_items(backing.location)["jazz-11"] == {"category": "baking", "price": "2"}
    if isinstance(backing, stores.Sqlite):
        assert backing.path.stat().st_mode & 0o77 == 0


def test_no_writer_commits_while_another_checkpoints(tmp_path, monkeypatch):
    """That is what SQLite's fault in resetting its log needs. A checkpoint runs once SQLite's own lock is let go."""
    store, other = Store(tmp_path / "store"), Store(tmp_path / "store")
    store.record("u", "a")
    connect, pool, waiting = sqlite3.connect, ThreadPoolExecutor(1), []

    def before(statement):
        if "wal_checkpoint" in statement:
            write = pool.submit(other.record, "v", "a")
            waiting.append(wait([write], timeout=0.5).not_done == {write})

    def traced(*arguments, **keywords):
        db = connect(*arguments, **keywords)
        db.set_trace_callback(before)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    Store(tmp_path / "store").forget("u")
    pool.shutdown()
    assert (waiting, [user for user, *_ in stored(str(tmp_path / "store"))]) == ([True], ["v"])


@pytest.mark.parametrize(
    "options",
    [
        "socket_timeout=5&socket_connect_timeout=1",
        "timeout=5&max_connections=2",
        "max_connections=1",
        "protocol=3",
        "decode_responses=False",
        "retry_on_timeout=true&health_check_interval=30&socket_keepalive=yes&client_name=shop",
    ],
)
def test_a_url_takes_the_options_of_redis_py(server, options):
    store = Store(f"{server.location}/3?{options}")
    with ThreadPoolExecutor(4) as pool:
        assert sum(receipt.recorded for receipt in pool.map(store.record, "abcdabcd", "xxxxxxxx")) == 4
    assert (store.update_items([{"item": "x", "price": 1}]), store.forget("a")) == (1, 1)
    assert len(stored(f"{server.location}/3?{options}")) == 3


def test_a_url_takes_the_options_for_tls(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert("elsewhere.example").private_key_and_cert_chain_pem.write_to_path(tmp_path / "cert")
    (port,) = free_ports(1)
    tls = ["--tls-port", str(port), "--tls-cert-file", "cert", "--tls-key-file", "cert", "--tls-auth-clients", "no"]
    with stores.Redis(tmp_path, *tls):
        url = f"rediss://127.0.0.1:{port}"
        with pytest.raises(PolyrecError, match="certificate"):
            Store(url).record("u", "a")
        assert Store(f"{url}?ssl_cert_reqs=none&ssl_check_hostname=false").record("u", "a").recorded
        assert Store(f"{url}?ssl_ca_certs={tmp_path / 'ca'}&ssl_check_hostname=false").record("u", "a").repeated


@pytest.mark.parametrize(
    ("rest", "cause"),
    [("?ssl_cert_reqs=none", "rediss://"), ("?colour=red", "colour"), ("?socket_timeout=soon", "socket_timeout")],
)
def test_an_option_that_cannot_work_is_named_and_the_password_is_not(rest, cause):
    for url in (f"redis://ada:s3cr?et@127.0.0.1:1{rest}", f"redis://127.0.0.1:1{rest}&password=s3cr@et"):
        with pytest.raises(PolyrecError) as refusal:
            Store(url)
        assert "s3cr" not in str(refusal.value)
    assert cause in str(refusal.value)


def test_a_redis_user_needs_only_what_the_error_names(server, bundle):
    def url(name, rules):
        server.client.execute_command("ACL", "SETUSER", name, "on", ">secret", *rules.split())
        return server.location.replace("//", f"//{name}:secret@")

    with pytest.raises(PolyrecError, match="needs `") as refusal:
        Store(url("unscripted", "~* +@all -eval")).record("u", "jazz-1")
    to_read, to_write = re.findall("`([^`]+)`", str(refusal.value))
    for name, rules in {"no-zadd": "~* +@all -zadd", "other-keys": "~shop:* +@all"}.items():
        with pytest.raises(PolyrecError, match="needs `"):
            Store(url(name, rules)).withdraw(["jazz-2"])
    writer = url("writer", f"{to_read} {to_write} -@dangerous")
    store = Store(writer)
    store.record("u", "jazz-1"), store.update_items([{"item": "new", "title": "New"}]), store.forget("8")
    reader = Recommender.load(bundle, store=url("reader", f"{to_read} -@dangerous"))
    answer = reader.recommend("u", allow=["new"])
    assert (answer.degraded, answer.fallback, len(answer.items)) == (False, False, 1)
    assert "may not run INFO" in run("retrieval-client", "doctor", "--bundle", bundle, "--store", writer).out
