"""An event means the same wherever it comes from, and a retry is told from a new one."""

import asyncio
import random

import pandas as pd
import pytest

import polyrec
from client import AsyncClient, Client
from retrieval import PolyrecError, Receipt, Recommender, Store
from retrieval.store.opening import open_backend
from tests import planted, sales, servers, shop
from tests.commands import refusal, run
from tests.sales import END, history, offered
from tests.servers import ids
from tests.stores import stored
from training.data.loading import load_dataset
from training.data.source import Source
from triton_repo.repository import Layout, link_repository


def liked_in_fit(log, user, **flags):
    data = load_dataset(Source(log, **flags))[0]
    row = data.histories.users.row(user)
    return set() if row < 0 else set(data.catalogue.ids.take(data.histories.accepted()[row][0]))


def by_hand(moves):
    """The items that a user has some of, or had last bought, after these (item, quantity) in turn."""
    units, rejected = {}, set()
    for item, quantity in moves:
        units[item] = max(units.get(item, 0) + quantity, 0)
        rejected = rejected | {item} if units[item] == 0 else rejected - {item}
    return set(units) - rejected, rejected


@pytest.mark.parametrize("seed", range(4))
def test_purchases_and_returns_come_to_the_same_by_every_way(folder, seed):
    draw, served = random.Random(seed), polyrec.load()
    moves = [
        (draw.choice(["jazz-1", "jazz-2", "jazz-3", "jazz-4"]), draw.choice([-3, -2, -1, 1, 3])) for _ in range(14)
    ]
    moves.append(("baking-1", 1))
    rows = [("bulk", item, END + 60 * at, quantity, 5) for at, (item, quantity) in enumerate(moves)]
    liked, rejected = by_hand([("jazz-1", 4), ("jazz-2", 1), *moves])
    frame = pd.DataFrame(rows, columns=sales.COLUMNS)
    events = [(item, time, None, quantity) for _, item, time, quantity, _ in rows]

    def effect(recommender, given=()):
        return set(sales.ITEMS) - offered(recommender, "bulk", given, include_seen=True)

    assert effect(served, events) == effect(served, frame) == rejected
    frame.to_csv("today.csv", index=False)
    run("retrieval-client", "record", "today.csv", "--store", "of-file")
    Store("of-frame").record_many(frame)
    for event in events:
        Store("of-calls").record("bulk", *event)
    for store in ("of-file", "of-frame", "of-calls"):
        assert effect(polyrec.load(store=store)) == rejected
        assert liked_in_fit("events.csv", "bulk", quantity="quantity", store=store) == liked
    planted.write_csv(folder / "longer.csv", sales.COLUMNS, [*sales.rows(), *rows])
    assert liked_in_fit("longer.csv", "bulk", quantity="quantity") == liked
    assert liked_in_fit("longer.csv", "bulk", quantity="quantity", store="of-calls") == liked


def test_a_partial_return_counts_once_after_a_refit(folder):
    store = polyrec.load().store
    store.record("bulk", "jazz-1", END, quantity=-2)
    served = sales.fit(folder, store="artifacts/store.sqlite", earlier="artifacts")
    store.record("bulk", "jazz-1", END + 60, quantity=-1)
    assert "jazz-1" in history(served, "bulk")
    run("retrieval-client", "record", "--user=bulk", "--item=jazz-1", f"--time={END + 120}", "--quantity=-1")
    assert "jazz-1" not in offered(served, "bulk")


def test_a_writer_without_the_bundle_reads_ratings_as_the_fit_did(folder, backing):
    served = polyrec.load(store=backing.location)
    frame = pd.DataFrame({"user": "ada", "item": ["jazz-1", "jazz-2"], "time": END, "stars": [5, 1]})
    assert Store(backing.location).record_many(frame).recorded == 2
    assert (history(served, "ada"), "jazz-2" in offered(served, "ada")) == ({"jazz-1"}, False)


@pytest.mark.parametrize("kind", ["buy", "View", "click"])
def test_any_usual_type_counts_for_a_bundle_whose_log_had_only_flags(folder, kind):
    served = polyrec.load()
    assert served.store.record("ada", "jazz-1", END, kind).recorded
    assert history(served, "ada") == history(served, None, [("jazz-1", END, kind)]) == {"jazz-1"}
    assert liked_in_fit("events.csv", "ada", quantity="quantity", store=str(served.store)) == {"jazz-1"}


def test_a_type_that_the_log_lacked_counts_as_a_view_and_is_pointed_out(made, tmp_path):
    live = Recommender.load(made("shop").bundle, store=tmp_path / "store")
    flags = ["--bundle", made("shop").bundle, "--store", tmp_path / "store", "--time", shop.END]
    said = run("retrieval-client", "record", "--user=ada", "--item=jazz-1", "--type=click", *flags).err
    clicked, viewed = (live.recommend(history=[("jazz-1", shop.END, kind)]) for kind in ("click", "view"))
    assert live.recommend("ada").items == clicked.items == viewed.items
    assert "'click' counts as view" in said and "'click' counts as view" in clicked.notes[0]


@pytest.mark.parametrize("kind", ["hide", "dislike", "return", "refund"])
def test_a_rejection_is_one_in_a_log_and_to_a_bundle_without_types(bundle, tmp_path, kind):
    rows = [("a", "x", 1, "buy"), ("a", "y", 2, "buy"), ("a", "x", 3, kind)]
    log = planted.write_csv(tmp_path / "log.csv", ["user", "item", "time", "action"], rows)
    assert liked_in_fit(log, "a", event="action") == {"y"}
    live = Recommender.load(bundle, store=tmp_path / "store")
    item = min(history(live, "7"))
    live.store.record("7", item, type=kind)
    assert item not in history(live, "7") | offered(live, "7", include_seen=True)


