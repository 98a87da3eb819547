"""What both stores promise."""

import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from itertools import repeat

import numpy as np
import pytest
import redis

from retrieval import PolyrecError, Receipt, Recommender, Store
from retrieval.live.user_events import LATEST
from retrieval.model.catalogue import Ids
from retrieval.query import make_query
from retrieval.recommender import open_engine
from retrieval.store.backend import FORMAT
from retrieval.store.in_sqlite import SqliteBackend
from tests import planted, shop, stores
from tests.servers import ids
from tests.stores import stored

LATER = planted.START + 61 * 86_400


@pytest.fixture
def live(bundle, backing):
    return Recommender.load(bundle, store=backing.location)


def test_the_next_query_reflects_an_event(live, recommender, backing):
    assert live.recommend("newcomer").fallback
    events = [("jazz-1", LATER), ("baking-2", LATER + 60)]
    for user in ("newcomer", "7"):
        Store(backing.location).record_many((user, *event) for event in events[::-1])
    assert live.recommend("newcomer").items == recommender.recommend(history=events).items
    assert live.recommend("7").items == recommender.recommend("7", events).items != recommender.recommend("7").items
    assert (live.recommend("newcomer").notes, live.recommend("newcomer").degraded) == ([], False)


def test_sending_an_event_twice_changes_nothing(backing):
    store, moment = Store(backing.location), datetime(2024, 3, 1, tzinfo=UTC)
    assert store.record(np.int64(7), "a", moment) == store.record(7, "a") == Receipt(1, 0, 0)
    before = stored(backing.location)
    assert store.record_many([("7", "a", "2024-03-01"), ("7", "a", 1709251200), ("7", "a")]) == Receipt(0, 3, 0)
    assert stored(backing.location) == before
    assert before[0] == ("7", "a", 1709251200_000, "")
    assert store.record_many([("7", "a", moment, "View"), ("7", "a", moment, "view"), ("007", "a")]) == Receipt(2, 1, 0)


def test_an_event_that_the_bundle_has_counts_once(live, recommender):
    live.store.record_many((user, item, time + 0.4) for user, item, time in planted.events(users=8))
    assert live.recommend("7") == recommender.recommend("7")


def test_ids_are_only_ever_data(backing):
    names = ["'; DROP TABLE events; --", 'a"]\\,\n', "1e3", "007", "*", "polyrec:versions", "ничего 🙂"]
    store = Store(backing.location)
    store.record_many((name, name, 1) for name in names)
    assert store.forget("*") == 1
    assert stored(backing.location) == [(name, name, 1000, "") for name in names if name != "*"]


def test_an_unknown_item_is_kept_and_skipped(live, backing):
    live.store.record_many([("newcomer", "polka-1"), ("newcomer", "jazz-1")])
    assert live.recommend("newcomer").notes == ["Skipped 1 of 2 recorded events, of an unknown item."]
    assert len(stored(backing.location)) == 2


def test_withdrawn_items_are_in_no_answer_until_restored(live):
    def answers():
        asked = [live.recommend(user, k=10, include_seen=True).items for user in ("7", "nobody")]
        return [[own.item for own in items] for items in (*asked, live.similar("jazz-1"))]

    before = answers()
    gone = {own[0] for own in before}
    assert (live.store.withdraw([*gone, "polka-1"]), live.store.withdraw(gone)) == (len(gone) + 1, 0)
    assert all(len(own) == 10 and gone.isdisjoint(own) for own in answers())
    assert ids(live.recommend("7", allow=gone, include_seen=True)) == live.rank(gone, "7") == []
    assert (live.store.restore(gone), live.store.restore(gone)) == (len(gone), 0)
    assert answers() == before


def test_a_forgotten_user_starts_again(live, recommender, backing):
    live.store.record_many([("7", "jazz-1", LATER), ("8", "jazz-1", LATER)])
    assert live.store.forget("7") == 1
    assert live.recommend("7").items == recommender.recommend("nobody").items
    assert live.store.record("7", "jazz-1", LATER) == Receipt(0, 0, 1)
    assert [user for user, *_ in stored(backing.location)] == ["8"]
    live.store.record("7", "baking-1")
    assert [own.history for own in live.recommend("7").interests] == [["baking-1"]]


def test_trends_follow_recorded_events_but_no_wild_time(made, backing):
    live = Recommender.load(made("shop").bundle, store=backing.location)
    before = ids(live.recommend("stranger", k=5))
    live.store.record("a", "baking-55", "2090-01-01")
    assert ids(live.recommend("stranger", k=5)) == before
    for users in np.arange(1200).reshape(8, -1).tolist():
        for item, kind in (("banking-55", "buy"), ("banking-56", "hide")):
            live.store.record_many((f"new-{user}", item, shop.END + user, kind) for user in users)
        live.recommend("stranger")
    answer = live.recommend("stranger", k=5)
    assert (ids(answer)[:2], "banking-56" in ids(answer)) == (["banking-55", shop.NEW_HIT], False)
    at_once = Recommender.load(made("shop").bundle, store=backing.location).recommend("stranger", k=5)
    assert [own.score for own in at_once.items] == pytest.approx([own.score for own in answer.items], abs=1e-4)
    assert "banking-55" not in ids(live.recommend("stranger", k=5, now=shop.END - 5 * shop.DAY))


