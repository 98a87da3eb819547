"""Reading the store, starting from an earlier run, and fitting on several workers."""

import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from retrieval import Store
from retrieval.model.catalogue import Texts
from retrieval.query import Query
from retrieval.text import SentenceEncoder
from tests import planted, shop
from tests.commands import program, refusal, run
from tests.servers import free_ports
from training.data.loading import load_dataset
from training.data.source import Source
from training.recipe import TEXT_MODEL, Recipe
from training.run import Run

LATER = planted.START + 61 * 86_400
SMALL = ["--set", "window=24", "--set", "batch=48", "--set", "check_every=30"]


def history(data, user):
    items, times, types = data.histories.events(data.histories.users.row(user))
    return list(zip(data.catalogue.ids.take(items), (times // 1000).tolist(), types.tolist(), strict=True))


def test_the_store_joins_the_log(backing, tmp_path):
    rows = [("a", "x", 100, "view"), ("a", "y", 300, "buy"), ("gone", "z", 100, "buy")]
    log, store = (
        planted.write_csv(tmp_path / "log.csv", ["user", "item", "time", "kind"], rows),
        Store(backing.location),
    )
    store.record_many([("a", "x", 100.5, "view"), ("a", "x", 200), ("new", "w", 50, "view"), ("a", "x", 9, "click")])
    store.forget("gone")
    data, reading = load_dataset(Source(log, event="kind", target=["buy"], store=backing.location))
    assert (data.histories.users.take(), data.catalogue.ids.take()) == (["a", "new"], ["w", "x", "y"])
    assert history(data, "a") == [("x", 9, 1), ("x", 100, 1), ("x", 200, 0), ("y", 300, 0)]
    assert reading.left_out == {"forgotten user": 1}
    untimed = load_dataset(Source(log, time_column="none", store=backing.location))[0]
    assert [item for item, *_ in history(untimed, "a")] == ["x", "y"]
    backing.stop()
    assert "store" in refusal("retrieval-train", "fit", log, "--store", backing.location, "--out", tmp_path / "run")
    backing.start()


def test_a_fit_learns_neither_from_a_rejection_nor_from_a_future_date(tmp_path):
    rows = [("1.0", "x", 100), ("1.0", "y", 100), ("1.5", "x", 100), ("2.0", "y", 100)]
    log, store = planted.write_csv(tmp_path / "log.csv", ["user", "item", "time"], rows), Store(tmp_path / "store")
    store.record_many([(1, "x", 200, "hide"), (1, "y", 50, "hide"), (1, "z", 300, "view"), (1, "w", "2087-01-01")])
    store.forget(2)
    data, reading = load_dataset(Source(log, store=str(store)))
    assert (data.histories.users.take(), data.catalogue.ids.take(data.histories[0][0])) == (["1.0", "1.5"], ["y", "z"])
    assert reading.left_out == {"rejected": 3, "dated in the future": 1, "forgotten user": 1}


def test_a_refit_is_short_keeps_what_was_learned_and_learns_a_new_item(made, files, tmp_path):
    jazz = [user for user in range(300) if planted.tastes_of(user)[0] == "jazz"]
    Store(tmp_path / "store").record_many((user, "aaa-new", LATER) for user in jazz[10:])
    flags = ["--store", tmp_path / "store", "--from", made("default").run, "--out", tmp_path / "run"]
    assert "for 40 new events" in run("retrieval-train", "fit", files / "log.csv", *flags).out
    earlier, later = Run.load(made("default").run), Run.load(tmp_path / "run")
    assert later.outcome.steps <= earlier.outcome.steps / 10
    before, after = earlier.engine(), later.engine()
    lists = [[{i.item for i in own.answer(Query(user=str(u))).items} for u in range(30)] for own in (before, after)]
    assert np.mean([len(one & other) for one, other in zip(*lists, strict=True)]) > 40  # Every row has moved by one.
    # Those who never had it are shown it sooner if they like jazz, as all did who had it.
    others = [user for user in range(300) if "jazz" not in planted.tastes_of(user)][:10]
    # Calibration would favour the items that have a category, which the new one lacks.
    queries = [Query(user=str(user), k=1000, calibration=0) for user in (*jazz[:10], *others)]
    lists = [[own.item for own in after.answer(query).items] for query in queries]
    ranks = [own.index("aaa-new") for own in lists]
    assert np.median(ranks[:10]) < np.median(ranks[10:]) / 2


@pytest.mark.parametrize(
    ("kind", "flags"), [("hierec-paper", ["--model=hierec", "--preset=paper"]), ("hierec", ["--model=hierec"])]
)
def test_topics_and_words_are_carried_by_name(made, tmp_path, kind, flags):
    items = [item for item in planted.ITEMS if planted.genre_of(item) != "astronomy"]
    log = planted.write_log(tmp_path / "log.csv", [event for event in planted.events() if event[1] in items])
    flags = [*flags, "--items", planted.write_items(tmp_path / "items.csv", items), "--set=learning_rate=0"]
    run("retrieval-train", "fit", log, *flags, "--from", made(kind).run, "--out", tmp_path / "run")
    query = Query(history=["jazz-1", "baking-2"], allow=items[::9], order="score")
    # The other signals are counted anew, from a log that lacks a genre.
    runs = [replace(fitted, plan=fitted.model.plan) for fitted in map(Run.load, (made(kind).run, tmp_path / "run"))]
    before, after = (fitted.engine().answer(query).items for fitted in runs)
    assert {own.item: own.score for own in after} == pytest.approx({own.item: own.score for own in before}, abs=0.1)


def test_a_refit_reports_its_own_figure_on_events_that_it_held_back(made, files, tmp_path):
    Store(tmp_path / "store").record_many((user, shop.staple_of(user), shop.END + 60) for user in range(100))
    flags = [files / "shop.csv", *shop.FLAGS, "--store", tmp_path / "store", "--from", made("shop").run]
    assert "--repeats" in refusal("retrieval-train", "fit", *flags, "--out", tmp_path / "run")
    said = run("retrieval-train", "fit", *flags, "--repeats", "--trending", "--out", tmp_path / "run").out
    outcome = Run.load(tmp_path / "run").outcome
    assert (outcome.quality.held, outcome.quality.users, outcome.model, outcome.earlier) == ("newest", 21, 1, 1)
    assert "the earlier run: 1.000" in said and "buy again, then trending: 1.000" in said


def test_a_refit_encodes_only_the_titles_that_have_changed(made, files, monkeypatch):
    earlier, encoded, encode = Run.load(made("default-text").run).data, [], SentenceEncoder.encode
    data = load_dataset(Source(files / "log.csv", files / "items.csv"))[0]
    catalogue = replace(data.catalogue, titles=Texts.of(["A new name", *data.catalogue.titles.take()[:0:-1]]))
    monkeypatch.setattr(SentenceEncoder, "encode", lambda *own: encoded.append(len(own[1])) or encode(*own))
    recipe = Recipe(text_model=TEXT_MODEL)
    features = recipe.with_features(replace(data, catalogue=catalogue), Source(""), earlier=earlier).features
    assert encoded == [1]
    assert (features[1:] == earlier.features[:0:-1]).all() and not (features[0] == earlier.features[0]).all()


@pytest.mark.parametrize(
    ("kind", "flags"),
    [("default", ["--set=steps=200", "--set=dense_items=10"]), ("hierec", ["--model=hierec", "--set=steps=30"])],
)
def test_two_workers_learn_what_one_does(made, files, tmp_path, kind, flags):
    torchrun = [
        program("torchrun"),
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_ports(1)[0]}",
    ]
    fit = ["fit", files / "log.csv", "--items", files / "items.csv", *SMALL, *flags, "--out", tmp_path / "run"]
    command = [*torchrun, "--no-python", program("retrieval-train"), *fit]
    done = subprocess.run(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ("with 2 workers" in done.stderr, done.stdout.count("Wrote")) == (True, 1)
    assert Run.load(tmp_path / "run").outcome.model == pytest.approx(Run.load(made(kind).run).outcome.model, abs=0.05)


@pytest.mark.parametrize("column", ["colour", "title"])
def test_a_refit_names_a_learned_attribute_that_the_items_file_has_lost(made, files, tmp_path, column):
    items = planted.write_csv(tmp_path / "items.csv", ["item", column], [(item, "red") for item in planted.ITEMS])
    flags = ["--items", items, "--from", made("default").run, "--out", tmp_path / "run"]
    assert "now lacks" in refusal("retrieval-train", "fit", files / "log.csv", *flags)


def test_a_refit_refuses_another_choice_of_attributes(made, files, tmp_path):
    flags = ["--features=none", "--from", made("default").run, "--out", tmp_path / "run"]
    assert "other --features" in refusal("retrieval-train", "fit", files / "log.csv", *flags)
