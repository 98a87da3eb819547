"""Tables in databases, in buckets and in pipes, against real servers."""

import gzip
import io
import os
import sqlite3
import sys
import threading
import zipfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from retrieval.errors import ArtifactError, DataError
from retrieval.tables import name_of, origin_of
from retrieval.tables.id_lists import read_ids
from retrieval.tables.items import read_items
from retrieval.tables.names import USER
from retrieval.tables.outputs import writing_to
from retrieval.tables.tables import open_table
from retrieval.tables.vectors import read_vectors
from tests import data_servers, planted
from tests.commands import refusal, run
from tests.data_servers import PASSWORD, breaking
from tests.logs import events_in
from training.data.source import Source
from training.run import Run

EVENTS = [("007", "b", 1_700_000_000), ("007", "a", 1_700_000_000), ("12", "a", 1_700_086_400)]
ROWS = pa.table(list(zip(*EVENTS, strict=True)), names=["user", "item", "time"])
CSV = b"user,item,time\n" + b"".join(f"{user},{item},{time}\n".encode() for user, item, time in EVENTS)
MANY_ROWS = "query=SELECT n % 50 AS user_id, n AS item_id FROM generate_series(1, 100000) AS n"


@pytest.fixture(scope="module")
def postgres():
    with data_servers.postgres() as server:
        server.create("Events", ROWS)
        yield server


@pytest.fixture(scope="module")
def s3():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with data_servers.s3() as server:
            for name, value in server.variables().items():
                patch.setenv(name, value)
            yield server


@pytest.fixture
def piped(monkeypatch):
    return lambda content: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


def as_parquet(table):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(table, stream)
    return stream.getvalue()


def error_of(rows):
    """The message for rows that cannot be read, which must not hold the password in any spelling."""
    with pytest.raises(DataError) as caught:
        events_in(rows)
    assert "s3cr" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    "rows",
    [
        "table=Events",
        "table=public.Events&sslmode=disable",
        """query=SELECT * FROM "Events" WHERE item LIKE '%' AND 1+1 = 2; """,
        'query=SELECT * FROM "Events" -- All of them&sslmode=disable',
        "query=" + quote('SELECT * FROM "Events"'),
    ],
)
def test_a_table_or_a_query_in_postgresql(postgres, rows):
    assert events_in(postgres.url(rows)) == EVENTS


def test_each_way_to_give_a_password(postgres, monkeypatch):
    encoded = quote(PASSWORD, safe="")
    bare = postgres.url("table=Events", password=None)
    in_login = postgres.url("table=Events", password=encoded)
    for url in (in_login, f"{bare}&password={encoded}", in_login.replace("postgresql:", "postgresql+psycopg2:")):
        assert events_in(url) == EVENTS
        assert name_of(url) == origin_of(url) == bare
    assert "no password supplied" in error_of(bare)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert events_in(bare) == EVENTS


def test_postgresqls_own_types_keep_their_meaning(postgres):
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    log = f"query=SELECT '{uuid}'::uuid AS user_id, 53::numeric AS item_id, to_timestamp(1709600000) AS created_at"
    assert events_in(postgres.url(log)) == [(uuid, "53", 1_709_600_000)]
    items = "query=SELECT 1 AS id, 1299.5::money AS price, ARRAY['Slice of Life', 'a,b'] AS tags, true AS sold"
    attributes = read_items(postgres.url(items)).catalogue.attributes
    assert [texts.take() for texts in attributes.values()] == [["1299.50"], ["Slice of Life|a,b"], ["true"]]
    vectors = "query=SELECT 1 AS id, ARRAY[0.5, 2]::real[] AS embedding"
    assert read_vectors(postgres.url(vectors))[1].tolist() == [[0.5, 2]]
    assert read_ids(postgres.url("table=Events"), USER) == ["007", "12"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("table=orders", '"orders" does not exist'),
        ("sslmode=disable", "?table=NAME or ?query="),
        ("query=SELEKT 1", "syntax error"),
        ('query=SELECT * FROM "Events" WHERE false', "is empty"),
        ('query=SELECT * FROM "Events" FOR UPDATE', "read-only"),
    ],
)
def test_what_postgresql_refuses_is_explained(postgres, rows, cause):
    assert cause in error_of(postgres.url(rows))