def test_out_of_reach_queries_are_degraded_and_writes_fail(live, bundle, recommender, backing):
    first = ids(recommender.recommend("7"))[0]
    live.store.record("newcomer", "jazz-1")
    live.store.withdraw([first])
    live.store.forget("8")
    live.recommend("7")
    backing.stop()
    for own in (live, Recommender.load(bundle, store=backing.location)):
        answer = own.recommend("7")
        assert (answer.degraded, answer.items) == (True, recommender.recommend("7", exclude=[first]).items)
        assert "Degraded" in answer.notes[-1]
        assert own.recommend("8").fallback
    with pytest.raises(PolyrecError, match="store"):
        live.store.record("7", "jazz-2")
    backing.start()
    deadline = time.monotonic() + 10
    while live.recommend("7").degraded and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not live.recommend("newcomer").fallback


@pytest.mark.parametrize(
    "bad", [("u", ""), (None, "a"), ("u", 1.5), ("u", "a", "soon"), ("u", "x" * 257), ("u",), "ua"]
)
def test_one_bad_event_records_nothing(tmp_path, bad):
    with pytest.raises(PolyrecError, match=r"Event 2: .* Nothing was recorded"):
        Store(tmp_path / "store").record_many([("u", "a"), bad])
    assert not stored(str(tmp_path / "store"))


def test_too_many_events_are_refused(tmp_path):
    with pytest.raises(PolyrecError, match="1,000,000"):
        Store(tmp_path / "store").record_many(repeat(("u", "a")))


def test_writers_can_race_from_the_first_event_on(backing):
    with ThreadPoolExecutor(8) as pool:
        receipts = list(pool.map(lambda number: Store(backing.location).record("u", number % 20), range(60)))
    assert sum(receipt.recorded for receipt in receipts) == len(stored(backing.location)) == 20


def test_a_killed_writer_loses_nothing_that_was_acknowledged(backing):
    acknowledged, lost = stores.kill_writers(backing, 20, kill_store=isinstance(backing, stores.Redis))
    assert acknowledged >= 60
    assert lost == 0


def test_a_newer_format_is_neither_read_nor_written(backing, bundle):
    Store(backing.location).record("u", "a")
    if isinstance(backing, stores.Redis):
        redis.Redis.from_url(backing.location).hset("polyrec:versions", "format", FORMAT + 1)
    else:
        with closing(sqlite3.connect(backing.path)) as db:
            db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(PolyrecError, match="Upgrade"):
        Store(backing.location).record("u", "b")
    assert "Upgrade" in Recommender.load(bundle, store=backing.location).recommend("7").notes[-1]


def test_a_frozen_redis_is_waited_for_only_briefly(bundle, tmp_path):
    with stores.Redis(tmp_path) as server:
        live = Recommender.load(bundle, store=server.location.replace("//", "//default:secret@"))
        server.process.send_signal(signal.SIGSTOP)
        answer = live.recommend("7")
    assert (answer.degraded, len(answer.items)) == (True, 50)
    assert "secret" not in answer.notes[-1] + repr(live.store)


def test_forget_leaves_no_event_in_the_sqlite_files(tmp_path):
    store = Store(tmp_path / "store")
    store.record_many([("u", "a-private-item"), ("v", "a-public-item")])
    store.forget("u")
    everything = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert (b"a-private-item" in everything, b"a-public-item" in everything) == (False, True)


def test_someone_elses_file_is_left_alone_and_a_query_makes_none(bundle, tmp_path):
    assert not Recommender.load(bundle, store=tmp_path / "store").recommend("7").degraded
    assert not list(tmp_path.iterdir())
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as db:
        db.execute("CREATE TABLE events (a)")
    (tmp_path / "log.csv").write_text("user,item\n" * 100)
    for file in list(tmp_path.iterdir()):
        before = file.read_bytes()
        with pytest.raises(PolyrecError, match="not a"):
            Store(file).record("u", "a")
        assert file.read_bytes() == before


def test_a_whole_number_is_one_id_however_it_is_written(bundle, recommender, tmp_path):
    live = Recommender.load(bundle, store=tmp_path / "store")
    assert live.recommend("53.0").items == live.recommend(53.0).items == recommender.recommend(53).items
    live.store.forget("53.0")
    assert live.recommend("53").fallback
    assert live.store.record(53.0, "jazz-1").recorded == live.store.record("53", "jazz-1").repeated == 1
    assert [own.history for own in live.recommend("53.00").interests] == [["jazz-1"]]
    spelled = Ids.of(["1.0", "1.5", "10", "a.0"])
    assert spelled.find(["1", "1.00", "1.50", "10.0", "a"]).tolist() == [0, 0, -1, 2, -1]


