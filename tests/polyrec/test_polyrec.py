import html
import inspect
import json
import logging
import subprocess
import sys
import textwrap
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import client
import polyrec
import retrieval
import training
from tests import planted
from tests.commands import run
from tests.releases.surface import commands
from tests.stores import stored
from training.listening import Lines

BRIEF = {"steps": 20, "check_every": 10, "batch": 16, "window": 8, "last_pass": 0}


@pytest.fixture(scope="module")
def events(files):
    return pd.read_csv(files / "log.csv").set_axis(["user", "item", "time"], axis=1)


def ids(items):
    return [own.item for own in items]


def test_the_notebook_runs(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "docs/tour.ipynb", 4)
    checks = """
        assert (evaluation.differences["popularity"]["recall@20"].low > 0, lists.shape) == (True, (2000, 6))
        folder = recommender.folder
        del recommender
        __import__("gc").collect()
        assert not folder.exists()
    """
    notebook.cells.append(nbformat.v4.new_code_cell(textwrap.dedent(checks)))
    nbclient.execute(notebook, cwd=tmp_path)
    shown = json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert all(text in shown for text in ("PolyrecWarning", "neutral='rating < 4'", "Fitting: ", ">Interest</th>"))


def test_the_same_call_resumes_an_interrupted_fit(events, monkeypatch, caplog, capsys):
    def interrupt(self, progress, loss, last_step):
        if progress.step == 12:
            raise KeyboardInterrupt

    monkeypatch.setattr(Lines, "stepped", interrupt)
    for frame in (events[:1500], pl.from_pandas(events[:1500].astype({"user": float}))):
        with caplog.at_level(logging.INFO, "polyrec"), pytest.raises(KeyboardInterrupt):
            polyrec.fit(frame, settings=BRIEF)
    assert caplog.text.count("resuming from step 10") == 1
    assert capsys.readouterr().out == ""


@pytest.mark.filterwarnings("ignore:The model is no better")
def test_a_model_reads_later_events_as_it_read_its_log(events, tmp_path):
    rated = events[:1500].assign(rating=np.resize([5, 4, 3, 5, 0.5], 1500))
    source = training.Source(rated, neutral="rating < 4", dislike="rating < 1")
    recipe = training.Recipe(assignments=["steps=2", "batch=8"])
    recommender = polyrec.Recommender(training.fit(source, recipe).engine(), str(tmp_path / "store"))
    recommender.store.record_many(rated[:5])
    assert sorted(event[3] for event in stored(str(tmp_path / "store"))) == ["", "", "", "dislike", "neutral"]
    own = rated[rated.user == 7]
    offered = ids(recommender.recommend(np.int64(7), k=1000).items)
    assert ids(recommender.recommend(history=own, k=1000).items) == offered
    assert set(offered) == set(rated.item) - set(own.item)
    middling, poor = (recommender.recommend(history=own[:1].assign(rating=stars)) for stars in (3, 0.5))
    assert (middling.interests[0].history, poor.fallback) == ([own.item.iloc[0]], True)


def test_inspect_gives_the_commands_figures_and_warns_in_keywords(events, files):
    reading, printed = polyrec.inspect(events), run("retrieval-train", "inspect", files / "log.csv", "--json").json
    assert [reading.users, reading.events, reading.last_time] == [printed[n] for n in ("users", "events", "last_time")]
    with pytest.warns(polyrec.PolyrecWarning, match=r"Try where=\[.\(clicked IN"):
        polyrec.inspect(events.assign(clicked=events.index % 2))
    assert polyrec.inspect(events, where="user = '7'", item_column=2).users == 1


@pytest.mark.parametrize("name", ["inspect", "fit", "evaluate", "candidates"])
def test_every_flag_is_a_keyword_with_the_same_default(name):
    flags = {flag.name: flag.default for flag in dict(commands())[f"retrieval-train {name}"].params}
    keywords = {name: own.default for name, own in inspect.signature(getattr(polyrec, name)).parameters.items()}
    keywords["assignments"] = keywords.pop("settings", None)
    flags.setdefault("assignments", None)
    for defaults in (flags, keywords):
        for other in ("log", "out", "as_json", "fail_if"):
            defaults.pop(other, None)
    assert keywords == flags


