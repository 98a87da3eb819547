"""The catalogue as the store changes it."""

import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

from client import Client
from retrieval import PolyrecError, Recommender, Store
from retrieval.building.indexing import build_graph
from retrieval.building.new_items import fold_in
from retrieval.index import Breadth, ExactIndex, GraphIndex
from retrieval.live import open_live
from retrieval.live.items import Items
from retrieval.model.catalogue import Catalogue, Ids, Texts
from retrieval.model.formats import load_bundle
from retrieval.query import make_query
from retrieval.recommender import open_engine
from retrieval.store.backend import Field, item_update
from retrieval.store.changing import MAX_NAMES
from retrieval.support.progress import unwatched
from tests import planted, servers, shop
from tests.commands import refusal, run
from tests.servers import ids
from tests.stores import stored_items
from training.data.loading import load_dataset
from training.data.source import Source
from triton_repo.repository import Layout, link_repository

LATER = planted.START + 61 * 86_400


def fans(genre):
    return [user for user in map(str, range(120)) if planted.tastes_of(user)[0] == genre]


def strangers_to(genre):
    return [user for user in map(str, range(60)) if genre not in planted.tastes_of(user)]


def reach(live, item, users):
    return np.mean([item in ids(live.recommend(user, k=40)) for user in users])


def test_the_next_query_sees_a_change_in_every_process(made, backing):
    live, cheap = Recommender.load(made("shop").bundle, store=backing.location), {"price": {"<": 1}}
    before = set(ids(live.recommend("7", filter=cheap, include_seen=True)))
    assert "jazz-0" in before
    rows = [{"item": "jazz-0", "Price": 99}, {"item": "jazz-7", "price": 0.25, "title": "Sale", "colour": "red"}]
    assert Store(backing.location).update_items([*rows, {"item": "jazz-8", "price": "cheap", "in_stock": None}]) == 3
    for own in (live, Recommender.load(made("shop").bundle, store=backing.location)):
        assert set(ids(own.recommend("7", filter=cheap, include_seen=True))) == before - {"jazz-0"} | {"jazz-7"}
        (item,) = own.recommend("stranger", filter={"colour": "red"}, show=["price", "category"]).items
        assert (item.item, item.title, item.attributes) == ("jazz-7", "Sale", {"price": "0.25", "category": "jazz"})
        assert not own.recommend("stranger", allow=["jazz-8"], filter={"in stock": [True, False]}).items


def test_filters_follow_any_edits_as_brute_force_does(bundle):
    draw, names = random.Random(0), [f"i{number}" for number in range(60)]
    values = {"size": ["1", "2.5", "7", "", "big"], "stock": ["0", "1", "5"], "tags": ["a", "b|c", "a|c", ""]}
    table = {name: {"size": "1", "stock": draw.choice("01"), "tags": ""} for name in names[:40]}
    columns = {name: Texts.of(row[name] for row in table.values()) for name in ("size", "stock")}
    table["i0"]["size"], columns["size"] = "7", Texts.of(["7", *"1" * 39])
    base = load_bundle(bundle)
    base = replace(base, catalogue=Catalogue(Ids.of(table), Texts.of([None] * 40), columns), popularity=np.ones(40))
    items = Items.of(replace(base, traits=None, stored={}, index=ExactIndex(base.index.vectors[:40])))
    filters = [
        ({"size": {">": 2}}, lambda row: row["size"] in ("2.5", "7")),
        ({"stock": {">=": 1}, "size": {"!=": 1}}, lambda row: row["stock"] in ("1", "5") and row["size"] != "1"),
        ({"tags": "c"}, lambda row: "c" in row["tags"]),
    ]
    for turn in range(200):
        item, name = draw.choice(names), draw.choice(list(values)) if turn else "tags"
        text = table.setdefault(item, dict.fromkeys(values, ""))[name] = draw.choice(values[name])
        updates = [item_update(item, [Field(name, text, turn)], turn)]
        if items.needs_room(updates):
            items = items.with_room(1)
        items, _ = items.with_updates(updates)
        conditions, passes = draw.choice(filters)
        rows = items.bundle.catalogue.ids.find(list(table))
        found = items.bundle.catalogue.searchable.passing(conditions).holds(rows)
        assert found.tolist() == [passes(row) for row in table.values()]


