import duckdb
import numpy as np
import pandas as pd
import pytest

import polyrec
from retrieval.errors import DataError
from retrieval.model.catalogue import Ids
from retrieval.tables.items import read_items
from retrieval.tables.updates import read_updates
from retrieval.tables.vectors import read_vectors, vectors_for
from tests import planted


def saved(folder, text, name="file.csv", encoding="utf-8"):
    (folder / name).write_text(text, encoding)
    return folder / name


def test_titles_and_attributes(tmp_path):
    text = 'genres,movieId,title\nDrama,007,"Good, the ""Bad"""\n,8,東京物語\nComedy,8,Again\n'
    items = read_items(saved(tmp_path, text))
    assert items.catalogue.ids.take() == ["007", "8"]
    assert items.catalogue.titles.take() == ['Good, the "Bad"', "東京物語"]
    assert items.catalogue.attributes["genres"].take() == ["Drama", None]
    assert "1 rows" in items.notes[0]


@pytest.mark.parametrize("form", ["frame", "csv", "json"])
def test_a_column_of_lists_has_several_values_for_an_item(tmp_path, form):
    rows = pd.DataFrame(
        {"item": [1, 2], "title": "[REC]", "tags": [["rock, live", "60's"], []], "vector": [[1, 2]] * 2}
    )
    rows.to_csv(tmp_path / "items.csv", index=False)
    rows.to_json(tmp_path / "items.json", orient="records")
    given = rows if form == "frame" else tmp_path / f"items.{form}"
    assert read_items(given).catalogue.attributes["tags"].take() == ["rock, live|60's", None]
    first, second = read_updates(given, 10)
    assert (first["title"], first["tags"], "tags" in second) == ("[REC]", "rock, live|60's", False)
    assert first["vector"].replace(" ", "") == "[1,2]"


def test_lists_as_numpy_writes_them(tmp_path):
    items = read_items(saved(tmp_path, "item,tags\n1,['hip hop' 'pop']\n"))
    assert items.catalogue.attributes["tags"].take() == ["hip hop|pop"]


@pytest.mark.parametrize("title", ["Catalogue", "Product"])
def test_a_padded_title_is_no_header(tmp_path, title):
    path = saved(tmp_path, f"{title},,\n,,\nsku,colour,price\n1,red,2\n")
    assert read_updates(path, 10) == [{"item": "1", "colour": "red", "price": "2"}]


def test_a_workbooks_numbers_are_those_that_it_shows(tmp_path):
    pd.DataFrame({"item": [1], "price": [0.1 + 0.7]}).to_excel(tmp_path / "items.xlsx", index=False)
    assert read_updates(tmp_path / "items.xlsx", 10) == [{"item": "1", "price": "0.8"}]


def test_movielens_1m_in_latin_1(tmp_path):
    path = saved(tmp_path, "1::Amélie, Le (2001)::Comedy|Romance\n2::Heat (1995)::Crime\n", "m.dat", "latin-1")
    with pytest.raises(DataError, match="--encoding latin-1"):
        read_items(path)
    assert read_items(path, "latin-1").catalogue.titles.take() == ["Amélie, Le (2001)", "Heat (1995)"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,title,genres\n1,A,Comedy|Drama\n2,B,Comedy\n", [("Comedy", "Comedy|Drama"), ("Comedy", "Comedy")]),
        ("1::A::Comedy|Drama\n2::B::War\n", [("Comedy", "Comedy|Drama"), ("War", "War")]),
        ("id,title,Category\n1,A,news\n2,B,\n", [("news", None), (None, None)]),
        ("id,Sub-Category,title,category\n1,golf,A,sport\n2,,B,sport\n", [("sport", "golf"), ("sport", None)]),
    ],
)
def test_topics_and_subtopics(tmp_path, text, expected):
    assert read_items(saved(tmp_path, text), topics=True).catalogue.taxonomy.take() == expected


@pytest.mark.parametrize(
    "text",
    [
        "item,x,y\na,1,2\nb,3,-4.5\n",
        "a,1,2\nb,3,-4.5\n",
        "a 1 2\nb 3 -4.5\n",
        ",item,0,1\n0,a,1,2\n1,b,3,-4.5\n",
        'item,title,vector\na,One,"[1, 2]"\nb,Two,"[3, -4.5]"\n',
        '{"id": "a", "embedding": [1, 2]}\n{"id": "b", "embedding": [3, -4.5]}\n',
    ],
)
def test_vectors_in_any_table(tmp_path, text):
    ids, vectors = read_vectors(saved(tmp_path, text))
    assert (ids.take(), vectors.tolist()) == (["a", "b"], [[1, 2], [3, -4.5]])


def test_vectors_in_parquet(tmp_path):
    duckdb.sql("SELECT 'a' AS item, [0.25, 2]::FLOAT[] AS v").write_parquet(str(tmp_path / "v.parquet"))
    assert read_vectors(tmp_path / "v.parquet")[1].tolist() == [[0.25, 2]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("item,x,y\na,1,nan\nb,3,4\n", "NaN.*such as a"),
        ("item,x,y\na,1,2\nb,,4\n", "empty values.*such as b"),
        ("item,x,y\na,1,2\na,3,4\n", "more than one vector for item a"),
        ("item,x,y\na,1,2\nb,3,four\n", "'four'"),
        ("item,x,y\na,1,2\nb,3\nc,1,2\n", "line 3"),
    ],
)
def test_bad_vectors_are_named(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        read_vectors(saved(tmp_path, text))


def test_vectors_follow_the_catalogue_and_must_cover_it(tmp_path):
    given = Ids.of(["a", "b"]), np.array([[1.0], [2.0]]), tmp_path
    assert vectors_for(Ids.of(["b", "a"]), *given).tolist() == [[2], [1]]
    with pytest.raises(DataError, match=r"no vector for 1 of the 2 items, such as c"):
        vectors_for(Ids.of(["a", "c"]), *given)


def test_ids_that_numpy_has_saved_as_bytes_are_text(tmp_path):
    log = planted.write_csv(tmp_path / "log.csv", ["user", "item"], [("ada", "café"), ("ada", "tea")])
    np.savez(tmp_path / "vectors.npz", ids=np.array(["café".encode(), b"tea"]), vectors=np.eye(2))
    assert polyrec.inspect(log, item_vectors=tmp_path / "vectors.npz").vector_width == 2


@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_last_row_with_an_empty_date_and_no_line_break_is_whole(tmp_path, separator):
    rows = [f"{number},Jam,2024-03-0{number}" for number in range(1, 7)]
    updates = saved(tmp_path, "\n".join(["item,title,released", *rows, "9,Tea,"]).replace(",", separator))
    assert polyrec.Store(tmp_path / "store").update_items(updates) == 7


def test_a_recorded_files_returns_are_known_by_any_usual_name_for_quantities(tmp_path):
    store = polyrec.Store(tmp_path / "store")
    store.record_many(saved(tmp_path, "user,item,time,order_qty\nada,tea,2024-03-01,-1\n"))
    assert store.record("ada", "tea", "2024-03-01", quantity=-1).repeated == 1