def test_an_id_counts_once_and_two_ids_are_two_events(backing):
    store = Store(backing.location)
    assert store.record_many([{"user": "u", "item": "a", "id": name} for name in (1, 2, "1")]) == Receipt(2, 1, 0)
    assert store.record_many([("u", "a", 5, None, None, 3), ("u", "a", 5, None, None, 4)]) == Receipt(2, 0, 0)
    assert store.record("v", "b", 9, "view", id=2) == Receipt(0, 1, 0)
    frame = pd.DataFrame({"id": ["e1", "e2", "e1"], "user": "u", "item": "a"})
    assert [store.record_many(frame) for _ in range(2)] == [Receipt(2, 1, 0), Receipt(0, 3, 0)]


def test_numbers_of_rows_and_ids_of_orders_are_no_ids_of_events(tmp_path):
    store = Store(tmp_path / "store")
    for day in (1, 2):
        assert (
            store.record_many(pd.DataFrame({"id": [1, 2], "user": "u", "item": ["a", "b"], "time": END + day})).recorded
            == 2
        )
    assert store.record_many(pd.DataFrame({"event_id": "order-7", "user": "u", "item": ["c", "d"]})).recorded == 2


def test_an_id_counts_once_in_a_log_and_in_a_history(folder):
    rows = [("e1", "a", "x", 1), ("e1", "a", "x", 2), ("e2", "a", "x", 2)]
    log = planted.write_csv(folder / "log.csv", ["event_id", "user", "item", "time"], rows)
    reading = load_dataset(Source(log))[1]
    assert (reading.events, reading.left_out) == (2, {"repeated id": 1})
    returned_twice = [("jazz-1", END, None, -2, "r1"), ("jazz-1", END + 60, None, -2, "r1")]
    assert "jazz-1" in history(polyrec.load(), "bulk", returned_twice)


def test_an_undated_event_is_a_retry_unless_another_type_came_between(backing):
    store = Store(backing.location)
    sent = ["hide", "hide", "like", "hide", "hide"]
    assert [store.record("u", "a", type=kind).recorded for kind in sent] == [1, 0, 1, 1, 0]
    store.record("u", "b", 5, "like"), store.record("u", "a", 5, "hide")
    assert store.record("u", "a", type="hide").repeated
    store.record("u", "a", 5, "like")
    assert store.record("u", "a", type="hide").recorded
    visit = [("v", "a", None, "view"), ("v", "a", None, "view"), ("v", "a", None, "buy")]
    assert [store.record_many(visit) for _ in range(2)] == [Receipt(2, 1, 0), Receipt(0, 3, 0)]
    view, buy = stored(backing.location)[-2:]
    assert view[2] < buy[2]


def test_a_liking_after_a_rejection_counts_in_a_bundle_without_times(folder):
    flags = {"quantity": None, "dislike": None, "repeats": False, "trending": False, "time_column": "none"}
    served = sales.fit(folder, "untimed", **flags)
    for kind in ("hide", None):
        served.store.record("bulk", "jazz-2", type=kind)
        assert ("jazz-2" in history(served, "bulk")) == (kind is None)
        assert ("jazz-2" in liked_in_fit("events.csv", "bulk", time_column="none", store=str(served.store))) == (
            kind is None
        )


@pytest.mark.parametrize(("field", "bad"), [("quantity", "two"), ("quantity", float("nan")), ("id", ""), ("time", "x")])
def test_an_error_carries_its_field_and_row(tmp_path, field, bad):
    with pytest.raises(PolyrecError) as refusal:
        Store(tmp_path / "store").record_many([("u", "a"), {"user": "u", "item": "a", field: bad}])
    assert (refusal.value.field, refusal.value.row) == (field, 2)


@pytest.mark.parametrize("when", [None, "2026-01-01", END + 20 * sales.DAY])
def test_a_few_events_long_after_the_log_do_little_more_than_at_its_end(folder, when):
    def lists(store, moment):
        served = polyrec.load(store=store)
        served.store.record_many((f"guest{number}", "baking-5", moment) for number in range(25))
        return [set(ids(served.recommend(f"u{user}", k=10))) for user in range(40)]

    shared = [len(one & other) for one, other in zip(lists("soon", END), lists("late", when), strict=True)]
    assert sum(shared) / len(shared) > 8.5


def test_a_client_without_the_bundle_reads_ratings_as_the_fit_did(folder):
    async def ask(address):
        async with AsyncClient(address, timeout=60) as client:
            return await client.recommend(history=frame)

    frame = pd.DataFrame({"item": ["jazz-1", "jazz-2"], "time": END, "stars": [5, 1]})
    link_repository(folder / "artifacts/bundle", folder / "models", Layout(fused=True))
    with servers.triton(folder / "models") as at, Client(servers.address(at), timeout=60) as client:
        for answer in (client.recommend(history=frame), asyncio.run(ask(servers.address(at)))):
            assert ids(answer) == ids(polyrec.load().recommend(history=frame))
            assert "jazz-2" not in ids(answer)


def test_a_quantity_whose_point_may_part_the_thousands_is_refused(tmp_path):
    store = ["--store", tmp_path / "store"]
    (tmp_path / "events.csv").write_text("user;item;quantity\na;x;2\na;y;1.200\nb;x;1\n")
    assert "'1.200', whose point may be decimal" in refusal(
        "retrieval-client", "record", tmp_path / "events.csv", *store
    )
    (tmp_path / "events.csv").write_text("user;item;quantity\na;x;2\na;y;1,5\nb;x;0.250\n")
    run("retrieval-client", "record", tmp_path / "events.csv", *store)
    assert [event.quantity for event in open_backend(str(tmp_path / "store")).events_after(0, 9)] == [2, 1.5, 0.25]