def test_every_public_name_of_the_other_packages_is_polyrecs_too():
    for package in (retrieval, client):
        for name in package.__all__:
            assert name in polyrec.__all__
            assert getattr(polyrec, name) is getattr(package, name)


def test_an_error_that_names_a_flag_says_how_to_give_it_in_python(events):
    with pytest.raises(polyrec.DataError, match="--time-column is time_column="):
        polyrec.inspect(events.assign(time="03/04/2024"))


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [({"model": "sasrec"}, "model='sasrec'"), ({"seed": -1}, ">= 0"), ({"settings": {"step": 1}}, "steps")],
)
def test_a_bad_keyword_is_named(events, keywords, cause):
    with pytest.raises(polyrec.PolyrecError, match=cause):
        polyrec.fit(events, **keywords)


def test_serving_needs_no_torch_and_no_frames():
    code = "import sys, polyrec; assert not {'torch', 'pandas', 'polars', 'pyarrow', 'duckdb'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_stand_for_lists(bundle, tmp_path, convert):
    recommender, items = polyrec.load(bundle.parent, store=tmp_path / "store"), ["baking-3", "jazz-2", "jazz-1"]
    frame = convert({"product_id": items, "timestamp": [planted.START + 60 * n for n in (2, 0, 1)]})
    listed = list(zip(items, [planted.START + 60 * n for n in (2, 0, 1)], strict=True))
    assert recommender.recommend(history=frame) == recommender.recommend(history=listed)
    assert (
        recommender.rank(frame, user=3) == recommender.rank(frame["product_id"], user=3) == recommender.rank(items, 3)
    )
    sold = convert({"user": [900.0, None, 900.0], "item": items, "quantity": [1, 1, 0]})
    assert recommender.store.record_many(sold, skip_guests=True, where="quantity > 0").recorded == 1
    assert recommender.recommend(900).interests[0].history == items[:1]
    assert recommender.store.update_items(convert({"sku": items, "price": [1, 2, 3]})) == 3
    with pytest.raises(polyrec.PolyrecError, match=r"`users\[1\]`.* leave out missing values"):
        recommender.recommend_many(np.array([900, np.nan]))
    with pytest.raises(polyrec.PolyrecError, match="one of its columns"):
        recommender.recommend(3, exclude=frame)
    with pytest.raises(polyrec.PolyrecError, match="has 2 users"):
        recommender.recommend(history=convert({"user": [1, 2], "item": items[:2]}))


def test_a_recommenders_store_refuses_what_its_bundle_cannot_use(made, tmp_path):
    store = polyrec.load(made("shop").bundle, store=tmp_path / "store").store
    with pytest.raises(polyrec.PolyrecError, match="Row 2: `price` of item 'jazz-2' is 'cheap'"):
        store.update_items(iter([{"item": "jazz-1", "price": 1}, {"item": "jazz-2", "price": "cheap"}]))
    with pytest.raises(polyrec.PolyrecError, match="Row 1: `price`"):
        store.update_items([{"item": "jazz-2", "price": "cheap"}, {"item": "jazz-2", "title": "Tea"}])
    assert not (tmp_path / "store").exists()


def test_the_arrays_are_the_models(recommender):
    (items, vectors), (interests, weights) = recommender.item_vectors(), recommender.interest_vectors(3)
    assert weights.tolist() == pytest.approx([own.weight for own in recommender.recommend(3).interests])
    best = items[np.argmax(vectors @ interests[0])]
    assert planted.genre_of(best) in planted.tastes_of(3)


def test_an_answer_shows_as_a_table_in_which_text_stays_text(recommender):
    answer = recommender.recommend("<b>", ["jazz-1"], k=5)
    page = answer._repr_html_()
    assert (page.count("<tr>"), "<b>" in page, "&lt;b&gt;" in page) == (6, False, True)
    assert all(own.item in page for own in answer.items)
    assert f">{html.escape(answer.interests[0].name)}</td>" in page