@pytest.mark.parametrize("kind", ["default", "default-text", "default-vectors", "hierec", "hierec-paper"])
def test_a_new_item_is_served_as_add_items_would_serve_it(made, tmp_path, kind):
    rows = [
        {"item": item, "title": planted.title_of(item), "category": planted.genre_of(item)}
        for item in ("jazz-100", "baking-101", "banking-102")
    ]
    file, flags = planted.write_csv(tmp_path / "new.csv", list(rows[0]), [row.values() for row in rows]), []
    if kind == "default-vectors":
        planted.write_vectors(tmp_path / "new.npz", [row["item"] for row in rows])
        flags = ["--item-vectors", tmp_path / "new.npz"]
        rows = [row | {"vector": own} for row, own in zip(rows, np.load(flags[1])["vectors"], strict=True)]
    run("retrieval-client", "add-items", file, *flags, "--bundle", made(kind).bundle, "--out", tmp_path / "added")
    added, live = Recommender.load(tmp_path / "added"), Recommender.load(made(kind).bundle, store=tmp_path / "store")
    for row in rows:
        live.store.update_items([row])
        live.recommend("7")
    for user in map(str, range(8)):
        for more in ({"k": 150}, {"history": ["jazz-100"]}, {"allow": ["jazz-100", "baking-101", "jazz-1"]}):
            assert ids(live.recommend(user, **more)) == ids(added.recommend(user, **more))
    assert [own.item for own in live.similar("jazz-100")] == [own.item for own in added.similar("jazz-100")]
    live.store.withdraw(["jazz-100"])
    assert not live.recommend("7", allow=["jazz-100"]).items


@pytest.mark.parametrize("kind", ["default", "shop", "paper"])
def test_a_new_item_moves_towards_those_who_choose_it(made, tmp_path, kind):
    live, first, others = (
        Recommender.load(made(kind).bundle, store=tmp_path / "store"),
        fans("jazz")[:6],
        fans("jazz")[6:],
    )
    live.store.record(first[0], "new", shop.END)
    live.store.update_items([{"item": "other"}])
    assert ids(live.recommend("7", allow=["new", "other"])) == ["other"]
    live.store.update_items([{"item": "new"}])
    live.store.record_many((user, "new", shop.END) for user in first[1:])
    assert [planted.genre_of(own.item) for own in live.similar("new", k=5, exclude=["other"])] == ["jazz"] * 5
    assert any("new" in own.history for own in live.recommend(first[0]).interests)
    if kind != "paper":  # Its vectors have no bias to lift them by.
        assert reach(live, "new", others) > 0.7
    if kind == "default":  # In the shop it is trending, and so reaches everyone.
        assert reach(live, "new", others) > 0.3 + reach(live, "new", strangers_to("jazz"))
    later = Recommender.load(made(kind).bundle, store=tmp_path / "store")
    assert later.similar("new")[0].score == pytest.approx(live.similar("new")[0].score, abs=1e-5)


def test_one_event_at_time_0_does_not_make_a_new_item_old(made, tmp_path):
    live = Recommender.load(made("shop").bundle, store=tmp_path / "store")
    live.store.update_items([{"item": "new"}])
    live.store.record_many((user, "jazz-1", shop.END + 30 * shop.DAY) for user in range(30))
    live.store.record("u", "new", 0)
    assert ids(live.recommend("stranger", max_age="1d")) == ["new"]


def test_events_that_come_before_their_item_count_in_the_trends(made, tmp_path):
    live = Recommender.load(made("shop").bundle, store=tmp_path / "store")
    live.store.update_items([{"item": "first"}])
    live.store.record_many((user, "second", shop.END, "buy") for user in range(25))
    live.recommend("stranger")
    live.store.update_items([{"item": "second"}])
    later = Recommender.load(made("shop").bundle, store=tmp_path / "store")
    (own,), (other,) = (one.recommend("stranger", allow=["second"]).items for one in (live, later))
    assert own.score == pytest.approx(other.score)


def test_new_items_beside_a_graph_and_past_the_first_room(made, tmp_path, monkeypatch):
    monkeypatch.setattr("retrieval.live.items._LEAST_ROOM", 2)
    exact = open_engine(made("default-vectors").bundle, store=str(tmp_path / "store"))
    vectors = exact.bundle.index.vectors
    bundle = replace(exact.bundle, index=GraphIndex(vectors, build_graph(vectors, unwatched), Breadth(100, enough=1)))
    graph = replace(exact, bundle=bundle, live=open_live(bundle, str(tmp_path / "store")))
    names = [f"jazz-{number}" for number in range(100, 140)]
    planted.write_vectors(tmp_path / "new.npz", names)
    for item, vector in zip(names, np.load(tmp_path / "new.npz")["vectors"], strict=True):
        Store(tmp_path / "store").update_items([{"item": item, "vector": vector}])
        answer = graph.answer(make_query(fans("jazz")[0]))
    assert set(ids(answer)) & set(names)
    assert ids(answer) == ids(exact.answer(make_query(fans("jazz")[0])))