def test_a_wrong_password_is_not_shown(postgres):
    assert "authentication failed" in error_of(postgres.url("table=Events", password="s3cr-wrong"))


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("mysql://ada:s3cret@127.0.0.1/shop", "mysql:// is not supported"),
        ("s3://ada:s3cr/et@shop/log.csv", "AWS_SECRET_ACCESS_KEY"),
        ("host=127.0.0.1 user=ada password=s3cret", "named by a URL"),
        (Path("postgresql://ada:s3cret@127.0.0.1/shop?table=events"), "given as text"),
        ("postgresql://ada:s3cr?e=t@127.0.0.1/shop?table=events", "PGPASSWORD"),
    ],
)
def test_a_location_that_is_not_understood_is_not_repeated(place, cause):
    assert cause in error_of(place)


def test_a_connection_to_postgresql_that_drops_is_no_shorter_log(postgres):
    assert len(events_in(postgres.url(MANY_ROWS))) == 100_000
    with breaking(postgres.port, after=500_000) as port:
        assert error_of(postgres.url(MANY_ROWS, port=port)).startswith("Cannot read postgresql://ada@")
    ending = " WHERE n < 90000 OR pg_terminate_backend(pg_backend_pid())"
    assert error_of(postgres.url(MANY_ROWS + ending)).startswith("Cannot read")


def test_sqlite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("my shop.db")) as db, db:
        db.execute("CREATE TABLE events (user, item, time)")
        db.executemany("INSERT INTO events VALUES (?, ?, ?)", EVENTS)
        # A column that is empty and then whole numbers for longer than a driver looks, and then text.
        db.execute("CREATE TABLE mixed (user, item)")
        db.executemany("INSERT INTO mixed VALUES (1, ?)", [[None]] * 2000 + [[5]] * 2000 + [["85123A"]])
    url = "sqlite:///my shop.db"
    assert events_in(f"{url}?table=events") == EVENTS
    assert events_in(f"{url}?query=SELECT * FROM events ORDER BY item") == sorted(EVENTS)
    assert events_in(f"{url}?table=mixed")[-2:] == [("1", "5", None), ("1", "85123A", None)]
    assert origin_of(f"{url}?table=events") == f"sqlite:///{tmp_path}/my shop.db?table=events"
    assert "no such table" in error_of(f"{url}?table=orders")
    assert "sqlite:///shop.db?table=" in error_of("my shop.db")
    assert "no database at other.db" in error_of("sqlite:///other.db?table=events")
    assert [file.name for file in tmp_path.iterdir()] == ["my shop.db"]


def test_files_folders_and_globs_in_a_bucket(s3):
    header, *lines = CSV.splitlines(keepends=True)
    s3.put("shop/logs/kind=buy/part 1.csv.gz", gzip.compress(header + lines[0] + lines[1]))
    s3.put("shop/logs/kind=view/part 2.csv", header + lines[2])
    s3.put("shop/logs/_SUCCESS", b"done")
    s3.put("shop/log.parquet", as_parquet(ROWS))
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("log.csv", CSV)
        archive.writestr("films.csv", "item,title\na,b\n")
    s3.put("shop/all.zip", zipped.getvalue())

    for key in ("log.parquet", "logs", "logs/", "logs/*/part ?.csv*", "all.zip/log.csv"):
        assert events_in(f"s3://shop/{key}") == EVENTS
    assert events_in("s3://shop/logs", where=["kind = 'view'"]) == EVENTS[2:]
    assert "no file at s3://shop/logs/*.json" in error_of("s3://shop/logs/*.json")

    vectors = io.BytesIO()
    np.savez(vectors, ids=["a"], vectors=[[1, 2]])
    s3.put("shop/vectors.npz", vectors.getvalue())
    assert read_vectors("s3://shop/vectors.npz")[1].tolist() == [[1, 2]]