@pytest.mark.parametrize("kind", ["default", "shop"])
def test_every_bundle_can_be_told_not_this(made, tmp_path, kind):
    live = Recommender.load(made(kind).bundle, store=tmp_path / "store")
    before = live.recommend("7", include_seen=False)
    first, second, *rest = ids(before)
    live.store.record_many([("7", first, None, "hide"), ("7", second, None, "Dislike")])
    after = live.recommend("7", include_seen=False)
    assert {first, second}.isdisjoint(ids(after))
    assert [own.history for own in after.interests if own.history] == [o.history for o in before.interests if o.history]
    assert rest[0] not in ids(live.recommend("7", [(rest[0], None, "dislike")]))
    live.store.record("7", first)
    assert any(first in own.history for own in live.recommend("7").interests)


@pytest.mark.parametrize("when", ["2087-01-01", "now", "1970-01-01"])
def test_one_user_moves_neither_the_clock_nor_the_trends(made, tmp_path, when):
    live = Recommender.load(made("shop").bundle, store=tmp_path / "store")

    def lists():
        return [ids(live.recommend("stranger", k=k, **more)) for k, more in ((5, {}), (300, {"max_age": "20d"}))]

    trending, young = lists()
    assert shop.NEW_HIT in young
    moment = time.time() if when == "now" else datetime.fromisoformat(when).timestamp()
    live.store.record_many(("bot", item, moment + n) for n in range(40) for item in ("baking-55", shop.NEW_HIT))
    assert (lists()[0], set(lists()[1])) == (trending, set(young))


def test_a_crowd_cannot_move_the_clock_past_the_wall_clock(made, tmp_path):
    engine = open_engine(made("shop").bundle, store=str(tmp_path / "store"))
    end, store = engine.bundle.counts.clock.end, Store(tmp_path / "store")
    store.record_many((user, "jazz-1", "2087-01-01") for user in range(40))
    assert engine.look_up([])[0].clock.end == end
    store.record_many((user, "jazz-1", time.time() + 3600) for user in range(40))
    assert time.time() - 60 < engine.look_up([])[0].clock.end / 1000 <= time.time()


def test_a_query_reads_a_users_latest_events_once(bundle, recommender, backing):
    engine, store, read = open_engine(bundle, store=backing.location), Store(backing.location), []
    look = engine.live.backend.look
    engine.live.backend.look = lambda *given: (found := look(*given), read.extend(map(len, found[1])))[0]
    events = [(planted.ITEMS[number * 7 % 100], LATER + number) for number in range(LATEST + 200)]
    for part in (events[:-2], events[-2:], []):
        store.record_many(("heavy", *event) for event in part)
        answer = engine.answer(make_query("heavy"))
    assert (answer.items, read[-3:]) == (recommender.recommend(history=events[-LATEST:]).items, [LATEST + 198, 2, 0])
    store.forget("heavy")
    assert engine.answer(make_query("heavy")).fallback


@pytest.mark.parametrize("backing", ["redis"], indirect=True)
@pytest.mark.parametrize("crowd", ["events", "withdrawals"])
def test_one_more_write_costs_a_query_no_more_in_a_crowded_store(live, backing, crowd):
    """By the bytes that Redis sends, which unlike a time are the same in every run."""
    client, sent, first = redis.Redis.from_url(backing.location), [], 0
    for last in (100, 10_000):
        for numbers in (range(first, last), [last]):
            if crowd == "events":
                live.store.record_many(("u", planted.ITEMS[number % 100], LATER + number) for number in numbers)
            else:
                live.store.withdraw(f"gone-{number}" for number in numbers)
            client.config_resetstat()
            assert not live.recommend("u").degraded
        first = last + 1
        sent.append(client.info("stats")["total_net_output_bytes"])
    assert sent[1] < 2 * sent[0]


def test_only_the_newest_events_count_whenever_a_process_started(made, tmp_path, monkeypatch):
    monkeypatch.setattr("retrieval.live.tally._WINDOW", 1000)
    monkeypatch.setattr("retrieval.live.tally._WINDOW_STEP", 250)
    early = open_engine(made("shop").bundle, store=str(tmp_path / "store"))
    for numbers in np.arange(6100).reshape(10, -1).tolist():
        Store(tmp_path / "store").record_many((n, planted.ITEMS[n % 7], shop.END + n) for n in numbers)
        followed = early.snapshot().recent
    read, after = [], SqliteBackend.events_after
    monkeypatch.setattr(SqliteBackend, "events_after", lambda *given: (read.extend(page := after(*given)), page)[1])
    late = open_engine(made("shop").bundle, store=str(tmp_path / "store")).snapshot().recent
    assert (len(read), late.clock.end, late.active_clock.end) == (1100, followed.clock.end, followed.active_clock.end)
    assert late.signals["trends"].totals == pytest.approx(followed.signals["trends"].totals)