def test_a_running_triton_sees_a_price_and_a_new_item(made, tmp_path):
    link_repository(made("shop").bundle, tmp_path / "models", Layout(fused=False))
    here = Recommender.load(made("shop").bundle, store=tmp_path / "store")
    with (
        servers.triton(tmp_path / "models", str(tmp_path / "store")) as at,
        Client(servers.address(at), timeout=60) as client,
    ):
        assert not client.recommend("7", filter={"price": 1000}).items
        for item in ("b", "a", "jazz-1", "b"):
            here.store.update_items([{"item": item, "price": 1000, "title": random.random()}])
        here.store.record_many((user, "a", shop.END) for user in fans("jazz")[:4])
        assert set(ids(client.recommend("stranger", filter={"price": 1000}))) == {"a", "b", "jazz-1"}
        with Client(servers.address(at), bundle=made("shop").bundle, store=tmp_path / "store", timeout=60) as steps:
            for path in (client, steps):
                assert [ids(path.recommend(user)) for user in fans("jazz")[3:6]] == [
                    ids(here.recommend(user)) for user in fans("jazz")[3:6]
                ]


def test_the_command(made, tmp_path):
    flags, file = ["--bundle", made("shop").bundle, "--store", tmp_path / "store"], tmp_path / "prices.csv"
    bad = {
        "jazz-1;cheap;": "is 'cheap'",
        ";3;": "has no id",
        "a;1;\na;2;": "differs",
        "Total;1;": "a total",
    }
    for rows, cause in bad.items():
        file.write_text(f"SKU;Price;Colour\njazz-2;1;\n{rows}\n")
        assert cause in refusal("retrieval-client", "update-items", file, *flags)
    assert not (tmp_path / "store").exists()
    file.write_text("SKU;Price;Colour\njazz-1;4,50 €;#N/A\nteacup;;blue\n")
    done = run("retrieval-client", "update-items", file, *flags, "--json")
    assert (done.json, "attributes: Colour" in done.err, "'teacup'" in done.err) == ({"updated": 2}, True, True)
    assert stored_items(str(tmp_path / "store")) == {"jazz-1": {"Price": "4.50"}, "teacup": {"Colour": "blue"}}
    run("retrieval-client", "update-items", file, *flags, "--clear-empty")
    assert stored_items(str(tmp_path / "store"))["teacup"] == {"Price": "", "Colour": "blue"}


def test_a_fit_reads_the_stores_items(files, tmp_path):
    store = Store(tmp_path / "store")
    store.update_items([{"item": "jazz-1", "price": 77}, {"item": "jazz-2", "price": "cheap"}])
    store.update_items([{"item": "cup", "title": "A cup", "category": "china"}, {"item": "unsold", "title": "A jug"}])
    store.record("7", "cup", shop.END)
    source = Source(files / "shop.csv", files / "products.csv", store=str(store))
    catalogue = load_dataset(source, topics=True, by_text=True)[0].catalogue
    *rows, unsold = catalogue.ids.find(["jazz-1", "jazz-2", "cup", "unsold"])
    assert (catalogue.attributes["price"].take(np.array(rows)), unsold) == (["77", None, None], -1)
    assert (catalogue.titles.take()[rows[2]], catalogue.taxonomy.take()[rows[2]][0]) == ("A cup", "china")


def test_new_items_are_folded_in_and_stay_in_the_store_until_a_fit_has_them(made, tmp_path):
    bundle, store = shutil.copytree(made("shop").bundle, tmp_path / "bundle"), Store(tmp_path / "store")
    store.update_items([{"item": "new", "price": 3}, {"item": "unplaced"}, {"item": "jazz-1", "price": 77}])
    store.record_many((user, "new", shop.END) for user in fans("jazz")[:4])
    before = Recommender.load(bundle, store=str(store)).similar("new", exclude=["unplaced"])
    assert fold_in(bundle, str(store)) == 1
    folded = Recommender.load(bundle, store="none")
    assert [own.item for own in folded.similar("new")] == [own.item for own in before]
    assert set(ids(folded.recommend("stranger", filter={"price": [3, 77]}))) == {"new", "jazz-1"}
    store.update_items([{"item": "jazz-1", "price": 78}])
    run("retrieval-client", "store", "prune", "--in-bundle", "--bundle", bundle, "--store", store)
    assert stored_items(str(store)) == {"new": {"price": "3"}, "unplaced": {}, "jazz-1": {"price": "78"}}
    assert ids(Recommender.load(bundle, store=str(store)).recommend("stranger", filter={"price": 78})) == ["jazz-1"]