def test_wrong_keys_are_named_and_not_shown(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cr-wrong")
    assert "$AWS_SECRET_ACCESS_KEY" in error_of("s3://shop/ready")


def test_a_connection_to_a_bucket_that_drops_leaves_no_part_either_way(s3, monkeypatch):
    content = CSV + b"12,a,1700086400\n" * 50_000
    s3.put("shop/large.csv", content)
    with breaking(s3.port, after=200_000) as port:
        for name, value in s3.variables(port).items():
            monkeypatch.setenv(name, value)
        assert error_of("s3://shop/large.csv").startswith("Cannot read s3://shop/large.csv")
        with pytest.raises(ArtifactError, match="Cannot write"), writing_to("s3://shop/large.csv") as draft:
            draft.write_bytes(content.upper())
    assert s3.get("shop/large.csv") == content


def test_a_result_that_fails_is_not_uploaded(s3):
    with pytest.raises(KeyboardInterrupt), writing_to("s3://shop/failed.csv") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert "no file" in error_of("s3://shop/failed.csv")
    for out, cause in {"s3://shop": "is a folder", "s3://nowhere/recs.csv": "no bucket nowhere"}.items():
        with pytest.raises(ArtifactError, match=cause), writing_to(out):
            pytest.fail("The work began.")


@pytest.mark.parametrize("content", [CSV, gzip.compress(CSV), as_parquet(ROWS)], ids=["text", "gzip", "Parquet"])
def test_standard_input(piped, content):
    piped(content)
    assert events_in("-") == EVENTS


def test_standard_input_holds_one_table_and_cannot_be_read_again(piped):
    piped(b"")
    assert "standard input is empty" in error_of("-")
    assert "Only one table" in refusal("retrieval-train", "inspect", "-", "--items", "-")
    assert Source("-").origin() == {"log": None}


@pytest.mark.parametrize("name", ["behaviors.tsv", "news.tsv"])
def test_minds_files_are_not_read_as_plain_tables(piped, tmp_path, name):
    planted.write_mind(tmp_path / "mind", planted.ITEMS[::3], users=5)
    piped((tmp_path / "mind" / name).read_bytes())
    assert "MIND's format" in error_of("-")


def test_a_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[CSV], daemon=True).start()
    assert events_in(tmp_path / "pipe") == EVENTS


@pytest.mark.parametrize(
    ("place", "module", "extra"),
    [("sqlite:///shop.db?table=events", "adbc_driver_manager", "sql"), ("s3://shop/ready", "pyarrow.fs", "s3")],
)
def test_a_missing_extra_is_named(s3, monkeypatch, place, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DataError, match=rf"pip install '\.\[{extra}\]'"), open_table(place):
        pytest.fail("It opened.")


def test_a_fit_is_the_same_from_anywhere_and_remembers_where_without_the_password(
    files, postgres, s3, piped, tmp_path, monkeypatch
):
    content = (files / "log.csv").read_bytes()
    postgres.create("log", pyarrow.csv.read_csv(files / "log.csv"))
    s3.put("shop/log.csv", content)
    s3.put("shop/items.csv", (files / "items.csv").read_bytes())
    piped(content)
    expected = events_in(files / "log.csv")
    assert events_in("s3://shop/log.csv") == events_in("-") == expected

    small = ["--set=steps=2", "--set=batch=8", "--set=window=8", "--where", "1 = 1"]
    sources = {
        "local": [files / "log.csv", "--items", files / "items.csv"],
        "remote": [postgres.url("table=log"), "--items", "s3://shop/items.csv"],
    }
    for name, source in sources.items():
        said = run("retrieval-train", "fit", *source, *small, "--out", tmp_path / name)
        assert "s3cr" not in said.out + said.err
    for file in (tmp_path / "remote").rglob("*.*"):
        assert b"s3cr" not in file.read_bytes()
        if file.suffix != ".json":
            assert file.read_bytes() == (tmp_path / "local" / file.relative_to(tmp_path / "remote")).read_bytes()

    origin = Run.load(tmp_path / "remote").data.origin
    assert origin == {
        "log": postgres.url("table=log", password=None),
        "items": "s3://shop/items.csv",
        "where": ["1 = 1"],
    }
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert events_in(origin.pop("log"), **origin) == expected


def test_the_clients_commands_read_and_write_anywhere(bundle, postgres, s3, piped, tmp_path):
    served = ["--bundle", bundle, "--store", tmp_path / "store.sqlite"]
    assert run("retrieval-client", "record", postgres.url("table=Events"), *served, "--json").json["recorded"] == 3
    s3.put("shop/changes.csv", b"item,title\njazz-1,Bebop\n")
    assert run("retrieval-client", "update-items", "s3://shop/changes.csv", *served, "--json").json == {"updated": 1}
    piped(b"jazz-2\njazz-3\n")
    assert run("retrieval-client", "withdraw", "--items", "-", *served, "--json").json == {"withdrawn": 2}

    users = postgres.url("query=SELECT n FROM generate_series(1, 2) AS n")
    run("retrieval-client", "batch", "--users", users, "-k", 3, "--out", "s3://shop/out/recs.parquet", *served)
    written = pyarrow.parquet.read_table(io.BytesIO(s3.get("shop/out/recs.parquet")))
    assert written["user"].to_pylist() == ["1", "1", "1", "2", "2", "2"]