def test_a_stray_value_in_a_live_attribute_spoils_only_its_own_cell(made, files, tmp_path):
    def discounted(recommender):
        return sorted(ids(recommender.recommend(filter={"discount": {">=": 30}})))

    live = Recommender.load(made("shop").bundle, store=tmp_path / "store")
    live.store.update_items([{"item": "jazz-0", "discount": "ask us"}])
    assert discounted(live) == []
    live.store.update_items([{"item": f"jazz-{n}", "discount": 10 * n} for n in range(1, 5)])
    assert (
        discounted(live) == discounted(Recommender.load(live.folder, store=tmp_path / "store")) == ["jazz-3", "jazz-4"]
    )
    assert ids(live.recommend(filter={"discount": "ask us"})) == ["jazz-0"]
    refitted = load_dataset(Source(files / "shop.csv", files / "products.csv", store=str(live.store)))[0].catalogue
    assert refitted.ids.take(refitted.searchable.passing({"discount": {">=": 30}}).rows) == ["jazz-3", "jazz-4"]
    assert refitted.ids.take(refitted.searchable.passing({"discount": "ask us"}).rows) == ["jazz-0"]


@pytest.mark.parametrize("kind", ["shop", "default-text", "hierec"])
def test_stock_under_a_mistyped_id_is_no_item_until_it_is_described_or_chosen(made, tmp_path, kind):
    live, names = Recommender.load(made(kind).bundle, store=tmp_path / "store"), ["a", "b", "c"]
    live.store.update_items({"item": item, "price": 3, "in stock": True, "state": "on its way"} for item in names)
    assert not {*names} & {*ids(live.recommend("7", k=1000)), *ids(live.recommend(k=1000))}
    assert not {*names} & {own.item for own in live.similar("jazz-1", k=1000)}
    live.store.update_items([{"item": "a", "title": "Bebop piano"}])
    live.store.record("8", "b")
    assert sorted(ids(live.recommend("7", allow=names))) == ["a", "b"]


def test_attribute_names_have_a_limit(backing):
    store = Store(backing.location)
    store.update_items({"item": number, f"a{number}": 1} for number in range(MAX_NAMES))
    with pytest.raises(PolyrecError, match=f"{MAX_NAMES} attribute names") as refusal:
        Store(backing.location).update_items([{"item": 0, "a1": 2}, {"item": 1, "more": 1}])
    assert (refusal.value.field, stored_items(backing.location)["0"]) == ("more", {"a0": "1"})
    assert store.update_items([{"item": 0, "a1": 2}]) == 1


@pytest.mark.parametrize("kind", ["shop", "hierec"])
def test_a_snapshot_never_changes(made, tmp_path, kind):
    def contents(snapshot):
        bundle = snapshot.bundle
        catalogue, traits, taxonomy = bundle.catalogue, bundle.traits, bundle.catalogue.taxonomy
        arrays = [bundle.index.vectors, snapshot.present.bits, snapshot.clock.first_seen]
        arrays += [catalogue.searchable.passing({"category": "baking"}).bits]
        arrays += [traits.codes] if traits else [taxonomy.subtopics, taxonomy.topics]
        texts = [own.take() for own in (catalogue.ids, catalogue.titles, *catalogue.attributes.values())]
        return [array.tobytes() for array in arrays], texts, snapshot.is_forgotten("7")

    engine, store = open_engine(made(kind).bundle, store=str(tmp_path / "store")), Store(tmp_path / "store")
    writes = [
        lambda: store.update_items([{"item": "jazz-1", "title": "Sale", "category": "baking", "colour": "red"}]),
        lambda: store.update_items([{"item": "new", "title": "Bebop piano", "category": "jazz"}]),
        lambda: store.record("8", "new", shop.END),
        lambda: store.update_items([{"item": "new", "title": "Bread", "category": "baking"}, {"item": "more"}]),
        lambda: store.withdraw(["new"]),
        lambda: store.forget("7"),
    ]
    taken = [(engine.snapshot(), contents(engine.snapshot()))]
    for write in writes:
        write()
        taken.append((engine.snapshot(), contents(engine.snapshot())))
        assert taken[-1][1] != taken[-2][1]
    assert all(contents(snapshot) == as_it_was for snapshot, as_it_was in taken)


def test_a_change_that_cannot_be_applied_degrades_the_answer(made, tmp_path):
    bundle = shutil.copytree(made("default-text").bundle, tmp_path / "bundle")
    live = Recommender.load(bundle, store=tmp_path / "store")
    (bundle / "text/tokenizer.json").write_text("{")
    Store(tmp_path / "store").update_items([{"item": "new", "title": "Bebop piano"}])
    Store(tmp_path / "store").withdraw(["jazz-1"])
    answer = live.recommend("7", allow=["jazz-1", "jazz-2"], include_seen=True)
    assert (ids(answer), answer.degraded, "text model" in answer.notes[-1]) == (["jazz-2"], True, True)
